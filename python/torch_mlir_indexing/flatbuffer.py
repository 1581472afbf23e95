"""Reads the FlatBuffers that IREE keeps its executables in."""

import struct
from typing import Any

_FILE_HEADER_BYTES = 64


class Table:
    """The FlatBuffers table that the offset stored at `place` points to."""

    def __init__(self, data: bytes, place: int) -> None:
        self._data = data
        self._start = self._follow(place)

    def field(self, n: int) -> int:
        """Return where field `n` lies, or 0 if it is left at its default."""
        vtable, slot = self._start - self._read("<i", self._start), 4 + 2 * n
        offset = self._read("<H", vtable + slot) if slot < self._read("<H", vtable) else 0
        return offset and self._start + offset

    def number(self, n: int) -> int:
        return self.field(n) and self._read("<I", self.field(n))

    def triple(self, n: int) -> tuple[int, int, int]:
        return struct.unpack_from("<3I", self._data, self.field(n))

    def length(self, n: int) -> int:
        return self.field(n) and self._read("<I", self._follow(self.field(n)))

    def text(self, n: int) -> str:
        first = self._follow(self.field(n)) + 4
        return self._data[first : first + self.length(n)].decode()

    def table(self, n: int) -> "Table":
        return Table(self._data, self.field(n))

    def tables(self, n: int) -> list["Table"]:
        first = self._follow(self.field(n)) + 4
        return [Table(self._data, first + 4 * i) for i in range(self.length(n))]

    def _read(self, form: str, place: int) -> int:
        return int(struct.unpack_from(form, self._data, place)[0])

    def _follow(self, place: int) -> int:
        return place + self._read("<I", place)


def root_table(binary: Any) -> Table:
    """Read a `hal.executable.binary` op."""
    return Table(bytes(memoryview(binary.attributes["data"])), _FILE_HEADER_BYTES)
