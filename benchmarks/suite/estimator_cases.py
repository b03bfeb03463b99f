"""The estimators, from samples in to sources out. The score is rho."""

import warnings
from functools import partial

import numpy as np
from problems import generate
from sklearn import decomposition

import anica_ext
from anica_ext.metrics import max_correlation

from .case import OURS, Case, Contest

SCORED_ROWS = 200_000
# Past this many values, Picard would take most of the suite's time, and it is never the fastest peer.
PICARD_LIMIT = 10**6


def _checking(sources, least):
    def check(name, result):
        rho = max_correlation(sources[:SCORED_ROWS], result[:SCORED_ROWS])
        if not rho > least:
            raise AssertionError(f"{name} scored only {rho:.4f}.")
        return rho

    return check


def fastica(n_channels, n_samples, kinds, device):
    rng = np.random.default_rng(n_channels)
    sources = rng.laplace(size=(n_samples, n_channels)).astype(np.float32)
    if kinds == "mixed":
        sources[:, ::2] = rng.uniform(-2, 2, sources[:, ::2].shape)
    # Well conditioned, or scikit-learn's float32 covariance would lose sources.
    x = sources @ (
        np.linalg.qr(rng.normal(size=(n_channels,) * 2))[0] * rng.uniform(0.2, 1, n_channels)
    ).astype("f")

    def in_picard():
        from picard import Picard

        def work():
            with warnings.catch_warnings(action="ignore"):
                return Picard(random_state=0, tol=1e-3).fit_transform(x)

        return work

    contenders = {
        OURS: lambda: lambda: anica_ext.FastICA(random_state=0, device=device).fit_transform(x),
        "scikit-learn": lambda: (
            lambda: decomposition.FastICA(whiten_solver="eigh", random_state=0).fit_transform(x)
        ),
        "Picard": in_picard,
    }
    if x.size > PICARD_LIMIT:
        del contenders["Picard"]
    return Contest(contenders, _checking(sources, 0.99))


def nonlinear(name, options, problem, device):
    case = generate(problem, 1000)
    model = getattr(anica_ext, name)(random_state=0, device=device, **options)
    return Contest({OURS: lambda: partial(model.fit_transform, case.mixture)}, _checking(case.sources, 0.97))


def cases():
    for size, n_channels, n_samples, kinds in (
        ("tiny", 6, 4000, "mixed"),
        ("usual", 8, 4_000_000, "mixed"),
        ("usual", 64, 200_000, "Laplace"),
        ("usual", 64, 200_000, "mixed"),
        ("usual", 13, 50_021, "mixed"),
        ("large", 3, 20_000_003, "Laplace"),
    ):
        yield Case(
            "FastICA",
            f"{n_channels} x {n_samples:,}, {kinds} sources",
            size,
            partial(fastica, n_channels, n_samples, kinds),
        )
    for name, options, problem in (
        ("PostNonlinearICA", {}, "pnl"),
        ("AutoencoderICA", {}, "mlp"),
        ("Anica", {}, "pnl"),
    ):
        yield Case(name, f"synthetic {problem}", "large", partial(nonlinear, name, options, problem))
