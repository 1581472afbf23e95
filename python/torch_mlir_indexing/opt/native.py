"""Runs the real tools: torch-mlir-opt from the torch-mlir wheel, and iree-opt from IREE's."""

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from ..files import BYTECODE_MAGIC
from . import OptError
from .output import Report

_TORCH_MLIR = ("torch_mlir", "torch-mlir", "_mlir_libs/torch-mlir-opt")
_IREE = ("iree", "iree-base-compiler", "compiler/_mlir_libs/iree-opt")
_IREE_DIALECTS = rb"(?:util|flow|stream|hal|iree_linalg_ext|iree_tensor_ext|spirv)"
_IREE_IN_BYTECODE = re.compile(rb"\0" + _IREE_DIALECTS + rb"\0")
# An op starts a line or follows `=`. Comments are matched whole, so that they do not count.
_IREE_IN_TEXT = re.compile(
    rb'//.*|(?:^|=)[ \t]*"?(' + _IREE_DIALECTS + rb")\.[a-zA-Z]", re.MULTILINE
)
_STACK_DUMP = (b"PLEASE submit a bug report", b"Stack dump")
# The help shows these just as it shows the options that require a value.
_VALUE_IS_OPTIONAL = {"verify-diagnostics", "mlir-print-ir-before", "mlir-print-ir-after"}


@dataclass(frozen=True)
class Vocabulary:
    passes: frozenset[str]  # Passes and named pipelines: each is a flag too.
    valued: frozenset[str]  # Options that take the next word when written without `=`.


@cache
def binary(in_iree: bool = False) -> Path:
    """Find the tool inside its wheel. On PATH, its name may well mean this command."""
    package, wheel, tool = _IREE if in_iree else _TORCH_MLIR
    spec = find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, tool)).is_file():
            return path
    raise OptError(f"cannot find {Path(tool).name}: install the {wheel} wheel")


def holds_iree_ops(mlir: bytes) -> bool:
    """Whether a module has ops that only iree-opt can read, such as turbine's globals."""
    if mlir.startswith(BYTECODE_MAGIC):  # Its table of strings has each dialect's name.
        return _IREE_IN_BYTECODE.search(mlir) is not None
    return any(found[1] for found in _IREE_IN_TEXT.finditer(mlir))


@cache
def vocabulary(in_iree: bool = False) -> Vocabulary:
    """Read the tool's flags from its help, so that they follow the installed version."""
    text = subprocess.run(
        [binary(in_iree), "--help-hidden"], capture_output=True, text=True, errors="replace"
    ).stdout
    valued = {*re.findall(r"^  --?([\w-]+)[= ]<", text, re.MULTILINE), "p"}
    return Vocabulary(
        passes=frozenset(re.findall(r"^ {6}--([\w-]+)", text, re.MULTILINE)),
        valued=frozenset(valued - _VALUE_IS_OPTIONAL),
    )


def run(
    words: Sequence[str],
    report: Report,
    *,
    stdin: Path | None = None,
    stdout: BinaryIO | int | None = None,
    in_iree: bool = False,
) -> bool:
    """Run the tool, and say whether it succeeded."""
    with (
        open(stdin or os.devnull, "rb") as source,
        subprocess.Popen(
            [binary(in_iree), *words],
            stdin=source,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"},
        ) as process,
    ):
        try:
            dumping = False
            for line in process.stderr or ():
                dumping = dumping or line.startswith(_STACK_DUMP)
                if not dumping:
                    report(os.fsdecode(line))
            status = process.wait()
        finally:
            process.kill()
    if status == -signal.SIGPIPE:
        raise BrokenPipeError
    if status < 0:
        why = signal.strsignal(-status)
        raise OptError(f"{binary(in_iree).name} crashed on this input ({why})")
    return status == 0
