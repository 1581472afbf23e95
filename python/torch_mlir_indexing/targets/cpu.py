"""The CPU of the machine that compiles."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..passes.codegen.machine import Family, Machine
from . import Target, processor_features, usable_cores
from .description import Description

if TYPE_CHECKING:
    from ..runtime.device import Device

# Waking the CPU's workers takes about as long as one thread needs for this many elements.
SMALL_WORK = 1 << 16


class Cpu(Description):
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    )
    torch_device_type = "cpu"

    def machine(self) -> Machine:
        return Machine(Family.CPU, cores=usable_cores())

    def processor(self, flags: Sequence[str]) -> list[str]:
        """Whoever picks a processor with a flag answers for it."""
        if any(flag.startswith("--iree-llvmcpu-target-triple") for flag in flags):
            return []
        is_chosen = any(flag.startswith("--iree-llvmcpu-target-cpu=") for flag in flags)
        return list(processor_features()[:1] if is_chosen else processor_features())

    def open_device(self, work: int | None) -> "Device":
        return _open(work is None or work > SMALL_WORK)


@functools.cache
def _open(threaded: bool) -> "Device":
    from ..runtime.direct import HostDevice

    return HostDevice(Target.CPU, threaded)
