"""From a recording to a bounded number of whitened short-time spectra."""

import math

import torch

WINDOW_SECONDS = 0.256
MIN_WINDOW = 2
MAX_WINDOW = 32768

# Fitting keeps bins x channels^2 numbers a frame. This many of them bound its time and memory.
CELL_BUDGET = 2**24
MIN_FRAMES = 192
MAX_FRAMES = 1024
EXCERPT_FRAMES = 4

SILENCE = 1e-5
BINS_AT_ONCE = 256


def choose_window(sample_rate: float, n_audible: int, n_sources: int) -> int:
    """A window that covers a room's early echoes, if the recording fills enough of them."""
    length = min(WINDOW_SECONDS * sample_rate, n_audible / (6 * n_sources), MAX_WINDOW)
    if length < 8:
        return MIN_WINDOW
    # Transforms are fastest at lengths with small factors only.
    octave = 2 ** int(math.log2(length))
    return min((octave * quarters // 4 for quarters in (4, 5, 6, 8)), key=lambda size: abs(size - length))


def audible(x: torch.Tensor, length: int) -> torch.Tensor:
    """Whether anything happens in each whole stretch of `length` samples."""
    stretches = x.unfold(0, length, length)
    swing = stretches.amax(-1) - stretches.amin(-1)
    return (swing > SILENCE * swing.amax(0)).any(1)


def choose_frames(x: torch.Tensor, window: int, n_channels: int) -> torch.Tensor:
    """Frames of `x` that overlap by half, shaped (frames, channels, window), without the silent ones.

    If there are too many, short runs of them are taken at even steps through the whole recording.
    """
    hop = window // 2
    heard = audible(x, hop)
    starts = (heard[:-1] | heard[1:]).nonzero()[:, 0]
    limit = min(max(CELL_BUDGET // (hop * n_channels**2), MIN_FRAMES), MAX_FRAMES)
    if len(starts) > limit:
        runs = torch.linspace(0, len(starts) - EXCERPT_FRAMES, limit // EXCERPT_FRAMES, device=x.device)
        starts = starts[(runs.long()[:, None] + torch.arange(EXCERPT_FRAMES, device=x.device)).flatten()]
    return x.unfold(0, window, hop)[starts]


def taper(window: int, device: torch.device) -> torch.Tensor:
    """The analysis window."""
    return torch.hann_window(window, device=device)


def to_spectra(frames: torch.Tensor) -> torch.Tensor:
    """The single-precision spectra of frames that are on a scale near 1."""
    return torch.fft.rfft(frames.float() * taper(frames.shape[-1], frames.device)).permute(2, 1, 0)


def covariances(spectra: torch.Tensor) -> torch.Tensor:
    """The covariance of the channels at each frequency."""
    # Close microphones differ too little at low frequencies for single precision.
    parts = (
        part.to(torch.complex128, memory_format=torch.contiguous_format)
        for part in spectra.split(BINS_AT_ONCE)
    )
    return torch.cat([part @ part.mH for part in parts]) / spectra.shape[-1]


def whitener(covariance: torch.Tensor, n_dims: int) -> torch.Tensor:
    """For each frequency, the rows that give the `n_dims` strongest directions at unit power."""
    power, directions = torch.linalg.eigh(covariance)
    power, directions = power.flip(-1)[:, :n_dims], directions.flip(-1)[..., :n_dims]
    floor = 1e-10 * power[:, :1] + 1e-14 * power.max()
    return directions.mH * (power.clamp_min(0) + floor).rsqrt()[..., None]
