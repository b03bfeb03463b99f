"""The recordings on which auto.py tries `--mixing auto`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rooms
import soundfile
from problems import SPEECH_RATE, generate
from scipy import signal

ROOM_SECONDS = 4

# Names from problems.py. Each round draws a new mixing for each.
INSTANT = {
    "linear": (
        "linear",
        "linear+sources=2",
        "linear+sources=8",
        "linear+sources=4+noise=5",
        "linear+sources=3+channels=8+noise=2",
        "linear+sources=3+samples=600",
        "linear+speech",
        "linear+speech+sources=5",
        "linear+speech+noise=3",
    ),
    "pnl": (
        "pnl",
        "pnl+sources=3",
        "pnl+sources=3+channels=6",
        "pnl+sources=4+noise=1",
        "arctan+sources=4",
        "softclip+sources=3",
        "hardclip+sources=3",
        "assorted+speech",
        "mulaw+speech",
    ),
    "mlp": ("mlp", "mlp+sources=3", "deep+sources=4", "leaky+sources=3"),
}
ROOMS = ((2, 2), (2, 2), (3, 3), (2, 3))  # sources and microphones


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    mixture: np.ndarray
    sources: np.ndarray | None = None
    rate: float | None = None


def separable(data: Path, seed: int) -> Iterator[Case]:
    """One round of mixtures with known sources."""
    for group, names in INSTANT.items():
        for index, name in enumerate(names):
            problem = generate(name, 100 * seed + index, data / "speech")
            yield Case(
                name, group, problem.mixture, problem.sources, SPEECH_RATE if "speech" in name else None
            )
    clips = rooms.read_speech(data / "speech", ROOM_SECONDS * SPEECH_RATE)
    for index, (n_sources, n_microphones) in enumerate(ROOMS):
        room = rooms.simulate(clips, 100 * seed + index, n_sources, n_microphones)
        yield Case(f"room {n_sources}x{n_microphones}", "room", room.mixture, room.images, room.rate)


def inseparable(data: Path, seed: int) -> Iterator[Case]:
    """One round of mixtures that no model can undo. The group is the cause that the verdict should give."""
    rng = np.random.default_rng(seed)
    for memory in (0, 0.9):
        noise = signal.lfilter([1], [1, -memory], rng.normal(size=(8000, 3)), axis=0)
        yield Case(f"Gaussian, memory {memory}", "gaussian", noise @ rng.uniform(-1, 1, (3, 3)), noise)
    for name in ("sources=3+channels=2", "sources=6+channels=4", "speech+sources=4+channels=2"):
        problem = generate(f"linear+{name}", seed, data / "speech")
        yield Case(
            name,
            "too_many_sources",
            problem.mixture,
            problem.sources,
            SPEECH_RATE if "speech" in name else None,
        )
    for name in ("sources=3", "speech+samples=56000"):
        problem = generate(f"linear+{name}", seed, data / "speech")
        mixture, half = problem.mixture.copy(), len(problem.mixture) // 2
        mixture[half:] = problem.sources[half:] @ rng.uniform(-0.7, 0.7, (3, 3))
        yield Case(name, "changing", mixture, problem.sources, SPEECH_RATE if "speech" in name else None)


def recorded(data: Path) -> Iterator[Case]:
    """The rooms with their references, and the ECG and the EEG, as recorded and filtered."""
    for path in sorted(data.glob("rooms/*_mix.flac")):
        mixture, rate = soundfile.read(path)
        images = soundfile.read(path.with_name(path.name.replace("_mix", "_ref")))[0]
        yield Case(path.stem, "room", mixture, images, rate)
    for name, band, kind in (("cinc2013_a04", (3, 80), "bandpass"), ("eegmmidb_S001R01", 1, "highpass")):
        with np.load(data / "recordings" / f"{name}.npz") as file:
            samples, rate = file["data"].astype(float), float(file["fs"])
        samples = samples[np.isfinite(samples).all(axis=1)]
        filtered = signal.sosfiltfilt(signal.butter(4, band, kind, fs=rate, output="sos"), samples, axis=0)
        yield Case(name, "body", samples, rate=rate)
        yield Case(f"{name}, filtered", "body", filtered, rate=rate)
