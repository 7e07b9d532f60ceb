"""Dates in the spellings that people and spreadsheets use, never guessing between day and month."""

import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesbandit.checks import Bools, Floats
from bayesbandit.tables.spelling import folded, matches, without

ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_SETTLE = 'Write it like 2024-01-31, or set dates to "day-first", "month-first" or "year-first"'
_DAY_AND_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:(?:T|,?\s+|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$"
)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"


def read_dates(text: pa.Array, order: str | None, refuse: Callable[[Bools, str], None]) -> Any:
    """As datetime64, with NaT for a blank. A time with a zone becomes UTC."""
    given = without(text, pc.binary_length(text).to_numpy() == 0)
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            pc.cast(given[:100], kind)  # Arrow reads to the end before it gives up.
            return pc.cast(given, kind).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    encoded = text.dictionary_encode()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy()

    def refuse_spellings(wrong: Bools, fault: str) -> None:
        if wrong.any():
            refuse(wrong[codes], fault)

    parts = pc.extract_regex(pc.replace_substring_regex(spellings, r"[\s\pZ]+", " "), _DAY_AND_CLOCK)
    filled = pc.binary_length(spellings).to_numpy() > 0
    days = _days(parts.field("day"), filled, order, refuse_spellings)
    return (days + _clocks(parts, filled, refuse_spellings))[codes]


