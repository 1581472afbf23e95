"""What the kernels need to know about a target."""

from dataclasses import dataclass
from enum import Enum, auto

GROUP_SIZE = 256  # Threads in a GPU kernel's group.
MAX_GRID = 65535  # Groups along one axis of the grid, as Vulkan guarantees it.
# Below this many elements, 32 bits hold every address and every thread's overshoot.
NARROW_LIMIT = 2**31 - 2**24


class Family(Enum):
    CPU = auto()
    CUDA = auto()
    SPIRV = auto()  # Vulkan, and Metal, whose shaders IREE makes from SPIR-V.


@dataclass(frozen=True)
class Machine:
    family: Family
    has_float_atomics: bool = False
    cores: int = 1
    dynamic_sizes_are_narrow: bool = False  # No call can reach NARROW_LIMIT elements.

    @property
    def is_gpu(self) -> bool:
        return self.family is not Family.CPU
