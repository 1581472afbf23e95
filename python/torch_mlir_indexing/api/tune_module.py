"""`tmi.tune` runs the tuner alone, for those who run `iree-compile` themselves."""

from dataclasses import replace
from typing import Any

from iree.compiler import ir

from ..compiler.diagnostics import Blocked, reasons_of
from ..compiler.reading import read_module
from ..errors import CompileError
from ..mlir_input import operation_of
from ..named_passes import PASSES, TUNER_NAME, run_steps
from ..passes.ir.bindings import bytecode_of
from ..passes.options import Options
from ..targets import Target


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
    try:
        copy = read_module(bytecode_of(operation), "<module>")
        refusals = run_steps(steps[: steps.index(until) + 1] if until else steps, copy, options)
    except Blocked as blocked:
        raise CompileError("\n".join(blocked.reasons)) from None
    except ir.MLIRError as error:
        raise CompileError("\n".join(reasons_of(error))) from None
    if refusals:
        raise CompileError("\n".join(map(str, refusals)))
    return copy
