"""Prefix sums, searches, and the ops that are made of them."""

import torch

from ..case import Fails, case
from ..inputs import index, mask, rand, spoiled, summable
from .ordering import awkward


def cumsum(dim):
    return lambda x: x.cumsum(dim)


def both_sides(edges, values):
    right = torch.searchsorted(edges, values, right=True, out_int32=True)
    return torch.searchsorted(edges, values), right


def unique(**options):
    return lambda x: x.unique(return_inverse=True, return_counts=True, **options)


def consecutive(**options):
    return lambda x: x.unique_consecutive(return_inverse=True, return_counts=True, **options)


def repeat(x, counts):
    return x.repeat_interleave(counts, 0)


def _counts():
    return torch.tensor([3, 0, 1, 4, 0])


CASES = [
    case("cumsum_short_rows", cumsum(1), lambda: (summable(900, 13),)),
    case("cumsum_long_rows", cumsum(-1), lambda: (summable(3, 50257),)),
    case("cumsum_one_long_row", cumsum(0), lambda: (mask(700_001),)),
    case("cumsum_columns", cumsum(1), lambda: (rand(2, 3000, 7, dtype=torch.int32),)),
    case("cumsum_bfloat16", cumsum(0), lambda: (summable(5000, 40, dtype=torch.bfloat16),)),
    case("cumsum_complex", cumsum(0), lambda: (summable(300, dtype=torch.complex64),)),
    case(
        "cumsum_inexact",
        cumsum(0),
        lambda: (torch.rand(300_000),),
        tolerance=1e-6,
        not_portable="`tm_tensor.scan` adds float32 in float32, one term after another",
    ),
    case("searchsorted", both_sides, lambda: (awkward(5000).sort().values, awkward(70, 900))),
    case(
        "searchsorted_rows", both_sides, lambda: (index(99, 6, 50).sort().values, index(99, 6, 7))
    ),
    case(
        "searchsorted_by_sorter",
        lambda x, v: torch.searchsorted(x, v, side="right", sorter=x.argsort()),
        lambda: (index(50, 300), rand(40) * 30),
    ),
    case(
        "bucketize_with_nan",
        torch.bucketize,
        lambda: (awkward(60_000), torch.tensor([-1.0, 0.5, 1.0, 3.0])),
    ),
    case(
        "isin",
        lambda x, y, z: (torch.isin(x, y), torch.isin(z, z[:9], invert=True), torch.isin(x, 3)),
        lambda: (index(9000, 40, 500), index(9000, 3000).int(), awkward(200)),
    ),
    case("unique_ids", unique(), lambda: (index(30_000, 200, 300),)),
    case("unique_floats", torch.unique, lambda: (spoiled(index(99, 500) / 4, torch.inf),)),
    case("unique_edges", unique(dim=1), lambda: (index(40, 2, 3000),)),
    case("unique_rows", unique(dim=0), lambda: (index(2, 200, 5).float(),)),
    case("unique_consecutive", consecutive(), lambda: (index(2, 70_000),)),
    case("unique_consecutive_columns", consecutive(dim=-1), lambda: (index(2, 3, 90),)),
    case("unique_of_nothing", unique(), lambda: (index(2, 0),)),
    case(
        "repeat_by_counts",
        repeat,
        lambda: (rand(9000, 5), index(7, 9000)),
        fails=[Fails(lambda: (rand(9000, 5), spoiled(index(7, 9000), -1)), RuntimeError, ("-1",))],
    ),
    case(
        "repeat_with_known_total",
        lambda x, counts: x.repeat_interleave(counts, output_size=8),
        lambda: (rand(5, 1), _counts()),
        fails=[Fails(lambda: (rand(5, 1), _counts() * 2), RuntimeError, ("16", "output_size"))],
    ),
    case(
        "dynamic_cumsum",
        lambda x: (x.cumsum(0), x.cumsum(1)),
        *(lambda s=s: (summable(*s),) for s in [(4, 5), (2, 140_000), (9000, 3), (0, 3), (1, 1)]),
        dynamic=[(0, 1)],
    ),
    case(
        "dynamic_search",
        lambda x, y: (torch.searchsorted(x.cumsum(0), y), torch.isin(y, x), *unique()(x)),
        *(lambda n=n, m=m: (index(9, n), index(30, m)) for n, m in [(5, 7), (5000, 1), (0, 4)]),
        dynamic=[(0,), (0,)],
    ),
    case(
        "dynamic_repeat",
        repeat,
        *(lambda n=n: (rand(n, 2), index(3, n)) for n in (6, 4000, 2)),
        dynamic=[(0,), (0,)],
    ),
]
