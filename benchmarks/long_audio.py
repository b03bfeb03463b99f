"""Times `anica separate` on a long WAV, beside soundfile with scikit-learn and a plain copy of the file.

    python benchmarks/long_audio.py --minutes 10 100

Each runs as a process of its own, so times include start-up. The recording has four speech-like sources at
48 kHz in 16 bits. Its first 5% is silent, and the fourth source is heard only in the last 20 seconds.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from anica_ext.metrics import max_correlation

RATE, CHANNELS = 48_000, 4
PIECE_SECONDS = 20

COPY = """
import os, shutil, sys
copy = shutil.copy(sys.argv[1], sys.argv[2])
os.fsync(os.open(copy, os.O_RDWR))  # as soundfile does for the others
"""
# A child's peak memory starts at its parent's, so each program is started from this small one.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""
SCIKIT_LEARN = """
import sys, soundfile
from sklearn.decomposition import FastICA
mixture, rate = soundfile.read(sys.argv[1], dtype="float32")
sources = FastICA(whiten_solver="eigh", random_state=0).fit_transform(mixture)
for number, source in enumerate(sources.T, start=1):
    soundfile.write(f"{sys.argv[2]}/source_{number}.wav", source * (0.9 / abs(source).max()), rate)
"""


def write_recording(path: Path, minutes: float, mixing: str, seed: int) -> np.ndarray:
    """Writes the mixture, and returns the true sources of its last piece."""
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(-1, 1, (CHANNELS, CHANNELS)).astype(np.float32)
    n_pieces, length = max(2, round(minutes * 60 / PIECE_SECONDS)), PIECE_SECONDS * RATE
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


def measure(arguments: list[str]) -> dict[str, float]:
    seconds, peak = subprocess.check_output([sys.executable, "-c", LAUNCHER, *arguments]).split()
    return {"seconds": float(seconds), "peak_mb": float(peak)}


def rho_at_the_end(folder: Path, truth: np.ndarray) -> float | None:
    estimates = [soundfile.read(path, start=-len(truth))[0] for path in folder.glob("source_*.wav")]
    return max_correlation(truth, np.column_stack(estimates)) if estimates else None


def compare(scratch: Path, minutes: float, mixing: str, seed: int, peer: bool) -> list[dict]:
    mix, out = scratch / "mix.wav", scratch / "out"
    truth = write_recording(mix, minutes, mixing, seed)
    separate = ["-m", "anica_ext", "separate", str(mix), "-o", str(out), "--quiet"]
    commands = {
        "anica": [*separate, "--mixing", mixing],
        "anica, auto": separate,
        "start-up": ["-c", "import anica_ext.cli, anica_ext.estimators.fastica"],
        "copy": ["-c", COPY, str(mix), str(out)],
    }
    if peer:
        commands["scikit-learn"] = ["-c", SCIKIT_LEARN, str(mix), str(out)]
    rows = []
    for name, arguments in commands.items():
        out.mkdir()
        os.sync()
        row: dict = {
            "minutes": minutes,
            "mixing": mixing,
            "run": name,
            **measure(arguments),
        }
        row |= {
            "times_real_time": soundfile.info(mix).duration / row["seconds"],
            "rho": rho_at_the_end(out, truth),
        }
        shutil.rmtree(out)
        rows.append(row)
        print(
            f"{minutes:5g} min  {mixing:6}  {name:12} {row['seconds']:7.2f} s  "
            f"{row['times_real_time']:6.0f}x  {row['peak_mb']:6.0f} MB"
            + (f"  rho {row['rho']:.5f}" if row["rho"] else ""),
            flush=True,
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, nargs="+", default=[10, 100])
    parser.add_argument("--mixing", nargs="+", choices=["linear", "pnl"], default=["linear", "pnl"])
    parser.add_argument("--peer-minutes", type=float, default=10, help="the longest run for scikit-learn")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for minutes in options.minutes:
            for mixing in options.mixing:
                peer = mixing == "linear" and minutes <= options.peer_minutes
                rows += compare(Path(scratch), minutes, mixing, options.seed, peer)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
