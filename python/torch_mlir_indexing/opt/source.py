"""Gives the real tool its input as a file on disk, whole or one chunk at a time."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..files import BYTECODE_MAGIC
from . import output
from .arguments import Flags

DEFAULT_MARKER = "// -----"


class Source:
    """An input file. If it is a cleaned copy, the user's name replaces its path in all output."""

    def __init__(self, name: str, data: bytes, scratch: Path) -> None:
        self.name, self.data, self.scratch = name, data, scratch
        self.is_bytecode = data.startswith(BYTECODE_MAGIC)
        legible = os.fsencode(name).decode(errors="replace")  # The bindings abort on any other.
        is_file = name == legible and os.path.isfile(name)
        self.is_copy = not is_file or Path(name).read_bytes() != data
        self.path = str(scratch / "input" / Path(legible).name) if self.is_copy else name
        if self.is_copy:
            Path(self.path).parent.mkdir(exist_ok=True)
            Path(self.path).write_bytes(data)

    def report(self, text: str) -> None:
        output.report(text.replace(self.path, self.name))

    def with_users_name(self, printed: bytes, flags: Flags) -> bytes:
        """Put the user's file name into IR that was printed under `flags`."""
        if printed.startswith(BYTECODE_MAGIC):
            return printed
        spell = os.fsencode if flags.is_on("mlir-pretty-debuginfo") else _escaped
        return printed.replace(spell(self.path), spell(self.name))

    def place(self, offset: int) -> output.Place:
        before = self.data[:offset]
        return self.path, before.count(b"\n") + 1, offset - before.rfind(b"\n")

    def chunks(self, marker: str) -> Iterator["Source"]:
        """Split the text at the markers, and pad each chunk to keep its lines and columns."""
        start, ends = 0, [] if self.is_bytecode else list(self._markers(os.fsencode(marker)))
        for end, following in [*ends, (len(self.data), 0)]:
            if end or start:
                _, line, column = self.place(start)
                padding = b"\n" * (line - 1) + b" " * (column - 1)
                yield Source(self.name, padding + self.data[start:end], self.scratch)
            start = following

    def _markers(self, marker: bytes) -> Iterator[tuple[int, int]]:
        """Find the markers. As in MLIR, one that lacks its last two characters draws a warning."""
        pattern = b"(%s(?=[^0]))|%s" % (re.escape(marker), re.escape(marker[:-2] or marker))
        for found in re.finditer(pattern, self.data):
            if found[1]:
                yield found.span()
            else:
                place, message = self.place(found.end()), "near miss with file split marker"
                self.report(output.format_diagnostic(place, "warning", message, self.data))


def _escaped(name: str) -> bytes:
    """Escape a name as in one of MLIR's string literals."""
    doubled = os.fsencode(name).replace(b"\\", b"\\\\")
    return re.sub(rb'[^ -~]|"', lambda found: b"\\%02X" % found[0][0], doubled)
