"""The late passes that read a module's finished kernels, to check them or record their launches."""

from functools import partial

from ..metal.direct_bindings import launches_on_mps
from ..metal.emulator import retarget
from ..metal.errors import EmulatorError
from ..metal.limits import violations
from ..metal.shaders import read_shaders
from ..passes.errors import Declined, Refusal
from ..passes.ir.bindings import Operation
from ..passes.late.findings import note
from .recorder import ptx_kernels, record


def record_cuda_launches(module: Operation) -> None:
    note(module, launches=record(module, *ptx_kernels(module)))


def check_shaders(module: Operation) -> list[Refusal]:
    shaders = read_shaders(module)
    if refusals := [Refusal(s.location, problem) for s in shaders for problem in violations(s)]:
        return refusals
    note(module, kernels={shader.name: shader.source for shader in shaders})
    note(module, launches=launches_on_mps(shaders, partial(record, module)))
    return []


def emulate_metal(module: Operation) -> None:
    try:
        retarget(module)
    except EmulatorError as error:
        raise Declined(str(error)) from None
