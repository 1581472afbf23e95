"""One program, called at several sizes, 1 and 0 among them."""

from functools import partial
from operator import setitem

import torch

from ..case import Fails, case
from ..inputs import distinct, distinct_signed, exactly, index, mask, rand, signed, summable, zipf
from .common import (
    accumulate,
    index_add,
    read,
    scatter_reduce,
    write,
    write_cache,
    write_points,
    write_split,
)

# Rows, indices and width. The first is the example, where export would fix a 0 or a 1.
SIZES = [(9, 5, 6), (3000, 2500, 64), (40, 33, 7), (1, 1, 1), (6, 0, 4), (5, 3, 0)]


def sized(name, function, make, *dynamic, **options):
    calls = [partial(make, *sizes) for sizes in SIZES]
    return case(name, function, *calls, dynamic=dynamic, **options)


def write_through_views(x, i, v):
    x[:, :, i] = v
    x[:, ::2, i] += v


def write_to_a_piece(x, i, v):
    head, rest = x.split([1, x.shape[0] - 1])
    rest.add_(head)
    head[:, i] = v
    return rest * 2


def _binned(bins, count, last=None):
    places = index(bins, count)
    if last is not None:
        places[-1] = last
    return summable(bins), places, summable(count)


def _skewed_rows(count):
    return summable(2000, 33).half(), zipf(2000, count + 1)[:count], summable(count, 33).half()


ALL, FIRST = (0, 1), (0,)
BINS = [
    (100, 70_000),
    (1500, 70_000),
    (4097, 70_000),
    (16_384, 70_000),
    (16_385, 70_000),
    (900, 50),
    (1, 9),
    (5, 0),
]

CASES = [
    sized("read", read, lambda r, n, w: (rand(r, w), signed(r, n)), ALL, FIRST),
    sized(
        "write",
        write,
        lambda r, n, w: (rand(r, w).half(), distinct_signed(r, n), rand(n, w).half()),
        *(ALL, FIRST, ALL),
    ),
    sized(
        "write_row",
        write,
        lambda r, n, w: (rand(r, w), distinct(r, n), rand(w)),
        *(ALL, FIRST, FIRST),
    ),
    sized(
        "cache",
        write_cache,
        lambda r, n, w: (rand(2, 2, r, 16), distinct(r, n), rand(2, 2, n, 16)),
        *((2,), FIRST, (2,)),
    ),
    sized(
        "views",
        write_through_views,
        lambda r, n, w: (rand(min(n, 3), w, r), distinct(r, min(r, 2)), rand(1)),
        *((0, 1, 2), FIRST),
    ),
    sized(
        "split",
        write_split,
        lambda r, n, w: (rand(r, w, 3), distinct(r, n), signed(3, n), rand(n, w)),
        *(ALL, FIRST, FIRST, ALL),
    ),
    sized(
        "pieces",
        write_to_a_piece,
        lambda r, n, w: (rand(r, 7), distinct(7, n % 7), rand(1)),
        *(FIRST, FIRST),
    ),
    sized(
        "two_indices",
        lambda x, i, j: x[i[:, None], j],
        lambda r, n, w: (rand(r, 11), signed(r, n), signed(11, w)),
        *(FIRST, FIRST, FIRST),
    ),
    sized(
        "accumulate",
        accumulate,
        lambda r, n, w: (summable(r, w), signed(r, 3 * n), summable(3 * n, w)),
        *(ALL, FIRST, ALL),
    ),
    sized(
        "histogram",
        index_add,
        lambda r, n, w: (summable(64), index(64, n * w), summable(n * w)),
        *((), FIRST, FIRST),
    ),
    # A call takes a table with 32, 2 or 1 copies of a bin, or none for many bins or few items.
    case(
        "bins",
        index_add,
        *(partial(_binned, *sizes) for sizes in BINS),
        dynamic=[FIRST] * 3,
        fails=[Fails(partial(_binned, bins, 70_000, last=bins)) for bins in (50, 70_000)],
    ),
    # One, two and three levels of sums, with runs that cross their blocks; the largest is walked.
    case(
        "sorted_levels",
        index_add,
        *(partial(_skewed_rows, count) for count in (32, 33, 32_768, 32_769, 66_000, 0)),
        dynamic=[(), FIRST, FIRST],
    ),
    sized(
        "scatter_maximum",
        scatter_reduce("amax", False),
        lambda r, n, w: (rand(r, 3), index(r, n, 3), rand(n, 3)),
        *(FIRST, FIRST, FIRST),
    ),
    sized(
        "gather",
        lambda x, i: x.gather(0, i),
        lambda r, n, w: (rand(r, 4), index(r, n, 4)),
        *(FIRST, FIRST),
    ),
    sized(
        "two_sums_by_one_index",
        lambda x, i, v: (x.index_add(0, i, v), x.long().index_add(0, i, v.long())),
        lambda r, n, w: (summable(r), index(r, n), summable(n)),
        *(FIRST, FIRST, FIRST),
    ),
    sized("mask_read", read, lambda r, n, w: (rand(n, w), mask(n, w)), ALL, ALL),
    sized(
        "mask_scalar",
        lambda x, m: setitem(x, m, 0.5),
        lambda r, n, w: (rand(n, w), mask(n)),
        *(ALL, FIRST),
    ),
    sized(
        "mask_values",
        write,
        lambda r, n, w: (rand(r, w), exactly(n, r), rand(n, w)),
        *(ALL, FIRST, ALL),
    ),
    sized(
        "masked_scatter",
        torch.masked_scatter,
        lambda r, n, w: (rand(r), exactly(n, r), rand(n)),
        *(FIRST, FIRST, FIRST),
    ),
    case(
        "values_turn_out_to_broadcast",
        write_points,
        lambda: (rand(9, 8), distinct(9, 4), index(8, 4), rand(4)),
        lambda: (rand(9, 8), distinct(9, 5), index(8, 5), rand(1)),
        dynamic=[(), FIRST, FIRST, FIRST],
    ),
]
