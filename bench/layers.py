"""Time whole layers under torch.compile against eager and Inductor, and check the results.

`build` needs no device. `run` needs only torch and IREE's runtime.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torch_mlir_indexing as tmi
from torch_mlir_indexing.backend import backend

from .layer_workloads import LAYERS, Layer

_DEVICES = {"cpu": "cpu", "metal-emulated": "cpu", "cuda": "cuda", "metal": "mps"}
_QUEUE = 10  # Calls to one wait, unless a call takes longer than `_SLOW` seconds.
_SLOW = 0.05
_ROUNDS = (3, 41)
_BUDGET = 1.5  # Seconds for a workload, after the least number of rounds.

Step = Callable[[], list[Any]]
Contender = tuple[Step, Callable[[], object]]  # A call, and a wait.


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.layers", description=__doc__)
    parser.add_argument("command", choices=["build", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cpu", choices=[*_DEVICES, "vulkan"])
    parser.add_argument("--graph", default="shared", choices=["shared", "whole"])
    parser.add_argument("--only", nargs="+", choices=LAYERS, default=list(LAYERS))
    options = parser.parse_args()
    if options.graph == "shared" and options.target not in _DEVICES:
        parser.error(f"PyTorch shares no memory with {options.target}: pass --graph whole")
    warnings.filterwarnings("error", "PyTorch runs")
    action, is_right = (_build if options.command == "build" else _run), True
    for name in options.only:
        if options.graph == "shared" or not LAYERS[name].trains:
            torch.compiler.reset()
            is_right &= action(name, options.target, options.graph, options.folder)
    return int(not is_right)


def _build(name: str, target: str, graph: str, folder: Path) -> bool:
    layer = LAYERS[name]
    arguments, start = layer.arguments("cpu"), time.perf_counter()
    folder.mkdir(parents=True, exist_ok=True)
    if graph == "whole":
        tmi.compile(layer.run, arguments, target).save(folder / f"{name}.{target}.vmfb")
    else:
        # `explain` calls the layer, which on meta tensors takes no time.
        arguments = [x.detach().to("meta").requires_grad_(x.requires_grad) for x in arguments]
        tmi.explain(layer.run, arguments, target, graph=graph, programs=str(folder))
    print(f"{name}: built for {target} in {time.perf_counter() - start:.0f} s", flush=True)
    return True


def _run(name: str, target: str, graph: str, folder: Path) -> bool:
    layer = LAYERS[name]
    device = _DEVICES.get(target, "cuda" if torch.cuda.is_available() else "cpu")
    arguments, wait = layer.arguments(device), getattr(torch, device).synchronize
    contenders = {"eager": (_step(layer, layer.run, arguments), wait)}
    if graph == "whole":
        program = tmi.load(folder / f"{name}.{target}.vmfb")
        residents = [tmi.to_device(tensor, target) for tensor in arguments]
        contenders["ours"] = (lambda: [program.enqueue(*residents), *residents[2:4]], program.wait)
    else:
        options = {"target": target, "programs": folder}
        ours = torch.compile(layer.run, backend=backend, dynamic=False, options=options)
        contenders["ours"] = (_step(layer, ours, arguments), wait)
        inductor = torch.compile(layer.run, dynamic=False)
        contenders["inductor"] = (_step(layer, inductor, arguments), wait)
    answers, longest = {}, 0.0
    for who, (step, finish) in contenders.items():
        results = step()
        finish()
        answers[who] = [result.cpu().detach().float() for result in results]
        longest = max(longest, _seconds(contenders[who], 1))
    error = max(
        float((one - other).norm() / other.norm())
        for one, other in zip(answers["ours"], answers["eager"])
    )
    times = interleaved(contenders, 1 if longest > _SLOW else _QUEUE)
    peer = min(seconds for who, seconds in times.items() if who != "ours")
    cells = ", ".join(f"{who} {seconds * 1e6:,.0f}" for who, seconds in times.items())
    verdict = f"error {error:.1e}{'' if error <= layer.tolerance else ' WRONG'}"
    print(f"{name}: {cells} us; over the peer {peer / times['ours']:.2f}; {verdict}", flush=True)
    return error <= layer.tolerance


def _step(layer: Layer, function: Callable[..., Tensor], shared: list[Tensor]) -> Step:
    """It gives the result and the arguments that may be written, or the result and gradients."""
    arguments = [x.detach().clone().requires_grad_(x.requires_grad) for x in shared]
    if not layer.trains:
        return lambda: [function(*arguments), *arguments[2:4]]
    leaves = [x for x in arguments if x.requires_grad]
    torch.manual_seed(1)
    upstream = torch.randn_like(arguments[0])

    def step() -> list[Tensor]:
        result = function(*arguments)
        return [result, *torch.autograd.grad(result, leaves, upstream)]

    return step


def interleaved(contenders: dict[str, Contender], calls: int) -> dict[str, float]:
    """Medians of rounds in which each has one turn, so that a busy machine slows all alike."""
    samples: dict[str, list[float]] = {who: [] for who in contenders}
    start = time.perf_counter()
    for done in range(_ROUNDS[1]):
        if done >= _ROUNDS[0] and time.perf_counter() - start > _BUDGET:
            break
        for who, contender in contenders.items():
            samples[who].append(_seconds(contender, calls))
    return {who: statistics.median(seconds) for who, seconds in samples.items()}


def _seconds(contender: Contender, calls: int) -> float:
    (step, wait), start = contender, time.perf_counter()
    for _ in range(calls):
        step()
    wait()
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    sys.exit(main())