def _days(text: pa.Array, filled: Bools, order: str | None, refuse: Callable[[Bools, str], None]) -> Any:
    encoded = text.dictionary_encode()
    spellings, codes = [folded(day) for day in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
    orders = [order] if order else list(ORDERS)
    readings = np.array([[_day(day, each) for day in spellings] for each in orders], "datetime64[D]")
    unread = np.isnat(readings)[:, codes] & filled
    hint = f"a {order} date" if order else "a date"
    refuse(unread.all(axis=0), f"is not {hint}. Write it like 2024-01-31")
    fitting = readings[~unread.any(axis=1)]
    if not len(fitting):
        refuse(
            unread[unread.sum(axis=1).argmin()],
            "has day and month in another order than the other dates. Write them all like 2024-01-31",
        )
    # 05-Mar-24 is how spreadsheets write 5 March: it is in doubt only if year-first dates lie closer.
    if len(fitting) == len(ORDERS) and not any(
        re.search(r"\d ?[ ./-] ?\d\d? ?[ ./-] ?\d", x) for x in spellings
    ):
        spans = np.ptp(fitting[:, ~np.isnat(fitting[0])], axis=1) if filled.any() else [0]
        fitting = fitting[:1] if spans[0] <= spans[-1] else fitting
    refuse((fitting != fitting[0]).any(axis=0)[codes] & filled, f"is an ambiguous date. {_SETTLE}")
    # A spreadsheet in another locale converts the dates that it can read with day and month swapped,
    # and leaves the others as text.
    converted = np.array([bool(re.match(r"\d{4}-", day)) for day in spellings])
    typed = np.array([bool(re.match(r"\d\d?[./-]\d", day)) for day in spellings])
    if converted.any() and typed.any():
        stamps = pd.DatetimeIndex(fitting[0])
        if (stamps.day[converted] <= 12).all() and (stamps.day[typed] > 12).all():
            refuse(
                (converted & (stamps.day != stamps.month))[codes],
                "may have had day and month swapped by a spreadsheet, which left the other dates as text. "
                "Check the column, and write every date like 2024-01-31",
            )
    return fitting[0][codes].astype("datetime64[us]")


def _day(text: str, order: str) -> date | None:
    """Three fields, of which the month may be a word, and perhaps a weekday, which must be right."""
    if len(text) > 60 or not re.fullmatch(r"[a-z\d ,./()'-]+", text, re.ASCII):
        return None
    fields = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", " ", text))
    weekdays = {field: number for field in fields if (number := _named(field, _WEEKDAYS))}
    fields = [field for field in fields if field not in weekdays]
    if len(fields) != 3:
        return None
    if fields[0].isalpha():
        order = "month-first"
    elif len(fields[0]) == 4:
        order = "year-first"
    elif fields[1].isalpha() and (order == "month-first" or len(fields[0]) == 1 or len(fields[2]) == 4):
        order = "day-first"
    year, month, day = (fields[i] for i in ORDERS[order])
    # Whoever starts with a year of two digits pads the month and the day.
    short = len(year) == 2 and (order != "year-first" or month.isalpha() or len(month + day) == 4)
    if len(day) > 2 or not (short or len(year) == 4):
        return None
    try:
        full = datetime.strptime(year, "%y").year if short else int(year)
        found = date(full, _named(month, _MONTHS) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
    return found if set(weekdays.values()) <= {found.isoweekday()} else None


def _named(word: str, names: str) -> int:
    """The place from 1 of the name that starts with these three letters or more; 0 if none does."""
    if len(word) < 3 or word.isdigit():
        return 0
    return next((i for i, name in enumerate(names.split(), 1) if name.startswith(word)), 0)


def numbered_dates(
    values: Floats, top: pa.Array, order: str | None, refuse: Callable[[Bools, str], None]
) -> Any:
    """The dates that numbers such as 28122023 stand for; None if they put rows in order as they are.

    `top` has the first of them as they are written.
    """
    filled = ~np.isnan(values)
    given = values[filled]
    if not len(given):
        return None
    padded = matches(top, r"^0\d")  # Rather than a count of days, which has five digits too.
    for digits in (4,) if order == "year-first" else (4, 2):
        first, second, year = given // 10 ** (digits + 2), given // 10**digits % 100, given % 10**digits
        fits = (given == np.rint(given)) & _may_be_day(first, second)
        if digits == 4:
            sure = 2 * (fits & _may_be_year(year)).sum() > len(given)
        elif (sure := fits.all() and (first.max() > 9 or padded.any())) and order is None:
            keys = ((year * 100 + second) * 100 + first, (year * 100 + first) * 100 + second)
            refuse(filled & any(_reorders(given, key) for key in keys), f"may be a date. {_SETTLE}")
            return None
        if sure:
            spelled = (f"{x:0{digits + 4}.0f}" for x in values)
            dates = [
                f"{x[:2]}.{x[2:4]}.{x[4:]}" * bool(known) for x, known in zip(spelled, filled, strict=True)
            ]
            return read_dates(pa.array(dates, pa.large_string()), order, refuse)
    # With no day, as 12.2023 and 122023; with a time of day; or with no year, as 03.01.
    doubtful = matches(top, r"^0\d[.,]\d\d\.?$").any()
    for whole in (np.round(given * 1e4, 6), given, given // 1e4, given // 1e6):
        start, year = whole // 1e4, whole % 1e4
        if ((whole == np.rint(whole)) & _may_be_year(year)).all():
            dated = (((start >= 1) & (start <= 12)) | _may_be_day(start // 100, start % 100)).all()
            doubtful |= dated and (_reorders(given, year * 1e4 + start) or start.max() > 12)
    refuse(
        filled & doubtful, "may be a date, which would not sort as this number does. Write it like 2024-01-31"
    )
    return None


def _may_be_day(first: Floats, second: Floats) -> Bools:
    least = np.minimum(first, second)
    return (least >= 1) & (least <= 12) & (np.maximum(first, second) <= 31)


def _may_be_year(year: Floats) -> Bools:
    return (year >= 1950) & (year < 2100)


def _reorders(values: Floats, keys: Floats) -> bool:
    return bool((np.diff(keys[np.argsort(values)]) < 0).any())


def _clocks(parts: pa.StructArray, filled: Bools, refuse: Callable[[Bools, str], None]) -> Any:
    hour, minute, second = (
        pc.cast(pc.utf8_lpad(parts.field(name), 1, "0"), pa.float64()).to_numpy()
        for name in ("hour", "minute", "second")
    )
    half, zone = (pc.utf8_lower(parts.field(name)).to_pandas() for name in ("half", "zone"))
    twelve, zoned = (half != "").to_numpy(), (zone != "").to_numpy()
    refuse((hour > np.where(twelve, 12, 23)) | (minute > 59) | (second >= 61), "has no such time of day")
    if zoned.any():
        refuse(filled & ~zoned, "has no time zone, unlike other rows. Give all or none of them one")
    hour = np.where(twelve, hour % 12 + 12 * (half == "pm").to_numpy(), hour)
    ahead = zone.map({name: _minutes_ahead(name) for name in zone.unique()}).to_numpy(dtype=float)
    return np.rint(((hour * 60 + minute - ahead) * 60 + second) * 1e6).astype("timedelta64[us]")


def _minutes_ahead(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (int(digits[:2]) * 60 + int(digits[2:])) * (-1 if zone.startswith("-") else 1)
