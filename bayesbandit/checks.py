"""Checks of what users pass in, each raising a ValueError that names the value and the fix."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]


def whole_number(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    """`value` as an int; 1e6 counts as whole, and True does not."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not (isinstance(value, numbers.Integral) or float(value).is_integer()) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} is {int(value):,}, above the limit of {most:,}. Ask for less.")
    return int(value)


def real_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a finite float from `least` to `most`, both included."""
    unfit = isinstance(value, bool) or (isinstance(value, int) and abs(value) > 1e308)
    if unfit or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {brief(value)}.")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must lie from {least:g} to {most:g}, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any, most: float = math.inf) -> float:
    """`value` as a finite float above zero, and at most `most`."""
    if (number := float(positive_array(name, real_number(name, value)))) > most:
        raise ValueError(f"{name} must lie above 0 and be at most {most:g}, not {value!r}.")
    return number


def finite_array(name: str, values: Any) -> Floats:
    """`values` as a new float array of any shape, with nothing missing or infinite."""
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "biufO" or np.ma.is_masked(values):
            raise TypeError
        array = given.astype(float, order="C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must hold numbers only, not {brief(values)}.") from None
    refuse_where(~np.isfinite(array), name, array, "be finite")
    return array


def positive_array(name: str, values: Any) -> Floats:
    """`values` as a new float array of finite numbers above zero."""
    array = finite_array(name, values)
    refuse_where(array <= 0, name, array, "be above 0")
    return array


def refuse_where(wrong: Bools, name: str, values: Floats | Ints, rule: str, fix: str = "") -> None:
    """Name the first of `values` that is `wrong`, and its position if there are several."""
    if wrong.any():
        index = tuple(int(i) for i in np.argwhere(wrong)[0])
        place = f" (at position {index[0] if len(index) == 1 else index})" if wrong.size > 1 else ""
        raise ValueError(f"{name} must {rule}, not {values[index]:.12g}{place}. {fix}".rstrip())


def one_of(name: str, value: Any, known: Collection[str]) -> str:
    """`value`, which must be one of two or more `known` words."""
    if not isinstance(value, str) or value not in known:
        *others, last = (f'"{word}"' for word in known)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {brief(value)}.")
    return value


def direction(better: Any) -> float:
    """The sign that turns a reward into something to maximise."""
    return 1.0 if one_of("better", better, ("higher", "lower")) == "higher" else -1.0


def suggestion(wrong: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = {str(name).casefold(): name for name in known}
    nearest = difflib.get_close_matches(str(wrong).casefold(), names, n=1)
    listed = ", ".join(map(repr, list(names.values())[:20])) + (", ..." if len(names) > 20 else "")
    return f"Did you mean {names[nearest[0]]!r}?" if nearest else f"Use one of: {listed}."


def joined(texts: Iterable[str], most: int = 30) -> str:
    """ "a, b and c", with a count in place of the texts past `most`."""
    if len(texts := list(texts)) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1:,} others"]
    return " and ".join([", ".join(texts[:-1]), texts[-1]]) if len(texts) > 1 else "".join(texts)


def brief(value: object) -> str:
    """A repr short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {brief(value)}.")
    return bool(value)
