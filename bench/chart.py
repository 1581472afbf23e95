"""Draws the README's chart of our speed over the peer's, with a panel for each target."""

import statistics
from pathlib import Path
from typing import Any

from .report import speedup
from .suites import SUITES


def draw(results: dict[str, Any], suites: list[str], file: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        f"{target}: {result['machine']['hardware']}": rows
        for target, result in results.items()
        if (rows := _comparable(result["rows"], suites))
    }
    if not panels:
        raise SystemExit(f"the results have no workload of {', '.join(suites)} with a peer")
    height = 1.4 + 0.22 * max(map(len, panels.values()))
    figure = Figure(figsize=(5.2 * len(panels), height), layout="constrained")
    for axes, (title, rows) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items()
    ):
        queued = [speedup(row, "peer", "queued") or 0 for row in rows.values()]
        bars = axes.barh(range(len(rows)), queued, 0.7, color="#1f5fa8")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.invert_yaxis()
        means = f"queued: mean {statistics.geometric_mean(queued):.2f}, worst {min(queued):.2f}"
        axes.set(title=f"{title}\n{means}", xlabel="speed over the faster of eager and Inductor")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=150)


def _comparable(rows: dict[str, Any], suites: list[str]) -> dict[str, Any]:
    names = [name for suite in suites for name in SUITES[suite] if name in rows]
    return {name: rows[name] for name in names if speedup(rows[name], "peer", "queued")}
