"""The search for the least mutual information: several starts on few samples, then the best on all."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
from scipy.stats import ortho_group
from threadpoolctl import threadpool_limits

from .basis import CurveBasis
from .objective import CurvedObjective, LinearObjective, Solution, entropies

SEARCH_SAMPLES = 4096
SEARCH_BANDWIDTH = 0.3
SEARCH_ROUNDS = 3
SEARCH_TOLERANCE = 2e-4
BANDWIDTHS = (0.2, 0.12)
TOLERANCE = 2e-5
REFINE_ROUNDS = 6
SEARCH_PULL = 0.01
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
        unmixings = _unmixings(basis.linearised(gaussian), rng)
        yield Solution(next(unmixings), gaussian)
        yield Solution(linear.unmixing, np.zeros(basis.shape))
        yield from (Solution(unmixing, gaussian) for unmixing in unmixings)

    best = _best_start(CurvedObjective(basis.straightened(SEARCH_PULL), SEARCH_SAMPLES), islice(starts(), n_starts))
    return _refined(CurvedObjective(basis), best)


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
    for bandwidth in BANDWIDTHS:
        solution = objective.minimise(solution, bandwidth, REFINE_ROUNDS, TOLERANCE)
    return solution
