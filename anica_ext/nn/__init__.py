"""Modules for users' own torch models."""

from .modules import IndependenceLoss, MarginalGenerator, PNLDecoder

__all__ = ["IndependenceLoss", "MarginalGenerator", "PNLDecoder"]
