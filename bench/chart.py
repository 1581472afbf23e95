"""Draws the README's chart of our speed over the peer's, with a panel for each target."""

import statistics
from pathlib import Path
from typing import Any

from .report import speedup
from .suites import SUITES

_BARS = [("queued", "20 calls queued", "#1f5fa8"), ("single", "one synchronised call", "#9dc3e6")]


def draw(results: dict[str, Any], suites: list[str], file: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        f"{target}: {result['machine']['hardware']}": rows
        for target, result in results.items()
        if (rows := _comparable(result["rows"], suites))
    }
    if not panels:
        raise SystemExit(f"the results have no workload of {', '.join(suites)} with a peer")
    height = 1.4 + 0.32 * max(map(len, panels.values()))
    figure = Figure(figsize=(5.2 * len(panels), height), layout="constrained")
    for axes, (title, rows) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items()
    ):
        for shift, (way, label, colour) in zip((-0.2, 0.2), _BARS):
            ratios = [speedup(row, "peer", way) for row in rows.values()]
            places = [place + shift for place in range(len(rows))]
            bars = axes.barh(places, ratios, 0.4, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.invert_yaxis()
        queued = [ratio for row in rows.values() if (ratio := speedup(row, "peer", "queued"))]
        means = f"queued: mean {statistics.geometric_mean(queued):.2f}, worst {min(queued):.2f}"
        axes.set(title=f"{title}\n{means}", xlabel="speed over the faster of eager and Inductor")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(file, dpi=150)


def _comparable(rows: dict[str, Any], suites: list[str]) -> dict[str, Any]:
    return {
        name: row
        for name, row in rows.items()
        if any(name in SUITES[suite] for suite in suites) and speedup(row, "peer", "queued")
    }
