"""Reductions beside our kernels. torch-mlir sums variances in float64, which is later narrowed."""

import torch
import torch.nn.functional as F

from ..case import case
from ..inputs import index, summable


def read_in_two_directions(x):
    total, top, products = x.sum(1), x.amax(1, keepdim=True), x @ (x * 2).t()
    return total[:, None] - total, top @ top.unsqueeze(1) + 1, products + products.t().relu()


def long_sums(x):
    """Term after term, each would be off in the third digit."""
    return x.sum(), x.mean(), x.var(), x.std(), x[3:].view(2, -1, 5).mean((0, 1))


def long_rows(logits):
    """One row has a NaN in its last, partial block. Another starts with whole blocks of -inf."""
    logits = logits.clone()
    logits[0, -1], logits[1, :5000] = torch.nan, -torch.inf
    return logits.softmax(1) * 1e4, logits.log_softmax(1), *logits.max(1), logits.amin(1)


def normalized(x):
    return x.softmax(1) * 1e3, F.layer_norm(x, x.shape[1:]), x.amax(1), x.sum(1)


def long_counts(labels):
    small = labels.byte()
    return labels.max(), (labels == 7).sum(1), (labels < 0).any(), small.sum(), small[:, :9].sum(1)


CASES = [
    case("long_rows", long_rows, lambda: (torch.randn(3, 50257),), tolerance=1e-4),
    case("long_counts", long_counts, lambda: (index(1000, 2, 70_001),)),
    case("float16_rows", normalized, lambda: (torch.randn(5, 4099).half(),), tolerance=1e-2),
    case("bfloat16_rows", normalized, lambda: (torch.randn(5, 4096).bfloat16(),), tolerance=2e-2),
    *(
        case(name, function, lambda: (summable(64, 768) / 7, index(64, 40)), tolerance=1e-4)
        for name, function in {
            "layer_norm": lambda x, _: F.layer_norm(x, (768,)),
            "divided_by_variance": lambda x, _: x / x.var(-1, keepdim=True),
            "deviation_in_a_gather": lambda x, i: (x / x.std(-1, keepdim=True))[i],
        }.items()
    ),
    case("read_in_two_directions", read_in_two_directions, lambda: (summable(70, 5),)),
    case(
        "dynamic_read_in_two_directions",
        read_in_two_directions,
        *(lambda n=n: (summable(n, 5),) for n in (9, 70)),
        dynamic=[(0,)],
    ),
    case("long_sums", long_sums, lambda: (torch.rand(2_000_003).round() + 0.3,), tolerance=1e-4),
]
