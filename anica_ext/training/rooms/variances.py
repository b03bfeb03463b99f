"""Models of how loud a source is at each frequency and moment, given its present estimate's power."""

import torch

# Relative to the source's mean power at that frequency. It keeps pauses from outweighing all else.
FLOOR = 3e-3


def broadband(power: torch.Tensor) -> torch.Tensor:
    """One loudness a frame for all frequencies, shaped (1, sources, frames)."""
    return power.mean(0, keepdim=True) + FLOOR


def local(power: torch.Tensor, width: int, own_weight: float) -> torch.Tensor:
    """The loudness of the bins within about `width`, plus `own_weight` times the bin's own."""
    n_bins = len(power)
    n_bands = -(-n_bins // width)
    rising = (torch.arange(width, dtype=power.dtype, device=power.device) + 0.5) / width
    ramps = torch.stack([1 - rising, rising])

    def sum_at_edges(values: torch.Tensor) -> torch.Tensor:
        padded = torch.nn.functional.pad(values, (0, 0, 0, n_bands * width - n_bins))
        halves = ramps @ padded.view(n_bands, width, -1)
        sums = torch.nn.functional.pad(halves[:, 0], (0, 0, 0, 1))
        sums[1:] += halves[:, 1]
        return sums

    edges = sum_at_edges(power.flatten(1)) / sum_at_edges(power.new_ones(n_bins, 1)) + FLOOR
    smooth = ramps.T @ edges.unfold(0, 2, 1).mT
    return smooth.flatten(0, 1)[:n_bins].view_as(power).add_(power, alpha=own_weight)
