"""The patterns for `median`, `mode`, `cummax` and `cummin`."""

import math

from ..public import I64, Combine, Emitter, Scalar, Tensor, argmax, gather, index_select, pattern


@pattern("aten::median", "aten::nanmedian")
def median_of_all(emit: Emitter, tensor: Tensor) -> Tensor:
    if 0 in tensor.shape:
        return emit.full([], math.nan if tensor.dtype.is_float else 0, tensor.dtype)
    return median(emit, tensor.flatten(), 0, False)[0]


@pattern("aten::median.dim", "aten::nanmedian.dim")
def median(emit: Emitter, tensor: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """Return the lower middle value. NaNs sort last, and `median` gives the first of them."""
    keys, places = emit.sort(_with_a_dimension(tensor), dim)
    is_number = emit.elementwise(lambda key: ~key.is_nan(), keys, dtype=I64)

    def middle(numbers: Scalar) -> Scalar:
        lower = (numbers - 1).max(0) // 2
        return (
            lower if emit.op == "nanmedian" else numbers.eq(keys.shape[dim]).select(lower, numbers)
        )

    at = emit.elementwise(middle, emit.reduce(is_number, Combine.ADD, [dim], keepdim=True))
    return [_reduced(gather(emit, x, dim, at), tensor, dim, keepdim) for x in (keys, places)]


@pattern("aten::mode")
def mode(emit: Emitter, tensor: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """Return the least of the most frequent values, and its last place."""
    keys, places = emit.sort(_with_a_dimension(tensor), dim)
    earlier = emit.elementwise(lambda n: (n - 1).max(0), emit.positions([keys.shape[dim]]))
    here, before = emit.positions(keys.shape, dim), index_select(emit, keys, dim, earlier)
    begins = emit.elementwise(lambda n, key, last: key.ne(last).select(n, 0), here, keys, before)
    run_so_far = emit.elementwise(
        lambda n, start: n - start, here, emit.scan(begins, dim, Combine.MAXIMUM)
    )
    at = argmax(emit, run_so_far, dim, keepdim=True)
    return [_reduced(gather(emit, x, dim, at), tensor, dim, keepdim) for x in (keys, places)]


@pattern("aten::cummax", "aten::cummin")
def running_extreme(emit: Emitter, tensor: Tensor, dim: int) -> list[Tensor]:
    """Return the running maximum or minimum, and the place where it was last reached."""
    values = _with_a_dimension(tensor)
    running = emit.scan(values, dim, Combine.MAXIMUM if emit.op == "cummax" else Combine.MINIMUM)

    def if_reached(here: Scalar, value: Scalar, extreme: Scalar) -> Scalar:
        return (value.eq(extreme) | value.is_nan()).select(here, 0)

    reached = emit.elementwise(if_reached, emit.positions(values.shape, dim), values, running)
    return [x.reshape(tensor.shape) for x in (running, emit.scan(reached, dim, Combine.MAXIMUM))]


def _with_a_dimension(tensor: Tensor) -> Tensor:
    return tensor.reshape(tensor.shape or [1])


def _reduced(result: Tensor, tensor: Tensor, dim: int, keepdim: bool) -> Tensor:
    dim %= result.rank
    kept = [1] * (keepdim and tensor.rank > 0)
    return result.reshape([*result.shape[:dim], *kept, *result.shape[dim + 1 :]])
