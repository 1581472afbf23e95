"""Tables of our own decompositions."""

from collections.abc import Callable
from typing import Any

Decomposition = Callable[..., Any]


class Table(dict[Any, Decomposition]):
    def replaces(self, *ops: Any) -> Callable[[Decomposition], Decomposition]:
        """A decorator. The function may give `NotImplemented`, to leave a call whole."""

        def register(function: Decomposition) -> Decomposition:
            self.update(dict.fromkeys(ops, function))
            return function

        return register


REPLACEMENTS, SEEDED = Table(), Table()  # The second needs the seed that our runtime passes.
replaces = REPLACEMENTS.replaces
