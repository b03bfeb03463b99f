"""The one timer, the memory gauge, and the machine's own limits."""

import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from .case import OURS, Case, Work

ROUNDS, MIN_ROUNDS = 9, 3
# A sample repeats short work for this long, so that the clock's grain does not show.
SAMPLE_SECONDS = 0.02


def _seconds(work: Work, device: torch.device, calls: int = 1) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def time_side_by_side(
    works: dict[str, Work], device: torch.device, budget: float, threads: dict[str, int] | None = None
) -> dict[str, np.ndarray]:
    """Samples of each work's seconds. They take turns, so that a slow spell of the machine hits them all."""

    def sample(name: str, calls: int) -> float:
        if threads:
            torch.set_num_threads(threads[name])
        return _seconds(works[name], device, calls)

    warm = {name: sample(name, 1) for name in works}
    calls = {name: max(1, int(SAMPLE_SECONDS / seconds)) for name, seconds in warm.items()}
    rounds = int(np.clip(budget / sum(warm[name] * calls[name] for name in works), MIN_ROUNDS, ROUNDS))
    samples = np.array([[sample(name, calls[name]) for name in works] for _ in range(rounds)])
    return dict(zip(works, samples.T, strict=True))


def _status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def peak_bytes(work: Work, device: torch.device) -> int:
    """How far one call raises the resident memory, or on a GPU what torch has allocated."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    work()
    return max(0, _status_bytes("VmHWM") - before)


def machine_limits(device: torch.device) -> dict[str, float]:
    """The best float32 rate of a large matrix product, and the bytes read and written a second by a copy."""
    side, length = (8192, 2**28) if device.type == "cuda" else (1024, 2**26)
    matrix, source = torch.randn(side, side, device=device), torch.ones(length, device=device)
    works = {"product": lambda: matrix @ matrix, "copy": partial(torch.zeros_like(source).copy_, source)}
    if device.type == "cpu":
        works["numpy"] = lambda: matrix.numpy() @ matrix.numpy()
    best = {name: seconds.min() for name, seconds in time_side_by_side(works, device, 2).items()}
    return {"bytes": 2 * source.nbytes / best.pop("copy"), "flops": 2 * side**3 / min(best.values())}


def run_case(
    case: Case, device: torch.device, threads: int, limits: dict[str, float], budget: float
) -> dict[str, Any]:
    """Checks every contender's result, and then times them."""
    torch.manual_seed(0)
    torch.compiler.reset()
    contest = case.prepare(device)
    torch.cuda.empty_cache()  # JAX needs memory too
    results: dict[str, dict[str, Any] | None] = {}
    works, counts = {}, {name: contest.threads.get(name, threads) for name in contest.contenders}
    with threadpool_limits(threads, user_api="blas"):
        for name, prepare in contest.contenders.items():
            torch.set_num_threads(counts[name])
            try:
                works[name] = prepare()
            except ImportError:
                results[name] = None
                continue
            results[name] = {
                "score": contest.check(name, works[name]()),
                "peak_bytes": peak_bytes(works[name], device),
            }
        for name, samples in time_side_by_side(works, device, budget, counts).items():
            low, median, high = np.quantile(samples, [0.25, 0.5, 0.75])
            results[name] |= {
                "seconds": median / contest.repeats.get(name, 1),
                "spread": (high - low) / median,
            }
    torch.set_num_threads(threads)
    seconds = results[OURS]["seconds"] * counts[OURS] / threads  # the limits are for `threads`
    shares = {kind: getattr(contest, kind) / seconds / limit for kind, limit in limits.items()}
    return {
        "kernel": case.kernel,
        "shape": case.shape,
        "size": case.size,
        "results": results,
        "shares": shares,
    }
