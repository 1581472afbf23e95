"""Any GPU with Vulkan 1.3."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..passes.codegen.machine import Family, Machine
from . import Target
from .description import RECORD_EACH_CALL, Description, spirv_device

if TYPE_CHECKING:
    from ..runtime.device import Device

# No subgroup operations: their width differs from one device to the next.
_COMPUTE = (
    "compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, subgroup = none"
)


class Vulkan(Description):
    # The driver replays a reused list of fills and copies on the buffers of its first run.
    flags = ("--iree-hal-target-device=vulkan", *RECORD_EACH_CALL)
    needs_late_passes = True

    def machine(self) -> Machine:
        return Machine(Family.SPIRV)  # IREE's driver does not enable float atomics.

    def device_attribute(self, flags: Sequence[str], reduces_i64: bool) -> str | None:
        if any(flag.startswith("--iree-vulkan-target") for flag in flags):
            return None
        features = "spirv:v1.3,cap:Shader"
        return spirv_device("vulkan", "vulkan-spirv-fb", "portable", features, _COMPUTE, 256)

    def open_device(self, work: int | None) -> "Device":
        return _open()

    def probe(self) -> None:
        _probe()


@functools.cache
def _open() -> "Device":
    from ..runtime.resources import destroy_at_exit
    from ..runtime.staged import StagedDevice

    device = StagedDevice(Target.VULKAN, "vulkan")
    destroy_at_exit(device.hal)
    return device


@functools.cache
def _probe() -> None:
    """The device is not kept: IREE's threads spin for as long as Mesa's software one is open."""
    from ..runtime.device import open_hal

    open_hal(Target.VULKAN, "vulkan")
