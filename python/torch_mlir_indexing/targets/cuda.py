"""NVIDIA's GPUs, from sm_80 on."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..passes.codegen.machine import Family, Machine
from .backends import why_not_built
from .description import REPLAYABLE, Description

if TYPE_CHECKING:
    from ..runtime.device import Device


class Cuda(Description):
    flags = (
        "--iree-hal-target-device=cuda",
        "--iree-cuda-target=sm_80",
        *REPLAYABLE,
    )
    torch_device_type = "cuda"

    def machine(self) -> Machine:
        return Machine(Family.CUDA, has_float_atomics=True)

    def why_not_compilable(self) -> str | None:
        return why_not_built("cuda")

    def device_features(self, flags: Sequence[str]) -> list[str]:
        given = [flag.partition("=") for flag in (*self.flags, *flags)]
        chosen = [value for name, _, value in given if name == "--iree-cuda-target"][-1]
        return [chosen] if chosen.startswith("sm_") else []

    def open_device(self, work: int | None) -> "Device":
        return _open()


@functools.cache
def _open() -> "Device":
    from ..runtime.direct import CudaDevice

    return CudaDevice()
