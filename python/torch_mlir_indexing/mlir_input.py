"""Takes a user's MLIR, and refuses input that would crash the parser or exhaust memory."""

import os
import re
from typing import Any, BinaryIO

from .errors import CompileError
from .files import BYTECODE_MAGIC, clean_mlir

MAX_INPUT_BYTES = 8 << 30
MAX_NESTING = 256  # MLIR's parser recurses once a bracket. Real modules stay under 20.
InputError = CompileError  # What `read_mlir` raised in the first release.

_BLOCK_BYTES = 1 << 20
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
# Strings, comments and arrows are matched whole, so that their brackets do not count.
_TOKEN = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|//.*|->|[<>]=|(?P<open>[(\[{<])|(?P<close>[)\]}>])')


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def operation_of(module: Any, complaint: str) -> Any:
    """Return the top-level op of a module of either wheel's bindings, or of turbine's export."""
    operation = getattr(getattr(module, "mlir_module", module), "operation", None)
    if operation is None:
        raise TypeError(f"{complaint}, not {type(module).__name__}")
    return operation


def read_mlir(path: str) -> bytes:
    """Return a file's cleaned text, or its bytecode. The path "-" is standard input."""
    name = display_name(path)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = clean_mlir(_read_within_limit(file, name))
    except OSError as error:
        raise CompileError(f"cannot open input file '{name}': {error.strerror}") from None
    except MemoryError:
        raise CompileError(f"{name}: error: the input does not fit in memory") from None
    if not data.startswith(BYTECODE_MAGIC):
        _check_nesting(data, name)
    return data


def _read_within_limit(file: BinaryIO, name: str) -> bytes:
    blocks = [file.read(_BLOCK_BYTES)]
    # Judging by the start refuses a huge or endless binary file at once.
    start = clean_mlir(blocks[0])
    if not start.startswith(BYTECODE_MAGIC) and _CONTROL.search(start):
        raise CompileError(f"{name}: error: binary data, neither MLIR text nor MLIR bytecode")
    size = len(blocks[0])
    stated_size = os.fstat(file.fileno()).st_size  # Zero for a pipe.
    while max(size, stated_size) <= MAX_INPUT_BYTES:
        if len(blocks[-1]) < _BLOCK_BYTES:
            return b"".join(blocks)
        blocks.append(file.read(_BLOCK_BYTES))
        size += len(blocks[-1])
    raise CompileError(f"{name}: error: the input is over the limit of {MAX_INPUT_BYTES:,} bytes")


def _check_nesting(text: bytes, name: str) -> None:
    depth = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "close":
            depth = max(depth - 1, 0)
        elif token.lastgroup == "open" and (depth := depth + 1) > MAX_NESTING:
            line = text.count(b"\n", 0, token.start()) + 1
            raise CompileError(
                f"{name}:{line}: error: brackets nest deeper than the limit of {MAX_NESTING}"
            )
