"""The two ways to a kernel: through torch's dispatcher, and round it."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import _profiler_enabled, forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_leaves

LIBRARY = torch.library.Library("anica", "DEF")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def register(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any], has_gradient: bool = True
) -> Any:
    """Defines `torch.ops.anica.<name>`. `fake` allocates the results; the bindings check the arguments."""

    def fake_on_one_device(*arguments: Any) -> Any:
        # A single meta tensor among real ones also leads here, and no kernel would fill the results.
        devices = {str(value.device) for value in tree_leaves(arguments) if isinstance(value, torch.Tensor)}
        if len(devices) > 1:
            raise ValueError(f"The tensors must be on one device, not on {' and '.join(sorted(devices))}.")
        return fake(*arguments)

    def run_unless_dual(*arguments: Any) -> Any:
        # Torch would drop the tangents without a word.
        if has_gradient and forward_ad._current_level >= 0:
            raise NotImplementedError(
                f"anica::{name} has no forward-mode gradient. Call the function in anica_ext.ops, "
                "inside the transform."
            )
        return run(*arguments)

    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, run_unless_dual, key)
    torch.library.register_fake(f"anica::{name}", fake_on_one_device, lib=LIBRARY)
    return getattr(torch.ops.anica, name).default


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work. Registered ops cannot follow those."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain(*tensors: torch.Tensor) -> bool:
    """Whether an op may go straight to its kernel: the tensors are ordinary, and nothing watches the call.

    The way through torch's dispatcher, to a kernel registered from Python, costs ten small ops.
    """
    if (
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or is_transformed()
        or _is_tracing()
        or _profiler_enabled()
    ):
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or not _has_storage(tensor):
            return False
        if not (tensor.is_cpu or tensor.is_cuda) or tensor.is_neg():
            return False
    return True
