"""Reads the command line by LLVM's rules. The real tool judges the flags."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..named_passes import PASSES
from . import OptError, native

MAX_RESPONSE_FILE_DEPTH = 16
LOAD_PATTERNS, LIST_PATTERNS = "load-patterns", "list-patterns"
SELECT_DUMPS = ("mlir-print-ir-before", "mlir-print-ir-after")
TRUE_SPELLINGS = ("", "true", "True", "TRUE", "1")
FALSE_SPELLINGS = ("false", "False", "FALSE", "0")


@dataclass(frozen=True)
class Flag:
    name: str
    value: str | None = None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


class Flags(tuple[Flag, ...]):
    """Flags in the order given. Of repeated ones the last counts."""

    def values(self, name: str) -> list[str]:
        return [flag.value or "" for flag in self if flag.name == name]

    def value(self, name: str) -> str | None:
        """Return None for a flag that is absent, and "" for one without a value."""
        return values[-1] if (values := self.values(name)) else None

    def is_on(self, name: str) -> bool:
        return self.value(name) in TRUE_SPELLINGS

    def plus(self, *flags: Flag) -> "Flags":
        return Flags((*self, *flags))

    def without(self, *names: str) -> "Flags":
        return Flags(flag for flag in self if flag.name not in names)

    def without_our_passes(self) -> "Flags":
        kept = []
        for flag in self.without(*PASSES):
            if flag.name not in SELECT_DUMPS or flag.value is None:
                kept.append(flag)
            elif names := [name for name in flag.value.split(",") if name not in PASSES]:
                kept.append(Flag(flag.name, ",".join(names)))
        return Flags(kept)


def parse_arguments(argv: Sequence[str]) -> tuple[Flags, list[str]]:
    """Return the flags and the inputs."""
    flags: list[Flag] = []
    inputs: list[str] = []
    words, valued = _expand_response_files(argv), {LOAD_PATTERNS, *native.valued_options()}
    for word in words:
        if word == "--":
            inputs.extend(words)
        elif word == "-" or not word.startswith("-"):
            inputs.append(word)
        else:
            name, equals, value = word[1:].removeprefix("-").partition("=")
            given = value if equals else None
            if given is None and name in valued:
                given = next(words, None)
                if given is None:
                    raise OptError(f"the {word} option requires a value")
            flags.append(Flag("pass-pipeline" if name == "p" else name, given))
    if Flags(flags).value("o") == "":
        raise OptError("the -o option requires a value")
    return Flags(flags), inputs


def _expand_response_files(words: Iterable[str], depth: int = 0) -> Iterator[str]:
    for word in words:
        if not (word.startswith("@") and os.path.exists(word[1:])):
            yield word
            continue
        if depth == MAX_RESPONSE_FILE_DEPTH:
            raise OptError(f"response files nest deeper than the limit of {depth} at '{word}'")
        try:
            inner = shlex.split(Path(word[1:]).read_text(encoding="utf-8-sig"))
            if any("\0" in text for text in inner):
                raise ValueError("it is not text")
        except ValueError as error:
            raise OptError(f"cannot read response file '{word[1:]}': {error}") from None
        yield from _expand_response_files(inner, depth + 1)
