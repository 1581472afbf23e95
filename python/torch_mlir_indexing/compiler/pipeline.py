"""The steps from the torch dialect to an IREE module."""

import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from iree.compiler import ir

from ..launch.recorder import record
from ..metal.errors import EmulatorError
from ..metal.limits import violations
from ..metal.shaders import read_shaders
from ..passes.errors import Declined
from ..passes.ir.bindings import Operation
from ..passes.lowering import run_pass
from ..passes.options import Options
from ..passes.tune.empty_tensors import guard_empty_tensors
from ..passes.tune.iree_input import convert_to_iree_input
from ..passes.tune.machine import Family, Machine
from ..passes.tune.spirv import finish_kernels
from ..passes.tune.tuner import Tuner
from ..targets import Target, processor_features
from .blockers import other_blockers
from .devices import device_attribute, flags_for, machine_for
from .diagnostics import Blocked, located, reasons_of
from .job import Job, Outcome
from .phases import Phases
from .pooling import ask_our_pool, pool_large_results
from .reading import bytecode_of, public_functions, read_module
from .survey import parameter_scopes, reduces_i64, signature_of, survey
from .vulkan import (
    allocate_at_once,
    declare_buffers_writable,
    keeps_to_one_queue,
    wait_where_needed,
)


def run(job: Job, announce: Callable[[str], None]) -> Outcome:
    outcome = Outcome()
    try:
        _run(job, outcome, announce)
    except Blocked as blocked:
        outcome.blockers = blocked.reasons
    except ir.MLIRError as error:
        outcome.blockers = reasons_of(error)
    except EmulatorError as error:
        outcome.blockers = [str(error)]
    return outcome


def _run(job: Job, outcome: Outcome, announce: Callable[[str], None]) -> None:
    target = Target(job.target)
    announce("reading the input")
    module = read_module(job.ir, job.name)
    if not public_functions(module):
        raise Blocked([f"{job.name}: there is no public function to compile"])
    if not job.from_python:
        signatures = map(signature_of, public_functions(module))
        outcome.signatures = {signature.symbol: asdict(signature) for signature in signatures}
    outcome.parameter_scopes = parameter_scopes(module)
    facts = survey(module)
    is_narrow = not facts.has_huge_tensors and (job.sizes_are_narrow or not facts.has_dynamic_sizes)
    machine = machine_for(target, is_narrow)

    announce("lowering the indexing")
    refused = []
    if target.is_metal and facts.first_f64 is not None:
        refused = [located(facts.first_f64, "Metal has no float64 (f64): use float32")]
    # Without float64 tensors, what is left in float64 is Python's scalars.
    demote_f64 = facts.first_f64 is None and (target.is_metal or not facts.passes_floats)
    _lower(module, job, machine, outcome, refused, demote_f64)

    announce("reading the flags")
    phases = Phases(flags_for(target, is_narrow, demote_f64, job.flags))
    announce("generating kernels")
    _hand_over(module, device_attribute(target, job.flags, reduces_i64(module)), phases)
    if target is Target.VULKAN:
        phases.run_to("stream")
        allocate_at_once(phases.module)
    if machine.family is Family.SPIRV:
        phases.run_to("executable-targets")
        finish_kernels(phases.module)
    if target is Target.VULKAN:
        declare_buffers_writable(phases.module)
    phases.run_to("hal")
    if target is Target.CPU:
        pool_large_results(phases.module)
    if target is Target.CUDA:
        outcome.launches = record(phases.module)
    if machine.is_gpu:
        guard_empty_tensors(phases.module)
    if target is Target.VULKAN:
        outcome.is_in_order = keeps_to_one_queue(phases.module)
        wait_where_needed(phases.module)
        ask_our_pool(phases.module)
    if target.is_metal:
        outcome.kernels = _metal_kernels(phases.module)
    if target is Target.METAL_EMULATED:
        from ..metal.emulator import retarget  # Only this target pays for importing NumPy.

        announce("building the shaders for the emulator")
        retarget(phases.module)
    outcome.module = phases.finish()
    outcome.processor = _processor(target, job.flags)


def _lower(
    module: Operation,
    job: Job,
    machine: Machine,
    outcome: Outcome,
    refused: list[str],
    demote_f64: bool,
) -> None:
    options = Options.parse(job.bounds, job.deterministic)
    tuner = Tuner(module, options, machine, fresh_results=job.from_python) if job.tune else None
    try:
        if refusals := [*refused, *map(str, tuner.lower() if tuner else run_pass(module, options))]:
            raise Blocked([*refusals, *other_blockers(read_module(job.ir, job.name))])
        if tuner:
            tuner.finish(demote_f64)
        else:
            convert_to_iree_input(module)
    except (ir.MLIRError, Declined) as error:
        reasons = reasons_of(error) if isinstance(error, ir.MLIRError) else [str(error)]
        raise Blocked(other_blockers(read_module(job.ir, job.name)) or reasons) from None
    finally:
        outcome.stories = [asdict(story) for story in tuner.stories] if tuner else []
    if tuner:
        known = [count for count in tuner.work.values() if count is not None]
        outcome.work = max(known) if known and len(known) == len(tuner.work) else None
        outcome.queued, outcome.faults = list(tuner.work), tuner.faults


def _hand_over(module: Operation, device: str | None, phases: Phases) -> None:
    if device:
        module.attributes["hal.device.targets"] = ir.Attribute.parse(f"[{device}]", module.context)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.mlirbc")
        path.write_bytes(bytecode_of(module))
        phases.parse(str(path))


def _metal_kernels(module: Operation) -> dict[str, str]:
    shaders = read_shaders(module)
    if problems := [located(s.location, problem) for s in shaders for problem in violations(s)]:
        raise Blocked(problems)
    return {shader.name: shader.source for shader in shaders}


def _processor(target: Target, flags: list[str]) -> list[str]:
    """What a machine must have to run the module. Whoever picks a processor answers for it."""
    if not target.runs_on_host or any(f.startswith("--iree-llvmcpu-target-triple") for f in flags):
        return []
    is_chosen = any(flag.startswith("--iree-llvmcpu-target-cpu=") for flag in flags)
    features = processor_features()
    return list(features if target is Target.CPU and not is_chosen else features[:1])
