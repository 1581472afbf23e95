"""Having the real tool build the whole pipeline before any step of it runs."""

import re
import subprocess

from torch_mlir_indexing.named_passes import PASSES
from torch_mlir_indexing.opt import native, streams
from torch_mlir_indexing.opt.arguments import Flag, Flags
from torch_mlir_indexing.opt.pass_options import parse_options, spell_pass
from torch_mlir_indexing.opt.pipeline import Nest, Pass, parse_pipeline

_BUILT = "Pass Manager with "  # How --dump-pass-pipeline begins.
_CHECKED_WITH_THE_PIPELINE = ("mlir-print-ir-module-scope", "mlir-disable-threading")
_MARK = "stands-in-for-ours"


def pipeline_is_sound(passes: Flags, flags: Flags) -> bool:
    """Report a wrong pass or option, or else the pipeline if --dump-pass-pipeline asks."""
    ours: list[str] = []  # What each stand-in stands for.

    def stand_in(name: str, options: str) -> Pass:
        # Like ours, canonicalize runs on any op.
        marked = Pass("canonicalize", f"disable-patterns={_MARK}-{len(ours)}-")
        ours.append(spell_pass(parse_options(options, name), name))
        return marked

    def swap(element: Pass | Nest) -> Pass | Nest:
        if isinstance(element, Nest):
            return Nest(element.anchor, tuple(map(swap, element.elements)))
        return stand_in(element.name, element.options) if element.name in PASSES else element

    def swap_flag(flag: Flag) -> Flag:
        if flag.name not in PASSES:
            return flag
        marked = stand_in(flag.name, flag.value or "")
        return Flag(marked.name, marked.options)

    if (text := passes.value("pass-pipeline")) is not None:
        words = [f"--pass-pipeline={swap(parse_pipeline(text))}"]
    else:
        words = [str(swap_flag(flag)) for flag in passes]
    words += [str(flag) for flag in flags if flag.name in _CHECKED_WITH_THE_PIPELINE]
    words += [str(flag) for flag in flags if flag.name.startswith("load-")]
    if flags.is_on("mlir-print-ir-module-scope"):
        words.append("--mlir-print-ir-after-failure")  # Module scope is checked only with a dump.
    # The dump shows that the pipeline was built. How it then fares on no input does not matter.
    lines: list[str] = []
    native.run([*words, "--dump-pass-pipeline"], lines.append, stdout=subprocess.DEVNULL)

    if not any(line.startswith(_BUILT) for line in lines):
        streams.report(_without_echo(lines))
        return False
    if flags.is_on("dump-pass-pipeline"):
        streams.report(_restore_dump(lines, ours))
    return True


def _without_echo(lines: list[str]) -> str:
    # An echo of the pipeline, the caret under it and its column would show the stand-ins.
    echoes = [i for i, line in enumerate(lines) if _MARK in line]
    hidden = {*echoes, *(i + 1 for i in echoes)}
    text = "".join(line for i, line in enumerate(lines) if i not in hidden)
    return re.sub(r"MLIR Textual PassPipeline Parser:\d+:\d+: error: ", "", text)


def _restore_dump(lines: list[str], ours: list[str]) -> str:
    dump = []
    for line in lines[: lines.index("\n") + 1]:
        for number, spelled in enumerate(ours):
            if f"{_MARK}-{number}-" in line:
                line = line[: line.index("canonicalize")] + spelled + line[line.rindex("}") + 1 :]
        dump.append(line)
    return "".join(dump)
