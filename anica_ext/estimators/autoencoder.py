"""Non-linear ICA for mixtures with more channels than sources."""

from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import Interval

from ..devices import DeviceLike
from ..metrics import dependence
from ..training.engine.autoencoding import RECIPE, count_sources, width_for
from ..training.engine.networks import encode
from ..training.engine.population import Population, train_together
from ..training.engine.preparation import Preparation, linearising
from ..training.engine.recipe import MAX_WIDTH
from ..training.engine.starts import separating, start_from
from ..training.entropy import apply_curves
from ..training.fixed_point import quick_unmixing
from ..training.whitening import find_whitening
from .encoding import EncodingSeparator

# Smooth mixing suits the first, and mixing with kinks the second. Both are trained.
ACTIVATIONS = ("tanh", "relu")
_STEPS, _STEPS_PER_SAMPLE = 10_000, 10
_REPORTS = 20


class AutoencoderICA(EncodingSeparator):
    """Flattens the mixture with a small auto-encoder, then separates its code by linear ICA.

    Args:
        n_components: the number of sources. None finds it from the data.
        hidden: the encoder's width; the decoder is half as wide again. None follows the number of sources.
        n_steps: the training steps. None is 10,000, or fewer for under 1,000 samples.
        n_restarts: the models to train of each kind. The one that leaves the least dependence is kept.
        random_state, device: as for every estimator.

    Attributes:
        dependence_: `metrics.dependence` of the sources of the rows that the fit saw.
        n_iter_, converged_, history_: the steps run, whether the error had levelled off, and its logarithm
            in each twentieth of the run.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **EncodingSeparator._parameter_constraints,
        "hidden": [Interval(Integral, 1, MAX_WIDTH // 2, closed="both"), None],
        "n_steps": [Interval(Integral, 1, None, closed="left"), None],
        "n_restarts": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        hidden: int | None = None,
        n_steps: int | None = None,
        n_restarts: int = 1,
        random_state: Any = None,
        device: DeviceLike = None,
    ) -> None:
        self.n_components = n_components
        self.hidden = hidden
        self.n_steps = n_steps
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.device = device

    def _fit(self, x: torch.Tensor) -> None:
        rng = self._rng()
        sample = self._sample(x, rng)
        count = self._components_within(self._rank(sample, x), x.shape[1])
        curves = linearising(sample)
        linearised = apply_curves(curves, sample)
        axes = find_whitening(linearised)
        count = min(count, axes.rank if self.n_components else count_sources(linearised, axes))
        preparation = Preparation.whitened(curves, axes, count)
        inputs, targets = preparation.inputs(sample), preparation.targets(sample)

        self.n_iter_ = self.n_steps or min(_STEPS, _STEPS_PER_SAMPLE * len(sample))
        hidden = self.hidden or width_for(count)
        recipe = RECIPE.override(hidden=hidden, decoder_hidden=hidden * 3 // 2, decay_steps=self.n_iter_)
        strongest = inputs[:, :count]
        start = quick_unmixing(strongest, find_whitening(strongest), rng) @ np.eye(count, axes.rank)
        populations = []
        for activation in ACTIVATIONS:
            recipes = [
                recipe.override(activation=activation, decoder_activation=activation)
            ] * self.n_restarts
            populations.append(
                Population(inputs, count, recipes, rng.integers(2**63, size=len(recipes)), targets)
            )
            for member in range(len(recipes)):
                start_from(populations[-1], member, start)

        def separated(population: Population, member: int, own: np.random.Generator) -> tuple[Any, ...]:
            weights = population.parameters(member)
            code = encode(population.plan, weights, inputs).double().numpy(force=True)
            unmixing = separating(code, own)
            return dependence(code @ unmixing.T), weights, code, unmixing

        turns = np.diff(np.linspace(0, self.n_iter_, min(_REPORTS, self.n_iter_) + 1).astype(int))
        with ThreadPoolExecutor(min(len(populations), torch.get_num_threads())) as pool:
            losses = np.array([train_together(pool, populations, int(steps)) for steps in turns])
            members = [
                (k, m) for k, p in enumerate(populations) for m in np.flatnonzero(~p.diverged).tolist()
            ]
            if not members:
                raise ValueError("Training diverged. Look for extreme outliers in the data.")
            arguments = [
                (populations[k], m, own) for (k, m), own in zip(members, rng.spawn(len(members)), strict=True)
            ]
            results = list(pool.map(separated, *zip(*arguments, strict=True)))
        best = int(np.argmin([result[0] for result in results]))
        kind, member = members[best]
        self.dependence_, *model = results[best]
        self.history_ = losses[:, kind, member, 0]
        self.converged_ = bool(len(turns) > 1 and self.history_[-2] - self.history_[-1] < 0.25)
        self._keep(sample, preparation, populations[kind].recipes[member], *model)
