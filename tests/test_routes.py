"""The other ways in: torch.compile, torch-mlir's importer, turbine and MLIR files."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_mlir_indexing as tmi

MANUAL = Path(__file__).parents[1] / "docs" / "python.md"

OP_BY_OP = {"target": "cpu", "inductor": False}


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.arange(600.0).view(200, 3))

    def forward(self, x, index):
        x[index] = self.table[index]
        return x.sum(1)


def arguments(n=4):
    return torch.zeros(n, 3), torch.tensor([1, -n])


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def test_torch_compile():
    model = Lookup()
    compiled = torch.compile(model, backend="torch_mlir_indexing", options=OP_BY_OP)
    for n in (4, 5, 9):  # The second size makes Dynamo trace again, with that size dynamic.
        ours, theirs = arguments(n), arguments(n)
        assert_close((compiled(*ours), ours), (model(*theirs), theirs))
        model.table.data += 1
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        compiled(torch.zeros(9, 3), torch.tensor([0, 9]))


def test_torch_compile_with_numbers_that_vary():
    def function(x, index, scale, shift):
        return x[index] * scale + shift

    compiled = torch.compile(function, backend="torch_mlir_indexing", options=OP_BY_OP)
    for numbers in [(0.5, 2), (1.5, 3), (2.5, 4)]:
        args = (torch.arange(3.0), torch.tensor([2, 1]), *numbers)
        assert_close(compiled(*args), function(*args))


def test_an_exported_program():
    exported = torch.export.export(Lookup(), arguments())
    before = str(exported.graph)
    tmi.verify(exported, [arguments()], "cpu")
    assert str(exported.graph) == before


def test_turbine_with_external_parameters(target, tmp_path):
    aot = pytest.importorskip("iree.turbine.aot")
    model, weights = Lookup(), tmp_path / "weights.irpa"
    aot.externalize_module_parameters(model)
    aot.save_module_parameters(weights, model)
    program = tmi.compile(aot.export(model, args=arguments()), target=target, parameters=weights)
    program.save(tmp_path / "model.vmfb")
    for each in (program, tmi.load(tmp_path / "model.vmfb", parameters=weights)):
        ours, theirs = arguments(), arguments()
        assert_close((each(*ours), ours), (model(*theirs), theirs))
    with pytest.raises(ValueError, match="pass their file as `parameters=`"):
        tmi.load(tmp_path / "model.vmfb")(*arguments())


def test_turbine_with_a_mutable_global():
    aot = pytest.importorskip("iree.turbine.aot")

    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("counts", torch.zeros(3))

        def forward(self, index):
            self.counts[index] += 1
            return self.counts * 1

    module = Counter()
    builder = aot.FxProgramsBuilder(module)
    builder.export_program(lambda m, index: m(index), args=(torch.tensor([0]),), name="main")

    class Compiled(aot.CompiledModule):
        buffers = aot.export_buffers(module, mutable=True)
        main = builder.programs["main"]

    program = tmi.compile(aot.export(Compiled), target="cpu")
    results = [program(torch.tensor([n])) for n in (0, 2, 2)]
    with pytest.raises(IndexError):
        program(torch.tensor([3]))
    results.append(program(torch.tensor([1])))
    assert [r.tolist() for r in results] == [[1, 0, 0], [1, 0, 1], [1, 0, 2], [1, 1, 2]]
    program.reset()
    assert program(torch.tensor([1])).tolist() == [0, 1, 0]


def test_a_module_of_torch_mlir_before_and_after_the_pass(tmp_path):
    from torch_mlir import fx

    class Put(nn.Module):
        def forward(self, x, index):
            return x.index_put([index], torch.tensor(2.0))

    sizes = ({0: torch.export.Dim("n")}, {0: torch.export.Dim("m")})
    module = fx.export_and_import(
        Put(), *arguments(), dynamic_shapes=sizes, import_symbolic_shape_expressions=True
    )
    programs = [tmi.compile(module, target="cpu")]
    tmi.lower(module)
    assert "tm_tensor.scatter" in str(module) and "torch.aten.index_put" not in str(module)
    (tmp_path / "lowered.mlir").write_text(str(module))
    programs.append(tmi.compile(tmp_path / "lowered.mlir", target="cpu"))
    for program in programs:
        x, index = arguments(3)
        assert program(x, index)[:, 0].tolist() == [2, 2, 0] and not x.any()
        assert program(x, index[:0]).tolist() == x.tolist()


@pytest.mark.parametrize("page", ["python.md", "torch_compile.md"])
def test_the_examples_of_the_manual(page, tmp_path, monkeypatch, request):
    pytest.importorskip("iree.turbine.aot")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "manual.py"
    text = MANUAL.with_name(page).read_text()
    if "torch_geometric" in text:
        request.getfixturevalue("geometric")
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "manual"})


def test_the_example_of_the_readme():
    example, _pattern = re.findall(
        r"```python\n(.*?)```", (MANUAL.parents[1] / "README.md").read_text(), re.S
    )
    names = {}
    exec(example, names)
    assert names["cache"].count_nonzero() == names["keys"].numel()
