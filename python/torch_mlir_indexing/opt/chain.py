"""Takes the input through the steps. Bytecode carries the IR, with its locations, between them."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from ..files import needs_text
from ..passes.options import PASS_NAME
from . import OptError, native
from .arguments import Flag, Flags
from .output import Report
from .python_step import run_python_step
from .schedule import NativeStep, PythonStep, Step, pass_flags
from .source import DEFAULT_MARKER, Source
from .verification import verify

_OUR_OWN_WORK = ("split-input-file", "verify-diagnostics", "dump-pass-pipeline")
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
_READING_FLAGS = ("allow-unregistered-dialect", "no-implicit-module", "irdl-file")
_TREE_DIR = "mlir-print-ir-tree-dir"

# The real tool knows math, affine and others only once a pass or a dialect has loaded them, so it
# cannot always read what it wrote. It parses --irdl-file first: there this attribute loads them.
_PRELUDE = "module attributes {load.linalg = #linalg.iterator_type<parallel>} {}"


def run_chunks(steps: list[Step], flags: Flags, source: Source) -> tuple[bytes, bool]:
    """Return the output, and whether every chunk of the input succeeded."""
    marker, joint = flags.value("split-input-file"), flags.value("output-split-marker")
    verifying = flags.value("verify-diagnostics")
    flags = flags.without(*_OUR_OWN_WORK, *(flag.name for flag in pass_flags(flags)))
    if verifying is not None:
        flags = flags.without("color").plus(Flag("mlir-print-op-on-diagnostic", "false"))
    outputs, succeeded = [], True
    for chunk in [source] if marker is None else source.chunks(marker or DEFAULT_MARKER):
        log: list[str] = []
        report = chunk.report if verifying is None else log.append
        try:
            output = _run_chain(steps, flags, chunk, report)
        except OptError:
            chunk.report("".join(log))  # What was said before a crash may explain it.
            raise
        outputs.append(output or b"")
        if verifying is None:
            succeeded &= output is not None
        else:  # As in the real tool, a pipeline that failed as expected is a success.
            succeeded &= verify("".join(log), chunk, only_expected=verifying == "only-expected")
    return os.fsencode(f"{DEFAULT_MARKER if joint is None else joint}\n").join(outputs), succeeded


def _run_chain(steps: list[Step], flags: Flags, source: Source, report: Report) -> bytes | None:
    """Return what the last step printed, or None if a step failed."""
    names = {step.name for step in steps if isinstance(step, PythonStep)}
    if b'"tmi.' in source.data or names - {PASS_NAME}:
        flags = flags.plus(Flag("allow-unregistered-dialect"))  # No tool knows our ops.
    if steps[1:] and steps[1].in_iree > steps[0].in_iree and _iree_reads(steps[0], flags, source):
        steps = [replace(steps[0], in_iree=True), *steps[1:]]
    # The user's file name cannot be put into bytecode, so two more steps go by way of text.
    renames = flags.is_on("emit-bytecode") and source.is_copy and not source.is_bytecode
    steps = steps + [NativeStep(has_passes=False, in_iree=steps[-1].in_iree)] * 2 * renames
    prelude = source.scratch / "prelude.mlir"
    prelude.write_text(_PRELUDE)
    current = source.path
    for number, step in enumerate(steps):
        steps_left, result = len(steps) - 1 - number, source.scratch / f"step-{number % 2}"
        as_text = step.in_iree and needs_text(Path(current).read_bytes())
        is_renamed = renames and steps_left == 1
        own = _for_step(flags, number, as_text or is_renamed, is_last=not steps_left)
        if number and not step.in_iree:  # An --irdl-file of the user's comes later, and wins.
            own = Flags((Flag("irdl-file", str(prelude)), *own))
        if not _run_step(step, own, current, result, _explaining(report) if number else report):
            return None
        if is_renamed or not steps_left:
            result.write_bytes(source.with_users_name(result.read_bytes(), own))
        current = str(result)
    return Path(current).read_bytes()


def _for_step(flags: Flags, number: int, as_text: bool, is_last: bool) -> Flags:
    """Choose the form of a step's output, and its own folder, since each numbers its dumps anew."""
    if folder := flags.value(_TREE_DIR):
        Path(folder).mkdir(parents=True, exist_ok=True)
        flags = flags.without(_TREE_DIR).plus(Flag(_TREE_DIR, f"{folder}/step_{number}"))
    if is_last:
        return flags.without(*_BYTECODE_FLAGS) if as_text else flags
    if as_text:
        return flags.without(*_BYTECODE_FLAGS, *_LOSSY_FLAGS).plus(Flag("mlir-print-debuginfo"))
    return flags.without(*_BYTECODE_FLAGS).plus(Flag("emit-bytecode"))


def _iree_reads(first: Step, flags: Flags, source: Source) -> bool:
    """Whether iree-opt can do the first step. The wheels spell `tm_tensor` ops differently."""
    if not isinstance(first, NativeStep) or first.has_passes:
        return False
    if b"tm_tensor" not in source.data:
        return True
    words = [*(flag for flag in flags if flag.name in _READING_FLAGS), "--", source.path]
    return native.run(words, lambda line: None, stdout=subprocess.DEVNULL, in_iree=True)


def _run_step(step: Step, flags: Flags, source: str, result: Path, report: Report) -> bool:
    if isinstance(step, PythonStep):
        return run_python_step(step, flags, source, result, report)
    if not step.has_passes:
        flags = flags.without("mlir-timing", "mlir-pass-statistics")
    words = [*flags.without_our_passes(), *step.flags, f"-o={result}", "--", source]
    return native.run(words, report, in_iree=step.in_iree)


def _explaining(report: Report) -> Report:
    """Explain the error for a dialect that the prelude cannot load, such as `shape`."""

    def explain(line: str) -> None:
        if found := re.search(r"dialect '(\w+)' is unknown", line):
            raise OptError(
                f"torch-mlir-opt cannot read the '{found[1]}' dialect back after {PASS_NAME}: "
                "put that pass before the one that creates such ops"
            )
        report(line)

    return explain
