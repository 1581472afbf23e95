"""The entry point, which turns every way of ending into an exit status and at most one message."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

from ..files import replacing
from ..mlir_input import InputError, read_mlir
from ..passes.patterns.loading import load
from ..passes.patterns.registry import PatternError, load_installed
from . import OptError, native, output
from .arguments import (
    LIST_PATTERNS,
    LOAD_PATTERNS,
    Arguments,
    parse_arguments,
)
from .driver import Result, run_natively, run_steps
from .pass_options import help_text, patterns_text
from .schedule import in_iree, schedule

_HELP_FLAGS = ("h", "help", "help-hidden", "help-list", "help-list-hidden", "list-passes")


def main(argv: Sequence[str] | None = None) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    try:
        return 0 if _run(parse_arguments(sys.argv[1:] if argv is None else argv)) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except InputError as error:
        message = str(error)
    except (OptError, PatternError, OSError, MemoryError) as error:
        message = f"torch-mlir-indexing-opt: error: {str(error) or 'out of memory'}"
    with suppress(OSError):
        output.report(message + "\n")
    return 1


def _unwind(number: int, _: FrameType | None) -> None:
    """Exit by an exception, so that the child is stopped and the scratch files go."""
    raise SystemExit(128 + number)


def _run(arguments: Arguments) -> bool:
    flags = arguments.flags.without(LOAD_PATTERNS, LIST_PATTERNS)
    for source in arguments.flags.values(LOAD_PATTERNS):
        load(source)
    if arguments.flags.is_on(LIST_PATTERNS):
        output.write(1, os.fsencode(patterns_text()))
        return True
    if any(map(flags.is_on, (*_HELP_FLAGS, "version", "show-dialects"))):
        answered = native.run(flags.without_our_passes().words(), output.report)
        if answered and any(map(flags.is_on, _HELP_FLAGS)):
            output.write(1, help_text().encode())
        return answered
    # Have the real tool judge the command line now, before we wait for standard input.
    words = [*flags.without_our_passes().words(), "--show-dialects", "--", *arguments.inputs]
    if not native.run(words, output.report, stdout=subprocess.DEVNULL):
        return False
    if steps := schedule(flags):
        load_installed()
    path = arguments.inputs[0] if arguments.inputs else "-"
    data = read_mlir(path)
    with tempfile.TemporaryDirectory(prefix="torch-mlir-indexing-opt-") as scratch:
        if native.holds_iree_ops(data):
            result = run_steps(in_iree(steps, flags), flags, path, data, Path(scratch))
        elif steps:
            result = run_steps(steps, flags, path, data, Path(scratch))
        else:
            result = run_natively(flags, path, data, Path(scratch))
    _deliver(result, arguments.output)
    return result.succeeded


def _deliver(result: Result, path: str) -> None:
    try:
        if path == "-":
            output.write(1, result.output)  # After a failure too: the chunks that passed.
        elif result.succeeded:
            with replacing(path) as file:
                file.write(result.output)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OptError(f"cannot write output file '{path}': {error.strerror}") from None
