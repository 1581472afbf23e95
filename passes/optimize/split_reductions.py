"""The pass `tmi-split-reductions`: a reduction of few long rows becomes two, by way of parts.

That fills a GPU, and keeps a long float sum accurate. The parts depend on the sizes alone.
"""

from dataclasses import replace

from ..analysis.poly import ceil_div, larger, smaller
from ..dialect import ops
from ..ir import Operation, Size, builder
from ..ir.bindings import nested
from ..ir.scalar import product

_GROUPS = 1024  # Enough to fill a GPU.
_SIDE_BY_SIDE = 32  # Interleaved rows that one group takes together.
_LEAST_WORK, _MOST_WORK = 1 << 13, 1 << 17  # Elements for one group.


def split_reductions(module: Operation) -> None:
    for operation in builder.visit(ops.among(nested(module), ops.Reduce)):
        op = ops.read(operation, ops.Reduce)
        if op and op.parts is None and (parts := _parts_for(op)) is not None:
            (partial,) = ops.place(replace(op, parts=parts))
            (total,) = ops.place(replace(op, values=partial, dims=(0,)))
            builder.replace_op(operation, total.value)


def _parts_for(op: ops.Reduce) -> Size | None:
    """Return how many parts to cut each row into, or None if two or fewer would do."""
    interleaved = product(op.values.shape[max(op.reduced, default=0) + 1 :])
    together = min(interleaved, _SIDE_BY_SIDE) if isinstance(interleaved, int) else _SIDE_BY_SIDE
    groups, work = larger(ceil_div(op.results()[0].count(), together), 1), op.length * together
    limits = _GROUPS // groups, work // _LEAST_WORK
    is_long = isinstance(work, int) and work > 2 * _MOST_WORK
    if not is_long and any(isinstance(limit, int) and limit <= 2 for limit in limits):
        return None
    return larger(larger(smaller(*limits), work // _MOST_WORK), 1)
