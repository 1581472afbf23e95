"""The patterns for ops that take a mask."""

from ...analysis.poly import smaller
from ...dialect.access import OR_ZERO, Index
from ...emit.emitter import Emitter
from ...emit.masks import as_mask, coordinates, first_places, set_places, unravel
from ...errors import Declined
from ...ir import DType, Scalar, Size, Tensor, linalg
from ...ir.dtypes import BOOL, I64
from ...ir.tensor import TensorLike
from ...plan import Along, Fit
from ..registry import pattern
from .index_put import of_dtype
from .writes import filled


@pattern("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(emit: Emitter, target: Tensor, mask: Tensor, value: TensorLike) -> Tensor:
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
    emit.require_within(counted.total, 0, supply, template, "more")
    used = smaller(supply, room)
    access = emit.access(flat, Index(first_places(emit, counted, used, -1), OR_ZERO))
    values = emit.follow(source, [Along(0, Fit.EQUAL if used == supply else Fit.PREFIX)], [used])
    return emit.scatter(access, flat, values).reshape(target.shape)


@pattern("nonzero")
def nonzero(emit: Emitter, tensor: Tensor) -> Tensor:
    mask = linalg.converted(tensor, BOOL)
    return _coordinate_rows(emit, set_places(emit, mask), mask, 0)


@pattern("where", "nonzero_numpy")
def nonzero_columns(emit: Emitter, tensor: Tensor) -> list[Tensor]:
    mask = linalg.converted(tensor.at_least_1d(), BOOL)
    columns = coordinates(emit, set_places(emit, mask), mask.shape)
    return [linalg.converted(index.tensor, I64) for index in columns]


@pattern("nonzero_static")
def nonzero_static(emit: Emitter, tensor: Tensor, size: Size, fill_value: int) -> Tensor:
    if isinstance(size, int) and size < 0:
        raise Declined(f"the size must not be negative, but is {size}")
    mask = linalg.converted(tensor, BOOL)
    return _coordinate_rows(emit, first_places(emit, emit.count(mask), size, -1), mask, fill_value)


@pattern("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar", optional=True)
def where(
    emit: Emitter, mask: Tensor, chosen: TensorLike, other: TensorLike, dtype: DType
) -> Tensor:
    """Select on the bits. torch-mlir's select fails for SPIR-V if a row shares a condition."""
    operands = [emit.as_tensor(value, dtype) for value in (chosen, other)]
    if operands[1].rank and not operands[0].rank:  # torch 2.16 spells `x[mask] = number` so.
        return masked_fill(emit, operands[1], mask, operands[0])
    return emit.elementwise(Scalar.blend, as_mask(mask), *operands, dtype=dtype)


def _coordinate_rows(emit: Emitter, places: Tensor, mask: Tensor, padding: int) -> Tensor:
    """Return a row of coordinates for each place; a negative place gives a row of `padding`."""

    def coordinate(place: Scalar) -> Scalar:
        column = linalg.position(1)
        chosen = unravel(place.max(0), mask.shape, 0)
        for dim in range(1, mask.rank):
            chosen = column.eq(dim).select(unravel(place.max(0), mask.shape, dim), chosen)
        return (place >= 0).select(chosen.to(I64), padding)

    return emit.compute(linalg.generate((*places.shape, mask.rank), I64, [places], coordinate))
