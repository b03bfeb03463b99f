"""The engine's step in plain PyTorch: its oracle, its eager baseline, and the trainer of users' networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch

from ...nn import functional as terms
from .networks import AutoEncoder, Parameters, run_in_torch
from .plan import Plan
from .population import Draws, Population
from .recipe import Recipe


@dataclass(frozen=True)
class Losses:
    """The losses of one batch, as functions of the parameters. `draws` are those of one round."""

    plan: Plan
    recipe: Recipe
    encoder: torch.nn.Module | None = None
    decoder: torch.nn.Module | None = None

    @cached_property
    def model(self) -> AutoEncoder:
        return AutoEncoder(self.plan, self.encoder, self.decoder, run_in_torch)

    def as_judged(self, code: torch.Tensor) -> torch.Tensor:
        return terms.normalise(code, self.recipe.variance_floor)

    def marginal(self, parameters: Parameters, joint: torch.Tensor, draws: Draws) -> torch.Tensor:
        if not self.plan.generator:
            return joint.gather(0, draws.sources)
        generated = run_in_torch(self.plan, parameters, "generator", draws.noise)
        return self.as_judged(generated)

    def of_model(
        self, parameters: Parameters, x: torch.Tensor, target: torch.Tensor, draws: Draws
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What the model minimises, and the reconstruction loss within that."""
        plan, recipe = self.plan, self.recipe
        code = self.model.encode(parameters, x)
        joint = self.as_judged(code)
        error = terms.reconstruction_loss(
            self.model.decode(parameters, code, joint) - target, plan.reconstruction
        )
        loss = recipe.reconstruction_weight * error
        if plan.discriminator:
            judge = partial(run_in_torch, plan, parameters, "discriminator")
            marginal = self.marginal(parameters, joint, draws)
            loss = loss + recipe.adversarial_weight * terms.adversarial_loss(
                judge, joint, marginal, plan.objective
            )
        if recipe.whiteness_weight:
            loss = loss + recipe.whiteness_weight * terms.whiteness_loss(code)
        return loss, error

    def of_discriminator(
        self, parameters: Parameters, x: torch.Tensor, draws: Draws
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What the discriminator minimises, and the same without WGAN-GP's penalty."""
        with torch.no_grad():
            joint = self.as_judged(self.model.encode(parameters, x))
            marginal = self.marginal(parameters, joint, draws)
        judge = partial(run_in_torch, self.plan, parameters, "discriminator")
        loss = terms.discriminator_loss(judge, joint, marginal, self.plan.objective)
        if self.plan.objective != "wgan-gp":
            return loss, loss
        return loss + self.recipe.penalty_weight * terms.slope_penalty(
            judge, joint, marginal, draws.blend
        ), loss


class Descent:
    """The engine's optimisers. Its RMSProp has epsilon inside the root, which torch's does not."""

    def __init__(self, weights: Sequence[torch.Tensor], recipe: Recipe) -> None:
        self.weights, self.recipe = list(weights), recipe
        self.averages = [weight.detach().clone() for weight in weights]
        self.squares = [torch.ones_like(weight) for weight in weights]
        betas = (float(recipe.momentum), float(recipe.square_decay))
        is_adam = recipe.optimizer == "adam" and weights
        self._adam = (
            torch.optim.Adam(weights, betas=betas, eps=recipe.epsilon, foreach=True) if is_adam else None
        )

    @torch.no_grad()
    def step(self, gradients: Sequence[torch.Tensor], rate: float) -> None:
        recipe = self.recipe
        if self._adam:
            for weight, gradient in zip(self.weights, gradients, strict=True):
                weight.grad = gradient
            self._adam.param_groups[0]["lr"] = rate
            self._adam.step()
        else:
            torch._foreach_mul_(self.squares, recipe.square_decay)
            torch._foreach_addcmul_(self.squares, list(gradients), list(gradients), 1 - recipe.square_decay)
            roots = torch._foreach_sqrt(torch._foreach_add(self.squares, recipe.epsilon))
            torch._foreach_addcdiv_(self.weights, list(gradients), roots, -rate)
        if recipe.averaging:
            torch._foreach_lerp_(self.averages, self.weights, 1 - recipe.averaging)


class Twin:
    """Trains a copy of one member of an untrained population, on that member's draws.

    Modules given as `encoder` or `decoder` are trained in place.
    """

    def __init__(
        self,
        population: Population,
        member: int,
        encoder: torch.nn.Module | None = None,
        decoder: torch.nn.Module | None = None,
    ) -> None:
        self._population, self._member, self.recipe = population, member, population.recipes[member]
        self.losses = Losses(population.plan, self.recipe, encoder, decoder)
        self.weights = {name: value.requires_grad_() for name, value in population.parameters(member).items()}
        judging = [value for name, value in self.weights.items() if name.startswith("discriminator")]
        model = [value for name, value in self.weights.items() if not name.startswith("discriminator")]
        modules = torch.nn.ModuleList(module for module in (encoder, decoder) if module is not None)
        model += [value for value in modules.parameters() if value.requires_grad]
        self._model, self._judge = Descent(model, self.recipe), Descent(judging, self.recipe)
        self.step = 0

    def _descend(self, descent: Descent, loss: torch.Tensor, rate_name: str) -> None:
        progress = min(self.step / self.recipe.decay_steps, 1) if self.recipe.decay_steps else 0
        rate = self.recipe.setting(rate_name) * (1 + math.cos(math.pi * progress)) / 2
        descent.step(torch.autograd.grad(loss, descent.weights, materialize_grads=True), rate)

    @torch.enable_grad()
    def train(self, n_steps: int) -> tuple[float, float]:
        """Returns the mean reconstruction loss and the mean discriminator loss."""
        inputs, targets = self._population.inputs, self._population.targets
        totals = inputs.new_zeros(2)
        for _ in range(n_steps):
            first, *later = map(
                Draws._make, zip(*self._population.draws(self._member, self.step), strict=True)
            )
            loss, error = self.losses.of_model(self.weights, inputs[first.rows], targets[first.rows], first)
            self._descend(self._model, loss, "learning_rate")
            totals[0] += error.detach()
            for draws in later:
                loss, plain = self.losses.of_discriminator(self.weights, inputs[draws.rows], draws)
                self._descend(self._judge, loss, "discriminator_rate")
                totals[1] += plain.detach() / len(later)
            self.step += 1
        return float(totals[0]) / n_steps, float(totals[1]) / n_steps

    @torch.no_grad()
    def finish(self) -> dict[str, torch.Tensor]:
        """Ends training and returns the parameters. With averaging, all weights become their averages."""
        for descent in (self._model, self._judge):
            if self.recipe.averaging and descent.weights:
                torch._foreach_copy_(descent.weights, descent.averages)
        return {name: value.detach() for name, value in self.weights.items()}
