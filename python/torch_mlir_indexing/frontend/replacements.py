"""The register of our own decompositions."""

from collections.abc import Callable
from typing import Any

Decomposition = Callable[..., Any]
Table = dict[Any, Decomposition]

REPLACEMENTS: Table = {}


def replaces(*ops: Any) -> Callable[[Decomposition], Decomposition]:
    """The function may give `NotImplemented`, to leave a call to whoever else has the op."""

    def register(function: Decomposition) -> Decomposition:
        REPLACEMENTS.update({op: either(function, REPLACEMENTS.get(op)) for op in ops})
        return function

    return register


def either(first: Decomposition, second: Decomposition | None) -> Decomposition:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        result = first(*args, **kwargs)
        return second(*args, **kwargs) if result is NotImplemented and second else result

    return decompose
