"""How the time of PostNonlinearICA grows with the length of the input: python benchmarks/pnl_scaling.py"""

import timeit
from functools import partial

import numpy as np
from problems import generate

from anica_ext import PostNonlinearICA

SAMPLE_RATE = 48_000
SHORT, LONG = 32_000, 10_000_000
STREAM_ROWS = 262_144


def best_seconds(work: partial) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def main() -> None:
    x = generate(f"pnl+sources=4+samples={LONG}", 1000).mixture.astype(np.float32)
    model = PostNonlinearICA(random_state=0)
    short, long = (best_seconds(partial(model.fit, x[:n_samples])) for n_samples in (SHORT, LONG))
    print(
        f"fit, 4 channels: {short:.2f} s on {SHORT:,} samples, {long:.2f} s on {LONG:,} ({long / short:.1f}x)"
    )
    for n_samples in (STREAM_ROWS, LONG):
        speed = n_samples / SAMPLE_RATE / best_seconds(partial(model.transform, x[:n_samples]))
        print(f"transform, {n_samples:,} samples a call: {speed:.0f}x real time at 48 kHz")


if __name__ == "__main__":
    main()
