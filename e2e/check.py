"""Runs a program beside eager. Problems are keyed by the name of the case."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .batch import Together, batches, call_batch, compile_batch, halving
from .case import Case, Fails
from .compare import difference
from .importers import NotImportable
from .targets import on_device, shuffled

Problems = dict[str, str]
NOT_IMPORTED = NotImportable.__name__


def check_cases(
    cases: Sequence[Case], target: str, tune: bool = True, route: str = "direct"
) -> Problems:
    """Compile and run. `faults` leaves out the cases that no stock importer takes."""

    def attempt(part: Sequence[Case]) -> Problems:
        program = compile_batch(part, target, tune, route)
        return Run(program, part, target, route if tune else "portable").problems()

    problems: Problems = {}
    for batch in batches(cases, len(cases) or 1):
        for part, outcome in halving(attempt, batch):
            failed = isinstance(outcome, Exception)
            problems |= {part[0].name: describe(outcome)} if failed else outcome
    return problems


def faults(problems: Problems) -> Problems:
    """Those that arise once there is MLIR."""
    return {name: text for name, text in problems.items() if not text.startswith(NOT_IMPORTED)}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def report(problems: Problems) -> str:
    return "\n".join(f"{name}: {problem}" for name, problem in problems.items())


@dataclass
class Run:
    program: Any
    cases: Sequence[Case]
    target: str
    route: str = "direct"

    def problems(self) -> Problems:
        found: Problems = {}
        # The failing calls come first: the program must work again after them.
        for one in self.cases:
            for number, bad in enumerate(one.fails):
                if problem := self._fail(one, bad):
                    found.setdefault(one.name, f"failing call {number}: {problem}")
        eager = Together(one.reference or one.instance() for one in self.cases)
        for call in range(max(len(one.calls) for one in self.cases)):
            for name, problem in self._compare(eager, call).items():
                found.setdefault(name, f"call {call}: {problem}")
        if self.cases[0].is_module and self.route == "direct":  # Otherwise buffers are globals.
            ours, theirs = self.program.state(), dict(eager.named_buffers())
            state = [ours.get(name) for name in theirs]
            if problem := difference(state, [*theirs.values()], "buffer", self.cases[0].tolerance):
                found.setdefault(self.cases[0].name, problem)
        return found

    def _compare(self, eager: Together, call: int) -> Problems:
        theirs = [one.arguments(call) for one in self.cases]
        with torch.no_grad():
            expected = eager(theirs)
        results, ours = self._call(call, seed=call + 1)
        first = self.cases[0]
        again = self._call(call, seed=call + 99) if first.deterministic else None
        found = {}
        for place, one in enumerate(self.cases):
            problem = difference(results[place], expected[place], "result", one.tolerance)
            problem = problem or difference(ours[place], theirs[place], "argument", one.tolerance)
            if again and not problem:
                second = (again[0][place], again[1][place])
                problem = difference(second, (results[place], ours[place]), "second run's tensor")
            if problem:
                found[one.name] = problem
        return found

    def _call(self, call: int, seed: int) -> tuple[list[Any], list[Any]]:
        arguments = self._placed([one.arguments(call) for one in self.cases])
        with shuffled(self.target, seed):
            return call_batch(self.program, self.cases, arguments), arguments

    def _fail(self, failing: Case, bad: Fails) -> str | None:
        made = [one.seeded(bad.make) if one is failing else one.arguments(0) for one in self.cases]
        place = self.cases.index(failing)
        before = pytree.tree_map_only(torch.Tensor, torch.clone, made[place])
        arguments = self._placed(made)
        # Only our front end knows the shapes and the exceptions that eager has.
        expected = bad.error if self.route == "direct" else (IndexError, RuntimeError, ValueError)
        try:
            with shuffled(self.target, 1):
                call_batch(self.program, self.cases, arguments)
        except expected as error:
            if self.route == "direct" and not all(word in str(error) for word in bad.words):
                return f"{str(error)!r} does not mention all of {bad.words}"
            return difference(arguments[place], before, "after the error, argument")
        return f"no {bad.error.__name__} was raised"

    def _placed(self, arguments: list[Any]) -> list[Any]:
        return arguments if self.cases[0].on_host else on_device(arguments, self.target)
