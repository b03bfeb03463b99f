"""The passes over a recording `x[N, C]` that the linear methods are built from.

The recording stays on its device. Small matrices are float64 NumPy arrays.
"""

from collections.abc import Sequence

import numpy as np
import torch

from .native import kernels


def mean_and_covariance(x: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Accumulated in float64, in one pass. A constant channel has a variance of exactly zero."""
    n_samples, n_channels = x.shape
    out = x.new_empty((n_channels + 1, n_channels), dtype=torch.float64)
    kernels(x).moments(x, out)
    means = out.numpy(force=True) / n_samples
    products, drift = means[:-1], means[-1]
    symmetric = np.where(np.tri(n_channels, dtype=bool), products, products.T)
    if not np.isfinite(products).all():
        raise ValueError("The values are too large to square in float64. Scale the data down.")
    return x[0].numpy(force=True) + drift, symmetric - drift[:, None] * drift


def _on_device(array: np.ndarray, x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(array).to(x.device) if x.is_cuda else torch.from_numpy(array)


def _dtype_of(x: torch.Tensor) -> type:
    return np.float32 if x.dtype == torch.float32 else np.float64


def _weights(directions: np.ndarray, x: torch.Tensor) -> torch.Tensor:
    return _on_device(np.array(directions, dtype=_dtype_of(x), order="C"), x)


def _project(
    x: torch.Tensor, standardisation: torch.Tensor | None, curves: torch.Tensor | None, directions: np.ndarray
) -> torch.Tensor:
    out = x.new_empty((len(x), len(directions)))
    if len(x):
        kernels(x).project(x, standardisation, curves, _weights(directions, x), out)
    return out


def project_curved(x: torch.Tensor, curves: Sequence[np.ndarray], directions: np.ndarray) -> torch.Tensor:
    """Passes each channel through its curve, and projects the rows on `directions[K, C]`.

    A curve is [2, nodes]: rising inputs, and outputs. It is straight between nodes and past its ends.
    """
    table = np.full((len(curves), 3, max(curve.shape[1] for curve in curves) - 1), np.inf, _dtype_of(x))
    for (starts, levels, slopes), (inputs, outputs) in zip(table, curves, strict=True):
        exact_slopes, used = np.diff(outputs) / np.diff(inputs), slice(len(inputs) - 1)
        starts[used], slopes[used] = inputs[:-1], exact_slopes
        # The level at the rounded start, so that a large offset costs no accuracy.
        levels[used] = outputs[:-1] + (starts[used] - inputs[:-1]) * exact_slopes
    return _project(x, None, _on_device(table, x), directions)


class Projector:
    """Projections of the rows of `(x - offset) * scale`, which is never stored."""

    def __init__(self, x: torch.Tensor, offset: np.ndarray, scale: np.ndarray) -> None:
        self._x = x
        self._standardisation = _on_device(np.array([offset, scale], dtype=np.float64), x)

    def project(self, directions: np.ndarray) -> torch.Tensor:
        """The projections on `directions[K, C]`, shaped [N, K]."""
        return _project(self._x, self._standardisation, None, directions)

    def contrast_means(
        self, directions: np.ndarray, fun: str, alpha: float, with_values: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each projection y of a row r, the means of G'(y) r, of G''(y) and, if asked, of G(y)."""
        x = self._x
        out = _on_device(np.empty(directions.size + 2 * len(directions)), x)
        kernels(x).contrast_sums(
            x, self._standardisation, _weights(directions, x), fun, alpha, with_values, out
        )
        means = out.numpy(force=True) / len(x)
        split = directions.size
        return means[:split].reshape(directions.shape), means[split::2], means[split + 1 :: 2]
