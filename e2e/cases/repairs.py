"""Ops that torch-mlir or IREE get wrong, or lack, in the spellings that the importers leave."""

import torch
import torch.nn.functional as F
from torch import arange, nan, ones, randn, tensor

from ..case import Fails, case
from ..inputs import distinct, index, mask, rand


def write_diagonal(x, values):
    x.diagonal().copy_(values)
    return x + 1


def write_layers(cache, positions, keys):
    for layer in range(2):
        cache[layer, 0][:, positions] = keys + layer
        cache[layer, 1][:, positions] = keys
        keys = cache[layer, 0][:, :2] * 2 + cache[layer, 1].amax(1, keepdim=True)
    return keys


def attend(q, k, allowed):
    grouped = F.scaled_dot_product_attention(q, k, k, attn_mask=allowed, enable_gqa=True)
    return (
        F.scaled_dot_product_attention(q, q, q),
        grouped,
        F.scaled_dot_product_attention(k, k, k, is_causal=True),
    )


def divide_floats(x, y):
    return x // y, x % y, x.fmod(y), x // 0.1, x % -2.5


def with_nans(*shape):
    return randn(shape).masked_fill(mask(*shape) & mask(*shape) & mask(*shape), nan).round()


CASES = [
    case(
        "put_into_zeros",
        lambda i, v: torch.zeros(8).index_put((i,), v),
        lambda: (distinct(8, 3), rand(3)),
    ),
    case("mask_of_a_filled_tensor", lambda x: x[torch.zeros(4) == 0], lambda: (rand(4),)),
    case("float16_sum", lambda x, i: x[i].sum(), lambda: (ones(4096).half(), arange(4096))),
    case(
        "sum_of_bytes",
        lambda x, i: x[i].to(torch.uint8).sum(),
        lambda: (tensor([200.0, 201.0]), arange(2)),
    ),
    case("roll_past_the_size", lambda x: x.roll(6, 0), lambda: (arange(4.0),)),
    case(
        "power_of_any_base",
        lambda x, y: (x[:, None] ** y, x**4.0, x**1.5, 2**y, (-2.0) ** y),
        lambda: (
            tensor([-7.25, -1, -0.0, 0, 0.5, 1, 3, -torch.inf, torch.inf, nan]),
            tensor([-3, -0.5, 0, 1, 2, 2.5, -torch.inf, torch.inf, nan]),
        ),
        tolerance=1e-5,
    ),
    case("mask_larger_than_its_input", torch.masked_select, lambda: (randn(3), randn(9, 3) > -1)),
    case("clamp_of_nan", lambda x, i: x[i].clamp(0, 1), lambda: (tensor([nan, 2.0]), arange(2))),
    case(
        "mask_against_a_negative_number",
        lambda x, m: x.masked_fill(m >= -2, 7.0),
        lambda: (ones(2), tensor([True, False])),
    ),
    case(
        "place_of_a_nan_maximum", lambda x: x.max(1).indices, lambda: (tensor([[1.0, nan, 3.0]]),)
    ),
    case(
        "float16_by_a_large_number",
        lambda x, i: x[i] * 65536.0,
        lambda: (tensor([0.001]).half(), tensor([0])),
    ),
    case(
        "float_division", divide_floats, lambda: (torch.cat([ones(1), randn(99) * 1e4]), randn(100))
    ),
    case("stable_argsort", lambda x: x.argsort(stable=True), lambda: (rand(6, 5),)),
    case("where_with_one_argument", lambda m: torch.where(m), lambda: (mask(3, 4),)),
    case("write_diagonal", write_diagonal, lambda: (randn(4, 4), randn(4))),
    case(
        "bytes_times_a_number",
        lambda x, i: x[i] * 2,
        lambda: (tensor([3, 200], dtype=torch.uint8), tensor([1, 0])),
    ),
    case(
        "shifts_and_powers",
        lambda a, n: (a << n, a >> n, a**3),
        lambda: (index(2**20, 9) - 2**19, index(70, 9)),
    ),
    case(
        "cache_of_all_layers",
        write_layers,
        lambda: (randn(2, 2, 3, 8, 4), distinct(8, 2), randn(3, 2, 4)),
    ),
    case(
        "attention",
        attend,
        lambda: (randn(1, 4, 16, 64), randn(1, 2, 9, 64), mask(16, 9) & (arange(16) > 0)[:, None]),
        tolerance=1e-4,
    ),
    case(
        "losses",
        lambda x, y, w: (
            F.cross_entropy(x, y, w, ignore_index=2),
            F.nll_loss(x, y, reduction="none"),
        ),
        lambda: (randn(40, 30), index(30, 40), torch.rand(30)),
        tolerance=1e-5,
    ),
    case(
        "median_mode_and_running_extremes",
        lambda x, n: (x.median(1)[0], x.nanmedian(), *n.mode(0), *x.cummax(1), *n.cummin(0)),
        lambda: (with_nans(9, 13) + 0.5, index(4, 11, 5)),
    ),
    case(
        "grid_sample",
        lambda x, grid: F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        lambda: (randn(2, 3, 9, 7), randn(2, 5, 6, 2)),
        tolerance=1e-4,
    ),
    case(
        "row_at_an_item",
        lambda x, i: x.select(0, i.item()) * 2,
        lambda: (randn(6, 5), tensor(1)),
        fails=[Fails(lambda: (randn(6, 5), tensor(10**8)))],
    ),
]
