"""Has the real tool build the whole pipeline, to find its errors before any step runs."""

import re
import subprocess

from ..named_passes import PASSES
from . import native, output
from .arguments import Flag, Flags
from .pass_options import parse_options, spell_pass
from .pipeline import elements_of

_BUILT = "Pass Manager with "  # How --dump-pass-pipeline begins.
_CHECKED_WITH_THE_PIPELINE = ("mlir-print-ir-module-scope", "mlir-disable-threading", "load-")
_MARK = "stands-in-for-ours-"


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

    words = [str(swapped(flag)) for flag in passes]
    words += [str(flag) for flag in flags if flag.name.startswith(_CHECKED_WITH_THE_PIPELINE)]
    if flags.is_on("mlir-print-ir-module-scope"):
        words.append("--mlir-print-ir-after-failure")  # Module scope is checked only with a dump.
    # The dump shows that the pipeline was built. It does not matter how it fares on no input.
    lines: list[str] = []
    native.run([*words, "--dump-pass-pipeline"], lines.append, stdout=subprocess.DEVNULL)
    text = "".join(lines)
    if not any(line.startswith(_BUILT) for line in lines):
        # An echo of the pipeline, the caret under it and its column would show the stand-ins.
        echo = rf".*{_MARK}.*\n.*\n|MLIR Textual PassPipeline Parser:\d+:\d+: error: "
        output.report(re.sub(echo, "", text))
        return False
    if flags.is_on("dump-pass-pipeline"):
        dump = "".join(lines[: lines.index("\n") + 1])
        output.report(re.sub(rf"canonicalize.*{_MARK}(\d+).*\}}", lambda m: ours[int(m[1])], dump))
    return True
