"""Runs the real tools: torch-mlir-opt from the torch-mlir wheel, and iree-opt from IREE's."""

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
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


def pass_names(in_iree: bool = False) -> set[str]:
    """Return the tool's passes and named pipelines. Each is a flag too."""
    return set(re.findall(r"^ {6}--([\w-]+)", _help(in_iree), re.MULTILINE))


def valued_options() -> set[str]:
    """Return the options that take the next word when they are written without `=`."""
    found = re.findall(r"^  --?([\w-]+)[= ]<", _help(False), re.MULTILINE)
    return {*found, "p"} - _VALUE_IS_OPTIONAL


@cache
def _help(in_iree: bool) -> str:
    """The tool's flags are read from this, so that they follow the installed version."""
    return os.fsdecode(subprocess.run([binary(in_iree), "--help-hidden"], stdout=PIPE).stdout)


def run(
    words: Sequence[object],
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
            [binary(in_iree), *map(str, words)],
            stdin=source,
            stdout=stdout,
            stderr=PIPE,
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
