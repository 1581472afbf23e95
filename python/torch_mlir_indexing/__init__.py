"""PyTorch indexing, compiled through torch-mlir and IREE for the CPU, Vulkan, CUDA and Metal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.compile_source import compile
    from .api.explain_source import Explanation, explain
    from .api.lower_module import lower
    from .api.tune_module import tune
    from .api.verify_source import verify
    from .errors import CompileError, DeviceError, LoadError, Mismatch
    from .runtime.device_tensor import DeviceTensor
    from .runtime.devices import available_targets, to_device
    from .runtime.program import Program, load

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
    "explain",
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
    "DeviceTensor": "runtime.device_tensor",
    "Explanation": "api.explain_source",
    "LoadError": "errors",
    "Mismatch": "errors",
    "Program": "runtime.program",
    "available_targets": "runtime.devices",
    "compile": "api.compile_source",
    "explain": "api.explain_source",
    "load": "runtime.program",
    "lower": "api.lower_module",
    "to_device": "runtime.devices",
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
