"""The pass `tmi-make-kernels`: turns `tmi` ops into kernels for one machine."""

from dataclasses import dataclass

from ..analysis.functions import entry_points
from ..dialect.remarks import editing_remarks
from ..ir import builder
from ..ir.bindings import Operation, body, operations
from ..ir.cleanup import simplify
from ..ir.control import INDEX_ERRORS
from ..upstream.f64_demotion import refuse_demotion
from .dispatching import dispatch_block
from .entry import add_status, check_in_wrapper, join_at_exit
from .kernel import Catalog
from .machine import Machine

INDEX_BITS = "tmi.index_bits"
_FAULTS, _WORK = "tmi.faults", "tmi.work"
_DIALECTS = ("flow", "stream", "gpu", "memref", "vector", "math", "llvm", "iree_codegen", "hal")


@dataclass(frozen=True)
class Summary:
    """What the runtime must know of the kernels. The module's attributes hold it."""

    faults: list[str]  # The message for each number that a failed check can report, from 1 on.
    work: dict[str, int | None]  # By function: the most elements that a kernel visits, if known.

    @property
    def most_work(self) -> int | None:
        known = [count for count in self.work.values() if count is not None]
        return max(known) if known and len(known) == len(self.work) else None

    @classmethod
    def of(cls, module: Operation) -> "Summary":
        faults = [text.value for text in module.attributes[_FAULTS]]
        work = {
            entry.name: getattr(entry.attr, "value", None) for entry in module.attributes[_WORK]
        }
        return cls(faults, work)


def make_kernels(module: Operation, machine: Machine) -> None:
    functions = entry_points(module)
    for dialect in _DIALECTS:
        module.context.get_dialect_descriptor(dialect)
    with editing_remarks(module) as remarks:
        catalog, work = Catalog(module, machine, remarks), {}
        for name, (_, function) in functions.items():
            catalog.work.clear()
            status = dispatch_block(catalog, body(function), add_status(function))
            join_at_exit(function, [status.halt.value, status.report.value])
            is_known = None not in catalog.work and not any(
                op.name.startswith(("linalg", "iree_", "scf")) for op in operations(body(function))
            )
            most = max(filter(None, catalog.work), default=0)
            work[name] = builder.integer(most) if is_known else builder.ir().UnitAttr.get()
        messages = [fault.fixed_message(limit) for fault, limit in catalog.faults]
        for wrapper, _ in functions.values():
            check_in_wrapper(wrapper, messages)
        patterns = [fault.pattern() for fault, _ in catalog.faults]
        module.attributes[_FAULTS] = builder.to_attribute(patterns)
        if listed := [p for p, (fault, _) in zip(patterns, catalog.faults) if fault.is_index_error]:
            module.attributes[INDEX_ERRORS] = builder.to_attribute(listed)
        module.attributes[_WORK] = builder.ir().DictAttr.get(work)
        module.attributes[INDEX_BITS] = builder.integer(machine.index_bits)
        if not machine.has_our_driver:
            refuse_demotion(module)
    simplify(module)
