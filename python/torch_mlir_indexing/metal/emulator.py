"""Turns a Metal program into one that runs the same shaders under IREE's local-sync driver."""

import os

import numpy as np
from iree.compiler import ir

from ..passes.ir.bindings import ops_named
from .clang import build_library, executable_format
from .errors import EmulatorError
from .limits import violations
from .shaders import FORMAT, metal_binaries, read_shaders
from .translate import export_name, library_source


def retarget(module: ir.Operation) -> None:
    """Replace a module's Metal shaders by a build of them for the CPU.

    The module is at the `hal` phase, and is changed in place. Dispatches, grids, buffer offsets and
    constants stay those of the Metal program. A module that is refused is left as it was.
    """
    shaders = read_shaders(module)
    if problems := [problem for shader in shaders for problem in violations(shader)]:
        raise EmulatorError("\n".join(problems))
    with module.context, ir.Location.unknown():
        if shaders:
            fast_math = os.environ.get("TMI_EMULATOR_FAST_MATH", "0") not in ("", "0")
            _replace_executables(module, build_library(library_source(shaders), fast_math))
        _ask_for_local_device(module)


def _ask_for_local_device(module: ir.Operation) -> None:
    keys = {
        ("hal.device.id", "metal"): "local*",
        ("hal.executable.format", FORMAT): executable_format(),
    }
    for query in ops_named(module, "hal.device.query"):
        if key := keys.get((query.attributes["category"].value, query.attributes["key"].value)):
            query.attributes["key"] = ir.StringAttr.get(key)


def _replace_executables(module: ir.Operation, library: bytes) -> None:
    """Put the library in the first executable, and point every use of the others at it."""
    kept, *others = metal_binaries(module)
    kind = ir.VectorType.get([len(library)], ir.IntegerType.get_signless(8))
    kept.attributes["data"] = ir.DenseElementsAttr.get(np.frombuffer(library, np.int8), type=kind)
    kept.attributes["format"] = ir.StringAttr.get(executable_format())
    kept.attributes["mime_type"] = ir.StringAttr.get("application/octet-stream")
    path = [op.attributes["sym_name"].value for op in (kept.parent, kept)]

    for lookup in ops_named(module, "hal.executable.lookup.function"):
        executable, _, name = ir.SymbolRefAttr(lookup.attributes["entry_point"]).value
        export = export_name(executable, name)
        lookup.attributes["entry_point"] = ir.SymbolRefAttr.get([*path, export])
    creations = ops_named(module, "hal.executable.create")
    for creation in creations:
        creation.attributes["executable_target"] = ir.SymbolRefAttr.get(path)
    _load_once(creations)
    for binary in others:
        binary.parent.erase()


def _load_once(creations: list[ir.Operation]) -> None:
    """Load the library once, since each executable would write out and open its own copy."""
    if len(creations) < 2:
        return
    first, *others = creations
    entry = first.parent.regions[0].blocks[0]
    defined_on_entry = {result for op in entry for result in op.results}
    if not defined_on_entry.issuperset(first.operands):
        return
    if first.result not in defined_on_entry:
        first.move_before(entry.operations[len(entry.operations) - 1])
    for other in others:
        if list(other.operands) == list(first.operands):
            other.result.replace_all_uses_with(first.result)
            other.erase()
