"""Runs one model over a whole recording, block by block."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..io.recording import Recording, Writer
from ..io.writers import Stage, cleaned_writer, source_writer
from ..progress import progress_of
from ..report.overview import MAX_CHANNELS_SHOWN, MAX_SOURCES_SHOWN, Overview
from .sampling import Sample

if TYPE_CHECKING:
    from ..estimators.base import Separator

PEAK = 0.9
# Where the peak is only estimated, room is left for a louder one.
ESTIMATED_PEAK = 0.5
CLIPPING = 0.999

Blocks = Iterator[np.ndarray]


@dataclass
class Streamed:
    """What a pass saw. The gains were applied to the files, and the peaks are from before them."""

    source_gains: np.ndarray
    cleaned_gain: float
    channels: Overview
    sources: Overview
    source_peaks: np.ndarray
    input_peak: float = 0.0
    cleaned_peak: float = 0.0
    n_gaps: int = 0


def write_outputs(
    recording: Recording,
    sample: Sample,
    model: "Separator",
    sample_peaks: np.ndarray,
    remove: Sequence[int],
    stage: Stage,
    progress: bool,
) -> Streamed:
    """Writes the sources and, if `remove` lists any (from 0), the channels without them.

    Audio gets its gains from `sample_peaks`. In the rare case that the rest of the recording would clip with
    those, it is written again with gains from its true peaks: that is cheaper than always measuring first.
    """

    def write(source_gains: np.ndarray, cleaned_gain: float) -> Streamed:
        channels = Overview(recording.n_samples, MAX_CHANNELS_SHOWN)
        sources = Overview(recording.n_samples, MAX_SOURCES_SHOWN)
        streamed = Streamed(source_gains, cleaned_gain, channels, sources, np.zeros(len(source_gains)))
        _write_pass(
            recording, _separated(recording, sample, model, remove), streamed, bool(remove), stage, progress
        )
        return streamed

    if recording.kind != "audio":
        return write(np.ones(model.n_components_), 1.0)
    first = write(_gains(sample_peaks, PEAK if sample.complete else ESTIMATED_PEAK), 1.0)
    # Float input can itself go past full scale, and then keeps its level.
    cleaned_clips = first.cleaned_peak > 1 >= first.input_peak
    if not cleaned_clips and (first.source_peaks * first.source_gains).max() <= CLIPPING:
        return first
    return write(_gains(first.source_peaks, PEAK), CLIPPING / first.cleaned_peak if cleaned_clips else 1.0)


def peaks_of(block: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude, passing over gaps."""
    by_column = np.asfortranarray(block)
    return np.fmax(np.fmax.reduce(by_column, initial=0), -np.fmin.reduce(by_column, initial=0))


def _gains(peaks: np.ndarray, target: float) -> np.ndarray:
    return target / np.where(peaks > 0, peaks, target).astype(np.float64)


@dataclass
class _Block:
    channels: np.ndarray
    sources: np.ndarray
    cleaned: np.ndarray | None
    n_gaps: int


def _write_pass(
    recording: Recording,
    blocks: Iterable[_Block],
    streamed: Streamed,
    clean: bool,
    stage: Stage,
    progress: bool,
) -> None:
    with ExitStack() as stack:
        sources_out = stack.enter_context(
            closing(source_writer(recording, len(streamed.source_gains), stage))
        )
        cleaned_out = stack.enter_context(closing(cleaned_writer(recording, stage))) if clean else None
        report = stack.enter_context(progress_of("Separating", recording.n_samples, progress))
        # One block is written while the next is read and separated.
        background = stack.enter_context(ThreadPoolExecutor(1))
        writing: deque[Future[None]] = deque()
        done = 0
        for block in blocks:
            writing.append(background.submit(_write_block, block, streamed, sources_out, cleaned_out))
            if len(writing) > 2:
                writing.popleft().result()
            done += len(block.channels)
            report(done)
        for last in writing:
            last.result()


