"""The ops in plain PyTorch: the oracle that the kernels are checked against, and the benchmarks' baseline."""

from collections.abc import Callable, Sequence

import torch

from .fastica import gaussian_mean


def resample_marginals(z: torch.Tensor, replacement: bool = True) -> torch.Tensor:
    """The same distribution as the op, from other random numbers."""
    if replacement:
        return z.gather(-2, torch.randint(z.shape[-2], z.shape, device=z.device))
    return z.gather(-2, torch.rand(z.shape, device=z.device).argsort(-2))


def channel_mlp(
    x: torch.Tensor,
    weights: Sequence[torch.Tensor],
    biases: Sequence[torch.Tensor],
    activation: Callable[[torch.Tensor], torch.Tensor] = torch.relu,
) -> torch.Tensor:
    hidden = x.mT.unsqueeze(-1)
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        hidden = (activation(hidden) if layer else hidden) @ weight + bias.unsqueeze(-2)
    return hidden.squeeze(-1).mT


def fastica_step(
    x: torch.Tensor, w: torch.Tensor, fun: str = "logcosh", alpha: float = 1.0, gaussian: float | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """`gaussian` is `gaussian_mean(fun, alpha)`, for callers that compile this: it cannot be traced."""
    y = x @ w.mT
    if fun == "logcosh":
        slope = torch.tanh(alpha * y)
        value = y.abs() - torch.log1p(slope.abs()) / alpha
        curvature = alpha * (1 - slope * slope)
    elif fun == "exp":
        bell = torch.exp(-y * y / 2)
        value, slope, curvature = -bell, y * bell, (1 - y * y) * bell
    else:
        value, slope, curvature = y**4 / 4, y**3, 3 * y * y
    update = slope.mT @ x / x.shape[-2] - curvature.mean(-2).unsqueeze(-1) * w
    return update, (value.mean(-2) - (gaussian or gaussian_mean(fun, alpha))) ** 2
