"""channel_mlp: one small multi-layer perceptron a channel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from . import reference
from .arguments import broadcast_problems
from .native import kernels
from .registry import LIBRARY, is_plain, is_transformed, register

Tensors = Sequence[torch.Tensor]


def channel_mlp(x: torch.Tensor, weights: Tensors, biases: Tensors) -> torch.Tensor:
    """Passes each channel of `x[..., N, C]` through its own network, with ReLU between the layers.

    `weights[l]` is `[..., C, in, out]` and `biases[l]` is `[..., C, out]`. The first layer has one input and
    the last one output. Leading dimensions broadcast. Differentiable once.
    """
    depth = len(weights)
    tensors = broadcast_problems([x, *weights, *biases], [2, *[3] * depth, *[2] * len(biases)])
    if not is_plain(*tensors):
        return (reference.channel_mlp if is_transformed() else _forward)(*_grouped(tensors, depth))
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _PlainCall.apply(depth, *tensors)
    return _run(*_grouped(tensors, depth))


def _grouped(tensors: Tensors, depth: int) -> tuple[torch.Tensor, Tensors, Tensors]:
    return tensors[0], tensors[1 : 1 + depth], tensors[1 + depth :]


def _run(x: torch.Tensor, weights: Tensors, biases: Tensors) -> torch.Tensor:
    return kernels(x).channel_mlp(x, weights, biases)


def _run_backward(x: torch.Tensor, weights: Tensors, biases: Tensors, grad: torch.Tensor) -> Tensors:
    return kernels(x).channel_mlp_backward(x, weights, biases, grad)


_forward = register(
    "channel_mlp(Tensor x, Tensor[] weights, Tensor[] biases) -> Tensor",
    _run,
    lambda x, *_: x.new_empty(x.shape),
)
_backward = register(
    "channel_mlp_backward(Tensor x, Tensor[] weights, Tensor[] biases, Tensor grad) -> Tensor[]",
    _run_backward,
    lambda x, weights, biases, _: [tensor.new_empty(tensor.shape) for tensor in (x, *weights, *biases)],
)


def _remember(ctx: Any, inputs: tuple[torch.Tensor, Tensors, Tensors], output: torch.Tensor) -> None:
    x, weights, biases = inputs
    ctx.save_for_backward(x, *weights, *biases)


def _gradients(ctx: Any, grad: torch.Tensor) -> Tensors:
    """Those of x, the weights and the biases, in one list."""
    saved = ctx.saved_tensors
    return (_run_backward if is_plain(grad, *saved) else _backward)(*_grouped(saved, len(saved) // 2), grad)


@once_differentiable
def _differentiate(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, Tensors, Tensors]:
    gradients = _gradients(ctx, grad)
    return _grouped(gradients, len(gradients) // 2)


torch.library.register_autograd(_forward, _differentiate, setup_context=_remember, lib=LIBRARY)


class _PlainCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, depth: int, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return _run(*_grouped(tensors, depth))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *_gradients(ctx, grad)
