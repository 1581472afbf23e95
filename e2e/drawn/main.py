"""Draw programs of several statements, and call each three times beside eager."""

import argparse
from collections import Counter
from functools import partial

from ..isolation import Crash, isolated
from ..targets import TARGETS
from ..verdicts import Kind, Verdict
from . import under_dynamo
from .checking import check
from .drawing import draw

_MOST_REFUSED = 0.01


def main() -> int:
    options = _parse()
    seeds = options.seed or range(options.first, options.first + options.count)
    size = options.batch
    jobs = [(options.target, seeds[at : at + size]) for at in range(0, len(seeds), size)]
    counts: Counter[Kind] = Counter()
    run, source = partial(check, route=options.route), draw
    if options.route in ("backend", "inductor"):
        run = partial(under_dynamo.check, inductor=options.route == "inductor")
        source = under_dynamo.vary
    for (_, batch), outcome in isolated(run, jobs, workers=options.jobs, timeout=900):
        for seed in batch:
            is_crash = isinstance(outcome, Crash)
            verdict = Verdict(Kind.FAILS, outcome.reason) if is_crash else outcome[f"drawn_{seed}"]
            counts[verdict.kind] += 1
            if verdict.kind not in (Kind.MATCHES, Kind.NOT_IMPORTED):
                print(f"{source(seed)}\n# {verdict.kind}: {verdict.reason}\n")
        print(", ".join(f"{kind}: {counts[kind]}" for kind in Kind), flush=True)
    return int(counts[Kind.FAILS] > 0 or counts[Kind.REFUSED] >= _MOST_REFUSED * len(seeds))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m e2e.drawn", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument(
        "--route",
        choices=["direct", "plain", "backend", "inductor"],
        default="direct",
        help="tmi.compile, the README's commands, or torch.compile without or with Inductor",
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--seed", type=int, nargs="+", help="only these programs")
    parser.add_argument("--batch", type=int, default=30, help="programs in one job")
    parser.add_argument("--jobs", type=int, default=1)
    return parser.parse_args()
