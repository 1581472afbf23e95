"""Many cases in one program, since most of a compile's cost is fixed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .case import Case
from .importers import Builder
from .routes import compile_by
from .targets import as_users_have

BATCH_SIZE = 16


class Together(torch.nn.Module):
    """Calls each function on its own arguments."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.functions = list(functions)
        self.parts = torch.nn.ModuleList(
            part for part in self.functions if isinstance(part, torch.nn.Module)
        )

    def forward(self, arguments: list[tuple[Tensor, ...]]) -> list[Any]:
        return [_listed(run(*given)) for run, given in zip(self.functions, arguments)]


def batches(cases: Iterable[Case], size: int = BATCH_SIZE) -> list[list[Case]]:
    """Groups of cases that can share a program, in the order given."""
    kinds = defaultdict(list)
    for one in cases:
        options = (one.bounds, one.deterministic, one.by_builder, one.on_host, one.uses_f64)
        # Each further call of one case runs its whole program again.
        many_calls = len(one.calls) > 1
        alone = one.is_module or one.huge or bool(one.not_portable)
        kinds[options, many_calls, bool(one.fails), alone and one.name].append(one)
    return [kind[at : at + size] for kind in kinds.values() for at in range(0, len(kind), size)]


def compile_batch(
    cases: Sequence[Case], target: str, tune: bool = True, route: str = "direct"
) -> Any:
    first, examples = cases[0], as_users_have([one.arguments(0) for one in cases], target)
    options = {"bounds": first.bounds, "deterministic": first.deterministic}
    route = route if tune else "portable"
    if route == "builder" or first.by_builder:
        return compile_by(
            route, Builder(lambda: _builder(cases, examples)), (), target, None, **options
        )
    shapes = [one.dynamic_shapes(len(given)) for one, given in zip(cases, examples)]
    source = as_users_have(Together(one.instance() for one in cases), target)
    return compile_by(route, source, (examples,), target, (shapes,), **options)


def call_batch(program: Any, cases: Sequence[Case], arguments: list[Any]) -> list[Any]:
    if cases[0].name in program.functions:
        return [_listed(program[one.name](*given)) for one, given in zip(cases, arguments)]
    return list(program(arguments))


def halving(
    attempt: Callable[[Sequence[Case]], Any], cases: Sequence[Case]
) -> Iterator[tuple[Sequence[Case], Any]]:
    """Each part with its outcome. A part that raises is split, down to the case to blame."""
    try:
        outcome = attempt(cases)
    except Exception as error:
        outcome = error
    if isinstance(outcome, Exception) and len(cases) > 1:
        yield from halving(attempt, cases[: len(cases) // 2])
        yield from halving(attempt, cases[len(cases) // 2 :])
    else:
        yield cases, outcome


def _listed(result: Any) -> Any:
    return () if result is None else result


def _builder(cases: Sequence[Case], examples: list[tuple[Tensor, ...]]) -> Any:
    from iree.turbine.aot import FxProgramsBuilder

    builder = FxProgramsBuilder(torch.nn.Module())
    for one, example in zip(cases, examples):
        shapes = (one.dynamic_shapes(len(example)),) if one.dynamic else None
        method = _as_method(one.function)
        builder.export_program(
            method, args=example, name=one.name, dynamic_shapes=shapes, strict=False
        )
    return builder


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turbine cannot import a program that returns None."""
    return lambda module, *arguments: _listed(function(*arguments))
