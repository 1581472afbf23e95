"""Parses and prints our passes' options as MLIR writes them: `bounds=clip deterministic`."""

import inspect
import shlex
from dataclasses import replace
from typing import Any

from ..named_passes import PASSES, NamedPass
from ..passes.options import PASS_NAME, Bounds, Options
from ..passes.patterns.registry import PATTERNS, load_installed
from ..targets import Target
from . import OptError
from .arguments import FALSE_SPELLINGS, LIST_PATTERNS, LOAD_PATTERNS, TRUE_SPELLINGS

_HELP = {
    "bounds": f"What an index out of range does: {', '.join(Bounds)} (default: error)",
    "deterministic": "Give the same bits on every run; of repeated indices, the last one wins",
    "guards": "Add copies that keep IREE from miscompiling the result (default: true)",
    "ops": "Lower only these ops, such as index_put,sort (default: all that have patterns)",
    "target": f"{', '.join(Target)} (default: metal on a Mac, else cpu)",
    "index_bits": "The width of a GPU's addresses: 32 or 64 (default: 32 where it is enough)",
    "late_passes": "Run the late passes that Metal and Vulkan need (default: true)",
    "fresh_results": "No result shares a buffer with an argument or another result",
    "for_driver": "The output is for this package's own compile, not for iree-compile",
}


def parse_options(text: str, name: str = PASS_NAME) -> Options:
    known, options = {_spelled(field): field for field in PASSES[name].options}, Options()
    try:
        for word in shlex.split(text):
            option, _, value = word.partition("=")
            if value.startswith("{") and value.endswith("}"):
                value = value[1:-1]
            if option not in known:
                raise ValueError(f"no such option {option!r}; it has {', '.join(known) or 'none'}")
            options = replace(options, **{known[option]: _parse(option, value)})
    except ValueError as error:
        raise OptError(f"{name}: {error}") from None
    return options


def _parse(option: str, value: str) -> Any:
    if option == "bounds":
        return Options.parse(value).bounds
    if option == "target":
        return Target.parse(value).value
    if option == "ops":
        return tuple(filter(None, value.split(",")))
    if option == "index-bits":
        return int(value) if value.isdecimal() else value
    if value not in (*TRUE_SPELLINGS, *FALSE_SPELLINGS):
        raise ValueError(f"{option} must be true or false, not {value!r}")
    return value in TRUE_SPELLINGS


def spell_pass(options: Options, name: str = PASS_NAME) -> str:
    """Spell a pass with `bounds`, `deterministic`, and any other option that is set."""
    shown = []
    for field in PASSES[name].options:
        value = getattr(options, field)
        if field in ("bounds", "deterministic") or value != getattr(Options, field):
            text = ",".join(value) if isinstance(value, tuple) else str(value).lower()
            shown.append(f"{_spelled(field)}={text}")
    return f"{name}{{{' '.join(shown)}}}" if shown else name


def help_text() -> str:
    lines = ["", "Passes added by torch-mlir-indexing:"]
    for each in PASSES.values():
        after = f" (after IREE's phase {each.phase})" if each.phase else ""
        lines.append(f"  --{each.name:<28} - {_summary(each)}{after}")
        lines += [f"    --{_spelled(field):<26} - {_HELP[field]}" for field in each.options]
    lines += [
        f"  --{LOAD_PATTERNS + '=<file>':<28} - Register the patterns of a Python file or module",
        f"  --{LIST_PATTERNS:<28} - List the ops that have patterns",
    ]
    return "\n".join([*lines, ""])


def _summary(named: NamedPass) -> str:
    """Take the first line of the function's docstring, or of the module's if it names the pass."""
    if named.summary:
        return named.summary
    about = inspect.getdoc(inspect.getmodule(named.function())) or ""
    text = about.partition(f"`{named.name}`: ")[2] or named.function().__doc__ or about
    return text[:1].upper() + text[1:].partition("\n")[0].rstrip(".")


def patterns_text() -> str:
    """List the ops that have patterns. A user's pattern is shown with its file and line."""
    load_installed()
    found = sorted((p.name, p.place * p.is_users) for p in PATTERNS.values() if not p.in_place)
    return "".join(f"{name}  {place}".rstrip() + "\n" for name, place in found)


def _spelled(field: str) -> str:
    return field.replace("_", "-")
