"""Several ops that share a launch, a sort, a scan or a check."""

import torch

from ..case import Fails, case
from ..inputs import distinct, index, mask, rand, spoiled, summable, zipf
from .ordering import awkward


def write_layers(at, new, *caches):
    for layer, cache in enumerate(caches):
        cache[:, at] = new[layer]


def _layers(count, at, batch=2):
    caches = (rand(batch, 20, 8, dtype=torch.bfloat16) for _ in range(count))
    return at, rand(count, batch, len(at), 8, dtype=torch.bfloat16), *caches


def write_what_was_written(at, new, first, second):
    first[:, at] = new[0]
    second[:, at] = first[:, at.flip(0)]


def mean_and_maximum(messages, target):
    at, empty = target[:, None].expand_as(messages), messages.new_zeros(300, messages.shape[1])
    return [empty.scatter_reduce(0, at, messages, r, include_self=False) for r in ("mean", "amax")]


def edge_softmax(score, target):
    at, empty = target[:, None].expand_as(score), score.new_zeros(20_000, score.shape[1])
    weight = (score - empty.scatter_reduce(0, at, score, "amax", include_self=False)[target]).exp()
    return weight / empty.scatter_add(0, at, weight)[target]


def float_extremes(x, i, v):
    return [x.scatter_reduce(0, i, v, reduce) + 0 for reduce in ("amax", "amin")]


def gather_into_a_sum(x, source, target):
    return torch.zeros_like(x).index_add(0, target, x[source] * 2)


def _edges(nodes, edges):
    return summable(nodes, 40), index(nodes, edges), zipf(nodes, edges)


def _bad_edge(place):
    arguments = _edges(200, 9000)
    spoiled(arguments[place], 200)
    return arguments


def sums_of_corners(corners, normals):
    total = normals.new_zeros(30_000, 3)
    for corner in range(3):
        total = total.index_add(0, corners[:, corner], normals)
    return total


def sparse_product(rows, columns, entries, x):
    return torch.zeros_like(x).index_add(0, rows, entries * x[columns])


def _sparse(used):
    rows = index(used, 70_001).sort().values * (20_000 // used)
    return rows, index(20_000, 70_001), summable(70_001), summable(20_000)


def one_mask(boxes, scores, labels, keep):
    return boxes[keep], scores[keep], labels[keep], boxes[~keep]


def one_index_for_two_sizes(large, small, i):
    return large[i], small[i]


CASES = [
    case(
        "one_position_in_all_layers",
        write_layers,
        lambda: _layers(11, torch.tensor([-3])),
        fails=[Fails(lambda: _layers(11, torch.tensor([20])))],
    ),
    case(
        "positions_in_all_layers",
        write_layers,
        lambda: _layers(3, distinct(20, 5)),
        fails=[Fails(lambda: _layers(3, spoiled(distinct(20, 5), 20)))],
    ),
    case("write_what_was_written", write_what_was_written, lambda: _layers(2, distinct(20, 5))),
    case(
        "mean_and_maximum",
        mean_and_maximum,
        lambda: (summable(110_000, 40), zipf(290, 110_000)),
        tolerance=1e-6,
    ),
    case(
        "edge_softmax",
        edge_softmax,
        lambda: (rand(30_000, 4), zipf(20_000, 30_000)),
        tolerance=2e-4,
    ),
    case(
        "float_extremes",
        float_extremes,
        lambda: (awkward(30_000) + 0, index(30_000, 50_000), awkward(50_000) + 0),
    ),
    case(
        "gather_into_a_sum",
        gather_into_a_sum,
        lambda: _edges(200, 9000),
        fails=[Fails(lambda place=place: _bad_edge(place)) for place in (1, 2)],
    ),
    case(
        "sums_of_corners", sums_of_corners, lambda: (index(30_000, 20_001, 3), summable(20_001, 3))
    ),
    case("sorted_short_runs", sparse_product, lambda: _sparse(10_000)),
    case("sorted_long_runs", sparse_product, lambda: _sparse(25)),
    case("one_mask", one_mask, lambda: (rand(9001, 4), rand(9001), index(80, 9001), mask(9001))),
    case(
        "one_index_for_two_sizes",
        one_index_for_two_sizes,
        lambda: (rand(9, 4), rand(5, 4), index(5, 6)),
        fails=[Fails(lambda: (rand(9, 4), rand(5, 4), spoiled(index(5, 6), 7)), words=("7", "5"))],
    ),
    case(
        "dynamic_layers",
        write_layers,
        *(lambda n=n: _layers(3, distinct(20, 2), n) for n in (4, 7)),
        dynamic=[(), (1,), (0,), (0,), (0,)],
    ),
    case(
        "dynamic_counts",
        lambda truth, guess: torch.bincount(truth * 21 + guess, minlength=441),
        *(lambda n=n: (zipf(21, n), index(21, n).sort().values) for n in (70_001, 5)),
        dynamic=[(0,)] * 2,
    ),
    case(
        "dynamic_gather_into_a_sum",
        gather_into_a_sum,
        *(lambda sizes=sizes: _edges(*sizes) for sizes in [(200, 9000), (9000, 200), (5, 3)]),
        dynamic=[(0,)] * 3,
    ),
]
