"""Says in plain words whether a separation can be trusted, without the true sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

INDEPENDENT, DEPENDENT = 0.15, 0.25
MAX_ROWS, MAX_VALUES = 2**16, 2**20
MIN_ROWS_A_SOURCE = 50
# For the square root of log-cosh negentropy: its deviation for one Gaussian sample, and the range in which
# chance decides. A uniform signal scores 0.027 and a Laplace one 0.036.
GAUSSIAN_DEVIATION, SURELY_GAUSSIAN, SURELY_NOT_GAUSSIAN = 0.08, 0.002, 0.02
LAGS = 64
# A part of the recording is a pause if every source is this far below its loudest part.
N_PARTS, PAUSE = 32, 0.02

HEADLINES = {
    "trust": "The separation can be trusted.",
    "check": "Check this separation before you rely on it.",
    "distrust": "Do not trust this separation.",
}
USUAL_CAUSE = (
    "Usual causes: echoes or delays (try --mixing room), distorting sensors (--mixing pnl), "
    "more sources than channels, or sources that move or depend on each other."
)


@dataclass(frozen=True)
class Verdict:
    level: str  # a key of HEADLINES
    headline: str
    reasons: list[str]
    dependence_before: float
    dependence_after: float
    gaussian_sources: list[int]  # numbered from 1


def judge(
    channels: np.ndarray, sources: np.ndarray, converged: bool, likely_causes: Sequence[str] = ()
) -> Verdict:
    """The verdict on `sources`, which came from `channels`. Rows are in time order."""
    from ..metrics import dependence

    rows = _telling_rows(sources, min(MAX_ROWS, MAX_VALUES // channels.shape[1]))
    before, after = dependence(channels[rows]), dependence(sources[rows])
    n_rows, n_sources = sources.shape
    gaussian = _gaussian_looking(sources[rows])
    faults, doubts = [], []
    if not converged:
        faults.append("The fit did not converge. Ask for fewer sources with -n, or try another --seed.")
    if n_rows < MIN_ROWS_A_SOURCE * n_sources:
        faults.append(f"{n_rows} samples are too few to tell {n_sources} sources apart.")
    # One Gaussian source is what is left when the others are found. Two can be mixed in any way.
    if len(gaussian) > 1:
        faults.append(
            f"Sources {', '.join(map(str, gaussian))} look Gaussian, "
            "and no method can tell Gaussian sources apart."
            + (" This does not affect the other sources." if len(gaussian) < n_sources else "")
        )
    if after >= DEPENDENT:
        faults.append(f"The sources still depend strongly on each other ({after:.2f}).")
    elif after >= INDEPENDENT:
        doubts.append(f"Some dependence remains between the sources ({after:.2f}).")
    if n_sources == 1:
        doubts.append("There is only one source, so there is no independence to measure.")
    reasons = faults + doubts
    if reasons:
        reasons += likely_causes or [USUAL_CAUSE] * (after >= INDEPENDENT)
    level = "distrust" if faults else "check" if doubts else "trust"
    reasons = reasons or ["The sources are close to independent, and the fit converged."]
    return Verdict(level, HEADLINES[level], reasons, before, after, gaussian)


def _telling_rows(sources: np.ndarray, limit: int) -> np.ndarray:
    """Rows to judge by, without long pauses: sources that fall silent together look dependent."""
    n_rows = len(sources)
    rows = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, limit), replace=False, shuffle=False))
    parts = np.array_split(rows, min(N_PARTS, max(1, len(rows) // MIN_ROWS_A_SOURCE)))
    levels = np.array([sources[part].std(axis=0) for part in parts])
    heard = (levels >= PAUSE * levels.max(axis=0)).any(axis=1)
    return np.concatenate([part for part, is_heard in zip(parts, heard, strict=True) if is_heard])


def _gaussian_looking(sources: np.ndarray) -> list[int]:
    from ..metrics import negentropy

    numbers = []
    for number, source in enumerate(np.array(sources.T, dtype=np.float64, order="C"), start=1):
        source -= source.mean()
        if not source.any():
            continue
        lags = range(1, min(LAGS, len(source) // 10))
        correlations = np.array([source[lag:] @ source[:-lag] for lag in lags]) / (source @ source)
        # Standardising removes the contrast's second-order term, so memory enters by the fourth power.
        independent_rows = len(source) / (1 + 2 * np.sum(correlations**4))
        # The fit has searched all directions for the least Gaussian ones.
        by_chance = (3 + np.sqrt(2 * sources.shape[1])) * GAUSSIAN_DEVIATION / np.sqrt(independent_rows)
        if np.sqrt(negentropy(source)) < np.clip(by_chance, SURELY_GAUSSIAN, SURELY_NOT_GAUSSIAN):
            numbers.append(number)
    return numbers
