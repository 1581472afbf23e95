"""The list of cases. A name starts with its file's, so `-k` can pick a file."""

from collections.abc import Sequence
from dataclasses import replace

from .. import programs
from ..case import Case
from . import (
    arithmetic,
    bags,
    bounds,
    builder,
    compaction,
    deterministic,
    dtypes,
    dynamic,
    family,
    float8,
    fused,
    gradients,
    huge,
    index_put,
    moves,
    neighbours,
    old_contents,
    operands,
    ordering,
    positions,
    repairs,
    reported,
    rules,
    searching,
    sharing,
    statistics,
    sums,
    views,
)

_FILES = (
    *(builder, index_put, reported, family, rules, dtypes, arithmetic, statistics),
    *(moves, old_contents, operands, sums, compaction, dynamic, bounds, deterministic),
    *(views, positions, neighbours, float8, repairs, fused),
    *(ordering, searching, bags, gradients, sharing),
    *(programs, huge),
)
CASES = [
    replace(one, name=f"{file.__name__.rpartition('.')[2]}_{one.name}")
    for file in _FILES
    for one in file.CASES
]
BY_NAME = {one.name: one for one in CASES}
assert len(BY_NAME) == len(CASES), "two cases have one name"


def select(texts: Sequence[str]) -> list[Case]:
    """The cases whose names contain one of the texts. A huge one must be named from its start."""

    def matches(one: Case, text: str) -> bool:
        return one.name.startswith(text) if one.huge else text in one.name

    if not texts:
        return [one for one in CASES if not one.huge]
    return [one for one in CASES if any(matches(one, text) for text in texts)]
