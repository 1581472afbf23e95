"""The CPU of the machine that compiles."""

from collections.abc import Sequence

from ..passes.codegen.machine import Family, Machine
from . import processor_features, usable_cores
from .description import Description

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
        """If a flag chooses the processor, the program does not check for its extensions."""
        if any(flag.startswith("--iree-llvmcpu-target-triple") for flag in flags):
            return []
        is_chosen = any(flag.startswith("--iree-llvmcpu-target-cpu=") for flag in flags)
        return list(processor_features()[:1] if is_chosen else processor_features())
