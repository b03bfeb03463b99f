"""resample_marginals: samples of the product of a batch's marginal distributions."""

from typing import Any

import torch

from .native import kernels
from .registry import LIBRARY, as_problems, check_data, register


def resample_marginals(z: torch.Tensor, replacement: bool = True) -> torch.Tensor:
    """Draws each column of `z[..., N, C]` again from its own values, independently of the other columns.

    Without replacement, each column is permuted. Differentiable, and follows `torch.manual_seed`.
    """
    check_data(z, "z")
    # The op itself is pure. A seed tensor is what lets compiled and captured graphs draw afresh.
    seed = torch.randint(2**63 - 1, (), device=z.device)
    return _gather(z, seed, replacement)


def _allocate(z: torch.Tensor, seed: torch.Tensor, replacement: bool = True) -> torch.Tensor:
    check_data(z, "z")
    if seed.dtype != torch.int64 or seed.ndim or seed.device != z.device:
        raise ValueError(f"seed must be an int64 scalar on {z.device}.")
    return z.new_empty(z.shape)


def _run(
    z: torch.Tensor, seed: torch.Tensor, replacement: bool = True, scatter: bool = False
) -> torch.Tensor:
    out = _allocate(z, seed)
    if out.numel():
        kernels(z).resample(
            as_problems(z), seed, replacement, scatter, as_problems(out.zero_() if scatter else out)
        )
    return out


def _run_scatter(grad: torch.Tensor, seed: torch.Tensor, replacement: bool = True) -> torch.Tensor:
    return _run(grad, seed, replacement, scatter=True)


_ARGUMENTS = "(Tensor z, Tensor seed, bool replacement=True) -> Tensor"
_gather = register("resample_marginals" + _ARGUMENTS, _run, _allocate)
_scatter = register("resample_marginals_backward" + _ARGUMENTS, _run_scatter, _allocate)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.replacement = inputs[2]


def _register_adjoint(op: Any, adjoint: Any) -> None:
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return adjoint(grad, *ctx.saved_tensors, ctx.replacement), None, None

    torch.library.register_autograd(op, backward, setup_context=_remember, lib=LIBRARY)


_register_adjoint(_gather, _scatter)
_register_adjoint(_scatter, _gather)
