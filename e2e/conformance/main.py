"""Run PyTorch's OpInfo samples of the indexing ops against eager, and write the table of ops.

By default: float32 on cpu and metal-emulated, and on cpu from each stock importer; the other dtypes
on cpu; then every other op's largest float32 sample, and the elementwise ops in narrow dtypes.
What passed in an earlier run is not run again.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ..isolation import Crash, isolated
from ..targets import WITHOUT_F64
from ..verdicts import Kind, Verdict
from . import elementwise, other_ops, samples, table

_ROOT = Path(__file__).resolve().parents[2]
_DEFAULT_DTYPES = {"cpu": samples.DTYPES}
_DEFAULT_PLACES = ["cpu", "metal-emulated", "cpu from turbine", "cpu from fx"]
_BATCH = 16


def main() -> int:
    options = _parse()
    results: table.Results = {}
    if options.results.exists():
        results = json.loads(options.results.read_text())
    options.results.parent.mkdir(parents=True, exist_ok=True)
    wanted = _wanted(options)

    def has_passed(job: tuple[str, str, str]) -> bool:
        return table.key(*job) in results and not results[table.key(*job)]["failures"]

    pending = [job for job in wanted if options.fresh or not has_passed(job)]
    for job, outcome in isolated(samples.check, pending, workers=options.jobs, timeout=1800):
        count, failures = (None, {"all": outcome.reason}) if isinstance(outcome, Crash) else outcome
        results[table.key(*job)] = {"samples": count, "failures": failures}
        print(f"{table.key(*job)}: {len(failures)} of {count} samples fail", flush=True)
        for name, problem in failures.items():
            print(f"    {name}: {problem}", flush=True)
        _save(results, options.results)
    wrong = _run_other_ops(options, results, "others", other_ops.names)
    wrong += _run_other_ops(options, results, "elementwise", elementwise.names)
    table.write(results, options.table)
    passed = sum(map(has_passed, wanted))
    print(f"{passed} of {len(wanted)} combinations of target, dtype and op pass")
    return int(passed < len(wanted) or wrong > 0)


def _run_other_ops(
    options: argparse.Namespace, results: table.Results, group: str, every: Callable[[], list[str]]
) -> int:
    """Gives the number that neither match eager nor are refused."""
    chosen = getattr(options, group)
    if chosen is None and (options.op or options.dtype or _has_groups(options)):
        return 0
    names, wrong = chosen or every(), 0
    if unknown := sorted(set(names) - set(every())):
        raise SystemExit(f"tools/conformance: there is no other op {unknown[0]!r}")
    for target in options.target or ["cpu", "cpu from turbine"]:
        known = results.setdefault(table.others_key(target, group), {})
        pending = [n for n in names if options.fresh or known.get(n) != Kind.MATCHES]
        jobs = [(target, pending[at : at + _BATCH]) for at in range(0, len(pending), _BATCH)]
        for (_, ops), outcome in isolated(other_ops.check, jobs, workers=options.jobs):
            if isinstance(outcome, Crash):
                outcome = dict.fromkeys(ops, Verdict(Kind.FAILS, outcome.reason))
            for name, verdict in outcome.items():
                known[name] = verdict.kind
                if verdict.kind is not Kind.MATCHES:
                    print(f"{target} {name} {verdict.kind}: {verdict.reason}", flush=True)
            _save(results, options.results)
        counts = Counter(known[name] for name in names)
        print(f"{target}, {group}:", ", ".join(f"{kind}: {counts[kind]}" for kind in Kind))
        wrong += counts[Kind.FAILS]
    return wrong


def _save(results: table.Results, path: Path) -> None:
    unfinished = path.with_suffix(".tmp")
    unfinished.write_text(json.dumps(results, indent=1, sort_keys=True))
    unfinished.replace(path)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/conformance", description=__doc__)
    for name, choices in [("target", table.PLACES), ("dtype", samples.DTYPES), ("op", samples.OPS)]:
        parser.add_argument(f"--{name}", nargs="+", action="extend", choices=choices)
    parser.add_argument(
        "--other", dest="others", nargs="*", metavar="OP", help="the other ops: these, or all"
    )
    parser.add_argument("--elementwise", nargs="*", metavar="OP.DTYPE", help="these, or all")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--fresh", action="store_true", help="run what has passed, too")
    parser.add_argument("--results", type=Path, default=_ROOT / "build" / "conformance.json")
    parser.add_argument("--table", type=Path, default=_ROOT / "docs" / "ops.md")
    return parser.parse_args()


def _wanted(options: argparse.Namespace) -> list[tuple[str, str, str]]:
    return [
        (target, dtype, op)
        for target in options.target or _DEFAULT_PLACES
        for dtype in options.dtype or _DEFAULT_DTYPES.get(target, ["float32"])
        for op in options.op or (() if _has_groups(options) else samples.OPS)
        if not (dtype == "float64" and target.startswith(WITHOUT_F64))
    ]


def _has_groups(options: argparse.Namespace) -> bool:
    return options.others is not None or options.elementwise is not None
