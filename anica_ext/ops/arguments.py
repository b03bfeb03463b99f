"""What the ops do to their arguments in Python. The bindings check the rest."""

import torch


def check_tensor(value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"Expected a tensor, not {type(value).__name__}.")


def broadcast_problems(tensors: list[torch.Tensor], own_dimensions: list[int]) -> list[torch.Tensor]:
    """Gives tensors one leading batch shape, before the dimensions that are each one's own."""
    has_batch = False
    for tensor, own in zip(tensors, own_dimensions, strict=True):
        check_tensor(tensor)
        if tensor.ndim != own:
            if tensor.ndim < own:
                raise ValueError(f"Expected at least {own} dimensions, not the shape {list(tensor.shape)}.")
            has_batch = True
    if not has_batch:
        return tensors
    batches = [tensor.shape[:-own] for tensor, own in zip(tensors, own_dimensions, strict=True)]
    if all(batch == batches[0] for batch in batches):
        return tensors
    batch = torch.broadcast_shapes(*batches)
    return [t.expand(*batch, *t.shape[-own:]) for t, own in zip(tensors, own_dimensions, strict=True)]
