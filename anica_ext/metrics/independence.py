"""A blind score of how dependent signals are, which allows for their autocorrelation."""

from typing import Any

import numpy as np
from scipy import fft
from scipy.special import expit
from scipy.stats import rankdata

from .columns import as_columns

DEGREE = 4
MAX_SAMPLES = 65_536
MAX_SIGNALS_FOR_TRIPLES = 16
# A term counts by half when its squared z-score exceeds the largest that chance gives by this much.
EVIDENCE_MARGIN = 5.0


def dependence(signals: Any) -> float:
    """How dependent the columns of `signals` (n_samples, n_signals) are, from 0 to 1. Rows are in time order.

    It reads like a correlation: two Gaussian signals with correlation r score about |r|, and independent
    signals score under about 0.1. It also sees dependence that leaves signals uncorrelated, and no monotone
    distortion of a signal changes it.
    """
    columns = as_columns(signals)
    if len(columns) > MAX_SAMPLES:
        # Random rows, because a fixed stride would alias periodic signals.
        rows = np.random.default_rng(0).choice(len(columns), MAX_SAMPLES, replace=False, shuffle=False)
        columns = columns[np.sort(rows)]
    features = np.stack([_rank_polynomials(column) for column in columns.T])
    features = features[features.any(axis=(1, 2))]
    if len(features) < 2:
        return 0.0
    memory = np.stack([_autocorrelations(signal) for signal in features])
    memory = np.ascontiguousarray(memory[..., : np.flatnonzero(memory.any(axis=(0, 1)))[-1] + 1])
    contingency = np.array([_contingency(features, memory, index) for index in range(len(features))])
    return float(np.sqrt(np.mean(contingency / (1 + contingency))))


def _rank_polynomials(column: np.ndarray) -> np.ndarray:
    """Centred, orthonormal polynomials of the ranks. Those that a discrete signal cannot carry are zero."""
    ranks = (2 * rankdata(column) - 1) / len(column) - 1
    basis = np.zeros((DEGREE + 1, len(column)))
    basis[0] = 1
    for degree in range(1, DEGREE + 1):
        raised = basis[degree - 1] * ranks
        raised -= (basis[:degree] @ raised / len(column)) @ basis[:degree]
        size = np.sqrt(np.mean(raised**2))
        if size < 1e-7:
            break
        basis[degree] = raised / size
    return basis[1:].astype(np.float32)


def _autocorrelations(features: np.ndarray) -> np.ndarray:
    """Each feature's autocorrelation by lag, zero past five times its integrated value (Sokal's window).

    Without the window, periodic signals would have endless memory, and any dependence would pass as chance.
    """
    n_samples = features.shape[1]
    size = fft.next_fast_len(2 * n_samples, real=True)
    by_lag = fft.irfft(np.abs(fft.rfft(features, size)) ** 2, size)[:, :n_samples] / n_samples
    integrated = 2 * by_lag.cumsum(axis=1) - by_lag[:, :1]
    return by_lag * np.logical_and.accumulate(np.arange(n_samples) < 5 * integrated, axis=1)


def _contingency(features: np.ndarray, memory: np.ndarray, index: int) -> float:
    """The sum of squared correlations between one signal's features and the rest, beyond chance."""
    n_signals, _, n_samples = features.shape
    others = np.arange(n_signals) != index

    def with_each_other(rows: np.ndarray) -> np.ndarray:
        return (rows.reshape(-1, rows.shape[2]) @ rows[index].T).reshape(n_signals, -1)[others].ravel()

    def with_each_pair(rows: np.ndarray) -> np.ndarray:
        linear = rows[others, 0]
        return ((linear * rows[index, 0]) @ linear.T)[np.triu_indices(n_signals - 1, 1)]

    terms = [with_each_other] + [with_each_pair] * (n_signals <= MAX_SIGNALS_FOR_TRIPLES)
    squared = np.concatenate([term(features) / n_samples for term in terms]).astype(np.float64) ** 2
    # Bartlett's formula: the variance of such a mean for independent signals, summed over both signs of lag.
    chance = np.maximum(np.concatenate([2 * term(memory) - 1 for term in terms]), 1) / n_samples
    threshold = 2 * np.log(len(squared)) + EVIDENCE_MARGIN
    return float(squared @ expit((squared / chance - threshold) / 2))
