"""Compiles a job: our passes, and then IREE's phases with the late passes between them."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from iree.compiler import ir

from ..named_passes import CROSSED_READS, IREE_PHASES, LATE_PIPELINES, PASSES, TUNER_NAME, run_steps
from ..passes.bufferize.to_iree_input import to_plain_iree_input
from ..passes.codegen.make_kernels import Summary
from ..passes.dialect.remarks import read_remarks
from ..passes.errors import Declined, Refusal, Refused
from ..passes.ir.bindings import Operation, bytecode_of
from ..passes.ir.control import index_errors
from ..passes.late.findings import take_findings
from ..passes.options import PASS_NAME, Options
from ..passes.torch_dialect.blockers import blockers
from ..passes.torch_dialect.prepare import public_functions
from ..targets import Target
from ..targets.description import Description
from ..targets.registry import DESCRIPTIONS
from .diagnostics import Blocked, located, reasons_of
from .iree_session import IreeSession
from .job import Job, Outcome
from .reading import read_module
from .survey import Survey, parameter_scopes, signature_of, survey
from .tuner_steps import describe_device, may_demote_f64

_PREPARE, *_TUNER_STEPS = PASSES[TUNER_NAME].steps
# What IREE does up to each of these phases, for a compile that crashes or does not end.
_STEPS = {
    "flow": "fusing ops into kernels",
    "stream": "scheduling kernels",
    "hal": "generating kernels",
    "vm": "generating the host's code",
}


class _Emitted(Exception):
    """The job asked for the IR after a stage, and that stage is done."""


def run(job: Job, announce: Callable[[str], None]) -> Outcome:
    outcome = Outcome()
    try:
        (_run_late_passes if job.is_tuned else _run)(job, outcome, announce)
    except _Emitted as emitted:
        outcome.module = emitted.args[0].encode()
    except Blocked as blocked:
        outcome.blockers = blocked.reasons
    except ir.MLIRError as error:
        outcome.blockers = reasons_of(error)
    return outcome


def _run(job: Job, outcome: Outcome, announce: Callable[[str], None]) -> None:
    target = DESCRIPTIONS[Target(job.target)]
    announce("reading the input")
    module = _prepared(job)
    _emit_if_asked(job, _PREPARE, module)
    if not public_functions(module):
        raise Blocked([f"{job.name}: there is no public function to compile"])
    if not job.from_python:
        signatures = map(signature_of, public_functions(module))
        outcome.signatures = {signature.symbol: asdict(signature) for signature in signatures}
    outcome.parameter_scopes = parameter_scopes(module)
    facts = survey(module)
    options = replace(
        Options.parse(job.bounds, job.deterministic),
        target=job.target,
        index_bits=facts.index_bits(job.sizes_are_narrow),
        fresh_results=job.from_python,
        for_driver=True,
    )

    announce("lowering the indexing")
    _lower(module, job, options, facts, outcome)
    if reason := target.why_not_compilable():
        raise Blocked([reason])
    describe_device(module, target, job.flags)
    more = [f"--iree-spirv-index-bits={options.index_bits}"]
    if job.from_python:  # Its weights are arguments, so there is little to hoist.
        more.append("--iree-opt-const-expr-hoisting=false")
    flags = _flags(target, more, job.flags)
    session = _run_phases(job, bytecode_of(module), flags, IREE_PHASES, announce)
    vars(outcome).update(take_findings(session.module))
    outcome.device_features += target.device_features(job.flags)
    outcome.module = session.finish()
    outcome.processor = target.processor(job.flags)


def _run_late_passes(job: Job, outcome: Outcome, announce: Callable[[str], None]) -> None:
    flags = _flags(DESCRIPTIONS[Target(job.target)], [], job.flags)
    session = _run_phases(job, job.ir, flags, IREE_PHASES[: IREE_PHASES.index("hal") + 1], announce)
    take_findings(session.module)  # Only our runtime reads them.
    outcome.module = session.module.get_asm(enable_debug_info=True, binary=True)


def _prepared(job: Job) -> Operation:
    module = read_module(job.ir, job.name)
    if refusals := PASSES[_PREPARE].run(module, Options.parse(job.bounds, job.deterministic)):
        raise Blocked(map(str, refusals))
    return module


def _lower(module: Operation, job: Job, options: Options, facts: Survey, outcome: Outcome) -> None:
    refusals: list[Refusal] = []
    try:
        demote_f64 = may_demote_f64(facts, DESCRIPTIONS[Target(job.target)])
    except Declined as reason:  # The patterns still run, so that all blockers are listed.
        demote_f64, refusals = False, [Refusal(reason.location, str(reason))]
    steps = tuple(_TUNER_STEPS) if job.tune else (PASS_NAME,)
    try:
        refusals += run_steps(steps, module, options, lambda s: _emit_if_asked(job, s, module))
        if refusals:
            raise Refused([*refusals, *blockers(module)])
        if not job.tune:
            to_plain_iree_input(module, demote_f64=demote_f64)
            _emit_if_asked(job, "tmi-to-iree-input", module)
            run_steps((CROSSED_READS,), module, options, lambda s: _emit_if_asked(job, s, module))
    except Declined as reason:
        raise Blocked([located(reason.location, str(reason))]) from None
    except Refused as refused:
        raise Blocked(map(str, refused.refusals)) from None
    finally:
        outcome.remarks = [asdict(remark) for remark in read_remarks(module)]
    outcome.index_errors = index_errors(module)
    if job.tune:
        summary = Summary.of(module)
        outcome.work = summary.most_work
        outcome.queued, outcome.faults = list(summary.work), summary.faults


def _run_phases(
    job: Job,
    bytecode: bytes,
    flags: list[str],
    wanted: Sequence[str],
    announce: Callable[[str], None],
) -> IreeSession:
    announce("reading the flags")
    session = IreeSession(flags)
    announce(_STEPS["flow"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.mlirbc").write_bytes(bytecode)
        session.parse(str(Path(folder, "input.mlirbc")))

    def emit_if_asked(stage: str) -> None:
        _emit_if_asked(job, stage, session.module)

    for number, phase in enumerate(wanted):
        late_passes = [name for name in LATE_PIPELINES[job.target] if PASSES[name].phase == phase]
        if late_passes or job.emit == phase or phase in _STEPS:
            announce(next(_STEPS[later] for later in IREE_PHASES[number:] if later in _STEPS))
            session.run_to(phase)
            emit_if_asked(phase)
        if refusals := run_steps(late_passes, session.module, Options(), emit_if_asked):
            raise Blocked(map(str, refusals))
        if late_passes:
            session.verify()
    if job.emit:
        message = f"this compile for {job.target} has no stage {job.emit}"
        raise Blocked([located(session.module.location, message)])
    return session


def _emit_if_asked(job: Job, stage: str, module: Operation) -> None:
    if job.emit == stage:
        raise _Emitted(str(module))


def _flags(target: Description, more: Sequence[str], extra: Sequence[str]) -> list[str]:
    """Return IREE's flags. One in `extra` overrides ours of the same name."""
    ours = [
        *target.flags,
        "--iree-input-type=none",
        "--iree-opt-strip-assertions=false",
        "--iree-opt-const-eval=false",  # It is a second compile; an initializer does as well.
        "--iree-input-demote-f64-to-f32=false",  # What may be narrowed has been.
        *more,
    ]
    overridden = {flag.partition("=")[0] for flag in extra}
    return [*(flag for flag in ours if flag.partition("=")[0] not in overridden), *extra]
