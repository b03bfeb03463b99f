"""What a row of the suite consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from anica_ext.metrics import max_correlation

Work = Callable[[], Any]
OURS = "anica_ext"
SCORED_ROWS = 200_000


@dataclass
class Contest:
    """Each contender prepares and returns its work, or raises ImportError if it is not installed."""

    contenders: dict[str, Callable[[], Work]]
    # Takes a contender's name and first result. Raises AssertionError if it is wrong; may return a score.
    check: Callable[[str, Any], float | None]
    # What one call must do at the least, to set beside the machine's limits.
    flops: float = 0
    bytes: float = 0
    # Times are reported for each of this many repeats within a call.
    repeats: dict[str, int] = field(default_factory=dict)
    threads: dict[str, int] = field(default_factory=dict)
    # Whether the work runs in another process, and returns that one's peak memory.
    returns_peak: bool = False


@dataclass(frozen=True)
class Case:
    kernel: str
    shape: str
    size: str  # "tiny", "usual" or "large"
    prepare: Callable[[torch.device], Contest]
    devices: tuple[str, ...] = ("cpu", "cuda")


def scored(sources: Any, estimates: Any, least: float = 0.99) -> float:
    rho = max_correlation(sources[-SCORED_ROWS:], estimates[-SCORED_ROWS:])
    if not rho > least:
        raise AssertionError(f"The result is wrong: it scores only {rho:.4f}.")
    return rho


def assert_agrees(results: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """Each result is close to the expected one, relative to that one's size. NaN fails."""
    for result, exact in zip(results, expected, strict=True):
        error = (torch.as_tensor(result).to(exact) - exact).norm() / exact.norm().clamp(min=1e-3)
        if not error < tolerance:
            raise AssertionError(f"The result is wrong: its relative error is {float(error):.1e}.")
