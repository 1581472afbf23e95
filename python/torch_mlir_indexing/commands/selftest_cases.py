"""The programs of the self-test, which between them reach every kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_COUNT = 20_000  # Enough for many groups of threads.


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., object]
    args: tuple[Tensor, ...]
    deterministic: bool = False
    raises: type[Exception] | None = None
    is_dynamic: bool = False  # It is compiled for any length, from an example of half this one.
    trains: bool = False  # It gives a loss. `torch.compile` runs it, and gradients are compared.


def put(x: Tensor, index: Tensor, values: Tensor) -> None:
    x[index] = values


def add(x: Tensor, index: Tensor, values: Tensor) -> None:
    x.index_put_([index], values, accumulate=True)


def write_cache(cache: Tensor, position: Tensor, keys: Tensor) -> None:
    cache[:, :, position] = keys


def read(x: Tensor, index: Tensor) -> Tensor:
    return x[index]


def _read_thirds(x: Tensor, index: Tensor) -> Tensor:
    return x[index // 3]


def _read_clamped(x: Tensor, index: Tensor) -> Tensor:
    """The bounds check folds away, and leaves a binding that the shader does not use."""
    return x[index.clamp(0, 99)]


def _running_sum(x: Tensor) -> Tensor:
    return x.cumsum(0)


def _largest(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.topk(50))


def _reduce(x: Tensor) -> tuple[Tensor, ...]:
    return x.sum(1), x.amax(0), x.sum()


def _loss(table: Tensor, index: Tensor) -> Tensor:
    rows = table[index]
    return (table.index_add(0, index.flip(0), rows) * table).sum()


def _decide(x: Tensor) -> tuple[Tensor, ...]:
    return x.isnan().nonzero(), x[x.isinf()], x[~(x < 2)], x[:64].argsort(stable=True)


def _maximum(x: Tensor, index: Tensor, values: Tensor) -> Tensor:
    return x.scatter_reduce(0, index, values, "amax")


def _select(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return x[mask], mask.nonzero()


def _fill(x: Tensor, mask: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return x.masked_fill(mask, -torch.inf), x.masked_scatter(mask, source)


def cases() -> list[Case]:
    generator = torch.Generator().manual_seed(0)

    def index(size: int, *shape: int) -> Tensor:
        return torch.randint(size, shape, generator=generator)

    def values(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Draw small whole numbers, whose sums are exact in any order."""
        return (index(9, *shape) - 4).to(dtype)

    def adding(size: int, count: int, *row: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
        return values(size, *row, dtype=dtype), index(size, count), values(count, *row, dtype=dtype)

    rows, mask = torch.randperm(300, generator=generator)[:100], index(2, 100, 200) > 0
    cache = (values(2, 4, 64, 32).half(), torch.tensor([-1, 5]), values(2, 4, 2, 32).half())
    with_nan = values(_COUNT).index_fill(0, torch.tensor([7]), torch.nan)
    far = torch.tensor([1, 2**32 + 1])
    return [
        Case("write rows", put, (values(300, 128), rows, values(100, 128))),
        Case("write a cache", write_cache, cache),
        Case("read rows", _read_thirds, (values(300, 129), index(900, 500))),
        Case("clamped read", _read_clamped, (values(100, 8), index(300, 500) - 100)),
        Case("histogram", add, adding(64, _COUNT, dtype=torch.int32)),
        Case("add floats", add, adding(50_000, _COUNT, dtype=torch.float32)),
        Case("add rows", add, adding(100, 1000, 256, dtype=torch.float32)),
        Case("add bytes", add, adding(999, _COUNT, dtype=torch.int8)),
        Case("add int64", add, adding(999, _COUNT, dtype=torch.int64)),
        Case("add a few", add, adding(5, 8, 3, dtype=torch.float16)),
        Case("add in order", add, adding(999, _COUNT, dtype=torch.float32), deterministic=True),
        Case("last write wins", put, adding(99, 2000, dtype=torch.int32), deterministic=True),
        Case("maximum with NaN", _maximum, (values(999), index(999, _COUNT), with_nan)),
        Case("select by mask", _select, (values(100, 200), mask)),
        Case("fill by mask", _fill, (values(100, 200), mask, values(_COUNT))),
        Case("NaN and infinity", _decide, (with_nan.index_fill(0, torch.tensor([9]), -torch.inf),)),
        Case("cumsum", _running_sum, (values(_COUNT),)),
        Case("topk", _largest, (torch.randperm(_COUNT, generator=generator).float(),)),
        Case("reductions", _reduce, (values(30, 5000),)),
        Case("training step", _loss, (values(300, 64), index(300, 2000)), trains=True),
        Case("dynamic sizes", _select, (values(100, 200), mask), is_dynamic=True),
        Case("bad index", put, (values(4), far, values(2)), raises=IndexError),
    ]
