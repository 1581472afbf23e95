"""The errors of a pattern that declines an op, and the messages of checks that fail in a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

Location: TypeAlias = Any  # A location of either wheel's bindings.

ONLY_MOVED = "can only be moved and converted: convert it to a wider float first"


class IndexMessage(str):
    """The message of a check for which eager raises `IndexError`."""


class Declined(Exception):
    """The op cannot be lowered. The message says why, with the shapes."""

    def __init__(self, message: str, location: Location = None) -> None:
        super().__init__(message)
        self.location = location  # Set if the pass that reports it cannot know the op.


class WrongResult(Declined):
    """A pattern's result has another shape or dtype than the op declares."""


@dataclass(frozen=True)
class Refusal:
    """An op that was left as it was."""

    location: Location
    message: str

    def __str__(self) -> str:
        line = source_line(self.location)
        return f"{line}: {self.message}" if line else self.message


def refusals_of(error: Any) -> list[Refusal]:
    """Convert the diagnostics of an `MLIRError`."""
    # A captured location has lost its subclass, and with it its file and line.
    found = [(each.location, each.message) for each in error.error_diagnostics]
    return [Refusal(at.from_attr(at.attr, at.context), message) for at, message in found]


class Refused(Exception):
    """A pass cannot go on, for these reasons."""

    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = refusals


@contextmanager
def declining_at(location: Location) -> Iterator[None]:
    """Give this location to a refusal that has none."""
    try:
        yield
    except Declined as reason:
        reason.location = reason.location or location
        raise


@dataclass(frozen=True)
class Fault:
    """The message of a check on the contents of a tensor."""

    op: str
    template: str  # `{value}` is the offending element and `{limit}` what it was compared with.
    subject: str  # Stands for `{value}` where a message must be fixed at compile time.
    is_index_error: bool = False

    @classmethod
    def bad_index(cls, op: str, dim: int) -> "Fault":
        template = f"index {{value}} is out of bounds for dimension {dim} with size {{limit}}"
        return cls(op, template, "tensor has an element that", True)

    def pattern(self) -> str:
        return f"{self.op}: {self.template}"

    def fixed_message(self, limit: int | None) -> str:
        text = self.pattern().format(value=self.subject, limit="?" if limit is None else limit)
        return IndexMessage(text) if self.is_index_error else text


def source_line(location: Location) -> str:
    """Return the innermost frame that is the user's own, as "model.py:41", or else ""."""
    found = list(frames(location))
    own = [frame for frame in found if "-packages/torch/" not in frame[0]]
    return "{}:{}".format(*(own or found)[0]) if found else ""


def frames(location: Location) -> Iterator[tuple[str, int, int]]:
    """Yield the files, lines and columns in a location, innermost call first."""
    if hasattr(location, "filename"):
        yield location.filename, location.start_line, location.start_col
    elif hasattr(location, "callee"):
        yield from frames(location.callee)
        yield from frames(location.caller)
    elif hasattr(location, "child_loc"):
        yield from frames(location.child_loc)
    else:
        for part in getattr(location, "locations", ()):
            yield from frames(part)
