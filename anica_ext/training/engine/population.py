"""Many independent models, trained by the native engine: one a thread, or one a GPU thread block."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from ...ops.native import kernels
from .recipe import Recipe

# Short enough for a progress bar and Ctrl-C, long enough to hide the cost of a launch.
_LAUNCH_SECONDS = 0.1
_WEIGHTS, _MOMENTUM, _MEAN_SQUARE, _AVERAGE = range(4)
_SCALED_LIKE = {"front": "encoder", "curves": "decoder"}
MAX_PARAMETERS = 2**28  # over all members


class Draws(NamedTuple):
    """One step's random numbers. The first dimension is the round: the model's, then the discriminator's."""

    rows: torch.Tensor  # [round, sample]: the batch
    sources: torch.Tensor  # [round, sample, component]: the resampling
    noise: torch.Tensor  # [round, sample, component]: the generator's input
    blend: torch.Tensor  # [round, sample]: WGAN-GP's interpolation


class Population:
    """Members share `inputs`, and the plan of their recipes. Each has its own seed and values.

    A member's course depends only on those: not on the others, the thread count, or how its steps
    are split between calls. `targets` is what the decoder should give, if that is not the inputs.
    """

    def __init__(
        self,
        inputs: torch.Tensor,
        n_components: int,
        recipes: Sequence[Recipe],
        seeds: Sequence[int] | np.ndarray,
        targets: torch.Tensor | None = None,
    ) -> None:
        self.inputs = inputs.contiguous()
        self.targets = self.inputs if targets is None else targets.contiguous()
        self.recipes, self.seeds = list(recipes), [int(seed) for seed in seeds]
        plans = {recipe.plan(inputs.shape[1], n_components, self.targets.shape[1]) for recipe in recipes}
        if len(plans) != 1 or len(recipes) != len(seeds):
            raise ValueError("A population needs one seed for each recipe, and recipes that share one plan.")
        self.plan = plans.pop()
        self._engine = kernels(inputs).Engine(self.plan)
        if len(self) * self._engine.size > MAX_PARAMETERS:
            raise ValueError(
                f"{len(self)} models of {self._engine.size} parameters are past the limit of "
                f"{MAX_PARAMETERS} in all. Use narrower networks or fewer restarts."
            )
        self._views = self._engine.parameter_views()
        self._state = torch.zeros(len(self), 4, self._engine.size, dtype=inputs.dtype)
        self._state[:, _MEAN_SQUARE] = self.plan.optimizer == "rmsprop"
        for member in range(len(self)):
            self.assign(member, self._first_weights(member))
        self._state = self._state.to(inputs.device)
        self._diverged_at = inputs.new_full((len(self),), -1, dtype=torch.int64)
        self._steps_per_launch = 1
        self.step = 0

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def diverged(self) -> np.ndarray:
        """Whether each member has met a loss or a weight that is not finite. Such a member stops."""
        return ((self._diverged_at >= 0) | ~self._state[:, _WEIGHTS].isfinite().all(1)).numpy(force=True)

    def _row(self, member: int, row: int) -> dict[str, torch.Tensor]:
        values = self._state[member, row]
        return {
            name: values.as_strided(shape, strides, values.storage_offset() + offset)
            for name, (shape, strides, offset) in self._views.items()
        }

    def parameters(self, member: int) -> dict[str, torch.Tensor]:
        """A copy of a member's model: its running average if its recipe keeps one."""
        views = self._row(member, _AVERAGE if self.recipes[member].averaging else _WEIGHTS)
        return {name: view.clone(memory_format=torch.contiguous_format) for name, view in views.items()}

    def assign(self, member: int, parameters: dict[str, np.ndarray] | dict[str, torch.Tensor]) -> None:
        """Replaces some of a member's weights, and their averages."""
        for row in (_WEIGHTS, _AVERAGE):
            views = self._row(member, row)
            for name, value in parameters.items():
                views[name].copy_(torch.as_tensor(value))

    def _first_weights(self, member: int) -> dict[str, torch.Tensor]:
        recipe, rng = self.recipes[member], np.random.default_rng(self.seeds[member])
        weights = {"gain": torch.tensor(recipe.gain, dtype=torch.float64)}
        for name, (shape, _, _) in self._views.items():
            part, _, kind = name.partition(".")
            if kind.startswith("weight"):
                scale = getattr(recipe, f"{_SCALED_LIKE.get(part, part)}_scale")
                fan = max(shape[1:]) if part in ("front", "curves", "generator") else shape[1]
                within_two_deviations = torch.from_numpy(rng.uniform(0.02275, 0.97725, shape))
                weights[name] = torch.special.ndtri(within_two_deviations) * (scale * fan**-0.5)
        return weights

    def train(self, n_steps: int, advance: Callable[[int], object] | None = None) -> np.ndarray:
        """Runs every member for `n_steps`, and calls `advance` with the number of steps after each launch.

        Returns each member's mean reconstruction loss and mean discriminator loss, NaN if it has diverged.
        """
        names = kernels(self.inputs).SETTINGS
        settings = self.inputs.new_tensor(
            [[recipe.setting(name) for name in names] for recipe in self.recipes]
        )
        seeds = self._diverged_at.new_tensor(self.seeds)
        losses = self.inputs.new_zeros((len(self), 2), dtype=torch.float64)
        end = self.step + n_steps
        while self.step < end:
            steps, started = min(self._steps_per_launch, end - self.step), time.perf_counter()
            arrays = self.inputs, self.targets, seeds, settings, self._state, losses, self._diverged_at
            self._engine.train(*arrays, self.step, steps)
            self.step += steps
            # Reading the flags also waits for a GPU, so that launches do not queue up.
            if bool((self._diverged_at >= 0).all()):
                self.step = end
            affordable = steps * _LAUNCH_SECONDS / (time.perf_counter() - started)
            self._steps_per_launch = max(1, int(min(affordable, 16 * self._steps_per_launch)))
            if advance:
                advance(steps)
        return np.where(self.diverged[:, None], np.nan, losses.numpy(force=True) / max(n_steps, 1))

    def keep(self, members: Sequence[int]) -> None:
        """Continues with only these members, in this order."""
        members = [int(member) for member in members]
        self.recipes, self.seeds = [self.recipes[m] for m in members], [self.seeds[m] for m in members]
        self._state, self._diverged_at = self._state[members], self._diverged_at[members]

    def checkpoint(self) -> dict[str, torch.Tensor]:
        """Everything that training has changed, on the CPU."""
        tensors = {"state": self._state, "diverged_at": self._diverged_at, "step": torch.tensor(self.step)}
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

    def restore(self, checkpoint: dict[str, torch.Tensor]) -> None:
        """Continues from the checkpoint of a population that was built with the same arguments."""
        if checkpoint["state"].shape != self._state.shape:
            raise ValueError("The checkpoint is from a population of another size or shape.")
        self._state.copy_(checkpoint["state"])
        self._diverged_at.copy_(checkpoint["diverged_at"])
        self.step = int(checkpoint["step"])

    def draws(self, member: int, step: int) -> Draws:
        """The random numbers that the engine uses for that member in that step."""
        per_sample = self._engine.rounds, self.plan.batch_size
        per_value = self._engine.rounds, self.plan.n_components, self.plan.batch_size
        rows, sources = self._diverged_at.new_empty(per_sample), self._diverged_at.new_empty(per_value)
        noise, blend = self.inputs.new_empty(per_value), self.inputs.new_empty(per_sample)
        self._engine.export_draws(len(self.inputs), self.seeds[member], step, rows, sources, noise, blend)
        return Draws(rows, sources.mT, noise.mT, blend)


def train_together(pool: Executor, populations: Sequence[Population], n_steps: int) -> list[np.ndarray]:
    """Trains populations of different plans side by side, in the pool's threads. Ctrl-C stops them all."""
    stop = Event()

    def check(_: int) -> None:
        if stop.is_set():
            raise CancelledError

    try:
        return list(pool.map(lambda population: population.train(n_steps, check), populations))
    finally:
        stop.set()
