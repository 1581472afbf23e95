"""Times kernels by the device's own clock, through IREE's benchmark tool and its profiler."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import iree._runtime_libs
import torch
from torch import Tensor

from torch_mlir_indexing.runtime.devices.base import bytes_of
from torch_mlir_indexing.runtime.executors.base import STATUS_WORDS

_CALLS = 30
_TOOLS = Path(iree._runtime_libs.__file__).parent
_TYPES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
}


def device_time(program: Path, target: str, arguments: Sequence[Tensor]) -> float:
    """Return the median microseconds of a call's commands, with the barriers between them."""
    events = profile(program, target, arguments, "device-queue-events")
    times = [e["duration_ns"] for e in events if e["record_type"] == "queue_device_event"]
    each, rest = divmod(len(times), _CALLS)
    if rest or not each:
        raise RuntimeError(f"{_CALLS} calls left {len(times)} timestamps")
    return (
        float(statistics.median(sum(times[n : n + each]) for n in range(0, len(times), each))) / 1e3
    )


def profile(
    program: Path, target: str, arguments: Sequence[Tensor], mode: str
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for number, tensor in enumerate(arguments):
            Path(folder, f"{number}.bin").write_bytes(bytes_of(tensor.contiguous()))
            kind = "x".join([*map(str, tensor.shape), _TYPES[tensor.dtype]])
            inputs.append(f"--input={kind}=@{number}.bin")
        _run(
            folder,
            "iree-benchmark-module",
            f"--device={target}",
            f"--module={program.resolve()}",
            "--function=main$queued",
            *inputs,
            *[f"--input={STATUS_WORDS}xi32=0"] * 2,
            f"--benchmark_min_time={_CALLS}x",
            f"--device_profiling_mode={mode}",
            "--device_profiling_output=profile",
        )
        lines = _run(
            folder, "iree-profile", "export", "--format=ireeperf-jsonl", "--output=-", "profile"
        )
    return [json.loads(line) for line in lines.splitlines()]


def _run(folder: str, tool: str, *arguments: str) -> str:
    done = subprocess.run([_TOOLS / tool, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{tool}: {done.stderr.strip().rpartition(chr(10))[2]}")
    return done.stdout
