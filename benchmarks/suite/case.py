"""What a row of the suite consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Work = Callable[[], Any]
OURS = "anica_ext"


@dataclass
class Contest:
    """Each contender prepares and returns its work, or raises ImportError if it is not installed."""

    contenders: dict[str, Callable[[], Work]]
    # Takes a contender's name and first result. Raises if that is wrong, and may return a score to show.
    check: Callable[[str, Any], float | None]
    # What one call must do at the least, to set beside the machine's limits.
    flops: float = 0
    bytes: float = 0
    # Times are reported for each of this many repeats within a call.
    repeats: dict[str, int] = field(default_factory=dict)
    threads: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    kernel: str
    shape: str
    size: str  # "tiny", "usual" or "large"
    prepare: Callable[[torch.device], Contest]
    devices: tuple[str, ...] = ("cpu", "cuda")


def assert_agrees(results: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """Each result is close to the expected one, relative to that one's size. NaN fails."""
    for result, exact in zip(results, expected, strict=True):
        error = (torch.as_tensor(result).to(exact) - exact).norm() / exact.norm().clamp(min=1e-3)
        if not error < tolerance:
            raise AssertionError(f"The result is wrong: its relative error is {float(error):.1e}.")
