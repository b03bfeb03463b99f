"""The search for the least mutual information: several starts on few samples, then the best on all."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, count, islice

import numpy as np
from scipy.stats import ortho_group
from threadpoolctl import threadpool_limits

from .basis import CurveBasis
from .gaussian import joint_gaussian_slopes
from .objective import CurvedObjective, LinearObjective, Solution, entropies

SEARCH_SAMPLES = 4096
SEARCH_BANDWIDTH = 0.3
SEARCH_ROUNDS = 3
SEARCH_TOLERANCE = 2e-4
BANDWIDTH = 0.2
TOLERANCE = 2e-5
REFINE_ROUNDS = 12
# The search holds the curves back, so that they settle near lines where the data leave them free. The
# refinement lets go, because an ill-conditioned matrix magnifies any bias in them.
SEARCH_PULL = 0.01
REFINE_PENALTY = 0.2
STIFF_PENALTY = 300
# The search ends once this many starts have come within this many nats of the best.
AGREEING_STARTS = 3
AGREEMENT = 0.01
# A pair of outputs is turned if that lowers their entropies by this many nats.
TURN_GAIN = 0.02
TURN_SAMPLES = 2048
_ANGLES = np.arange(8) * np.pi / 8
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def linear_ica(x: np.ndarray, rng: np.random.Generator, n_starts: int = 6) -> np.ndarray:
    """The square matrix W for which `(x - x.mean(0)) @ W.T` are the most independent unit-variance signals.

    `x` is (n_samples, n_channels) and of full rank. All of it is used, so pass a bounded sample.
    """
    channels = rng.permutation(np.asarray(x, dtype=np.float64))
    channels -= channels.mean(axis=0)
    with threadpool_limits(1, user_api="blas"):
        unmixing = solve_linear(channels, rng, n_starts).unmixing
    return unmixing / (channels @ unmixing.T).std(axis=0)[:, None]


def solve_linear(channels: np.ndarray, rng: np.random.Generator, n_starts: int) -> Solution:
    """Linear ICA of centred `channels`, whose rows are in random order."""
    starts = (Solution(unmixing) for unmixing in _unmixings(channels, rng))
    best = _best_start(LinearObjective(channels[:SEARCH_SAMPLES]), islice(starts, n_starts))
    return _refined(LinearObjective(channels), best)


def solve_curved(
    basis: CurveBasis, gaussian: np.ndarray, linear: Solution, rng: np.random.Generator, n_starts: int
) -> Solution:
    """Curves and matrix together, from the joint-Gaussian log slopes and from the `linear` solution."""

    def starts() -> Iterator[Solution]:
        # Supple curves can close the gap between the levels of a discrete source, and so lose that source.
        stiff = joint_gaussian_slopes(basis.reweighted(STIFF_PENALTY))
        kinds = [(curves, _unmixings(basis.linearised(curves), rng)) for curves in (gaussian, stiff)]
        for turn in count():
            yield from (Solution(next(unmixings), curves) for curves, unmixings in kinds)
            if turn == 0:
                yield Solution(linear.unmixing, np.zeros(basis.shape))

    best = _best_start(CurvedObjective(basis.reweighted(1, SEARCH_PULL), SEARCH_SAMPLES), islice(starts(), n_starts))
    return _refined(CurvedObjective(basis.reweighted(REFINE_PENALTY)), best)


def _unmixings(channels: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """FastICA's answer, then random ones without end. Each whitens the channels."""
    from sklearn.decomposition import FastICA
    w, v = np.linalg.eigh(np.atleast_2d(np.cov(channels.T)))
    whitening = (v / np.sqrt(w)).T
    yield FastICA(whiten=False, random_state=0, max_iter=50, tol=1e-3).fit(channels[:SEARCH_SAMPLES] @ whitening.T).components_ @ whitening
    while True:
        yield ortho_group.rvs(len(whitening), random_state=rng) @ whitening


def _best_start(objective: LinearObjective, starts: Iterable[Solution]) -> Solution:
    found: list[Solution] = []
    for start in starts:
        for _ in range(3):
            solution = objective.minimise(start, SEARCH_BANDWIDTH, SEARCH_ROUNDS, SEARCH_TOLERANCE)
            turn = _untangling(objective.outputs(solution)[:, :TURN_SAMPLES])
            if turn is None:
                break
            start = replace(solution, unmixing=turn @ solution.unmixing)
        found = sorted([*found, solution], key=lambda candidate: candidate.loss)
        if sum(other.loss < found[0].loss + AGREEMENT for other in found) >= AGREEING_STARTS:
            break
    return found[0]


def _untangling(outputs: np.ndarray) -> np.ndarray | None:
    """A matrix that turns pairs of outputs out of a local minimum, or None if no pair gains.

    Two multimodal sources have one at 45 degrees, which descent does not leave.
    """
    turn = np.diag(1 / outputs.std(axis=1))
    outputs, turned = turn @ outputs, False
    for pair in map(list, combinations(range(len(outputs)), 2)):
        by_angle = entropies(_DIRECTIONS @ outputs[pair], SEARCH_BANDWIDTH).reshape(2, -1).sum(axis=0)
        best = by_angle.argmin()
        if by_angle[best] < by_angle[0] - TURN_GAIN:
            rotation = _DIRECTIONS[best :: len(by_angle)]
            outputs[pair], turn[pair], turned = rotation @ outputs[pair], rotation @ turn[pair], True
    return turn if turned else None


def _refined(objective: LinearObjective, solution: Solution) -> Solution:
    return objective.minimise(solution, BANDWIDTH, REFINE_ROUNDS, TOLERANCE)
