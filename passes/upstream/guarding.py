"""The guards of the portable form: copies that plain IREE 3.14 can neither remove nor inline.

IREE writes a tensor in place at its last use, and does not wait for readers on the other side of an
assertion. It also removes any plain copy, and merges equal ones.
"""

from ..dialect.hints import Hint, marked
from ..ir import Block, Operation, Scalar, Tensor, Value, builder, linalg, torch_values
from ..ir.bindings import body, made_by, operations, ops_named, reachable, users
from ..ir.control import choose
from ..ir.dtypes import I32, INDEX
from ..ir.torch_values import OVERWRITE, READ
from .provenance import CROSSINGS, FRESH, is_part, may_have_gaps, unconverted, viewed_tensor

_SCATTER = "tm_tensor.scatter"
_TARGET = 2  # Among a scatter's operands.


def hard_to_inline(tensor: Tensor) -> Tensor:
    """Copy a tensor through an address that does not fold.

    IREE clones fills and casts into the dispatch that uses them. If it cannot fuse them there, it
    allocates the whole tensor on the stack.
    """

    def element() -> Scalar:
        coordinates = [linalg.position(dim) for dim in range(tensor.rank)]
        zero = hidden_zero(coordinates)
        bits = tensor.element([at + zero for at in coordinates]).bits()
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.generate(tensor.shape, tensor.dtype, [], element), Hint.GUARD)


def hidden_zero(coordinates: list[Scalar]) -> Scalar:
    """Return a zero that LLVM can fold and MLIR cannot: bit 1 of a square is never set."""
    number = sum(coordinates[1:], coordinates[0]).to(I32)
    return ((number * number) & 2).to(INDEX)


def also_reading(tensor: Tensor, other: Tensor) -> Tensor:
    """Return a copy of `tensor` that seems to depend on `other`, which has the same shape.

    IREE would put a sort's unread result on the stack, however large.
    """

    def element(own: Scalar, unwanted: Scalar) -> Scalar:
        bits, zero = own.bits(), hidden_zero([unwanted.bits()])
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.elementwise(element, tensor.dtype, tensor, other), Hint.GUARD)


def private_copy(target: Tensor) -> Tensor:
    mask = distinct_number()

    def taken_apart_and_joined(element: Scalar) -> Scalar:
        bits = element.bits()
        return ((bits & mask) + (bits & ~mask)).bits_as(element.dtype)

    return marked(linalg.elementwise(taken_apart_and_joined, target.dtype, target), Hint.GUARD)


def distinct_number() -> int:
    """Return a positive number that fits any dtype, and tells one copy from the next."""
    return builder.serial() % 126 + 1


def copy_unless_own(target: Tensor) -> Tensor:
    """Copy a scatter's target, unless it is fresh, or the function overwrites it anyway."""
    is_own = is_old_contents(target.value) or made_by(unconverted(target.value), *FRESH)
    return target if is_own else private_copy(target)


def copy_if_single_part(updates: Tensor, values: Tensor) -> Tensor:
    """Copy the reshaped `values` if they are a slice of one element, on which IREE crashes."""
    return private_copy(updates) if values.count() == 1 and is_part(values.value) else updates


def is_old_contents(value: Value) -> bool:
    """Return whether these are the contents of an argument that the function overwrites."""
    read = made_by(unconverted(value), READ)
    return read is not None and any(op.name == OVERWRITE for op in users(read.operands[0]))


def keep_strided_reads_scalar(block: Block) -> None:
    """Take the address of each read from a strided slice through a branch.

    IREE cannot compile a vector gather from such a slice for the CPU, and vectorizes no branch.
    The read stays outside the branch, where IREE can fuse it.
    """

    def through_a_branch(coordinates: list[Scalar]) -> list[Scalar]:
        zero = hidden_zero(coordinates)
        # All of them, since IREE drops the coordinate of a dimension of size 1.
        return choose(zero.eq(0), lambda: [at + zero for at in coordinates], coordinates)

    generics = [op for op in operations(block) if op.name == "linalg.generic"]
    reads = [op for g in generics for op in operations(body(g)) if op.name == "tensor.extract"]
    for read in builder.visit(reads):
        coordinates = [Scalar(at, INDEX) for at in read.operands[1:]]
        if coordinates and may_have_gaps(read.operands[0]):
            for number, at in enumerate(through_a_branch(coordinates), 1):
                read.operands[number] = at.value


def copy_shifted_parts(root: Operation) -> None:
    """Copy a slice that goes back into its own tensor, or IREE would copy overlapping ranges."""
    for write in builder.visit(ops_named(root, "torch.aten.slice_scatter")):
        target, part = write.operands[:2]
        if viewed_tensor(part) == viewed_tensor(target) and torch_values.has_elements(part):
            copy = hard_to_inline(private_copy(torch_values.to_builtin(part)))
            write.operands[1] = torch_values.from_builtin(copy, part.type)


def copy_what_is_shared(block: Block) -> None:
    """Copy each scatter's target that has other readers."""
    for scatter in builder.visit(op for op in operations(block) if op.name == _SCATTER):
        value = target = scatter.operands[_TARGET]
        while len(_readers(value)) == 1 and (crossing := made_by(value, *CROSSINGS)):
            value = crossing.operands[0]
        if len(_readers(value)) != 1:
            scatter.operands[_TARGET] = private_copy(Tensor.of(target)).value


def copy_old_contents(root: Operation) -> None:
    """Give an overwritten argument's other readers a copy, and order the write after them.

    Otherwise IREE swaps two arguments with no spare copy.
    """
    for read in ops_named(root, READ):
        old, writes = read.result, [op for op in users(read.operands[0]) if op.name == OVERWRITE]
        is_written = writes and torch_values.has_elements(old)
        if is_written and (_forks_before_a_write(old) or _bypasses(old, writes)):
            with builder.replacing(old) as replace_with:
                copy = private_copy(torch_values.to_builtin(old))
                replace_with(torch_values.from_builtin(copy, old.type))
            for write in builder.visit(op for op in writes if op.block == read.block):
                contents = torch_values.to_builtin(write.operands[0])
                last = also_reading(hard_to_inline(contents) if contents.rank else contents, copy)
                write.operands[0] = torch_values.from_builtin(last, write.operands[0].type)


def _bypasses(old: Value, writes: list[Operation]) -> bool:
    """Return whether something reads the old contents, and the new ones do not come from them."""
    later = set(reachable(_readers(old), lambda op: [u for r in op.results for u in users(r)]))
    return bool(later) and later.isdisjoint(writes)


def _forks_before_a_write(value: Value) -> bool:
    while len(readers := _readers(value)) == 1:
        if readers[0].name in (_SCATTER, "linalg.generic") or len(readers[0].results) != 1:
            return False
        value = readers[0].result
    return bool(readers)


def _readers(value: Value) -> list[Operation]:
    """Return the value's users, apart from those that only ask for a size."""
    return [
        operation
        for operation in users(value)
        if operation.name in (OVERWRITE, "func.return")
        or any("tensor" in str(result.type) for result in operation.results)
    ]
