"""Tables and a plot of the suite's results."""

from pathlib import Path
from typing import Any

from .case import OURS

Row = dict[str, Any]

AIM = 2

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


def speed_ups(row: Row) -> dict[str, float]:
    """Over each peer that was timed."""
    seconds = {name: result["seconds"] for name, result in row["results"].items() if "seconds" in result}
    return {name: value / seconds[OURS] for name, value in seconds.items() if name != OURS}


def table_line(row: Row) -> str:
    def scored(name: str) -> str:
        score = row["results"][name]["score"]
        return f" (rho {score:.5f})" if score else ""

    ours = row["results"][OURS]
    kind, share = max(row["shares"].items(), key=lambda item: item[1])
    peers = [
        f"{name} {ratio:.{int(ratio < 20) + (ratio < 1.5)}f}x{scored(name)}"
        for name, ratio in speed_ups(row).items()
    ]
    peers += [f"{name} {result['absence']}" for name, result in row["results"].items() if "absence" in result]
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

    closest = {
        f"{row['kernel']}: {row['shape']}": min((ratio, name) for name, ratio in speed_ups(row).items())
        for row in rows
        if speed_ups(row)
    }
    ratios = [ratio for ratio, _ in closest.values()]
    figure = Figure(figsize=(10, 1.2 + 0.2 * len(closest)), layout="constrained")
    axes = figure.subplots()
    colours = ["C0" if ratio >= AIM else "C1" for ratio in ratios]
    bars = axes.barh(list(closest), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.1f}x {name}" for ratio, name in closest.values()], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(AIM, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="Speed-up over the fastest peer", xlim=(min([1, *ratios]) / 2, max([AIM, *ratios]) * 2))
    axes.tick_params(labelsize=8)
    axes.margins(y=0.01)
    axes.invert_yaxis()
    figure.savefig(path, dpi=120)
