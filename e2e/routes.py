"""The ways from a Python source to a program, other than `tmi.compile` on the source itself."""

import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch_mlir_indexing as tmi

ROUTES = {
    "direct": "tmi.compile",
    "portable": "the pass, then IREE's own kernels",
    "scatter": "the pass, then tmi.compile",
    "builder": "FxProgramsBuilder and turbine's export, the pass, then tmi.compile",
    "plain": "the pass, the tuner, then iree-compile",
}
# All that `iree-compile` is told.
PLAIN_FLAGS = {
    "cpu": [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ],
    "vulkan": ["--iree-hal-target-device=vulkan"],
    "cuda": ["--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80"],
    "metal": ["--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"],
}


def compile_by(
    route: str, source: Any, args: Sequence[Any], target: str, dynamic_shapes: Any, **options: Any
) -> tmi.Program:
    """For every route but `builder`. `options` are `bounds` and `deterministic`."""
    if route in ("direct", "portable"):
        return tmi.compile(source, args, target, dynamic_shapes, tune=route == "direct", **options)
    from torch_mlir_indexing.api.compile_source import read_source
    from torch_mlir_indexing.compiler import client
    from torch_mlir_indexing.compiler.job import Job
    from torch_mlir_indexing.compiler.reading import bytecode_of, read_module

    job = Job.asking(target, "error", False, True, ())  # The lowered IR must say all the rest.
    translation = read_source(job, source, args, None, dynamic_shapes)
    module = read_module(job.ir, job.name)
    tmi.lower(module, **options)
    job.ir = bytecode_of(module)
    outcome = client.build(job) if route == "scatter" else _plain_outcome(module, target)
    manifest = outcome.manifest(job, translation.functions, translation.state.entries)
    return tmi.Program(outcome.module, manifest, translation.state.snapshot())


def compile_builder(builder: Any, target: str, **options: Any) -> tmi.Program:
    from iree.turbine import aot

    module = aot.export(builder).mlir_module
    tmi.lower(module, **options)
    assert "torch.aten.index_put" not in str(module)
    return tmi.compile(module, target=target)


def _plain_outcome(module: Any, target: str) -> Any:
    from torch_mlir_indexing.compiler.job import Outcome
    from torch_mlir_indexing.compiler.survey import survey
    from torch_mlir_indexing.passes.codegen.make_kernels import Summary

    flags = [] if survey(module).first_f64 is None else ["--iree-input-demote-f64-to-f32=false"]
    tuned = tmi.tune(module, target, fresh_results=True)
    summary = Summary.of(tuned)
    binary = iree_compile(str(tuned).encode(), target, *flags)
    return Outcome(binary, queued=[*summary.work], faults=summary.faults, work=summary.most_work)


def iree_compile(text: bytes, target: str, *flags: str) -> bytes:
    """The real tool. For the emulator it stops once it has made the shaders, and then goes on."""
    if target != "metal-emulated":
        return run_tool("iree-compile", "-", *PLAIN_FLAGS[target], *flags, given=text)
    from iree.compiler import ir

    from torch_mlir_indexing.metal.emulator import retarget

    module = ir.Operation.parse(
        iree_compile(text, "metal", "--compile-to=hal", *flags).decode(), context=ir.Context()
    ).operation
    retarget(module)
    return run_tool("iree-compile", "-", "--compile-from=hal", given=str(module).encode())


def run_tool(name: str, *words: str, given: bytes = b"") -> bytes:
    tool = Path(sysconfig.get_path("scripts"), name)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([tool, *words], input=given, capture_output=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"{name}: {done.stderr.decode(errors='replace')[:2000]}")
    return done.stdout
