"""The steps from the torch dialect to an IREE module."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from iree.compiler import ir

from ..metal.errors import EmulatorError
from ..passes.codegen.machine import Machine
from ..passes.errors import Declined
from ..passes.ir.bindings import Operation
from ..passes.lowering import run_pass
from ..passes.options import Options
from ..passes.tune.tuner import Tuner
from ..passes.upstream.torch_input import convert_to_iree_input
from ..targets import Target
from ..targets.description import Description, Findings
from ..targets.registry import DESCRIPTIONS
from .blockers import other_blockers
from .diagnostics import Blocked, located, reasons_of
from .job import Job, Outcome
from .phases import Phases
from .reading import bytecode_of, public_functions, read_module
from .survey import parameter_scopes, reduces_i64, signature_of, survey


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
    description = DESCRIPTIONS[target]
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
    machine = replace(description.machine(), dynamic_sizes_are_narrow=is_narrow)

    announce("lowering the indexing")
    refused = []
    if target.is_metal and facts.first_f64 is not None:
        refused = [located(facts.first_f64, "Metal has no float64 (f64): use float32")]
    # Without float64 tensors, what is left in float64 is Python's scalars.
    demote_f64 = facts.first_f64 is None and (target.is_metal or not facts.passes_floats)
    _lower(module, job, machine, outcome, refused, demote_f64)

    announce("reading the flags")
    phases = Phases(_flags(description, is_narrow, demote_f64, job.flags))
    announce("generating kernels")
    _hand_over(module, description.device_attribute(job.flags, reduces_i64(module)), phases)
    findings = Findings()
    for late in description.late_passes:
        phases.run_to(late.phase)
        late.run(phases.module, findings)
    vars(outcome).update(vars(findings))
    outcome.module = phases.finish()
    outcome.processor = description.processor(job.flags)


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


def _flags(
    target: Description, is_narrow: bool, demote_f64: bool, extra: Sequence[str]
) -> list[str]:
    """`extra` overrides our flags of the same name."""
    ours = [
        *target.flags,
        "--iree-input-type=none",
        "--iree-opt-strip-assertions=false",
        "--iree-opt-const-eval=false",  # It is a second compile; an initializer does as well.
        f"--iree-input-demote-f64-to-f32={str(demote_f64).lower()}",
        f"--iree-spirv-index-bits={32 if is_narrow else 64}",
    ]
    overridden = {flag.partition("=")[0] for flag in extra}
    return [*(flag for flag in ours if flag.partition("=")[0] not in overridden), *extra]
