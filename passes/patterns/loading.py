"""Loads users' patterns from a file, and takes them to the compiler's process."""

import importlib
import os
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import cloudpickle

from . import registry
from .registry import PATTERNS, PatternError, mlir_name, users_patterns


def load(source: str) -> None:
    """Run a Python file, or import a module by its name, so that its patterns are registered."""
    is_file = source.endswith(".py") or os.sep in source
    try:
        if is_file:
            _run_file(Path(source).resolve())
        else:
            sys.path.append(os.getcwd())
            importlib.import_module(source)
    except (Exception, SystemExit) as error:
        line = failing_line(error, str(Path(source).resolve()) if is_file else "")
        reason = error.strerror if isinstance(error, OSError) and not line else describe(error)
        raise PatternError(f"cannot load patterns from '{source}': {line}{reason}") from None


def _run_file(path: Path) -> None:
    """Run a file as a module, with its folder on the search path and no cached bytecode."""
    code, name = compile(path.read_bytes(), path, "exec"), f"_patterns_in_{path.stem}"
    sys.path.append(str(path.parent))
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = str(path)
    exec(code, vars(module))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def failing_line(error: BaseException, file: str) -> str:
    """Return the last line of `file` that the error passed through, as "patterns.py:12: "."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f"{file}:{lines[-1]}: " if lines else ""


def pack(mlir: bytes) -> bytes:
    """Serialize the users' patterns that this module may need, if there are any.

    They travel by value, so the compiler's process does not run the module that defines them,
    which may be a script, or import torch.
    """
    needed = [
        each
        for each in users_patterns()
        if each.name.startswith("aten::") or mlir_name(each.name).encode() in mlir
    ]
    homes = {sys.modules.get(each.function.__module__) for each in needed} - {None}
    try:
        for module in homes:
            cloudpickle.register_pickle_by_value(module)
        pickles = [_pickled(each) for each in needed]
    finally:
        for module in homes:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps((sys.path, pickles)) if needed else b""


def _pickled(pattern: registry.Pattern) -> bytes:
    try:
        return bytes(cloudpickle.dumps(pattern))
    except Exception as error:
        raise PatternError(
            f"{pattern.place}: the pattern for {pattern.name} cannot reach the compiler's process"
            f" ({describe(error)}). Put what it uses in a module, and import that module in it"
        ) from None


def unpack(packed: bytes) -> None:
    """Register these patterns in the compiler's process, which loads none from entry points."""
    registry.LOADS_INSTALLED = False
    search_path, pickles = pickle.loads(packed) if packed else ([], [])
    sys.path += search_path
    try:
        PATTERNS.update({mlir_name(each.name): each for each in map(pickle.loads, pickles)})
    except Exception as error:
        raise PatternError(
            f"a pattern cannot be loaded in the compiler's process ({describe(error)})."
            " Put what it uses in a module that Python can import"
        ) from None
