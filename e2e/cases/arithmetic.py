"""Arithmetic on indices is exact, far past the 24 bits of a float."""

import torch

from ..case import case
from ..inputs import distinct, index, rand, signed
from .common import write


def divisions(a, b):
    return a // b, a % b, a.div(b, rounding_mode="trunc"), a.fmod(b)


def _operands(dtype):
    def make():
        divisors = rand(3000, dtype=dtype) >> index(torch.iinfo(dtype).bits - 2, 3000).to(dtype)
        return rand(3000, dtype=dtype), divisors.masked_fill(divisors.abs() <= 1, -7)

    return make


CASES = [
    case("int64_by_tensor", divisions, _operands(torch.int64)),
    case("int32_by_tensor", divisions, _operands(torch.int32)),
    case(
        "int64_by_number",
        lambda a: (a // 7, a % 7, a // -16, a % (2**40 + 1)),
        lambda: (rand(3000, dtype=torch.int64),),
    ),
    case(
        "flat_index_to_coordinates",
        lambda x, flat: x[flat // 301, flat % 301],
        lambda: (rand(200, 301), signed(200 * 301, 20_000)),
    ),
    case(
        "ring_buffer",
        lambda x, steps, v: write(x, steps % 100, v),
        lambda: (rand(100, 64), distinct(100, 30) + 2**40, rand(30, 64)),
    ),
    case(
        "roll",
        lambda x, i: (x[i.roll(3)], x.roll((-1, 5), (0, 1))),
        lambda: (rand(50, 301), index(50, 1000)),
    ),
    case(
        "dynamic_roll_back",
        lambda x: x.roll(-4, 1),
        *(lambda n=n: (rand(2, n),) for n in (6, 9, 3)),
        dynamic=[(1,)],
    ),
]
