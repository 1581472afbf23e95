"""Runs a workload without us: by `torch_mlir.fx`, plain `iree-compile` and IREE's runtime."""

import resource
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import iree.runtime
import torch
from torch import Tensor

from .workloads import Workload

# On some masks the stock compiler takes all the memory that there is.
_MEMORY_CAP = 8 << 30
_TIME_CAP = 60

FLAGS = {
    "cpu": [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ],
    "vulkan": ["--iree-hal-target-device=vulkan", "--iree-vulkan-target=ampere"],
    "cuda": ["--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80"],
    "metal": ["--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"],
}


class _Module(torch.nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.run = workload.run

    def forward(self, *arguments: Tensor) -> Tensor:
        result = self.run(*arguments)
        return torch.zeros(1) if result is None else result  # IREE cannot return nothing.


def build(workload: Workload, arguments: Sequence[Tensor], target: str, file: Path) -> None:
    from torch_mlir import fx

    module = fx.export_and_import(
        _Module(workload), *arguments, output_type="raw", experimental_support_mutation=True
    )
    compiler = Path(sysconfig.get_path("scripts")) / "iree-compile"
    done = subprocess.run(
        [compiler, "-", "--iree-input-type=torch", "--mlir-disable-threading", *FLAGS[target]],
        input=str(module).encode(),
        capture_output=True,
        timeout=_TIME_CAP,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP)),
    )
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace").partition("\n")[0])
    file.write_bytes(done.stdout)


class Program:
    """A stock program with its arguments on the device."""

    def __init__(self, file: Path, target: str, arguments: Sequence[Tensor]) -> None:
        config = iree.runtime.Config("local-task" if target == "cpu" else target)
        context = iree.runtime.SystemContext(config=config)
        module = iree.runtime.VmModule.copy_buffer(context.instance, file.read_bytes())
        context.add_vm_module(module)
        self._main = context.modules[module.name]["main"]
        self.arguments = [iree.runtime.asdevicearray(config.device, x.numpy()) for x in arguments]

    def __call__(self) -> Any:
        return self._main(*self.arguments)


def to_tensor(array: Any) -> Tensor:
    return torch.from_numpy(array.to_host().copy())
