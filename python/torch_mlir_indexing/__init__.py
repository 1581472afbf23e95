"""PyTorch indexing, compiled through torch-mlir and IREE for the CPU, Vulkan, CUDA and Metal."""

import ast
import importlib
from pathlib import Path
from typing import Any

# The stub beside this file says where each public name lives. Each is imported on first use: the
# commands need no torch, and a saved program needs no compiler.
_STUB: Any = ast.parse(Path(__file__).with_suffix(".pyi").read_text())
_HOMES = {name.name: line.module for line in _STUB.body for name in line.names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
