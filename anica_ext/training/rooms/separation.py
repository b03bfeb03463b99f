"""The schedule that finds an unmixing matrix for each frequency."""

import torch

from .demixer import Demixer


def separate(white: torch.Tensor, n_sources: int, max_iter: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Unmixing matrices for white spectra, and the change at each iteration."""
    n_bins, n_dims, _ = white.shape
    start = torch.eye(n_sources, n_dims, dtype=white.dtype, device=white.device)
    demixer = Demixer(white, start.repeat(n_bins, 1, 1))
    history = []
    for _ in range(max_iter):
        power = demixer.power()
        variance = power.mean(0, keepdim=True) + 1e-3
        history.append(variance.log().mean())
        demixer.update(variance.reciprocal().expand_as(power))
    return demixer.matrices(), torch.stack(history)
