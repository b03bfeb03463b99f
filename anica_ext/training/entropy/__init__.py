"""Separation by least mutual information: monotone curves, kernel entropies and the search over both."""

from .curves import Curves, apply_curves, invert_curves
from .gaussian import joint_gaussian_curves
from .search import linear_ica

__all__ = ["Curves", "apply_curves", "invert_curves", "joint_gaussian_curves", "linear_ica"]
