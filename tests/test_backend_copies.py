"""What a decoding step copies under `torch.compile`, and that a change to a weight is noticed."""

import numpy as np
import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close

from torch_mlir_indexing.runtime.devices.hal import DlpackDevice
from torch_mlir_indexing.runtime.devices.staged import StagedDevice

WIDTH, LENGTH = 64, 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH  # The least of the weights and the caches.

pytestmark = pytest.mark.filterwarnings("error:PyTorch runs", "error:the graph is shared")


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tokens = torch.nn.Embedding(100, WIDTH)
        self.project = torch.nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = torch.nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("keys", torch.zeros(LENGTH, WIDTH))
        self.register_buffer("values", torch.zeros(LENGTH, WIDTH))

    def forward(self, token, position):
        query, key, value = self.project(self.tokens(token)).view(1, 3, WIDTH).unbind(1)
        self.keys[position] = key
        self.values.index_copy_(0, position, value)
        scores = (query @ self.keys.t()).masked_fill(torch.arange(LENGTH) > position, -1e9)
        return self.out(scores.softmax(-1) @ self.values)


def step(n):
    return torch.tensor([7 * n % 100]), torch.tensor([n])


@pytest.fixture
def copied(monkeypatch):
    """The bytes of each tensor that the runtime copies, in either direction."""
    sizes = []

    def counting(method):
        def count(device, tensor, *rest):
            sizes.append(tensor.shape.numel() * tensor.dtype.itemsize)
            return method(device, tensor, *rest)

        return count

    for kind in (DlpackDevice, StagedDevice):
        for name in ("put", "read_into", "assign"):
            monkeypatch.setattr(kind, name, counting(getattr(kind, name)))
    return sizes


def compiled(model, target, **options):
    torch.compiler.reset()
    options = {"target": target, "inductor": False, **options}
    return torch.compile(model, backend="torch_mlir_indexing", options=options)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("target", "options"),
    [("cpu", {}), ("cpu", {"inductor": True}), ("cpu", {"graph": "whole"}), ("vulkan", {})],
    ids=str,
    indirect=["target"],
)
def test_a_decoding_step_copies_neither_weights_nor_cache(target, options, mode, copied):
    with mode():
        model, eager = Decoder(), Decoder()
        run = compiled(model, target, **options)
        assert_close(run(*step(0)), eager(*step(0)))
        assert target == "cpu" or max(copied) >= WEIGHT_BYTES
        copied.clear()
        with profile(profile_memory=True, record_shapes=True) as trace:
            results = [run(*step(n)) for n in range(1, 4)]
        assert_close(results, [eager(*step(n)) for n in range(1, 4)], atol=1e-4, rtol=1e-4)
    assert_close(dict(model.named_buffers()), dict(eager.named_buffers()))
    assert sum(copied) < WEIGHT_BYTES
    assert max(event.cpu_memory_usage for event in trace.events()) < WEIGHT_BYTES
    copies = [event.input_shapes[0] for event in trace.events() if event.name == "aten::copy_"]
    assert all(4 * torch.Size(shape).numel() < WEIGHT_BYTES for shape in copies)


@torch.no_grad()
def test_a_change_to_a_tensor_on_vulkan_is_noticed(require):
    require("vulkan")
    model, eager = Decoder(), Decoder()
    run, arrays = compiled(model, "vulkan"), {}

    def through_numpy(module):
        arrays.setdefault(module, module.values.numpy())[0] += 1

    def through_dlpack(module):
        if module.project not in arrays:
            arrays[module.project] = np.from_dlpack(module.project.weight.detach())
        torch.from_dlpack(arrays[module.project])[-1] += 1

    def replace(module):
        module.out.weight.data = module.out.weight.flip(0)

    def from_a_file(module):
        module.out.weight.data = torch.from_numpy(module.out.weight.numpy().copy())

    changes = [
        lambda module: None,
        lambda module: module.out.weight.mul_(2),
        lambda module: module.out.weight.data[3].add_(1),
        lambda module: module.keys[:2].zero_(),
        replace,
        through_numpy,
        through_numpy,
        from_a_file,
        lambda module: module.out.weight.data.mul_(0.5),
        lambda module: module.out.weight.data[9, 9].add_(1),
        through_dlpack,
        through_dlpack,
        lambda module: module.out.weight[5, 5].add_(1),
    ]
    for n, change in enumerate(changes):
        change(model), change(eager)
        assert_close(run(*step(n)), eager(*step(n)), atol=1e-4, rtol=1e-4)
    with pytest.raises(IndexError):
        run(*step(LENGTH))
    assert_close(run(*step(20)), eager(*step(20)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("alias", [lambda x: x, torch.detach], ids=["itself", "detached"])
def test_a_write_through_a_pointer_from_before_the_first_call_reaches_vulkan(alias, require):
    require("vulkan")
    x, i = torch.zeros(4), torch.tensor([1])
    outside, run = torch.from_dlpack(alias(x)), compiled(lambda x, i: x[i], "vulkan")
    for count in range(3):
        assert run(x, i).item() == count
        outside += 1


@pytest.mark.parametrize("is_promised", [False, True])
@torch.no_grad()
def test_a_weight_in_foreign_memory_is_copied_to_vulkan_unless_promised(
    is_promised, require, copied
):
    require("vulkan")
    model, eager = Decoder(), Decoder()
    model.out.weight.data = torch.from_numpy(model.out.weight.numpy().copy())
    run = compiled(model, "vulkan", constant_weights=is_promised)
    run(*step(0)), eager(*step(0))
    copied.clear()
    run(*step(1)), eager(*step(1))
    assert (sum(copied) < WEIGHT_BYTES) == is_promised
    model.out.weight.mul_(2), eager.out.weight.mul_(2)
    assert_close(run(*step(2)), eager(*step(2)), atol=1e-4, rtol=1e-4)


def test_a_graph_that_does_not_compile_whole_for_vulkan_is_shared(require):
    require("vulkan")

    def function(x, i):
        x[i] = torch.special.zeta(x[:2] + 2, 1.5)

    x, expected, i = torch.ones(4), torch.ones(4), torch.tensor([3, 0])
    run = compiled(function, "vulkan")
    with pytest.warns(UserWarning, match="the graph is shared with PyTorch.*zeta"):
        run(x, i), run(x, i)
    function(expected, i), function(expected, i)
    assert_close(x, expected)
