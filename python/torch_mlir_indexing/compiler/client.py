"""Runs a job in a child process, so that a crash in the compiler is only an exception here."""

import os
import pickle
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import CompileError
from ..files import read_cached, stamp_of, write_cached
from ..manifest import Manifest
from ..passes.patterns.loading import pack
from ..passes.patterns.registry import PatternError
from ..versions import warn_if_untested
from . import cache
from .job import Job, Outcome

_WORKER = "torch_mlir_indexing.compiler.worker"
_LOG_LINES = 12
_QUIET_SECONDS = 2.0  # A terminal shows the steps of a compile that takes longer than this.
_STUCK_SECONDS = 120.0  # Elsewhere, only a step that takes longer than this is shown.
_CLEAR_LINE = "\r\x1b[K"


def time_limit(seconds: float | None) -> float | None:
    """Check and return the given limit, or else that of TMI_COMPILE_TIMEOUT."""
    name = "TMI_COMPILE_TIMEOUT" if seconds is None else "timeout"
    given = (os.environ.get(name) or None) if seconds is None else seconds
    with suppress(TypeError, ValueError):
        if given is None or float(given) > 0:
            return None if given is None else float(given)
    raise ValueError(f"{name} must be a positive number of seconds, not {given!r}")


def build(job: Job, timeout: float | None = None) -> Outcome:
    """Compile as `attempt` does, and raise `CompileError` if anything blocks the build."""
    outcome = attempt(job, timeout)
    if outcome.blockers:
        raise CompileError("\n".join(outcome.blockers))
    return outcome


def attempt(job: Job, timeout: float | None = None) -> Outcome:
    warn_if_untested("iree-base-compiler")
    try:
        job = replace(job, patterns=pack(job.ir))
    except PatternError as error:
        return Outcome(Manifest(job.target), blockers=[str(error)])
    # A flag may name a file to read or to write, which the key would not cover.
    is_cacheable = not _prints(job) and not any("/" in flag for flag in job.flags)
    key = cache.key_of(job)
    if is_cacheable and (cached := read_cached("programs", key)):
        found: Outcome = pickle.loads(cached)
        if all(stamp_of(file) == stamp for file, stamp in found.imported.items()):
            return found
    outcome = _run_worker(job, time_limit(timeout))
    if is_cacheable and not outcome.blockers:
        write_cached("programs", key, pickle.dumps(outcome))
    return outcome


def _run_worker(job: Job, timeout: float | None) -> Outcome:
    home = str(Path(__file__).parents[2])  # The child must find this copy, installed or not.
    folders = [None if home.endswith("-packages") else home, os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    with tempfile.TemporaryDirectory(prefix="torch-mlir-indexing-") as folder:
        request, reply, log = (Path(folder, name) for name in ("job", "outcome", "log"))
        request.write_bytes(pickle.dumps(job))
        with log.open("wb") as log_file:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", _WORKER, request, reply],
                stdin=subprocess.PIPE,  # Closes when this process dies, which ends the child.
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment | {"TMPDIR": folder},
                start_new_session=True,  # So that its linker and clang can be ended with it.
            )
        with child:
            try:
                step = _follow(child, job, timeout)
                child.wait()
            finally:
                if child.returncode != 0:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
        said = log.read_text(errors="replace")
        if child.returncode or not reply.exists():
            raise _crash(job, child.returncode, step, said)
        if _prints(job):
            print(said, end="", file=sys.stderr)
        outcome: Outcome = pickle.loads(reply.read_bytes())
        return outcome


def _prints(job: Job) -> bool:
    """Whether a flag asks IREE for a dump or a report."""
    words = ("dump", "print", "timing", "statistics", "debug")
    return any(word in flag for flag in job.flags for word in words)


def _follow(child: "subprocess.Popen[bytes]", job: Job, timeout: float | None) -> str:
    """Show the steps that the child reports until it ends, and return the last."""
    assert child.stdout
    step, poll, start = "starting", select.poll(), time.monotonic()
    poll.register(child.stdout, select.POLLIN)
    seconds, stuck_at, is_terminal = 0.0, _STUCK_SECONDS, sys.stderr and sys.stderr.isatty()
    try:
        while not timeout or seconds <= timeout:
            if poll.poll(500):
                lines = os.read(child.stdout.fileno(), 4096).decode().splitlines()
                if not lines:
                    return step
                step, stuck_at = lines[-1], seconds + _STUCK_SECONDS
            seconds = time.monotonic() - start
            text = f"compiling for {job.target}: {step} ({seconds:.0f} s)"
            if is_terminal and seconds > _QUIET_SECONDS:
                print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
            elif sys.stderr and seconds > stuck_at:
                print(f"torch-mlir-indexing is still {text}", file=sys.stderr, flush=True)
                stuck_at += seconds
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The compiler was {step}.")
        raise
    finally:
        if is_terminal and seconds > _QUIET_SECONDS:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
    raise _reproducible(job, f"the compiler was still {step} after {timeout:g} s", [])


def _crash(job: Job, code: int, step: str, log: str) -> CompileError:
    lines = log.strip().splitlines()
    if step == "reading the flags":
        return CompileError("\n".join(lines[:_LOG_LINES]))
    cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    shown = lines[:_LOG_LINES] if code < 0 else lines[-_LOG_LINES:]  # Python's error comes last.
    return _reproducible(job, f"the compiler crashed ({cause}) while {step}", shown)


def _reproducible(job: Job, what: str, details: list[str]) -> CompileError:
    with tempfile.NamedTemporaryFile(prefix="tmi-crash-", suffix=".job", delete=False) as file:
        file.write(pickle.dumps(job))
    command = shlex.join(["python", "-m", _WORKER, file.name])
    return CompileError("\n".join([f"{what}. To reproduce: {command}", *details]), file.name)
