"""Reads audio: one multichannel file, or one file a microphone."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .recording import Recording, check_channel_limit, numbered_channels

# What a recorder that writes to a pipe, and so cannot know the length, puts in the header.
UNKNOWN_SIZES = range(0x7FFF0000, 0x80000100), range(0xFFFFFF00, 0x100000000)
UNKNOWN_FRAMES = 2**62


class AudioRecording(Recording):
    """Samples are in units of full scale, as soundfile gives them."""

    kind = "audio"

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        check_channel_limit("This set of files", len(paths))
        with ExitStack() as stack:
            self._files = [stack.enter_context(_open(path)) for path in paths]
            _check_same_recording(paths, self._files)
            first = self._files[0]
            check_channel_limit(paths[0], first.channels)
            self._open_files = stack.pop_all()
        self.n_samples, self.sample_rate = first.frames, first.samplerate
        self.channel_names = numbered_channels(first.channels) if len(paths) == 1 else list(map(str, paths))
        subtypes = {file.subtype for file in self._files}
        self.may_have_gaps = bool(subtypes & {"FLOAT", "DOUBLE"})
        self.is_16_bit = subtypes <= {"PCM_S8", "PCM_U8", "PCM_16"}
        self._dtype = (
            "int16" if self.is_16_bit else "float64" if subtypes & {"DOUBLE", "PCM_32"} else "float32"
        )

    def read(self, start: int, stop: int) -> np.ndarray:
        return _in_full_scale(self._read_raw(start, stop))

    def read_rows(self, start: int, stop: int, rows: np.ndarray) -> np.ndarray:
        return _in_full_scale(self._read_raw(start, stop).take(rows, axis=0))

    def close(self) -> None:
        self._open_files.close()

    def _read_raw(self, start: int, stop: int) -> np.ndarray:
        import soundfile

        parts = []
        for path, file in zip(self.paths, self._files, strict=True):
            try:
                if file.tell() != start:
                    file.seek(start)
                parts.append(file.read(stop - start, dtype=self._dtype, always_2d=True))
            except soundfile.LibsndfileError as error:
                raise _truncated(path, error.error_string.rstrip(".")) from error
            if len(parts[-1]) < stop - start:
                raise _truncated(path, f"it ends after {start + len(parts[-1])} of {self.n_samples} samples")
        return parts[0] if len(parts) == 1 else np.hstack(parts)


def _in_full_scale(samples: np.ndarray) -> np.ndarray:
    # NumPy converts several times faster than libsndfile does.
    return (
        np.multiply(samples, np.float32(2**-15), dtype=np.float32) if samples.dtype == np.int16 else samples
    )


def _open(path: Path) -> Any:
    import soundfile

    try:
        file = soundfile.SoundFile(path)
    except (soundfile.LibsndfileError, TypeError) as error:
        cause = getattr(error, "error_string", "It has no header").rstrip(".")
        raise ValueError(
            f"{path} is not audio that can be read, or is truncated ({cause}). "
            "Give WAV, FLAC or OGG audio, a .npy array, or a .csv or .tsv table."
        ) from error
    if cause := _missing_part(path, file):
        file.close()
        raise _truncated(path, cause)
    return file if file.seekable() else _Rewinding(path, file)


class _Rewinding:
    """Gives random access to the telephone codecs that libsndfile can only decode from the start."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file, self._position = path, file, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> "_Rewinding":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def tell(self) -> int:
        return self._position

    def seek(self, frame: int) -> None:
        if frame < self._position:
            self._file.close()
            self._file, self._position = type(self._file)(self._path), 0
        while self._position < frame and len(self.read(min(frame - self._position, 2**16))):
            pass

    def read(self, frames: int, **options: Any) -> np.ndarray:
        samples = self._file.read(frames, **options)
        self._position += len(samples)
        return samples


def _missing_part(path: Path, file: Any) -> str | None:
    """libsndfile shortens a truncated file to what is there, and says so only in its log."""
    log = file.extra_info
    sizes = r"(?im)^\s*(?:data|data size|riff|rifx|riff size|form|ssnd)\s*: (\d+) \(should be (\d+)\)"
    for promised, found in ((int(a), int(b)) for a, b in re.findall(sizes, log)):
        # Some writers count the 8 bytes that open the file, or a pad byte, as part of its size.
        slack = 8 if found + 8 == path.stat().st_size else 1
        if promised > found + slack and not any(promised in unknown for unknown in UNKNOWN_SIZES):
            return f"its header promises {promised} bytes and {found} are there"
    if re.search("lacks an end-of-stream bit|Junk after the last page|Seems to be a truncated", log):
        return "its end is missing"
    if file.frames > UNKNOWN_FRAMES:
        return "its header gives no length"
    # For these formats it does not read the length in the header at all.
    if file.format == "NIST":
        with open(path, "rb") as raw:
            counts = re.findall(rb"sample_count -i (\d+)", raw.read(1024))
    else:
        counts = re.findall(r"Cols\s*: (\d+)", log) if file.format in ("MAT4", "MAT5") else []
    if counts and int(counts[-1]) > file.frames:
        return f"it ends after {file.frames} of {int(counts[-1])} samples"
    return None


def _truncated(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"{path} is truncated or damaged: {cause}. Copy it again, or save what is left with an audio editor."
    )


def _check_same_recording(paths: list[Path], files: list[Any]) -> None:
    first = files[0]
    for path, file in zip(paths, files, strict=True):
        if file.samplerate != first.samplerate:
            raise ValueError(
                f"The sample rates differ: {paths[0]} has {first.samplerate} Hz and {path} has "
                f"{file.samplerate} Hz. Resample them to one rate."
            )
        if file.channels > 1 and len(files) > 1:
            raise ValueError(
                f"{path} has {file.channels} channels, but several inputs mean one mono file a microphone. "
                "For separate recordings, use --batch."
            )
        if file.frames != first.frames:
            raise ValueError(
                f"The lengths differ: {paths[0]} has {first.frames} samples and {path} has {file.frames}. "
                "Align them and trim them to one length."
            )
