"""Shapes that reach each way of reducing: a private table, atomics, and sorted segments."""

import torch

from ..case import case
from ..inputs import factors, index, rand, summable, zipf
from .common import accumulate, index_add, index_reduce


def all_equal(size, count):
    return torch.full((count,), size // 2)


def _case(
    name, function, shape, count, dtype=torch.float32, pick=index, values=summable, **options
):
    def make():
        updates = values(count, *shape[1:], dtype=dtype)
        return values(*shape, dtype=dtype), pick(shape[0], count), updates

    return case(name, function, make, **options)


def weighted_combine(x, i, v, weights):
    x.index_add_(0, i, v * weights[:, None])
    return x * 2


CASES = [
    _case("table_histogram", accumulate, [1024], 300_001),
    _case("table_one_window", accumulate, [4096], 70_000, torch.int32),
    _case("table_three_windows", accumulate, [8195], 70_000, pick=zipf),
    _case("table_of_rows", index_add, [100, 5], 30_000, pick=zipf),
    _case("table_all_equal", accumulate, [16], 100_000, pick=all_equal),
    _case("table_float16", accumulate, [500], 70_000, torch.float16),
    _case("table_maximum", index_reduce("amax"), [300], 70_000, torch.int32, values=rand),
    _case("atomic_float32", accumulate, [50_000], 120_000),
    _case("atomic_int32_rows", index_add, [9000, 3], 50_000, torch.int32, zipf),
    # Some groups sample a destination twice, and the others do not.
    _case("atomic_spread", accumulate, [60_000], 30_000, torch.int32),
    _case("atomic_all_equal", accumulate, [20_000], 30_000, pick=all_equal),
    _case("atomic_minimum", index_reduce("amin"), [50_000], 40_000, torch.int32, zipf, rand),
    _case("sorted_few_indices", index_add, [300, 1100], 1000),
    _case("sorted_1024_indices", index_add, [128, 264], 1024, torch.float16),
    _case("sorted_1025_indices", index_add, [128, 33], 1025, torch.bfloat16),
    _case("sorted_zipf", accumulate, [5000, 48], 41_000, pick=zipf),
    _case("sorted_all_equal", accumulate, [300, 40], 41_000, pick=all_equal),
    _case("sorted_int8", accumulate, [70_001], 45_000, torch.int8, zipf),
    _case("sorted_int64", accumulate, [20_000, 2], 45_000, torch.int64),
    _case("sorted_product", index_reduce("prod"), [6000, 3], 45_000, values=factors),
    _case("sorted_maximum", index_reduce("amax"), [6000, 36], 45_000, pick=zipf, values=rand),
    # Enough vectors for a thread to walk each block.
    _case("walked_zipf", accumulate, [5000, 132], 66_001, torch.float16, zipf),
    _case("walked_all_equal", accumulate, [300, 65], 66_000, pick=all_equal),
    _case("walked_distinct", index_reduce("amin"), [40_000, 67], 32_000, values=rand),
    # Sums of about 20 terms of size 1, each rounded at 2^-24 of a partial sum.
    _case("inexact_float32", index_add, [500, 128], 10_000, values=rand, tolerance=1e-5),
    case(
        "sorted_fused",
        weighted_combine,
        lambda: (summable(512, 320), index(512, 4096), summable(4096, 320), index(4, 4096).float()),
    ),
    case(
        "sorted_inner_dimension",
        lambda x, i, v: x.index_add_(1, i, v),
        lambda: (summable(3, 200, 40).half(), zipf(200, 3000), summable(3, 3000, 40).half()),
    ),
]
