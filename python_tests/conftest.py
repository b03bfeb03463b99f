from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the recordings in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def speakers(shared_data):
    """Eleven seconds of eight different speakers at 16 kHz, shaped (n_samples, 8)."""
    soundfile = pytest.importorskip("soundfile")
    clips = [soundfile.read(path)[0] for path in sorted(shared_data.glob("speech/librispeech_*.flac"))]
    longest = max(map(len, clips))
    return np.column_stack([clip for clip in clips if len(clip) == longest])


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
