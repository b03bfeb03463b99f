"""Inputs and comparisons for the kernel tests."""

import math
from itertools import pairwise

import numpy as np
import torch

LAYOUTS = ["dense", "transposed", "sliced", "offset"]


def normal(shape, dtype=torch.float64, device="cpu", layout="dense", seed=0):
    """Standard normal values, laid out in memory as asked."""
    values = torch.from_numpy(np.random.default_rng(seed).normal(size=shape)).to(device, dtype)
    if layout == "transposed":
        return values.mT.contiguous().mT
    if layout == "sliced":
        surroundings = values.new_full([2 * size + 1 for size in shape], math.nan)
        return surroundings[(slice(1, None, 2),) * len(shape)].copy_(values)
    if layout == "offset":
        return values.new_empty(values.numel() + 1)[1:].view(shape).copy_(values)
    return values


def mlp_parameters(x, hidden):
    channels = (*x.shape[:-2], x.shape[-1])
    shapes = list(pairwise([1, *hidden, 1]))
    weights = [
        normal((*channels, *s), x.dtype, x.device, seed=i + 1) / s[0] ** 0.5 for i, s in enumerate(shapes)
    ]
    biases = [normal((*channels, s[1]), x.dtype, x.device, seed=i + 21) for i, s in enumerate(shapes)]
    return weights, biases


def assert_near(results, exact):
    """Each result is within 200 roundings of the largest exact value. NaN fails."""
    for result, expected in zip(results, exact, strict=True):
        tolerance = 200 * torch.finfo(result.dtype).eps * max(1.0, float(expected.detach().abs().max()))
        torch.testing.assert_close(result.double(), expected, atol=tolerance, rtol=0)
