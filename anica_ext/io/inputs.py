"""Opens the user's files as one recording."""

from collections.abc import Sequence
from pathlib import Path

from .arrays import ArrayRecording
from .audio import AudioRecording
from .recording import Recording, transposed
from .tables import TableRecording

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")


def open_recording(
    paths: list[Path], *, columns: Sequence[str] | None = None, sample_rate: float | None = None
) -> Recording:
    """The recording in `paths`, with at least two channels and one sample. The caller closes it."""
    if sample_rate is not None and not 0 < sample_rate < float("inf"):
        raise ValueError(f"The sample rate must be a positive number of Hz, not {sample_rate}.")
    recording = _open(paths, columns)
    try:
        _check(recording, sample_rate)
    except ValueError:
        recording.close()
        raise
    recording.sample_rate = recording.sample_rate or sample_rate
    return recording


def output_suffix(paths: list[Path]) -> str:
    """The suffix of the signals that come out of these inputs."""
    suffix = paths[0].suffix.lower() if paths else ""
    return ".csv" if suffix in TABLE_SUFFIXES else ".npy" if suffix == ".npy" else ".wav"


def _open(paths: list[Path], columns: Sequence[str] | None) -> Recording:
    if not paths:
        raise ValueError("No input was given. Name a recording.")
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise ValueError(f"{path} is a folder or a pipe. Name the recording's files.")
        if len(paths) > 1 and output_suffix([path]) != ".wav":
            raise ValueError(f"{path} is a whole recording, so give it alone. For several, use --batch.")
    suffix = output_suffix(paths)
    if suffix == ".csv":
        return TableRecording(paths[0], columns)
    if columns:
        raise ValueError(f"--columns applies to tables, and {paths[0]} is not one. Leave it out.")
    return ArrayRecording(paths[0]) if suffix == ".npy" else AudioRecording(paths)


def _check(recording: Recording, sample_rate: float | None) -> None:
    name, n_channels = recording.name, recording.n_channels
    if n_channels < 2:
        if recording.kind == "audio":
            raise ValueError(
                f"{name} is mono, and separation needs at least two channels. "
                "Give a multichannel file, or one file for each microphone."
            )
        carried = f" besides {', '.join(recording.carried_names)}" if recording.carried_names else ""
        raise ValueError(
            f"{name} has {n_channels} channel(s){carried}, and separation needs at least two. "
            "Give one column of plain numbers for each channel."
        )
    if recording.n_samples == 0:
        raise ValueError(f"{name} holds no samples. If it was truncated, copy it again.")
    if recording.kind != "audio" and recording.n_samples < n_channels:
        raise transposed(name, recording.n_samples, n_channels)
    if sample_rate and recording.sample_rate and sample_rate != recording.sample_rate:
        raise ValueError(f"{name} is sampled at {recording.sample_rate} Hz. Leave out --sample-rate.")
