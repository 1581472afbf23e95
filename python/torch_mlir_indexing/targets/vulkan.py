"""Any GPU with Vulkan 1.3."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..passes.codegen.machine import Family, Machine
from ..passes.ir.bindings import Operation, nested
from ..passes.upstream.empty_dispatches import guard_empty_tensors
from . import Target
from .allocations import allocate_at_once, ask_our_pool
from .description import (
    RECORD_EACH_CALL,
    SPIRV_PASSES,
    Description,
    Findings,
    LatePass,
    spirv_device,
)
from .vulkan_queue import (
    declare_buffers_writable,
    keeps_to_one_queue,
    wait_where_needed,
)

if TYPE_CHECKING:
    from ..runtime.device import Device

# No subgroup operations: their width differs from one device to the next.
_COMPUTE = (
    "compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, subgroup = none"
)
# SPIR-V's capabilities that a device need not have, with the names that IREE's driver has for them.
_OPTIONAL = {
    **{name: f"shader_{name.lower()}" for name in ("Int8", "Int16", "Int64", "Float16", "Float64")},
    "StorageBuffer8BitAccess": "storage_buffer_8bit_access",
    "StorageBuffer16BitAccess": "storage_buffer_16bit_access",
}


def _note_features(module: Operation, findings: Findings) -> None:
    shaders = [op for op in nested(module, opaque="spirv.module") if op.name == "spirv.module"]
    # The bindings have no class for this attribute.
    words = {
        word for op in shaders for word in re.findall(r"\w+", str(op.attributes["vce_triple"]))
    }
    findings.device_features = [feature for name, feature in _OPTIONAL.items() if name in words]


def _note_order(module: Operation, findings: Findings) -> None:
    findings.is_in_order = keeps_to_one_queue(module)


class Vulkan(Description):
    # The driver replays a reused list of fills and copies on the buffers of its first run.
    flags = ("--iree-hal-target-device=vulkan", *RECORD_EACH_CALL)
    late_passes = (
        LatePass.rewrite("stream", "tmi-allocate-on-host", allocate_at_once),
        *SPIRV_PASSES,
        LatePass.rewrite("executable-targets", "tmi-declare-writable", declare_buffers_writable),
        LatePass("executable-targets", "tmi-note-features", _note_features),
        LatePass.rewrite("hal", "tmi-guard-empty-dispatches", guard_empty_tensors),
        LatePass("hal", "tmi-note-queue-order", _note_order),
        LatePass.rewrite("hal", "tmi-wait-where-needed", wait_where_needed),
        LatePass.rewrite("hal", "tmi-use-pool", ask_our_pool),
    )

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
