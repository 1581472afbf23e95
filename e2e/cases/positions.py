"""Positions that are read from a tensor."""

from torch import tensor

from ..case import Fails, case
from ..inputs import rand


def write_a_row(x, at):
    x[at.item()] = 1.0


def write_through_a_row(x, at):
    x[:, at.item() - 1].mul_(2)


def write_a_window(x, at):
    start = at.item()
    x[start : start + 2] = x[:2] * 2


def fill_a_window(x, at):
    start = at.item()
    x[start : start + 2] = 0.0


def write_through_narrow(x, at):
    x.narrow(0, at.item(), 2).add_(1)


def read_a_window(x, at):
    start = at.item()
    return x[start : start + 2] * 2


def _at(position, rows=5):
    return lambda: (rand(rows, 5), tensor(position))


def _case(name, function, valid, invalid=(), **options):
    fails = [Fails(_at(position)) for position in invalid]
    return case(name, function, *map(_at, valid), fails=fails, **options)


CASES = [
    _case("read_a_row", lambda x, at: x[at.item()] * 2, (3, -2, 0), (5, -6)),
    _case("select", lambda x, at: x.select(-1, at.item()) * 2, (3, -5), (5,)),
    _case("write_a_row", write_a_row, (4, -1), (5,)),
    _case("write_through_a_row", write_through_a_row, (5, -1), (6,)),
    _case("write_a_window", write_a_window, (1, 3, -3), (4, -2, -6)),
    _case("narrow", lambda x, at: x.narrow(1, at, 2) * 2, (3, -2, -5), (4, -1, -6)),
    _case("write_through_narrow", write_through_narrow, (0, -2), (4,)),
    # Where nothing fixes its length, a slice is cut short at the end, as in eager.
    _case("read_a_window", read_a_window, (1, 4, -3, -1, 9)),
    _case("fill_a_window", fill_a_window, (1, 4, -3, -1, 9)),
    case("dynamic_write_a_window", write_a_window, _at(3), _at(7, 9), dynamic=[[0]]),
    case(
        "clipped_row",
        lambda x, at: x[at.item()] * 2,
        *(_at(2), _at(11)),
        bounds="clip",
        reference=lambda x, at: x[at.clamp(0, 4)] * 2,
    ),
]
