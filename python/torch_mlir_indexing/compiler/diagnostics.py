"""Formats MLIR's errors as lines that start with the user's own file and line."""

from collections.abc import Iterable

from iree.compiler import ir

from ..passes.errors import refusals_of, source_line
from ..passes.ir.bindings import Location

_MAX_LENGTH = 600


class Blocked(Exception):
    """The build cannot go on, for these reasons."""

    def __init__(self, reasons: Iterable[str]) -> None:
        self.reasons = list(dict.fromkeys(reasons))


def located(location: Location, message: str) -> str:
    line = source_line(location)
    text = message.strip().partition("\n")[0]
    text = text if len(text) <= _MAX_LENGTH else text[:_MAX_LENGTH] + "..."
    return f"{line}: {text}" if line else text


def reasons_of(error: ir.MLIRError) -> list[str]:
    return [located(r.location, r.message) for r in refusals_of(error)] or [error.message]


def printable(name: str) -> str:
    """Make a name valid UTF-8, which is all that MLIR's bindings take."""
    return name.encode(errors="replace").decode()
