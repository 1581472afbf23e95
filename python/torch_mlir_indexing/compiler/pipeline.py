"""Compiles a job: our passes, and then IREE's phases with the late passes between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import CompileError
from ..manifest import Manifest
from ..named_passes import CROSSED_READS, IREE_PHASES, LATE_PASSES, PASSES, TUNER_NAME, run_steps
from ..passes.analysis.functions import public_functions
from ..passes.bufferize.to_iree_input import to_plain_iree_input
from ..passes.codegen.make_kernels import summary_of
from ..passes.dialect.remarks import read_remarks
from ..passes.errors import Declined, Refusal, Refused
from ..passes.ir.bindings import Operation, bytecode_of
from ..passes.ir.builder import working_on
from ..passes.ir.control import index_errors
from ..passes.late.findings import take_findings
from ..passes.options import PASS_NAME
from ..passes.patterns.loading import unpack
from ..passes.patterns.registry import PatternError
from ..passes.torch_dialect.blockers import blockers
from ..targets import Target
from ..targets.registry import DESCRIPTIONS, needed_processor, why_not_built
from .diagnostics import as_compile_error
from .iree_session import IreeSession
from .job import Job, Outcome
from .reading import read_module
from .survey import Survey, parameter_scopes, signatures_of, survey
from .target_passes import describe_device, may_demote_f64

_PREPARE, *_TUNER_STEPS = PASSES[TUNER_NAME].steps
# What IREE does up to each of these phases, for a compile that crashes or does not end.
_STEPS = {
    "flow": "fusing ops into kernels",
    "stream": "scheduling kernels",
    "hal": "generating kernels",
    "vm": "generating the host's code",
}
_FLAGS = (
    "--iree-input-type=none",
    "--iree-opt-strip-assertions=false",
    "--iree-opt-const-eval=false",  # It is a second compile; an initializer does as well.
    "--iree-input-demote-f64-to-f32=false",  # What may be narrowed has been.
)


class _Emitted(Exception):
    """The job asked for the IR after a stage, and that stage is done."""


class Compilation:
    """Does one job. `announce` is told of each step as it starts."""

    def __init__(self, job: Job, announce: Callable[[str], None]) -> None:
        self._job, self._options, self._announce = job, job.options, announce
        self._manifest = Manifest(job.target.value, fresh_results=job.tune and job.from_python)
        self._outcome = Outcome(self._manifest)

    def run(self) -> Outcome:
        try:
            unpack(self._job.patterns)
            with as_compile_error():
                self._outcome.module = self._to_hal() if self._job.is_tuned else self._compile()
        except _Emitted as emitted:
            self._outcome.module = str(emitted).encode()
        except (CompileError, PatternError) as error:
            self._outcome.blockers = str(error).split("\n")
        return self._outcome

    def _compile(self) -> bytes:
        job, manifest = self._job, self._manifest
        self._announce("reading the input")
        module = read_module(job.ir, job.name)
        if refusals := self._run_passes([_PREPARE], module):
            raise Refused(refusals)
        if not public_functions(module):
            raise Declined(f"{job.name}: there is no public function to compile")
        if not job.from_python:
            manifest.functions = signatures_of(module)
        manifest.parameter_scopes = parameter_scopes(module)
        facts = survey(module)
        bits = facts.index_bits(job.sizes_are_narrow)
        self._options = replace(
            job.options, index_bits=bits, fresh_results=job.from_python, for_driver=True
        )

        self._announce("lowering the indexing")
        try:
            self._lower(module, facts)
        finally:
            self._outcome.remarks = list(read_remarks(module))
        if job.target is Target.CUDA and (reason := why_not_built("cuda")):
            raise Declined(reason)
        describe_device(module, job.target, job.flags)
        more = [f"--iree-spirv-index-bits={bits}"]
        if job.from_python:  # Its weights are arguments, so there is little to hoist.
            more.append("--iree-opt-const-expr-hoisting=false")
        session = self._run_phases(bytecode_of(module), more, IREE_PHASES)
        vars(manifest).update(take_findings(session.module))
        manifest.processor = needed_processor(job.target, session.flags)
        if job.target is Target.CUDA and session.flags["--iree-cuda-target"].startswith("sm_"):
            manifest.device_features.append(session.flags["--iree-cuda-target"])
        return session.finish()

    def _to_hal(self) -> bytes:
        module = self._run_phases(self._job.ir, [], IREE_PHASES[: IREE_PHASES.index("vm")]).module
        take_findings(module)  # Only our runtime reads them.
        return bytes(module.get_asm(enable_debug_info=True, binary=True))

    def _lower(self, module: Operation, facts: Survey) -> None:
        job, manifest = self._job, self._manifest
        refusals: list[Refusal] = []
        try:
            demote_f64 = may_demote_f64(facts, job.target)
        except Declined as reason:  # The patterns still run, so that all blockers are listed.
            refusals.append(Refusal(reason.location, str(reason)))
        refusals += self._run_passes(_TUNER_STEPS if job.tune else [PASS_NAME], module)
        if refusals:
            raise Refused([*refusals, *blockers(module)])
        if job.tune:
            manifest.queued, manifest.faults, manifest.work = summary_of(module)
        else:
            with working_on(module):
                to_plain_iree_input(module, demote_f64=demote_f64)
            self._emit_if_asked("tmi-to-iree-input", module)
            self._run_passes([CROSSED_READS], module)
        manifest.index_errors = index_errors(module)

    def _run_phases(self, bytecode: bytes, more: list[str], phases: Sequence[str]) -> IreeSession:
        job = self._job
        self._announce("reading the flags")
        session = IreeSession([*DESCRIPTIONS[job.target].flags, *_FLAGS, *more], job.flags)
        self._announce(_STEPS["flow"])
        session.parse(bytecode)
        for number, phase in enumerate(phases):
            late = [p.name for p in LATE_PASSES if p.phase == phase and job.target in p.targets]
            if late or job.emit == phase or phase in _STEPS:
                self._announce(next(_STEPS[p] for p in IREE_PHASES[number:] if p in _STEPS))
                session.run_to(phase)
                self._emit_if_asked(phase, session.module)
            if refusals := self._run_passes(late, session.module):
                raise Refused(refusals)
            if late:
                session.module.verify()
        if job.emit:
            message = f"this compile for {job.target} has no stage {job.emit}"
            raise Declined(message, session.module.location)
        return session

    def _run_passes(self, names: Sequence[str], module: Operation) -> list[Refusal]:
        return run_steps(names, module, self._options, lambda n: self._emit_if_asked(n, module))

    def _emit_if_asked(self, stage: str, module: Operation) -> None:
        if self._job.emit == stage:
            raise _Emitted(str(module))
