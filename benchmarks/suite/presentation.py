"""Tables and a plot of the suite's results."""

from pathlib import Path
from typing import Any

from .case import OURS

Row = dict[str, Any]

HEADER = (
    "| Kernel | Shape | Time | Spread | Peak MB | Share of limit | Speed-up over each peer |\n"
    + "|---" * 7
    + "|"
)


def _time(seconds: float) -> str:
    value, unit = next(
        (seconds / size, unit)
        for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= size or size == 1e-6
    )
    return f"{value:.3g} {unit}"


def speed_ups(row: Row) -> dict[str, float | None]:
    ours = row["results"][OURS]["seconds"]
    return {
        name: result and result["seconds"] / ours for name, result in row["results"].items() if name != OURS
    }


def table_line(row: Row) -> str:
    def scored(name: str) -> str:
        score = row["results"][name]["score"]
        return f" (rho {score:.5f})" if score else ""

    ours = row["results"][OURS]
    kind, share = max(row["shares"].items(), key=lambda item: item[1])
    peers = [
        f"{name} {ratio:.1f}x{scored(name)}" if ratio else f"{name} missing"
        for name, ratio in speed_ups(row).items()
    ]
    cells = [
        row["kernel"],
        row["shape"],
        _time(ours["seconds"]) + scored(OURS),
        f"{ours['spread']:.0%}",
        f"{ours['peak_bytes'] / 1e6:.0f}",
        f"{share:.0%} of {'arithmetic' if kind == 'flops' else 'memory'}" if share else "",
        ", ".join(peers),
    ]
    return f"| {' | '.join(cells)} |"


def comparison(before: list[Row], after: list[Row]) -> str:
    """The rows that two runs share. A change within their spreads is noise."""
    earlier = {(row["kernel"], row["shape"]): row["results"][OURS] for row in before}
    lines = ["| Kernel | Shape | Before | After | Speed-up |", "|---" * 5 + "|"]
    for row in after:
        if old := earlier.get((row["kernel"], row["shape"])):
            new = row["results"][OURS]
            ratio = old["seconds"] / new["seconds"]
            noise = " (within the spread)" if abs(ratio - 1) <= old["spread"] + new["spread"] else ""
            times = f"{_time(old['seconds'])} | {_time(new['seconds'])}"
            lines.append(f"| {row['kernel']} | {row['shape']} | {times} | {ratio:.2f}x{noise} |")
    return "\n".join(lines)


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    least = {
        f"{row['kernel']}: {row['shape']}": min(filter(None, speed_ups(row).values()), default=0)
        for row in rows
    }
    least = {name: ratio for name, ratio in least.items() if ratio}
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(least)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(least), list(least.values())), fmt="%.1fx", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Speed-up over the fastest peer", xlim=(0.5, None))
    axes.tick_params(labelsize=8)
    axes.margins(y=0.01)
    axes.invert_yaxis()
    figure.savefig(path, dpi=120)
