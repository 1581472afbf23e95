"""Float8 caches: reads and writes by index, and conversions to the bit."""

import torch

from ..case import Fails, case
from ..inputs import distinct, index, rand

DTYPES = {"e4m3fn": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def put(cache, slots, keys):
    cache[slots] = keys.to(cache.dtype)
    return cache.float()


def read_and_fill(cache, slots):
    picked = cache[slots], cache.index_select(0, slots).half() * 2
    cache[1, 2:] = -1.5
    return *picked, torch.cat([cache[:2], torch.zeros_like(cache[:1])]).t()


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 8, 16, dtype=torch.float8_e4m3fn))

    def forward(self, at, key):
        self.keys[:, at] = (key / 0.25).to(self.keys.dtype)
        return self.keys.to(key.dtype) * 0.25


def _every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def _around_every_tie(dtype):
    values = _every_value(dtype).float().nan_to_num(0, 0, 0).sort().values
    beyond = values[-1:] * 2 - values[-2:-1]
    ladder = torch.cat([-beyond, values, beyond])
    ties = (ladder[1:] + ladder[:-1]) / 2
    special = torch.tensor([-0.0, 1e-30, 3e38, float("inf"), -float("inf"), float("nan")])
    return torch.cat([values, special, ties, *(ties.nextafter(ties * k) for k in (0, 2))])


def _cases(name, dtype):
    def arguments(slots):
        return lambda: (rand(50, 64).to(dtype), slots(), rand(7, 64).half() * 20)

    other = next(one for one in DTYPES.values() if one is not dtype)
    return [
        case(
            f"put_{name}",
            put,
            arguments(lambda: distinct(50, 7)),
            fails=[Fails(arguments(lambda: distinct(50, 7) + 50))],
        ),
        case(f"read_{name}", read_and_fill, lambda: (rand(9, 6).to(dtype), index(9, 4))),
        case(
            f"from_{name}",
            lambda x: (x.float(), x.half(), x.bfloat16(), x.to(other), x.view(torch.uint8) + 1),
            lambda: (_every_value(dtype),),
        ),
        case(
            f"to_{name}",
            lambda *floats: [x.to(dtype) for x in floats],
            lambda: (x := _around_every_tie(dtype), x.half(), x.bfloat16()),
        ),
    ]


CASES = [
    *(one for name, dtype in DTYPES.items() for one in _cases(name, dtype)),
    case("buffer", Cache, *[lambda: (distinct(8, 1), rand(2, 1, 16))] * 2),
]
