"""Has a pass manager dump the IR as the `--mlir-print-*` flags ask.

The bindings' `enable_ir_printing` lacks half of the printing flags, so this calls the C function.
"""

import ctypes
import os
from ctypes import c_char_p, c_size_t, c_ssize_t, c_void_p, py_object
from typing import Any

from ..passes.ir.bindings import bindings
from .arguments import Flags

# Each flag, with the end of the name of its `mlirOpPrintingFlags...` function.
_SWITCHES = {
    "mlir-print-op-generic": "PrintGenericOpForm",
    "mlir-print-local-scope": "UseLocalScope",
    "mlir-print-skip-regions": "SkipRegions",
    "mlir-use-nameloc-as-prefix": "PrintNameLocAsPrefix",
}
_LIMITS = {
    "mlir-elide-elementsattrs-if-larger": "ElideLargeElementsAttrs",
    "mlir-elide-resource-strings-if-larger": "ElideLargeResourceString",
}


class _StringRef(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


def chosen_dumps(flags: Flags, name: str) -> list[bool]:
    """Return whether to dump before the pass of this name, and whether after it."""
    return [
        flags.is_on(f"{flag}-all") or name in ",".join(flags.values(flag)).split(",")
        for flag in ("mlir-print-ir-before", "mlir-print-ir-after")
    ]


def enable_dumps(manager: Any, flags: Flags, before: bool, after: bool) -> None:
    c = ctypes.CDLL(bindings(manager, "_mlir_libs._mlir").__file__)
    c.mlirOpPrintingFlagsCreate.restype = c_void_p
    printing = c_void_p(c.mlirOpPrintingFlagsCreate())
    for flag in filter(flags.is_on, _SWITCHES):
        c[f"mlirOpPrintingFlags{_SWITCHES[flag]}"](printing)
    for flag, function in _LIMITS.items():
        if (limit := flags.value(flag) or "").isdecimal():
            c[f"mlirOpPrintingFlags{function}"](printing, c_ssize_t(int(limit)))
    locations = map(flags.is_on, ("mlir-print-debuginfo", "mlir-pretty-debuginfo"))
    c.mlirOpPrintingFlagsEnableDebugInfo(printing, *locations)

    modes = [flags.is_on(f"mlir-print-ir-{m}") for m in ("module-scope", "after-change")]
    on_failure = flags.is_on("mlir-print-ir-after-failure")
    folder = os.fsencode(flags.value("mlir-print-ir-tree-dir") or "")
    when, where = (before, after or on_failure, *modes, on_failure), _StringRef(folder, len(folder))
    c.mlirPassManagerEnableIRPrinting(_pointer(manager._CAPIPtr), *when, printing, where)
    c.mlirOpPrintingFlagsDestroy(printing)


def _pointer(capsule: Any) -> c_void_p:
    name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)
    return c_void_p(get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name(capsule)))
