"""The engine's networks in plain PyTorch, as functions of a dictionary of parameters."""

from collections.abc import Callable, Mapping

import torch

from ...ops.reference import channel_mlp
from .plan import NetworkShape, Plan

# "encoder.weight0" is [group, input, output]; there are also ".bias0", ".skip", and "gain" and "shift".
Parameters = Mapping[str, torch.Tensor]

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "squareplus": lambda x: (x + torch.sqrt(x * x + 1)) / 2,
    "tanh": torch.tanh,
}


def run_network(plan: Plan, parameters: Parameters, name: str, x: torch.Tensor) -> torch.Tensor:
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


def encode(plan: Plan, parameters: Parameters, x: torch.Tensor) -> torch.Tensor:
    return run_network(
        plan, parameters, "encoder", run_network(plan, parameters, "front", x) if plan.front else x
    )


def decode(plan: Plan, parameters: Parameters, code: torch.Tensor, normalised: torch.Tensor) -> torch.Tensor:
    """The channels, from whichever form of the code the plan decodes."""
    rescaled = code if plan.decodes_raw_code else normalised * parameters["gain"] + parameters["shift"]
    decoded = run_network(plan, parameters, "decoder", rescaled)
    return run_network(plan, parameters, "curves", decoded) if plan.curves else decoded
