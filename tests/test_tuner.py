"""The tuner as a pass: from the opt command, from Python, and under IREE's own tools."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch
from e2e.routes import iree_compile, run_tool
from torch.testing import assert_close
from torch_mlir import fx

import torch_mlir_indexing as tmi
from torch_mlir_indexing.commands.main import main
from torch_mlir_indexing.named_passes import PASSES, TUNER_NAME

ROOT = Path(__file__).parents[1]
PUT = """
!x = !torch.vtensor<[3,4],f32>
!i = !torch.vtensor<[3],si64>
!v = !torch.vtensor<[1],f32>
func.func @main(%x: !x, %i: !i, %j: !i, %v: !v) -> !x {
  %no = torch.constant.bool false
  %at = torch.prim.ListConstruct %i, %j : (!i, !i) -> !torch.list<vtensor>
  %0 = torch.aten.index_put %x, %at, %v, %no : !x, !torch.list<vtensor>, !v, !torch.bool -> !x
  return %0 : !x
}
"""


def opt(text, *words):
    given = text if isinstance(text, bytes) else text.encode()
    done = subprocess.run([ROOT / "tools/torch-mlir-opt", *words], input=given, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout


def compile_text(text, folder, target="cpu", **options):
    (folder / "in.mlir").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmi.compile(folder / "in.mlir", target=target, **options)


def run_module(binary, folder, *inputs):
    (folder / "out.vmfb").write_bytes(binary)
    words = [f"--module={folder / 'out.vmfb'}", "--device=local-sync", "--function=main"]
    return run_tool("iree-run-module", *words, *(f"--input={each}" for each in inputs)).decode()


@pytest.mark.parametrize(
    "words",
    [
        ("--torch-lower-indexing", "--torch-tune-indexing=target=cpu"),
        ("--torch-lower-indexing", "--emit-bytecode"),
    ],
    ids=["tuned", "portable"],
)
def test_irees_own_tools_compile_and_run_the_output(words, tmp_path):
    flags = ["--iree-input-type=torch"] if "--emit-bytecode" in words else []
    binary = iree_compile(opt(PUT, *words), "cpu", *flags)
    given = ["3x4xf32=0", "3xi64=0 1 2", "3xi64=1 -1 3", "1xf32=7"]
    assert "[0 7 0 0][0 0 0 7][0 0 0 7]" in run_module(binary, tmp_path, *given)
    with pytest.raises(RuntimeError, match="out of bounds for dimension 1 with size 4"):
        run_module(binary, tmp_path, *given[:2], "3xi64=1 4 3", given[3])


def blocks_of(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_as_typed(command, folder):
    """Gives the `out.vmfb` that it makes from `in.mlir`."""
    path = f"PATH={sysconfig.get_path('scripts')}:$PATH"
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{path}; {command}"], cwd=folder, check=True)
    return (folder / "out.vmfb").read_bytes()


def test_the_command_of_the_readme(tmp_path):
    (command,) = [block for block in blocks_of("README.md", "sh") if "--torch-tune" in block]
    (tmp_path / "in.mlir").write_text(PUT)
    assert b"kernel void tmi_index_put_scatter" in run_as_typed(command, tmp_path)


def test_the_commands_of_the_page_on_the_passes(tmp_path):
    (tmp_path / "in.mlir").write_text(blocks_of("docs/pass.md", "mlir")[0])
    portable, tuned = blocks_of("docs/pass.md", "sh")
    for command in (portable, tuned):
        binary = run_as_typed(command, tmp_path)
        given = ["3x4xf32=0", "3xi64=0 1 2", "3xi64=1 -1 3", "1xf32=7"]
        assert "[0 7 0 0][0 0 0 7][0 0 0 7]" in run_module(binary, tmp_path, *given)


@pytest.mark.parametrize("tune", [True, False])
def test_the_examples_of_the_page_on_the_ops(tune, tmp_path):
    text = "".join(blocks_of("docs/dialect.md", "mlir"))
    program = compile_text(text if tune else opt(text, "--tmi-to-portable"), tmp_path, tune=tune)
    x, v, i = torch.randn(2, 5), torch.randn(2, 3), torch.tensor([4, -1, 4])
    mask = torch.tensor([True, False, True, True, False])
    assert_close(program.gather(x, i), x[:, i])
    assert_close(program.scatter(x, v, i), x.index_add(1, i[::2], v[:, ::2]))
    assert_close(program.assign(x[0], x[1], mask), torch.where(mask, x[1], x[0]))
    assert_close(program.compact(x[0], mask), x[0][mask])
    assert_close(program.top(x), x.topk(2).indices)
    assert program.reduce(i.abs()) == 4
    with pytest.raises(RuntimeError, match=r"digits: .* is not under 10"):
        program.reduce(i)


def test_the_steps_one_at_a_time_through_text_give_the_same():
    stepwise = PUT
    for name in PASSES[TUNER_NAME].steps:
        option = "=target=metal" if "target" in PASSES[name].options else ""
        stepwise = opt(stepwise, f"--{name}{option}", "--mlir-print-debuginfo")
    assert opt(stepwise) == opt(PUT, f"--{TUNER_NAME}=target=metal")


class Everything(torch.nn.Module):
    def forward(self, x, i, v, m):
        x[:, i] = v
        x[x > 3] = 0.5
        return x.index_add(1, i, v), x[:, i], x[m], torch.bincount(i)


def test_a_module_that_was_lowered_first_gets_the_same_kernels():
    args = torch.randn(5, 9000), torch.randperm(9000)[:5000], torch.randn(5, 5000)
    args += (torch.rand(5, 9000) < 0.5,)
    module = fx.export_and_import(
        Everything(), *args, output_type="raw", experimental_support_mutation=True
    )

    def described():
        return [(op.op, op.kernels, op.storage) for op in tmi.explain(module, target="metal").ops]

    before = described()
    tmi.lower(module)
    assert described() == before and before[0][2] == "in place"


def test_tune_gives_a_copy_and_can_stop_after_a_step():
    from iree.compiler import ir

    module = ir.Module.parse(PUT, ir.Context())
    assert '"tmi.scatter"' in str(tmi.tune(module, "metal", until="tmi-place-buffers"))
    assert "tmi_index_put_scatter" in str(tmi.tune(module, "metal"))
    assert "torch.aten.index_put" in str(module)
    with pytest.raises(ValueError, match="until must be one of"):
        tmi.tune(module, until="nothing")
    with pytest.raises(tmi.CompileError, match="Metal has no float64"):
        tmi.tune(ir.Module.parse(PUT.replace("f32", "f64"), ir.Context()), "metal")


def test_float64_that_iree_compile_narrowed_fails_as_it_loads(tmp_path):
    tuned = opt(PUT.replace("f32", "f64"), f"--{TUNER_NAME}=target=cpu")
    given = ["3x4xf64=0", "3xi64=0 1 2", "3xi64=1 -1 3", "1xf64=7"]
    with pytest.raises(RuntimeError, match="--iree-input-demote-f64-to-f32=false"):
        run_module(iree_compile(tuned, "cpu"), tmp_path, *given)
    kept = iree_compile(tuned, "cpu", "--iree-input-demote-f64-to-f32=false")
    assert "[0 7 0 0]" in run_module(kept, tmp_path, *given)


class Stock(torch.nn.Module):
    def forward(self, x, i, v, points):
        middle = torch.ops.aten.index_put.hacked_twin(x, [i[:, None] % 4, i], v[:, :, None], True)
        return middle, x.scatter_reduce(1, points, x[:, :2], "amax")


def test_scatters_that_stock_torch_mlir_made(target):
    args = (
        torch.randn(4, 6, 3),
        torch.tensor([5, 0, 5]),
        torch.randn(3, 3),
        torch.randint(6, (4, 2, 3)),
    )
    module = fx.export_and_import(Stock(), *args, output_type="linalg-on-tensors")
    assert str(module).count("tm_tensor.scatter") == 2
    assert_close(tmi.compile(module, target=target)(*args), Stock()(*args))
    assert [bool(op.kernels) for op in tmi.explain(module, target=target).ops] == [True] * 2


FOREIGN = """
util.func public @main(%x: tensor<5x7x3xi32>, %i: tensor<2x?x2xi64>, %v: tensor<2x?x3xi32>, %m: tensor<2x?xi1>)
    -> tensor<5x7x3xi32> {
  %r = iree_linalg_ext.scatter dimension_map = [1, 0] unique_indices(false)
      ins(%v, %i, %m : tensor<2x?x3xi32>, tensor<2x?x2xi64>, tensor<2x?xi1>) outs(%x : tensor<5x7x3xi32>) {
  ^bb0(%new: i32, %old: i32):
    iree_linalg_ext.yield %new : i32
  } -> tensor<5x7x3xi32>
  util.return %r : tensor<5x7x3xi32>
}
"""


def test_a_scatter_of_another_front_end_keeps_its_map_its_mask_and_its_order(target, tmp_path):
    x, values = torch.zeros(5, 7, 3).int(), torch.randint(1, 99, (2, 400, 3)).int()
    index = torch.stack([torch.randint(7, (2, 400)), torch.randint(5, (2, 400))], -1)
    mask, expected = torch.rand(2, 400) < 0.1, x.clone()
    for (column, row), value in zip(index[mask], values[mask]):
        expected[row, column] = value
    assert_close(compile_text(FOREIGN, tmp_path, target)(x, index, values, mask), expected)
    assert not x.any()


CONTROL = """
!x = !torch.vtensor<[50,8],f32>
!i = !torch.vtensor<[6],si64>
!v = !torch.vtensor<[6,8],f32>
!l = !torch.list<vtensor>
func.func @main(%p: !torch.bool, %n: !torch.int, %x: !torch.tensor<[50,8],f32>, %i: !i, %j: !i, %v: !v) -> !v {
  %yes = torch.constant.bool true
  %no = torch.constant.bool false
  %c0 = torch.constant.int 0
  %old = torch.copy.to_vtensor %x : !x
  %read = torch.prim.If %p -> (!v) {
    %g = torch.aten.index_select %old, %c0, %j : !x, !torch.int, !i -> !v
    torch.prim.If.yield %g : !v
  } else {
    torch.prim.If.yield %v : !v
  }
  %at = torch.prim.ListConstruct %i : (!i) -> !l
  %summed = torch.prim.Loop %n, %yes, init(%old) {
  ^bb0(%step: !torch.int, %sum: !x):
    %next = torch.aten.index_put %sum, %at, %read, %yes : !x, !l, !v, !torch.bool -> !x
    torch.prim.Loop.condition %yes, iter(%next : !x)
  } : (!torch.int, !torch.bool, !x) -> !x
  torch.overwrite.tensor.contents %summed overwrites %x : !x, !torch.tensor<[50,8],f32>
  return %read : !v
}
"""


def test_ops_inside_a_branch_and_a_loop(target, tmp_path):
    program = compile_text(CONTROL, tmp_path, target)
    i, j, v = torch.tensor([1, 1, -2, 7, 0, 1]), torch.arange(6), torch.randn(6, 8)
    for chosen, rounds in [(True, 3), (False, 1), (True, 0)]:
        x = torch.randn(50, 8)
        read = x[j] if chosen else v
        expected = x.index_put([i], read * rounds, accumulate=True)
        assert_close((program(chosen, rounds, x, i, j, v), x), (read, expected))
    before = x.clone()
    for bad in [(True, 1, x, i, j + 45, v), (False, 2, x, i + 45, j, v)]:
        with pytest.raises(IndexError, match=r"index 5[02] is out of bounds"):
            program(*bad)
    assert torch.equal(x, before)
    program(False, 0, x, i + 45, j + 45, v)  # What does not run is not checked.
    assert all(op.kernels for op in tmi.explain(tmp_path / "in.mlir", target=target).ops)


VIEWS = """
!x = !torch.tensor<[3,4],f32>
!t = !torch.tensor<[4,3],f32>
!s = !torch.tensor<[2,3],f32>
!r = !torch.tensor<[4],f32>
!i = !torch.vtensor<[2],si64>
func.func @main(%x: !x, %row: !torch.vtensor<[4],f32>, %i: !i) -> !torch.vtensor<[4],f32> {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %c4 = torch.constant.int 4
  %no = torch.constant.bool false
  %part = torch.aten.select.int %x, %c0, %c1 : !x, !torch.int, !torch.int -> !r
  %source = torch.copy.to_tensor %row : !r
  %a = torch.operator "torch.aten.copy_"(%part, %source, %no) : (!r, !r, !torch.bool) -> !r
  %t = torch.aten.t %x : !x -> !t
  %odd = torch.aten.slice.Tensor %t, %c0, %c1, %c4, %c2 : !t, !torch.int, !torch.int, !torch.int, !torch.int -> !s
  %b = torch.operator "torch.aten.index_fill_.int_Scalar"(%odd, %c1, %i, %c4) : (!s, !torch.int, !i, !torch.int) -> !s
  %seen = torch.copy.to_vtensor %part : !torch.vtensor<[4],f32>
  return %seen : !torch.vtensor<[4],f32>
}
"""


@pytest.mark.parametrize("tune", [True, False])
def test_writes_through_views_of_a_mutable_tensor(tune, tmp_path):
    x, row, i = torch.randn(3, 4), torch.randn(4), torch.tensor([1, 2])
    expected = x.clone()
    expected[1] = row
    expected.t()[1::2].index_fill_(1, i, 4)
    seen = compile_text(VIEWS, tmp_path, tune=tune)(x, row, i)
    assert_close((seen, x), (expected[1], expected))


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("torch-lower-indexing", "tm_tensor.scatter"),
        ("torch-indexing-to-tmi", '"tmi.scatter"'),
        ("tmi-make-kernels", "flow.dispatch @tmi_index_put_scatter"),
        ("stream", "stream.cmd.dispatch"),
        ("tmi-finish-spirv", "spirv.func"),
    ],
)
def test_emit_shows_the_ir_after_a_stage(stage, expected, tmp_path, capfd):
    (tmp_path / "in.mlir").write_text(PUT)
    assert not main(["compile", str(tmp_path / "in.mlir"), "--target=metal", f"--emit={stage}"])
    assert expected in capfd.readouterr().out


def test_irees_dump_flags_print_every_time(tmp_path, capfd):
    for _ in range(2):
        compile_text(PUT, tmp_path, flags=["--mlir-print-ir-after=iree-stream-schedule-execution"])
        assert "IR Dump After ScheduleExecutionPass" in capfd.readouterr().err
