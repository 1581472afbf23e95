"""Check the cases here, or build them here and run them where there is no compiler."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import jobs
from .batch import BATCH_SIZE, batches
from .cases import select
from .check import faults
from .isolation import Crash, isolated
from .routes import ROUTES
from .targets import TARGETS, WITHOUT_F64


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m e2e", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, text in [
        ("list", "print the names of the cases"),
        ("check", "compile and run"),
        ("build", "compile into a folder; programs already there are kept"),
        ("run", "run a folder's programs; needs only torch and IREE's runtime"),
    ]:
        command = commands.add_parser(name, help=text)
        if name in ("build", "run"):
            command.add_argument("folder", type=Path)
        command.set_defaults(route="direct")
        if name == "check":
            ways = "; ".join(f"{route}: {way}" for route, way in ROUTES.items())
            command.add_argument("--route", choices=ROUTES, default="direct", help=ways)
            command.add_argument("--portable", dest="route", action="store_const", const="portable")
        if name in ("build", "check"):
            command.add_argument("--batch", type=int, default=BATCH_SIZE, help="cases a program")
        command.add_argument("--target", nargs="+", action="extend", choices=TARGETS)
        command.add_argument(
            "-k",
            nargs="+",
            action="extend",
            default=[],
            metavar="TEXT",
            help="only names that contain one of these; `huge` cases run only when so named",
        )
        command.add_argument("--jobs", type=int, default=1)
        command.add_argument("--timeout", type=float, default=600, help="seconds a program")
    options = parser.parse_args()
    if not select(options.k):
        parser.error(f"no case matches {' or '.join(options.k)}")
    if options.command == "list":
        print(*(one.name for one in select(options.k)), sep="\n")
        return 0
    limits = {"workers": options.jobs, "timeout": options.timeout}
    if options.command == "check":
        return _tally(isolated(jobs.check, _programs(options), **limits))
    if options.command == "build":
        options.folder.mkdir(parents=True, exist_ok=True)
        work = [(*program, options.folder) for program in _programs(options)]
        return _tally(_recorded(isolated(jobs.build, work, **limits), options.folder))
    return _tally(isolated(jobs.run, _built(options), **limits))


def _programs(options: argparse.Namespace) -> list[tuple[str, str, list[str]]]:
    return [
        (target, options.route, [one.name for one in batch])
        for target in options.target or ["cpu"]
        for batch in batches(select(options.k), options.batch)
        if not (batch[0].uses_f64 and target in WITHOUT_F64)
    ]


def _built(options: argparse.Namespace) -> list[tuple[Any, ...]]:
    wanted = {one.name for one in select(options.k)}
    entries = [json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))]
    return [
        (entry["target"], entry["route"], entry["names"], options.folder / entry["file"])
        for entry in entries
        if entry["target"] in (options.target or TARGETS) and wanted.intersection(entry["names"])
    ]


def _recorded(outcomes: Iterable[Any], folder: Path) -> Iterable[Any]:
    for job, outcome in outcomes:
        if not isinstance(outcome, Crash):
            entries, outcome = outcome
            for entry in entries:
                (folder / entry["file"]).with_suffix(".json").write_text(json.dumps(entry))
        yield job, outcome


def _tally(outcomes: Iterable[Any]) -> int:
    total = failed = left_out = 0
    for (target, route, names, *_), outcome in outcomes:
        label = target if route == "direct" else f"{target}, {route}"
        total += len(names)
        if isinstance(outcome, Crash):
            failed += len(names)
            print(f"CRASH [{label}] {' '.join(names)}: {outcome.reason}", flush=True)
            continue
        failed += len(faults(outcome))
        left_out += len(outcome) - len(faults(outcome))
        for name, problem in outcome.items():
            kind = "FAIL" if name in faults(outcome) else "LEFT OUT"
            print(f"{kind} [{label}] {name}: {problem}", flush=True)
    print(f"{total - left_out - failed} of {total - left_out} passed; {left_out} not imported")
    return int(bool(failed) or not total)


if __name__ == "__main__":
    sys.exit(main())
