"""NVIDIA's GPUs, from sm_80 on."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..launch.recorder import ptx_kernels, record
from ..passes.codegen.machine import Family, Machine
from ..passes.ir.bindings import Operation
from ..passes.upstream.empty_dispatches import guard_empty_tensors
from ..passes.upstream.wide_shuffles import forbid_wide_shuffles, restore_targets
from .backends import why_not_built
from .description import DROP_BARRIERS, REPLAYABLE, Description, Findings, LatePass

if TYPE_CHECKING:
    from ..runtime.device import Device


def _record_launches(module: Operation, findings: Findings) -> None:
    findings.launches = record(module, *ptx_kernels(module))


class Cuda(Description):
    flags = (
        "--iree-hal-target-device=cuda",
        "--iree-cuda-target=sm_80",
        *REPLAYABLE,
    )
    torch_device_type = "cuda"
    late_passes = (
        DROP_BARRIERS,
        LatePass.rewrite("executable-sources", "tmi-forbid-wide-shuffles", forbid_wide_shuffles),
        LatePass.rewrite("executable-targets", "tmi-restore-targets", restore_targets),
        LatePass("hal", "tmi-record-launches", _record_launches),
        LatePass.rewrite("hal", "tmi-guard-empty-dispatches", guard_empty_tensors),
    )

    def machine(self) -> Machine:
        return Machine(Family.CUDA, has_float_atomics=True)

    def why_not_compilable(self) -> str | None:
        return why_not_built("cuda")

    def device_features(self, flags: Sequence[str]) -> list[str]:
        given = [flag.partition("=") for flag in (*self.flags, *flags)]
        chosen = [value for name, _, value in given if name == "--iree-cuda-target"][-1]
        return [chosen] if chosen.startswith("sm_") else []

    def open_device(self, work: int | None) -> "Device":
        return _open()


@functools.cache
def _open() -> "Device":
    from ..runtime.direct import CudaDevice

    return CudaDevice()
