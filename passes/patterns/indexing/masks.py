"""The patterns for ops that take a mask."""

from ...dialect.combine import Combine
from ...dialect.index import Index, Rule
from ...emit.emitter import Access, Check, Emitter
from ...emit.masks import as_mask, coordinates, flat_positions, unravel
from ...errors import Declined, Fault
from ...ir import linalg
from ...ir.dtypes import BOOL, I64, INDEX, DType
from ...ir.scalar import Operand, Scalar, Size, as_scalar
from ...ir.tensor import Tensor
from ...options import Bounds
from ...plan import Along, Fit
from ..registry import pattern
from .index_put import of_dtype
from .writes import filled


@pattern("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(emit: Emitter, target: Tensor, mask: Tensor, value: Tensor | Operand) -> Tensor:
    target, mask = emit.broadcast_together(target, as_mask(mask))
    return emit.select(mask, filled(emit, target.shape, value, target.dtype), target)


@pattern("masked_select")
def masked_select(emit: Emitter, source: Tensor, mask: Tensor) -> Tensor:
    source, mask = emit.broadcast_together(source, as_mask(mask))
    return emit.compact(emit.count(mask), source)


@pattern("masked_scatter")
def masked_scatter(emit: Emitter, target: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    target, mask = emit.broadcast_together(target, as_mask(mask))
    flat, source = target.flatten(), of_dtype(source, target).flatten()
    counted, supply, room = emit.count(mask), source.count(), flat.count()
    template = "the mask has {value} set elements, but the source has only {limit}"
    emit.check(Check(counted.total, 0, supply + 1, Fault(emit.op, template, "more"), supply))
    if isinstance(supply, int) and isinstance(room, int):
        used: Size = min(supply, room)
    else:
        used = as_scalar(emit.builder, supply, INDEX).min(room)
    everywhere = flat_positions(mask)
    places = emit.compact_into(counted, everywhere, emit.full([used], -1, everywhere.dtype))
    index = Index(places, Rule(wraps=False, bounds=Bounds.DROP))
    access = Access(emit.plan.advanced(flat.shape, [places.shape]), (index,))
    values = emit.follow(source, [Along(0, Fit.EQUAL if used == supply else Fit.PREFIX)], [used])
    return emit.scatter(access, flat, values, Combine.REPLACE).reshape(target.shape)


@pattern("nonzero")
def nonzero(emit: Emitter, tensor: Tensor) -> Tensor:
    mask = linalg.converted(tensor, BOOL)
    return _coordinate_rows(emit, emit.compact(emit.count(mask), flat_positions(mask)), mask, 0)


@pattern("where", "nonzero_numpy")
def nonzero_columns(emit: Emitter, tensor: Tensor) -> list[Tensor]:
    mask = linalg.converted(tensor.at_least_1d(), BOOL)
    places = emit.compact(emit.count(mask), flat_positions(mask))
    return [linalg.converted(index.tensor, I64) for index in coordinates(emit, places, mask.shape)]


@pattern("nonzero_static")
def nonzero_static(emit: Emitter, tensor: Tensor, size: Size, fill_value: int) -> Tensor:
    if isinstance(size, int) and size < 0:
        raise Declined(f"the size must not be negative, but is {size}")
    mask = linalg.converted(tensor, BOOL)
    everywhere = flat_positions(mask)
    places = emit.compact_into(
        emit.count(mask), everywhere, emit.full([size], -1, everywhere.dtype)
    )
    return _coordinate_rows(emit, places, mask, fill_value)


@pattern("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar", optional=True)
def where(
    emit: Emitter, mask: Tensor, chosen: Tensor | Operand, other: Tensor | Operand, dtype: DType
) -> Tensor:
    """Select on the bits. torch-mlir's select fails for SPIR-V if a row shares a condition."""
    operands = [
        linalg.converted(x, dtype) if isinstance(x, Tensor) else emit.full([], x, dtype)
        for x in (chosen, other)
    ]
    return linalg.elementwise(
        Scalar.blend, dtype, *emit.broadcast_together(as_mask(mask), *operands)
    )


def _coordinate_rows(emit: Emitter, places: Tensor, mask: Tensor, padding: int) -> Tensor:
    """Return a row of coordinates for each place; a negative place gives a row of `padding`."""

    def coordinate(place: Scalar) -> Scalar:
        column = linalg.position(emit.builder, 1)
        chosen = unravel(place.max(0), mask.shape, 0)
        for dim in range(1, mask.rank):
            chosen = column.eq(dim).select(unravel(place.max(0), mask.shape, dim), chosen)
        return (place >= 0).select(chosen.to(I64), padding)

    shape = (*places.shape, mask.rank)
    return emit.compute(
        linalg.generate(emit.builder, shape, I64, [(places, [Along(0)])], coordinate)
    )
