"""The saved file: IREE's module, the state tensors, the manifest and a footer, in that order.

IREE reads the module and ignores what follows, so its own tools run the file.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import chain
from typing import BinaryIO

from .errors import LoadError
from .manifest import Manifest, StateEntry

FORMAT_VERSION = 3  # Each version only adds to the manifest of the one before.

_MAGIC = b"TMI-VMFB"
# The sizes of the module and the manifest, a CRC-32 of all before the footer, the version.
# The last two fields keep their place in every version.
_FOOTER = struct.Struct("<QQII8s")
_BLOCK_BYTES = 1 << 20


def write(file: BinaryIO, module: bytes, manifest: Manifest, state: Iterable[memoryview]) -> None:
    text = json.dumps(asdict(manifest), default=_refuse).encode()
    checksum = 0
    for part in chain([memoryview(module)], state, [memoryview(text)]):
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(_FOOTER.pack(len(module), len(text), checksum, FORMAT_VERSION, _MAGIC))


def read(
    path: str | os.PathLike[str], room_for: Callable[[StateEntry], memoryview]
) -> tuple[bytes, Manifest]:
    """Return the module and the manifest. Each state tensor is read into `room_for(entry)`."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        end = file.seek(0, os.SEEK_END) - _FOOTER.size
        file.seek(max(end, 0))
        footer = file.read(_FOOTER.size)
        if end < 0 or not footer.endswith(_MAGIC):
            raise LoadError(f"{name} is cut off, or was not saved by torch-mlir-indexing")
        module_size, text_size, checksum, version, _ = _FOOTER.unpack(footer)
        if not 1 <= version <= FORMAT_VERSION:
            raise LoadError(
                f"{name} has format version {version}, and this torch-mlir-indexing reads "
                f"versions 1 to {FORMAT_VERSION}: compile the program again"
            )
        damaged = LoadError(f"{name} is damaged: its checksum does not match")
        if module_size + text_size > end or _checksum(file, end) != checksum:
            raise damaged
        try:
            file.seek(end - text_size)
            manifest = Manifest.from_json(json.loads(file.read(text_size)))
        except (ValueError, TypeError, KeyError):
            raise damaged from None
        file.seek(0)
        module = file.read(module_size)
        for entry in manifest.state:
            file.readinto(room_for(entry))
        if file.tell() != end - text_size:
            raise damaged
    return module, manifest


def _checksum(file: BinaryIO, end: int) -> int:
    file.seek(0)
    checksum = 0
    for start in range(0, end, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, end - start)), checksum)
    return checksum


def _refuse(value: object) -> None:
    raise TypeError(f"cannot save a program whose arguments or results hold {value!r}")
