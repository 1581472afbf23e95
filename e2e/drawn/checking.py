"""Calls drawn programs beside eager, and compares only after the last call."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from torch import Tensor

import torch_mlir_indexing as tmi
from torch_mlir_indexing.runtime.call.overlap import share_memory

from ..batch import Together
from ..check import Problems
from ..compare import difference
from ..targets import as_users_have, shuffled
from ..verdicts import Verdict, judge
from .drawing import draw
from .program import CALLS, Program

TOLERANCE = 2e-4
_SECONDS = 30  # A compile that hangs is a failure, which halving then traces to its program.


def check(target: str, seeds: Sequence[int]) -> dict[str, Verdict]:
    with warnings.catch_warnings(action="ignore"):  # Eager's, such as for a variance of one.
        return judge(lambda part: problems(part, target), [draw(seed) for seed in seeds])


def problems(programs: Sequence[Program], target: str) -> Problems:
    eager = Together(one.module() for one in programs)
    compiled = tmi.compile(
        as_users_have(eager, target),
        (as_users_have([one.arguments(0) for one in programs], target),),
        target=target,
        dynamic_shapes=([one.dynamic_shapes() for one in programs],),
        timeout=_SECONDS + len(programs) * _SECONDS / 10,
    )
    found: Problems = {}
    kept = []
    for call in range(CALLS):
        ours, theirs = ([one.arguments(call) for one in programs] for _ in range(2))
        ours = as_users_have(ours, target)
        with shuffled(target, call + 1):
            results = compiled(ours)
        expected, state = eager(theirs), compiled.state()
        for n, one in enumerate(programs):
            buffers = state[f"parts.{n}.b"], eager.parts[n].b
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
