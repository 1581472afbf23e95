"""Runs a pass of ours from bytecode to bytecode, on the pass manager of MLIR's bindings."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import c_char_p, c_size_t, c_ssize_t, c_void_p, py_object
from functools import cache, partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

from ..files import clean_mlir, needs_text
from ..named_passes import ON_ANY_OP, PassBody, run_steps
from ..passes.errors import Refusal, frames, refusals_of
from ..passes.ir.bindings import Operation, bindings, new_context, pass_manager
from . import OptError, output
from .arguments import SELECT_DUMPS, Flags
from .pass_options import spell_pass
from .schedule import PythonStep

_FAILED, _RAISED = 1, 2  # The child's exit statuses.
# Each printing flag, with the end of the name of its `mlirOpPrintingFlags...` function.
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


def run_python_step(
    step: PythonStep, flags: Flags, source: str, result: Path, report: output.Report
) -> bool:
    """Run the pass in a forked child, whose crash is only an error here, and which Ctrl-C ends."""
    log = result.with_name("log")
    log.write_bytes(b"")
    arguments = _context(step.in_iree), step, flags, source, result, log
    child = multiprocessing.get_context("fork").Process(target=_in_child, args=arguments)
    child.start()
    try:
        child.join()
    finally:
        child.kill()
        child.join()
    report(os.fsdecode(log.read_bytes()))
    if child.exitcode and child.exitcode < 0:
        raise OptError(f"{step.name} crashed on this input ({signal.strsignal(-child.exitcode)})")
    if child.exitcode == _RAISED:
        raise OptError(f"{step.name} failed: {result.read_text()}")
    return not child.exitcode


@cache
def _context(in_iree: bool) -> Any:
    """Make the context before any fork, so that all steps share its cost."""
    context = new_context(import_module("iree.compiler.ir" if in_iree else "torch_mlir.ir"))
    context.enable_multithreading(False)  # Threads do not survive a fork.
    context.allow_unregistered_dialects = True  # The real tool has judged them already.
    return context


def _in_child(
    context: Any, step: PythonStep, flags: Flags, source: str, result: Path, log: Path
) -> None:
    os.dup2(os.open(log, os.O_WRONLY), 2)
    try:
        module = bindings(context).Module.parseFile(source, context)
        top = module.operation
        if getattr(top.location, "filename", None) == source:
            top = module.body.operations[0].operation  # --no-implicit-module: the parser added it.
        if sum(_run(step, flags, each) for each in list(_anchored(top, step.anchors))):
            sys.exit(_FAILED)
        with result.open("wb") as file:
            top.write_bytecode(file)
        if needs_text(result.read_bytes()):
            result.write_bytes(top.get_asm(enable_debug_info=True, binary=True))
    except Exception as error:
        result.write_text(f"{type(error).__name__}: {error}", errors="replace")
        sys.exit(_RAISED)


def _anchored(operation: Operation, anchors: tuple[str, ...]) -> Iterator[Operation]:
    """Find the ops that a nested pass runs on, since the bindings cannot nest a Python pass."""
    if not anchors:
        yield operation
        return
    isolated = bindings(operation).IsIsolatedFromAboveTrait
    for region in operation.regions:
        for child in (view.operation for block in region for view in block):
            if child.name == anchors[0] or (anchors[0] == "any" and child.has_trait(isolated)):
                yield from _anchored(child, anchors[1:])


def _run(step: PythonStep, flags: Flags, root: Operation) -> int:
    """Run the pass on one op, report its errors, and return their number."""
    try:
        if step.name not in ON_ANY_OP and root.name != "builtin.module":
            errors = [Refusal(root.location, f"{step.name} runs on a module, not on '{root.name}'")]
        else:
            managers = partial(_instrumented, step, flags)
            errors = run_steps([step.name], root, step.options, managers=managers)
    except bindings(root).MLIRError as error:  # From the manager, or a native pass inside ours.
        errors = refusals_of(error) or [Refusal(root.location, error.message)]
    for each in errors:
        place, message = next(frames(each.location), None), each.message
        if place is None and type(each.location).__name__ != "UnknownLoc":
            message = f"{each.location}: {message}"
        text = _contents(place[0]) if place else b""
        output.report(output.format_diagnostic(place, "error", message, text))
    return len(errors)


def _instrumented(
    step: PythonStep, flags: Flags, root: Operation, names: Sequence[str], body: PassBody
) -> Iterator[Any]:
    """Build managers that dump and time as the flags ask. Each dumps all of its passes or none."""
    for dumps, group in groupby(names, partial(_chosen_dumps, flags)):
        manager = pass_manager(root)
        _enable_dumps(manager, flags, *dumps)
        if flags.is_on("mlir-timing"):
            manager.enable_timing()
        for name in group:
            title = name.partition("-")[2].title().replace("-", "")  # Such as `LowerIndexing`.
            names_a_file = flags.value("mlir-print-ir-tree-dir")
            spelled = name if names_a_file else spell_pass(step.options, name)
            manager.add(partial(body, name), title, spelled)
        yield manager


@cache
def _contents(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            return clean_mlir(Path(path).read_bytes())
    return b""


class _StringRef(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


def _chosen_dumps(flags: Flags, name: str) -> list[bool]:
    """Return whether to dump before the pass of this name, and whether after it."""
    return [
        flags.is_on(f"{flag}-all") or name in ",".join(flags.values(flag)).split(",")
        for flag in SELECT_DUMPS
    ]


def _enable_dumps(manager: Any, flags: Flags, before: bool, after: bool) -> None:
    """Call MLIR's C interface, since the bindings' `enable_ir_printing` lacks half of the flags."""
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
