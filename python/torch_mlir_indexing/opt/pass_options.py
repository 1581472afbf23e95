"""Our passes' options as MLIR writes them: `bounds=clip deterministic`."""

import shlex
from dataclasses import replace
from typing import Any

from torch_mlir_indexing.named_passes import PASSES
from torch_mlir_indexing.opt import OptError
from torch_mlir_indexing.opt.arguments import FALSE_SPELLINGS, TRUE_SPELLINGS
from torch_mlir_indexing.passes.options import PASS_NAME, Bounds, Options
from torch_mlir_indexing.targets import Target

_HELP = {
    "bounds": f"What an index out of range does: {', '.join(Bounds)} (default: error)",
    "deterministic": "Of repeated indices, the last one's value is written",
    "guards": "Step round the faults of IREE's folder (default: true)",
    "target": f"{', '.join(Target)} (default: metal on a Mac, else cpu)",
    "index_bits": "Of a GPU kernel's addresses: 32 or 64 (default: 32 where that must do)",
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
    if option == "index-bits":
        return int(value) if value.isdecimal() else value
    if value not in (*TRUE_SPELLINGS, *FALSE_SPELLINGS):
        raise ValueError(f"{option} must be true or false, not {value!r}")
    return value in TRUE_SPELLINGS


def spell_pass(options: Options, name: str = PASS_NAME) -> str:
    """The options that decide the meaning are always shown; the others if they are set."""
    shown = [
        f"{_spelled(field)}={str(getattr(options, field)).lower()}"
        for field in PASSES[name].options
        if field in ("bounds", "deterministic")
        or getattr(options, field) != getattr(Options, field)
    ]
    return f"{name}{{{' '.join(shown)}}}" if shown else name


def help_text() -> str:
    lines = ["", "Passes added by torch-mlir-indexing:"]
    for each in PASSES.values():
        after = f" (after IREE's phase {each.phase})" if each.phase else ""
        lines.append(f"  --{each.name:<28} - {each.summary}{after}")
        lines += [f"    --{_spelled(field):<26} - {_HELP[field]}" for field in each.options]
    return "\n".join([*lines, ""])


def _spelled(field: str) -> str:
    return field.replace("_", "-")
