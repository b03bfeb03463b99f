"""Matches a saved model to another recording."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..io.atomic import PathLike
from ..io.models import load_with_context
from ..io.recording import Recording

if TYPE_CHECKING:
    from ..estimators.base import Separator


@dataclass(frozen=True)
class FittedOn:
    """What a model file says of the recording that it was fitted on."""

    n_channels: int
    used: list[int]
    # Of the used channels, if they came from a table with a header.
    names: list[str] | None
    mixing: str | None


def fitted_on(recording: Recording, used: list[int], mixing: str) -> FittedOn:
    names = [recording.channel_names[i] for i in used] if recording.named_by_user else None
    return FittedOn(recording.n_channels, used, names, mixing)


def open_model(source: "PathLike | Separator", device: str | None) -> tuple["Separator", FittedOn]:
    """A model that is ours to change, from a file or from a fitted estimator."""
    model: Any
    if hasattr(source, "transform"):
        model, context = copy.copy(source), None
        model.device = device or model.device
        if not hasattr(model, "n_components_"):
            raise ValueError(f"This {type(model).__name__} is not fitted. Call fit first.")
    else:
        model, context = load_with_context(Path(source), device)
    # Columns are matched by name here, and then reach the model as plain arrays.
    names = vars(model).pop("feature_names_in_", None)
    width = model.n_features_in_
    return model, FittedOn(**context) if context else FittedOn(
        width, list(range(width)), _listed(names), None
    )


def channels_for(model: "Separator", origin: FittedOn, recording: Recording) -> list[int]:
    """Which channels of `recording` the model takes, in its order."""
    rate = getattr(model, "sample_rate", None)
    if rate and recording.sample_rate and rate != recording.sample_rate:
        raise ValueError(
            f"The model undoes echoes at {rate:g} Hz, and {recording.name} has {recording.sample_rate:g} Hz. "
            "Resample the recording."
        )
    names = recording.channel_names
    if origin.names and recording.named_by_user and len(set(origin.names)) == len(origin.names):
        missing = [name for name in origin.names if names.count(name) != 1]
        if missing:
            raise ValueError(
                f"The model needs one column named {missing[0]!r}, and {recording.name} has the channels "
                f"{', '.join(names)[:200]}. Rename the columns to match."
            )
        return [names.index(name) for name in origin.names]
    if recording.n_channels != origin.n_channels:
        raise ValueError(
            f"The model was fitted on {origin.n_channels} channels, and {recording.name} has "
            f"{recording.n_channels}. Give a recording from the same sensors, in the same order."
        )
    return origin.used


def _listed(names: Any) -> list[str] | None:
    return None if names is None else list(names)
