"""`tmi.compile` turns any source into a `Program`."""

import os
from collections.abc import Sequence
from typing import Any

from ..compiler import client
from ..compiler.job import Job
from ..frontend.translating import Translation, exported_programs, translate
from ..mlir_input import operation_of, read_mlir
from ..passes.ir.bindings import bytecode_of
from ..program import Program
from ..targets.registry import DESCRIPTIONS


def compile(
    source: Any,
    args: Sequence[Any] = (),
    target: str | None = None,
    dynamic_shapes: Any = None,
    bounds: str = "error",
    deterministic: bool = False,
    *,
    kwargs: dict[str, Any] | None = None,
    tune: bool = True,
    flags: Sequence[str] = (),
    parameters: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Program:
    """Compile `source` for `target`; see docs/python.md.

    `source` is a function or an `nn.Module`, traced on `args` and `kwargs`; or an
    `ExportedProgram`, turbine's `FxProgramsBuilder` or `aot.export` output, an MLIR module,
    or the path of an MLIR file.
    """
    job = Job.asking(target, bounds, deterministic, tune, flags)
    timeout = client.time_limit(timeout)
    # Only where PyTorch's own tensors are used can an argument have strides on the device.
    with_bases = tune and DESCRIPTIONS[job.target].torch_device_type is not None
    translation = read_source(job, source, args, kwargs, dynamic_shapes, with_bases)
    outcome = client.build(job, timeout)
    manifest, state = outcome.manifest, []
    if translation:
        manifest.functions, manifest.state = translation.functions, translation.state.entries
        state = translation.state.snapshot()
    return Program(outcome.module, manifest, state, parameters)


def read_source(
    job: Job,
    source: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None,
    dynamic_shapes: Any,
    with_bases: bool = False,
) -> Translation | None:
    """Put the source's IR in `job`. Only a Python source has a translation."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of example arguments, not {type(args).__name__}")
    is_exported = exported_programs(source) is not None
    if dynamic_shapes is not None and (is_exported or not callable(source)):
        raise ValueError("the source is exported already: give `dynamic_shapes` to the export")
    if is_exported or callable(source):
        translation = translate(source, args, kwargs or {}, dynamic_shapes, with_bases)
        job.ir, job.from_python = translation.ir, True
        job.sizes_are_narrow = translation.sizes_are_narrow
        return translation
    if isinstance(source, str | os.PathLike):
        job.name = os.fspath(source)
        job.ir = read_mlir(job.name)
    else:
        wanted = "a function, an nn.Module, an exported program, an MLIR module or the path of one"
        job.ir = bytecode_of(operation_of(source, f"source must be {wanted}"))
    return None
