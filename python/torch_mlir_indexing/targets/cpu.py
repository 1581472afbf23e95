"""What this machine's processor offers."""

import functools
import os
import platform
import sys
from pathlib import Path

# Waking the CPU's workers takes about as long as one thread needs for this many elements.
SMALL_WORK = 1 << 16
# The kinds of instruction that a compiler picks by itself, as /proc/cpuinfo names them.
_INSTRUCTIONS = ("sse", "avx", "amx", "fma", "f16c", "bmi", "asimd", "sve", "i8mm", "bf16")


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
