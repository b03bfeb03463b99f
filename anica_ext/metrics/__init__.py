"""Scores of a separation, with and without the true sources."""

from .correlation import max_correlation
from .independence import dependence
from .information import mutual_information, negentropy

__all__ = ["dependence", "max_correlation", "mutual_information", "negentropy"]
