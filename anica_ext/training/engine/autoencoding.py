"""Auto-encoders without an adversary: their recipes, and how many sources they need."""

import math
from functools import cache

import numpy as np
import torch

from ..whitening import Whitening
from .population import Population
from .recipe import Recipe
from .starts import start_from

RECIPE = Recipe(
    objective="none",
    reconstruction="log-mse",
    whiteness_weight=0.01,
    encoder_layers=1,
    decoder_layers=1,
    skip=True,
    decodes_raw_code=True,
    optimizer="adam",
    batch_size=128,
    learning_rate=5e-3,
    square_decay=0.99,
    epsilon=1e-8,
)

_PROBE_STEPS = 1200
_PROBE = RECIPE.override(
    hidden=16, decoder_hidden=48, batch_size=64, learning_rate=1e-2, decay_steps=_PROBE_STEPS
)
_MOST_SOURCES = 32
# Falls in the log error, in nats, from one more code dimension: the least that counts, and what chance gives.
_LEAST_FALL, _CHANCE_FALL = 0.4, 0.1
_COLLAPSE = 3.0  # a fall that leaves no doubt
_SHARP_ELBOW = 3.0
# A source with a few discrete levels can be folded into the other dimensions, which hides its own elbow. So
# the next size wins if its elbow is this share as sharp.
_RUNNER_UP = 0.6


def width_for(n_components: int) -> int:
    return max(32, 16 * math.ceil(n_components / 3))


def count_sources(linearised: torch.Tensor, axes: Whitening) -> int:
    """The size of code past which brief auto-encoders stop gaining, or the rank if there is no such elbow."""
    variances = (axes.colourer**2).sum(axis=0)
    largest = axes.rank - 2  # an elbow needs a size beyond it that is still not the whole

    @cache
    def error(size: int) -> float:
        return _probe_error(linearised, axes, size)

    def sharpness(size: int) -> float:
        """The fall at this size against those after it, weighted by the gap in the variances there."""
        if size > largest or error(size - 1) - error(size) < _LEAST_FALL:
            return 0.0
        beyond = min(size + 2, largest + 1)
        after = max((error(size) - error(beyond)) / (beyond - size), _CHANCE_FALL)
        return (error(size - 1) - error(size)) / after * math.sqrt(variances[size - 1] / variances[size])

    for size in range(2, min(largest, _MOST_SOURCES) + 1):
        is_clear = error(size - 1) - error(size) > _COLLAPSE
        if sharpness(size) > _SHARP_ELBOW and (
            is_clear or sharpness(size + 1) < _RUNNER_UP * sharpness(size)
        ):
            return size
        if size > 2 and sharpness(size - 1) > _SHARP_ELBOW > sharpness(size):
            return size
    return axes.rank


def _probe_error(linearised: torch.Tensor, axes: Whitening, size: int) -> float:
    variances = (axes.colourer**2).sum(axis=0)
    to_input = axes.whitener * np.sqrt(variances / (variances + 0.1 * variances[size - 1]))[:, None]
    inputs = (linearised @ linearised.new_tensor(to_input).T).float()
    probe = Population(inputs, size, [_PROBE], [0], linearised.float())
    start_from(probe, 0, np.eye(size, axes.rank))
    probe.train(_PROBE_STEPS - 50)
    return float(probe.train(50)[0, 0])
