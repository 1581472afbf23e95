"""`selftest --time` times a few workloads at a real size, against PyTorch's own kernels."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..api.compile_source import compile
from . import selftest_cases as programs
from .selftest_checks import Route

_QUEUE, _ROUNDS = 10, 7
_M = 1 << 20


def _index(size: int, count: int) -> Tensor:
    return torch.randint(size, (count,))


TIMED: dict[str, tuple[Callable[..., Any], Callable[[], tuple[Tensor, ...]]]] = {
    "write a cache": (
        programs.write_cache,
        lambda: (torch.zeros(4, 8, 4096, 128), _index(4096, 1), torch.ones(4, 8, 1, 128)),
    ),
    "write rows": (
        programs.put,
        lambda: (torch.zeros(65536, 256), torch.randperm(65536)[:32768], torch.ones(32768, 256)),
    ),
    "read rows": (programs.read, lambda: (torch.randn(65536, 256), _index(65536, 32768))),
    "add rows": (
        programs.add,
        lambda: (torch.zeros(8192, 256), _index(8192, 32768), torch.randn(32768, 256)),
    ),
    "histogram": (programs.add, lambda: (torch.zeros(1024), _index(1024, _M), torch.ones(_M))),
    "select by mask": (programs.read, lambda: (torch.randn(4 * _M), _index(2, 4 * _M) > 0)),
}


def times(name: str, route: Route) -> tuple[float, float] | str:
    """Return our time and PyTorch's, in microseconds, or else what went wrong."""
    function, make = TIMED[name]
    try:
        arguments = make()
        program = compile(function, arguments, route.target)
        ours = [route.on_device(tensor) for tensor in arguments]
        theirs = [tensor.to(route.peer) for tensor in arguments]
        wait = getattr(torch, str(route.peer)).synchronize
        rounds = [
            (
                _round(lambda: program.enqueue(*ours), program.wait),
                _round(lambda: function(*theirs), wait),
            )
            for _ in range(_ROUNDS)
        ]
    except Exception as error:  # The table goes on after any failure.
        return f"{type(error).__name__}: {error}"
    mine, its = map(statistics.median, zip(*rounds))
    return mine, its


def _round(call: Callable[[], object], wait: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(_QUEUE):
        call()
    wait()
    return (time.perf_counter() - start) / _QUEUE * 1e6
