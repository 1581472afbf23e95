"""PyTorch indexing, compiled through torch-mlir and IREE for the CPU, Vulkan, CUDA and Metal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.compile_source import compile as compile
    from .api.run_passes import lower as lower
    from .api.run_passes import tune as tune
    from .api.verify_source import verify as verify
    from .device_table import available_targets as available_targets
    from .device_table import empty_cache as empty_cache
    from .device_table import to_device as to_device
    from .errors import CompileError as CompileError
    from .errors import DeviceError as DeviceError
    from .errors import LoadError as LoadError
    from .errors import Mismatch as Mismatch
    from .explanation import Explanation as Explanation
    from .explanation import explain as explain
    from .frontend.rewrites.decompositions import decomposition_table as decomposition_table
    from .frontend.rewrites.decompositions import exporting as exporting
    from .program import Program as Program
    from .program import load as load
    from .runtime.devices.base import DeviceTensor as DeviceTensor

# Each is imported on first use: the commands need no torch, and a saved program needs no compiler.
_EXPORTS = {
    "api.compile_source": ["compile"],
    "api.run_passes": ["lower", "tune"],
    "api.verify_source": ["verify"],
    "device_table": ["available_targets", "empty_cache", "to_device"],
    "errors": ["CompileError", "DeviceError", "LoadError", "Mismatch"],
    "explanation": ["Explanation", "explain"],
    "frontend.rewrites.decompositions": ["decomposition_table", "exporting"],
    "program": ["Program", "load"],
    "runtime.devices.base": ["DeviceTensor"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
