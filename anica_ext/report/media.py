"""Pictures and sounds as text that can stand inside a page.

Plots are bare SVG coordinates, laid out by the template: importing and running matplotlib would take longer
than separating ten minutes of audio.
"""

import base64
import io
import wave
from collections.abc import Sequence

import numpy as np
from PIL import Image

DECIBELS_SHOWN = 70
QUIET_TO_LOUD = [(13, 8, 40), (84, 22, 110), (186, 54, 85), (248, 142, 10), (252, 253, 191)]
MAX_CLIP_RATE = 16_000


def points(x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray) -> str:
    """SVG points that fill a square of 100 by 100, with y upwards."""
    return " ".join(f"{a:.2f},{100 - b:.1f}" for a, b in zip(_stretched(x), _stretched(y), strict=True))


def waveform(envelope: np.ndarray) -> str:
    """The outline of an envelope: along its top and back along its bottom."""
    known = np.isfinite(envelope)
    low, high = np.where(known, envelope, np.median(envelope[known]) if known.any() else 0)
    x = np.arange(len(low))
    return points(np.concatenate([x, x[::-1]]), np.concatenate([high, low[::-1]]))


def spectrogram(magnitudes: np.ndarray) -> str:
    relative = magnitudes[::-1] / (magnitudes.max() or 1)
    levels = 1 + 20 * np.log10(np.maximum(relative, 10 ** (-DECIBELS_SHOWN / 20))) / DECIBELS_SHOWN
    image = Image.fromarray(np.rint(levels * 63).astype(np.uint8))
    anchors = np.linspace(0, 63, len(QUIET_TO_LOUD))
    palette = [np.interp(np.arange(64), anchors, colour) for colour in zip(*QUIET_TO_LOUD, strict=True)]
    image.putpalette(np.column_stack(palette).astype(np.uint8).tobytes())
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return _data_url("image/png", content)


def sound(clip: np.ndarray, sample_rate: int) -> str:
    """`clip` as a 16-bit WAV at a comfortable level, and at a rate that keeps the page small."""
    rate = min(sample_rate, MAX_CLIP_RATE)
    samples = np.fft.irfft(np.fft.rfft(clip - clip.mean()), max(2, round(len(clip) * rate / sample_rate)))
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples / (np.abs(samples).max() or 1) * 2**14).astype(np.int16).tobytes())
    return _data_url("audio/wav", content)


def _stretched(values: Sequence[float] | np.ndarray) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    return (array - array.min()) / np.ptp(array) * 100 if np.ptp(array) else np.full(len(array), 50.0)


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
