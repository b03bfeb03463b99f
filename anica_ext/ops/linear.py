"""The passes over a recording `x[N, C]` that the linear methods are built from.

The recording stays on its device. Small matrices are float64 NumPy arrays.
"""

import numpy as np
import torch

from .native import kernels


def mean_and_covariance(x: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Accumulated in float64, in one pass. A constant channel has a variance of exactly zero."""
    n_samples, n_channels = x.shape
    out = x.new_empty((1, n_channels + 1, n_channels), dtype=torch.float64)
    kernels(x).moments(x[None], out)
    means = out.numpy(force=True)[0] / n_samples
    products, drift = means[:-1], means[-1]
    symmetric = np.where(np.tri(n_channels, dtype=bool), products, products.T)
    return x[0].numpy(force=True) + drift, symmetric - drift[:, None] * drift


class Projector:
    """Projections of the rows of `(x - offset) * scale`, which is never stored."""

    def __init__(self, x: torch.Tensor, offset: np.ndarray, scale: np.ndarray) -> None:
        self._x = x[None]
        self._standardisation = torch.from_numpy(np.array([offset, scale], dtype=np.float64)).to(x.device)
        self._dtype = np.float32 if x.dtype == torch.float32 else np.float64
        self._kernels = kernels(x)

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._x.device) if self._x.is_cuda else torch.from_numpy(array)

    def _weights(self, directions: np.ndarray) -> torch.Tensor:
        return self._on_device(np.array(directions, dtype=self._dtype, order="C", ndmin=3))

    def project(self, directions: np.ndarray) -> torch.Tensor:
        """The projections on `directions[K, C]`, shaped [N, K]."""
        shape = (1, self._x.shape[1], len(directions))
        # NumPy asks for huge pages, which makes a long result much cheaper to touch for the first time.
        out = self._x.new_empty(shape) if self._x.is_cuda else torch.from_numpy(np.empty(shape, self._dtype))
        self._kernels.project(self._x, self._standardisation, self._weights(directions), out)
        return out[0]

    def contrast_means(
        self, directions: np.ndarray, fun: str, alpha: float, with_values: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each projection y of a row r, the means of G'(y) r, of G''(y) and, if asked, of G(y)."""
        out = self._on_device(np.empty((1, directions.size + 2 * len(directions))))
        weights = self._weights(directions)
        self._kernels.contrast_sums(self._x, self._standardisation, weights, fun, alpha, with_values, out)
        means = out.numpy(force=True)[0] / self._x.shape[1]
        split = directions.size
        return means[:split].reshape(directions.shape), means[split::2], means[split + 1 :: 2]
