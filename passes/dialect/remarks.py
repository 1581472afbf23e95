"""Records what became of each indexing op, in the module's `tmi.remarks`, for `explain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..ir import Operation, builder
from ..ir.bindings import attributes
from .ops import Origin

ATTRIBUTE = "tmi.remarks"


@dataclass(eq=False)
class Remark:
    """Says what became of one op of the user's program."""

    op: str
    line: str
    shapes: str
    kernels: list[str] = field(default_factory=list)
    storage: str = "makes a new tensor"


class Remarks(list[Remark]):
    def add(self, remark: Remark) -> Origin:
        self.append(remark)
        return Origin(remark.op, len(self) - 1)

    def of(self, origin: Origin) -> Remark:
        """Return an op's remark, or a throwaway one if it has none."""
        is_listed = origin.remark is not None and origin.remark < len(self)
        return self[origin.remark or 0] if is_listed else Remark(origin.op, "", "")


def read_remarks(root: Operation) -> Remarks:
    entries = attributes(_module_of(root)).get(ATTRIBUTE, ())
    return Remarks(Remark(**builder.from_attribute(entry)) for entry in entries)


@contextmanager
def editing_remarks(root: Operation) -> Iterator[Remarks]:
    """Yield the remarks of the module that holds `root`, and write changes back."""
    remarks, module = read_remarks(root), _module_of(root)
    try:
        yield remarks
    finally:
        if remarks:
            module.attributes[ATTRIBUTE] = builder.to_attribute([*map(vars, remarks)])
        elif ATTRIBUTE in module.attributes:
            del module.attributes[ATTRIBUTE]


def _module_of(operation: Operation) -> Operation:
    while operation.name != "builtin.module" and operation.parent is not None:
        operation = operation.parent
    return operation
