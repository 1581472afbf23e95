"""The targets, and what this machine's processor offers."""

import functools
import os
import platform
import sys
from enum import StrEnum
from pathlib import Path

# The kinds of instruction that a compiler picks by itself, as /proc/cpuinfo names them.
_INSTRUCTIONS = ("sse", "avx", "amx", "fma", "f16c", "bmi", "asimd", "sve", "i8mm", "bf16")


class Target(StrEnum):
    CPU = "cpu"
    VULKAN = "vulkan"
    CUDA = "cuda"
    METAL = "metal"
    METAL_EMULATED = "metal-emulated"

    @classmethod
    def parse(cls, name: str | None) -> "Target":
        if name is None:
            return cls.METAL if sys.platform == "darwin" else cls.CPU
        if name not in tuple(cls):
            raise ValueError(f"target must be one of {', '.join(cls)}, not {name!r}")
        return cls(name)

    @property
    def is_metal(self) -> bool:
        return self in (Target.METAL, Target.METAL_EMULATED)

    @property
    def runs_on_host(self) -> bool:
        return self in (Target.CPU, Target.METAL_EMULATED)


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def processor_features() -> tuple[str, ...]:
    """Return the name of the architecture, followed by those of its extensions."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    listed = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    extensions = sorted(word for word in listed.split() if word.startswith(_INSTRUCTIONS))
    return (platform.machine().replace("arm64", "aarch64"), *extensions)
