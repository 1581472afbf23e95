"""Runs the input through the steps, or through the real tool alone."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..files import BYTECODE_MAGIC
from ..mlir_input import display_name
from . import OptError, native
from .arguments import Flag, Flags
from .chain import run_chain
from .dry_run import pipeline_is_sound
from .schedule import NativeStep, Step, pass_flags
from .source import DEFAULT_MARKER, Source, split_chunks
from .verification import verify

_DRIVER_FLAGS = ("split-input-file", "verify-diagnostics", "dump-pass-pipeline")


@dataclass(frozen=True)
class Result:
    output: bytes
    succeeded: bool


def run_natively(flags: Flags, path: str, data: bytes, scratch: Path) -> Result:
    """Let one run of the real tool do everything, since no pass is ours."""
    source = Source.on_disk(path, data, scratch)
    if flags.is_on("emit-bytecode") and source.is_copy and path != "-":
        return run_steps([NativeStep(pass_flags(flags))], flags, path, data, scratch)
    result = scratch / "result"
    words = _coloured(flags).without_our_passes().words()
    # Not -o, which would drop the chunks that passed when another fails.
    with result.open("wb") as output:
        if path == "-":
            succeeded = native.run(words, source.report, stdin=Path(source.path), stdout=output)
        else:
            succeeded = native.run([*words, "--", source.path], source.report, stdout=output)
    return Result(source.with_users_name(result.read_bytes(), flags), succeeded)


def run_steps(steps: list[Step], flags: Flags, path: str, data: bytes, scratch: Path) -> Result:
    passes = pass_flags(flags)
    if not pipeline_is_sound(passes, flags):
        return Result(b"", False)
    shared = flags.without(*_DRIVER_FLAGS, *(flag.name for flag in passes))
    verifying = flags.value("verify-diagnostics")
    marker = flags.value("split-input-file")
    chunks: Iterable[bytes] = [data]
    if marker is not None and not data.startswith(BYTECODE_MAGIC):
        chunks = split_chunks(data, os.fsencode(marker or DEFAULT_MARKER), display_name(path))
    results = [
        _run_chunk(steps, shared, verifying, Source.on_disk(path, chunk, scratch), scratch)
        for chunk in chunks
    ]
    joint = flags.value("output-split-marker")
    joint = DEFAULT_MARKER if joint is None else joint
    output = os.fsencode(joint + "\n").join(result.output for result in results)
    return Result(output, all(result.succeeded for result in results))


def _run_chunk(
    steps: list[Step], flags: Flags, verifying: str | None, source: Source, scratch: Path
) -> Result:
    if verifying is None:
        output = run_chain(steps, _coloured(flags), source, scratch, source.report)
        return Result(output or b"", output is not None)
    plain = flags.without("color").plus(Flag("mlir-print-op-on-diagnostic", "false"))
    log: list[str] = []
    try:
        output = run_chain(steps, plain, source, scratch, log.append)
    except OptError:
        source.report("".join(log))  # What was said before a crash may explain it.
        raise
    # As in the real tool, a pipeline that failed as expected is a success.
    verified = verify("".join(log), source, only_expected=verifying == "only-expected")
    return Result(output or b"", verified)


def _coloured(flags: Flags) -> Flags:
    """Ask for colours on a terminal. The tool itself sees only our pipe."""
    wanted = os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb"
    return flags.plus(Flag("color")) if wanted and flags.value("color") is None else flags
