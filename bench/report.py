"""Prints tables of results. A ratio above 1 means that we are the faster."""

import statistics
from typing import Any

from .suites import BY_NAME

Row = dict[str, dict[str, Any]]  # For each contender: its times, or under "failed" the reason.

WAYS = ("queued", "single")
PEERS = ("eager", "inductor")


def time_of(row: Row, contender: str, way: str) -> float | None:
    """Return a contender's time. The contender `peer` is the faster of eager and Inductor."""
    if contender == "peer":
        times = [time_of(row, peer, way) for peer in PEERS]
        return min(filter(None, times), default=None)
    return row.get(contender, {}).get(way)


def speedup(row: Row, over: str, way: str) -> float | None:
    theirs, ours = time_of(row, over, way), time_of(row, "ours", way)
    return theirs / ours if theirs and ours else None


def header(target: str, machine: dict[str, Any], contenders: list[str]) -> str:
    rate = f", copies {machine['rate'] / 1e3:,.0f} GB/s" if machine["rate"] else ""
    title = f"{target}: {machine['hardware']}, torch {machine['torch']}{rate}; us, queued/single"
    columns = "".join(f"{name:>18}" for name in contenders)
    return f"\n{title}\n{'':28}{'floor':>7}{columns}  against"


def line(name: str, rows: dict[str, Row], rate: float | None, cuda: dict[str, Row]) -> str:
    row, workload = rows[name], BY_NAME[name]
    floor = f"{workload.moved / rate:.0f}" if rate and workload.moved else ""
    cells = "".join(f"{_cell(cell):>18}" for cell in row.values())
    notes = [_ratios("peer", [speedup(row, "peer", way) for way in WAYS])]
    notes.append(_ratios("stock", [speedup(row, "stock", "single")]))
    for label, ours, other in [
        ("time over x1", "ours", rows.get(workload.baseline or "", {})),
        ("time over cuda", "kernels", cuda.get(name, {})),
    ]:
        mine, base = time_of(row, ours, "queued"), time_of(other, "ours", "queued")
        notes.append(_ratios(label, [mine / base if mine and base else None]))
    for route in ("scatter", "plain", "backend"):
        own = speedup(row, route, "queued")
        notes.append(_ratios(f"{route} over ours", [own]))
    portable, stock = (time_of(row, form, "single") for form in ("portable", "stock"))
    notes.append(_ratios("portable over stock", [portable / stock if portable and stock else None]))
    troubles = [
        f"\n    {contender}: {trouble.splitlines()[0][:200]}"
        for contender, cell in row.items()
        if (trouble := cell.get("failed") or cell.get("wrong"))
    ]
    return f"{name:28}{floor:>7}{cells}  {'  '.join(filter(None, notes))}{''.join(troubles)}"


def means(rows: list[Row]) -> str:
    parts = []
    for over, way in [("peer", "queued"), ("peer", "single"), ("stock", "single")]:
        if ratios := list(filter(None, (speedup(row, over, way) for row in rows))):
            mean = statistics.geometric_mean(ratios)
            rest = statistics.geometric_mean(sorted(ratios)[:-2] or ratios)
            spread = f"least {min(ratios):.2f}, without the best two {rest:.2f}, of {len(ratios)}"
            parts.append(f"{over} {way} {mean:.2f} ({spread})")
    return f"geometric mean: {'; '.join(parts)}" if parts else ""


def _cell(cell: dict[str, Any]) -> str:
    if "failed" in cell:
        return "failed"
    times = "/".join(dict.fromkeys(f"{cell[way]:.{int(cell[way] < 100)}f}" for way in WAYS))
    return f"WRONG {times}" if "wrong" in cell else times


def _ratios(label: str, ratios: list[float | None]) -> str:
    return f"{label} {'/'.join(f'{ratio:.2f}' for ratio in ratios)}" if all(ratios) else ""
