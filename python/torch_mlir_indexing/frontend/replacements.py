"""The register of our own decompositions."""

from collections.abc import Callable
from typing import Any

Decomposition = Callable[..., Any]
Table = dict[Any, Decomposition]

REPLACEMENTS: Table = {}


def replaces(*ops: Any) -> Callable[[Decomposition], Decomposition]:
    """The function may give `NotImplemented`, to leave a call to whoever else has the op."""

    def register(function: Decomposition) -> Decomposition:
        assert not REPLACEMENTS.keys() & set(ops), f"one of {ops} is replaced twice"
        REPLACEMENTS.update(dict.fromkeys(ops, function))
        return function

    return register
