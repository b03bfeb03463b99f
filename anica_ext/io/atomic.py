"""Writes a file so that it is either complete or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"


def partial_path(path: Path) -> Path:
    """A hidden, unique name beside `path` that nobody would take for a finished file."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path to write. It becomes `path` if the block ends normally, or else is deleted."""
    partial = partial_path(Path(path))
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)
