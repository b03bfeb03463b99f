"""Gives each source the same index at every frequency.

Separation leaves the order of the sources open in each bin. What ties the bins together is when each source
dominates, which is nearly the same at nearby frequencies.
"""

import math

import torch

# In bins: how far the similarity reaches when bands are joined, and the neighbourhoods that correct strays.
REACH = 128
NEIGHBOURHOODS = (64, 64, 16, 16)
FLOOR = 1e-3


def align(power: torch.Tensor) -> torch.Tensor:
    """The order, shaped (bins, sources), in which to take the sources whose `power` this is."""
    dominance = power + FLOOR
    dominance /= dominance.sum(1, keepdim=True)
    dominance = torch.nn.functional.normalize(dominance - dominance.mean(2, keepdim=True), dim=2)
    order = _join_bands(dominance)
    for radius in NEIGHBOURHOODS:
        ordered = reorder(dominance, order)
        running = torch.nn.functional.pad(ordered, (0, 0, 0, 0, radius + 1, radius)).cumsum(0)
        neighbours = running[2 * radius + 1 :] - running[: len(ordered)] - ordered
        order = _match(neighbours @ dominance.mT)
    return order


def reorder(values: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """`values`, shaped (bins, sources, ...), with the sources of each bin taken in its `order`."""
    return values[torch.arange(len(order), device=order.device)[:, None], order]


def _join_bands(dominance: torch.Tensor) -> torch.Tensor:
    """Join neighbouring bands in pairs until one is left.

    Moving single bins towards a common pattern cannot turn round a whole band; this does. A band is known by
    its pattern near its low end and near its high end.
    """
    n_bins, n_sources, _ = dominance.shape
    order = torch.arange(n_sources, device=dominance.device).repeat(2 ** math.ceil(math.log2(n_bins)), 1)
    low = high = dominance
    width = 1
    while len(low) > 1:
        if len(low) % 2:
            low, high = (torch.cat([end, torch.zeros_like(end[:1])]) for end in (low, high))
        upper = _match(high[::2] @ low[1::2].mT)
        decay = math.exp(-width / REACH)
        low = low[::2] + decay * reorder(low[1::2], upper)
        high = decay * high[::2] + reorder(high[1::2], upper)
        upper_bins = order.view(-1, 2, width, n_sources)[: len(upper), 1]
        upper_bins.copy_(upper_bins.take_along_dim(upper[:, None], 2))
        width *= 2
    return order[:n_bins]


def _match(similarity: torch.Tensor) -> torch.Tensor:
    """A column for each row of each square matrix, best pairs first. Unlike SciPy's, it is batched."""
    left = similarity - similarity.mean(1, keepdim=True)
    left -= left.mean(2, keepdim=True)
    n_problems, size, _ = left.shape
    problems = torch.arange(n_problems, device=left.device)
    columns = problems.new_zeros(n_problems, size)
    for _ in range(size):
        best = left.flatten(1).argmax(1)
        row, column = best // size, best % size
        columns[problems, row] = column
        left.scatter_(1, row[:, None, None].expand(-1, 1, size), -math.inf)
        left.scatter_(2, column[:, None, None].expand(-1, size, 1), -math.inf)
    return columns
