"""`tmi.lower` and `tmi.tune` run one pass alone, for those who run the rest themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import CompileError
from ..mlir_input import operation_of
from ..named_passes import PASSES, TUNER_NAME, run_steps
from ..passes.errors import Refused
from ..passes.ir.bindings import bytecode_of
from ..passes.options import PASS_NAME, Options
from ..targets import Target


def lower(
    module: Any,
    bounds: str = "error",
    deterministic: bool = False,
    *,
    guards: bool = True,
    ops: Sequence[str] = (),
) -> None:
    """Run `torch-lower-indexing` in place, on a module of torch-mlir's or IREE's bindings.

    With `ops`, only those are lowered. Raises `CompileError` with every op that it refused.
    """
    if isinstance(ops, str):
        raise TypeError(f"ops must be a list of names, not {ops!r}")
    options = replace(Options.parse(bounds, deterministic), guards=guards, ops=tuple(ops))
    operation = operation_of(module, "lower takes an MLIR module")
    if refusals := run_steps([PASS_NAME], operation, options):
        raise CompileError("\n".join(map(str, refusals)))


def tune(
    module: Any,
    target: str | None = None,
    bounds: str = "error",
    deterministic: bool = False,
    *,
    index_bits: int | None = None,
    fresh_results: bool = False,
    late_passes: bool = True,
    until: str | None = None,
) -> Any:
    """Run `torch-tune-indexing`, or its steps up to `until`, on a copy of `module`.

    The copy is a `builtin.module` operation of IREE's bindings, even if `module` is torch-mlir's.
    """
    from ..compiler.diagnostics import as_compile_error  # `lower` does without IREE's compiler.
    from ..compiler.reading import read_module

    options = replace(
        Options.parse(bounds, deterministic),
        target=Target.parse(target).value,
        index_bits=index_bits,
        fresh_results=fresh_results,
        late_passes=late_passes,
    )
    steps = PASSES[TUNER_NAME].steps
    if until is not None and until not in steps:
        raise ValueError(f"until must be one of {', '.join(steps)}, not {until!r}")
    operation = operation_of(module, "tune takes an MLIR module")
    with as_compile_error():
        copy = read_module(bytecode_of(operation), "<module>")
        if refusals := run_steps(steps[: steps.index(until or steps[-1]) + 1], copy, options):
            raise Refused(refusals)
    return copy
