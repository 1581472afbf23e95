"""Draws a program one statement at a time. A statement stays if eager runs it in every call."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from . import grammar
from .program import CALLS, LAYOUTS, Program, Shape

_LARGEST = 1000  # Products of such numbers are still exact.
_TRIES = 12  # For one template, before another is drawn.
_HOLE = re.compile(r"\{(\w)\}")
_KINDS = (*[grammar.WRITES] * 9, *[grammar.VIEWS] * 4, *[grammar.EXACT] * 5, *[grammar.FINAL] * 2)


def draw(seed: int) -> Program:
    chance = random.Random(seed)
    program, variables, finals = _empty(seed, chance), ["b", "x", "x", "y"], []
    length = chance.randint(3, 8)
    while len(program.statements) < length:
        kind, name = chance.choice(_KINDS), f"t{len(program.statements)}"
        template = chance.choice(kind)
        for _ in range(_TRIES):
            filler = _Filler(chance, variables)
            text = filler.fill(template)
            statement = text if kind is grammar.WRITES else f"{name} = {text}"
            if _is_sound(program, statement, variables, filler.apart):
                program = replace(program, statements=(*program.statements, statement))
                if kind is grammar.FINAL:
                    finals.append(name)
                elif kind is not grammar.WRITES:
                    variables += [name, name]
                break
    returned = [v for v in dict.fromkeys(variables) if chance.random() < (0.1, 0.7)[v[0] == "t"]]
    return replace(program, results=(*returned, *finals))


def _empty(seed: int, chance: random.Random) -> Program:
    def shapes(n: int, m: int) -> list[Shape]:
        return [(n, m), (n, m), (n, m), (m, n), (m,), (n, 4, m)]

    size = chance.random()
    if size < 0.12:  # Dynamic, and never so small that a slice of the grammar is cut short.
        sizes = [(n, 4) for n in chance.sample(range(10, 20), CALLS)]
    elif size < 0.16:  # Large enough for several tasks or groups.
        sizes = [(chance.choice((130, 256)), chance.choice((257, 320)))] * CALLS
    else:
        sizes = [(chance.choice((4, 4, 5, 8)), chance.choice((3, 4, 4, 16)))] * CALLS
    x, y, b = chance.choice((0, 0, 0, 5)), chance.randrange(6), chance.randrange(5)
    ways = ["contiguous"] * 8 + list(LAYOUTS)
    return Program(
        seed,
        buffer_shape=shapes(*(sizes[0] if size >= 0.12 else (4, 4)))[b],
        shapes=tuple((shapes(*pair)[x], shapes(*pair)[y]) for pair in sizes),
        layouts=(chance.choice(ways), chance.choice(ways)),
    )


class _Filler:
    def __init__(self, chance: random.Random, variables: Sequence[str]) -> None:
        self._chance, self._variables = chance, variables
        self._tensors = {"a": self._tensor(), "o": self._tensor()}
        self.apart: tuple[str, ...] = ()  # Two tensors that must not share memory.

    def fill(self, template: str) -> str:
        return _HOLE.sub(lambda hole: self._text(hole[1]), template)

    def _text(self, hole: str) -> str:
        if hole in self._tensors:
            return self._tensors[hole]
        choices = {"v": grammar.VALUES, "m": grammar.MASKS, "c": grammar.NUMBERS}
        choices |= {"s": grammar.SUBSCRIPTS, "d": ("0", "1", "-1")}
        template = self._chance.choice(choices[hole])
        if template in ("{o}", "{o}.long()"):
            self.apart = tuple(self._tensors.values())
        return self.fill(template)

    def _tensor(self) -> str:
        self._tensors = {"a": self._chance.choice(self._variables)}
        while self._chance.random() < 0.3:
            self._tensors = {"a": self.fill(self._chance.choice(grammar.VIEWS))}
        return self._tensors["a"]


def _is_sound(
    program: Program, statement: str, variables: Sequence[str], apart: Sequence[str]
) -> bool:
    """Whether eager gives one answer, with numbers that stay exact."""
    new = re.findall(r"^t\d+(?= = )", statement)
    results = (*apart, *new, *variables)
    trial = replace(program, statements=(*program.statements, statement), results=results)
    module = trial.module()
    for call in range(CALLS):
        try:
            tensors: list[Tensor] = module(*trial.arguments(call))
        except (RuntimeError, IndexError, TypeError, ValueError):
            return False
        if apart and len({x.untyped_storage().data_ptr() for x in tensors[:2]}) == 1:
            return False
        if not all(x.numel() < 1 << 20 and torch.all(x.float().abs() <= _LARGEST) for x in tensors):
            return False
    return True
