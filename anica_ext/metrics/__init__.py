"""Scores of a separation, with and without the true sources."""

from .correlation import max_correlation

__all__ = ["max_correlation"]
