"""The steps of the tuner that depend on the target."""

import os
from dataclasses import replace

from iree.compiler import ir

from ..errors import CompileError
from ..passes.bufferize.to_iree_input import to_iree_input
from ..passes.codegen.machine import Family
from ..passes.codegen.make_kernels import INDEX_BITS, make_kernels
from ..passes.errors import Declined, Refusal
from ..passes.ir.bindings import Operation, attributes, body, bytecode_of, nested, operations
from ..passes.options import Options
from ..targets import Target
from ..targets.description import Description
from ..targets.registry import DESCRIPTIONS
from . import client
from .job import Job
from .reading import parse
from .survey import Survey, reduces_i64, survey

DEVICE_ATTRIBUTE = "hal.device.targets"


def convert(module: Operation, options: Options) -> None:
    demote_f64 = may_demote_f64(survey(module), _description(options))
    to_iree_input(module, options, demote_f64=demote_f64)


def may_demote_f64(facts: Survey, target: Description) -> bool:
    """Whether float64 may become float32: it may if only scalars and temporaries have it."""
    if facts.first_f64 is not None and not target.has_float64:
        raise Declined("Metal has no float64 (f64): use float32", facts.first_f64)
    return facts.first_f64 is None and not (target.has_float64 and facts.passes_floats)


def generate(module: Operation, options: Options) -> None:
    target = _description(options)
    machine = target.machine()
    if machine.family is Family.SPIRV and reduces_i64(module):  # The device then has no shuffles.
        machine = replace(machine, simd_bits=0)
    index_bits = options.index_bits or survey(module).index_bits()
    make_kernels(module, replace(machine, index_bits=index_bits, has_our_driver=options.for_driver))
    if not options.for_driver and DEVICE_ATTRIBUTE not in module.attributes:
        describe_device(module, target, [])


def run_late_passes(module: Operation, options: Options) -> list[Refusal]:
    """Take the module to IREE's `hal` phase, from which `iree-compile` can go on.

    The phases run in a child process, since some of IREE's flags are global.
    """
    if options.for_driver or not (options.late_passes and _description(options).needs_late_passes):
        return []
    if INDEX_BITS not in module.attributes:
        raise Declined("tmi-run-late-passes takes the output of tmi-make-kernels")
    _drop_folders(module)
    job = Job(bytecode_of(module), "<module>", Target.parse(options.target).value, is_tuned=True)
    job.flags.append(f"--iree-spirv-index-bits={module.attributes[INDEX_BITS].value}")
    try:
        later = parse(client.build(job).module, job.name, module.context)
    except CompileError as error:
        return [Refusal(module.location, str(error))]
    for operation in operations(body(module)):
        operation.erase()
    for operation in operations(body(later)):
        body(module).append(operation)
    for name in list(module.attributes):
        del module.attributes[name]
    for name, attribute in attributes(later).items():
        module.attributes[name] = attribute
    return []


def _drop_folders(module: Operation) -> None:
    """Keep only file names in locations. IREE embeds them, and a folder may be a temporary one."""
    for operation in nested(module):
        if isinstance(old := operation.location, ir.FileLineColLoc):
            name = os.path.basename(old.filename)
            operation.location = ir.Location.file(name, old.start_line, old.start_col, old.context)


def describe_device(module: Operation, target: Description, flags: list[str]) -> None:
    if device := target.device_attribute(flags, reduces_i64(module)):
        module.attributes[DEVICE_ATTRIBUTE] = ir.Attribute.parse(f"[{device}]", module.context)


def _description(options: Options) -> Description:
    return DESCRIPTIONS[Target.parse(options.target)]
