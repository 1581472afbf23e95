"""Cuts the passes on the command line into steps: the real tool's, and ours.

The real tool judges the pipeline, with a stand-in for each pass of ours, before any step runs.
"""

import re
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from ..named_passes import ON_ANY_OP, PASSES
from ..passes.options import PASS_NAME, Options
from . import OptError, native, output
from .arguments import Flag, Flags
from .pass_options import parse_options, spell_pass

MAX_PIPELINE_NESTING = 64
_BUILT = "Pass Manager with "  # How --dump-pass-pipeline begins.
_CHECKED_WITH_THE_PIPELINE = ("mlir-print-ir-module-scope", "mlir-disable-threading", "load-")
_MARK = "stands-in-for-ours-"
_SPACE = " \t\n\v\f\r"  # What LLVM trims. Python's default is wider.
_NAME_AND_OPTIONS = re.compile(r"([\w-]+)\s*(?:\{(.*)\})?", re.DOTALL | re.ASCII)


@dataclass(frozen=True)
class NativeStep:
    """One run of the real tool. With no passes it only reads, verifies and prints."""

    flags: tuple[Flag, ...] = ()
    has_passes: bool = True
    in_iree: bool = False  # It uses IREE's wheel, which alone knows IREE's dialects.


@dataclass(frozen=True)
class PythonStep:
    """One run of a pass of ours."""

    anchors: tuple[str, ...]  # The op names that lead down from the top-level op.
    options: Options
    name: str = PASS_NAME
    in_iree: bool = False


Step = NativeStep | PythonStep


@dataclass(frozen=True)
class Element:
    """One pass of a textual pipeline, such as `builtin.module(cse, func.func(inline{...}))`."""

    text: str
    start: int
    anchors: tuple[tuple[int, str], ...]  # The position and op name of each nest around it.

    @property
    def ours(self) -> tuple[str, str] | None:
        """The name and the options, if it is a pass of ours."""
        found = _NAME_AND_OPTIONS.fullmatch(self.text)
        return (found[1], found[2] or "") if found and found[1] in PASSES else None


def schedule(flags: Flags) -> list[Step]:
    """Return steps that begin and end with the real tool, or none if no pass is ours."""
    text, passes = flags.value("pass-pipeline"), pass_flags(flags).without("pass-pipeline")
    steps = [*_cut_flags(passes), *_cut_pipeline(text or "")]
    ours = [step for step in steps if isinstance(step, PythonStep)]
    if not ours:
        return []
    if passes and text is not None:
        raise OptError("'-pass-pipeline' option can't be used with individual pass options")
    for name in ("run-reproducer", "mlir-generate-reproducer"):
        if flags.value(name) is not None:
            raise OptError(f"--{name} cannot be used with {ours[0].name}")
    if isinstance(steps[0], PythonStep):
        # An empty pipeline has the real tool check the anchor against the top-level op.
        empty = (Flag("pass-pipeline", f"{text.partition('(')[0]}()"),) if text else ()
        steps.insert(0, NativeStep(empty, has_passes=False))
    if isinstance(steps[-1], PythonStep):
        steps.append(NativeStep(has_passes=False))
    # IREE's wheel takes over at the first pass that needs it, or at those of ours just before.
    first = min((steps.index(s) for s in ours if s.name not in ON_ANY_OP), default=len(steps))
    while first < len(steps) and isinstance(steps[first - 1], PythonStep):
        first -= 1
    return [replace(step, in_iree=n >= first) for n, step in enumerate(steps)]


def in_iree(steps: list[Step], flags: Flags) -> list[Step]:
    """Move all steps to iree-opt, for an input that only it reads. It has most torch passes."""
    named = re.findall(r"[\w-]+", " ".join(map(str, pass_flags(flags))))
    lacking = native.pass_names() - native.pass_names(in_iree=True)
    if missing := next((name for name in named if name.removeprefix("--") in lacking), None):
        raise OptError(
            f"{missing} cannot take a module with IREE's ops, such as turbine's globals: "
            "import the model with torch_mlir.fx instead"
        )
    return [replace(step, in_iree=True) for step in steps or [NativeStep(pass_flags(flags))]]


def pass_flags(flags: Flags) -> Flags:
    names = native.pass_names() | {*PASSES, "pass-pipeline"}
    return Flags(flag for flag in flags if flag.name in names)


