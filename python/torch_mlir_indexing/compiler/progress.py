"""Says what a long compile is doing: all along on a terminal, elsewhere if it seems stuck."""

import sys
import time

_QUIET_SECONDS = 2.0
_STUCK_SECONDS = 120.0  # In one step.


class Progress:
    def __init__(self, target: str) -> None:
        self._target, self._start, self._is_shown = target, time.monotonic(), False
        self._step, self._deadline = "", self._start

    def show(self, step: str) -> None:
        now = time.monotonic()
        if step != self._step:
            self._step, self._deadline = step, now + _STUCK_SECONDS
        if not sys.stderr or now - self._start < _QUIET_SECONDS:
            return
        text = f"compiling for {self._target}: {step} ({now - self._start:.0f} s)"
        if sys.stderr.isatty():
            self._write(text)
            self._is_shown = True
        elif now >= self._deadline:
            print(f"torch-mlir-indexing is still {text}", file=sys.stderr, flush=True)
            self._deadline += now - self._start

    def clear(self) -> None:
        if self._is_shown:
            self._write("")

    def _write(self, text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
