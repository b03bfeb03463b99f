"""How the non-linear estimators' time grows with the length of the input: python benchmarks/scaling.py"""

import timeit
from functools import partial

import numpy as np
from problems import generate

from anica_ext import Anica, AutoencoderICA, PostNonlinearICA

SAMPLE_RATE = 48_000
SHORT, LONG = 32_000, 10_000_000


def main() -> None:
    for estimator, problem in (
        (PostNonlinearICA, "pnl+sources=4"),
        (Anica, "pnl+sources=4"),
        (AutoencoderICA, "mlp+sources=3"),
    ):
        x = generate(f"{problem}+samples={LONG}", 1000).mixture.astype(np.float32)
        model = estimator(random_state=0)
        short, long = (
            min(timeit.repeat(partial(model.fit, x[:n]), number=1, repeat=2)) for n in (SHORT, LONG)
        )
        speed = LONG / SAMPLE_RATE / timeit.timeit(partial(model.transform, x), number=1)
        print(
            f"{estimator.__name__}, {x.shape[1]} channels: fit {short:.2f} s on {SHORT:,} samples and "
            f"{long:.2f} s on {LONG:,} ({long / short:.1f}x); transform: {speed:.0f}x real time"
        )


if __name__ == "__main__":
    main()
