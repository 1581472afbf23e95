"""The description of each target."""

from . import Target
from .cpu import Cpu
from .cuda import Cuda
from .description import Description
from .metal import EmulatedMetal, Metal
from .vulkan import Vulkan

DESCRIPTIONS: dict[Target, Description] = {
    Target.CPU: Cpu(),
    Target.VULKAN: Vulkan(),
    Target.CUDA: Cuda(),
    Target.METAL: Metal(),
    Target.METAL_EMULATED: EmulatedMetal(),
}
