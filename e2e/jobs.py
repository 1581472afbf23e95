"""What the child processes of `python -m e2e` do. Cases travel by name."""

from collections.abc import Sequence
from pathlib import Path

import torch_mlir_indexing as tmi

from .batch import compile_batch, halving
from .case import Case
from .cases import BY_NAME
from .check import Problems, Run, check_cases, describe


def check(target: str, route: str, names: list[str]) -> Problems:
    return check_cases([BY_NAME[name] for name in names], target, route=route)


def build(target: str, route: str, names: list[str], folder: Path) -> tuple[list[dict], Problems]:
    """The manifest's entries, and the cases that do not compile."""

    def save(part: Sequence[Case]) -> dict:
        file = f"{target}-{route}-{part[0].name}.vmfb"
        compile_batch(part, target, route=route).save(folder / file)
        return {"target": target, "route": route, "names": [one.name for one in part], "file": file}

    entries, problems = [], {}
    for part, outcome in halving(save, [BY_NAME[name] for name in names]):
        if isinstance(outcome, Exception):
            problems[part[0].name] = describe(outcome)
        else:
            entries.append(outcome)
    return entries, problems


def run(target: str, route: str, names: list[str], file: Path) -> Problems:
    return Run(tmi.load(file), [BY_NAME[name] for name in names], target, route).problems()
