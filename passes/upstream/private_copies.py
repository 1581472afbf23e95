"""Copies that keep plain IREE from writing over what something else still reads.

IREE 3.14 writes a tensor in place at its last use, and does not wait for readers on the other side
of an assertion. It also removes any plain copy, and merges equal ones.
"""

from ..dialect.hints import Hint, marked
from ..ir import linalg, torch_values
from ..ir.bindings import Block, Operation, Value, made_by, nested, operations, ops_named, users
from ..ir.builder import Builder
from ..ir.dtypes import BY_TORCH_DIALECT
from ..ir.mutation import OVERWRITE, READ
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor
from ..ir.torch_values import TorchType
from .inlined_producers import hard_to_inline
from .provenance import CROSSINGS, is_part, unconverted, viewed_tensor
from .unused_results import also_reading

_SCATTER = "tm_tensor.scatter"
_TARGET = 2  # Among a scatter's operands.


def private_copy(target: Tensor) -> Tensor:
    mask = distinct_number(target.builder)

    def taken_apart_and_joined(element: Scalar) -> Scalar:
        bits = element.bits()
        return ((bits & mask) + (bits & ~mask)).bits_as(element.dtype)

    return marked(linalg.elementwise(taken_apart_and_joined, target.dtype, target), Hint.GUARD)


def distinct_number(builder: Builder) -> int:
    """Return a positive number that fits any dtype, and tells one copy from the next."""
    return next(builder.serials) % 126 + 1


def is_overwritten(read: Operation) -> bool:
    return any(op.name == OVERWRITE for op in users(read.operands[0]))


def is_old_contents(value: Value) -> bool:
    """Return whether these are the contents of an argument that the function overwrites."""
    read = made_by(unconverted(value), READ)
    return read is not None and is_overwritten(read)


def copy_unchanged_parts(builder: Builder, root: Operation) -> None:
    """Copy a slice that an empty write returns unchanged. IREE fails to copy it onto itself."""
    to_builtin, from_builtin = CROSSINGS
    for crossing in ops_named(root, from_builtin):
        value = crossing.operands[0]
        if made_by(value, to_builtin) and is_part(value) and 0 not in value.type.shape:
            with builder.before(crossing):
                crossing.operands[0] = private_copy(Tensor.of(builder, value)).value


def copy_shifted_parts(builder: Builder, root: Operation) -> None:
    """Copy the source of `x[1:] = x[:-1].clone()`, or IREE would copy overlapping ranges."""
    for write in ops_named(root, "torch.aten.slice_scatter"):
        target, part = list(write.operands)[:2]
        if viewed_tensor(part) == viewed_tensor(target) and _is_plain(part):
            with builder.before(write):
                copy = hard_to_inline(private_copy(torch_values.to_builtin(builder, part)))
                write.operands[1] = torch_values.from_builtin(copy, part.type)


def _is_plain(value: Value) -> bool:
    kind = TorchType.parse(value.type)
    return kind is not None and kind.element in BY_TORCH_DIALECT and 0 not in kind.shape


def copy_what_is_shared(builder: Builder, block: Block) -> None:
    for operation in operations(block):
        if operation.name == _SCATTER and _has_other_readers(operation.operands[_TARGET]):
            with builder.before(operation):
                target = Tensor.of(builder, operation.operands[_TARGET])
                operation.operands[_TARGET] = private_copy(target).value


def copy_old_contents(builder: Builder, root: Operation) -> None:
    """Give an overwritten argument's other readers a copy, and order the write after them.

    Otherwise IREE swaps two arguments with no spare copy.
    """
    for read in [op for op in nested(root) if op.name == READ and is_overwritten(op)]:
        old = read.result
        writes = [op for op in users(read.operands[0]) if op.name == OVERWRITE]
        if not _is_plain(old) or not (_forks_before_a_write(old) or _bypasses(old, writes)):
            continue
        uses = [(use.owner, use.operand_number) for use in old.uses]
        with builder.after(read):
            copy = private_copy(torch_values.to_builtin(builder, old))
            new = torch_values.from_builtin(copy, old.type)
        for user, number in uses:
            user.operands[number] = new
        for write in [op for op in writes if op.block == read.block]:
            with builder.before(write):
                contents = torch_values.to_builtin(builder, write.operands[0])
                last = also_reading(hard_to_inline(contents) if contents.rank else contents, copy)
                write.operands[0] = torch_values.from_builtin(last, write.operands[0].type)


def _bypasses(old: Value, writes: list[Operation]) -> bool:
    """Return whether something reads the old contents, and the new ones do not come from them."""
    seen, waiting = set(), _readers(old)
    while waiting:
        if (reader := waiting.pop()) not in seen:
            seen.add(reader)
            waiting += [user for result in reader.results for user in users(result)]
    return bool(seen) and seen.isdisjoint(writes)


def _forks_before_a_write(value: Value) -> bool:
    while len(readers := _readers(value)) == 1:
        if readers[0].name in (_SCATTER, "linalg.generic") or len(readers[0].results) != 1:
            return False
        value = readers[0].result
    return bool(readers)


def _has_other_readers(value: Value) -> bool:
    while len(_readers(value)) == 1:
        if not (crossing := made_by(value, *CROSSINGS)):
            return False
        value = crossing.operands[0]
    return True


def _readers(value: Value) -> list[Operation]:
    """Return the value's users, apart from those that only ask for a size."""
    return [
        operation
        for operation in users(value)
        if operation.name in (OVERWRITE, "func.return")
        or any("tensor" in str(result.type) for result in operation.results)
    ]
