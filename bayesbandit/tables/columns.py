"""Columns whose every cell knows its row, and their conversion to arms, ids, outcomes, numbers and dates."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesbandit.checks import Bools, Floats, Ints, brief, suggestion
from bayesbandit.tables.dates import numbered_dates, read_dates
from bayesbandit.tables.spelling import (
    OTHER_MARK,
    TWO_WAYS,
    YES_NO,
    bare,
    folded,
    is_one_word,
    matches,
    numbers_with,
    plain_numbers,
    positions,
    without,
    written,
)

MOST_CATEGORIES = 200
NEVER_CALCULATED = (
    "is a formula with no saved result: the workbook was never calculated. Open it in a spreadsheet, "
    "recalculate, and save it again"
)


@dataclass(frozen=True)
class Labels:
    """The code behind each value label of a column, and the labels whose codes are steps of a `scale`."""

    codes: dict[str, float]
    scale: set[str]


@dataclass
class Table:
    """`rows` numbers the rows as a spreadsheet shows them; for a DataFrame it holds the index.

    `rest` has the columns not asked for. With `points`, as between commas, 1.234 has a decimal point.
    """

    name: str
    cells: dict[Any, pd.Series]
    rows: Any
    decimal: str | None = None
    dates: str | None = None
    points: bool = False
    rest: list[tuple[str, pd.Series]] = field(default_factory=list)
    labels: dict[Any, Labels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: Any) -> bool:
        return name in self.cells

    def __getitem__(self, name: Any) -> "Column":
        """The column that was asked for by this name."""
        return Column(self, name, self.cells[name])

    def take(self, which: Ints | Bools) -> "Table":
        cells = {name: column.iloc[which] for name, column in self.cells.items()}
        rest = [(name, column.iloc[which]) for name, column in self.rest]
        return replace(self, cells=cells, rows=self.rows[which], rest=rest)

    def features(self, names: Sequence[Any]) -> pd.DataFrame:
        """These columns as numbers: a numeric one standardised, and any other as 0 or 1 for each value."""
        columns: dict[str, Any] = {}
        for column in map(self.__getitem__, names):
            if column.is_numeric():
                values = column.numbers()
                columns[str(column.name)] = (values - values.mean()) / (values.std() or 1)
                continue
            labels, codes = column.categories()
            if len(labels) > MOST_CATEGORIES:
                raise ValueError(
                    f"{self.name}: column {column.name!r} has {len(labels):,} different values, above the "
                    f"limit of {MOST_CATEGORIES} for a feature. Leave it out, or group them."
                )
            columns |= {f"{column.name}={label}": codes == code for code, label in enumerate(labels)}
        return pd.DataFrame(columns, index=range(len(self)), dtype=float)


class Column:
    """Each conversion gives an entry for every row, or raises a ValueError with the row and the value."""

    def __init__(self, table: Table, name: Any, cells: pd.Series) -> None:
        self.table, self.name, self._cells = table, name, cells

    @cached_property
    def text(self) -> pa.Array:
        """Every cell as text with no space around it; a blank is empty."""
        cells = self._cells
        if _is_text(cells) or cells.dtype.kind in "iu":
            text = pa.table([pa.array(cells, from_pandas=True)], ["cells"])[0].combine_chunks()
        else:
            # In a mixed column True and 1 would share a code.
            codes, distinct = (np.arange(len(cells)), cells) if cells.dtype == object else cells.factorize()
            text = pa.array([*map(written, distinct.array), ""]).take(codes % (len(distinct) + 1))
        text = text.cast(pa.large_string())
        text = text.fill_null("") if text.null_count else text
        return text if is_one_word(text) else pc.utf8_trim_whitespace(text)

    @property
    def blank(self) -> Bools:
        if self._cells.dtype.kind in "biufM":
            return self._cells.isna().to_numpy()
        return pc.binary_length(self.text).to_numpy() == 0

    def take(self, which: Bools) -> "Column":
        return Column(self.table.take(which), self.name, self._cells.iloc[which])

    def refuse(self, wrong: Bools, fault: str) -> None:
        """Stop at the first row that is `wrong`. `fault` continues a sentence that begins with its value."""
        if wrong.any():
            first, others = int(wrong.argmax()), int(wrong.sum()) - 1
            value = self.text[first].as_py()
            subject = f"{brief(value)} in column {self.name!r}" if value else f"column {self.name!r}"
            more = f" {others:,} more row{'s are' if others > 1 else ' is'} like it." if others else ""
            where = f"{self.table.name}, row {self.table.rows[first]}: {subject}"
            where = where if self.table.name else f"{self.name[:1].upper()}{self.name[1:]} {brief(value)}"
            raise ValueError(f"{where} {fault}{'.' * (fault[-1] not in '.?')}{more}")

    def check(self, test: Callable[[Ints], object], among: Bools | None = None) -> None:
        """Run `test` on the positions of all rows, and if it raises a ValueError, name the row at fault."""
        rows = np.arange(len(self.table)) if among is None else np.flatnonzero(among)
        if not len(rows) or (fault := _fault(test, rows)) is None:
            return
        while len(rows) > 1:
            first, second = np.array_split(rows, 2)
            rows = first if _fault(test, first) else second
        if (own := _fault(test, rows)) is None:
            raise ValueError(f"{self.table.name}: {fault}")
        self.refuse(np.arange(len(self.table)) == rows[0], f"is impossible. {own}")

    def choices(self, names: Sequence[Any], what: str = "an arm", blank: bool = False) -> Ints:
        """Each cell's position among `names`; -1 for a blank, if that is allowed."""
        spellings, codes = self._distinct
        found = positions(spellings, names)
        if not blank:
            self._refuse_blanks(self.blank)
        numbers = np.array([places[0] if len(places) == 1 else -1 for places in found], dtype=np.int64)[codes]
        if (wrong := (numbers < 0) & ~self.blank).any():
            if labels := self.table.labels.get(self.name):
                coded = pd.Series([labels.codes.get(label, label) for label in spellings], dtype=object)
                with suppress(ValueError):
                    return Column(replace(self.table, labels={}), self.name, coded.iloc[codes]).choices(
                        names, what, blank
                    )
            first = codes[wrong.argmax()]
            alike = (
                np.array([bare(spelling) == bare(spellings[first]) for spelling in spellings])[codes] & wrong
            )
            if found[first]:
                twins = " or ".join(repr(names[place]) for place in found[first])
                self.refuse(alike, f"could be {twins}. Spell it exactly")
            self.refuse(alike, f"is not {what}. {suggestion(spellings[first], names)}")
        return numbers

    def categories(self) -> tuple[list[str], Ints]:
        """The distinct values, sorted and each in its commonest spelling, and every cell's position there."""
        spellings, codes = self._distinct
        rarest_first = np.argsort(-np.bincount(codes), kind="stable")[::-1]
        names = {bare(spellings[code]): spellings[code] for code in rarest_first}
        by_value = plain_numbers(pa.array([name or None for name in names], pa.string())) is not None
        keys = sorted(names, key=(lambda key: float(key or "inf")) if by_value else None)
        places = {key: place for place, key in enumerate(keys)}
        numbers = np.array([places[bare(spelling)] for spelling in spellings], dtype=np.int64)
        return [names[key] for key in keys], numbers[codes]

    def ids(self, fix: str = "") -> pd.Index:
        """Text that names each row once. Leading zeros count, and letter case does not."""
        self._refuse_blanks(self.blank)
        if is_one_word(self.text):
            keys = pc.ascii_lower(self.text)
        else:
            keys = pa.array(map(folded, self.text.to_pylist()), pa.large_string())
        if _may_repeat(keys) and (repeated := keys.to_pandas().duplicated().to_numpy()).any():
            earlier = self.table.rows[pc.index(keys, keys[int(repeated.argmax())]).as_py()]
            self.refuse(repeated, f"is also in row {earlier}. Keep one row for each{fix}")
        return pd.Index(self.text.to_pandas())

    def numbers(self, blank: bool = False, binary: bool | Bools | None = None) -> Floats:
        """Finite numbers; NaN for a blank, if that is allowed.

        Yes and no are 1 and 0 in the rows that are `binary`: by default all, if no cell is another number.
        """
        values, missing, words = self._numbers
        if (wrong := ~np.isfinite(values) & ~missing).any():
            self.refuse(wrong & matches(self.text, "^="), NEVER_CALCULATED)
        if binary is None:
            binary = bool(words.any()) and bool(np.isin(values[np.isfinite(values)], (0, 1)).all())
        pending = ". Leave the cell blank if there is no value yet" * blank
        self.refuse(wrong, "is not a number" + ", or yes or no" * bool(np.any(binary)) + pending)
        if words.any() and pd.api.types.infer_dtype(self._cells) != "boolean":
            self.refuse(
                words & ~np.asarray(binary), f"is not a number: yes and no serve binary values only{pending}"
            )
        if not blank:
            self._refuse_blanks(missing)
        return values

    def is_numeric(self) -> bool:
        """Whether most filled cells are numbers, so that the rest are slips rather than categories."""
        values, missing, words = self._numbers
        if labels := self.table.labels.get(self.name):
            words = words | np.isin(self._distinct[0], list(labels.codes))[self._distinct[1]]
        return bool(2 * (np.isfinite(values) & ~words).sum() > (~missing).sum())

    def outcomes(
        self, values: Mapping[Any, float | None] | None = None, binary: bool | Bools | None = None
    ) -> Floats:
        """Numbers, or what `values` maps each cell to. A blank, or R's NA, is pending and becomes NaN."""
        if values is not None and not (
            isinstance(values, Mapping)
            and all(x is None or isinstance(x, numbers.Real | np.bool_) for x in values.values())
        ):
            raise ValueError(f"values must map what the cells say to numbers or None, not {brief(values)}.")
        if not values:
            return self.numbers(True, binary)
        known, by_word = dict(values), {folded(word): value for word, value in values.items()}
        # A spreadsheet or a DataFrame may hold a yes as TRUE.
        for word, twin in (("yes", "true"), ("no", "false"), ("true", "yes"), ("false", "no")):
            if word in by_word and twin not in by_word:
                known[twin] = by_word[word]
        known |= {} if "na" in by_word else {"NA": None}
        places = self.choices(list(known), "among the outcome's values", blank=True)
        return np.array([*known.values(), None], dtype=float)[places]

    def flags(self, needed: Bools | None = None) -> Bools:
        """Yes or no, true or false, 1 or 0. A blank is no, but is refused where a flag is `needed`."""
        values, missing, _ = self._numbers
        self.refuse(~np.isin(values, (0, 1)) & ~missing, "is neither yes nor no. Write 1 or 0")
        if needed is not None:
            self.refuse(
                missing & needed, "says neither yes nor no, though the row has an outcome. Write 1 or 0"
            )
        return values == 1

    def dates(self, blank: bool = False) -> Any:
        """As datetime64; NaT for a blank, if that is allowed. A time with a zone becomes UTC."""
        if not blank:
            self._refuse_blanks(self.blank)
        if self._cells.dtype.kind == "M":
            return pd.to_datetime(self._cells, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        return read_dates(self.text, self.table.dates, self.refuse)

    def times(self, blank: bool = False) -> Floats:
        """Numbers as they are, or dates as days since 1970: what puts rows in order."""
        if self._cells.dtype.kind in "biuf" or (self._cells.dtype.kind != "M" and self._mostly_digits()):
            values = self.numbers(blank, binary=False)
            top = Column(self.table, self.name, self._cells.iloc[:1000]).text
            if (dates := numbered_dates(values, top, self.table.dates, self.refuse)) is None:
                return values
        else:
            dates = self.dates(blank)
        return (dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")

    def _mostly_digits(self) -> bool:
        filled = self.text.take(np.flatnonzero(~self.blank)[:1000])
        digits = np.isfinite(np.fmax(numbers_with(".", filled), numbers_with(",", filled)))
        return bool(2 * digits.sum() > len(filled))

    def _refuse_blanks(self, missing: Bools) -> None:
        self.refuse(missing, "has no value. Fill it in, or remove the row if it holds a total or a note")

    @cached_property
    def _distinct(self) -> tuple[list[str], Ints]:
        encoded = self.text.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    @cached_property
    def _numbers(self) -> tuple[Floats, Bools, Bools]:
        """The values, NaN where a cell holds none; which are missing, not wrong; which say yes or no."""
        if (kind := self._cells.dtype.kind) in "biuf":
            values = self._cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
            missing = np.isnan(values)  # Arrow's NaN is not among its nulls.
            return values, missing, ~missing & (kind == "b")
        missing = self.blank | pc.equal(self.text, "NA").to_numpy(zero_copy_only=False)
        table, text = self.table, without(self.text, missing)
        points = table.decimal == "." or (
            table.decimal is None
            and (table.points or (_is_text(self._cells) and "." in _marks_shown(self.text[:1000])))
        )
        if points and (plain := plain_numbers(text)) is not None:
            return plain, missing, np.zeros_like(missing)
        stored = self._stored_numbers()
        encoded = without(text, ~np.isnan(stored)).fill_null("").dictionary_encode()
        spellings, codes = encoded.dictionary, encoded.indices.to_numpy()
        values = self._spelled_numbers(spellings, codes)
        words = np.isnan(values)
        values[words] = [YES_NO.get(folded(word), np.nan) for word in spellings.filter(words).to_pylist()]
        words &= ~np.isnan(values)
        if labels := table.labels.get(self.name):
            coded = np.array(
                [labels.codes[x] if x in labels.scale else np.nan for x in spellings.to_pylist()]
            )
            if not (np.abs(coded - values) > 0).any():  # Labels such as "0" and "1" may be coded 1 and 2.
                values = np.where(np.isnan(values), coded, values)
        return np.where(np.isnan(stored), values[codes], stored), missing, words[codes]

    def _stored_numbers(self) -> Floats:
        """The cells that a workbook or DataFrame holds as numbers, which have no spelling to doubt."""
        if _is_text(self._cells):
            return np.full(len(self._cells), np.nan)
        return np.array(
            [
                x if isinstance(x, numbers.Real | Decimal) and type(x) is not bool else np.nan
                for x in self._cells
            ],
            float,
        )

    def _spelled_numbers(self, spellings: pa.Array, codes: Ints) -> Floats:
        if self.table.decimal:
            return numbers_with(self.table.decimal, spellings)
        marks = _marks_shown(spellings)
        if not marks and (doubtful := matches(spellings, TWO_WAYS)).any():
            typed = [self.table[name].text for name, cells in self.table.cells.items() if _is_text(cells)]
            marks = {mark for text in typed for mark in _marks_shown(text)}
            if len(marks) != 1 and (not self.table.points or matches(spellings.filter(doubtful), ",").any()):
                self.refuse(
                    doubtful[codes],
                    'is ambiguous: its mark could set off decimals or thousands. Set decimal to "." or ","',
                )
        if len(marks) < 2:
            return numbers_with(marks.pop() if marks else ".", spellings)
        self.refuse(
            matches(spellings, ",")[codes] & np.isnan(numbers_with(".", spellings))[codes],
            "has a decimal comma, but other rows have a decimal point. Use one of them throughout",
        )
        return numbers_with(".", spellings)


def typed(name: str, value: Any, decimal: str | None = None) -> Column:
    """One value that a user typed, to be read as a cell would be."""
    return Table("", {name: pd.Series([value], dtype=object)}, [0], decimal, points=True)[name]


def _marks_shown(text: pa.Array) -> set[str]:
    """The decimal marks that some number can only be read with."""
    marked = text.filter(matches(text, "[.,]") & ~matches(text, TWO_WAYS))
    shown = set()
    for mark, other in OTHER_MARK.items():
        likely = marked.filter(matches(marked, f"[{mark}][^{other}]*$|[{other}].*[{other}]"))[:1000]
        if (np.isfinite(numbers_with(mark, likely)) & np.isnan(numbers_with(other, likely))).any():
            shown.add(mark)
    return shown


def _may_repeat(text: pa.Array) -> bool:
    """False proves that no two are equal: sorting hashes is several times quicker than a table of text."""
    longest = pc.max(pc.binary_length(text)).as_py() or 0
    if not 0 < longest <= 64:
        return True
    width = -(-longest // 8)
    padded = pc.ascii_rpad(text, 8 * width)
    words = np.frombuffer(padded.buffers()[2], np.uint64, width * len(text)).reshape(-1, width)
    hashes = np.zeros(len(text), np.uint64)
    for word in words.T:
        hashes = (hashes ^ word) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _is_text(cells: pd.Series) -> bool:
    return pd.api.types.infer_dtype(cells) == "string"


def _fault(test: Callable[[Ints], object], rows: Ints) -> str | None:
    try:
        test(rows)
    except ValueError as error:
        return str(error)
    return None
