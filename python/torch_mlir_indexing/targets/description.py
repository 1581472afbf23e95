"""Describes a target to the compiler: its flags, its features and its tuning numbers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..passes.codegen.machine import Machine


class Description(ABC):
    flags: tuple[str, ...]  # The flags of IREE's compiler.
    needs_late_passes = False  # Without them, IREE can give a wrong program in silence.
    has_float64 = True
    torch_device_type: str | None = None  # Tensors on this torch device are used with no copy.

    @abstractmethod
    def machine(self) -> Machine:
        """Return what the kernel generators need to know about the target."""

    def why_not_compilable(self) -> str | None:
        return None

    def device_attribute(self, flags: Sequence[str], reduces_i64: bool) -> str | None:
        """Return IREE's `#hal.device.target`, where its flags cannot describe the device."""
        return None

    def processor(self, flags: Sequence[str]) -> list[str]:
        """Return the features that the host's processor must have to run the module."""
        return []

    def device_features(self, flags: Sequence[str]) -> list[str]:
        """Return what the device must have, beyond what the late passes find."""
        return []


def spirv_device(name: str, binary: str, arch: str, features: str, compute: str, size: int) -> str:
    """Describe a device that IREE reaches through SPIR-V. `size` is its largest group."""
    return (
        f'#hal.device.target<"{name}", [#hal.executable.target<"{name}-spirv", "{binary}", '
        f'{{iree_codegen.target_info = #iree_gpu.target<arch = "{arch}", features = "{features}", '
        f"wgp = <{compute}, subgroup_size_choices = [32], "
        f"max_workgroup_sizes = [{size}, {size}, 64], max_thread_count_per_workgroup = {size}, "
        "max_workgroup_memory_bytes = 32768, max_workgroup_counts = [65535, 65535, 65535]"
        ">>}>]> : !hal.device"
    )


RECORD_EACH_CALL = ("--iree-hal-indirect-command-buffers=false", "--iree-hal-memoization=false")
# These give host code that compiler/recorder.py can follow. A hoisted constant would be a global.
REPLAYABLE = (*RECORD_EACH_CALL, "--iree-opt-const-expr-hoisting=false")
