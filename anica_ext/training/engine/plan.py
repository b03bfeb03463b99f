"""What the members of a population have in common: the shapes of their networks, and the kinds of loss."""

import math
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class NetworkShape:
    """`groups` separate perceptrons side by side. `skip` adds a linear path from input to output."""

    widths: tuple[int, ...]
    activation: str = "relu"
    skip: bool = False
    groups: int = 1


@dataclass(frozen=True)
class Plan:
    """x -> front -> encoder -> code -> decoder -> curves -> x. A discriminator judges the code."""

    front: NetworkShape | None
    encoder: NetworkShape
    decoder: NetworkShape
    curves: NetworkShape | None
    generator: NetworkShape | None
    discriminator: NetworkShape | None
    batch_size: int
    discriminator_steps: int
    decodes_raw_code: bool
    objective: str
    reconstruction: str
    optimizer: str

    @property
    def n_components(self) -> int:
        return self.encoder.widths[-1]

    @property
    def step_flops(self) -> int:
        """Twice the multiply-adds of a step: forward, back to the inputs, and back to the weights."""

        def size(*shapes: NetworkShape | None) -> int:
            return sum(
                shape.groups * sum(map(math.prod, pairwise(shape.widths))) for shape in shapes if shape
            )

        sampling = (3 + self.discriminator_steps) * size(self.front, self.encoder, self.generator)
        judging = 4 * (1 + self.discriminator_steps) * size(self.discriminator)
        return 2 * self.batch_size * (sampling + 3 * size(self.decoder, self.curves) + judging)
