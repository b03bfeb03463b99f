"""How often `--mixing auto` matches the best model, what it costs, and how sound its verdicts are.

    python benchmarks/auto.py DATA [--rounds 3] [--seed 100] [--json FILE]

DATA holds speech/, rooms/ and recordings/. Each case goes through `anica_ext.separate` on its defaults. Then
every estimator that can apply is fitted on its defaults too, and scored against the true sources.
"""

import argparse
import json
import tempfile
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from auto_cases import Case, inseparable, recorded, separable
from rooms import sdr
from suite.measure import timed

import anica_ext
from anica_ext.metrics import max_correlation

RHO_TOLERANCE, DB_TOLERANCE = 0.005, 1.0
CAUSES = ("gaussian", "too_many_sources", "changing")


def quality(case: Case, estimates: np.ndarray) -> float:
    """SDR in dB for a room, and otherwise rho."""
    assert case.sources is not None
    if case.group != "room":
        return max_correlation(case.sources, estimates)
    missing = case.sources.shape[1] - estimates.shape[1]
    return sdr(case.sources, np.column_stack([estimates, *[estimates[:, 0]] * missing]))


def rivals(case: Case) -> list[Any]:
    assert case.sources is not None
    n_sources, n_channels = case.sources.shape[1], case.mixture.shape[1]
    # Left to count the sources of a deep mixture, PostNonlinearICA is slow and poor, so it is told.
    count = n_sources if case.group == "mlp" else None
    models = [anica_ext.FastICA(random_state=0), anica_ext.PostNonlinearICA(count, random_state=0)]
    if n_channels >= 2 * n_sources:
        models.append(anica_ext.AutoencoderICA(random_state=0))
    if case.group == "mlp":
        models.append(anica_ext.Anica(count, mixing="mlp", random_state=0))
    if case.rate:
        models.append(anica_ext.IVA(sample_rate=case.rate))
    return models


def timed_run(case: Case, mixing: str) -> tuple[Any, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "mixture.npy"), case.mixture)
        return timed(
            lambda: anica_ext.separate(path, Path(folder, "out"), mixing=mixing, sample_rate=case.rate)
        )


def measure(case: Case, timing: bool, compare: bool) -> dict[str, Any]:
    result, seconds = timed_run(case, "auto")
    model, verdict = result.report["model"], result.report["verdict"]
    row = {"name": case.name, "group": case.group, "chosen": model["mixing"], "verdict": verdict["level"]}
    row["causes"] = verdict["causes"]
    if timing and case.group in ("linear", "body"):
        row["added_seconds"] = seconds - timed_run(case, "linear")[1]
    if case.sources is not None and case.group not in CAUSES:
        row["quality"] = quality(case, result.model.transform(case.mixture))
    if "quality" in row and compare:
        # The chosen estimator would only repeat its fit.
        others = [
            rival
            for rival in rivals(case)
            if rival.get_params() | {"random_state": 0} != result.model.get_params()
        ]
        row["best"] = max(
            row["quality"], *(quality(case, rival.fit_transform(case.mixture)) for rival in others)
        )
        row["matches"] = row["best"] - row["quality"] <= (
            DB_TOLERANCE if case.group == "room" else RHO_TOLERANCE
        )
    return row


def summarise(table: pd.DataFrame) -> None:
    if "matches" in table:
        scored = table.dropna(subset="matches").astype({"matches": bool})
        print(f"\nWithin tolerance of the best model: {scored.matches.sum()} of {len(scored)}")
        print(scored.groupby("group").agg({"name": "size", "matches": "sum", "quality": "median"}))
        print(scored[~scored.matches][["name", "chosen", "quality", "best"]].to_string())
    print(pd.crosstab(table.group, table.chosen))
    print(pd.crosstab(table.group, table.verdict))
    if "quality" in table:
        instant = table[table.group != "room"]
        print(pd.crosstab(pd.cut(instant.quality, [0, 0.9, 0.97, 0.995, 1]), instant.verdict))
    for cause in CAUSES:
        named = [cause in causes for causes in table[table.group == cause].causes]
        print(f"{cause}: named in {sum(named)} of {len(named)}")
    if "added_seconds" in table:
        print(table.groupby("group").added_seconds.agg(["median", "max"]).dropna())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="each has 26 separable cases and 7 others")
    parser.add_argument(
        "--seed", type=int, default=100, help="that of the first round; tuning used those under 100"
    )
    parser.add_argument("--groups", nargs="+", help="only these: linear, pnl, mlp, room, body, or a cause")
    parser.add_argument("--timing", action="store_true", help="also time linear cases under --mixing linear")
    parser.add_argument(
        "--no-rivals", action="store_true", help="fit nothing else, to count verdicts quickly"
    )
    parser.add_argument("--json", type=Path, help="where to write each case's figures")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    seeds = range(options.seed, options.seed + options.rounds)
    rounds = (chain(separable(options.data, seed), inseparable(options.data, seed)) for seed in seeds)
    rows = []
    for case in chain(*rounds, recorded(options.data)):
        if not options.groups or case.group in options.groups:
            rows.append(measure(case, options.timing, not options.no_rivals))
            print(
                *(f"{value:.4f}" if isinstance(value, float) else value for value in rows[-1].values()),
                flush=True,
            )
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
