"""A model's names and coordinates in forms that xarray, ArviZ and netCDF can all hold."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.arms.model import RewardModel

# What results call their own axes and variables, and what ArviZ calls those that it adds.
_RESERVED = {"chain", "draw", "sample", "__sample__", "arm", "copy", "mean_reward", "ci_bound", "", "."}


def held_name(name: str) -> str:
    """ "mg/kg" becomes "mg_kg", and "draw" becomes "draw_"."""
    held = re.sub("[/\0]", "_", name)
    return held + "_" * (held in _RESERVED)


def held_labels(labels: Sequence[Any]) -> Any:
    """Numbers or dates if all are, or else text."""
    if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
        if (numbers := np.array(labels)).dtype.kind in "biuf":
            return numbers
    elif all(isinstance(x, datetime.date | np.datetime64) and not getattr(x, "tzinfo", None) for x in labels):
        return pd.DatetimeIndex(labels).to_numpy()
    return np.array([label_text(label) for label in labels])


def label_text(label: Any) -> str:
    if isinstance(label, tuple):  # NumPy's scalars would print their types.
        return str(tuple(x.item() if isinstance(x, np.generic) else x for x in label))
    return str(label)


def axes(model: RewardModel, name: str, count: int) -> tuple[list[str], dict[str, Any]]:
    """The names of the `count` axes of a variable, and the labels of those that have some, but `arm`."""
    dims: list[str] = []
    coords = {}
    for place, dim in enumerate([*model.dims.get(name, ()), *[None] * count][:count]):
        held = dim if dim == "arm" and model.arm_names else None if dim is None else held_name(dim)
        if held is None or held in dims:  # xarray cannot hold two axes of one name, as a covariance has.
            held = f"{held_name(name)}_dim_{place}"
        dims.append(held)
        if dim in model.coords and held != "arm":
            coords[held] = held_labels(model.coords[dim])
    return dims, coords
