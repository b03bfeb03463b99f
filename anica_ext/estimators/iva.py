"""Separation of sources that reach the microphones with delays and echoes."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from ..devices import DeviceLike
from ..training.rooms import filters, spectra
from ..training.rooms.separation import separate
from .base import Separator
from .validation import Signals, as_signals, as_sources, like

MAX_MICROPHONES = 16
BLOCK_SAMPLES = 2**16


class IVA(Separator):
    """Independent vector analysis, for microphones in a room."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Separator._parameter_constraints,
        "sample_rate": [Interval(Real, 0, None, closed="neither")],
        "reference": [Interval(Integral, 0, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sample_rate: float = 16000,
        reference: int | None = None,
        max_iter: int = 40,
        random_state: Any = None,
        device: DeviceLike = None,
    ) -> None:
        self.n_components = n_components
        self.sample_rate = sample_rate
        self.reference = reference
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def _fit(self, x: torch.Tensor) -> None:
        n_channels = x.shape[1]
        if n_channels > MAX_MICROPHONES:
            raise ValueError(f"IVA takes at most {MAX_MICROPHONES} channels, but X has {n_channels}.")
        self.window_ = spectra.choose_window(self.sample_rate, len(x), self.n_components or n_channels)
        frames = spectra.choose_frames(x, self.window_, n_channels)
        offset = frames[..., :: max(self.window_ // 64, 1)].transpose(0, 1).flatten(1).median(1).values
        frames -= offset[:, None]
        peak = frames.abs().amax((0, 2)).double()
        gain = torch.where(peak > 0, 1 / peak, 0)
        mixture = spectra.to_spectra(frames * gain[:, None])
        covariance = spectra.covariances(mixture)
        rank = int(torch.linalg.matrix_rank(covariance.sum(0).real, rtol=1e-10))
        self.n_components_ = self._components_within(rank, n_channels)
        whitener = spectra.whitener(covariance, self.n_components_)
        rows, history = separate(whitener.to(mixture) @ mixture, self.n_components_, self.max_iter)
        unmixing = rows.to(whitener) @ whitener
        reference = int((peak > 0).byte().argmax())
        mixing = covariance @ unmixing.mH @ torch.linalg.pinv(unmixing @ covariance @ unmixing.mH)
        forward = filters.from_bins(unmixing * mixing[:, reference, :, None])
        self.unmixing_filters_ = (forward * gain[:, None] * peak[reference]).cpu().numpy()
        self.mixing_filters_ = (
            (filters.inverse(forward, covariance) * (peak / peak[reference])[:, None, None]).cpu().numpy()
        )
        self.offset_ = offset.double().cpu().numpy()
        self.references_ = np.full(self.n_components_, reference)
        self.history_ = history.cpu().numpy()
        self.n_iter_ = len(history)
        self.converged_ = True

    @property
    def unmixing_(self) -> np.ndarray:
        """The complex unmixing matrix at each of `frequencies_`, shaped (bins, sources, channels)."""
        return filters.response(torch.tensor(self.unmixing_filters_), 2 * self.window_).numpy()

    @property
    def mixing_(self) -> np.ndarray:
        """The complex mixing matrix at each of `frequencies_`, shaped (bins, channels, sources)."""
        mixing = filters.response(torch.tensor(self.mixing_filters_), self.mixing_filters_.shape[-1])
        return mixing[:: filters.INVERSE_LENGTH_FACTOR].numpy()

    @property
    def frequencies_(self) -> np.ndarray:
        """In hertz."""
        return np.fft.rfftfreq(2 * self.window_, 1 / self.sample_rate)

    def transform_blocks(self, blocks: Iterable[Signals]) -> Iterator[Signals]:
        """The sources of a recording that arrives as consecutive blocks of any size.

        Joined, the output equals `transform` of the joined input, but it is cut at other places.
        """
        check_is_fitted(self, "n_components_")
        return _stream(blocks, lambda block: as_signals(self, block, reset=False), self._unmix)

    def inverse_transform_blocks(self, blocks: Iterable[Signals]) -> Iterator[Signals]:
        """The same for `inverse_transform`."""
        check_is_fitted(self, "n_components_")
        return _stream(blocks, lambda block: as_sources(self, block), self._mix)

    def _transform(self, x: torch.Tensor) -> torch.Tensor:
        return _join(self._unmix(x.split(BLOCK_SAMPLES)), x.new_empty(len(x), self.n_components_))

    def _inverse_transform(self, sources: torch.Tensor) -> torch.Tensor:
        return _join(self._mix([sources]), sources.new_empty(len(sources), len(self.offset_)))

    def _unmix(self, blocks: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        centred = (block - block.new_tensor(self.offset_) for block in blocks)
        return filters.convolve(torch.tensor(self.unmixing_filters_), centred)

    def _mix(self, blocks: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        mixed = filters.convolve(torch.tensor(self.mixing_filters_), blocks)
        return (block + block.new_tensor(self.offset_) for block in mixed)


def _stream(
    blocks: Iterable[Signals],
    check: Callable[[Signals], torch.Tensor],
    process: Callable[[Iterable[torch.Tensor]], Iterator[torch.Tensor]],
) -> Iterator[Signals]:
    """Check and process the blocks, and give the output the kind of the first."""
    filled = (block for block in blocks if len(block))
    first = next(filled, None)
    if first is not None:
        for output in process(map(check, chain([first], filled))):
            yield like(first, output.contiguous())


def _join(blocks: Iterable[torch.Tensor], joined: torch.Tensor) -> torch.Tensor:
    start = 0
    for block in blocks:
        joined[start : start + len(block)] = block
        start += len(block)
    return joined