def _cut_flags(passes: Flags) -> Iterator[Step]:
    for is_ours, group in groupby(passes, lambda flag: flag.name in PASSES):
        if is_ours:
            yield from (_python_step(flag.name, flag.value or "", ()) for flag in group)
        else:
            yield NativeStep(tuple(group))


def _cut_pipeline(text: str) -> Iterator[Step]:
    """`f(a, g(b, ours, c))` gives `f(a, g(b))`, ours on each `g`, and `f(g(c))`."""
    elements = elements_of(text)
    if not any(each.ours for each in elements):
        return
    if any(len(each.anchors) > MAX_PIPELINE_NESTING for each in elements):
        raise OptError(f"the pipeline nests deeper than the limit of {MAX_PIPELINE_NESTING}")
    for ours, group in groupby(elements, lambda each: each.ours):
        if ours:
            name, options = ours
            for each in group:
                yield _python_step(name, options, tuple(op for _, op in each.anchors[1:]))
        else:
            yield NativeStep((Flag("pass-pipeline", pipeline_of(group)),))


def _python_step(name: str, options: str, anchors: tuple[str, ...]) -> PythonStep:
    if name not in ON_ANY_OP and anchors:
        raise OptError(f"{name} runs on the top-level module, not on each '{anchors[-1]}'")
    return PythonStep(anchors, parse_options(options, name), name)


def elements_of(pipeline: str) -> list[Element]:
    found: list[Element] = []
    anchors: tuple[tuple[int, str], ...] = ()
    start = braces = 0
    for end, mark in enumerate(pipeline):
        if anchors and mark in "{}":  # As in MLIR, braces count even inside quotes.
            braces = max(braces + (1 if mark == "{" else -1), 0)
        elif not braces and mark in ("()," if anchors else "("):
            text = pipeline[start:end].strip(_SPACE)
            if mark == "(":
                anchors = (*anchors, (start, text))
            elif text:
                found.append(Element(text, pipeline.index(text, start), anchors))
            anchors, start = anchors[:-1] if mark == ")" else anchors, end + 1
    return found


def pipeline_of(elements: Iterable[Element], depth: int = 0) -> str:
    """Spell a pipeline that has only these passes, each nested as it was."""
    parts = []
    for anchor, group in groupby(elements, lambda element: element.anchors[depth : depth + 1]):
        if anchor:
            parts.append(f"{anchor[0][1]}({pipeline_of(group, depth + 1)})")
        else:
            parts += [element.text for element in group]
    return ",".join(parts)


def pipeline_is_sound(passes: Flags, flags: Flags) -> bool:
    """Report a wrong pass or option. Otherwise print the pipeline, if a flag asks for that."""
    ours: list[str] = []

    def stand_in(name: str, options: str) -> str:
        """Return options that mark a `canonicalize` as this pass. Both run on any op."""
        ours.append(spell_pass(parse_options(options, name), name))
        return f"disable-patterns={_MARK}{len(ours) - 1}"

    def swapped(flag: Flag) -> Flag:
        text = flag.value or ""
        if flag.name in PASSES:
            return Flag("canonicalize", stand_in(flag.name, text))
        for each in reversed(elements_of(text) if flag.name == "pass-pipeline" else []):
            if each.ours:
                before, after = text[: each.start], text[each.start + len(each.text) :]
                text = f"{before}canonicalize{{{stand_in(*each.ours)}}}{after}"
        return Flag(flag.name, text) if text else flag

    words = [*map(swapped, passes)]
    words += [flag for flag in flags if flag.name.startswith(_CHECKED_WITH_THE_PIPELINE)]
    if flags.is_on("mlir-print-ir-module-scope"):
        words.append(Flag("mlir-print-ir-after-failure"))  # The scope is checked only with a dump.
    # The dump shows that the pipeline was built. It does not matter how it fares on no input.
    lines: list[str] = []
    native.run([*words, "--dump-pass-pipeline"], lines.append, stdout=subprocess.DEVNULL)
    if not any(line.startswith(_BUILT) for line in lines):
        # An echo of the pipeline, the caret under it and its column would show the stand-ins.
        echo = rf".*{_MARK}.*\n.*\n|MLIR Textual PassPipeline Parser:\d+:\d+: error: "
        output.report(re.sub(echo, "", "".join(lines)))
        return False
    if flags.is_on("dump-pass-pipeline"):
        dump = "".join(lines[: lines.index("\n") + 1])
        output.report(re.sub(rf"canonicalize.*{_MARK}(\d+).*\}}", lambda m: ours[int(m[1])], dump))
    return True
