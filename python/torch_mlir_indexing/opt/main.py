"""The entry point, which turns every way of ending into an exit status and at most one message."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import CompileError
from ..files import replacing
from ..mlir_input import display_name, read_mlir
from ..passes.patterns.loading import load
from ..passes.patterns.registry import PatternError, load_installed
from . import OptError, native, output
from .arguments import LIST_PATTERNS, LOAD_PATTERNS, Flag, Flags, parse_arguments
from .chain import run_chunks
from .pass_options import help_text, patterns_text
from .schedule import NativeStep, Step, in_iree, pass_flags, pipeline_is_sound, schedule
from .source import Source

_HELP_FLAGS = ("h", "help", "help-hidden", "help-list", "help-list-hidden", "list-passes")


def main(argv: Sequence[str] | None = None) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            # Exit by an exception, so that the child is stopped and the scratch files go.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        return 0 if _run(*parse_arguments(sys.argv[1:] if argv is None else argv)) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except CompileError as error:  # The input cannot be read.
        message = str(error)
    except (OptError, PatternError, OSError, MemoryError) as error:
        message = f"torch-mlir-indexing-opt: error: {str(error) or 'out of memory'}"
    with suppress(OSError):
        output.report(message + "\n")
    return 1


def _run(given: Flags, inputs: list[str]) -> bool:
    flags = given.without("o", LOAD_PATTERNS, LIST_PATTERNS)
    for patterns in given.values(LOAD_PATTERNS):
        load(patterns)
    if given.is_on(LIST_PATTERNS):
        output.write(1, os.fsencode(patterns_text()))
        return True
    if any(map(flags.is_on, (*_HELP_FLAGS, "version", "show-dialects"))):
        answered = native.run(flags.without_our_passes(), output.report)
        if answered and any(map(flags.is_on, _HELP_FLAGS)):
            output.write(1, help_text().encode())
        return answered
    # Have the real tool judge the command line now, before we wait for standard input.
    words = [*flags.without_our_passes(), "--show-dialects", "--", *inputs]
    if not native.run(words, output.report, stdout=subprocess.DEVNULL):
        return False
    if steps := schedule(flags):
        load_installed()
    if os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb" and flags.value("color") is None:
        flags = flags.plus(Flag("color"))  # The tool itself sees only our pipe.
    path = inputs[0] if inputs else "-"
    data = read_mlir(path)
    with tempfile.TemporaryDirectory(prefix="torch-mlir-indexing-opt-") as scratch:
        source = Source(display_name(path), data, Path(scratch))
        printed, succeeded = _process(steps, flags, source, is_piped=path == "-")
    _deliver(printed, succeeded, given.value("o") or "-")
    return succeeded


def _process(steps: list[Step], flags: Flags, source: Source, is_piped: bool) -> tuple[bytes, bool]:
    """Return the output and whether all went well. If it can, the real tool does everything."""
    if native.holds_iree_ops(source.data):
        steps = in_iree(steps, flags)
    elif flags.is_on("emit-bytecode") and source.is_copy and not is_piped:
        steps = steps or [NativeStep(pass_flags(flags))]  # The bytecode must name the user's file.
    if steps:
        is_sound = pipeline_is_sound(pass_flags(flags), flags)
        return run_chunks(steps, flags, source) if is_sound else (b"", False)
    words = [*flags.without_our_passes(), "--", "-" if is_piped else source.path]
    result = source.scratch / "result"
    with result.open("wb") as file:  # Not -o, which drops the chunks that passed if another fails.
        succeeded = native.run(words, source.report, stdin=Path(source.path), stdout=file)
    return source.with_users_name(result.read_bytes(), flags), succeeded


def _deliver(printed: bytes, succeeded: bool, path: str) -> None:
    try:
        if path == "-":
            output.write(1, printed)  # After a failure too: the chunks that passed.
        elif succeeded:
            with replacing(path) as file:
                file.write(printed)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptError(f"cannot write output file '{path}': {error.strerror}") from None
