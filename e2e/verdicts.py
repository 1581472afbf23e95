"""Runs a batch in which some cases may be refused.

Each case's code claims to be in a file named after the case. So a refusal, which starts with the
user's file and line, says which case to take out of the batch.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

import torch_mlir_indexing as tmi

from .check import Problems, describe
from .importers import NotImportable
from .routes import Diagnosed


class Kind(StrEnum):
    MATCHES = "matches"
    REFUSED = "refused"
    FAILS = "fails"
    NOT_IMPORTED = "not imported"
    DISPUTED = "disputed"  # PyTorch's own back ends differ from eager too.


_KINDS = {NotImportable: Kind.NOT_IMPORTED, Diagnosed: Kind.REFUSED}


class Verdict(NamedTuple):
    kind: Kind
    reason: str = ""


class Named(Protocol):
    @property
    def name(self) -> str: ...


_Case = TypeVar("_Case", bound=Named)


def file_of(name: str) -> str:
    return f"cases/{name}.py"


def judge(
    attempt: Callable[[Sequence[_Case]], Problems], cases: Sequence[_Case]
) -> dict[str, Verdict]:
    """`attempt` compiles and runs some of the cases. What names no case is found by halving."""
    if not cases:
        return {}
    try:
        problems = attempt(cases)
    except Exception as error:
        if refused := _refused(error, cases):
            return refused | judge(attempt, [one for one in cases if one.name not in refused])
        if len(cases) == 1:
            return {cases[0].name: Verdict(_KINDS.get(type(error), Kind.FAILS), describe(error))}
        half = len(cases) // 2
        return judge(attempt, cases[:half]) | judge(attempt, cases[half:])
    return {
        one.name: Verdict(Kind.FAILS, problems[one.name])
        if one.name in problems
        else Verdict(Kind.MATCHES)
        for one in cases
    }


def _refused(error: Exception, cases: Sequence[Named]) -> dict[str, Verdict]:
    found: dict[str, Verdict] = {}
    for line in str(error).splitlines() if isinstance(error, tmi.CompileError) else ():
        for one in cases:
            if line.startswith(f"{file_of(one.name)}:"):
                found.setdefault(one.name, Verdict(Kind.REFUSED, line[:400]))
    return found
