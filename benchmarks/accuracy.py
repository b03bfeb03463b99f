"""Accuracy of estimators over many seeded mixings.

    python benchmarks/accuracy.py -e PostNonlinearICA -e FastICA -p pnl -p mulaw+speech --speech clips/

An estimator may carry parameters, as in "Anica:mixing=mlp,n_restarts=4". Problems are named in problems.py.
"""

import ast
import json
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from problems import generate
from suite.measure import timed

import anica_ext
from anica_ext.metrics import max_correlation


def build(description: str, **parameters: Any) -> Any:
    name, _, settings = description.partition(":")
    for key, _, value in (item.partition("=") for item in settings.split(",") if item):
        parameters[key] = value
        with suppress(ValueError, SyntaxError):
            parameters[key] = ast.literal_eval(value)
    return getattr(anica_ext, name)(**parameters)


def measure(estimator: str, problem: str, seeds: range, speech: Path | None, count: bool) -> dict[str, Any]:
    runs = []
    for seed in seeds:
        case = generate(problem, seed, speech)
        model = build(estimator, n_components=case.sources.shape[1] if count else None, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            _, seconds = timed(partial(model.fit, case.mixture))
        rho = max_correlation(case.sources, model.transform(case.mixture))
        run = {"seed": seed, "rho": rho, "seconds": seconds, "converged": bool(model.converged_)}
        runs.append(run | {"spare_components": model.n_components_ - case.sources.shape[1]})
    worst = min(runs, key=lambda run: run["rho"])
    return {
        "estimator": estimator,
        "problem": problem,
        "median": float(np.median([run["rho"] for run in runs])),
        "worst": worst["rho"],
        "worst_seed": worst["seed"],
        "seconds": float(np.median([run["seconds"] for run in runs])),
        "right_count": sum(run["spare_components"] == 0 for run in runs),
        "runs": runs,
    }


def main(
    estimators: Annotated[list[str], typer.Option("--estimator", "-e")],
    problems: Annotated[list[str], typer.Option("--problem", "-p")],
    mixings: Annotated[int, typer.Option("--mixings", "-n", min=1)] = 30,
    first_seed: int = 1000,
    speech: Annotated[Path | None, typer.Option(help="A folder of clips for the speech problems.")] = None,
    count: Annotated[bool, typer.Option(help="Tell the estimator how many sources there are.")] = False,
    output: Annotated[Path | None, typer.Option(help="Write every run here as JSON.")] = None,
) -> None:
    """Print the median and worst rho, and the median seconds of a fit, as a Markdown table."""
    print("| Estimator | Problem | Median | Worst | Worst seed | Right count | Seconds |")
    print("|---" * 7 + "|")
    rows = []
    for problem in problems:
        for estimator in estimators:
            row = measure(estimator, problem, range(first_seed, first_seed + mixings), speech, count)
            rows.append(row)
            print(
                f"| {estimator} | {problem} | {row['median']:.5f} | {row['worst']:.4f} | {row['worst_seed']} "
                f"| {row['right_count']}/{mixings} | {row['seconds']:.2f} |",
                flush=True,
            )
            if output:
                output.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    typer.run(main)
