"""The pass `tmi-share-work`: merges equal ops, and drops checks and sorting that nothing needs."""

from dataclasses import dataclass, replace

from ..analysis import views
from ..analysis.functions import entry_points, inner_blocks
from ..analysis.poly import Poly
from ..analysis.ranges import range_of
from ..dialect import ops
from ..dialect.access import TRUSTED, Check, Index
from ..dialect.remarks import Remarks, editing_remarks
from ..ir import builder
from ..ir.bindings import Block, Operation, Value, attributes, body, made_by, operations, producer
from ..ir.cleanup import replace_op, simplify

_PURE = (ops.Count, ops.Compact, ops.Sort, ops.Scan, ops.Search, ops.Reduce, ops.Verify)


def share_work(module: Operation) -> None:

    def blocks() -> list[Block]:
        functions = [function for _, function in entry_points(module).values()]
        return [block for f in functions for block in (*inner_blocks(f), body(f))]

    with editing_remarks(module) as remarks:
        # Once two counts are one, so are the sizes and the tensors that are made from them.
        while any([_merge_equal_ops(block, remarks) for block in blocks()]):
            simplify(module)
        for block in blocks():
            made: list[_EarlierCheck] = []
            for operation in operations(block):
                op = ops.read(operation, ops.Op)
                with builder.before(operation):
                    if isinstance(op, ops.Gather | ops.Scatter):
                        _drop_needless_checks(operation, op, made)
                    elif isinstance(op, ops.Sort):
                        _keep_only_what_is_read(operation, op)


def _merge_equal_ops(block: Block, remarks: Remarks) -> bool:
    first: dict[object, Operation] = {}
    has_merged = False
    for operation in operations(block):
        op = ops.read(operation, ops.Op)
        is_new = not isinstance(op, ops.Write) or made_by(op.target.value, "tensor.empty")
        if isinstance(op, _PURE) and is_new:
            meaning = [
                (n, a) for n, a in attributes(operation).items() if n not in ("op", "remark")
            ]
            key = operation.name, *operation.operands, *meaning
            earlier: Operation = first.setdefault(key, operation)
            if earlier != operation:
                kind = op.name.removeprefix(ops.PREFIX)
                remarks.of(op.origin).kernels.append(f"the {kind} of an earlier op")
                replace_op(operation, *earlier.results)
                has_merged = True
    return has_merged


def _keep_only_what_is_read(operation: Operation, op: ops.Sort) -> None:
    """Turn a sort of which only a prefix is read, as in `x.argsort()[:k]`, into a selection."""
    slices = [reader for result in operation.results for reader in views.readers(result)]
    if not slices or any(reader.name != "tensor.extract_slice" for reader in slices):
        return
    ends = [
        (part.offsets[op.dim] + (part.sizes[op.dim] + -1) * part.steps[op.dim] + 1).static
        for part in map(views.Slice.of, slices)
    ]
    keep = max(filter(None, ends), default=0)
    if None not in ends and isinstance(op.keep, int) and 0 < keep < op.keep:
        narrow = dict(zip(operation.results, ops.place(replace(op, keep=keep))))
        for reader in slices:
            reader.operands[0] = narrow[reader.operands[0]].value
        views.erase_unread(operation)


@dataclass(frozen=True)
class _EarlierCheck:
    """An earlier check of the block, which covers every element of `tensor`."""

    tensor: Value
    check: Check

    def implies(self, tensor: Value, later: Check) -> bool:
        own, active = self.check, Poly.of(self.check.active)
        # An op that moves no element checks nothing.
        is_active = any(
            active.is_zero_with(Poly.of(n)) for n in (later.active, later.tensor.count())
        )
        is_narrower = own.low == 0 or later.low != 0  # Otherwise they are both minus the size.
        is_same = self.tensor == tensor and Poly.of(own.high) == Poly.of(later.high)
        return is_same and is_narrower and is_active


def _drop_needless_checks(
    operation: Operation, op: ops.Gather | ops.Scatter, made: list[_EarlierCheck]
) -> None:
    def settled(index: Index, check: Check | None) -> Index:
        if check is None:
            return index
        known = range_of(index.tensor.value)
        whole = _same_elements(index.tensor.value)
        if known and known[0] >= 0 and isinstance(check.high, int) and known[1] < check.high:
            return replace(index, rule=TRUSTED)
        if any(earlier.implies(whole, check) for earlier in made):
            return index.verified()
        made.append(_EarlierCheck(whole, check))
        return index

    indices = tuple(map(settled, op.access.indices, op.checks()))
    if indices != op.access.indices:
        views.substitute(operation.result, replace(op, access=replace(op.access, indices=indices)))
        operation.erase()


def _same_elements(tensor: Value) -> Value:
    """Return the tensor that this one only reshapes, transposes, broadcasts or copies."""
    while True:
        tensor = views.without_reshapes(tensor)
        generic = views.Elementwise.of(producer(tensor))
        copy = ops.read_producer(tensor, ops.Compute)
        if copy:
            tensor = copy.values.value
        elif generic and generic.is_view and _reads_all(generic, views.viewed(tensor)):
            tensor = views.viewed(tensor)
        else:
            return tensor


def _reads_all(view: views.Elementwise, source: Value) -> bool:
    (dims,) = view.inputs.values()
    followed = [dim for dim, size in zip(dims, source.type.shape) if size != 1]
    return all(isinstance(dim, int) for dim in followed) and len(set(followed)) == len(followed)
