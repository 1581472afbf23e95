"""Finds the passes in a textual pipeline, such as `builtin.module(cse, func.func(inline{...}))`.

Nothing is refused here: the real tool judges the text, with a stand-in for each pass of ours.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from ..named_passes import PASSES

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
