"""PyTorch indexing, compiled through torch-mlir and IREE for the CPU, Vulkan, CUDA and Metal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.compile_source import compile
    from .api.explain_source import Explanation, explain
    from .api.lower_module import lower
    from .api.tune_module import tune
    from .api.verify_source import verify
    from .device_table import available_targets, empty_cache, to_device
    from .errors import CompileError, DeviceError, LoadError, Mismatch
    from .frontend.decompositions import decomposition_table, exporting
    from .program import Program, load
    from .runtime.devices.base import DeviceTensor

__all__ = [
    "CompileError",
    "DeviceError",
    "DeviceTensor",
    "Explanation",
    "LoadError",
    "Mismatch",
    "Program",
    "available_targets",
    "compile",
    "decomposition_table",
    "empty_cache",
    "explain",
    "exporting",
    "load",
    "lower",
    "to_device",
    "tune",
    "verify",
]

# Imported on first use: the commands need no torch, and a saved program needs no compiler.
_HOMES = {
    "CompileError": "errors",
    "DeviceError": "errors",
    "DeviceTensor": "runtime.devices.base",
    "Explanation": "api.explain_source",
    "LoadError": "errors",
    "Mismatch": "errors",
    "Program": "program",
    "available_targets": "device_table",
    "compile": "api.compile_source",
    "empty_cache": "device_table",
    "decomposition_table": "frontend.decompositions",
    "exporting": "frontend.decompositions",
    "explain": "api.explain_source",
    "load": "program",
    "lower": "api.lower_module",
    "to_device": "device_table",
    "tune": "api.tune_module",
    "verify": "api.verify_source",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
