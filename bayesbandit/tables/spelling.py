"""Names and numbers, however they were typed."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesbandit.checks import Bools, Floats

YES_NO = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(("no", "n", "false", "f"), 0.0)
OTHER_MARK = {".": ",", ",": "."}
# A thousand and more to some readers, and less to others.
TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def folded(name: Any) -> str:
    """What is left of a name when letter case, stray spaces and Unicode's look-alikes are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def written(cell: Any) -> str:
    """A cell of any type as text; a blank is empty."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, Decimal):
        return "" if cell.is_nan() else f"{cell.normalize():f}"
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and abs(float(cell)) < 2**53:
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell)


def bare(name: Any) -> str:
    """Folded, and without a final period, a whole number's zero decimals or an export's mark of text."""
    return re.sub(r"^'(?=[=+@-])|(?<=\w)\.$|^(-?\d+)[.,]00?$", r"\1", folded(name))


def _as_number(name: Any) -> Any:
    text = bare(name)
    return float(text.replace(",", ".")) if re.fullmatch(r"[+-]?\d{1,15}([.,](\d\d?|0+))?", text) else text


def positions(texts: Sequence[str], names: Sequence[Any]) -> list[list[int]]:
    """For each text, the names it may stand for: the very same, or else the same folded, or as a number."""
    found: list[list[int]] = [[] for _ in texts]
    for key in (lambda name: str(name).strip(), folded, _as_number):
        places: dict[Any, list[int]] = {}
        for place, name in enumerate(names):
            places.setdefault(key(name), []).append(place)
        found = [known or places.get(key(text), []) for known, text in zip(found, texts, strict=True)]
    return found


def matches(text: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def is_one_word(text: pa.Array) -> bool:
    """True only if all cells are plain ASCII with no space, which spares trimming and folding them."""
    letters = np.frombuffer(text.buffers()[2] or b"", np.int8)  # Bytes beyond ASCII are negative.
    return bool(letters.min(initial=127) > ord(" "))


def without(text: pa.Array, unwanted: Bools) -> pa.Array:
    """The same text with nulls where it is `unwanted`. Nothing is copied."""
    if not unwanted.any():
        return text
    valid = ~unwanted & text.is_valid().to_numpy(zero_copy_only=False)
    mask = pa.py_buffer(np.packbits(np.pad(valid, (text.offset, 0)), bitorder="little"))
    return pa.Array.from_buffers(text.type, len(text), [mask, *text.buffers()[1:]], offset=text.offset)


def plain_numbers(text: pa.Array) -> Floats | None:
    """NaN for a null; None unless all the others are written as a program writes numbers."""
    try:
        pc.cast(text[:100], pa.float64())  # Arrow reads to the end before it gives up.
        values = pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None
    return values.to_numpy(zero_copy_only=False, writable=True)


def numbers_with(mark: str, text: pa.Array) -> Floats:
    """Numbers whose decimal mark is `mark`, with thousands in groups or not; NaN for any other text."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    gaps = OTHER_MARK[mark] + " '\u2019"
    groups = "|".join(rf"([{gap}]\d{{3}})+" for gap in gaps)
    fits = matches(text, rf"^[+-]?((\d+|[1-9]\d{{0,2}}({groups}))([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$")
    digits = pc.replace_substring_regex(pc.if_else(fits, text, None), f"[{gaps}]", "")
    values = pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
    return values.to_numpy(zero_copy_only=False, writable=True)
