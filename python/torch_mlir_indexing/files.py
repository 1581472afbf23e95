"""Reads users' files in any usual encoding, writes ours atomically, and keeps the disk cache."""

import codecs
import functools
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


def cache_folder(kind: str, *, to_write: bool = True) -> Path:
    """Return the cache's folder for entries of one kind. TMI_CACHE_DIR moves them all.

    If that cannot be written, they are kept for as long as this process lasts.
    """
    with suppress(OSError, RuntimeError):  # `Path.home()` raises the second for a user with none.
        chosen = os.environ.get("TMI_CACHE_DIR")
        home = chosen or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(home, "" if chosen else "torch-mlir-indexing", kind)
        folder.mkdir(parents=True, exist_ok=True)
        if to_write:
            tempfile.TemporaryFile(dir=folder).close()
        return folder
    folder = Path(_temporary_cache().name, kind)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def _temporary_cache() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="torch-mlir-indexing-cache-")


def read_cached(kind: str, key: str) -> bytes | None:
    """Return what `write_cached` stored, or None if the entry is missing or damaged."""
    with suppress(OSError):
        data = (cache_folder(kind, to_write=False) / key).read_bytes()
        digest, contents = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        if hashlib.sha256(contents).digest() == digest:
            return contents
    return None


def write_cached(kind: str, key: str, contents: bytes) -> None:
    """Store an entry with its checksum. A full disk costs a later build, and not this one."""
    with suppress(OSError), replacing(cache_folder(kind) / key) as file:
        file.write(hashlib.sha256(contents).digest())
        file.write(contents)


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
