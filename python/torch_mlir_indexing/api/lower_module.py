"""`lower`: the pass alone, for those who run the rest of the pipeline themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..errors import CompileError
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
    operation = getattr(getattr(module, "mlir_module", module), "operation", None)
    if operation is None:
        raise TypeError(f"lower takes an MLIR module, not {type(module).__name__}")
    if refusals := PASSES[PASS_NAME].run(operation, options):
        raise CompileError("\n".join(map(str, refusals)))
