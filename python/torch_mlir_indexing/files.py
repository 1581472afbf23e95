"""Reads users' files in any usual encoding, writes ours atomically, and keeps the disk cache."""

import codecs
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

BYTECODE_MAGIC = b"ML\xefR"
_DIGEST_BYTES = 32
_unwritten: dict[Path, bytes] = {}  # The entries that the cache's folder did not take.


def read_cached(kind: str, key: str) -> bytes | None:
    """Return what `write_cached` stored, or None if the entry is missing or damaged."""
    path = _cache_folder() / kind / key
    with suppress(OSError):
        data = path.read_bytes()
        digest, contents = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        if hashlib.sha256(contents).digest() == digest:
            return contents
    return _unwritten.get(path)


def write_cached(kind: str, key: str, contents: bytes) -> None:
    """Store an entry with its checksum. One that cannot be written is kept in memory instead."""
    path = _cache_folder() / kind / key
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines([hashlib.sha256(contents).digest(), contents])
    except OSError:
        _unwritten[path] = contents


def _cache_folder() -> Path:
    with suppress(RuntimeError):  # `Path.home()` raises it for a user with none.
        chosen = os.environ.get("TMI_CACHE_DIR")
        home = chosen or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(home, "" if chosen else "torch-mlir-indexing")
    return Path(os.devnull)  # Nothing can be written under it.


def clean_mlir(data: bytes) -> bytes:
    """Convert text to UTF-8 with Unix line ends and no byte-order mark. Bytecode stays as it is."""
    if data.startswith(BYTECODE_MAGIC):
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as special:  # /dev/null or a pipe: nothing to lose, or to rename.
            yield special
        return
    final = Path(os.path.realpath(path))
    try:
        scratch = tempfile.TemporaryDirectory(dir=final.parent, prefix=".partial-")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with scratch as folder:
        partial = Path(folder, "file")
        with partial.open("wb") as file:
            yield file
        if final.exists():
            shutil.copymode(final, partial)
        partial.replace(final)


def needs_text(mlir: bytes) -> bool:
    """Whether bytecode would lose a module's weights, as it does once IREE 3.14 has pooled them."""
    return b"#util.composite<" in mlir and b"dense_resource<" in mlir


def stamp_of(path: str) -> str:
    """Return text that changes when the file does, or "" if there is no such file."""
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_mtime_ns} {status.st_size}"
    return ""
