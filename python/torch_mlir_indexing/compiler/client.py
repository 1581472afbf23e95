"""Running a job in a child process, so that a crash in the compiler is only an exception here."""

import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ..errors import CompileError
from ..versions import warn_if_untested
from . import cache
from .job import Job, Outcome
from .progress import Progress

_WORKER = "torch_mlir_indexing.compiler.worker"
_LOG_LINES = 12


def build(job: Job) -> Outcome:
    """Like `attempt`, but what blocks the build is raised."""
    outcome = attempt(job)
    if outcome.blockers:
        raise CompileError("\n".join(outcome.blockers))
    return outcome


def attempt(job: Job) -> Outcome:
    warn_if_untested("iree-base-compiler")
    # A flag may name a file to read or to write, which the key would not cover.
    is_cacheable = not _prints(job) and not any("/" in flag for flag in job.flags)
    key = cache.key_of(job)
    if is_cacheable and (found := cache.get(key)):
        return found
    outcome = _run_worker(job)
    if is_cacheable and not outcome.blockers:
        cache.put(key, outcome)
    return outcome


def _run_worker(job: Job) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="torch-mlir-indexing-") as folder:
        request, reply, log = (Path(folder, name) for name in ("job", "outcome", "log"))
        request.write_bytes(job.encode())
        with log.open("wb") as log_file:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", _WORKER, request, reply],
                stdin=subprocess.PIPE,  # Closes when this process dies, which ends the child.
                stdout=subprocess.PIPE,
                stderr=log_file,
                env={**os.environ, "PYTHONPATH": _search_path(), "TMPDIR": folder},
                start_new_session=True,  # So that its linker and clang can be ended with it.
            )
        with child:
            try:
                step = _follow(child, Progress(job.target))
                child.wait()
            finally:
                if child.returncode != 0:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
        if child.returncode == 0 and reply.exists():
            if _prints(job):
                print(log.read_text(errors="replace"), end="", file=sys.stderr)
            return Outcome.decode(reply.read_bytes())
        raise _crash(job, child.returncode, step, log.read_text(errors="replace"))


def _prints(job: Job) -> bool:
    """Whether a flag asks IREE for a dump or a report."""
    words = ("dump", "print", "timing", "statistics", "debug")
    return any(word in flag for flag in job.flags for word in words)


def _search_path() -> str:
    """The child must find this copy of the package, even if it is not installed."""
    home = str(Path(__file__).parents[2])
    inherited = os.environ.get("PYTHONPATH", "")
    own = "" if home.endswith("-packages") else home
    return os.pathsep.join(filter(None, [own, inherited]))


def _follow(child: "subprocess.Popen[bytes]", progress: Progress) -> str:
    """Show the steps that the child reports until it ends; gives the last."""
    assert child.stdout
    step, poll = "starting", select.poll()
    poll.register(child.stdout, select.POLLIN)
    try:
        while True:
            if poll.poll(500):
                lines = os.read(child.stdout.fileno(), 4096).decode().splitlines()
                if not lines:
                    return step
                step = lines[-1]
            progress.show(step)
    finally:
        progress.clear()


def _crash(job: Job, code: int, step: str, log: str) -> CompileError:
    lines = log.strip().splitlines()
    if step == "reading the flags":
        return CompileError("\n".join(lines[:_LOG_LINES]))
    with tempfile.NamedTemporaryFile(prefix="tmi-crash-", suffix=".job", delete=False) as file:
        file.write(job.encode())
    cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    command = shlex.join(["python", "-m", _WORKER, file.name])
    shown = (
        lines[:_LOG_LINES] if code < 0 else lines[-_LOG_LINES:]
    )  # A traceback ends in its point.
    message = [f"the compiler crashed ({cause}) while {step}. To reproduce: {command}", *shown]
    return CompileError("\n".join(message), file.name)
