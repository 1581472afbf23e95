"""The table of ops by target and dtype, in docs/ops.md."""

import itertools
from pathlib import Path
from typing import Any

from ..importers import IMPORTERS
from ..targets import TARGETS
from ..verdicts import Kind
from .samples import DTYPES, OPS

# For each "target dtype op": the number of "samples", and the "failures" by name.
# For each "target others": the kind of verdict on each op outside the family.
Results = dict[str, dict[str, Any]]

PLACES = (*TARGETS, *(f"{target} from {name}" for target in TARGETS for name in IMPORTERS))
_BEGIN, _END = "<!-- tools/conformance writes this table -->", "<!-- end of the table -->"
_GROUPS = {"others": "others in float32", "elementwise": "elementwise in narrow dtypes"}
_LISTED = (Kind.FAILS, Kind.REFUSED)
_NEW_PAGE = f"""# Ops

Each cell counts the OpInfo samples of PyTorch that give eager's results and leave their inputs
as eager does, with every tensor a run-time input. A dash means that eager lacks the dtype.

{_BEGIN}
{_END}
"""


def key(target: str, dtype: str, op: str) -> str:
    return f"{target} {dtype} {op}"


def others_key(target: str, group: str = "others") -> str:
    return f"{target} {group}"


def write(results: Results, page: Path) -> None:
    """Replace the table, and keep the rest of the page."""
    text = page.read_text() if page.exists() else _NEW_PAGE
    before, _, rest = text.partition(_BEGIN)
    after = rest.partition(_END)[2] or "\n"
    page.write_text(f"{before}{_BEGIN}\n\n{_table(results)}\n\n{_others(results)}{_END}{after}")


def _table(results: Results) -> str:
    columns = [
        (target, dtype)
        for dtype in DTYPES
        for target in PLACES
        if any(key(target, dtype, op) in results for op in OPS)
    ]
    found = {op: [results.get(key(*column, op)) for column in columns] for op in OPS}
    rows = [
        ["op", *(f"{dtype}, {target}" for target, dtype in columns)],
        ["---", *["--:"] * len(columns)],
        *([f"`{op}`", *(_cell([entry]) for entry in found[op])] for op in OPS),
        ["all", *(_cell(list(column)) for column in zip(*found.values()))],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _others(results: Results) -> str:
    rows = []
    for group, target in itertools.product(_GROUPS, PLACES):
        found = results.get(others_key(target, group), {})
        if verdicts := {op: kind for op, kind in found.items() if kind != Kind.NOT_IMPORTED}:
            ops = {kind: sorted(op for op in verdicts if verdicts[op] == kind) for kind in Kind}
            short = [[op.removeprefix("nn.functional.") for op in ops[kind]] for kind in _LISTED]
            cells = [", ".join(f"`{op}`" for op in listed) or "none" for listed in short]
            rows.append(
                [f"{_GROUPS[group]}, {target}", f"{len(ops[Kind.MATCHES])}/{len(verdicts)}", *cells]
            )
    head = [["ops", "match", "wrong", "refused"], ["---", "--:", "---", "---"]]
    return "".join(f"| {' | '.join(row)} |\n" for row in head + rows) + "\n" if rows else ""


def _cell(entries: list[dict[str, Any] | None]) -> str:
    run = list(filter(None, entries))
    if not run:
        return "not run"
    if any(entry["samples"] is None for entry in run):
        return "crashed"
    total = sum(entry["samples"] for entry in run)
    return f"{total - sum(len(entry['failures']) for entry in run)}/{total}" if total else "-"
