"""`lower`: the pass alone, for those who run the rest of the pipeline themselves."""

from typing import Any

from ..errors import CompileError
from ..passes.lowering import run_pass
from ..passes.options import Options


def lower(module: Any, bounds: str = "error", deterministic: bool = False) -> None:
    """Run `torch-lower-indexing` in place, on a module of torch-mlir's or IREE's bindings.

    Raises `CompileError` with every op that it had to leave as it was.
    """
    options = Options.parse(bounds, deterministic)
    operation = getattr(getattr(module, "mlir_module", module), "operation", None)
    if operation is None:
        raise TypeError(f"lower takes an MLIR module, not {type(module).__name__}")
    if refusals := run_pass(operation, options):
        raise CompileError("\n".join(map(str, refusals)))
