"""Turns masks into positions, and mixed lists of indices into an access."""

from collections.abc import Sequence

from ..dialect.access import TRUSTED, Access, Index, counter_for
from ..errors import Declined, IndexMessage
from ..ir import Scalar, Size, Tensor, linalg
from ..ir.dtypes import BOOL, INDEX, U8, unsigned
from ..ir.scalar import as_scalar, product
from ..plan import show
from .emitter import CountedMask, Emitter

Indices = list[Tensor | None]  # None stands for a slice.


def is_mask(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype in (BOOL, U8)


def as_mask(tensor: Tensor) -> Tensor:
    if not is_mask(tensor):
        found = f"{tensor.dtype.name} of shape {show(tensor.shape)}"
        raise Declined(f"a mask must be bool, not {found}")
    return linalg.converted(tensor, BOOL)


def fit_mask(emit: Emitter, mask: Tensor, tensor: Tensor, first: int) -> Tensor:
    """Require that the mask has the sizes of the tensor's dimensions from `first` on."""
    covered = tensor.shape[first : first + mask.rank]
    message = IndexMessage(
        f"the indexing mask of shape {show(mask.shape)} does not match"
        f" the shape {show(tensor.shape)} at dimension {first}"
    )
    if not mask.rank:
        raise Declined(message)
    emit.plan.same(mask.shape, covered, message)
    return as_mask(mask).with_shape(covered)


def sole_mask(emit: Emitter, indices: Indices, tensor: Tensor) -> tuple[Tensor, int] | None:
    """Return the mask and its first dimension, if the indexing is one mask among slices."""
    present = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(present) != 1 or not is_mask(present[0][1]):
        return None
    first, mask = present[0]
    if len(indices) - 1 + mask.rank > tensor.rank:
        raise Declined(f"too many indices for shape {show(tensor.shape)}")
    return fit_mask(emit, mask, tensor, first), first


def flat_positions(mask: Tensor) -> Tensor:
    """Return each element's place in row-major order."""
    dtype = counter_for(mask.count())

    def place() -> Scalar:
        flat: Size = 0
        for dim, size in enumerate(mask.shape):
            here = linalg.position(dim).to(dtype)
            flat = here + flat * as_scalar(size, dtype) if dim else here
        return as_scalar(flat, dtype)

    return linalg.generate(mask.shape, dtype, [], place)


def set_places(emit: Emitter, mask: Tensor) -> Tensor:
    """Return the places of the mask's set elements. The host waits to learn how many there are."""
    return emit.compact(emit.count(mask), flat_positions(mask))


def first_places(emit: Emitter, counted: CountedMask, length: Size, padding: int) -> Tensor:
    """Return the places of the first `length` set elements, and `padding` for those it lacks."""
    everywhere = flat_positions(counted.mask)
    return emit.compact_into(counted, everywhere, emit.full([length], padding, everywhere.dtype))


def unravel(place: Scalar, shape: Sequence[Size], dim: int) -> Scalar:
    """Return the coordinate along `dim` of a place in row-major order."""
    size, step = (
        max(n, 1) if isinstance(n, int) else n.to(place.dtype).max(1)
        for n in (shape[dim], product(shape[dim + 1 :]))
    )
    turns = (place if place.dtype == INDEX else place.seen_as(unsigned(place.dtype.bits))) // step
    return (turns % size if dim else turns).seen_as(place.dtype)


def coordinates(emit: Emitter, places: Tensor, shape: Sequence[Size]) -> list[Index]:
    if len(shape) == 1:
        return [Index(places, TRUSTED)]

    def along(dim: int) -> Tensor:
        return linalg.elementwise(lambda place: unravel(place, shape, dim), places.dtype, places)

    return [Index(emit.compute(along(dim)), TRUSTED) for dim in range(len(shape))]


def access_for(emit: Emitter, tensor: Tensor, indices: Sequence[Index | None]) -> Access:
    shapes = [index.tensor.shape if index else None for index in indices]
    return Access(emit.plan.advanced(tensor.shape, shapes), tuple(filter(None, indices)))


def advanced_access(emit: Emitter, tensor: Tensor, indices: Indices) -> Access:
    """Return the access of `tensor[indices]`. A mask stands for its set elements' coordinates."""
    expanded: list[Index | None] = []
    for index in indices:
        if index is not None and is_mask(index):
            mask = fit_mask(emit, index, tensor, len(expanded))
            expanded += coordinates(emit, set_places(emit, mask), mask.shape)
        else:
            expanded.append(emit.index(index, wraps=True) if index else None)
    return access_for(emit, tensor, expanded)
