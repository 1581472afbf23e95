"""Any GPU with Vulkan 1.3."""

from collections.abc import Sequence

from ..passes.codegen.machine import Family, Machine
from .description import RECORD_EACH_CALL, Description, spirv_device

# Subgroup operations are left out, since their width differs from one device to the next.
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
