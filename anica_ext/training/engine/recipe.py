"""A recipe is a full set of values for the engine."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from ...nn.functional import OBJECTIVES, check_objective
from .plan import NetworkShape, Plan

MAX_WIDTH = 4096
MAX_BATCH = 65536

_CHOICES = {
    "marginals": ("resample", "generator"),
    "objective": (*OBJECTIVES, "none"),
    "reconstruction": ("l1", "l21", "mse", "log-mse"),
    "optimizer": ("rmsprop", "adam"),
    "activation": ("relu", "squareplus", "tanh"),
    "decoder_activation": ("relu", "squareplus", "tanh"),
}


def _range_of(name: str) -> tuple[float, float]:
    if name.endswith("hidden"):
        return 1, MAX_WIDTH
    if name.endswith("layers"):
        return 0, 15
    if name in ("momentum", "square_decay", "averaging"):
        return 0, 1 - 1e-6
    return {"batch_size": (2, MAX_BATCH), "discriminator_steps": (0, 1000)}.get(name, (0, math.inf))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are what the paper's models share."""

    # Networks. A count of layers is of hidden layers, and a width of None follows `hidden`.
    hidden: int = 32
    front_layers: int = 0  # of the network that precedes the encoder in each channel; 0 for none
    encoder_layers: int = 2
    decoder_layers: int = 0
    decoder_hidden: int | None = None
    curve_layers: int = 0  # of the network that follows the decoder in each channel; 0 for none
    curve_hidden: int = 16
    discriminator_layers: int = 1
    discriminator_hidden: int | None = 64
    generator_layers: int = 2
    generator_hidden: int = 32
    activation: str = "relu"  # the encoder's
    decoder_activation: str = "relu"  # also the curves'
    skip: bool = False  # linear paths around the encoder, the decoder and the curves
    decodes_raw_code: bool = False  # or else the normalised code, with a trainable gain and shift

    # First weights are normal, cut at two deviations, with deviation scale / sqrt(fan-in).
    encoder_scale: float = 1.0
    decoder_scale: float = 1.0
    discriminator_scale: float = 1.0
    generator_scale: float = 1.0
    gain: float = 0.1

    # Losses.
    marginals: str = "resample"
    objective: str = "gan"
    reconstruction: str = "l1"
    adversarial_weight: float = 0.1
    reconstruction_weight: float = 1.0
    penalty_weight: float = 0.01  # WGAN-GP's
    whiteness_weight: float = 0.0
    variance_floor: float = 1e-3  # added to a batch's variance when normalising

    # Optimiser.
    optimizer: str = "rmsprop"
    batch_size: int = 64
    discriminator_steps: int = 4  # for each update of the model
    learning_rate: float = 1e-3
    discriminator_rate: float | None = None  # None follows `learning_rate`
    decay_steps: int = 0  # the rates fall to zero along a cosine over this many steps; 0 for no decay
    momentum: float = 0.9  # Adam's
    square_decay: float = 0.9
    epsilon: float = 1e-10  # inside RMSProp's root, outside Adam's
    averaging: float = 0.0  # if positive, the model is a running average of the weights with this decay

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value, kind = field.name, getattr(self, field.name), str(field.type)
            if name in _CHOICES:
                if value not in _CHOICES[name]:
                    raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}.")
            elif "bool" not in kind and not (value is None and "None" in kind):
                low, high = _range_of(name)
                number = Integral if "int" in kind else Real
                if not (isinstance(value, number) and low <= float(value) <= high and math.isfinite(value)):
                    what = "an integer" if number is Integral else "a finite number"
                    raise ValueError(f"{name} must be {what} from {low} to {high:g}, not {value!r}.")
        if self.epsilon == 0:
            raise ValueError("epsilon must be positive.")
        if self.objective != "none":
            check_objective(self.objective, self.marginals == "generator")

    def override(self, **values: Any) -> "Recipe":
        names = [field.name for field in fields(self)]
        if unknown := sorted(set(values) - set(names)):
            raise ValueError(f"A recipe has no value {unknown[0]!r}. It has: {', '.join(names)}.")
        return replace(self, **values)

    def setting(self, name: str) -> float:
        value = getattr(self, name)
        return self.learning_rate if value is None else value

    def plan(self, n_inputs: int, n_components: int, n_targets: int | None = None) -> Plan:
        n_targets = n_targets or n_inputs
        is_judged = self.objective != "none"

        def widths(inputs: int, layers: int, width: int | None, outputs: int) -> tuple[int, ...]:
            return (inputs, *[width or self.hidden] * layers, outputs)

        def network(shape: tuple[int, ...], activation: str, groups: int = 1) -> NetworkShape:
            return NetworkShape(shape, activation, self.skip and len(shape) > 2, groups)

        curves = network(
            widths(1, self.curve_layers, self.curve_hidden, 1), self.decoder_activation, n_targets
        )
        generator = NetworkShape(
            widths(1, self.generator_layers, self.generator_hidden, 1), groups=n_components
        )
        judge = NetworkShape(widths(n_components, self.discriminator_layers, self.discriminator_hidden, 1))
        front = network(widths(1, self.front_layers, self.curve_hidden, 1), self.activation, n_inputs)
        return Plan(
            front=front if self.front_layers else None,
            encoder=network(widths(n_inputs, self.encoder_layers, None, n_components), self.activation),
            decoder=network(
                widths(n_components, self.decoder_layers, self.decoder_hidden, n_targets),
                self.decoder_activation,
            ),
            curves=curves if self.curve_layers else None,
            generator=generator if is_judged and self.marginals == "generator" else None,
            discriminator=judge if is_judged else None,
            batch_size=self.batch_size,
            discriminator_steps=self.discriminator_steps,
            decodes_raw_code=self.decodes_raw_code,
            objective=self.objective,
            reconstruction=self.reconstruction,
            optimizer=self.optimizer,
        )
