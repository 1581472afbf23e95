"""`tmi.lower` runs the pass alone, for those who run the rest of the pipeline themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import CompileError
from ..mlir_input import operation_of
from ..named_passes import PASSES
from ..passes.options import PASS_NAME, Options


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
    if refusals := PASSES[PASS_NAME].run(operation, options):
        raise CompileError("\n".join(map(str, refusals)))
