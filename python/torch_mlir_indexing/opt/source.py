"""Gives the real tool its input as a file on disk, whole or one chunk at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..files import BYTECODE_MAGIC
from ..mlir_input import display_name
from . import output
from .arguments import Flags
from .output import format_diagnostic

DEFAULT_MARKER = "// -----"


@dataclass(frozen=True)
class Source:
    """An input file. If it is a cleaned copy, the user's name replaces its path in all output."""

    name: str  # What the user calls the input.
    path: str  # The user's own file, or a copy.
    data: bytes

    @classmethod
    def on_disk(cls, path: str, data: bytes, scratch: Path) -> "Source":
        name = display_name(path)
        legible = os.fsencode(name).decode(errors="replace")  # The bindings abort on any other.
        if path == legible and os.path.isfile(path) and Path(path).read_bytes() == data:
            return cls(path, path, data)
        copy = scratch / "input" / Path(legible).name
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(data)
        return cls(name, str(copy), data)

    @property
    def is_copy(self) -> bool:
        return self.path != self.name

    def report(self, text: str) -> None:
        output.report(text.replace(self.path, self.name))

    def with_users_name(self, printed: bytes, flags: Flags) -> bytes:
        """Put the user's file name into IR that was printed under `flags`."""
        if not self.is_copy or printed.startswith(BYTECODE_MAGIC):
            return printed
        spell = os.fsencode if flags.is_on("mlir-pretty-debuginfo") else _escaped
        return printed.replace(spell(self.path), spell(self.name))


def _escaped(name: str) -> bytes:
    """Escape a name as in one of MLIR's string literals."""
    special = {ord("\\"): b"\\\\", ord('"'): b"\\22"}
    return b"".join(
        special.get(byte) or (bytes([byte]) if 32 <= byte < 127 else b"\\%02X" % byte)
        for byte in os.fsencode(name)
    )


def split_chunks(text: bytes, marker: bytes, name: str) -> Iterator[bytes]:
    """Split the text at the markers, and pad each chunk to keep its lines and columns."""
    start = 0
    for end in [*_find_markers(text, marker, name), len(text)]:
        if end > start or start > 0:
            line, column = _line_and_column(text, start)
            yield b"\n" * (line - 1) + b" " * (column - 1) + text[start:end]
        start = end + len(marker)


def _find_markers(text: bytes, marker: bytes, name: str) -> Iterator[int]:
    """Find the markers. As in MLIR, one that lacks its last two characters draws a warning."""
    stem = marker[:-2] or marker
    at = text.find(stem)
    while at >= 0:
        after = at + len(marker)
        if text.startswith(marker, at) and text[after : after + 1] not in (b"", b"0"):
            yield at
        else:
            after = at + len(stem)
            place = (name, *_line_and_column(text, after))
            message = "near miss with file split marker"
            output.report(format_diagnostic(place, "warning", message, text))
        at = text.find(stem, after)


def _line_and_column(text: bytes, offset: int) -> tuple[int, int]:
    return text.count(b"\n", 0, offset) + 1, offset - text.rfind(b"\n", 0, offset)
