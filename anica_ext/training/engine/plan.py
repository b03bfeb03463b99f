"""What the members of a population have in common: the shapes of their networks, and the kinds of loss."""

from dataclasses import dataclass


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
