"""Bags of embeddings with their gradients, segments, and `max_norm`."""

import torch
from torch.nn import functional

from ..case import Fails, case
from ..inputs import index, rand, spoiled, summable, zipf
from .gradients import traced
from .ordering import awkward, unequal


def bag(mode, **options):
    def look_up(table, ids, offsets=None, weights=None):
        return functional.embedding_bag(
            ids, table, offsets, mode=mode, per_sample_weights=weights, **options
        )

    return look_up


def offsets(bags, count):
    """Bags of all lengths, some empty, and one with a third of the ids."""
    return torch.cat([torch.zeros(2).long(), index(count * 2 // 3, bags - 2).sort().values])


def _bags(table=summable, rows=500, width=64, bags=700, count=21_000):
    return lambda: (table(rows, width), zipf(rows, count), offsets(bags, count))


def _weighted():
    return summable(7, 3), torch.tensor([6, 0, 3, 3, 1, 5]), torch.tensor([0, 2, 2, 5]), summable(6)


def _spoiled(place, value):
    def make():
        arguments = _weighted()
        spoiled(arguments[place], value)
        return arguments

    return make


def _gradient(name, mode, make, **options):
    def backward(table, ids, starts, upstream, *weights):
        leaves = [x.detach().requires_grad_() for x in (table, *weights)]
        with torch.enable_grad():
            found = bag(mode, **options)(leaves[0], ids, starts, *leaves[1:])
            return torch.autograd.grad(found, leaves, upstream)

    return traced(name, backward, make, tolerance=1e-5)


def segments(reduce, **options):
    return lambda x, lengths: torch.segment_reduce(x, reduce, lengths=lengths, **options)


def _lengths(count, total):
    return offsets(count, total).diff(append=torch.tensor([total]))


def renormed(table, ids):
    return functional.embedding(ids, table, max_norm=2.5)


CASES = [
    case("sum", bag("sum"), _bags()),
    case("sum_of_odd_width", bag("sum", padding_idx=-500), _bags(width=5)),
    case("sum_of_blocks_and_rest", bag("sum"), _bags(width=203, bags=70, count=2100)),
    case("mean", bag("mean", padding_idx=1), _bags(width=24), tolerance=1e-6),
    case("mean_bfloat16", bag("mean"), _bags(lambda *s: summable(*s).bfloat16()), tolerance=1e-2),
    case("max", bag("max", padding_idx=2), _bags(lambda *s: awkward(*s) + 0, width=12)),
    case("rows_of_ids", bag("sum"), lambda: (summable(90, 16), index(90, 300, 7))),
    case(
        "last_offset",
        bag("mean", include_last_offset=True),
        lambda: (rand(9, 4), index(9, 8), torch.tensor([0, 3, 3, 8])),
        tolerance=1e-6,
    ),
    case(
        "weighted",
        bag("sum"),
        _weighted,
        fails=[
            Fails(_spoiled(1, 7), IndexError, ("7",)),
            Fails(_spoiled(2, 9), RuntimeError, ("offsets",)),
            Fails(_spoiled(2, 1), RuntimeError, ("offsets",)),
        ],
    ),
    _gradient(
        "gradient_of_sum",
        "sum",
        lambda: (*_bags(width=8, count=9000)(), summable(700, 8), summable(9000)),
        padding_idx=3,
    ),
    _gradient("gradient_of_mean", "mean", lambda: (*_bags(rand, 9, 4, 6, 30)(), rand(6, 4))),
    _gradient("gradient_of_max", "max", lambda: (*_bags(unequal, 9, 4, 6, 30)(), rand(6, 4))),
    case("segment_sum", segments("sum"), lambda: (summable(90_000), _lengths(300, 90_000))),
    case("segment_max", segments("max"), lambda: (rand(9000, 3, 4), _lengths(70, 9000))),
    case(
        "segment_mean",
        segments("mean", axis=1, initial=2),
        lambda: (summable(2, 40, 3), torch.stack([_lengths(5, 40), _lengths(5, 40)])),
        fails=[Fails(lambda: (summable(2, 40, 3), index(7, 2, 5)), RuntimeError, ("add up",))],
        tolerance=1e-6,
    ),
    case(
        "segment_offsets",
        lambda x, bounds: torch.segment_reduce(x, "min", offsets=bounds),
        lambda: (rand(100, 2), offsets(9, 100)),
    ),
    case("max_norm", renormed, lambda: (rand(3000, 8), index(3000, 40, 50)), tolerance=1e-6),
    case(
        "dynamic_sum",
        bag("sum"),
        *(_bags(summable, 30, 8, bags, count) for bags, count in [(5, 20), (40, 9000), (3, 2)]),
        dynamic=[(), (0,), (0,)],
    ),
    case(
        "dynamic_width",
        bag("sum"),
        *(_bags(summable, 30, width, 5, 40) for width in (139, 64, 3)),
        dynamic=[(0, 1), (), ()],
    ),
]
