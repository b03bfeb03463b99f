"""Fused kernels as torch ops, registered under `torch.ops.anica`."""

from .fastica import fastica_step
from .mlp import channel_mlp
from .resample import resample_marginals

__all__ = ["channel_mlp", "fastica_step", "resample_marginals"]
