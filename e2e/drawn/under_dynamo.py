"""Runs drawn programs under `torch.compile`, with graph breaks, aliased arguments and gradients.

Eager is the specification wherever `aot_eager` and Inductor agree with it.
"""

import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from torch_mlir_indexing.backend import planning

from ..check import describe
from ..compare import difference
from ..verdicts import Kind, Verdict
from .checking import TOLERANCE, sharing, storages
from .drawing import draw
from .program import CALLS, Program

_BREAK = "torch._dynamo.graph_break()"
# Inductor pads only long strides, and only on a GPU. This has it pad those of a small program.
_PADDED = {"disable_padding_cpu": False, "padding_stride_threshold": 2}


@dataclass(frozen=True)
class Variation:
    program: Program
    is_aliased: bool  # `y` is a view of `x`.
    has_gradients: bool
    dynamic: bool | None
    is_padded: bool = False

    def __str__(self) -> str:
        flags = f"aliased {self.is_aliased}, gradients {self.has_gradients}, dynamic {self.dynamic}"
        return f"# {flags}, padded {self.is_padded}\n{self.program}"

    def observe(self, wrap: Callable[[Any], Any]) -> dict[str, Any]:
        """Call the program three times, and return all that a caller can see."""
        torch.compiler.reset()
        module = self.program.module()
        run, seen = wrap(module), {}
        for call in range(CALLS):
            module.b = module.b.detach()
            x, y, *indices = self.program.arguments(call)
            leaves = [t.clone().requires_grad_() for t in (x, y)] if self.has_gradients else []
            x, y = [leaf * 1 for leaf in leaves] or (x, y)
            y = x.view_as(y) if self.is_aliased else y
            results = run(x, y, *indices)
            written = [*storages([x, y]), module.b]
            seen[f"call {call}: result"] = [t.detach().clone() for t in results]
            seen[f"call {call}: argument"] = [t.detach().clone() for t in written]
            seen[f"call {call}: stride"] = [*map(_strides, results)]
            seen[f"call {call}: sharing"] = [*results, *written]
            if ends := [t for t in (*results, x, y) if t.requires_grad]:
                loss = sum((t * _weights(t)).sum() for t in ends)
                found = torch.autograd.grad(loss, leaves, materialize_grads=True)
                seen[f"call {call}: gradient"] = found
        return seen


def vary(seed: int) -> Variation:
    """Add to a drawn program whichever of the drawn variations eager can run."""
    chance, program = random.Random(-seed), draw(seed)
    statements = list(program.statements)
    if chance.random() < 0.3:
        statements.insert(chance.randrange(1, len(statements)), _BREAK)
    dynamic = True if chance.random() < 0.1 else None
    found = Variation(replace(program, statements=tuple(statements)), False, False, dynamic)
    for name, share in [("is_aliased", 0.4), ("has_gradients", 0.5)]:
        if chance.random() < share:
            trial = replace(found, **{name: True})
            try:
                trial.observe(lambda module: module)
            except (RuntimeError, IndexError):
                continue
            found = trial
    return replace(found, is_padded=chance.random() < 0.5)


def check(target: str, seeds: Sequence[int], inductor: bool) -> dict[str, Verdict]:
    with warnings.catch_warnings(action="ignore"), mock.patch("logging.Logger.warning"):
        variations = {f"drawn_{seed}": vary(seed) for seed in seeds}
        if not inductor:
            _compile_together(variations.values(), target)
        return {name: _verdict(one, target, inductor) for name, one in variations.items()}


def _compile_together(variations: Iterable[Variation], target: str) -> None:
    """Find the programs' regions in a dry run and compile them at once, which is much faster."""
    batches: dict[bool, tuple[dict[str, Any], Any]] = {}

    def note(regions: dict[str, Any], settings: Any) -> dict[str, Any]:
        for key, region in regions.items():
            batches.setdefault(planning._is_large(region), ({}, settings))[0][key] = region
        return dict.fromkeys(regions, mock.Mock(chain=None))  # PyTorch runs the region.

    ours = {"backend": "torch_mlir_indexing", "options": {"target": target, "inductor": False}}
    with mock.patch.multiple(planning, _compile=note, _compiled=dict(planning._compiled)):
        for variation in variations:
            with suppress(Exception):  # The real run reports it.
                variation.observe(partial(torch.compile, dynamic=variation.dynamic, **ours))
    for batch in batches.values():
        with suppress(Exception):
            planning._compiled.update(planning._compile(*batch))


def _verdict(variation: Variation, target: str, inductor: bool) -> Verdict:
    expected = variation.observe(lambda module: module)

    def problem(**settings: Any) -> str | None:
        wrap = partial(torch.compile, dynamic=variation.dynamic, **settings)
        try:
            with torch._inductor.config.patch(_PADDED if variation.is_padded else {}):
                seen = variation.observe(wrap)
        except Exception as error:
            return describe(error)
        return next(filter(None, (_differs(seen.get(k), v, k) for k, v in expected.items())), None)

    with warnings.catch_warnings(record=True) as said:
        warnings.filterwarnings("always", "PyTorch runs|Inductor cannot")
        options = {"target": target, "inductor": inductor}
        ours = problem(backend="torch_mlir_indexing", options=options)
    if ours is None:
        notes = [str(w.message) for w in said if str(w.message).startswith(("PyTorch r", "Induct"))]
        return Verdict(Kind.REFUSED, notes[0]) if notes else Verdict(Kind.MATCHES)
    for backend in ("aot_eager", "inductor"):
        if theirs := problem(backend=backend):
            return Verdict(Kind.DISPUTED, f"{ours}; under {backend}: {theirs}")
    return Verdict(Kind.FAILS, ours)


def _differs(ours: Any, theirs: Any, what: str) -> str | None:
    if what.endswith("sharing"):
        return sharing(ours, theirs)
    return difference(ours, theirs, what, TOLERANCE)


def _strides(tensor: Tensor) -> str:
    """Return the strides that have an effect."""
    pairs = zip(tensor.shape, tensor.stride()) if tensor.numel() else ()
    return str([stride for size, stride in pairs if size > 1])


def _weights(tensor: Tensor) -> Tensor:
    return (torch.arange(tensor.numel()) % 5 - 1).view(tensor.shape)
