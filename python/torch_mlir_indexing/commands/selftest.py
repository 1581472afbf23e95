"""`torch-mlir-indexing selftest` prints tables to paste into a bug report."""

import multiprocessing
import platform
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from ..targets import Target
from ..versions import TESTED, installed
from .selftest_cases import cases
from .selftest_checks import Route, device_name, problem
from .selftest_timing import TIMED, times

_SECONDS = 300  # For one cell of a table.


class _Died(Exception):
    pass


class _Child:
    """Calls functions in another process, so that an abort in a driver costs one cell."""

    def __init__(self) -> None:
        self._process: Any = None

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._process is None:
            self._pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, args))
            if self._pipe.poll(_SECONDS):
                return self._pipe.recv()
            cause = f"no answer in {_SECONDS} s"
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            cause = f"the process died ({signal.Signals(-code).name if code < 0 else code})"
        self.stop()
        raise _Died(cause)

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection) -> None:
    while True:
        function, args = pipe.recv()
        pipe.send(function(*args))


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
        failures = _check_all(child, routes)
        if is_timed:
            failures += _time_all(child, [route for route in routes if route.peer])
    finally:
        child.stop()
    print(*failures, f"\n{len(failures)} failed" if failures else "\nAll passed.", sep="\n")
    return not failures


def _announce(child: _Child, route: Route) -> bool:
    try:
        is_there, text = child.call(device_name, route)
    except _Died as died:
        is_there, text = True, f"on opening the device, {died}"
    print(f"{route}: {text}" if is_there else f"{route}: not tested: {text}")
    return bool(is_there)


def _check_all(child: _Child, routes: list[Route]) -> list[str]:
    _heading("case", *map(str, routes))
    failures = []
    for case in cases():
        cells = []
        for route in routes:
            try:
                found = child.call(problem, case, route)
                cells.append("FAILED" if found else "ok")
            except _Died as died:
                found = str(died)
                cells.append("ABORTED")
            failures += [f"\n{case.name} on {route}: {found}"] * bool(found)
        print(_row(case.name, *cells), flush=True)
    return failures


def _time_all(child: _Child, routes: list[Route]) -> list[str]:
    failures = []
    for route in routes:
        print(f"\nMicroseconds a call, queued, with PyTorch {torch.__version__} on {route.peer}:")
        _heading("work", str(route), "PyTorch", "speed-up")
        for name in TIMED:
            try:
                found = child.call(times, name, route)
            except _Died as died:
                found = str(died)
            if isinstance(found, str):
                failures.append(f"\ntiming {name} on {route}: {found}")
                print(_row(name, "FAILED", "", ""), flush=True)
            else:
                ours, theirs = found
                print(
                    _row(name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}"), flush=True
                )
    return failures


def _heading(name: str, *cells: str) -> None:
    print(f"\n{_row(name, *cells)}\n{_row('-' * 16, *['-' * 14] * len(cells))}")


def _row(name: str, *cells: str) -> str:
    return f"| {name:<16} | " + " | ".join(f"{cell:<14}" for cell in cells) + " |"
