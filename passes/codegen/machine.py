"""Describes a target to the kernels. Each target in `targets/` gives its own `Machine`."""

from dataclasses import dataclass, field
from enum import Enum, auto

GROUP_SIZE = 256  # Threads in a GPU kernel's group.
GROUP_BITS = GROUP_SIZE.bit_length() - 1
SIDE_BY_SIDE_BITS = 5  # Up to 32 interleaved rows share a group, which coalesces its loads.
# The tile that a group sorts or scans. With 64-bit keys and their positions, 24 KiB of Metal's 32.
TILE_BITS = 11
TILE = 1 << TILE_BITS
EACH, PADDED_TILE = TILE // GROUP_SIZE, TILE + TILE // 32
CACHE_LINE = 64  # Bytes, on the CPU.
MAX_GRID = 65535  # Groups along one axis of the grid, as Vulkan guarantees it.
# Below this many elements, 32 bits hold every address and every thread's overshoot.
MAX_32_BIT_ELEMENTS = 2**31 - 2**24


class Family(Enum):
    CPU = auto()
    CUDA = auto()
    SPIRV = auto()  # Vulkan, and Metal, whose shaders IREE makes from SPIR-V.


@dataclass(frozen=True)
class Tuning:
    """Numbers that change a kernel's speed, and never its answer. The defaults suit an H100."""

    # Below this many elements in a slice, neighbouring threads can meet at one element.
    wide_slice: int = 32
    # From this many, sorting the indices costs less than an atomic for each element.
    sorted_slice: int = 8
    # Up to this many updates, one kernel of atomics beats several kernels that sort.
    few_updates: int = 1 << 22
    # Below this many updates, contention is cheap, so `atomic` skips its threadgroup cache.
    contended_updates: int = 1 << 14
    # Up to this many vectors, the GPU has a thread to spare for each.
    spare_threads: int = 1 << 16
    # From this many vectors of updates, a thread for each block of a sorted run fills the GPU.
    walked_vectors: int = 1 << 21
    # The most groups of the kernels that loop over their share of the input.
    atomic_groups: int = 8192
    check_groups: int = 4096
    row_groups: int = 1024
    table_groups: int = 528


@dataclass(frozen=True)
class Machine:
    family: Family
    has_float_atomics: bool = False
    compares_exactly: bool = False  # Float comparisons keep NaN and subnormals.
    simd_bits: int = 0  # A SIMD group has 2 to this power of threads; 0 if it cannot shuffle.
    cores: int = 1
    tuning: Tuning = field(default_factory=Tuning)
    index_bits: int = 64  # With 32, no dynamic size may reach MAX_32_BIT_ELEMENTS.
    # Our driver skips a launch whose grid is empty, and has proved that sizes fit `index_bits`.
    has_our_driver: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.family is not Family.CPU
