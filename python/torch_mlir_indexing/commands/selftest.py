"""`torch-mlir-indexing selftest` prints tables to paste into a bug report."""

import multiprocessing
import platform
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import torch

from ..targets import Target
from ..versions import TESTED, installed
from .selftest_cases import cases, timed_cases
from .selftest_checks import NOT_TESTED, Route, device_name, run_case, time_case

_SECONDS = 300  # For one cell of a table.


class _Child:
    """Calls functions in another process, so that an abort in a driver costs one cell."""

    def __init__(self) -> None:
        self._process: Any = None
        self.failures: list[str] = []

    def cell(self, what: str, function: Callable[..., str], *args: Any) -> str:
        """Return the function's text. If it fails, say so, and note why under the name `what`."""
        if self._process is None:
            self._pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        text, problem = "ABORTED", f"no answer in {_SECONDS} s"
        try:
            self._pipe.send_bytes(cloudpickle.dumps((function, args)))
            if self._pipe.poll(_SECONDS):
                text, problem = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            problem = f"the process died ({signal.Signals(-code).name if code < 0 else code})"
        if text == "ABORTED":
            self.stop()
        if problem:
            self.failures.append(f"\n{what}: {problem}")
        return text

    def stop(self) -> None:
        if self._process is not None:
            self._pipe.close()
            self._process.join(10)  # If it can end by itself, it leaves no semaphore to warn of.
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((function(*args), None))
        except Exception as error:  # The table goes on after any failure.
            pipe.send(("FAILED", f"{type(error).__name__}: {error}"))


def selftest(only: str | None, is_timed: bool = False, path: str | None = None) -> bool:
    """Return whether every case passed. `path` keeps only one of Metal's two paths."""
    print(f"{platform.platform()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {installed(name)}" for name in ("torch-mlir-indexing", *TESTED)))
    routes = [Route(target) for target in Target] + [Route(Target.METAL, on_mps=True)]
    if path:
        routes = [Route(Target.METAL, on_mps=path == "mps")]
    child = _Child()
    try:
        routes = [r for r in routes if only in (None, r.target) and _announce(child, r)]
        if not routes:
            return False
        _heading("case", *map(str, routes))
        for case in cases():
            cells = [child.cell(f"{case.name} on {r}", run_case, case, r) for r in routes]
            _row(case.name, *cells)
        for route in (route for route in routes if is_timed and route.peer):
            peer = f"PyTorch {torch.__version__} on {route.peer}"
            print(f"\nMicroseconds a call, queued, with {peer}:")
            _heading("work", str(route), "PyTorch", "speed-up")
            for case in timed_cases():
                times = child.cell(f"timing {case.name} on {route}", time_case, case, route)
                _row(case.name, *times.split())
    finally:
        child.stop()
    failures = child.failures
    print(*failures, f"\n{len(failures)} failed" if failures else "\nAll passed.", sep="\n")
    return not failures


def _announce(child: _Child, route: Route) -> bool:
    name = child.cell(f"opening {route}", device_name, route)
    print(f"{route}: {name}")
    return not name.startswith(NOT_TESTED)


def _heading(name: str, *cells: str) -> None:
    print()
    _row(name, *cells)
    _row("-" * 16, *["-" * 14] * len(cells))


def _row(name: str, *cells: str) -> None:
    print(f"| {name:<16} |", *(f"{cell:<14} |" for cell in cells), flush=True)
