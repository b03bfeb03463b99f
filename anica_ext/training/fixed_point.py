"""FastICA's fixed-point iteration, over whitened data that is never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy.linalg.lapack import dgesdd

from ..ops.linear import Projector
from .whitening import Whitening

# Takes projections shaped [..., N] and returns G' of each and the mean of G'' along the last axis.
UserContrast = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# A long recording is first solved on a sixteenth of its rows, within these bounds. From a random start, the
# iteration finds its way only with a number of rows that grows as the square of the components.
_EXCERPT_SHARE, _EXCERPT_ROWS, _ROWS_PER_PAIR = 16, (8192, 65536), 10
_EXCERPT_ITERATIONS = 30
# Iterations without a new smallest change, after which steps are halved to break a cycle.
_PATIENCE = 12
# Above this change the iteration is still searching, and short steps would only slow it.
_SEARCHING = 0.5


@dataclass(frozen=True)
class WhiteData:
    """The rows of `((x - offset) * scale) @ whitener.T`, and the contrast to take of their projections."""

    x: torch.Tensor
    offset: np.ndarray
    scale: np.ndarray
    whitener: np.ndarray
    fun: str | UserContrast = "logcosh"
    alpha: float = 1.0

    @cached_property
    def _projector(self) -> Projector:
        return Projector(self.x, self.offset, self.scale)

    @cached_property
    def _stored(self) -> np.ndarray:
        return self._projector.project(self.whitener).numpy(force=True)

    def update(self, w: np.ndarray) -> np.ndarray:
        """mean(G'(y) z) - mean(G''(y)) w, for the projections y of each white row z."""
        if isinstance(self.fun, str):
            pulled, curvature, _ = self._projector.contrast_means(w @ self.whitener, self.fun, self.alpha)
            update = pulled @ self.whitener.T - curvature[:, None] * w
        else:
            slope, curvature = self.fun(w @ self._stored.T)
            update = np.asarray(slope) @ self._stored / len(self.x) - np.reshape(curvature, (-1, 1)) * w
        if not np.isfinite(update).all():
            raise ValueError("The contrast function gave NaN or infinity. Check `fun`, and whiten the data.")
        return update

    def contrast(self, w: np.ndarray) -> np.ndarray:
        """mean(G(y)) for each row of `w`."""
        assert isinstance(self.fun, str)
        return self._projector.contrast_means(w @ self.whitener, self.fun, self.alpha, with_values=True)[2]

    def stages(self) -> list["WhiteData"]:
        """What to converge on in turn: a view of every few rows if the recording is long, then all of it."""
        n_rows = min(max(len(self.x) // _EXCERPT_SHARE, _EXCERPT_ROWS[0]), _EXCERPT_ROWS[1])
        # Odd, since periodic sources often have even periods.
        stride = len(self.x) // max(n_rows, _ROWS_PER_PAIR * len(self.whitener) ** 2) | 1
        return [replace(self, x=self.x[::stride]), self] if stride > 1 else [self]


@dataclass
class Solution:
    """Orthonormal rows `w`, and each iteration's change: 1 - |cos| of the largest turn."""

    w: np.ndarray
    converged: bool = False
    changes: list[float] = field(default_factory=list)


def nearest_orthonormal(w: np.ndarray) -> np.ndarray:
    """(w w^T)^(-1/2) w, by a route that also survives a singular `w`."""
    # LAPACK directly: on a small matrix, NumPy's wrapper costs as much as the work.
    left, _, right, failed = dgesdd(w, full_matrices=False)
    if failed:
        raise np.linalg.LinAlgError("The decorrelation did not converge.")
    return left @ right


def _iterate(
    data: WhiteData,
    solution: Solution,
    constrain: Callable[[np.ndarray], np.ndarray],
    tol: float,
    max_iter: int,
) -> None:
    """Continues `solution` until it converges on `data` or has had `max_iter` iterations in all."""
    previous, smallest, stalled, step = 0.0, np.inf, 0, 1.0
    solution.converged = False
    while len(solution.changes) < max_iter and not solution.converged:
        w = solution.w
        moved = constrain(data.update(w))
        cosines = (moved * w).sum(axis=1)
        change = max(0.0, 1 - float(np.abs(cosines).min()))
        solution.changes.append(change)
        # Steps near a saddle point are small too, but there they grow.
        solution.converged = change < tol and (change <= previous or change < tol * 1e-4)
        stalled = 0 if change < 0.9 * smallest or change > _SEARCHING else stalled + 1
        previous, smallest = change, min(smallest, change)
        if stalled >= _PATIENCE:
            smallest, stalled, step = np.inf, 0, max(step / 2, 0.25)
        if step < 1:
            moved = constrain(w + step * (moved * np.copysign(1, cosines)[:, None] - w))
        solution.w = moved


def _converge(
    stages: Sequence[WhiteData],
    solution: Solution,
    constrain: Callable[[np.ndarray], np.ndarray],
    tol: float,
    max_iter: int,
) -> Solution:
    for excerpt in stages[:-1]:
        # An excerpt's own error is about this, so there is no point in going finer.
        enough = len(excerpt.whitener) / len(excerpt.x)
        _iterate(excerpt, solution, constrain, enough, min(max_iter // 2, _EXCERPT_ITERATIONS))
    _iterate(stages[-1], solution, constrain, tol, max_iter)
    return solution


def solve_parallel(data: WhiteData, start: np.ndarray, tol: float = 1e-4, max_iter: int = 200) -> Solution:
    """All components at once, from the square matrix `start`."""
    return _converge(data.stages(), Solution(nearest_orthonormal(start)), nearest_orthonormal, tol, max_iter)


def solve_deflation(data: WhiteData, start: np.ndarray, tol: float = 1e-4, max_iter: int = 200) -> Solution:
    """One component after another. The changes are those of the component that took longest."""
    stages = data.stages()
    units: list[Solution] = []
    free = np.eye(len(start))  # orthonormal rows that span what the components so far have left

    def constrain(w: np.ndarray) -> np.ndarray:
        return nearest_orthonormal(w @ free.T) @ free

    for row in start:
        units.append(_converge(stages, Solution(constrain(row[None])), constrain, tol, max_iter))
        free = np.linalg.svd(units[-1].w @ free.T)[2][1:] @ free
    longest = max((unit.changes for unit in units), key=len)
    return Solution(np.vstack([unit.w for unit in units]), all(unit.converged for unit in units), longest)


def quick_unmixing(x: torch.Tensor, white: Whitening, rng: np.random.Generator) -> np.ndarray:
    """FastICA's matrix [rank, channel] for `x`, roughly: a start for methods that go on from it."""
    data = WhiteData(x, white.mean, white.inverse_spread, white.whitener * white.spread)
    return solve_parallel(data, rng.normal(size=(white.rank,) * 2), tol=1e-3, max_iter=50).w @ white.whitener
