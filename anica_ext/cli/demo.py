"""`anica demo`."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
from .console import say


def demo(
    output: options.Output = Path("anica-demo"),
    mixing: Annotated[str, Option(help="How to mix the sources: linear, pnl or mlp.")] = "pnl",
    method: Annotated[
        str | None, Option(help="As for separate.", show_default="the best for the mixing")
    ] = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Mix six known signals, separate them blind, and score and plot the result. Needs no input."""
    from ..io.atomic import atomic_path
    from ..pipeline.demo import run_demo
    from ..report.comparison import plot_comparison

    result = run_demo(mixing, method, device, seed)
    say(f"Mixed {result.sources.shape[1]} sources into {result.mixture.shape[1]} channels ({mixing} mixing).")
    say("Mean correlation with the true sources (rho; 1 is perfect):")
    for label, rho in result.scores.items():
        say(f"  {label:<18}{rho:.4f}")
    output.mkdir(parents=True, exist_ok=True)
    # Running the demo twice should neither fail nor replace a file.
    names = (output / (f"demo-{number}.png" if number > 1 else "demo.png") for number in count(1))
    path = next(name for name in names if overwrite or not name.exists())
    panels = {"True sources": result.sources, "Mixture": result.mixture, "Separated, blind": result.separated}
    title = f"{result.estimator} on {mixing} mixing: rho {result.scores[result.estimator]:.4f}"
    with atomic_path(path) as partial:
        plot_comparison(panels, title).savefig(partial, format="png")
    say(f"Plot: {path}")
