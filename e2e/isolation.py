"""Runs jobs in child processes, so that a crash or a hang costs only its own job."""

import gc
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

_GRACE = 2  # Seconds.


@dataclass(frozen=True)
class Crash:
    reason: str


class Worker:
    """One child, kept between jobs since importing torch takes seconds."""

    def __init__(self) -> None:
        self._process: Any = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float) -> Any:
        """The function's result, or a `Crash`, after which the next call gets a new child."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        process = self._process
        try:
            self._pipe.send((function, arguments))
            answered = self._pipe.poll(timeout)
            outcome = self._pipe.recv() if answered else Crash(f"no answer in {timeout:.0f} s")
        except (EOFError, OSError):
            process.join()
            outcome = Crash(f"the process died with status {process.exitcode}")
        if isinstance(outcome, Crash):  # A fault on a GPU spoils the whole process.
            self.stop()
        return outcome

    def stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            self._pipe.close()  # An idle child now leaves by itself, and cleans up.
            process.join(_GRACE)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # With any compiler that it started.
            process.kill()
            process.join()


def isolated(
    function: Callable[..., Any],
    jobs: Iterable[tuple[Any, ...]],
    *,
    workers: int = 1,
    timeout: float = 600,
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each job with its result or its `Crash`, as they finish."""
    crew = [Worker() for _ in range(workers)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in crew:
        idle.put(worker)

    def run(job: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        worker = idle.get()
        try:
            return job, worker.call(function, *job, timeout=timeout)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in crew:
            worker.stop()


def _serve(pipe: Connection) -> None:
    os.setpgid(0, 0)
    gc.set_threshold(50_000)  # Tracing makes many objects, and collections go through torch's.
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pipe.recv()
            try:
                outcome = function(*arguments)
            except Exception as error:
                outcome = Crash(f"{type(error).__name__}: {str(error).strip()[:600]}")
            pipe.send(outcome)
