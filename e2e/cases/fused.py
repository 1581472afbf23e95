"""Reads, searches and reductions that share a kernel with the work round them."""

import torch
from torch import randn
from torch.nn.functional import embedding_bag

from ..case import Fails, case
from ..inputs import index, spoiled, summable


def bilinear(table, points):
    low = points.floor()
    part, cell, total = points - low, low.long(), 0
    for dy in (0, 1):
        for dx in (0, 1):
            weight = (part[:, 0] if dy else 1 - part[:, 0]) * (part[:, 1] if dx else 1 - part[:, 1])
            total = total + table[cell[:, 0] + dy, cell[:, 1] + dx] * weight[:, None]
    return total


def interpolate(knots, values, x):
    above = torch.searchsorted(knots, x).clamp(1, knots.shape[1] - 1)
    return values.gather(1, above) * (x - knots.gather(1, above - 1))


def scores(x, source, target):
    return (x[source] * x[target]).sum(-1) + 1


def edges(width, count=300, bad=0):
    return lambda: (summable(50, width), index(50, count), index(50, count) + bad)


def of_many_tables(i, *tables):
    return sum(table[i] * number for number, table in enumerate(tables))


def columns(x, i, j):
    picked = x[:, i, j]
    x[:, :, j] = x[:, :, i] + 1
    return picked


def with_columns(rows, bad=0):
    return lambda: (randn(rows, 9, 9), index(9, 7) - 9, torch.randperm(9)[:7] + bad)


def along_each_dimension(x):
    return x.sum(0), x.amax(1), x.sum((0, 2)), x.mean(2), x.transpose(0, 2).amin(2), x - x.amax(0)


def awkward_rows(length):
    x = randn(8, length) * 20
    x[1] += 1e4
    x[2, :-3] = x[3] = x[4] = -torch.inf
    x[4, 9] = x[5, 7] = torch.nan
    x[6, 5] = x[6, 40] = torch.inf
    return x


def splat(image, y, x, colour):
    for dy in (0, 1):
        for dx in (0, 1):
            image.index_put_((y + dy, x + dx), colour * (dy + 1), accumulate=True)


def levels(tables, slots, weights):
    parts = zip(tables, slots, weights)
    return torch.cat([(table[slot] * weight).sum(1) for table, slot, weight in parts], 1)


def of_levels(width, bad=None):
    def make():
        slots = index(30, 3, 70, width)
        return summable(3, 30, 2), spoiled(slots, bad) if bad else slots, summable(3, 70, width, 1)

    return make


def stacked_bags(ids, offsets, first, second):
    bags = [embedding_bag(own, x, offsets, mode="sum") for own, x in zip(ids, [first, second] * 3)]
    early = embedding_bag(ids[0], second, offsets, mode="sum")
    second[ids[1, :1]] = 1.0
    return torch.stack(bags, 1), torch.cat([early, embedding_bag(ids[0], second, offsets)])


def of_bags(bad=None):
    def make():
        ids, offsets = index(30, 5, 90), torch.tensor([0, 0, 3, 70, 71])
        return spoiled(ids, bad) if bad else ids, offsets, summable(30, 8), summable(30, 8)

    return make


def rotate_and_write(cache, positions, keys):
    cache[:, positions] = keys + torch.cat([-keys[..., 3:], keys[..., :2], cache[:, :2, :1]], -1)


CASES = [
    *(
        case(f"levels_of_{n}", levels, of_levels(n), fails=[Fails(of_levels(n, bad=30))])
        for n in (4, 20)
    ),
    case(
        "part_of_a_short_row",
        lambda x, i: x[i][:, :2].sum(1),
        lambda: (summable(9), index(9, 5, 3)),
        fails=[Fails(lambda: (summable(9), index(9, 5, 3) + torch.tensor([0, 0, 9])))],
    ),
    case("stacked_bags", stacked_bags, of_bags(), fails=[Fails(of_bags(bad=30))], tolerance=1e-6),
    case(
        "rotated_keys",
        rotate_and_write,
        lambda: (summable(3, 9, 8), torch.tensor([1, 0]), summable(3, 2, 8)),
    ),
    case(
        "bilinear",
        bilinear,
        lambda: (randn(9, 8, 2), torch.rand(500, 2) * 7),
        fails=[Fails(lambda: (randn(9, 8, 2), torch.rand(500, 2) * 8))],
        tolerance=1e-5,
    ),
    *(
        case(f"rows_of_{width}", scores, edges(width), fails=[Fails(edges(width, bad=9))])
        for width in (3, 37, 128, 1500)
    ),
    case(
        "splat",
        splat,
        lambda: (summable(9, 8, 3), index(8, 200), index(7, 200), summable(200, 3)),
        fails=[
            Fails(lambda: (summable(9, 8, 3), index(8, 200) + 9, index(7, 200), summable(200, 3)))
        ],
    ),
    case(
        "search",
        interpolate,
        lambda: (torch.rand(7, 33).cumsum(1), randn(7, 33), torch.rand(7, 50) * 18),
        tolerance=1e-6,
    ),
    case("more_tables_than_bindings", of_many_tables, lambda: (index(9, 20), *summable(20, 9, 4))),
    case("columns", columns, with_columns(7), fails=[Fails(with_columns(7, bad=9))]),
    case("dynamic_columns", columns, *map(with_columns, [6, 2, 3001]), dynamic=[(0,)]),
    case("each_dimension", along_each_dimension, lambda: (summable(70, 33, 64),)),
    case("long_columns", lambda x: (x.sum(0), x.amax(0)), lambda: (summable(9000, 12),)),
    case("wide_integers", lambda x: (x.sum(1), x.amin()), lambda: (index(2**50, 5, 700) - 2**49,)),
    case(
        "label_scores",
        lambda x, y: x.gather(-1, y[:, None])[:, 0] - x.logsumexp(-1),
        lambda: (randn(6, 5003) * 30, index(5003, 6)),
        tolerance=1e-4,
    ),
    case(
        "long_softmax",
        lambda x: (x.logsumexp(1), x.softmax(1) * 100, x.log_softmax(1), x[0].logsumexp(0)),
        lambda: (awkward_rows(4100),),
        tolerance=1e-4,
    ),
    case(
        "short_softmax",
        lambda x: (x.logsumexp(1), x.softmax(1), x.log_softmax(1)),
        lambda: (awkward_rows(50),),
        tolerance=1e-4,
    ),
    case(
        "dynamic_rows",
        scores,
        edges(5, 9),
        edges(130, 2),
        edges(40_000, 3),
        dynamic=[(1,), (0,), (0,)],
    ),
    case(
        "dynamic_statistics",
        lambda x: (x.softmax(1) * 100, x.var(0), x.sum()),
        *(lambda shape=shape: (randn(shape),) for shape in [(4, 9), (3, 30_000), (9000, 2)]),
        dynamic=[(0, 1)],
        tolerance=1e-3,
    ),
]
