"""The two steps of the tuner that depend on the target."""

from dataclasses import replace

from iree.compiler import ir

from ..passes.bufferize.to_iree_input import lower_untuned, to_iree_input
from ..passes.codegen.machine import Family
from ..passes.codegen.make_kernels import make_kernels
from ..passes.errors import Declined
from ..passes.ir.bindings import Operation
from ..passes.options import Options
from ..targets import Target
from ..targets.description import Description
from ..targets.registry import DESCRIPTIONS
from .survey import Survey, reduces_i64, survey

DEVICE_ATTRIBUTE = "hal.device.targets"


def convert(module: Operation, options: Options) -> None:
    demote_f64 = may_demote_f64(survey(module), _description(options))
    lower_untuned(module)
    to_iree_input(module, options, demote_f64=demote_f64)


def may_demote_f64(facts: Survey, target: Description) -> bool:
    """Without float64 tensors, only Python's scalars and stock's variances are in float64."""
    if facts.first_f64 is not None and not target.has_float64:
        raise Declined("Metal has no float64 (f64): use float32", facts.first_f64)
    return facts.first_f64 is None and not (target.has_float64 and facts.passes_floats)


def generate(module: Operation, options: Options) -> None:
    target = _description(options)
    machine = target.machine()
    # Unless told otherwise, `iree-compile` addresses SPIR-V buffers with 32 bits.
    index_bits = options.index_bits or (32 if machine.family is Family.SPIRV else 64)
    make_kernels(module, replace(machine, index_bits=index_bits, has_our_driver=options.for_driver))
    if not options.for_driver and DEVICE_ATTRIBUTE not in module.attributes:
        describe_device(module, target, [])


def describe_device(module: Operation, target: Description, flags: list[str]) -> None:
    if device := target.device_attribute(flags, reduces_i64(module)):
        module.attributes[DEVICE_ATTRIBUTE] = ir.Attribute.parse(f"[{device}]", module.context)


def _description(options: Options) -> Description:
    return DESCRIPTIONS[Target.parse(options.target)]
