"""Takes one module through the steps. Bytecode carries it, with its locations, between them."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

from ..files import BYTECODE_MAGIC, needs_text
from ..passes.options import PASS_NAME
from . import OptError, native
from .arguments import Flag, Flags
from .output import Report
from .python_step import run_python_step
from .schedule import NativeStep, PythonStep, Step
from .source import Source

_BYTECODE_FLAGS = (
    "emit-bytecode",
    "emit-bytecode-producer",
    "emit-bytecode-version",
    "elide-resource-data-from-bytecode",
)
_LOSSY_FLAGS = (
    "mlir-elide-elementsattrs-if-larger",
    "mlir-elide-resource-strings-if-larger",
    "mlir-pretty-debuginfo",
    "mlir-print-skip-regions",
)
_PASS_REPORTS = ("mlir-timing", "mlir-pass-statistics")
_READING_FLAGS = ("allow-unregistered-dialect", "no-implicit-module", "irdl-file")

# The real tool knows math, affine and others only once a pass or a dialect has loaded them, so it
# cannot always read what it wrote. It parses --irdl-file first: there this attribute loads them.
_PRELUDE = "module attributes {load.linalg = #linalg.iterator_type<parallel>} {}"


def run_chain(
    steps: list[Step], flags: Flags, source: Source, scratch: Path, report: Report
) -> bytes | None:
    """Return what the last step printed, or None if a step failed."""
    if b'"tmi.' in source.data or any(
        isinstance(s, PythonStep) and s.name != PASS_NAME for s in steps
    ):
        flags = flags.plus(Flag("allow-unregistered-dialect"))  # No tool knows our ops.
    if steps[1:] and steps[1].in_iree > steps[0].in_iree and _iree_reads(steps[0], flags, source):
        steps = [replace(steps[0], in_iree=True), *steps[1:]]
    prelude = scratch / "prelude.mlir"
    prelude.write_text(_PRELUDE)
    rereading = Flags((Flag("irdl-file", str(prelude)), *flags))  # The user's own would win.
    # The user's file name cannot be put into bytecode, so such output goes by way of text.
    via_text = (
        flags.is_on("emit-bytecode")
        and source.is_copy
        and not source.data.startswith(BYTECODE_MAGIC)
    )
    current = source.path
    for number, step in enumerate(steps):
        own = _with_own_dump_folder(rereading if number and not step.in_iree else flags, number)
        is_last = number == len(steps) - 1
        if step.in_iree and needs_text(Path(current).read_bytes()):
            own, via_text = own.without(*_BYTECODE_FLAGS), False
            own = own if is_last else own.without(*_LOSSY_FLAGS).plus(Flag("mlir-print-debuginfo"))
        elif via_text or not is_last:
            own = own.without(*_BYTECODE_FLAGS).plus(Flag("emit-bytecode"))
        result = scratch / f"step-{number % 2}"
        if not _run_step(step, own, current, result, _explaining(report, current, source)):
            return None
        current = str(result)
    if via_text:
        last = flags if steps[-1].in_iree else rereading
        return _rename_in_bytecode(Path(current), last, source, report, steps[-1].in_iree)
    return source.with_users_name(Path(current).read_bytes(), flags)


def _iree_reads(first: Step, flags: Flags, source: Source) -> bool:
    """Whether iree-opt can do the first step. The wheels spell `tm_tensor` ops differently."""
    if not isinstance(first, NativeStep) or first.has_passes:
        return False
    if b"tm_tensor" not in source.data:
        return True
    words = [*Flags(f for f in flags if f.name in _READING_FLAGS).words(), "--", source.path]
    return native.run(words, lambda line: None, stdout=subprocess.DEVNULL, in_iree=True)


def _run_step(step: Step, flags: Flags, source: str, result: Path, report: Report) -> bool:
    if isinstance(step, PythonStep):
        return run_python_step(step, flags, source, result, report)
    if not step.has_passes:
        flags = flags.without(*_PASS_REPORTS)
    words = flags.without_our_passes().plus(*step.flags).words()
    return native.run([*words, f"-o={result}", "--", source], report, in_iree=step.in_iree)


def _explaining(report: Report, current: str, source: Source) -> Report:
    """Explain the error for a dialect that the prelude cannot load, such as `shape`."""

    def explain(line: str) -> None:
        found = re.search(r"dialect '(\w+)' is unknown", line)
        if found and current != source.path:
            raise OptError(
                f"torch-mlir-opt cannot read the '{found[1]}' dialect back after {PASS_NAME}: "
                "put that pass before the one that creates such ops"
            )
        report(line)

    return explain


def _with_own_dump_folder(flags: Flags, number: int) -> Flags:
    """Give a step its own folder, since each numbers its dumps from zero."""
    name = "mlir-print-ir-tree-dir"
    if not (folder := flags.value(name)):
        return flags
    Path(folder).mkdir(parents=True, exist_ok=True)
    return flags.without(name).plus(Flag(name, f"{folder}/step_{number}"))


def _rename_in_bytecode(
    file: Path, flags: Flags, source: Source, report: Report, in_iree: bool
) -> bytes | None:
    tool = NativeStep(in_iree=in_iree)
    text = file.with_name("renamed.mlir")
    reading = Flags(flag for flag in flags if flag.name in _READING_FLAGS)
    lossless = reading.plus(Flag("mlir-print-debuginfo"), Flag("mlir-print-op-generic"))
    if not _run_step(tool, lossless, str(file), text, report):
        return None
    text.write_bytes(source.with_users_name(text.read_bytes(), lossless))
    writing = reading.plus(*(flag for flag in flags if flag.name in _BYTECODE_FLAGS))
    return file.read_bytes() if _run_step(tool, writing, str(text), file, report) else None
