"""The `torch-mlir-indexing` command."""

import codecs
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi

BIN = Path(sys.executable).parent
PUT = """\
func.func @put(%x: !torch.tensor<[4],f32>, %i: !torch.vtensor<[1],si64>) -> !torch.none {
  %none = torch.constant.none
  %0 = call @step(%x, %i) : (!torch.tensor<[4],f32>, !torch.vtensor<[1],si64>) -> !torch.none
  return %none : !torch.none
}
func.func private @step(%x: !torch.tensor<[4],f32>, %i: !torch.vtensor<[1],si64>) -> !torch.none {
  %v = torch.vtensor.literal(dense<7.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %old = torch.copy.to_vtensor %x : !torch.vtensor<[4],f32>
  %list = torch.prim.ListConstruct %i : (!torch.vtensor<[1],si64>) -> !torch.list<vtensor>
  %false = torch.constant.bool false
  %new = torch.aten.index_put %old, %list, %v, %false : !torch.vtensor<[4],f32>,
      !torch.list<vtensor>, !torch.vtensor<[],f32>, !torch.bool -> !torch.vtensor<[4],f32>
  torch.overwrite.tensor.contents %new overwrites %x
      : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  %none = torch.constant.none
  return %none : !torch.none
}
"""
READ = """\
func.func @read(%x: !torch.vtensor<[4],f32>, %i: !torch.vtensor<[2],si64>)
    -> !torch.vtensor<[2],f32> {
  %dim = torch.constant.int 0
  %0 = torch.aten.index_select %x, %dim, %i
      : !torch.vtensor<[4],f32>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("put.mlir").write_text(PUT)
    Path("read.mlir").write_text(READ)


def run(*arguments, tool="torch-mlir-indexing", **options):
    command = [BIN / tool, *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **options)


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_time_limit_that_is_no_number():
    result = run("explain", "read.mlir", env=os.environ | {"TMI_COMPILE_TIMEOUT": "soon"})
    assert result.returncode == 2
    assert result.stderr.endswith("must be a positive number of seconds, not 'soon'\n")


def test_flags():
    common = {"--help", "--target", "--bounds", "--deterministic", "--flag", "--load-patterns"}
    for command, flags in [
        ("compile", common | {"--output", "--emit", "--no-tune"}),
        ("explain", common),
        ("selftest", {"--help", "--target", "--path", "--time"}),
    ]:
        assert set(re.findall(r"(?<= )--[a-z-]+", succeed(command, "--help"))) == flags


@pytest.mark.parametrize("flags", [[], ["--no-tune"]])
def test_iree_run_module_runs_the_result(flags):
    succeed("compile", "read.mlir", "--target=cpu", "-o", "out.vmfb", *flags)
    call = ["--module=out.vmfb", "--function=read", "--input=4xf32=5 6 7 8"]
    assert "2xf32=8 5" in succeed(*call, "--input=2xi64=3 0", tool="iree-run-module")
    failed = run(*call, "--input=2xi64=4 0", tool="iree-run-module")
    assert failed.returncode and "out of bounds for dimension 0 with size 4" in failed.stderr


def test_odd_files_private_functions_and_no_result():
    name = "a b'é\udcff.mlir"
    Path(name).write_bytes(codecs.BOM_UTF8 + PUT.replace("\n", "\r\n").encode())
    succeed("compile", name, "--target=cpu", "--bounds=clip", "--deterministic", "-o", "out.vmfb")
    x = torch.zeros(4)
    assert tmi.load("out.vmfb").put(x, torch.tensor([9])) is None
    assert x.tolist() == [0, 0, 0, 7]


@pytest.mark.parametrize("tool", ["torch-mlir-opt", "iree-opt"])
def test_bytecode_of_either_wheel(tool):
    succeed("read.mlir", "--emit-bytecode", "-o", "read.mlirbc", tool=tool)
    succeed("compile", "read.mlirbc", "--target=cpu", "-o", "out.vmfb")
    assert tmi.load("out.vmfb")(torch.arange(4.0), torch.tensor([3, 1])).tolist() == [3, 1]


def test_emit_msl_from_standard_input():
    assert "kernel void" in succeed("compile", "-", "--emit=msl", input=PUT)


def test_explain():
    text = succeed("explain", "put.mlir", "--target=metal")
    assert re.match(
        r"put.mlir:11: index_put\(f32\[4\].*\n +kernel: .+\n +storage: .*in place", text
    )
    blocked = run("explain", "-", "--target=metal", input=PUT.replace("f32", "f64"))
    assert blocked.returncode == 1 and "Metal has no float64" in blocked.stdout


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (b"", [], "in.mlir: there is no public function"),
        (PUT[:400].encode(), [], "in.mlir:"),
        (bytes(range(256)), [], "binary data"),
        (b"ML\xefR\x0dcut off", [], "in.mlir: "),
        (b'func.func @f() { "other.op"() : () -> ()\n return }', [], "in.mlir:1: .*other.op"),
        (b"func.func @f(%x: !torch.vtensor) { return }", [], "known rank and dtype"),
        (PUT.encode(), ["--target=tpu"], "invalid choice: 'tpu'"),
        (PUT.encode(), ["--target=cpu", "--emit=msl"], "--emit msl needs --target metal"),
        (PUT.encode(), ["-o", "no/out"], "cannot write 'no/out': No such file"),
    ],
    ids=range(9),
)
def test_bad_input_gives_one_message_and_leaves_the_output(contents, flags, message):
    Path("in.mlir").write_bytes(contents)
    Path("out").write_text("old")
    result = run("compile", "in.mlir", "-o", "out", *flags)
    assert result.returncode in (1, 2) and re.search(message, result.stderr.splitlines()[-1])
    assert result.returncode == 2 or len(result.stderr.splitlines()) == 1
    assert Path("out").read_text() == "old" and not list(Path().glob(".partial*"))


def test_compile_imports_no_torch():
    script = "import sys, torch_mlir_indexing.{}; sys.exit('torch' in sys.modules)"
    for module in ("commands.main", "compiler.worker"):
        assert subprocess.run([sys.executable, "-c", script.format(module)]).returncode == 0


def test_selftest_reports_each_case(monkeypatch, capsys):
    from torch_mlir_indexing.commands import main, selftest
    from torch_mlir_indexing.commands.selftest_cases import Case

    cases = selftest.cases()
    wrong = Case("wrong", torch.neg, (torch.ones(1),), raises=IndexError)
    aborts = Case("aborts", os.abort, ())
    monkeypatch.setattr(selftest, "cases", lambda: [cases[0], aborts, cases[-1], wrong])
    timed = next(selftest.timed_cases())
    monkeypatch.setattr(selftest, "timed_cases", lambda: [timed])
    assert main.main(["selftest", "--target=cpu", "--time"]) == 1
    text = capsys.readouterr().out
    assert re.findall(r"\| (ok|FAILED|ABORTED)", text) == ["ok", "ABORTED", "ok", "FAILED"]
    assert f"torch {version('torch')}," in text and "wrong on cpu: AssertionError: no Index" in text
    assert "aborts on cpu: the process died (SIGABRT)" in text
    assert re.search(r"\| write a cache +\| \d+ +\| \d+ +\| \d+\.\d\d", text)


@pytest.mark.long
def test_selftest_passes(target):
    assert succeed("selftest", "--target", target).endswith("All passed.\n")
