"""Calls drawn programs beside eager, and compares only after the last call."""

import warnings
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from torch import Tensor

import torch_mlir_indexing as tmi
from torch_mlir_indexing.runtime.call.overlap import share_memory

from ..batch import Together
from ..check import Problems
from ..compare import difference
from ..routes import compile_by
from ..targets import as_users_have, shuffled
from ..verdicts import Verdict, judge
from .drawing import draw
from .program import CALLS, Program

TOLERANCE = 2e-4
_SECONDS = 30  # A compile that hangs is a failure, which halving then traces to its program.


def check(target: str, seeds: Sequence[int], route: str = "direct") -> dict[str, Verdict]:
    with warnings.catch_warnings(action="ignore"):  # Eager's, such as for a variance of one.
        return judge(lambda part: problems(part, target, route), [draw(seed) for seed in seeds])


class _WithBuffers(Together):
    """A module's globals cannot be read from outside, so this gives copies of the buffers too."""

    def forward(self, arguments: list[tuple[Tensor, ...]]) -> Any:
        return super().forward(arguments), [part.b.clone() for part in self.parts]


def _compiled(programs: Sequence[Program], target: str, route: str) -> Callable[[Any], Any]:
    """A function that gives the programs' results, and then their buffers."""
    modules = [one.module() for one in programs]
    examples = (as_users_have([one.arguments(0) for one in programs], target),)
    shapes = ([one.dynamic_shapes() for one in programs],)
    if route != "direct":
        return compile_by(route, _WithBuffers(modules), examples, target, shapes)
    source, timeout = as_users_have(Together(modules), target), _SECONDS * (1 + len(programs) / 10)
    program = tmi.compile(source, examples, target, shapes, timeout=timeout)

    def call(arguments: Any) -> Any:
        results, state = program(arguments), program.state()
        return results, [state[f"parts.{n}.b"] for n in range(len(programs))]

    return call


def problems(programs: Sequence[Program], target: str, route: str = "direct") -> Problems:
    eager, compiled = Together(one.module() for one in programs), _compiled(programs, target, route)
    found: Problems = {}
    kept = []
    for call in range(CALLS):
        ours, theirs = ([one.arguments(call) for one in programs] for _ in range(2))
        ours = as_users_have(ours, target)
        with shuffled(target, call + 1):
            results, state = compiled(ours)
        expected = eager(theirs)
        for n, one in enumerate(programs):
            buffers = state[n], eager.parts[n].b
            problem = (
                difference(storages(ours[n]), storages(theirs[n]), "argument", TOLERANCE)
                or difference(*buffers, "buffer", TOLERANCE)
                or sharing([*results[n], *ours[n]], [*expected[n], *theirs[n]])
            )
            if problem:
                found.setdefault(one.name, f"call {call}: {problem}")
            # Eager's result may be a view of the buffer. Ours is a copy, and must stay as it is.
            kept.append((one.name, call, results[n], [x.clone() for x in expected[n]]))
    for name, call, results, expected in kept:
        if problem := difference(results, expected, "result", TOLERANCE):
            found.setdefault(name, f"call {call}: {problem}")
    return found


def storages(arguments: Sequence[Tensor]) -> list[Any]:
    """With the gaps of a strided argument, which must stay as they were."""
    return [x if x._base is None else x._base for x in arguments]


def sharing(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> str | None:
    for one, other in combinations(range(len(ours)), 2):
        if share_memory(ours[one], ours[other]) and not share_memory(theirs[one], theirs[other]):
            return f"tensors {one} and {other} of the results and arguments share memory"
    return None
