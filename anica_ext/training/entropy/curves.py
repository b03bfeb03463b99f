"""Monotone curves, one a channel, and their use on tensors."""

import numpy as np
import torch

# One array (2, n_nodes) a channel: observed values, and the linearised values that they map to. Both rows
# increase strictly. A curve is straight between nodes, and its outer segments go on for ever.
Curves = list[np.ndarray]

BLOCK_ROWS = 65_536
LOOKUP_CELLS = 32_768


def apply_curves(curves: Curves, x: torch.Tensor, then: np.ndarray | None = None) -> torch.Tensor:
    """The linearised channels of `x` (n_samples, n_channels), with its dtype and device.

    With a matrix `then` (n_outputs, n_channels), the outputs that it makes of them, a block at a time.
    """
    lines = [_Polyline(inputs, outputs, like=x) for inputs, outputs in curves]
    matrix = None if then is None else _like(then, x)
    result = x.new_empty(len(x), len(curves if then is None else then))
    scratch = x.new_empty(len(curves), min(len(x), BLOCK_ROWS))
    for block, target in zip(x.split(BLOCK_ROWS), result.split(BLOCK_ROWS), strict=True):
        rows = scratch[:, : len(block)]
        for line, row, column in zip(lines, rows, block.T, strict=True):
            line.apply_(row.copy_(column))
        for column, row in zip(target.T, rows if matrix is None else matrix @ rows, strict=True):
            column.copy_(row)
    return result


def invert_curves(curves: Curves, linearised: torch.Tensor) -> torch.Tensor:
    """The inverse of `apply_curves`."""
    return apply_curves([curve[::-1] for curve in curves], linearised)


def straight_curve(centre: float, spread: float) -> np.ndarray:
    """The curve that subtracts `centre` and divides by `spread`."""
    return np.array([[centre, centre + spread], [0.0, 1.0]])


def _like(values: np.ndarray, x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(values.copy(), dtype=x.dtype, device=x.device)


class _Polyline:
    """One curve on a device. A table finds most samples' segments several times faster than a search."""

    def __init__(self, inputs: np.ndarray, outputs: np.ndarray, like: torch.Tensor) -> None:
        self.starts, self.levels = _like(inputs[:-1], like), _like(outputs[:-1], like)
        self.slopes = _like(np.diff(outputs) / np.diff(inputs), like)
        self.boundaries = self.starts[1:]
        if len(self.boundaries):
            density = LOOKUP_CELLS / (self.boundaries[-1] - self.boundaries[0])
            self.density = density.clamp(max=torch.finfo(like.dtype).max)
            counts = torch.bincount(self._cells(self.boundaries), minlength=LOOKUP_CELLS + 3)
            # The segment of each cell, or -1 where a boundary falls within it.
            self.table = counts.cumsum(0, dtype=torch.int32).masked_fill_(counts.bool(), -1)

    def _cells(self, x: torch.Tensor) -> torch.Tensor:
        # Each step is monotone under rounding, so samples and boundaries keep their order.
        return (x - self.boundaries[0]).mul_(self.density).add_(1).clamp_(0, LOOKUP_CELLS + 2).int()

    def apply_(self, x: torch.Tensor) -> None:
        if not len(self.boundaries):
            x.sub_(self.starts).mul_(self.slopes).add_(self.levels)
            return
        segment = self.table.index_select(0, self._cells(x))
        unsure = (segment < 0).nonzero()[:, 0]
        segment[unsure] = torch.bucketize(x[unsure], self.boundaries, right=True, out_int32=True)
        x.sub_(self.starts.index_select(0, segment)).mul_(self.slopes.index_select(0, segment))
        x.add_(self.levels.index_select(0, segment))
