"""The programs of the self-test, which between them reach every kernel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

_COUNT = 20_000  # Enough for many groups of threads.
Arguments = tuple[Tensor, ...]


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., object]
    args: Arguments
    deterministic: bool = False
    raises: type[Exception] | None = None
    is_dynamic: bool = False  # It is compiled for any length, from an example of half this one.
    trains: bool = False  # It gives a loss. `torch.compile` runs it, and gradients are compared.


def _put(x: Tensor, index: Tensor, values: Tensor) -> None:
    x[index] = values


def _add(x: Tensor, index: Tensor, values: Tensor) -> None:
    x.index_put_([index], values, accumulate=True)


def _write_cache(cache: Tensor, position: Tensor, keys: Tensor) -> None:
    cache[:, :, position] = keys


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


def _index(size: int, *shape: int) -> Tensor:
    return torch.randint(size, shape)


def _values(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Draw small whole numbers, whose sums are exact in any order."""
    return (_index(9, *shape) - 4).to(dtype)


def _adding(size: int, count: int, *row: int, dtype: torch.dtype = torch.float32) -> Arguments:
    """Draw a tensor of `size` rows, and `count` indices and rows to write to it."""
    return _values(size, *row, dtype=dtype), _index(size, count), _values(count, *row, dtype=dtype)


def cases() -> list[Case]:
    torch.manual_seed(0)
    rows, mask = torch.randperm(300)[:100], _index(2, 100, 200) > 0
    cache = (_values(2, 4, 64, 32).half(), torch.tensor([-1, 5]), _values(2, 4, 2, 32).half())
    with_nan = _values(_COUNT).index_fill(0, torch.tensor([7]), torch.nan)
    far, wide = torch.tensor([1, 2**32 + 1]), _index(300, 500) - 100
    distinct = torch.randperm(_COUNT).float()
    return [
        Case("write rows", _put, (_values(300, 128), rows, _values(100, 128))),
        Case("write a cache", _write_cache, cache),
        Case("read rows", lambda x, i: x[i // 3], (_values(300, 129), _index(900, 500))),
        # The bounds check folds away, and leaves a binding that the shader does not use.
        Case("clamped read", lambda x, i: x[i.clamp(0, 99)], (_values(100, 8), wide)),
        Case("histogram", _add, _adding(64, _COUNT, dtype=torch.int32)),
        Case("add floats", _add, _adding(50_000, _COUNT)),
        Case("add rows", _add, _adding(100, 1000, 256)),
        Case("add bytes", _add, _adding(999, _COUNT, dtype=torch.int8)),
        Case("add int64", _add, _adding(999, _COUNT, dtype=torch.int64)),
        Case("add a few", _add, _adding(5, 8, 3, dtype=torch.float16)),
        Case("add in order", _add, _adding(999, _COUNT), deterministic=True),
        Case("last write wins", _put, _adding(99, 2000, dtype=torch.int32), deterministic=True),
        Case("maximum with NaN", _maximum, (_values(999), _index(999, _COUNT), with_nan)),
        Case("select by mask", _select, (_values(100, 200), mask)),
        Case("fill by mask", _fill, (_values(100, 200), mask, _values(_COUNT))),
        Case("NaN and infinity", _decide, (with_nan.index_fill(0, torch.tensor([9]), -torch.inf),)),
        Case("cumsum", lambda x: x.cumsum(0), (_values(_COUNT),)),
        Case("topk", lambda x: tuple(x.topk(50)), (distinct,)),
        Case("reductions", lambda x: (x.sum(1), x.amax(0), x.sum()), (_values(30, 5000),)),
        Case("training step", _loss, (_values(300, 64), _index(300, 2000)), trains=True),
        Case("dynamic sizes", _select, (_values(100, 200), mask), is_dynamic=True),
        Case("bad index", _put, (_values(4), far, _values(2)), raises=IndexError),
    ]


def timed_cases() -> Iterator[Case]:
    """Yield a few workloads at a real size, for `selftest --time`."""
    cache = _values(4, 8, 4096, 128), _index(4096, 1), _values(4, 8, 1, 128)
    table, rows = _values(65536, 256), torch.randperm(65536)[:32768]
    yield Case("write a cache", _write_cache, cache)
    yield Case("write rows", _put, (table, rows, _values(32768, 256)))
    yield Case("read rows", lambda x, i: x[i], (table, _index(65536, 32768)))
    yield Case("add rows", _add, _adding(8192, 32768, 256))
    yield Case("histogram", _add, _adding(1024, 1 << 20))
    yield Case("select by mask", lambda x, m: x[m], (_values(1 << 22), _index(2, 1 << 22) > 0))
