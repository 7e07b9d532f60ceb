"""Arrays, names and times as the JSON of a record."""

import base64
import datetime as dt
import math
from typing import Any

import numpy as np
import pandas as pd

from bayesbandit.checks import Floats, brief

_MOST_SPELLED_OUT = 256


def pack_array(values: Any) -> Any:
    """Lists that can be read by eye or, for many numbers or any that JSON lacks, their bytes."""
    array = np.asarray(values, dtype="<f8")
    if 0 < array.size <= _MOST_SPELLED_OUT and np.isfinite(array).all():
        return array.tolist()
    return {"shape": array.shape, "float64": base64.b64encode(array.tobytes()).decode()}


def unpack_array(packed: Any) -> Floats:
    if isinstance(packed, dict):
        return (
            np.frombuffer(base64.b64decode(packed["float64"]), "<f8").reshape(packed["shape"]).astype(float)
        )
    return np.array(packed, dtype=float)


def pack_value(name: str, value: Any) -> Any:
    """A name or a time that a user gave."""
    if isinstance(value, dt.datetime | np.datetime64) and not pd.isna(value):
        return {"timestamp": pd.Timestamp(value).isoformat()}
    if isinstance(value, dt.timedelta | np.timedelta64) and not pd.isna(value):
        return {"duration": pd.Timedelta(value).isoformat()}
    if type(value) is dt.date:
        return {"date": value.isoformat()}
    if isinstance(value, pd.Period):
        return {"period": [value.ordinal, value.freqstr]}
    if isinstance(value, pd.Interval):  # As pd.cut makes. An end may be infinite, which JSON lacks.
        ends = [
            str(end) if end in (-math.inf, math.inf) else pack_value(name, end)
            for end in (value.left, value.right)
        ]
        return {"interval": [*ends, value.closed]}
    if isinstance(value, tuple):
        return {"tuple": [pack_value(name, part) for part in value]}
    plain = value.item() if isinstance(value, np.number | np.bool_) else value
    if value is None or isinstance(plain, str | int) or (isinstance(plain, float) and math.isfinite(plain)):
        return plain
    raise ValueError(f"A store cannot keep {name} {brief(value)}. Use a finite number, text or a date.")


def unpack_value(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "period":
        return pd.Period(ordinal=content[0], freq=content[1])
    if kind == "interval":
        return pd.Interval(
            *(float(x) if isinstance(x, str) else unpack_value(x) for x in content[:2]), content[2]
        )
    if kind == "tuple":
        return tuple(map(unpack_value, content))
    return {"timestamp": pd.Timestamp, "duration": pd.Timedelta, "date": dt.date.fromisoformat}[kind](content)
