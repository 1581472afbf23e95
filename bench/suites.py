"""Groups the workloads into suites, and adds variations on which a kernel might be slow."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from .field_workloads import DYNAMIC_FIELD, FIELD
from .further_workloads import FURTHER
from .fused_workloads import FUSED
from .untuned_workloads import UNTUNED
from .workloads import WORKLOADS, M, Workload, accumulate, distinct, kv, put_rows, zipf

Pick = Callable[[int, int], Tensor]


def _uniform(size: int, count: int) -> Tensor:
    return torch.randint(size, (count,))


def _all_equal(size: int, count: int) -> Tensor:
    return torch.full((count,), size // 2)


def _values(*shape: int, dtype: torch.dtype) -> Tensor:
    """Return values whose sums are exact in any order, so long as the dtype holds the total."""
    return torch.randint(-1, 2, shape, dtype=dtype)


def _write(
    run: Callable[..., None],
    shape: tuple[int, ...],
    count: int,
    pick: Pick,
    dtype: torch.dtype = torch.float32,
) -> Workload:
    def make() -> tuple[Tensor, ...]:
        values = _values(count, *shape[1:], dtype=dtype)
        return _values(*shape, dtype=dtype), pick(shape[0], count), values

    row = torch.Size(shape[1:]).numel() * dtype.itemsize
    return Workload(run, make, count * (8 + row * (2 if run is put_rows else 1)))


def _read(
    shape: tuple[int, ...], count: int, dtype: torch.dtype = torch.float32, pick: Pick = _uniform
) -> Workload:
    return Workload(
        lambda x, index: x[index],
        lambda: (torch.randint(-99, 99, shape, dtype=dtype), pick(shape[0], count)),
        count * (8 + 2 * torch.Size(shape[1:]).numel() * dtype.itemsize),
    )


def _select(count: int) -> Workload:
    return Workload(
        lambda x, mask: x[mask], lambda: (torch.randn(count), torch.rand(count) < 0.5), count * 7
    )


def _dynamic(name: str, *dims: tuple[int, ...]) -> Workload:
    return replace(WORKLOADS[name], dynamic=dims)


def _tenfold(name: str, make: Callable[[int], Workload]) -> dict[str, Workload]:
    return {f"{name}_x1": make(1), f"{name}_x10": replace(make(10), baseline=f"{name}_x1")}


def _sparse_product(rows: Tensor, columns: Tensor, entries: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, rows, entries * x[columns])


def _sparse(size: int, count: int) -> Workload:
    def make() -> tuple[Tensor, ...]:
        rows, floats = _uniform(size, count).sort().values, torch.float32
        return (
            rows,
            _uniform(size, count),
            _values(count, dtype=floats),
            _values(size, dtype=floats),
        )

    return Workload(_sparse_product, make, count * 20)


def _vertex_normals(corners: Tensor, normals: Tensor) -> Tensor:
    total = normals.new_zeros(M // 2, 3)
    for corner in range(3):
        total = total.index_add(0, corners[:, corner], normals)
    return total


def _transposed_arguments() -> tuple[Tensor, ...]:
    cache, positions, _ = kv(2048)
    return cache, positions, torch.randn(8, 2048, 8, 128).half().transpose(1, 2)


def _sort(count: int) -> Workload:
    return Workload(lambda x: tuple(x.sort(stable=True)), lambda: (torch.randn(count),), count * 16)


def _top(k: int, rows: int, length: int) -> Workload:
    def make() -> tuple[Tensor, ...]:
        return (torch.rand(rows, length).argsort().float(),)  # There are no ties.

    return Workload(lambda x: tuple(x.topk(k)), make, rows * length * 4)


def _unique(count: int, values: int) -> Workload:
    return Workload(torch.unique, lambda: (_uniform(values, count),), count * 8)


def _cumsum(count: int) -> Workload:
    return Workload(
        lambda x: x.cumsum(0), lambda: (_values(count, dtype=torch.float32),), count * 8
    )


SUITES = {
    "field": FIELD,
    "fused": FUSED,
    "further": FURTHER,
    "untuned": UNTUNED,
    "order": {
        "top_8_of_256": _top(8, 16384, 256),
        "sort_16m": _sort(16 * M),
        "unique_16m": _unique(16 * M, 4 * M),
        "unique_16m_wide": _unique(16 * M, 2**62),
    },
    "twelve": WORKLOADS,
    "deterministic": {
        f"{name}_deterministic": replace(WORKLOADS[name], deterministic=True)
        for name in ("embedding_grad", "histogram", "moe_combine")
    },
    # PyTorch measured its own Metal index kernel on these shapes.
    "sweep": {
        f"11x{n}x{n}_{name}": _read((11, n, n), 3, dtype, distinct)
        for name, dtype in [("i8", torch.int8), ("f16", torch.float16), ("f32", torch.float32)]
        for n in (50, 100, 500, 1000, 2000)
    },
    "shapes": {
        "put_width_67": _write(put_rows, (M // 2, 67), M // 4, distinct),
        "put_width_3": _write(put_rows, (4 * M, 3), 2 * M, distinct),
        "put_width_129_i8": _write(put_rows, (M, 129), M // 2, distinct, torch.int8),
        "read_width_769_f16": _read((50257, 769), 32768, torch.float16),
        "read_width_1": _read((16 * M,), 4 * M),
        "sum_width_767": _write(accumulate, (50257, 767), 32768, zipf),
        "sum_width_3": _write(accumulate, (M, 3), 2 * M, _uniform),
        "sum_4097_bins": _write(accumulate, (4097,), 4 * M, _uniform),
        "sum_16385_bins": _write(accumulate, (16385,), 4 * M, _uniform),
        "sum_zipf_bins": _write(accumulate, (M,), M, zipf),
        "sum_i64": _write(accumulate, (M,), 2 * M, _uniform, torch.int64),
        "equal_rows": _write(accumulate, (50257, 768), 32768, _all_equal),
        "equal_few_bins": _write(accumulate, (1024,), M, _all_equal),
        "equal_many_bins": _write(accumulate, (M,), M, _all_equal),
        "sparse_short_runs": _sparse(M // 2, 8 * M),
        "sparse_long_runs": _sparse(8192, 8 * M),
        "vertex_normals": Workload(
            _vertex_normals,
            lambda: (torch.randint(M // 2, (M, 3)), _values(M, 3, dtype=torch.float32)),
        ),
        "transposed_write": replace(WORKLOADS["kv_prefill"], make=_transposed_arguments),
        "dynamic_put_rows": _dynamic("put_rows", (0,), (0,), (0,)),
        "dynamic_kv_prefill": _dynamic("kv_prefill", (0, 2), (0,), (0, 2)),
        "dynamic_embedding_grad": _dynamic("embedding_grad", (), (0,), (0,)),
        "dynamic_histogram": _dynamic("histogram", (0,), (0,), (0,)),
        "dynamic_index_select": _dynamic("index_select", (0, 1), (0,)),
        "dynamic_mask_select": _dynamic("mask_select", (0,), (0,)),
        **DYNAMIC_FIELD,
    },
    # The smaller of each pair must not fit in a cache, or the ratio measures that.
    "scaling": {
        **_tenfold("put", lambda n: _write(put_rows, (M, 64), n * 100_000, distinct)),
        **_tenfold("read", lambda n: _read((50257, 256), n * 20_000)),
        **_tenfold("sum_rows", lambda n: _write(accumulate, (50257, 256), n * 50_000, zipf)),
        **_tenfold("sum_bins", lambda n: _write(accumulate, (1024,), n * 4 * M, _uniform)),
        **_tenfold("sort", lambda n: _sort(n * 2 * M)),
        **_tenfold("top", lambda n: _top(50, 4, n * M // 2)),
        **_tenfold("cumsum", lambda n: _cumsum(n * 4 * M)),
        **_tenfold("select", lambda n: _select(n * 2 * M)),
        **_tenfold(
            "cache", lambda n: replace(WORKLOADS["kv_decode"], make=lambda: kv(1, n * 4096))
        ),
    },
}
BY_NAME = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
