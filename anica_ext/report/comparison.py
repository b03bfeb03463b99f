"""Sets of signals side by side, as one picture."""

import numpy as np
from matplotlib.figure import Figure

MAX_SIGNALS = 8


def plot_comparison(panels: dict[str, np.ndarray], title: str, n_samples: int = 250) -> Figure:
    """One column of traces for each panel, which is shaped (n_samples, n_signals)."""
    n_rows = min(MAX_SIGNALS, *(signals.shape[1] for signals in panels.values()))
    figure = Figure(figsize=(4 * len(panels), 0.75 * n_rows + 0.8), dpi=110, layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(n_rows, len(panels), squeeze=False)
    for column, (label, signals) in zip(grid.T, panels.items(), strict=True):
        column[0].set_title(label)
        for row, axes in enumerate(column):
            axes.plot(signals[:n_samples, row], linewidth=1, color="0.4" if label == "Mixture" else f"C{row}")
            axes.set_axis_off()
    return figure
