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
from typing import cast

from ..errors import CompileError
from ..files import read_cached, stamp_of, write_cached
from ..manifest import Manifest
from ..passes.patterns.loading import pack
from ..passes.patterns.registry import PatternError
from ..versions import warn_if_untested
from . import cache
from .job import Job, Outcome
from .progress import Progress

_WORKER = "torch_mlir_indexing.compiler.worker"
_LOG_LINES = 12
_TIMEOUT = "TMI_COMPILE_TIMEOUT"


def time_limit(seconds: float | None) -> float | None:
    """Check and return the given limit, or else that of TMI_COMPILE_TIMEOUT."""
    name, given = ("timeout", seconds)
    if seconds is None:
        name, given = _TIMEOUT, os.environ.get(_TIMEOUT) or None  # type: ignore[assignment]
    with suppress(TypeError, ValueError):
        if given is None or float(given) > 0:
            return given and float(given)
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
                step = _follow(child, Progress(job.target), timeout)
                child.wait()
            except TimeoutError as late:
                raise _reproducible(job, str(late), []) from None
            finally:
                if child.returncode != 0:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
        if child.returncode == 0 and reply.exists():
            if _prints(job):
                print(log.read_text(errors="replace"), end="", file=sys.stderr)
            return cast(Outcome, pickle.loads(reply.read_bytes()))
        raise _crash(job, child.returncode, step, log.read_text(errors="replace"))


def _prints(job: Job) -> bool:
    """Whether a flag asks IREE for a dump or a report."""
    words = ("dump", "print", "timing", "statistics", "debug")
    return any(word in flag for flag in job.flags for word in words)


def _follow(child: "subprocess.Popen[bytes]", progress: Progress, timeout: float | None) -> str:
    """Show the steps that the child reports until it ends, and return the last."""
    assert child.stdout
    step, poll, start = "starting", select.poll(), time.monotonic()
    poll.register(child.stdout, select.POLLIN)
    try:
        while True:
            if poll.poll(500):
                lines = os.read(child.stdout.fileno(), 4096).decode().splitlines()
                if not lines:
                    return step
                step = lines[-1]
            if timeout and time.monotonic() - start > timeout:
                raise TimeoutError(f"the compiler was still {step} after {timeout:g} s")
            progress.show(step)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The compiler was {step}.")
        raise
    finally:
        progress.clear()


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
