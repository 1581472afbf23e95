"""The pass `tmi-make-kernels`: turns `tmi` ops into kernels for one machine."""

from ..analysis.functions import entry_points
from ..dialect.remarks import editing_remarks
from ..ir import Operation, builder
from ..ir.bindings import body, operations
from ..ir.control import INDEX_ERRORS
from ..upstream.f64_demotion import refuse_demotion
from .dispatching import dispatch_block
from .entry import add_status, check_in_wrapper, join_at_exit
from .kernel import Catalog
from .machine import Machine

INDEX_BITS = "tmi.index_bits"
_FAULTS, _WORK = "tmi.faults", "tmi.work"
_DIALECTS = ("flow", "stream", "gpu", "memref", "vector", "math", "llvm", "iree_codegen", "hal")


def summary_of(module: Operation) -> tuple[list[str], list[str], int | None]:
    """Return what the runtime must know of the kernels.

    That is the functions that have them, the message for each number that a failed check can
    report, from 1 on, and the most elements that a kernel visits, if that is known.
    """
    faults, work = (builder.from_attribute(module.attributes[name]) for name in (_FAULTS, _WORK))
    return [*work], faults, None if None in work.values() else max(work.values(), default=None)


def make_kernels(module: Operation, machine: Machine) -> None:
    functions = entry_points(module)
    for dialect in _DIALECTS:
        module.context.get_dialect_descriptor(dialect)
    with editing_remarks(module) as remarks:
        catalog, work = Catalog(module, machine, remarks), {}
        for name, (_, function) in functions.items():
            catalog.work.clear()
            status = add_status(function)
            latest = dispatch_block(catalog, body(function), status)
            join_at_exit(function, [latest.get(v, v) for v in (status.halt, status.report)])
            names = [op.name for op in operations(body(function))]
            is_ours = not any(name.startswith(("linalg", "iree_", "scf")) for name in names)
            most = max(filter(None, catalog.work), default=0)
            work[name] = most if is_ours and None not in catalog.work else None
        messages = [fault.fixed_message(limit) for fault, limit in catalog.faults]
        for wrapper, _ in functions.values():
            check_in_wrapper(wrapper, messages)
        patterns = [fault.pattern() for fault, _ in catalog.faults]
        builder.annotate(module, {_FAULTS: patterns, _WORK: work, INDEX_BITS: machine.index_bits})
        if listed := [p for p, (fault, _) in zip(patterns, catalog.faults) if fault.is_index_error]:
            module.attributes[INDEX_ERRORS] = builder.to_attribute(listed)
        if not machine.has_our_driver:
            refuse_demotion(module)
    builder.simplify(module)
