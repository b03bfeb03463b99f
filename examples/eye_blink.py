"""Takes the eye blinks out of a 64-channel scalp EEG.

    python examples/eye_blink.py ../shared/data/recordings/eegmmidb_S001R01.npz blink

The recording is from PhysioNet's EEG Motor Movement/Imagery Dataset (ODC-By 1.0; Schalk et al. 2004,
Goldberger et al. 2000).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, stats

import anica_ext

HIGH_PASS_HZ = 1
N_COMPONENTS = 20


def main(recording: Path, output: Path) -> tuple[list[str], float]:
    with np.load(recording) as file:
        data, rate, names = file["data"], float(file["fs"]), file["channels"].tolist()
    high_pass = signal.butter(4, HIGH_PASS_HZ, "highpass", fs=rate, output="sos")
    eeg = pd.DataFrame(signal.sosfiltfilt(high_pass, data.astype(float), axis=0), columns=names)
    eeg.index = pd.Index(eeg.index / rate, name="time")
    output.mkdir(parents=True)
    table = output / "filtered.csv"
    eeg.to_csv(table)

    model = anica_ext.separate(table, output, n_components=N_COMPONENTS, sample_rate=rate).model

    # Blinks are rare and large, which makes theirs the spikiest source.
    kurtosis = stats.kurtosis(pd.read_csv(output / "sources.csv", index_col="time"))
    blink = int(kurtosis.argmax())
    strongest = [names[index] for index in np.argsort(-np.abs(model.mixing_[:, blink]))[:4]]
    anica_ext.apply(
        output / "model.safetensors", table, output / "clean", remove=[blink + 1], sample_rate=rate
    )

    cleaned = pd.read_csv(output / "clean/cleaned.csv")
    before, after = eeg[strongest[0]].abs().max(), cleaned[strongest[0]].abs().max()
    print(
        f"The blink is source_{blink + 1}: excess kurtosis {kurtosis[blink]:.0f}, strongest at {strongest}."
    )
    print(f"Peak at {strongest[0]}: {before:.0f} microvolts before, {after:.0f} after.")
    print(f"Cleaned EEG: {output / 'clean/cleaned.csv'}")
    return strongest, after / before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("output", type=Path, help="a new folder")
    main(**vars(parser.parse_args()))
