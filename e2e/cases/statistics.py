"""Variances beside our kernels. torch-mlir sums them in float64, which is later narrowed."""

import torch.nn.functional as F

from ..case import case
from ..inputs import index, summable

CASES = [
    case(name, function, lambda: (summable(64, 768) / 7, index(64, 40)), tolerance=1e-4)
    for name, function in {
        "layer_norm": lambda x, _: F.layer_norm(x, (768,)),
        "divided_by_variance": lambda x, _: x / x.var(-1, keepdim=True),
        "deviation_in_a_gather": lambda x, i: (x / x.std(-1, keepdim=True))[i],
    }.items()
]
