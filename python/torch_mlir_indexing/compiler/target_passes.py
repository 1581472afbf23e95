"""The passes that need more than `passes/` has: a target's description, or Metal's code."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from iree.compiler import ir

from ..errors import CompileError
from ..metal.direct_bindings import launches_on_mps
from ..metal.limits import violations
from ..metal.shaders import read_shaders
from ..passes.bufferize.to_iree_input import to_iree_input
from ..passes.codegen.machine import Family
from ..passes.codegen.make_kernels import INDEX_BITS, make_kernels
from ..passes.errors import Declined, Refusal
from ..passes.ir.bindings import Operation, attributes, body, bytecode_of, nested, operations
from ..passes.late.findings import note
from ..passes.options import Options
from ..targets import Target
from ..targets.cpu import usable_cores
from ..targets.registry import DESCRIPTIONS, SUBGROUP_OPS
from . import client
from .job import Job
from .reading import parse
from .recorder import record
from .survey import Survey, reduces_i64, survey

DEVICE_ATTRIBUTE = "hal.device.targets"


def convert(module: Operation, options: Options) -> None:
    """Lower all but the tmi ops to the dialects that IREE takes as input."""
    demote_f64 = may_demote_f64(survey(module), Target.parse(options.target))
    to_iree_input(module, options, demote_f64=demote_f64)


def may_demote_f64(facts: Survey, target: Target) -> bool:
    """Whether float64 may become float32: it may if only scalars and temporaries have it."""
    has_float64 = DESCRIPTIONS[target].has_float64
    if facts.first_f64 is not None and not has_float64:
        raise Declined("Metal has no float64 (f64): use float32", facts.first_f64)
    return facts.first_f64 is None and not (has_float64 and facts.passes_floats)


def generate(module: Operation, options: Options) -> None:
    """Turn the tmi ops into kernels for a target."""
    target = Target.parse(options.target)
    machine = DESCRIPTIONS[target].machine
    if machine.family is Family.CPU:
        machine = replace(machine, cores=usable_cores())
    if machine.family is Family.SPIRV and reduces_i64(module):  # The device then has no shuffles.
        machine = replace(machine, simd_bits=0)
    index_bits = options.index_bits or survey(module).index_bits()
    make_kernels(module, replace(machine, index_bits=index_bits, has_our_driver=options.for_driver))
    if not options.for_driver and DEVICE_ATTRIBUTE not in module.attributes:
        describe_device(module, target, [])


def run_late_passes(module: Operation, options: Options) -> None:
    """For Metal and Vulkan, run IREE's phases up to `hal`, with the late passes between them.

    Without those, IREE can give a wrong program in silence. The phases run in a child process,
    since some of IREE's flags are global. `iree-compile` can go on from the result.
    """
    target = Target.parse(options.target)
    is_spirv = DESCRIPTIONS[target].machine.family is Family.SPIRV
    if options.for_driver or not (options.late_passes and is_spirv):
        return
    if INDEX_BITS not in module.attributes:
        raise Declined("tmi-run-late-passes takes the output of tmi-make-kernels")
    _drop_folders(module)
    flags = [f"--iree-spirv-index-bits={module.attributes[INDEX_BITS].value}"]
    job = Job(target, flags=flags, ir=bytecode_of(module), is_tuned=True)
    try:
        later = parse(client.build(job).module, job.name, module.context)
    except CompileError as error:
        raise Declined(str(error)) from None
    for operation in operations(body(module)):
        operation.erase()
    for operation in operations(body(later)):
        body(module).append(operation)
    for name in list(module.attributes):
        del module.attributes[name]
    for name, attribute in attributes(later).items():
        module.attributes[name] = attribute


def _drop_folders(module: Operation) -> None:
    """Keep only file names in locations. IREE embeds them, and a folder may be a temporary one."""
    for operation in nested(module):
        if isinstance(old := operation.location, ir.FileLineColLoc):
            name = os.path.basename(old.filename)
            operation.location = ir.Location.file(name, old.start_line, old.start_col, old.context)


def describe_device(module: Operation, target: Target, flags: Sequence[str]) -> None:
    """Give the module our description of a SPIR-V device, unless a flag names another."""
    device = DESCRIPTIONS[target].device
    is_named = any(flag.startswith("--iree-vulkan-target") for flag in flags)
    if device and not (is_named and target is Target.VULKAN):
        if reduces_i64(module):  # Metal's SIMD functions do not take 64-bit integers.
            device = device.replace(SUBGROUP_OPS, "none")
        module.attributes[DEVICE_ATTRIBUTE] = ir.Attribute.parse(f"[{device}]", module.context)


def check_shaders(module: Operation) -> list[Refusal]:
    """Refuse the shaders that exceed Metal's limits, and record the launches for `mps` tensors."""
    shaders = read_shaders(module)
    if refusals := [Refusal(s.location, problem) for s in shaders for problem in violations(s)]:
        return refusals
    note(module, kernels={shader.name: shader.source for shader in shaders})
    note(module, launches=launches_on_mps(shaders, partial(record, module)))
    return []
