"""Launches a call's kernels as one graph, once it has come often with the same addresses.

Each kernel that is launched by itself costs the host several microseconds. A loop passes the same
tensors in each round, and PyTorch's allocator gives the same memory back.
"""

from collections.abc import Sequence
from functools import partial

from .stream import Graph, Step, Stream, Tensors

_ON_DEVICE = ("launch", "copy", "fill")
_NEED_THE_HOST = ("allocate", "stage", "wait", "load")
_REPEATS = 8  # To make a graph costs about as much as it saves in a few dozen calls.
_MAX_KEYS = 128


class Graphs:
    """For the calls of one function with one set of shapes."""

    def __init__(self, stream: Stream, kinds: Sequence[str], steps: Sequence[Step]) -> None:
        self._stream, self._kinds, self._steps = stream, kinds, steps
        self._seen: dict[tuple[int, ...], int] = {}
        self._parts: dict[tuple[int, ...], list[Graph]] = {}
        self._has_marks = stream.keeps_marks

    @staticmethod
    def suit(stream: Stream, kinds: Sequence[str]) -> bool:
        is_straight = not any(kind in _NEED_THE_HOST for kind in kinds)
        return stream.has_graphs and is_straight and sum(kind in _ON_DEVICE for kind in kinds) > 1

    def run(self, key: tuple[int, ...], registers: list[int], tensors: Tensors) -> None:
        """`key` holds every address and number that can differ from call to call."""
        stream = self._stream
        if self._has_marks != stream.keeps_marks:
            self._has_marks = stream.keeps_marks
            self._parts.clear()
        parts = self._parts.get(key)
        if parts and parts[0]():
            for part in parts[1:]:
                stream.mark(registers, tensors)
                part()
            return
        _take(self._steps, registers, tensors)
        if len(self._seen) >= _MAX_KEYS and key not in self._seen:
            self._seen.clear()
        self._seen[key] = self._seen.get(key, 0) + 1
        if self._seen[key] >= _REPEATS and not parts:
            self._capture(key, registers, tensors)

    def _capture(self, key: tuple[int, ...], registers: list[int], tensors: Tensors) -> None:
        """The registers are those that a call has left. A mark stands between two graphs."""
        runs: list[list[Step]] = [[]]
        for kind, step in zip(self._kinds, self._steps):
            if kind in _ON_DEVICE:
                runs[-1].append(step)
            elif kind == "mark" and self._has_marks:
                runs.append([])
        parts = [
            self._stream.capture(partial(_take, run, registers, tensors)) if run else lambda: True
            for run in runs
        ]
        if len(self._parts) >= _MAX_KEYS:
            self._parts.clear()
            self._seen.clear()
        if all(parts):
            self._parts[key] = [part for part in parts if part]


def _take(steps: Sequence[Step], registers: list[int], tensors: Tensors) -> None:
    for step in steps:
        step(registers, tensors)
