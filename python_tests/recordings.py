"""Small recordings for the tests of files, the pipeline and the command."""

import numpy as np
import pytest


def mixed(n_samples=6000, n_channels=3, n_sources=None, seed=0):
    """Independent sources and a well-conditioned linear mixture of them, which peaks at 0.8."""
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(n_samples, n_sources or n_channels))
    mixing = np.eye(sources.shape[1], n_channels) + rng.uniform(0.1, 0.5, (sources.shape[1], n_channels))
    mixture = sources @ mixing
    return sources, mixture * (0.8 / np.abs(mixture).max())


def write_audio(path, samples, rate=16000, **settings):
    pytest.importorskip("soundfile").write(path, samples, rate, **settings)
    return path


def read_audio(path):
    return pytest.importorskip("soundfile").read(path)[0]


def read_sources(folder):
    paths = sorted(folder.glob("source_*.wav"), key=lambda path: int(path.stem.split("_")[1]))
    return np.column_stack([read_audio(path) for path in paths])


def write_array(path, array):
    np.save(path, array)
    return path


def write_table(path, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
