"""Ops beside indexing that torch-mlir or IREE get wrong, and that we go round."""

import torch
import torch.nn.functional as F
from torch import tensor

from ..case import case
from ..inputs import rand, spoiled, summable

NAN, INF = float("nan"), float("inf")


def mask_of_a_tensor_that_was_just_filled(x):
    x.zero_()
    x[x >= 0] = 6


def checked(x):
    torch._check_tensor_all(x.abs().sum() > 0)
    return x + 1


def uniform_bytes(x, y):
    x[1:] = 188
    y.copy_(tensor([130, 0, 7], dtype=torch.uint8))
    made = torch.zeros(2, dtype=torch.uint8), tensor([200, 1], dtype=torch.uint8)
    return torch.zeros_like(x), x.new_ones(3), x.new_full([2], 200), *made


def _vector():
    return (summable(4),)


def _close(name, function, make):
    return case(name, function, make, tolerance=1e-4)


CASES = [
    case("mask_of_a_filled_tensor", mask_of_a_tensor_that_was_just_filled, _vector),
    case(
        "masks_of_constants",
        lambda x: (
            *(x[torch.zeros(4) > 2], x[torch.zeros(4) == 0], x[torch.ones_like(x).long() < 1.5]),
            *(x[tensor([0.5, 2, -1, 0]) >= 0], x * tensor([1.0, 2.0, 3.0])[-1]),
        ),
        _vector,
    ),
    case(
        "python_floats_round_to_nearest",
        lambda x: (x > 0.1, x == -0.3, x[x <= 0.1], x * 0.1, x.masked_fill(x < 0, 0.1)),
        lambda: (tensor([0.1, -0.3, 7.0, 0.2]),),
    ),
    case("nan_is_not_itself", lambda x: x == x, lambda: (spoiled(rand(4), NAN),)),
    case(
        "bools_compared",
        lambda m: (m >= -2, m == 2, m < 0.5, m > m.flip(0), m < m.long() - 1),
        lambda: (tensor([True, False]),),
    ),
    case("negative_floats_as_bytes", lambda x: x.byte(), lambda: (tensor([-78.5, -1, 3.9]),)),
    case(
        "uniform_bytes",
        uniform_bytes,
        lambda: (tensor([1, 2, 255]).byte(), tensor([3, 4, 5]).byte()),
    ),
    case("check_of_a_tensor", checked, _vector),
    case(
        "product_over_nothing",
        lambda x, y, z: (x @ y, torch.addmm(z, x, y, beta=2), x[None] @ y[None]),
        lambda: (rand(5, 0), rand(0, 3), rand(5, 3)),
    ),
    _close(
        "avg_pool3d",
        lambda x: (
            F.avg_pool3d(x, 2),
            F.avg_pool3d(x, (2, 3, 3), 2, 1, ceil_mode=True, count_include_pad=False),
        ),
        lambda: (rand(2, 3, 3, 4, 6),),
    ),
    _close(
        "logcumsumexp",
        lambda x: x.logcumsumexp(0),
        lambda: (spoiled(rand(11, 3) * 300, -INF, 0),),
    ),
    case(
        "nearest_exact",
        lambda x: F.interpolate(x, size=(7, 3), mode="nearest-exact"),
        lambda: (rand(1, 2, 4, 5),),
    ),
    _close(
        "along_a_dimension_of_a_scalar",
        lambda x: (
            *(x.softmax(0), x.log_softmax(-1), x.std(0, correction=0), x.prod(0), x.cumprod(0)),
            *(*torch.var_mean(x, -1, correction=0), *x.min(0), x.any(0), x.all(-1)),
        ),
        lambda: (tensor(2.5),),
    ),
    _close("tan_near_a_pole", torch.tan, lambda: (tensor([1.5706, -4.7122, 7.854, 0.3, -3.0]),)),
    _close(
        "product_with_idle_threads",
        lambda x, y: x @ y * 2,
        lambda: (summable(16, 3, 8), summable(16, 8, 6)),
    ),
    _close(
        "spatial_cross_entropy",
        lambda x, p: F.cross_entropy(x, p.abs()),
        lambda: (rand(2, 3, 1, 2, 3), rand(2, 3, 1, 2, 3)),
    ),
    _close("softmax_of_a_middle_dimension", lambda x: x.softmax(2), lambda: (rand(2, 3, 4, 5),)),
    _close(
        "attention_scores_of_small_heads",
        lambda q, k: q.float() @ k.float().transpose(-1, -2),
        lambda: (rand(1, 4, 1, 8).half(), rand(1, 4, 16, 8).half()),
    ),
]
