"""How every command talks to the user: errors and warnings are one line each, on standard error."""

import errno
import gc
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, TextIO

# The user can put these right. Anything else is a bug of ours, and keeps its traceback.
USER_ERRORS = (ValueError, OSError, MemoryError)
INTERRUPTED = 130


def run_with_plain_messages(command: Callable[[], object]) -> None:
    warnings.showwarning = _show_warning
    # Leaves as after Ctrl-C, so that unfinished files are deleted.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Importing torch and scikit-learn makes a million objects, none of them garbage worth searching for.
    gc.set_threshold(200_000)
    try:
        command()
    except USER_ERRORS as error:
        say(f"Error: {describe(error)}", sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()


def describe(error: BaseException) -> str:
    """The cause of `error` and, for the system's own errors, the remedy."""
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs, or use fewer channels."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.strerror}. Free some space or choose another disk, and run again."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error) or type(error).__name__


def say(text: str, stream: TextIO | None = None) -> None:
    """Prints one line. Control characters, which a file or column name could hold, become spaces."""
    print(
        "".join(character if character.isprintable() else " " for character in text), file=stream, flush=True
    )


def warn(message: object) -> None:
    say(f"Warning: {message}", sys.stderr)


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    warn(message)
