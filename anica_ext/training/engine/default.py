"""Anica's default recipe, which needs no search."""

import numpy as np
import torch

from ..entropy import apply_curves
from ..fixed_point import nearest_orthonormal
from ..whitening import find_whitening
from .autoencoding import count_sources, width_for
from .preparation import Preparation, linearising, standardising
from .recipe import Recipe
from .starts import separating

RESTARTS = 4
STEPS = 24_000
# More passes than this over a small sample only learn its accidents.
STEPS_PER_SAMPLE = 10

_SHARED = Recipe(
    activation="squareplus",
    decoder_activation="tanh",
    skip=True,
    decodes_raw_code=True,
    curve_hidden=8,
    discriminator_layers=2,
    discriminator_scale=1.4,
    generator_scale=1.4,
    adversarial_weight=1.0,
    whiteness_weight=0.01,
    optimizer="adam",
    batch_size=256,
    discriminator_steps=1,
    discriminator_rate=4e-3,
    momentum=0.5,
    square_decay=0.99,
    epsilon=1e-8,
    averaging=0.998,
)
_MODELS = {
    "linear": _SHARED.override(encoder_layers=0, reconstruction="mse", learning_rate=1e-3),
    "pnl": _SHARED.override(
        front_layers=1, encoder_layers=0, curve_layers=1, reconstruction="mse", learning_rate=1e-3
    ),
    "mlp": _SHARED.override(
        encoder_layers=1, decoder_layers=1, reconstruction_weight=10.0, learning_rate=3e-3
    ),
}


def default_recipe(mixing: str, n_components: int) -> Recipe:
    width = width_for(n_components)
    return _MODELS[mixing].override(hidden=width, discriminator_hidden=width, decoder_hidden=width * 3 // 2)


def module_recipe(mixing: str, n_components: int) -> Recipe:
    """For a user's encoder or decoder, which has no warm start."""
    recipe = default_recipe(mixing, n_components)
    return recipe.override(
        learning_rate=3e-3, averaging=0.99, decodes_raw_code=False, gain=1.0, skip=mixing == "mlp"
    )


def warm_start(
    x: torch.Tensor, mixing: str, count: int, may_recount: bool, rng: np.random.Generator
) -> tuple[Preparation, np.ndarray]:
    """How to prepare the channels, and the matrix of linear ICA on the prepared inputs, one row a source."""
    curves = standardising(x) if mixing == "linear" else linearising(x)
    linearised = apply_curves(curves, x)
    axes = find_whitening(linearised)
    count = min(count, count_sources(linearised, axes) if may_recount and mixing == "mlp" else axes.rank)
    # The networks of a post-non-linear model work channel by channel, so they need the channels unmixed.
    if mixing == "pnl":
        preparation, strongest = Preparation.by_channel(curves), axes.whitener[:count]
    else:
        preparation, strongest = Preparation.whitened(curves, axes, count), np.eye(count, axes.rank)
    reduced = preparation.inputs(x).double().numpy(force=True) @ strongest.T
    return preparation, separating(reduced, rng) @ strongest


def varied_start(start: np.ndarray, member: int, rng: np.random.Generator) -> np.ndarray:
    """Every second restart is turned at random, in case linear ICA has led into a trap."""
    return nearest_orthonormal(rng.normal(size=(len(start),) * 2)) @ start if member % 2 else start
