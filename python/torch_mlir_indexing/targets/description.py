"""What a target is: its flags, its tuning numbers, its passes and its device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..passes.codegen.machine import Machine
from ..passes.ir.bindings import Operation
from ..passes.upstream.crossed_reads import drop_barriers
from ..passes.upstream.duplicate_threads import drop_duplicate_threads
from ..passes.upstream.missing_barriers import add_missing_barriers
from ..passes.upstream.spirv_kernels import finish_kernels
from ..passes.upstream.spirv_products import fuse_casts, pass_bfloat16_as_integers

if TYPE_CHECKING:
    from ..runtime.device import Device

# Those of IREE's phases that `--emit` can stop after, in order.
IREE_PHASES = ("input", "flow", "stream", "executable-sources", "executable-targets", "hal", "vm")


@dataclass
class Findings:
    """What a target's late passes learn about a module, for the runtime."""

    kernels: dict[str, str] = field(default_factory=dict)  # The text of each Metal shader.
    launches: dict[str, Any] = field(default_factory=dict)  # See launch/recorder.py.
    is_in_order: bool = False  # The device keeps calls in order with no fence.
    device_features: list[str] = field(default_factory=list)  # See runtime/device_features.py.


@dataclass(frozen=True)
class LatePass:
    """A pass of our driver's, run between two of IREE's phases. `iree-compile` does without."""

    phase: str  # As in IREE's `--compile-to`.
    name: str
    run: Callable[[Operation, Findings], object]

    @classmethod
    def rewrite(cls, phase: str, name: str, function: Callable[[Operation], None]) -> "LatePass":
        return cls(phase, name, lambda module, _: function(module))


class Description(ABC):
    """Compiling and running import their own halves late: each works without the other."""

    flags: tuple[str, ...]  # For IREE's compiler.
    late_passes: tuple[LatePass, ...] = ()
    has_float64 = True
    torch_device_type: str | None = None  # PyTorch's tensors there are used with no copy.

    @abstractmethod
    def machine(self) -> Machine:
        """What the kernels need to know."""

    def why_not_compilable(self) -> str | None:
        return None

    def device_attribute(self, flags: Sequence[str], reduces_i64: bool) -> str | None:
        """IREE's `#hal.device.target`, where its flags cannot describe the device."""
        return None

    def processor(self, flags: Sequence[str]) -> list[str]:
        """The features that the host's processor must have to run the module."""
        return []

    def device_features(self, flags: Sequence[str]) -> list[str]:
        """What the device must have, beyond what the late passes find."""
        return []

    @abstractmethod
    def open_device(self, work: int | None) -> "Device":
        """The process's device for a program whose largest kernel visits `work` elements."""

    def probe(self) -> None:
        """Raise `DeviceError` if this machine has no such device."""
        self.open_device(0)


def spirv_device(name: str, binary: str, arch: str, features: str, compute: str, size: int) -> str:
    """The attribute for a device that IREE reaches through SPIR-V. `size` is its largest group."""
    return (
        f'#hal.device.target<"{name}", [#hal.executable.target<"{name}-spirv", "{binary}", '
        f'{{iree_codegen.target_info = #iree_gpu.target<arch = "{arch}", features = "{features}", '
        f"wgp = <{compute}, subgroup_size_choices = [32], "
        f"max_workgroup_sizes = [{size}, {size}, 64], max_thread_count_per_workgroup = {size}, "
        "max_workgroup_memory_bytes = 32768, max_workgroup_counts = [65535, 65535, 65535]"
        ">>}>]> : !hal.device"
    )


DROP_BARRIERS = LatePass.rewrite("flow", "tmi-drop-barriers", drop_barriers)
SPIRV_PASSES = (
    DROP_BARRIERS,
    LatePass.rewrite("executable-sources", "tmi-fuse-casts", fuse_casts),
    LatePass.rewrite("executable-sources", "tmi-bfloat16-as-integers", pass_bfloat16_as_integers),
    LatePass.rewrite("executable-targets", "tmi-finish-spirv", finish_kernels),
    LatePass.rewrite("executable-targets", "tmi-drop-threads", drop_duplicate_threads),
    LatePass.rewrite("executable-targets", "tmi-add-barriers", add_missing_barriers),
)
RECORD_EACH_CALL = ("--iree-hal-indirect-command-buffers=false", "--iree-hal-memoization=false")
# Host code that launch/recorder.py can follow. A hoisted constant would be a global.
REPLAYABLE = (*RECORD_EACH_CALL, "--iree-opt-const-expr-hoisting=false")
