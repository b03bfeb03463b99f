"""What the ops share: their registration with torch, and their argument checks."""

import math
from collections.abc import Callable
from typing import Any

import torch

LIBRARY = torch.library.Library("anica", "DEF")


def register(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """Defines `torch.ops.anica.<name>`. `fake` checks the arguments and allocates the results."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, run, key)
    torch.library.register_fake(f"anica::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.anica, name).default


def check_data(x: torch.Tensor, name: str) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}.")
    if x.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"{name} must be float32 or float64, not {x.dtype}.")
    if x.ndim < 2:
        raise ValueError(f"{name} must be shaped [..., samples, channels], not {list(x.shape)}.")


def check_companion(tensor: torch.Tensor, name: str, x: torch.Tensor) -> None:
    if tensor.dtype != x.dtype:
        raise TypeError(f"{name} is {tensor.dtype}, but the data is {x.dtype}.")
    if tensor.device != x.device:
        raise ValueError(f"{name} is on {tensor.device}, but the data is on {x.device}.")


def check_shape(tensor: torch.Tensor, name: str, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must be shaped {list(shape)}, not {list(tensor.shape)}.")


def as_problems(tensor: torch.Tensor) -> torch.Tensor:
    """[..., rows, columns] as [problems, rows, columns], without a copy where the strides allow."""
    if tensor.ndim == 3:
        return tensor
    return tensor.reshape(math.prod(tensor.shape[:-2]), *tensor.shape[-2:])


def broadcast_problems(*tensors: tuple[torch.Tensor, int]) -> list[torch.Tensor]:
    """Gives tensors one leading batch shape. Each comes with the number of dimensions that are its own."""
    for tensor, own in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"Expected a tensor, not {type(tensor).__name__}.")
        if tensor.ndim < own:
            raise ValueError(f"Expected at least {own} dimensions, not the shape {list(tensor.shape)}.")
    batches = [tensor.shape[:-own] for tensor, own in tensors]
    if all(batch == batches[0] for batch in batches):
        return [tensor for tensor, _ in tensors]
    batch = torch.broadcast_shapes(*batches)
    return [tensor.expand(*batch, *tensor.shape[-own:]) for tensor, own in tensors]
