"""Shows how far a long job has come, and the time left."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LOG_LINES = 5.0


@contextmanager
def progress_of(step: str, total: int, show: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far. A terminal gets a bar, and a log lines."""
    if not show:
        yield lambda done: None
    elif not sys.stderr.isatty():
        yield _line_printer(step, total)
    else:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(
            *Progress.get_default_columns(), "left", console=Console(stderr=True), transient=True
        ) as bar:
            task = bar.add_task(step, total=total)
            yield lambda done: bar.update(task, completed=done)


def _line_printer(step: str, total: int) -> Callable[[int], None]:
    started = printed = time.monotonic()

    def print_line(done: int) -> None:
        nonlocal printed
        now = time.monotonic()
        if done and now - printed >= SECONDS_BETWEEN_LOG_LINES:
            printed = now
            print(
                f"{step}: {done / total:.0%}, {(now - started) * (total / done - 1):.0f} s left",
                file=sys.stderr,
            )

    return print_line
