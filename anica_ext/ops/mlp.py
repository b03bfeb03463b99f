"""channel_mlp: one small multi-layer perceptron a channel."""

from collections.abc import Sequence
from typing import Any

import torch

from .native import kernels
from .registry import (
    LIBRARY,
    as_problems,
    broadcast_problems,
    check_companion,
    check_data,
    check_shape,
    register,
)

Tensors = Sequence[torch.Tensor]


def channel_mlp(x: torch.Tensor, weights: Tensors, biases: Tensors) -> torch.Tensor:
    """Passes each channel of `x[..., N, C]` through its own network, with ReLU between the layers.

    `weights[l]` is `[..., C, in, out]` and `biases[l]` is `[..., C, out]`. The first layer has one input and
    the last one output. Leading dimensions broadcast. Differentiable once.
    """
    x, *rest = broadcast_problems((x, 2), *[(w, 3) for w in weights], *[(b, 2) for b in biases])
    return _forward(x, rest[: len(weights)], rest[len(weights) :])


def _check(x: torch.Tensor, weights: Tensors, biases: Tensors) -> list[int]:
    """The width of each layer, from the input's 1 to the output's."""
    check_data(x, "x")
    if not weights or len(weights) != len(biases):
        raise ValueError(f"Each layer needs a weight and a bias; got {len(weights)} and {len(biases)}.")
    channels = (*x.shape[:-2], x.shape[-1])
    widths = [1]
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        width = weight.shape[-1] if weight.ndim and layer + 1 < len(weights) else 1
        check_companion(weight, f"weights[{layer}]", x)
        check_companion(bias, f"biases[{layer}]", x)
        check_shape(weight, f"weights[{layer}]", (*channels, widths[-1], width))
        check_shape(bias, f"biases[{layer}]", (*channels, width))
        widths.append(width)
    return widths


def _packed(weights: Tensors, biases: Tensors) -> torch.Tensor:
    """[..., C, parameter]: each layer's weights, then its bias."""
    return torch.cat([part for w, b in zip(weights, biases, strict=True) for part in (w.flatten(-2), b)], -1)


def _allocate(x: torch.Tensor, weights: Tensors, biases: Tensors) -> torch.Tensor:
    _check(x, weights, biases)
    return x.new_empty(x.shape)


def _launch(
    x: torch.Tensor, weights: Tensors, biases: Tensors, grad: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output, or with `grad` the gradients of x and of the packed parameters."""
    widths = _check(x, weights, biases)
    out, parameters = x.new_empty(x.shape), _packed(weights, biases).contiguous()
    gradient = parameters if grad is None else torch.zeros_like(parameters)
    if x.numel():
        backward = (None, None) if grad is None else (as_problems(grad), as_problems(gradient))
        kernels(x).channel_mlp(as_problems(x), widths, as_problems(parameters), as_problems(out), *backward)
    return out, gradient


def _run(x: torch.Tensor, weights: Tensors, biases: Tensors) -> torch.Tensor:
    return _launch(x, weights, biases)[0]


def _allocate_backward(
    x: torch.Tensor, weights: Tensors, biases: Tensors, grad: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    return _allocate(x, weights, biases), _packed(weights, biases).contiguous()


_forward = register("channel_mlp(Tensor x, Tensor[] weights, Tensor[] biases) -> Tensor", _run, _allocate)
_backward = register(
    "channel_mlp_backward(Tensor x, Tensor[] weights, Tensor[] biases, Tensor grad) -> (Tensor, Tensor)",
    _launch,
    _allocate_backward,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, weights, biases = inputs
    ctx.save_for_backward(x, *weights, *biases)


@torch.autograd.function.once_differentiable
def _differentiate(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, Tensors, Tensors]:
    x, *rest = ctx.saved_tensors
    weights, biases = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    x_grad, packed = _backward(x, weights, biases, grad)
    parts = packed.split([size for w in weights for size in (w.shape[-2] * w.shape[-1], w.shape[-1])], -1)
    return (
        x_grad,
        [part.view(w.shape) for part, w in zip(parts[::2], weights, strict=True)],
        list(parts[1::2]),
    )


torch.library.register_autograd("anica::channel_mlp", _differentiate, setup_context=_remember, lib=LIBRARY)
