"""`anica separate` on a WAV, beside soundfile with scikit-learn. Each run is a new process.

The recording has four speech-like sources at 48 kHz in 16 bits. Its first 5% is silent, and the fourth source
is heard only in the last piece, where rho is measured.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .case import OURS, Case, Contest, scored

RATE, CHANNELS = 48_000, 4
PIECE_SECONDS = 20

# A child's peak memory starts at its parent's, so each program is started from this small one.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
SCIKIT_LEARN = """
import sys, soundfile
from sklearn.decomposition import FastICA
mixture, rate = soundfile.read(sys.argv[1], dtype="float32")
sources = FastICA(whiten_solver="eigh", random_state=0).fit_transform(mixture)
for number, source in enumerate(sources.T, start=1):
    soundfile.write(f"{sys.argv[2]}/source_{number}.wav", source * (0.9 / abs(source).max()), rate)
"""
# scikit-learn takes about 220 MB for each minute.
PEER_MINUTES = 10


def write_recording(path: Path, minutes: float, mixing: str) -> np.ndarray:
    """Writes the mixture, and returns the true sources of its last piece."""
    import soundfile

    rng = np.random.default_rng(11)
    matrix = rng.uniform(-1, 1, (CHANNELS, CHANNELS)).astype(np.float32)
    n_pieces, length = round(minutes * 60 / PIECE_SECONDS), PIECE_SECONDS * RATE
    noise = rng.laplace(size=(2 * length, CHANNELS)).astype(np.float32) / 20
    with soundfile.SoundFile(path, "w", RATE, CHANNELS, "PCM_16", format="RF64") as file:
        for piece in range(n_pieces):
            syllables = rng.uniform(0.1, 1, (PIECE_SECONDS * 5, CHANNELS)).astype(np.float32)
            start = rng.integers(length)
            sources = noise[start : start + length] * np.repeat(syllables, RATE // 5, axis=0)
            sources[:, -1] *= piece == n_pieces - 1
            mixture = sources @ matrix * (piece >= n_pieces // 20)
            distorted = np.tanh(4 * mixture) if mixing == "pnl" else mixture
            file.write((distorted.clip(-1, 1) * 32767).round().astype(np.int16))
    return sources


def separate(minutes, mixing, option, device):
    import soundfile

    scratch = TemporaryDirectory()  # lives as long as the contest
    mix = Path(scratch.name, "mix.wav")
    truth = write_recording(mix, minutes, mixing)

    def program(name, *arguments):
        Path(scratch.name, name).mkdir()
        command = [sys.executable, "-c", LAUNCHER, *arguments, Path(scratch.name, name)]
        return lambda: int(subprocess.check_output(command))

    def check(name, _):
        files = Path(scratch.name, name).glob("source_*.wav")
        return scored(truth, np.column_stack([soundfile.read(path, start=-len(truth))[0] for path in files]))

    ours = ["separate", mix, "--mixing", option, "--device", str(device), "--quiet", "--overwrite", "-o"]
    contenders = {OURS: partial(program, OURS, "-m", "anica_ext", *ours)}
    if mixing == "linear" and minutes <= PEER_MINUTES:
        contenders["scikit-learn"] = partial(program, "scikit-learn", "-c", SCIKIT_LEARN, mix)
    return Contest(contenders, check, returns_peak=True)


def cases():
    for size, minutes, mixing, option in (
        ("tiny", 1, "linear", "linear"),
        ("usual", 10, "linear", "linear"),
        ("usual", 10, "linear", "auto"),
        ("usual", 10, "pnl", "auto"),
        ("large", 100, "linear", "auto"),
        ("large", 100, "pnl", "auto"),
    ):
        shape = f"{minutes} min, {mixing}, --mixing {option}"
        yield Case("anica separate", shape, size, partial(separate, minutes, mixing, option))
