"""The pass `tmi-share-work`: merges equal ops, and drops checks and sorting that nothing needs."""

from dataclasses import replace

from ..analysis import views
from ..analysis.functions import blocks_of, entry_points
from ..analysis.poly import Poly, polys
from ..analysis.ranges import range_of
from ..dialect import ops
from ..dialect.access import TRUSTED, Check, Index
from ..dialect.remarks import Remarks, editing_remarks
from ..ir import Block, Operation, Value, builder
from ..ir.bindings import attributes, made_by, operations, producer

_PURE = (ops.Count, ops.Compact, ops.Sort, ops.Scan, ops.Search, ops.Reduce, ops.Verify)


def share_work(module: Operation) -> None:
    functions = [function for _, function in entry_points(module).values()]
    with editing_remarks(module) as remarks:
        # Once two counts are one, so are the sizes and the tensors that are made from them.
        while any([_merge_equal_ops(block, remarks) for f in functions for block in blocks_of(f)]):
            builder.simplify(module)
        for block in [block for function in functions for block in blocks_of(function)]:
            made: dict[Value, list[Check]] = {}  # By the tensor all of whose elements they cover.
            for operation in builder.visit(ops.among(operations(block))):
                op = ops.read(operation, ops.Op)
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
            meaning = attributes(operation) | {"op": None, "remark": None}
            key = operation.name, *operation.operands, frozenset(meaning.items())
            earlier: Operation = first.setdefault(key, operation)
            if earlier != operation:
                kind = op.name.removeprefix(ops.PREFIX)
                remarks.of(op.origin).kernels.append(f"the {kind} of an earlier op")
                builder.replace_op(operation, *earlier.results)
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


def _implies(earlier: Check, later: Check) -> bool:
    """Return whether a check of the same elements makes a later one needless."""
    # An op that moves no element checks nothing.
    active, counts = Poly.of(earlier.active), polys([later.active, later.tensor.count()])
    is_narrower = earlier.low == 0 or later.low != 0  # Otherwise they are both minus the size.
    is_same = Poly.of(earlier.high) == Poly.of(later.high)
    return is_same and is_narrower and any(map(active.is_zero_with, counts))


def _drop_needless_checks(
    operation: Operation, op: ops.Gather | ops.Scatter, made: dict[Value, list[Check]]
) -> None:
    def settled(index: Index, check: Check | None) -> Index:
        if check is None:
            return index
        known = range_of(index.tensor.value)
        whole = _same_elements(index.tensor.value)
        if known and known[0] >= 0 and isinstance(check.high, int) and known[1] < check.high:
            return replace(index, rule=TRUSTED)
        if any(_implies(earlier, check) for earlier in made.get(whole, ())):
            return index.verified()
        made.setdefault(whole, []).append(check)
        return index

    indices = tuple(map(settled, op.access.indices, op.checks()))
    if indices != op.access.indices:
        views.substitute(operation.result, replace(op, access=replace(op.access, indices=indices)))
        operation.erase()


def _same_elements(tensor: Value) -> Value:
    """Return the tensor that this one only reshapes, transposes, broadcasts or copies."""
    tensor = views.without_reshapes(tensor)
    if copy := ops.read_producer(tensor, ops.Compute):
        return _same_elements(copy.values.value)
    generic = views.Elementwise.of(producer(tensor))
    if not generic or not generic.is_view:
        return tensor
    (dims,), source = generic.inputs.values(), generic.operation.operands[min(generic.inputs)]
    followed = [dim for dim, size in zip(dims, source.type.shape) if size != 1]
    reads_all = len({dim for dim in followed if isinstance(dim, int)}) == len(followed)
    return _same_elements(source) if reads_all else tensor
