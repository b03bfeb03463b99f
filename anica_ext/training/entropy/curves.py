"""Monotone curves, one a channel, and their use on tensors."""

import numpy as np
import torch

# One array (2, n_nodes) a channel: observed values, and the linearised values that they map to. Both rows
# increase strictly. A curve is straight between nodes, and its outer segments go on for ever.
Curves = list[np.ndarray]

BLOCK_ROWS = 65_536
LOOKUP_CELLS = 32_768


def apply_curves(curves: Curves, x: torch.Tensor) -> torch.Tensor:
    """The linearised channels of `x` (n_samples, n_channels), with its dtype and device."""
    result = x.new_empty(x.shape[::-1])
    for channel, (inputs, outputs) in enumerate(curves):
        _interpolate(inputs, outputs, x[:, channel], result[channel])
    return result.T


def invert_curves(curves: Curves, linearised: torch.Tensor) -> torch.Tensor:
    """The inverse of `apply_curves`."""
    return apply_curves([curve[::-1] for curve in curves], linearised)


def straight_curve(centre: float, spread: float) -> np.ndarray:
    """The curve that subtracts `centre` and divides by `spread`."""
    return np.array([[centre, centre + spread], [0.0, 1.0]])


def _interpolate(inputs: np.ndarray, outputs: np.ndarray, x: torch.Tensor, out: torch.Tensor) -> None:
    starts, levels, slopes = (
        torch.tensor(values.copy(), dtype=x.dtype, device=x.device)
        for values in (inputs[:-1], outputs[:-1], np.diff(outputs) / np.diff(inputs))
    )
    if len(starts) == 1:
        torch.sub(x, starts, out=out).mul_(slopes).add_(levels)
        return
    finder = _SegmentFinder(starts[1:])
    for block, target in zip(x.split(BLOCK_ROWS), out.split(BLOCK_ROWS), strict=True):
        block = block.contiguous()
        segment = finder.find(block)
        past = block - starts.index_select(0, segment)
        torch.addcmul(levels.index_select(0, segment), past, slopes.index_select(0, segment), out=target)


class _SegmentFinder:
    """`torch.bucketize`, several times faster: a table answers for the cells that hold no boundary."""

    def __init__(self, boundaries: torch.Tensor) -> None:
        self.boundaries = boundaries
        self.span = (boundaries[-1] - boundaries[0]).clamp(min=torch.finfo(boundaries.dtype).tiny)
        counts = torch.bincount(self._cells(boundaries), minlength=LOOKUP_CELLS + 3)
        self.table = torch.where(counts > 0, -1, counts.cumsum(0)).int()

    def _cells(self, x: torch.Tensor) -> torch.Tensor:
        # Each step is monotone under rounding, so values and boundaries keep their order.
        scaled = (x - self.boundaries[0]).div_(self.span).mul_(LOOKUP_CELLS).add_(1)
        return scaled.clamp_(0, LOOKUP_CELLS + 2).int()

    def find(self, x: torch.Tensor) -> torch.Tensor:
        segment = self.table.index_select(0, self._cells(x))
        unsure = (segment < 0).nonzero()[:, 0]
        segment[unsure] = torch.bucketize(x[unsure], self.boundaries, right=True, out_int32=True)
        return segment
