"""Cutting the passes on the command line into steps: the real tool's, and ours."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from torch_mlir_indexing.named_passes import PASSES
from torch_mlir_indexing.opt import OptError, native
from torch_mlir_indexing.opt.arguments import Flag, Flags
from torch_mlir_indexing.opt.pass_options import parse_options
from torch_mlir_indexing.opt.pipeline import Nest, Pass, parse_pipeline
from torch_mlir_indexing.passes.options import PASS_NAME, Options


@dataclass(frozen=True)
class Native:
    """One run of the real tool. With no passes it only reads, verifies and prints."""

    flags: tuple[Flag, ...] = ()
    has_passes: bool = True
    in_iree: bool = False  # The tool is IREE's, as only that knows the ops that the tuner makes.


@dataclass(frozen=True)
class Lower:
    """One run of a pass of ours."""

    anchors: tuple[str, ...]  # The op names that lead down from the top-level op.
    options: Options
    name: str = PASS_NAME
    in_iree: bool = False


Step = Native | Lower


def schedule(flags: Flags) -> list[Step]:
    """The steps, first and last the real tool's; none if no pass of ours is asked for."""
    text = flags.value("pass-pipeline")
    passes = pass_flags(flags).without("pass-pipeline")
    if not any(name in (text or "") or passes.value(name) is not None for name in PASSES):
        return []
    if text is None:
        steps, reader = list(_cut_flags(passes)), Native(has_passes=False)
    elif passes:
        raise OptError("'-pass-pipeline' option can't be used with individual pass options")
    else:
        pipeline = parse_pipeline(text)
        steps = [_as_step(piece) for piece in _cut(pipeline, ())]
        # The empty pipeline has the real tool check the anchor against the top-level op.
        reader = Native((Flag("pass-pipeline", f"{pipeline.anchor}()"),), has_passes=False)
    ours = [step for step in steps if isinstance(step, Lower)]
    if not ours:
        return []
    for name in ("run-reproducer", "mlir-generate-reproducer"):
        if flags.value(name) is not None:
            raise OptError(f"--{name} cannot be used with {ours[0].name}")
    if isinstance(steps[0], Lower):
        steps.insert(0, reader)
    if isinstance(steps[-1], Lower):
        steps.append(Native(has_passes=False))
    return _moved_to_iree(steps)


def in_iree(steps: list[Step], flags: Flags) -> list[Step]:
    """The steps for an input that only iree-opt can read. It has most of torch-mlir's passes."""
    named = re.findall(r"[\w-]+", " ".join(pass_flags(flags).words()))
    lacking = native.vocabulary().passes - native.vocabulary(in_iree=True).passes
    if missing := next((name for name in named if name.removeprefix("--") in lacking), None):
        raise OptError(
            f"{missing} cannot take a module with IREE's ops, such as turbine's globals: "
            "import the model with torch_mlir.fx instead"
        )
    return [replace(step, in_iree=True) for step in steps or [Native(pass_flags(flags))]]


def _moved_to_iree(steps: list[Step]) -> list[Step]:
    """From the first pass that needs IREE on, with the passes of ours just before it."""
    first = next((n for n, step in enumerate(steps) if _needs_iree(step)), len(steps))
    while first < len(steps) and isinstance(steps[first - 1], Lower):
        first -= 1
    return [*steps[:first], *(replace(step, in_iree=True) for step in steps[first:])]


def _needs_iree(step: Step) -> bool:
    return isinstance(step, Lower) and PASSES[step.name].needs_iree


def _ours(name: str, anchors: tuple[str, ...], text: str) -> Lower:
    if PASSES[name].needs_iree and anchors:
        raise OptError(f"{name} runs on the top-level module, not on each '{anchors[-1]}'")
    return Lower(anchors, parse_options(text, name), name)


def pass_flags(flags: Flags) -> Flags:
    names = native.vocabulary().passes | {*PASSES, "pass-pipeline"}
    return Flags(flag for flag in flags if flag.name in names)


def _cut_flags(passes: Flags) -> Iterator[Step]:
    for ours, group in groupby(passes, lambda flag: flag.name in PASSES):
        if ours:
            yield from (_ours(flag.name, (), flag.value or "") for flag in group)
        else:
            yield Native(tuple(group))


def _cut(nest: Nest, anchors: tuple[str, ...]) -> Iterator[Nest | Lower]:
    """`f(a, g(b, ours, c))` gives `f(a, g(b))`, ours under g, and `f(g(c))`."""
    pieces: list[Pass | Nest | Lower] = []
    for element in nest.elements:
        if isinstance(element, Nest):
            pieces.extend(_cut(element, (*anchors, element.anchor)))
        elif element.name in PASSES:
            pieces.append(_ours(element.name, anchors, element.options))
        else:
            pieces.append(element)
    waiting: list[Pass | Nest] = []
    for piece in pieces:
        if not isinstance(piece, Lower):
            waiting.append(piece)
            continue
        if waiting:
            yield Nest(nest.anchor, tuple(waiting))
            waiting.clear()
        yield piece
    if waiting:
        yield Nest(nest.anchor, tuple(waiting))


def _as_step(piece: Nest | Lower) -> Step:
    return piece if isinstance(piece, Lower) else Native((Flag("pass-pipeline", str(piece)),))
