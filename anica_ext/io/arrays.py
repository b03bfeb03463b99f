"""Reads .npy arrays."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from .recording import Recording, check_channel_limit, numbered_channels


class ArrayRecording(Recording):
    kind = "array"

    def __init__(self, path: Path) -> None:
        self.paths = [path]
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, SyntaxError, TokenError) as error:
            raise ValueError(
                f"{path} is truncated or is not a numeric .npy array ({error}). "
                "Save it again with numpy.save."
            ) from error
        if array.ndim not in (1, 2) or array.dtype.kind not in "iuf" or not array.size:
            raise ValueError(
                f"{path} holds {array.dtype} values shaped {array.shape}. "
                "Save real numbers shaped (n_samples, n_channels)."
            )
        self.n_samples, n_channels = len(array), array.size // len(array)
        check_channel_limit(path, n_channels, self.n_samples)
        self.channel_names = numbered_channels(n_channels)
        self.may_have_gaps = array.dtype.kind == "f"
        self._dtype = np.float32 if self.may_have_gaps and array.itemsize <= 4 else np.float64

    def read(self, start: int, stop: int) -> np.ndarray:
        # Mapped afresh each time: pages of a map that stayed open would count as this process's memory.
        rows = np.lib.format.open_memmap(self.paths[0], mode="r")[start:stop]
        return np.array(rows, dtype=self._dtype, order="C").reshape(stop - start, self.n_channels)

    def close(self) -> None:
        """Nothing stays open between reads."""
