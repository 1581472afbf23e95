"""Time calls whose kernels are so small that the host is all of the cost.

`build` needs no device. `run` needs only torch and IREE's runtime.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_mlir_indexing as tmi

from .timing import in_turns

_DEVICES = {"cpu": "cpu", "cuda": "cuda", "metal": "mps"}
_QUEUE = 100  # Calls to one wait.
_CHAIN = 17


def _write(cache: Tensor, position: Tensor, new: Tensor) -> None:
    cache[:, :, position] = new


def _chain(x: Tensor, index: Tensor) -> None:
    """Make writes that each read the last one's row, so that no two share a kernel."""
    for row in range(_CHAIN):
        x[index] = x[row : row + 1] + 1


def _rows() -> list[Tensor]:
    return [torch.randn(100, 64), torch.arange(8)]


def _cache() -> list[Tensor]:
    return [torch.zeros(1, 4, 64, 32), torch.tensor([5]), torch.randn(1, 4, 1, 32)]


CALLS: dict[str, tuple[Callable[..., Any], Callable[[], list[Tensor]]]] = {
    "getitem": (lambda x, index: x[index], _rows),
    "index_select": (lambda x, index: x.index_select(0, index), _rows),
    "cache_write": (_write, _cache),
    "chain": (_chain, lambda: [torch.zeros(100, 64), torch.tensor([1])]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.small_calls", description=__doc__)
    parser.add_argument("command", choices=["build", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cpu", choices=_DEVICES)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, (function, make) in CALLS.items():
        file = options.folder / f"{name}.{options.target}.vmfb"
        if options.command == "build":
            tmi.compile(function, make(), options.target).save(file)
        else:
            _run(name, tmi.load(file), _DEVICES[options.target])


def _run(name: str, program: tmi.Program, device: str) -> None:
    function, make = CALLS[name]
    ours, theirs = ([x.to(device) for x in make()] for _ in range(2))
    theirs[0].copy_(ours[0]), theirs[-1].copy_(ours[-1])
    contenders: dict[str, Callable[[], object]]
    contenders = {"ours": partial(program.enqueue, *ours), "eager": partial(function, *theirs)}
    for _ in range(20):  # After these calls the launches have become a CUDA graph.
        torch.testing.assert_close((program(*ours), ours), (function(*theirs), theirs))
    found = in_turns(contenders, getattr(torch, device).synchronize, _QUEUE, budget=1)
    times = {who: seconds * 1e6 for who, seconds in found.items()}
    program.wait()
    steps = program._manifest.launches.get("functions", {}).get("main", {}).get("steps", [])
    launches = sum(step[0] == "launch" for step in steps)
    print(
        f"{name}: ours {times['ours']:.1f}, eager {times['eager']:.1f} us; "
        f"over eager {times['eager'] / times['ours']:.2f}" + f"; {launches} launches" * bool(steps),
        flush=True,
    )


if __name__ == "__main__":
    main()
