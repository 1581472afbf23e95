"""The indexing that autograd and `vmap` write, and `max_unpool2d`, which is a pool's gradient."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from ..case import case
from ..inputs import rand, summable


def traced(name, function, make, **options):
    """The function is traced once, and then holds the ops that autograd calls."""

    class Traced(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.graph = make_fx(function, tracing_mode="fake")(*make())

        def forward(self, *arguments):
            return self.graph(*arguments)

    return case(name, Traced, make, reference=function, **options)


def for_each_sample(batch, columns, scale):
    """All samples accumulate into one tensor of zeros, which is only broadcast."""
    gradient = torch.func.grad(lambda row: (row.index_select(0, columns) ** 2 * scale).sum())
    return torch.func.vmap(gradient)(batch)


def of_a_replaced_diagonal(x, diagonal):
    return torch.func.grad(lambda x, d: (x.diagonal_scatter(d, 1) ** 2).sum(), (0, 1))(x, diagonal)


CASES = [
    traced(
        "for_each_sample",
        for_each_sample,
        lambda: (summable(3, 5), torch.tensor([4, 1, 4]), summable(3)),
    ),
    traced("of_a_replaced_diagonal", of_a_replaced_diagonal, lambda: (summable(4, 4), summable(3))),
    case(
        "unpool_overlapping_windows",
        lambda maxima, places: functional.max_unpool2d(maxima, places, 3, stride=1),
        lambda: functional.max_pool2d(rand(1, 2, 5, 6), 3, stride=1, return_indices=True),
    ),
]
