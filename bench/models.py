"""Time whole models under our back end and under Inductor, in the same mode, and check them."""

import argparse
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from e2e.isolation import Crash, Worker

from .model_steps import INDEX_HEAVILY, MODELS
from .timing import in_turns, keep_pages

_QUEUE = 10  # The calls to one wait, unless eager takes longer than `_SLOW` seconds.
_SLOW = 0.05
_BUDGET = 2.5  # Seconds for one model, once it has had the least number of rounds.
_WARM_UP = 4  # Inductor records a CUDA graph in the third call.
_TOLERANCE = {torch.float32: 5e-3, torch.bfloat16: 5e-2}  # For the error's norm over eager's.

_steps: dict[str, Callable[[], Any]] = {}  # In a child process, the step of each contender.


def main() -> int:
    options = _parse()
    keep_pages()
    jobs = list(itertools.product(options.mode, options.only))
    ratios: dict[str, dict[str, float]] = {mode: {} for mode in options.mode}
    for start in range(0, len(jobs), options.jobs):
        # The children compile side by side, and then take turns to be timed.
        workers = {job: Worker() for job in jobs[start : start + options.jobs]}
        try:
            with ThreadPoolExecutor(len(workers)) as pool:
                settings = options.device, options.scale
                errors = [
                    pool.submit(worker.call, prepare, *job, *settings, timeout=options.timeout)
                    for job, worker in workers.items()
                ]
            for ((mode, name), worker), error in zip(workers.items(), errors):
                if ratio := _report(f"{name} ({mode})", worker, error.result(), options.device):
                    ratios[mode][name] = ratio
        finally:
            with ThreadPoolExecutor(len(workers)) as pool:
                pool.map(Worker.stop, workers.values())
    for mode, found in ratios.items():
        if heavy := [ratio for name, ratio in found.items() if name in INDEX_HEAVILY]:
            means = [statistics.geometric_mean(part) for part in (found.values(), heavy)]
            print(
                f"{mode}: geometric mean {means[0]:.2f}, of those that index heavily "
                f"{means[1]:.2f}, worst {min(found.values()):.2f}"
            )
    return int(sum(map(len, ratios.values())) < len(jobs))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    parser.add_argument("--device", default=device.type, choices=["cpu", "cuda", "mps"])
    parser.add_argument("--mode", nargs="+", default=["default"], help="as in torch.compile")
    parser.add_argument("--scale", type=int, default=1, help="divides each batch or graph")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--jobs", type=int, default=1, help="models to compile at a time")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one compile")
    return parser.parse_args()


def _report(title: str, worker: Worker, error: Any, device: str) -> float | None:
    """Time a prepared model and print its line. Return our speed over Inductor's."""
    times = error if isinstance(error, Crash) else worker.call(measure, device, timeout=600)
    if isinstance(times, Crash):
        print(f"{title}: FAILED: {times.reason}", flush=True)
        return None
    ratio = times["inductor"] / times["ours"]
    cells = ", ".join(f"{who} {seconds * 1e6:,.0f}" for who, seconds in times.items())
    print(f"{title}: {cells} us; over Inductor {ratio:.2f}; error {error:.1e}", flush=True)
    return float(ratio)


def prepare(mode: str, name: str, device: str, scale: int) -> float:
    """Compile a model both ways, and return how far our results are from eager's."""
    warnings.filterwarnings("error", "PyTorch runs|Inductor cannot")
    torch.manual_seed(0)
    with torch.device(device):
        function, call = MODELS[name](scale)
    expected = [x.detach().cpu() for x in call(function)]
    _steps["eager"] = partial(call, function)
    for who, backend in [("ours", "torch_mlir_indexing"), ("inductor", "inductor")]:
        if device == "cuda":
            torch.cuda.empty_cache()  # The other children need the room.
        _steps[who] = partial(_step, call, torch.compile(function, backend=backend, mode=mode))
        for _ in range(_WARM_UP):
            _steps[who]()
    errors = []
    for ours, theirs in zip(_steps["ours"](), expected):
        errors.append(float((ours.detach().cpu() - theirs).float().norm() / theirs.float().norm()))
        if not errors[-1] <= max(_TOLERANCE[x.dtype] for x in expected):
            raise AssertionError(f"a result differs from eager's by {errors[-1]:.1e} of its norm")
    return max(errors)


def _step(call: Callable[[Any], Any], compiled: Any) -> Any:
    torch.compiler.cudagraph_mark_step_begin()
    return call(compiled)


def measure(device: str) -> dict[str, float]:
    """Return median seconds a step."""
    wait, steps = getattr(torch, device).synchronize, dict(_steps)
    # Eager is only for scale, and can be very slow.
    times = in_turns({"eager": steps.pop("eager")}, wait, 1, 0)
    times |= in_turns(steps, wait, 1 if times["eager"] > _SLOW else _QUEUE, _BUDGET)
    if device == "cuda":
        torch.cuda.empty_cache()
    return times


if __name__ == "__main__":
    from . import models  # The children find functions by their module's name.

    sys.exit(models.main())
