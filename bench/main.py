"""Time indexing against the stock stack, eager PyTorch and Inductor, and check the results.

With no command, builds and runs. `run` needs only torch and IREE's runtime, unless it times
the `backend`, which is ours under torch.compile.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from e2e.isolation import Crash, Worker
from e2e.targets import TARGETS, why_missing

from . import building, chart, contenders, pass_speed, report, stock
from .suites import SUITES
from .timing import keep_pages

_TIMEOUT = 180  # Seconds for one contender on one workload.
# The form of the program that each contender runs.
_FORMS = {"kernels": "ours", **{form: form for form in ("ours", "stock", *contenders.PASS_ROUTES)}}


def main() -> int:
    options = _parse()
    if options.command == "pass":
        print(pass_speed.report())
        return 0
    if options.command == "chart":
        results = {k: v for path in options.paths for k, v in json.loads(path.read_text()).items()}
        chart.draw(results, options.suite, options.output)
        return 0
    keep_pages()
    worker = Worker()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.paths[0] if options.paths else Path(scratch)
            is_built = options.command == "run" or _build(worker, folder, options)
            is_right = options.command == "build" or _run(worker, folder, options)
    finally:
        worker.stop()
    return int(not (is_built and is_right))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["build", "run", "chart", "pass"])
    parser.add_argument("paths", nargs="*", type=Path, help="the folder; for chart, JSON files")
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--target", choices=TARGETS, help="default: this machine's own", **many)
    parser.add_argument("--suite", choices=SUITES, help="default: field", **many)
    parser.add_argument("--only", metavar="TEXT", help="names that contain one of these", **many)
    parser.add_argument("--skip", choices=list(contenders.CONTENDERS)[1:], default=[], **many)
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    parser.add_argument("-o", "--output", type=Path, default=Path("speed.svg"), help="the chart")
    options = parser.parse_args()
    if options.command in ("build", "run", "chart") and not options.paths:
        parser.error(f"{options.command} needs a path")
    options.suite = options.suite or ["field"]
    if not any(_names(suite, options) for suite in options.suite):
        parser.error(f"no workload of {', '.join(options.suite)} matches --only")
    return options


def _names(suite: str, options: argparse.Namespace) -> list[str]:
    return [name for name in SUITES[suite] if any(text in name for text in options.only or [""])]


def _own_target() -> str:
    return next(target for target in ("metal", "cuda", "cpu") if not why_missing(target))


def _contenders(suite: str, target: str, options: argparse.Namespace) -> list[str]:
    wanted = {
        "ours": True,
        **dict.fromkeys(contenders.PASS_ROUTES, suite == "twelve" and target in stock.FLAGS),
        "kernels": target == "vulkan",
        "eager": target in contenders.PEER_DEVICES,
        "inductor": target in contenders.PEER_DEVICES,
        "backend": suite == "fused" and target in contenders.PEER_DEVICES,
        "stock": suite == "twelve" and target in stock.FLAGS,
    }
    return [name for name, applies in wanted.items() if applies and name not in options.skip]


def _build(worker: Worker, folder: Path, options: argparse.Namespace) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    work = [
        (name, target, _FORMS[contender])
        for suite in options.suite
        for name in _names(suite, options)
        for target in options.target or [_own_target()]
        for contender in _contenders(suite, target, options)
        if contender in _FORMS
    ]
    is_built = True
    for name, target, form in dict.fromkeys(work):
        outcome = worker.call(building.build, folder, name, target, form, timeout=_TIMEOUT)
        if isinstance(outcome, Crash):
            print(f"{name} does not compile ({target}, {form}): {outcome.reason}", flush=True)
            is_built &= form == "stock"
    return is_built


def _run(worker: Worker, folder: Path, options: argparse.Namespace) -> bool:
    built = [target for target in TARGETS if any(folder.glob(f"*.{target}.ours.vmfb"))]
    results: dict[str, Any] = {}
    # Vulkan goes last, to be held against our CUDA and its peers, which ran on the same GPU.
    for target in sorted(options.target or built, key="vulkan".__eq__):
        machine = why_missing(target) or worker.call(contenders.machine, target, timeout=_TIMEOUT)
        if not isinstance(machine, dict):
            print(f"cannot run {target}: {machine}")
            return False
        rows: dict[str, report.Row] = {}
        results[target] = {"machine": machine, "rows": rows}
        cuda = results.get("cuda", {}).get("rows", {}) if target == "vulkan" else {}
        borrowed = [who for who in report.PEERS if cuda and who not in options.skip]
        for suite in options.suite:
            entrants, names = _contenders(suite, target, options), _names(suite, options)
            print(report.header(target, machine, entrants + borrowed))
            for name in names:
                rows[name] = {who: _measure(worker, who, folder, name, target) for who in entrants}
                rows[name] |= {who: cuda[name][who] for who in borrowed}
                print(report.line(name, rows, machine["rate"], cuda), flush=True)
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1))
            print(report.means([rows[name] for name in names]))
    cells = [row["ours"] for result in results.values() for row in result["rows"].values()]
    return bool(cells) and not any("failed" in cell or "wrong" in cell for cell in cells)


def _measure(worker: Worker, who: str, folder: Path, name: str, target: str) -> contenders.Cell:
    form = _FORMS.get(who)
    if form and not building.file_of(folder, name, target, form).exists():
        return {"failed": "not built"}
    outcome = worker.call(contenders.CONTENDERS[who], folder, name, target, timeout=_TIMEOUT)
    return {"failed": outcome.reason} if isinstance(outcome, Crash) else outcome
