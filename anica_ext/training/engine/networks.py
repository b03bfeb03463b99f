"""The engine's networks as functions of a dictionary of parameters: in plain PyTorch, and on the kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from ...ops.native import kernels
from ...ops.reference import channel_mlp
from .plan import NetworkShape, Plan

# "encoder.weight0" is [group, input, output]; there are also ".bias0", ".skip", and "gain" and "shift".
Parameters = Mapping[str, torch.Tensor]

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "squareplus": lambda x: (x + torch.sqrt(x * x + 1)) / 2,
    "tanh": torch.tanh,
}


def run_in_torch(plan: Plan, parameters: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    """The output of the part of the plan called `name`, for samples `x[N, inputs]`."""
    shape: NetworkShape = getattr(plan, name)
    layers = range(len(shape.widths) - 1)
    weights = [parameters[f"{name}.weight{layer}"] for layer in layers]
    biases = [parameters[f"{name}.bias{layer}"] for layer in layers]
    activation = _ACTIVATIONS[shape.activation]
    if shape.groups > 1:
        out = channel_mlp(x, weights, biases, activation)
        return out + x * parameters[f"{name}.skip"].flatten() if shape.skip else out
    out = x
    for layer in layers:
        out = torch.addmm(biases[layer], activation(out) if layer else out, weights[layer].squeeze(0))
    return out + x @ parameters[f"{name}.skip"].squeeze(0) if shape.skip else out


def run_network(plan: Plan, parameters: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
    """The same on the kernel, without a gradient."""
    shape: NetworkShape = getattr(plan, name)
    parts = [f"{kind}{layer}" for layer in range(len(shape.widths) - 1) for kind in ("weight", "bias")]
    packed = torch.cat([parameters[f"{name}.{part}"].flatten(1) for part in parts + ["skip"] * shape.skip], 1)
    out = x.new_empty((len(x), shape.groups * shape.widths[-1]))
    kernels(x).run_network(shape, x, packed, out)
    return out


@dataclass(frozen=True)
class AutoEncoder:
    """A user's module takes the place of the plan's front and encoder, or of its decoder and curves."""

    plan: Plan
    encoder: torch.nn.Module | None = None
    decoder: torch.nn.Module | None = None
    run: Callable[[Plan, Parameters, str, torch.Tensor], torch.Tensor] = run_network

    def encode(self, parameters: Parameters, x: torch.Tensor) -> torch.Tensor:
        if self.encoder is not None:
            return self.encoder(x)
        return self._through(("front", "encoder"), parameters, x)

    def decode(self, parameters: Parameters, code: torch.Tensor, normalised: torch.Tensor) -> torch.Tensor:
        """The channels, from whichever form of the code the plan decodes."""
        if self.decoder is not None:
            return self.decoder(normalised)
        if not self.plan.decodes_raw_code:
            code = normalised * parameters["gain"] + parameters["shift"]
        return self._through(("decoder", "curves"), parameters, code)

    def _through(self, names: tuple[str, ...], parameters: Parameters, x: torch.Tensor) -> torch.Tensor:
        for name in names:
            if getattr(self.plan, name):
                x = self.run(self.plan, parameters, name, x)
        return x
