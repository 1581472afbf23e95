"""Finds the passes in a textual pipeline, such as `builtin.module(cse, func.func(inline{...}))`.

The real tool judges the text, with a stand-in for each pass of ours, before any step runs.
"""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from ..named_passes import PASSES
from . import native, output
from .arguments import Flag, Flags
from .pass_options import parse_options, spell_pass

_BUILT = "Pass Manager with "  # How --dump-pass-pipeline begins.
_CHECKED_WITH_THE_PIPELINE = ("mlir-print-ir-module-scope", "mlir-disable-threading", "load-")
_MARK = "stands-in-for-ours-"
_SPACE = " \t\n\v\f\r"  # What LLVM trims. Python's default is wider.
_NAME_AND_OPTIONS = re.compile(r"([\w-]+)\s*(?:\{(.*)\})?", re.DOTALL | re.ASCII)


@dataclass(frozen=True)
class Element:
    """One pass of a pipeline."""

    text: str
    start: int
    anchors: tuple[tuple[int, str], ...]  # The position and op name of each nest around it.

    @property
    def ours(self) -> tuple[str, str] | None:
        """The name and the options, if it is a pass of ours."""
        found = _NAME_AND_OPTIONS.fullmatch(self.text)
        return (found[1], found[2] or "") if found and found[1] in PASSES else None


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
