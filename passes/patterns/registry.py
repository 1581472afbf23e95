"""The `@pattern` decorator, and the table of all patterns."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import TypeVar

from ..ir import Tensor
from .operands import Parameters, parameters_of

ENTRY_POINTS = "torch_mlir_indexing.patterns"
LOADS_INSTALLED = True  # The compiler's process is sent those patterns instead.

Tensors = Sequence[Tensor | None]  # Of an op with several results. An unused one may be None.
Function = TypeVar("Function", bound=Callable[..., Tensor | Tensors])


class PatternError(ValueError):
    """A pattern cannot be registered, loaded, or sent to the compiler's process."""


@dataclass(frozen=True)
class Pattern:
    name: str  # As PyTorch spells the op: "aten::sort.stable".
    function: Callable[..., Tensor | Tensors]
    parameters: Parameters
    optional: bool  # torch-mlir's own lowering takes whatever this pattern declines.
    in_place: bool = False  # The op overwrites its first operand, and returns it.

    @property
    def is_users(self) -> bool:
        return not (self.function.__module__ or "").startswith(f"{__package__}.")

    @property
    def is_repair(self) -> bool:
        """Whether it is for an op that takes no index, but that torch-mlir or IREE get wrong."""
        return (self.function.__module__ or "").startswith(f"{__package__}.repairs.")

    @property
    def place(self) -> str:
        code = inspect.unwrap(self.function).__code__
        return f"{code.co_filename}:{code.co_firstlineno}"


PATTERNS: dict[str, Pattern] = {}  # By the op's name in MLIR. "torch.aten.exp.*" is any overload.


def pattern(
    *names: str, optional: bool = False, replace: bool = False, operands: str = ""
) -> Callable[[Function], Function]:
    """Register a function as the lowering of these ops, such as "shop::columns" or "aten::median".

    Its annotations say how the op's operands are read. With `optional`, an op that it declines is
    left to torch-mlir, and not refused. With `replace`, it takes the place of an earlier pattern.
    `operands` names the parameter for each operand, or `_` for none, if their orders differ.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise PatternError('`pattern` takes the names of ops, as in @pattern("aten::median")')

    def register(function: Function) -> Function:
        parameters = parameters_of(function, operands)
        for name in (name if "::" in name else f"aten::{name}" for name in names):
            new = Pattern(name, function, parameters, optional)
            if not replace:
                _refuse_to_replace(new)
            PATTERNS[mlir_name(name)] = new
            if name.startswith("aten::") and not optional:
                base, dot, overload = name.partition(".")
                mutating = Pattern(f"{base}_{dot}{overload}", function, parameters, False, True)
                PATTERNS[mlir_name(mutating.name)] = mutating
        return function

    return register


def _refuse_to_replace(new: Pattern) -> None:
    """Raise if a user's pattern would replace another. A reloaded function may replace itself."""
    old = _look_up(mlir_name(new.name)) if new.is_users else None
    names = {(p.function.__module__, p.function.__qualname__) for p in (old or new, new)}
    if old and len(names) > 1:
        raise PatternError(
            f"{new.name} has a pattern already, at {old.place}: pass replace=True to replace it"
        )


def mlir_name(name: str) -> str:
    """Convert a name: "aten::sort" to "torch.aten.sort", and "onnx::Gather" to "onnx.Gather"."""
    dotted = name.replace("::", ".").removesuffix(".default")
    return dotted if name.startswith("onnx::") else f"torch.{dotted}"


def find(name: str) -> Pattern | None:
    """Return the pattern for an op, by its name in MLIR."""
    load_installed()
    return _look_up(name)


def _look_up(name: str) -> Pattern | None:
    return PATTERNS.get(name) or PATTERNS.get(".".join([*name.split(".")[:3], "*"]))


def users_patterns() -> list[Pattern]:
    load_installed()
    return [each for each in PATTERNS.values() if each.is_users]


def claimed() -> frozenset[str]:
    """Return the ops for which users have registered patterns, such as "shop::columns"."""
    return frozenset(each.name.removesuffix(".default") for each in users_patterns())


@functools.cache
def load_installed() -> None:
    """Import the modules that installed packages offer through their entry points."""
    for entry in metadata.entry_points(group=ENTRY_POINTS) if LOADS_INSTALLED else ():
        try:
            entry.load()
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.name
            raise PatternError(
                f"cannot load the patterns that the package {package} offers in {entry.value}: "
                f"{type(error).__name__}: {error}"
            ) from error
