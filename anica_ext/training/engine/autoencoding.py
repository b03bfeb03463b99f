"""Auto-encoders without an adversary: their recipes, and how many sources they need."""

import math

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
# Falls in the log error, in nats, from one more code dimension.
_ELBOW, _COLLAPSE = 0.85, 3.0


def width_for(n_components: int) -> int:
    return max(32, 16 * math.ceil(n_components / 3))


def count_sources(linearised: torch.Tensor, axes: Whitening) -> int:
    """The size of code past which brief auto-encoders stop gaining, or the rank if there is no such elbow."""
    variances = (axes.colourer**2).sum(axis=0)
    errors, falls = [np.log(variances.sum() / linearised.shape[1])], [0.0]
    for size in range(1, min(axes.rank, _MOST_SOURCES + 3)):
        errors.append(_probe_error(linearised, axes, size))
        falls.append(errors[-2] - errors[-1])
        if size < 3:
            continue
        elbow = 2 + int(np.argmax(falls[2:]))
        after = falls[elbow + 1 :]
        if falls[elbow] > _COLLAPSE and after and after[-1] < falls[elbow] / 2:
            return elbow
        if falls[elbow] > _ELBOW and len(after) > 1 and after[-1] < falls[elbow] / 2:
            # A source with a few discrete levels can be folded into the other dimensions, so it shows only
            # as one more fall, or as a gap in the variances.
            gap, next_gap = variances[elbow - 1 : elbow + 1] / variances[elbow : elbow + 2]
            return elbow + bool(next_gap > max(gap, 3) or after[0] > max(2.5 * after[1], 0.25))
    return axes.rank


def _probe_error(linearised: torch.Tensor, axes: Whitening, size: int) -> float:
    variances = (axes.colourer**2).sum(axis=0)
    to_input = axes.whitener * np.sqrt(variances / (variances + 0.1 * variances[size - 1]))[:, None]
    inputs = (linearised @ linearised.new_tensor(to_input).T).float()
    probe = Population(inputs, size, [_PROBE], [0], linearised.float())
    start_from(probe, 0, np.eye(size, axes.rank))
    probe.train(_PROBE_STEPS - 50)
    return float(probe.train(50)[0, 0])
