"""Reads the FlatBuffers that IREE keeps its executables in."""

from __future__ import annotations

import struct
from dataclasses import dataclass

_FILE_HEADER_BYTES = 64


def root_table(data: bytes) -> Table:
    return Table(data, _follow(data, _FILE_HEADER_BYTES))


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def _follow(data: bytes, at: int) -> int:
    return at + _word(data, at)


@dataclass(frozen=True)
class Table:
    """A FlatBuffers table."""

    data: bytes
    start: int

    def field(self, n: int) -> int:
        """Return where field `n` lies, or 0 if it is left at its default."""
        vtable = self.start - struct.unpack_from("<i", self.data, self.start)[0]
        slot = 4 + 2 * n
        if slot >= struct.unpack_from("<H", self.data, vtable)[0]:
            return 0
        offset: int = struct.unpack_from("<H", self.data, vtable + slot)[0]
        return offset and self.start + offset

    def number(self, n: int) -> int:
        return self.field(n) and _word(self.data, self.field(n))

    def length(self, n: int) -> int:
        return self.field(n) and _word(self.data, self._target(n))

    def text(self, n: int) -> str:
        first = self._target(n) + 4
        return self.data[first : first + self.length(n)].decode()

    def table(self, n: int) -> Table:
        return Table(self.data, self._target(n))

    def tables(self, n: int) -> list[Table]:
        first = self._target(n) + 4
        return [Table(self.data, _follow(self.data, first + 4 * i)) for i in range(self.length(n))]

    def _target(self, n: int) -> int:
        return _follow(self.data, self.field(n))
