"""Writes to the standard streams at once, so that our text stays in order with the real tool's."""

import os
from collections.abc import Callable

Place = tuple[str, int, int]  # A file, a line and a column.
Report = Callable[[str], None]  # It takes text for standard error, which may hold surrogates.


def report(text: str) -> None:
    write(2, os.fsencode(text))


def write(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(data)


def format_diagnostic(place: Place | None, severity: str, message: str, text: bytes = b"") -> str:
    """Format a diagnostic as MLIR's tools do. Its line is quoted from `text`, the whole file."""
    if place is None:
        return f"<unknown>:0: {severity}: {message}\n"
    file, line, column = place
    header = f"{file}:{line}:{column}: {severity}: {message}\n"
    lines = text.split(b"\n", line) if text else []
    if not 0 < line <= len(lines):
        return header
    quoted = lines[line - 1]
    indent = " " * len(quoted[: max(column - 1, 0)].expandtabs())
    return f"{header}{os.fsdecode(quoted.expandtabs())}\n{indent}^\n"
