"""Describes each target to the compiler: its flags, its features and its tuning numbers."""

import functools
import os
from dataclasses import dataclass, replace

from ..passes.codegen.machine import Family, Machine
from . import Target
from .cpu import processor_features


@dataclass(frozen=True)
class Description:
    flags: tuple[str, ...]  # The flags of IREE's compiler.
    machine: Machine  # All that the kernels know of the target.
    torch_device_type: str | None = None  # Tensors on this torch device are used with no copy.
    has_float64: bool = True
    device: str = ""  # IREE's `#hal.device.target`, where its flags cannot describe the device.


def _spirv_device(name: str, binary: str, arch: str, features: str, compute: str) -> str:
    """Describe a device with groups of 256 threads: a pipeline may allow fewer than its GPU."""
    return (
        f'#hal.device.target<"{name}", [#hal.executable.target<"{name}-spirv", "{binary}", '
        f'{{iree_codegen.target_info = #iree_gpu.target<arch = "{arch}", features = "{features}", '
        f"wgp = <compute = {compute}, subgroup_size_choices = [32], "
        "max_workgroup_sizes = [256, 256, 64], max_thread_count_per_workgroup = 256, "
        "max_workgroup_memory_bytes = 32768, max_workgroup_counts = [65535, 65535, 65535]"
        ">>}>]> : !hal.device"
    )


_TYPES = "fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8"
SUBGROUP_OPS = "shuffle|arithmetic"
_RECORD_EACH_CALL = ("--iree-hal-indirect-command-buffers=false", "--iree-hal-memoization=false")
# These give host code that compiler/recorder.py can follow. A hoisted constant would be a global.
_REPLAYABLE = (*_RECORD_EACH_CALL, "--iree-opt-const-expr-hoisting=false")

_METAL = Description(
    # The driver compiles the text, so that no Xcode is needed.
    ("--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false", *_REPLAYABLE),
    Machine(Family.SPIRV, has_float_atomics=True, simd_bits=5),
    torch_device_type="mps",
    has_float64=False,
    # This is IREE's own description of Apple's GPUs, with the float atomics that Metal 3 has.
    device=_spirv_device(
        "metal",
        "metal-msl-fb",
        "apple",
        "spirv:v1.3,cap:Shader,cap:AtomicFloat32AddEXT,ext:SPV_EXT_shader_atomic_float_add",
        f"{_TYPES}, subgroup = {SUBGROUP_OPS}, dot = dp4xi8toi32",
    ),
)

DESCRIPTIONS = {
    Target.CPU: Description(
        (
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--iree-llvmcpu-target-cpu=host",
        ),
        Machine(Family.CPU),
        torch_device_type="cpu",
    ),
    Target.VULKAN: Description(
        # The driver replays a reused list of fills and copies on the buffers of its first run.
        ("--iree-hal-target-device=vulkan", *_RECORD_EACH_CALL),
        Machine(Family.SPIRV),  # IREE's driver does not enable float atomics.
        # Any GPU with Vulkan 1.3. Subgroup operations are left out, since their width varies.
        device=_spirv_device(
            "vulkan",
            "vulkan-spirv-fb",
            "portable",
            "spirv:v1.3,cap:Shader",
            f"fp64|{_TYPES}, subgroup = none",
        ),
    ),
    Target.CUDA: Description(
        ("--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80", *_REPLAYABLE),
        Machine(Family.CUDA, has_float_atomics=True, compares_exactly=True, simd_bits=5),
        torch_device_type="cuda",
    ),
    Target.METAL: _METAL,
    Target.METAL_EMULATED: replace(_METAL, torch_device_type="cpu"),
}


def needed_processor(target: Target, flags: dict[str, str]) -> list[str]:
    """Return what the host's processor must have. Extensions that a flag chose are not checked."""
    if not target.runs_on_host or "--iree-llvmcpu-target-triple" in flags:
        return []
    is_for_this_one = flags.get("--iree-llvmcpu-target-cpu") == "host"
    return list(processor_features() if is_for_this_one else processor_features()[:1])


def why_not_built(backend: str) -> str | None:
    """Say so if IREE's compiler lacks a back end. TMI_HIDDEN_BACKENDS=cuda imitates a Mac's."""
    if backend in _built() and backend not in os.environ.get("TMI_HIDDEN_BACKENDS", "").split(","):
        return None
    return f"{backend}: this build of IREE's compiler lacks that target, as the one for macOS does"


@functools.cache
def _built() -> list[str]:
    from iree.compiler import query_available_targets  # A saved program runs with no compiler.

    return list(query_available_targets())
