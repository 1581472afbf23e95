"""Keeps queued calls in order with the copies, and with other programs' calls, on one device."""

import contextlib
import threading
from typing import Any


class Backlog:
    def __init__(self) -> None:
        self._fences: dict[object, Any] = {}  # Of each program's latest call.
        self._lock = threading.Lock()

    def note(self, owner: object, fence: Any) -> None:
        with self._lock:
            self._fences[owner] = fence

    def finish(self, but: object = None) -> None:
        with self._lock:
            for owner in [owner for owner in self._fences if owner is not but]:
                # Its own program reports a failure.
                with contextlib.suppress(RuntimeError, ValueError):
                    self._fences[owner].wait()
                del self._fences[owner]
