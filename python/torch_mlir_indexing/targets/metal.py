"""Apple's GPUs, and the emulator that runs their shaders on the CPU."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import DeviceError
from ..launch.recorder import record
from ..passes.codegen.machine import Family, Machine
from ..passes.ir.bindings import Operation
from ..passes.upstream.empty_dispatches import guard_empty_tensors
from ..passes.upstream.fast_math import decide_on_bits
from . import Target, processor_features
from .allocations import allocate_at_once, ask_our_pool
from .description import (
    REPLAYABLE,
    SPIRV_PASSES,
    Description,
    Findings,
    LatePass,
    spirv_device,
)

if TYPE_CHECKING:
    from ..runtime.device import Device

# IREE's own description of Apple's GPUs, with the float atomics that Metal 3 has.
_FEATURES = "spirv:v1.3,cap:Shader,cap:AtomicFloat32AddEXT,ext:SPV_EXT_shader_atomic_float_add"
_COMPUTE = (
    "compute = fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, "
    "subgroup = {subgroup}, dot = dp4xi8toi32"
)


def _check_shaders(module: Operation, findings: Findings) -> None:
    from ..compiler.diagnostics import Blocked, located
    from ..metal.direct_bindings import launchable
    from ..metal.limits import violations
    from ..metal.shaders import read_shaders

    shaders = read_shaders(module)
    if problems := [located(s.location, problem) for s in shaders for problem in violations(s)]:
        raise Blocked(problems)
    findings.kernels = {shader.name: shader.source for shader in shaders}
    findings.launches = record(module, *launchable(shaders))


def _emulate(module: Operation) -> None:
    from ..metal.emulator import retarget

    retarget(module)


class Metal(Description):
    # The driver compiles the text, so that no Xcode is needed.
    flags = (
        "--iree-hal-target-device=metal",
        "--iree-metal-compile-to-metallib=false",
        *REPLAYABLE,
    )
    late_passes: tuple[LatePass, ...] = (
        LatePass.rewrite("stream", "tmi-allocate-on-host", allocate_at_once),
        *SPIRV_PASSES,
        LatePass.rewrite("executable-targets", "tmi-decide-on-bits", decide_on_bits),
        LatePass("hal", "tmi-check-shaders", _check_shaders),
        LatePass.rewrite("hal", "tmi-guard-empty-dispatches", guard_empty_tensors),
        LatePass.rewrite("hal", "tmi-use-pool", ask_our_pool),
    )
    has_float64 = False
    torch_device_type = "mps"

    def machine(self) -> Machine:
        return Machine(Family.SPIRV, has_float_atomics=True)

    def device_attribute(self, flags: Sequence[str], reduces_i64: bool) -> str | None:
        # IREE would give 64-bit integers to Metal's SIMD functions, which do not take them.
        compute = _COMPUTE.format(subgroup="none" if reduces_i64 else "shuffle|arithmetic")
        # A pipeline that needs many registers allows fewer threads than the device's 1,024.
        return spirv_device("metal", "metal-msl-fb", "apple", _FEATURES, compute, 256)

    def open_device(self, work: int | None) -> "Device":
        return _open()


class EmulatedMetal(Metal):
    late_passes = (*Metal.late_passes, LatePass.rewrite("hal", "tmi-emulate-metal", _emulate))
    torch_device_type = "cpu"

    def processor(self, flags: Sequence[str]) -> list[str]:
        return list(processor_features()[:1])

    def open_device(self, work: int | None) -> "Device":
        return _open_emulator()


@functools.cache
def _open() -> "Device":
    from ..runtime.unified import UnifiedDevice

    if sys.platform != "darwin":
        raise DeviceError(
            "there is no Metal device on this machine; "
            'target="metal-emulated" runs the same shaders on the CPU'
        )
    return UnifiedDevice()


@functools.cache
def _open_emulator() -> "Device":
    from ..runtime.direct import HostDevice

    return HostDevice(Target.METAL_EMULATED, False)
