"""Shapes that reach each way of sorting and selecting: tiles, levels of candidates, and digits."""

import torch

from ..case import case
from ..inputs import dtype_name, index, rand


def awkward(*shape, dtype=torch.float32):
    """With ties, both zeros, both infinities and NaNs of either sign."""
    x = rand(*shape, dtype=dtype)
    if dtype.is_floating_point:
        odd = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1, 1])
        x = torch.where(torch.rand(shape) < 0.1, odd.to(dtype)[index(8, *shape)], x)
    return x


def unequal(*shape):
    """Eager does not say which of two equal keys `topk` takes."""
    size = torch.Size(shape).numel()
    return (torch.randperm(size) - size // 2).float().view(shape)


def sort(dim=-1, descending=False):
    return lambda x: tuple(x.sort(dim=dim, descending=descending, stable=True))


def topk(k, dim=-1, largest=True):
    return lambda x: tuple(x.topk(k, dim, largest))


def extremes(dim):
    return lambda x: (x.argmax(dim), x.argmin(dim))


def top_p(probabilities):
    ranked, order = probabilities.sort(descending=True, stable=True)
    dropped = ranked.cumsum(-1) - ranked > 0.9
    return probabilities.masked_fill(dropped.scatter(1, order, dropped), 0)


def dispatch(x, chosen):
    order = chosen.flatten().argsort(stable=True)
    return x[order // chosen.shape[1]], order


def _sizes(make, *shapes):
    return [lambda shape=shape: (make(*shape),) for shape in shapes]


_DTYPES = (torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16)

CASES = [
    case("sort_short_rows", sort(), *_sizes(awkward, (700, 37))),
    case("sort_columns", sort(0, True), *_sizes(awkward, (300, 5, 9))),
    case("sort_one_tile", sort(1, True), *_sizes(awkward, (3, 2048))),
    case("sort_long_rows", sort(1, True), *_sizes(awkward, (2, 9000, 2))),
    case("sort_one_long_row", sort(), *_sizes(awkward, (150_001,))),
    case("sort_of_a_view", lambda x: (x.t()[1:] * 2).argsort(stable=True), *_sizes(rand, (70, 9))),
    case("sort_then_slice", lambda x: x.argsort(descending=True)[:7], *_sizes(unequal, (9000,))),
    *(
        case(
            f"sort_{dtype_name(dtype)}",
            lambda x, y: (*sort()(x), *sort(0, True)(y)),
            lambda dtype=dtype: (awkward(5, 70, dtype=dtype), awkward(4500, dtype=dtype)),
        )
        for dtype in _DTYPES
    ),
    case("sort_float64", sort(), lambda: (awkward(3000, dtype=torch.float64),), uses_f64=True),
    case("sort_nothing", sort(), *_sizes(rand, (3, 0))),
    case("topk_of_a_router", topk(8), *_sizes(unequal, (500, 256))),
    case("topk_of_a_vocabulary", topk(50), *_sizes(unequal, (3, 50257))),
    case("topk_of_many", topk(1000, 0, False), *_sizes(unequal, (40_000, 2))),
    case("topk_of_too_many_to_select", topk(3000), *_sizes(unequal, (7000,))),
    case("topk_of_rising_keys", topk(20), lambda: (torch.arange(300_000),)),
    case("topk_with_nan", lambda x: x.topk(30).values + 0, *_sizes(awkward, (4, 3000))),
    case(
        "kthvalue",
        lambda x: (*x.kthvalue(3, 1), *x.kthvalue(2990, 1, True)),
        *_sizes(unequal, (4, 3000)),
    ),
    case("argmax_of_rows", extremes(1), *_sizes(awkward, (900, 21))),
    case("argmax_of_channels", extremes(1), *_sizes(awkward, (2, 21, 30, 31))),
    case("argmax_of_all", extremes(None), lambda: (rand(400, 501, dtype=torch.uint8),)),
    case("top_p", top_p, lambda: (index(8, 3, 50257) / 2**17,)),
    case("expert_dispatch", dispatch, lambda: (rand(1200, 24), index(64, 1200, 8))),
    case(
        "dynamic_sort",
        sort(),
        *_sizes(awkward, (3, 50), (2, 70_000), (0, 9), (4, 0), (5, 2049), (1, 1)),
        dynamic=[(0, 1)],
    ),
    case(
        "dynamic_topk",
        lambda x: (*x.topk(5), x.argmax(0)),
        *_sizes(unequal, (3, 50), (2, 70_000), (600, 5), (5, 2049)),
        dynamic=[(0, 1)],
    ),
    case(
        "dynamic_k",
        lambda x: tuple(x.topk(x.shape[0] // 2)),
        *_sizes(unequal, (50,), (5001,)),
        dynamic=[(0,)],
    ),
]
