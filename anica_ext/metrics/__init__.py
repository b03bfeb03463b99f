"""Scores of a separation, with and without the true sources."""

from .adversarial import adversarial_dependence
from .correlation import max_correlation
from .independence import dependence
from .information import mutual_information, negentropy

__all__ = ["adversarial_dependence", "dependence", "max_correlation", "mutual_information", "negentropy"]
