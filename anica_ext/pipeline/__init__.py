"""Files in, sources and a report out: the functions behind `anica separate` and `anica apply`."""

from .batches import batch
from .runs import Result, apply, separate

__all__ = ["Result", "apply", "batch", "separate"]
