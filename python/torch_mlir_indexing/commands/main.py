"""`torch-mlir-indexing compile`, `explain` and `selftest`. Only the last imports torch."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from .. import saved
from ..compiler import client
from ..compiler.job import Job
from ..errors import CompileError
from ..explanation import Explanation
from ..files import replacing
from ..mlir_input import display_name, read_mlir
from ..named_passes import IREE_PHASES, LATE_PASSES, PASSES, TUNER_NAME
from ..passes.options import PASS_NAME, Bounds
from ..passes.patterns.loading import load
from ..passes.patterns.registry import PatternError
from ..targets import Target
from ..versions import installed

NAME = "torch-mlir-indexing"

_STAGES = (*PASSES[TUNER_NAME].steps, PASS_NAME, *IREE_PHASES, *(p.name for p in LATE_PASSES))


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments = parser.parse_args(argv)
    if arguments.run is _compile:
        if arguments.emit == "msl" and not Target.parse(arguments.target or "metal").is_metal:
            parser.error("--emit msl needs --target metal or metal-emulated")
        if arguments.emit == "vmfb" and arguments.output is None:
            parser.error("compile needs -o FILE, or -o - for standard output")
    if getattr(arguments, "path", None) and arguments.target not in (None, "metal"):
        parser.error("--path needs --target metal")
    try:
        client.time_limit(None)
    except ValueError as error:
        parser.error(str(error))
    try:
        return int(arguments.run(arguments))
    except (CompileError, PatternError) as error:
        print(f"{NAME}: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python fails again as it exits.
    except OSError as error:
        place = f" '{error.filename}'" if error.filename else ""
        print(f"{NAME}: cannot write{place}: {error.strerror}", file=sys.stderr)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(NAME, description="Compile PyTorch indexing through IREE.")
    parser.add_argument("--version", action="version", version=f"{NAME} {installed(NAME)}")
    commands = parser.add_subparsers(required=True, metavar="{compile,explain,selftest}")
    targets = [target.value for target in Target]

    building = argparse.ArgumentParser(add_help=False)
    add = building.add_argument
    add("input", help="MLIR text or bytecode in the torch dialect; - for standard input")
    add("--target", choices=targets, help="default: metal on a Mac, else cpu")
    modes = [mode.value for mode in Bounds]
    add("--bounds", choices=modes, default="error", help="what an index out of range does")
    add("--deterministic", action="store_true", help="give the same bits on every run")
    own = "register the patterns of a Python file, or of a module"
    add("--load-patterns", action="append", default=[], metavar="FILE", help=own)
    add("--flag", action="append", default=[], help="pass on to IREE, as --flag=--iree-...")

    command = commands.add_parser("compile", parents=[building], help="make a .vmfb")
    command.add_argument("-o", "--output", help="the file to write; - for standard output")
    command.add_argument(
        "--emit",
        choices=["vmfb", "msl", *_STAGES],
        default="vmfb",
        metavar="WHAT",
        help=f"vmfb; msl, the shaders; or the IR after one of: {', '.join(_STAGES)}",
    )
    command.add_argument("--no-tune", action="store_true", help="use IREE's own kernels")
    command.set_defaults(run=_compile)

    command = commands.add_parser("explain", parents=[building], help="list the indexing ops")
    command.set_defaults(run=_explain)

    command = commands.add_parser("selftest", help="check this machine's devices against eager")
    command.add_argument("--target", choices=targets, help="default: each one that is found")
    command.add_argument("--path", choices=["driver", "mps"], help="only this path of Metal")
    command.add_argument("--time", action="store_true", help="also time us against PyTorch")
    command.set_defaults(run=_selftest)
    return parser


def _compile(arguments: argparse.Namespace) -> int:
    is_msl = arguments.emit == "msl"
    job = _job(arguments, "metal" if is_msl else arguments.target, not arguments.no_tune)
    job.emit = arguments.emit if arguments.emit in _STAGES else ""
    job.tune = job.tune and job.emit != PASS_NAME
    path = "-" if arguments.output is None else arguments.output
    # The file is opened first, so that a wrong path costs no compile.
    with nullcontext(sys.stdout.buffer) if path == "-" else replacing(path) as file:
        outcome = client.build(job)
        if is_msl:
            for name, text in outcome.manifest.kernels.items():
                file.write(f"// {name}\n{text}\n".encode())
        elif job.emit:
            file.write(outcome.module)
        else:
            saved.write(file, outcome.module, outcome.manifest, [])
        file.flush()
    return 0


def _explain(arguments: argparse.Namespace) -> int:
    explanation = Explanation.of(_job(arguments, arguments.target, True))
    print(explanation, flush=True)
    return 1 if explanation.blockers else 0


def _selftest(arguments: argparse.Namespace) -> int:
    from .selftest import selftest

    return 0 if selftest(arguments.target, arguments.time, arguments.path) else 1


def _job(arguments: argparse.Namespace, target: str | None, tune: bool) -> Job:
    for source in arguments.load_patterns:
        load(source)
    job = Job.asking(target, arguments.bounds, arguments.deterministic, tune, arguments.flag)
    job.ir, job.name = read_mlir(arguments.input), display_name(arguments.input)
    return job
