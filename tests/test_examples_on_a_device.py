"""A source compiles the same wherever its tensors are. Stand-ins and fakes play the devices."""

import pytest
import torch
from e2e.mac import on_a_mac
from iree.turbine.aot import FxProgramsBuilder
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import torch_mlir_indexing as tmi
from torch_mlir_indexing.frontend.translating import translate


def arguments(device="cpu"):
    x, index = torch.arange(20.0).view(5, 4), torch.tensor([1, 3, 3, 0, 2])
    return x.to(device), index.to(device)


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        table = torch.arange(24.0).view(6, 4).to(device)
        self.first, self.tied = torch.nn.Parameter(table), torch.nn.Parameter(table)
        self.register_buffer("counts", torch.zeros(9, device=device))
        self.scale, self.device = torch.arange(16.0).view(4, 4).to(device)[:, 1], device
        listed = [torch.arange(20.0).view(5, 4).to(device)]
        self.shift = lambda: listed[0]

    def forward(self, x, index):
        self.counts[index] = torch.tensor(2.0)  # Eager takes a number from the CPU.
        made = x.new_zeros(9, 4).index_add(0, index, x) + torch.full([4], 2.0, device=self.device)
        rows = self.first[index] * self.scale + self.tied[torch.arange(5)] + self.shift()
        return made, rows + torch.ones(4).to(self.device)


@pytest.fixture(params=["mps stand-in", "cuda"])
def device(request, require):
    if request.param == "cuda":
        require("cuda")
        yield "cuda"
    else:
        with on_a_mac():
            yield "mps"


def test_a_module_on_a_device_compiles_as_from_the_cpu(device):
    model, eager = Model(device), Model("cpu")
    program = tmi.compile(model, arguments(device), "cpu")
    assert model.first.device.type == model.scale.device.type == device
    assert_close(program(*arguments()), eager(*arguments()))
    assert_close(program.state()["counts"], eager.counts)
    assert ["first", "tied"] in [sorted(entry.names) for entry in program._manifest.state]


def test_a_transfer_still_copies(device):
    def function(x):
        x.cpu().add_(1)
        x.to("cpu", torch.float32).add_(10)
        x.to(device).add_(100)
        x.to(x.device).add_(1000)

    x = torch.zeros(2)
    tmi.compile(function, (x.to(device),), "cpu")(x)
    assert x.tolist() == [1100, 1100]


class Written(torch.nn.Module):
    def forward(self, x, index):
        x.view(-1)[:4].add_(1)
        x.to("cpu").add_(10)
        return x.new_zeros(9, 4).index_add(0, index, x) + torch.ones(4).to(x.device)


@pytest.mark.parametrize("place", ["meta", "cuda"])
@pytest.mark.parametrize("by_builder", [False, True])
def test_a_program_that_was_exported_on_a_device(place, by_builder, require):
    if place == "cuda":
        require("cuda")
    source = exported = torch.export.export(Written(), arguments(place), strict=False)
    if by_builder:
        source = FxProgramsBuilder(Written())
        source.export_program(Written.forward, args=arguments(place), strict=False)
    before, (x, index) = str(exported), arguments()
    result = tmi.compile(source, target="cpu")(x, index)
    assert str(exported) == before
    assert x.sum() == arguments()[0].sum() + 4
    assert_close(result, torch.ones(9, 4).index_add(0, index, x))


def test_a_builder_on_cuda_shares_its_state(require):
    require("cuda")
    builder, eager = FxProgramsBuilder(Model("cuda")), Model("cpu")
    for name, method in [("step", Model.forward), ("read", lambda m, x, i: m.counts[i])]:
        builder.export_program(method, args=arguments("cuda"), name=name, strict=False)
    program = tmi.compile(builder, target="cuda")
    assert_close(program.step(*arguments("cuda")), eager(*arguments()), check_device=False)
    assert program.read(*arguments("cuda")).tolist() == [2] * 5


def test_cuda_examples_give_the_same_ir():
    def function(x, index):
        return x.new_full([9, 4], 2).index_add(0, index, x) * torch.ones(4, device="cuda")

    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in arguments()]
    from_cuda, from_cpu = (
        translate(function, examples, {}, None).ir for examples in (fakes, arguments())
    )
    assert from_cuda == from_cpu


def test_the_default_device_does_not_matter():
    x, index = arguments()
    with torch.device("meta"):
        program = tmi.compile(lambda x, i: x[i] + torch.ones(4), (x, index), "cpu")
    assert_close(program(x, index), x[index] + 1)


def test_a_histogram_of_integers_which_only_cuda_has():
    def function(x):
        return torch.histc(x, 4, 0, 3), x.histc(bins=3), (x * 0).histc(3)

    x = torch.tensor([[1, 1, 3], [-2, 0, 7]], dtype=torch.int32)
    expected = [counts.int() for counts in function(x.float())]
    assert_close(tmi.compile(function, (x,), "cpu")(x), expected)
