"""NVIDIA's GPUs, from sm_80 on."""

import functools
from typing import TYPE_CHECKING

from ..launch.recorder import record
from ..passes.codegen.machine import Family, Machine
from ..passes.ir.bindings import Operation
from ..passes.upstream.empty_dispatches import guard_empty_tensors
from .description import RECORD_EACH_CALL, Description, Findings, LatePass

if TYPE_CHECKING:
    from ..runtime.device import Device


def _record_launches(module: Operation, findings: Findings) -> None:
    findings.launches = record(module)


class Cuda(Description):
    flags = (
        "--iree-hal-target-device=cuda",
        "--iree-cuda-target=sm_80",
        *RECORD_EACH_CALL,
        "--iree-opt-const-expr-hoisting=false",
    )
    torch_device_type = "cuda"
    late_passes = (
        LatePass("hal", "tmi-record-launches", _record_launches),
        LatePass.rewrite("hal", "tmi-guard-empty-dispatches", guard_empty_tensors),
    )

    def machine(self) -> Machine:
        return Machine(Family.CUDA, has_float_atomics=True)

    def open_device(self, work: int | None) -> "Device":
        return _open()


@functools.cache
def _open() -> "Device":
    from ..runtime.direct import CudaDevice

    return CudaDevice()
