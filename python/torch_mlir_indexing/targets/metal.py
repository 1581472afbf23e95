"""Apple's GPUs, and the emulator that runs their shaders on the CPU."""

from collections.abc import Sequence

from ..passes.codegen.machine import Family, Machine
from . import processor_features
from .description import REPLAYABLE, Description, spirv_device

# This is IREE's own description of Apple's GPUs, with the float atomics that Metal 3 has.
_FEATURES = "spirv:v1.3,cap:Shader,cap:AtomicFloat32AddEXT,ext:SPV_EXT_shader_atomic_float_add"
_COMPUTE = (
    "compute = fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, "
    "subgroup = {subgroup}, dot = dp4xi8toi32"
)


class Metal(Description):
    # The driver compiles the text, so that no Xcode is needed.
    flags = (
        "--iree-hal-target-device=metal",
        "--iree-metal-compile-to-metallib=false",
        *REPLAYABLE,
    )
    needs_late_passes = True
    has_float64 = False
    torch_device_type = "mps"

    def machine(self) -> Machine:
        return Machine(Family.SPIRV, has_float_atomics=True, simd_bits=5)

    def device_attribute(self, flags: Sequence[str], reduces_i64: bool) -> str | None:
        # IREE would give 64-bit integers to Metal's SIMD functions, which do not take them.
        compute = _COMPUTE.format(subgroup="none" if reduces_i64 else "shuffle|arithmetic")
        # A pipeline that needs many registers allows fewer threads than the device's 1,024.
        return spirv_device("metal", "metal-msl-fb", "apple", _FEATURES, compute, 256)


class EmulatedMetal(Metal):
    torch_device_type = "cpu"

    def processor(self, flags: Sequence[str]) -> list[str]:
        return list(processor_features()[:1])
