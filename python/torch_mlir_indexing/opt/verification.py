"""Implements --verify-diagnostics over all steps, since the real tool sees only one at a time."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .output import Place, format_diagnostic
from .source import Source

_DUMP_BANNER = "// -----// IR Dump "
_CARET = r" *\^~*$"
_SNIPPET = re.compile(rf"\n.*\n{_CARET}\n?", re.MULTILINE)
_EXPECTED = re.compile(
    r"expected-(?P<severity>error|note|remark|warning)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}$"
)
# The real tool says this of the comments even when it is not asked to verify them.
_UNMET = re.compile(r'expected \w+ ".*" was not produced')
_POSIX_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


@dataclass(frozen=True)
class Diagnostic:
    place: Place | None
    severity: str
    message: str


@dataclass
class _Expectation:
    written_at: Place
    line: int | None  # The line it is about; None for an unknown location.
    severity: str
    text: str
    pattern: re.Pattern[str] | None  # None if the text is not a valid regular expression.
    met: bool = False


def verify(log: str, source: Source, *, only_expected: bool) -> bool:
    """Compare the steps' diagnostics with the `expected-*` comments, and report what differs."""
    expectations = list(_read_expectations(source))
    faults: list[tuple[Place | None, str]] = []
    for item in _read_diagnostics(log, source.path):
        if isinstance(item, str):
            source.report(item)
        elif _UNMET.fullmatch(item.message):
            continue
        elif not _meet(item, expectations, source.path) and not only_expected:
            faults.append((item.place, f"unexpected {item.severity}: {item.message}"))
    for unmet in (expectation for expectation in expectations if not expectation.met):
        why = "was not produced" if unmet.pattern else "has an invalid regex"
        faults.append((unmet.written_at, f'expected {unmet.severity} "{unmet.text}" {why}'))
    for place, message in faults:
        text = source.data if place and place[0] == source.path else b""
        source.report(format_diagnostic(place, "error", message, text))
    return not faults


def _meet(diagnostic: Diagnostic, expectations: list[_Expectation], path: str) -> bool:
    file, line, _ = diagnostic.place or (path, None, 0)
    fitting = [
        expectation
        for expectation in expectations
        if (path, expectation.line, expectation.severity) == (file, line, diagnostic.severity)
        and expectation.pattern
        and expectation.pattern.search(diagnostic.message)
    ]
    if fitting:
        next((each for each in fitting if not each.met), fitting[0]).met = True
    return bool(fitting)


def _read_diagnostics(log: str, path: str) -> Iterator[Diagnostic | str]:
    """Find the diagnostics in a step's standard error, and whatever else lies between them."""
    # A quoted source line may look like a header, but a caret follows it.
    header = re.compile(
        rf"^(?:<unknown>:0|(?P<file>{re.escape(path)}|.*?):(?P<line>\d+):(?P<column>\d+)): "
        rf"(?P<severity>error|warning|remark|note): (?!.*\n{_CARET})|^(?={_DUMP_BANNER})",
        re.MULTILINE,
    )
    found = list(header.finditer(log))
    starts = [match.start() for match in found] + [len(log)]
    yield log[: starts[0]]
    for match, end in zip(found, starts[1:]):
        body = log[match.end() : end]
        if not match["severity"]:
            yield body
            continue
        message, *rest = _SNIPPET.split(body, maxsplit=1)
        place = (match["file"], int(match["line"]), int(match["column"])) if match["line"] else None
        if (match["severity"], message.strip()) != ("note", "called from"):  # Not a diagnostic.
            yield Diagnostic(place, match["severity"], message.rstrip("\n"))
        yield from rest


def _read_expectations(source: Source) -> Iterator[_Expectation]:
    lines = os.fsdecode(source.data).split("\n")
    found = {
        number: match
        for number, line in enumerate(lines, 1)
        if (match := _EXPECTED.search(line.rstrip()))
    }
    for number, match in found.items():
        where, line = match["where"] or "+0", number
        if where in ("above", "below"):
            while line in found:  # The nearest line that is not itself an expectation.
                line += 1 if where == "below" else -1
        elif where != "unknown":
            line += int(where)
        yield _Expectation(
            written_at=(source.path, number, match.start() + 1),
            line=None if where == "unknown" else line,
            severity=match["severity"],
            text=match["text"],
            pattern=_compile(match["text"], with_regexes=bool(match["regex"])),
        )


def _compile(text: str, *, with_regexes: bool) -> re.Pattern[str] | None:
    parts = re.split(r"\{\{(.*?)\}\}", text) if with_regexes else [text]
    for name, members in _POSIX_CLASSES.items():
        parts[1::2] = [part.replace(name, members) for part in parts[1::2]]
    pattern = "".join(f"({part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error:
        return None
