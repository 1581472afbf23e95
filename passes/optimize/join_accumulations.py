"""The pass `tmi-join-accumulations`: joins accumulations of one form into a single scatter.

The scatter gets one more dimension, along which it takes each one's indices and values in turn.
"""

from dataclasses import replace

from ..analysis.poly import polys
from ..dialect import ops
from ..dialect.access import Access, Index
from ..dialect.combine import Combine
from ..dialect.remarks import editing_remarks
from ..ir import Operation, Scalar, Tensor, builder, linalg
from ..ir.bindings import nested, users
from ..options import Options
from ..plan import Along, Axis, Lookup, Plan

_MOST = 8


def join_accumulations(module: Operation, options: Options) -> None:
    waiting = ops.among(nested(module), ops.Scatter)
    keeps_order = options.target in (None, "cpu")
    with editing_remarks(module) as remarks:
        while waiting:
            chain = [waiting.pop()]
            while waiting and len(chain) < _MOST and _can_join(waiting[-1], chain[0]):
                if keeps_order and waiting[-1].operands[1] != chain[0].operands[1]:
                    break  # One core would work out all the values, for each write in turn.
                chain.insert(0, waiting.pop())
            first, *others = filter(None, (ops.read(op, ops.Scatter) for op in chain))
            if others:
                with builder.before(chain[-1]):
                    joined = _joined([first, *others], keeps_order=keeps_order)
                    chain[-1].result.replace_all_uses_with(ops.place(joined)[0].value)
                for op in others:
                    remarks.of(op.origin).kernels.append("scatter, in an earlier write's launch")
                    remarks.of(op.origin).storage = "that of the earlier write"
                for operation in reversed(chain):
                    operation.erase()


def _can_join(earlier: Operation, later: Operation) -> bool:
    if later.operands[0] != earlier.result or users(earlier.result) != [later]:
        return False
    one, other = (ops.read(operation, ops.Scatter) for operation in (earlier, later))
    assert one and other
    is_sum = one.combine is not Combine.REPLACE and not one.deterministic and one.view is None
    return is_sum and earlier.block == later.block and _form(one) == _form(other)


def _form(op: ops.Scatter) -> object:
    indices = [
        (i.rule.wraps, i.rule.bounds, i.tensor.dtype, polys(i.tensor.shape))
        for i in op.access.indices
    ]
    plan = polys(op.access.plan.shape), op.access.plan.axes
    return op.origin.op, op.combine, op.deterministic, op.view, plan, indices


def _joined(writes: list[ops.Scatter], *, keeps_order: bool) -> ops.Scatter:
    """Stack the writes: in eager's order for the CPU, or with an index's updates adjacent."""
    plan, count = writes[0].access.plan, len(writes)
    new = 0 if keeps_order else len(plan.shape) - plan.slice_rank

    def moved(axis: Axis) -> Axis:
        if isinstance(axis, Lookup):
            return Lookup((*map(moved, axis.axes), Along(new)))  # type: ignore[arg-type]
        return replace(axis, dim=axis.dim + (axis.dim >= new)) if isinstance(axis, Along) else axis

    indices = [
        Index(
            _stacked([index.tensor for index in same], same[0].tensor.rank),
            replace(same[0].rule, verified=all(i.rule.verified for i in same)),
        )
        for same in zip(*(write.access.indices for write in writes))
    ]
    shape = (*plan.shape[:new], count, *plan.shape[new:])
    access = Access(Plan(shape, tuple(map(moved, plan.axes))), tuple(indices))
    return replace(writes[0], values=_stacked([w.values for w in writes], new), access=access)


def _stacked(tensors: list[Tensor], new: int) -> Tensor:
    """Stack tensors as `torch.stack` does, in a form that kernels fuse."""
    first = tensors[0]
    distinct = list({tensor.value: tensor for tensor in tensors}.values())
    axes = [Along(dim + (dim >= new)) for dim in range(first.rank)]

    def element(*elements: Scalar) -> Scalar:
        own = {tensor.value: element for tensor, element in zip(distinct, elements)}
        here, found = linalg.position(new), elements[0]
        for number, tensor in enumerate(tensors):
            if tensor.value != first.value:
                found = here.eq(number).blend(own[tensor.value], found)
        return found

    shape = [*first.shape[:new], len(tensors), *first.shape[new:]]
    return linalg.generate(shape, first.dtype, [(t, axes) for t in distinct], element)
