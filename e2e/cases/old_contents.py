"""Writes in place whose target, or its old contents, something else needs too."""

import torch

from ..case import Fails, case
from ..inputs import distinct, mask, rand, summable


def _arguments():
    return summable(300, 64), summable(300, 64), distinct(300, 200), summable(200, 64)


def reduced_before(x, y, i, v):
    total = x.sum(0)
    x[i] = v
    return total, x.sum(0)


def cloned_before(x, y, i, v):
    old = x.clone()
    x[i] = v
    return old, old[i] + 1, x - old


def values_are_a_view(x, y, i, v):
    x[i] = x[100:].clone()


def values_are_a_view_of_a_result(x, y, i, v):
    x[i] = v
    x[i] = x[100:].clone()


def shifted(x, y, i, v):
    x[1:] = x[:-1].clone()
    y[:, 1:] = y[:, :-1] + 1


def swapped(x, y, i, v):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    x[i] = v


def in_place_and_not(x, y, i, v):
    other = x.index_add(0, i, v)
    x[i] = -v
    return other, x.index_fill(0, i, 3.0)


def written_then_scaled(x, y, i, v):
    x[i] = v
    x.mul_(2)
    x[i[:5]] = y[:5]


def layers(x, y, i, v):
    stack, seen = x.view(3, 100, 64), []
    for layer in range(3):
        stack[layer, i[i < 100]] = float(layer)
        seen.append(stack[layer].sum(0))
    return seen


def two_sums_into_equal_zeros(x, y, i, v):
    return torch.zeros_like(x).index_add_(0, i, v), torch.zeros_like(x).index_add_(0, i, 2 * v)


def joined_at_an_odd_offset(x, y, i, v):
    return torch.cat([y[0, :3], x[i].flatten(), y[1, :1]]), x.flatten()[3:-1].view(-1, 4)[i]


def masked_by_itself(x, y, i, v):
    x[x < 0] = 0
    y[y.flip(0) > 0] = -1.0


def copied_from_a_later_argument(x, y, i, v):
    x.copy_(y)


def filled_whole_and_in_part(x, y, i, v):
    x.zero_()
    y[3:5] = v[:2]


def _ignores_its_index(x, i):
    return torch.ones(5, 4)[i], x[:1].expand(5, 4)[i]


_FUNCTIONS = [
    reduced_before,
    cloned_before,
    values_are_a_view,
    values_are_a_view_of_a_result,
    in_place_and_not,
    written_then_scaled,
    layers,
    two_sums_into_equal_zeros,
    joined_at_an_odd_offset,
    masked_by_itself,
    copied_from_a_later_argument,
    filled_whole_and_in_part,
    swapped,
    shifted,
]
CASES = [
    *(case(function.__name__, function, _arguments) for function in _FUNCTIONS),
    case(
        "index_made_of_a_comparison",
        lambda x, m: x[m.long()],
        lambda: (rand(2), mask(3000)),
    ),
    case(
        "empty_view_of_a_dynamic_size",
        lambda x, i: x[i].view(0, x.shape[1]),
        lambda: (rand(4, 6), torch.zeros(1, 0, dtype=torch.int64)),
        dynamic=[(1,)],
    ),
    case("constant_index", lambda x: x[[0], x[0] > 0], lambda: (torch.ones(3, 5),)),
    case(
        "uniform_source_still_checks",
        _ignores_its_index,
        lambda: (rand(5, 4), torch.tensor([4, 0])),
        fails=[Fails(lambda: (rand(5, 4), torch.tensor([5, 0])), words=("index 5",))],
    ),
    case(
        "dimension_of_one_still_checks",
        lambda x, i: x.unsqueeze(1)[:, i],
        lambda: (rand(6), torch.tensor([0, -1])),
        fails=[Fails(lambda: (rand(6), torch.tensor([0, 1])), words=("index 1",))],
    ),
]