def _write_block(block: _Block, streamed: Streamed, sources_out: Writer, cleaned_out: Writer | None) -> None:
    streamed.n_gaps += block.n_gaps
    streamed.channels.add(block.channels)
    streamed.sources.add(block.sources)
    sources = np.asfortranarray(block.sources)
    streamed.source_peaks = np.maximum(streamed.source_peaks, peaks_of(sources))
    sources_out.write(sources * streamed.source_gains.astype(sources.dtype))
    if cleaned_out and block.cleaned is not None:
        streamed.input_peak = max(streamed.input_peak, float(peaks_of(block.channels).max()))
        streamed.cleaned_peak = max(streamed.cleaned_peak, float(peaks_of(block.cleaned).max()))
        cleaned_out.write(block.cleaned * streamed.cleaned_gain)


def _separated(
    recording: Recording, sample: Sample, model: "Separator", remove: Sequence[int]
) -> Iterator[_Block]:
    """Every block of the recording with its results. Rows with a gap are NaN in those."""
    waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()
    filler = np.median(sample.rows[:: max(1, len(sample.rows) // 1024)], axis=0)

    def model_input() -> Blocks:
        for span in recording.spans():
            block = recording.read(*span)
            used, gaps = sample.channels.select(block), np.empty(0, np.intp)
            if recording.may_have_gaps and not np.isfinite(used).all():
                gaps = np.flatnonzero(~np.isfinite(used).all(axis=1))
                used = used.copy()
                used[gaps] = filler
            waiting.append((block, gaps))
            yield used

    sources = _through(model, "transform", model_input(), recording)
    changes: Blocks | None = None
    if remove:
        sources, for_changes = _forked(sources)
        changes = _changes(model, for_changes, remove, recording)
    for separated in sources:
        change = next(changes) if changes else None
        block, gaps = waiting.popleft()
        cleaned = None if change is None else block + sample.channels.spread(change)
        if not np.isfinite(separated).all():
            raise ValueError(f"{recording.name} has values too large for this model. Fit a model to it.")
        separated[gaps] = np.nan
        if cleaned is not None:
            cleaned[gaps] = np.nan
        yield _Block(block, separated, cleaned, len(gaps))


def _changes(model: "Separator", sources: Blocks, remove: Sequence[int], recording: Recording) -> Blocks:
    """What removing the sources does to the channels. A difference spares what the model leaves out."""
    whole, reduced = _forked(sources)
    kept = ~np.isin(np.arange(model.n_components_), remove)
    before = _through(model, "inverse_transform", whole, recording)
    after = _through(model, "inverse_transform", (block * kept for block in reduced), recording)
    return (without - with_all for without, with_all in zip(after, before, strict=True))


def _forked(blocks: Blocks) -> tuple[Blocks, Blocks]:
    """Two iterators over the same blocks. Unlike itertools.tee, it frees a block once both have passed it."""

    def branch(own: deque[np.ndarray], other: deque[np.ndarray]) -> Blocks:
        while True:
            if not own:
                if (block := next(blocks, None)) is None:
                    return
                own.append(block)
                other.append(block.copy())
            yield own.popleft()

    first: deque[np.ndarray] = deque()
    second: deque[np.ndarray] = deque()
    return branch(first, second), branch(second, first)


def _through(model: "Separator", method: str, blocks: Blocks, recording: Recording) -> Blocks:
    """`blocks` through a method of the model, cut at the same places as they came."""
    across_blocks: Callable[[Blocks], Blocks] | None = getattr(model, f"{method}_blocks", None)
    if across_blocks is None:
        yield from map(getattr(model, method), blocks)
        return
    pieces = across_blocks(blocks)
    held: list[np.ndarray] = []
    for start, stop in recording.spans():
        while sum(map(len, held)) < stop - start:
            held.append(next(pieces))
        joined = np.concatenate(held)
        held = [joined[stop - start :]]
        yield joined[: stop - start]
