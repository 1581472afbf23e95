"""Twelve single ops, each bound by memory.

Each entry gives a function and a maker of its arguments. A function that
returns nothing writes into its arguments. `moved` is the fewest
bytes the work must read and write: over the device's copy rate it gives the
floor that no kernel can beat.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

M = 1 << 20


@dataclass(frozen=True)
class Workload:
    run: Callable[..., Tensor | tuple[Tensor, ...] | None]
    make: Callable[[], tuple[Tensor, ...]]
    moved: int = 0
    tolerance: float = 0.0  # For sums, whose order differs. Zero asks for the same bits.
    dynamic: tuple[tuple[int, ...], ...] = ()  # The dynamic dimensions of each argument.
    deterministic: bool = False
    baseline: str | None = None  # The workload whose time this one's is held against.

    def arguments(self) -> tuple[Tensor, ...]:
        torch.manual_seed(0)
        return self.make()


def zipf(size: int, count: int) -> Tensor:
    return torch.multinomial(1 / torch.arange(1.0, size + 1), count, replacement=True)


def distinct(size: int, count: int) -> Tensor:
    return torch.randperm(size)[:count].clone()


def put_rows(x: Tensor, rows: Tensor, v: Tensor) -> None:
    x[rows] = v


def put_broadcast(x: Tensor, rows: Tensor, cols: Tensor, v: Tensor) -> None:
    x[rows[:, None], cols] = v


def kv_write(cache: Tensor, pos: Tensor, k: Tensor) -> None:
    cache[:, :, pos] = k


def accumulate(x: Tensor, index: Tensor, v: Tensor) -> None:
    x.index_put_((index,), v, accumulate=True)


def index_add(x: Tensor, index: Tensor, v: Tensor) -> None:
    x.index_add_(0, index, v)


def mask_assign(x: Tensor, mask: Tensor) -> None:
    x[mask] = 0.5


def kv(tokens: int, length: int = 4096) -> tuple[Tensor, ...]:
    cache = torch.randn(8, 8, length, 128, dtype=torch.float16)
    return cache, torch.arange(7, 7 + tokens), torch.randn(8, 8, tokens, 128).half()


WORKLOADS = {
    "put_rows": Workload(
        put_rows,
        lambda: (torch.randn(M, 64), distinct(M, M // 2), torch.randn(M // 2, 64)),
        M // 2 * (8 + 2 * 64 * 4),
    ),
    "put_broadcast": Workload(
        put_broadcast,
        lambda: (
            torch.randn(8192, 8192),
            distinct(8192, 4096),
            distinct(8192, 4096).sort().values,
            torch.randn(4096),
        ),
        4096 * 4096 * 4,
    ),
    "kv_decode": Workload(kv_write, lambda: kv(1), 2 * 8 * 8 * 128 * 2),
    "kv_prefill": Workload(kv_write, lambda: kv(2048), 2 * 8 * 8 * 2048 * 128 * 2),
    "embedding_grad": Workload(
        accumulate,
        lambda: (torch.randn(50257, 768), zipf(50257, 32768), torch.randn(32768, 768)),
        32768 * 768 * 4,
        tolerance=2e-3,
    ),
    "histogram": Workload(
        accumulate,
        lambda: (torch.zeros(1024), torch.randint(1024, (4 * M,)), torch.rand(4 * M)),
        4 * M * 12,
        tolerance=1e-4,
    ),
    "moe_combine": Workload(
        index_add,
        lambda: (
            torch.randn(2048, 7168).half(),
            torch.randperm(16384) % 2048,
            torch.randn(16384, 7168).half(),
        ),
        (16384 + 2 * 2048) * 7168 * 2,
        tolerance=3e-2,
    ),
    "getitem": Workload(
        lambda x, index: x[index],
        lambda: (torch.randn(11, 2000, 2000), distinct(11, 3)),
        2 * 3 * 2000 * 2000 * 4,
    ),
    "index_select": Workload(
        lambda x, index: x.index_select(0, index),
        lambda: (torch.randn(50257, 768), distinct(50257, 32768)),
        2 * 32768 * 768 * 4,
    ),
    "masked_fill": Workload(
        lambda x, mask: x.masked_fill(mask, float("-inf")),
        lambda: (torch.randn(1, 20, 1024, 1024), torch.ones(1024, 1024).triu(1).bool()),
        2 * 20 * M * 4 + M,
    ),
    "mask_assign": Workload(
        mask_assign,
        lambda: (torch.randn(16 * M), torch.rand(16 * M) < 0.5),
        16 * M + 8 * M * 4,
    ),
    "mask_select": Workload(
        lambda x, mask: x[mask],
        lambda: (torch.randn(16 * M), torch.rand(16 * M) < 0.5),
        16 * M * 5 + 8 * M * 4,
    ),
}
