"""What the covariance of the microphones at each frequency says about them."""

import torch

BINS_AT_ONCE = 256
# A microphone that shares less than this with the others, beside the best, hears only its own noise.
MIN_SHARED = 0.25
UNPLUGGED_WEIGHT = 1e-3
# A source this much fainter at the reference than at its best microphone is not heard there.
MIN_SHARE_AT_REFERENCE = 0.02


def covariances(spectra: torch.Tensor) -> torch.Tensor:
    """The covariance of the channels at each frequency."""
    # Close microphones differ too little at low frequencies for single precision.
    parts = (part.to(torch.complex128) for part in spectra.split(BINS_AT_ONCE))
    return torch.cat([part @ part.mH for part in parts]) / spectra.shape[-1]


def hears_room(covariance: torch.Tensor) -> torch.Tensor:
    """Which microphones are neither constant nor filled with noise that the others do not hear."""
    power = _power(covariance)
    explained = covariance.abs().square() / (power[:, None] + 1e-300)
    explained.diagonal(dim1=1, dim2=2).zero_()
    shared = explained.amax(2).sum(0) / (power.sum(0) + 1e-300)
    return (power.sum(0) > 0) & (shared >= MIN_SHARED * shared.max())


def whitening(covariance: torch.Tensor, n_dims: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For each frequency, the rows that whiten the `n_dims` strongest directions, and their power.

    Strength is judged with the microphones at equal level, but for those that do not hear the room.
    """
    level = _power(covariance).sum(0)
    weights = level.rsqrt().where(level > 0, 0) * torch.where(hears_room(covariance), 1, UNPLUGGED_WEIGHT)
    power, directions = torch.linalg.eigh(covariance * torch.outer(weights, weights))
    power, directions = power.flip(-1)[:, :n_dims], directions.flip(-1)[..., :n_dims]
    power = power.clamp_min(0) + 1e-12 * power[:, :1] + 1e-18 * power.max()
    return directions.mH * power.rsqrt()[..., None] * weights, power


def choose_references(mixing: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """For each source, the first microphone that hears the room, or its best if that one misses it.

    `mixing` takes sources of unit power to the microphones.
    """
    first = hears_room(covariance).byte().argmax()
    share = mixing.abs().square().sum(0) / (_power(covariance).sum(0)[:, None] + 1e-300)
    best = share.max(0)
    return torch.where(share[first] >= MIN_SHARE_AT_REFERENCE * best.values, first, best.indices)


def _power(covariance: torch.Tensor) -> torch.Tensor:
    return covariance.diagonal(dim1=1, dim2=2).real
