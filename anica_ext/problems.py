"""The test problems of the Anica paper: known sources, and the ways to mix them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Mixing = Literal["linear", "pnl", "mlp"]

AUTHORS_SEED = 101
MLP_CHANNELS = 24


@dataclass(frozen=True)
class Problem:
    """True `sources` (n_samples, n_sources) and their `mixture` (n_samples, n_channels)."""

    sources: np.ndarray
    mixture: np.ndarray


def synthetic_sources(rng: np.random.RandomState, n_samples: int = 4000) -> np.ndarray:
    """The paper's six signals. More samples extend them in time."""
    t = np.arange(n_samples) * (0.4 / 3999)
    return np.stack(
        [
            np.sign(np.cos(310 * np.pi * t)),
            np.sin(1600 * np.pi * t),
            np.sin(600 * np.pi * t + 6 * np.cos(120 * np.pi * t)),
            np.sin(180 * np.pi * t),
            rng.uniform(-1, 1, n_samples),
            rng.laplace(0, 1, n_samples),
        ],
        axis=1,
    )


def synthetic(mixing: Mixing, seed: int = AUTHORS_SEED, n_samples: int = 4000) -> Problem:
    """The paper's synthetic problem. The default seed gives the authors' own mixing."""
    if mixing not in ("linear", "pnl", "mlp"):
        raise ValueError(f"mixing must be 'linear', 'pnl' or 'mlp', not {mixing!r}.")
    rng = np.random.RandomState(seed)
    sources = synthetic_sources(rng, n_samples)
    n_channels = MLP_CHANNELS if mixing == "mlp" else sources.shape[1]
    mixture = sources @ rng.uniform(-0.5, 0.5, (n_channels, sources.shape[1])).T
    if mixing != "linear":
        mixture = np.tanh(mixture)
    if mixing == "mlp":
        mixture = np.tanh(mixture @ rng.uniform(-0.5, 0.5, (n_channels, n_channels)).T)
    return Problem(sources, mixture)


def audio(mixing: Mixing, speech: np.ndarray, seed: int = AUTHORS_SEED) -> Problem:
    """The paper's audio problem: the two columns of `speech` and uniform noise, each with a peak of 1."""
    if mixing not in ("linear", "pnl"):
        raise ValueError(f"The audio problems are 'linear' and 'pnl', not {mixing!r}.")
    if speech.ndim != 2 or speech.shape[1] != 2 or not speech.any(axis=0).all():
        raise ValueError(f"speech must hold two audible clips, shaped (n_samples, 2); got {speech.shape}.")
    rng = np.random.RandomState(seed)
    sources = np.column_stack([speech, rng.uniform(-1, 1, len(speech))])
    sources /= np.abs(sources).max(axis=0)
    mixture = sources @ rng.uniform(-1, 1, (3, 3)).T
    if mixing == "pnl":
        first, second, third = mixture.T
        mixture = np.column_stack([np.tanh(first), (second + second**3) / 2, np.exp(third)])
    return Problem(sources, mixture)
