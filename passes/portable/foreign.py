"""Reads a scatter or a sort, of `tm_tensor` or `iree_linalg_ext`, whoever made it."""

from ..dialect.access import OR_ZERO, Access, Index, Rule
from ..dialect.combine import Combine
from ..dialect.hints import Hint, note_at
from ..dialect.order import Order
from ..ir import DType, Operation, Scalar, Size, Tensor, linalg
from ..ir.bindings import body, operations
from ..ir.dtypes import BOOL, I64, unsigned
from ..ir.tensor import dtype_of
from ..plan import Along, Axis, Fit, Lookup, Plan, Zero

SCATTERS = ("tm_tensor.scatter", "iree_linalg_ext.scatter")
SORTS = ("tm_tensor.sort", "iree_linalg_ext.sort")

_COMBINERS = {
    **dict.fromkeys(["arith.addf", "arith.addi", "complex.add"], Combine.ADD),
    **dict.fromkeys(["arith.mulf", "arith.muli", "complex.mul"], Combine.MULTIPLY),
    **dict.fromkeys(["arith.maximumf", "arith.maxsi", "arith.maxui"], Combine.MAXIMUM),
    **dict.fromkeys(["arith.minimumf", "arith.minsi", "arith.minui"], Combine.MINIMUM),
}
_ON_BOOLS = {"arith.ori": Combine.MAXIMUM, "arith.andi": Combine.MINIMUM}
# By arith's predicates: whether the greater key goes first, and whether integers are unsigned.
_PREDICATES = {
    "arith.cmpf": {n: (n in (2, 3, 9, 10), False) for n in (2, 3, 4, 5, 9, 10, 11, 12)},
    "arith.cmpi": {n: (n in (4, 5, 8, 9), n >= 6) for n in range(2, 10)},
}


def combiner_of(scatter: Operation) -> tuple[Combine, DType] | None:
    """Return how the region combines, and in which dtype, or None if no kernel of ours can."""
    dtype, (new, old) = dtype_of(scatter.result), body(scatter).arguments
    *steps, last = operations(body(scatter))
    if Hint.COMBINE in scatter.attributes:
        return note_at(scatter, Hint.COMBINE).combine, dtype
    if last.operands[0] == new:
        return Combine.REPLACE, dtype
    if len(steps) != 1 or {*steps[0].operands} != {new, old} or last.operands[0] != steps[0].result:
        return None
    combine = (_ON_BOOLS if dtype == BOOL else _COMBINERS).get(steps[0].name)
    if combine is None:
        return None
    return combine, unsigned(dtype.bits) if steps[0].name.endswith("ui") else dtype


def access_by_columns(scatter: Operation, rule: Rule) -> tuple[Access, Tensor]:
    """Return an access with an index for each column of the index table, and its values."""
    updates, table, *masks, original = (Tensor.of(value) for value in scatter.operands)
    indexed = list(scatter.attributes["dimension_map"])
    if scatter.name == "tm_tensor.scatter":
        # Its slices have the trailing dimensions, indexed ones too, and may be parts of them.
        batch_rank, sliced = 1, list(range(original.rank - updates.rank + 1, original.rank))
    else:
        sliced = [dim for dim in range(original.rank) if dim not in indexed]
        batch_rank = updates.rank - len(sliced)
    batch = linalg.identity(batch_rank)
    axes: list[Axis] = [Zero()] * original.rank
    for own, dim in enumerate(sliced, batch_rank):
        size = updates.shape[own]
        axes[dim] = Along(own, Fit.EQUAL if size == original.shape[dim] else Fit.PREFIX)
    indices = {}
    for number, dim in enumerate(indexed):
        column = table.column(number) if table.rank > batch_rank else table
        lookup, within = batch, axes[dim]
        if isinstance(within, Along) and updates.shape[within.dim] != 1:
            column, lookup = _with_offsets(column, updates.shape[within.dim]), (*batch, within)
        axes[dim] = Lookup(tuple(Along(a.dim) for a in lookup))
        indices[dim] = Index(column, rule)
    for mask in masks:  # Each update that it leaves out gets an index that is dropped.
        column = indices[indexed[0]].tensor
        kept = linalg.elementwise(lambda i, m: m.to(BOOL).select(i, -1), column.dtype, column, mask)
        indices[indexed[0]] = Index(kept, OR_ZERO)
    plan = Plan(updates.shape, tuple(axes))
    return Access(plan, tuple(indices[dim] for dim in sorted(indices))), updates


def _with_offsets(starts: Tensor, length: Size) -> Tensor:
    """Return the coordinates of slices that begin at `starts`."""

    def element(start: Scalar) -> Scalar:
        return start.to(I64) + linalg.position(starts.rank).to(I64)

    return linalg.generate([*starts.shape, length], I64, [starts], element)


def order_of(sort: Operation) -> tuple[Order, bool] | None:
    """Return the order and whether keys are unsigned, or None unless it only compares keys."""
    (*steps, last), keys = operations(body(sort)), list(body(sort).arguments)[:2]
    if len(steps) != 1 or steps[0].name not in _PREDICATES or last.operands[0] != steps[0].result:
        return None
    found = _PREDICATES[steps[0].name].get(steps[0].attributes["predicate"].value)
    if found is None or {*steps[0].operands} != {*keys}:
        return None
    return Order(descending=found[0] == (steps[0].operands[0] == keys[0])), found[1]
