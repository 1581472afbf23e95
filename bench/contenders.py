"""Checks and times one contender on one workload. Runs in a child process."""

import functools
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from e2e.compare import difference
from e2e.targets import on_device
from torch import Tensor
from torch.utils import _pytree as pytree

import torch_mlir_indexing as tmi
from torch_mlir_indexing.device_table import device_for
from torch_mlir_indexing.targets import Target

from . import stock
from .building import arguments_of, file_of
from .suites import BY_NAME
from .timestamps import device_time
from .timing import both_ways, median

# The torch device that shares a target's hardware. Vulkan has none, and borrows CUDA's.
PEER_DEVICES = {"cpu": "cpu", "cuda": "cuda", "metal": "mps"}
# The routes that begin with the pass, as in `e2e.routes`.
PASS_ROUTES = ("scatter", "plain", "portable")

Cell = dict[str, Any]  # Times, and under "wrong" how the result differs from eager's.


def ours(folder: Path, name: str, target: str, form: str = "ours") -> Cell:
    program = tmi.load(file_of(folder, name, target, form))
    arguments = _copies(name, PEER_DEVICES.get(target, "cpu"))
    if target not in PEER_DEVICES:
        arguments = on_device(arguments, target)
    verdict = _verdict(name, target, program(*arguments), arguments)
    enqueue = functools.partial(program.enqueue, *arguments)
    return verdict | both_ways(lambda: program(*arguments), enqueue, program.wait)


def kernels(folder: Path, name: str, target: str) -> Cell:
    time = device_time(file_of(folder, name, target, "ours"), target, arguments_of(name))
    return dict.fromkeys(["single", "queued"], time)


def stock_stack(folder: Path, name: str, target: str) -> Cell:
    program = stock.Program(file_of(folder, name, target, "stock"), target, _copies(name, "cpu"))
    result = stock.to_tensor(program())
    if _expected(name, target)[0] is None:
        result = None
    verdict = _verdict(name, target, result, [*map(stock.to_tensor, program.arguments)])
    return verdict | dict.fromkeys(["single", "queued"], median(program))  # Its calls all wait.


def eager(folder: Path, name: str, target: str) -> Cell:
    return _torch_peer(BY_NAME[name].run, name, target)


def under_dynamo(folder: Path, name: str, target: str, backend: str) -> Cell:
    torch.compiler.reset()
    compiled = torch.compile(BY_NAME[name].run, backend=backend, dynamic=False)
    return _torch_peer(compiled, name, target)


CONTENDERS = {
    "ours": ours,
    **{route: functools.partial(ours, form=route) for route in PASS_ROUTES},
    "kernels": kernels,
    "eager": eager,
    "inductor": functools.partial(under_dynamo, backend="inductor"),
    "backend": functools.partial(under_dynamo, backend="torch_mlir_indexing"),
    "stock": stock_stack,
}


def machine(target: str) -> dict[str, Any]:
    """Name the hardware, and measure the bytes that a copy reads and writes in a microsecond."""
    device = PEER_DEVICES.get(target)
    if device is None:
        return {
            "hardware": device_for(Target(target)).name,
            "torch": torch.__version__,
            "rate": None,
        }
    source = torch.ones(256 << 20, dtype=torch.uint8, device=device).view(torch.float32)
    copy = torch.empty_like(source)
    rate = 2 * source.nbytes / _timed(lambda: copy.copy_(source), device)["queued"]
    host = f"{platform.machine()}, {torch.get_num_threads()} threads"
    hardware = torch.cuda.get_device_name() if device == "cuda" else host
    return {"hardware": hardware, "torch": torch.__version__, "rate": rate}


def _torch_peer(function: Callable[..., Any], name: str, target: str) -> Cell:
    arguments = _copies(name, PEER_DEVICES[target])
    torch.use_deterministic_algorithms(BY_NAME[name].deterministic)
    try:
        verdict = _verdict(name, target, function(*arguments), arguments)
        return verdict | _timed(lambda: function(*arguments), PEER_DEVICES[target])
    finally:
        torch.use_deterministic_algorithms(False)


def _timed(enqueue: Callable[[], object], device: str) -> dict[str, float]:
    wait = getattr(torch, device).synchronize

    def call() -> None:
        enqueue()
        wait()

    return both_ways(call, enqueue, wait)


def _copies(name: str, device: str) -> list[Tensor]:
    """Copy a workload's arguments to a device, with their strides and offsets."""
    return [
        x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
        .to(device, copy=True)
        .as_strided(x.shape, x.stride(), x.storage_offset())
        for x in arguments_of(name)
    ]


@functools.lru_cache(maxsize=1)
def _expected(name: str, target: str) -> tuple[Any, list[Tensor]]:
    is_beside_cuda = target == "vulkan" and torch.cuda.is_available()
    arguments = _copies(name, "cuda" if is_beside_cuda else PEER_DEVICES.get(target, "cpu"))
    result = BY_NAME[name].run(*arguments)
    return pytree.tree_map_only(Tensor, Tensor.cpu, (result, arguments))  # type: ignore[no-any-return]


def _verdict(name: str, target: str, result: Any, arguments: Any) -> Cell:
    expected, after = _expected(name, target)
    tolerance = BY_NAME[name].tolerance
    problem = difference(result, expected, "result", tolerance)
    problem = problem or difference(arguments, after, "argument", tolerance)
    return {"wrong": problem} if problem else {}
