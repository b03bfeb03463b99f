"""Quality and speed of IVA beside pyroomacoustics' ILRMA, on one thread each.

    python benchmarks/rooms.py --speech FOLDER [--recorded FOLDER]

The rooms are simulated from the speech clips in a folder. Recorded mixtures are pairs NAME_mix.flac and
NAME_ref.flac, where the second holds each source as microphone 0 hears it.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyroomacoustics as pra
import soundfile
import torch
from problems import SPEECH_RATE, speech_clips
from scipy import signal
from suite.measure import timed
from threadpoolctl import threadpool_limits

from anica_ext import IVA

PEER_WINDOW, PEER_ITERATIONS = 4096, 50
MIN_SEPARATION_DEGREES = 25


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    mixture: np.ndarray
    images: np.ndarray
    rate: int


def read_speech(folder: Path, n_samples: int) -> list[np.ndarray]:
    return [clip[:n_samples] for clip in speech_clips(folder, 4, n_samples)]


def simulate(clips: list[np.ndarray], seed: int, n_sources: int, n_microphones: int) -> Case:
    """A random shoebox room with a line or a ring of microphones, and speakers within 3 dB of one level."""
    rng = np.random.default_rng(seed)
    rt60 = rng.uniform(0.15, 0.5)
    size = rng.uniform([4.5, 4.5, 2.5], [8, 6.5, 3.2])
    absorption, order = pra.inverse_sabine(rt60, size)
    room = pra.ShoeBox(size, fs=SPEECH_RATE, materials=pra.Material(absorption), max_order=order)
    centre, spacing = size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), rng.uniform(0.04, 0.12)
    layout = rng.choice([pra.linear_2D_array, pra.circular_2D_array])
    positions = layout(centre, n_microphones, 0, spacing)
    room.add_microphone_array(np.vstack([positions, np.full(n_microphones, 1.2)]))
    slack = 180 - MIN_SEPARATION_DEGREES * (n_sources - 1)
    degrees = np.sort(rng.uniform(0, slack, n_sources)) + MIN_SEPARATION_DEGREES * np.arange(n_sources)
    for angle, clip in zip(np.radians(degrees), rng.permutation(len(clips)), strict=False):
        place = centre + rng.uniform(0.8, 1.8) * np.array([np.cos(angle), np.sin(angle)])
        room.add_source([*place, rng.uniform(1.1, 1.7)], signal=clips[clip])
    images = room.simulate(return_premix=True)[..., : len(clips[0])]
    images *= 10 ** (rng.uniform(-3, 3, (n_sources, 1, 1)) / 20) / images[:, :1].std(-1, keepdims=True)
    mixture = np.ascontiguousarray(images.sum(0).T)
    return Case(f"seed {seed}, RT60 {rt60:.2f}", f"{n_sources} sources", mixture, images[:, 0].T, SPEECH_RATE)


def cases(options: argparse.Namespace) -> Iterator[Case]:
    for path in sorted(options.recorded.glob("*_mix.flac")) if options.recorded else ():
        mixture, rate = soundfile.read(path)
        images = soundfile.read(path.with_name(path.name.replace("_mix", "_ref")))[0]
        yield Case(path.stem, "recorded", mixture, images, rate)
    clips = read_speech(options.speech, int(options.seconds * SPEECH_RATE))
    for index in range(options.rooms):
        n_sources = 2 + index % 3
        yield simulate(clips, options.seed + index, n_sources, n_sources + options.spare_microphones)


def iva(case: Case) -> np.ndarray:
    return IVA(case.images.shape[1], sample_rate=case.rate).fit_transform(case.mixture)


def in_pyroomacoustics(method: str, mixture: np.ndarray) -> np.ndarray:
    """ILRMA, or AuxIVA with its best source model. They take one microphone for each source."""
    np.random.seed(0)
    framing = {"nperseg": PEER_WINDOW, "noverlap": PEER_WINDOW * 3 // 4}
    options = {"model": "gauss"} if method == "auxiva" else {}
    spectra = signal.stft(mixture.T, **framing)[2]
    separated = getattr(pra.bss, method)(spectra.T, n_iter=PEER_ITERATIONS, proj_back=True, **options)
    return signal.istft(separated.T, **framing)[1].T[: len(mixture)]


def ilrma(case: Case) -> np.ndarray:
    return in_pyroomacoustics("ilrma", case.mixture[:, : case.images.shape[1]])


def sdr(images: np.ndarray, estimates: np.ndarray) -> float:
    """BSS Eval's SDR in dB, with a 512-tap filter and the best pairing, averaged over the sources."""
    import fast_bss_eval

    return float(fast_bss_eval.sdr(torch.tensor(images.T), torch.tensor(estimates.T), 512).mean())


def measure(method: Callable[[Case], np.ndarray], case: Case) -> dict[str, float]:
    """The improvement in SDR over microphone 0, and the time from samples in to samples out."""
    estimates, seconds = timed(lambda: method(case))
    before = sdr(case.images, case.mixture[:, [0] * case.images.shape[1]])
    return {f"{method.__name__}_db": sdr(case.images, estimates) - before, f"{method.__name__}_s": seconds}


def summarise(rows: list[dict[str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).drop(columns="name")
    table = pd.concat([table, table[table.group != "recorded"].assign(group="all simulated")])
    table["lead_db"] = table.iva_db - table.ilrma_db
    groups = table.groupby("group")
    summary = groups.mean().assign(least_lead_db=groups.lead_db.min(), rooms=groups.size())
    return summary.assign(speed_up=summary.ilrma_s / summary.iva_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", type=Path, required=True, help="a folder of WAV or FLAC speech")
    parser.add_argument("--recorded", type=Path, help="a folder of mixtures with their references")
    parser.add_argument("--rooms", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--spare-microphones", type=int, default=0)
    parser.add_argument("--seed", type=int, default=2000, help="that of the first room")
    parser.add_argument("--json", type=Path, help="where to write each room's figures")
    options = parser.parse_args()

    torch.set_num_threads(1)
    rows: list[dict[str, object]] = []
    with threadpool_limits(1):
        for case in cases(options):
            if not rows:
                iva(case), ilrma(case)  # Warm up.
            figures = measure(iva, case) | measure(ilrma, case)
            rows.append({"name": case.name, "group": case.group, **figures})
            print(f"{case.name:22}", *(f"{key} {value:5.2f} " for key, value in figures.items()), flush=True)
    print(summarise(rows).round(2).to_string())
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
