"""Implements --verify-diagnostics over all steps, since the real tool sees only one at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from .output import Place, format_diagnostic
from .source import Source

_CARET = r" *\^~*$"
_SNIPPET = re.compile(rf"\n.*\n{_CARET}\n?", re.MULTILINE)
_EXPECTED = re.compile(
    r"expected-(?P<severity>error|note|remark|warning)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}$"
)
# The real tool says the first even when it is not asked to verify. The second is part of a place.
_NO_DIAGNOSTIC = re.compile(r'expected \w+ ".*" was not produced|called from *')
_POSIX_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


def verify(log: str, source: Source, *, only_expected: bool) -> bool:
    """Compare the steps' diagnostics with the `expected-*` comments, and report what differs."""
    lines = enumerate(os.fsdecode(source.data).split("\n"), 1)
    comments = {n: found for n, line in lines if (found := _EXPECTED.search(line.rstrip()))}
    patterns = {number: _pattern_of(comment) for number, comment in comments.items()}
    unmet, faults = dict(comments), []
    for place, severity, message in _read_diagnostics(log, source):
        file, line, _ = place or (source.path, None, 0)
        fitting = [
            number
            for number, pattern in patterns.items()
            if (file, severity) == (source.path, comments[number]["severity"])
            if line == _line_meant(number, comments) and pattern and pattern.search(message)
        ]
        if first := min(unmet.keys() & fitting, default=None):
            del unmet[first]
        if not fitting and not only_expected:
            faults.append((place, f"unexpected {severity}: {message}"))
    for number, comment in unmet.items():
        why = "was not produced" if patterns[number] else "has an invalid regex"
        place = source.path, number, comment.start() + 1
        faults.append((place, f'expected {comment["severity"]} "{comment["text"]}" {why}'))
    for place, message in faults:
        text = source.data if place and place[0] == source.path else b""
        source.report(format_diagnostic(place, "error", message, text))
    return not faults


def _read_diagnostics(log: str, source: Source) -> Iterator[tuple[Place | None, str, str]]:
    """Yield the place, severity and message of each diagnostic. Report what lies between them."""
    # A quoted source line may look like a header, but a caret follows it.
    header = (
        rf"^(?:<unknown>:0|({re.escape(source.path)}|.*?):(\d+):(\d+)): "
        rf"(error|warning|remark|note): (?!.*\n{_CARET})|^(?=// -----// IR Dump )"
    )
    before, *parts = re.split(header, log, flags=re.MULTILINE)
    source.report(before)
    for start in range(0, len(parts), 5):
        file, line, column, severity, body = parts[start : start + 5]
        message, *rest = _SNIPPET.split(body, maxsplit=1) if severity else ("", body)
        source.report("".join(rest))
        if severity and not _NO_DIAGNOSTIC.fullmatch(message := message.rstrip("\n")):
            yield (file, int(line), int(column)) if line else None, severity, message


def _line_meant(number: int, comments: dict[int, re.Match[str]]) -> int | None:
    """Return the line that the comment on this line is about, or None for an unknown location."""
    where = comments[number]["where"] or "+0"
    if where not in ("above", "below"):
        return None if where == "unknown" else number + int(where)
    while number in comments:  # The nearest line that is not itself an expectation.
        number += 1 if where == "below" else -1
    return number


def _pattern_of(comment: re.Match[str]) -> re.Pattern[str] | None:
    """Return what a message must contain, or None if that is not a valid regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}", comment["text"]) if comment["regex"] else [comment["text"]]
    for name, members in _POSIX_CLASSES.items():
        parts[1::2] = [part.replace(name, members) for part in parts[1::2]]
    pattern = "".join(f"({part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    with suppress(re.error):
        return re.compile(pattern, re.DOTALL)
    return None
