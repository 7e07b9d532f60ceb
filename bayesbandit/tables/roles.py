"""Columns that change what a row means: its id, its count, and whether its time is that of an event.

One that was not asked for is found by its name. It is read where the name leaves no doubt, and otherwise
refused, unless passing it over would change nothing.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesbandit.checks import Bools, Floats
from bayesbandit.tables.columns import Column, Table
from bayesbandit.tables.spelling import YES_NO, bare, folded, matches

type Roles = Mapping[str, Any]
"""The name of the column that the user gave for a role, or None for "there is none"."""
type Scale = Literal["levels", "measurement", "positive", "time"]

# These match a name with all but its letters and digits removed.
_PERSON = (
    "patient|pat|pt|subject|subj|participant|person|record|case|decision|rand|randomi[sz]ation|screening"
)
_ID = (
    r"(unique|u)?(id|pid|mrn|patient|subject|subj|participant"
    rf"|({_PERSON})(id|no|nr|num|number|code)|id({_PERSON}))"
)
_VISITOR = "(user|visitor|customer|client)(id|no|number)"
UNITS = (
    "patients|subjects|participants|people|trials|attempts|impressions|visitors|users|pulls|observations"
    "|cases|samples|sessions|visits|views"
)
_COUNTED = f"{UNITS}|obs|rows|total"
EXPOSURE = "exposure|(person|patient)(time|years|months|days)"
_EXPOSURE = f"{EXPOSURE}|offset"
_COUNT = (
    rf"n|num|(row|patient|subject|trial|user)?counts?|cnt|freq|frequency|total|{UNITS}|denominator|samplesize"
    rf"|(n|no|num|number|total|count)(of)?({_COUNTED})|(f|p|freq|frequency|case|sample|sampling)?(weights?|wt|wgt)"
    rf"|{_EXPOSURE}|repeats|multiplicity"
)
_OF_A_PERSON = r"weight|wt|total|repeats|(n|no|num|number|total|count)?(of)?(visits|sessions|samples|obs\w*)"
_BASELINE = (
    r"(is|has)?(sex|gender|(fe)?male|(wo)?man|race|ethnic|white|age(?!at)|elderly|older|marital|married|employ"
    r"|(current|ever|ex|former)?smok|alcohol|diabet|hypertens|obes|comorbid|menopaus|ecog|performance|stage"
    r"|grade|node|nodal|biomarker|mutation|highrisk|prior|previous|history|hx|baseline|site|cent(er|re)|region"
    r"|strat|cohort|consent|eligib)\w*|(er|pr|her2|hiv|hpv)(status)?|itt(fl)?|saffl|treat(ed|ment)?|trt"
)
_DURATION = r"\w*(time|days?|weeks?|months?|years?|hours?|duration|survival|followup)\w*|os|pfs|dfs|aval"
_CENSORED = r"\w*(censor\w*|cnsr)|cens"
_EVENT = r"(is|had|has)?(events?|evt)(observed|occurred|flag|ind|indicator)?|uncensored"
_ENDPOINT = (
    r"\w*(event|status|stat)|observed|delta|d|(is)?(died|dead|death|alive)|fail(ed|ure)?|relapsed?"
    r"|progress(ed|ion)"
)
_POSITION = r"(observed)?time|enrolled|unnamed0"  # In two rows or steps, these too are 0 and 1.
_NUMBER = r"[+-]?[\d.,' ]*\d(e[+-]?\d+)?|=.*"


def unasked(table: Table, pattern: str) -> list[Column]:
    """The filled columns of the table's `rest` whose name fits."""
    columns = (Column(table, name, cells) for name, cells in table.rest if is_called(name, pattern))
    return [column for column in columns if not column.blank.all()]


def is_called(name: Any, pattern: str) -> bool:
    return re.fullmatch(pattern, re.sub(r"[\W_]", "", folded(name))) is not None


def _id_columns(table: Table, trial: bool) -> list[Column]:
    """In CDISC's data the other ids need differ only within a site."""
    return unasked(table, "usubjid") or unasked(table, f"{_ID}|{_VISITOR}" if trial else _ID)


def patient_ids(table: Table) -> Column:
    """The column that says whose row each is, where a patient has several."""
    if len(columns := _id_columns(table, True)) != 1:
        raise ValueError(f"{table.name} has a row for each visit. Name the column of patients in data.id.")
    return columns[0]


def checked_ids(table: Table, roles: Roles, trial: bool = False) -> Column | None:
    """The column of ids, in which none is repeated. Of several, one of patients goes before one of rows.

    A bandit's visitors may come back, but those of a `trial` are its patients.
    """
    if "id" in roles:
        if roles["id"] is None:
            return None
        table[roles["id"]].ids()
        return table[roles["id"]]
    columns = _id_columns(table, trial)
    # This names the patient in some systems, and the whole study in others.
    columns += [x for x in unasked(table, "study(id|no|number)") if 4 * len(x.text.unique()) > len(table) + 4]
    full = [column for column in columns if not column.blank.any()]
    for column in columns:
        filled = column.take(~column.blank) if full and column not in full else column
        filled.ids(f". If the column is no id, {_ignoring(column)}")
    return max(full, key=lambda column: folded(column.name) != "id", default=None)


def refuse_counts(
    table: Table,
    known: Bools,
    trials: Floats | None = None,
    people: bool = False,
    rates: bool = True,
    fix: str = "",
) -> None:
    """Each of the `known` rows is one outcome, of so many `trials` where the model is binomial.

    Rows that are `people` may say what each weighs, and for how long each was exposed unless the outcomes
    may be `rates`.
    """
    for column in unasked(table, _COUNT):
        harmless = _OF_A_PERSON if rates else f"{_OF_A_PERSON}|{_EXPOSURE}"
        if _is_body_weight(column, people) or (
            people and trials is None and is_called(column.name, harmless)
        ):
            continue
        spellings, codes = _spellings(column)
        counts = np.array([_count(spelling) for spelling in spellings])[codes]
        ordinary = counts == (1 if trials is None else trials)
        if trials is not None and (counts[known] == 1).all() and not re.search("(?i)^n$|trial", column.name):
            continue
        column.refuse(
            known & ~np.isnan(counts) & ~ordinary,
            "may count or weigh its row, but every row is read as one outcome. "
            f"{fix or 'Give a row for each outcome.'} If the column means something else, "
            f"{_ignoring(column)}",
        )


def _is_body_weight(column: Column, people: bool) -> bool:
    """Counts are whole, and weights of rows are near 1."""
    if not is_called(column.name, "weight|wt"):
        return False
    names = [*column.table.cells, *(name for name, _ in column.table.rest)]
    if people or any(is_called(name, r"age(years)?|(height|bmi)\w*") for name in names):
        return True
    spellings = [spelling for spelling in _spellings(column)[0] if spelling not in ("", "na")]
    return all(re.fullmatch(r"([2-9]\d|[1-4]\d\d)([.,]\d+)?", x) for x in spellings) and any(
        re.search(r"[.,]\d?[1-9]$", x) for x in spellings
    )


def refuse_unread(table: Table, variables: Iterable[str]) -> None:
    """A column named after one of the model's `variables` looks like data on it, but would not be read."""
    for name in variables:
        own = folded(name.rpartition("::")[2])
        stem = re.sub(r"(^|_)(mu|mean|log|avg|expected)(?=_|$)", "", own) or own  # As of mean_cost.
        for column in unasked(table, "|".join(re.sub(r"[\W_]", "", x) + "s?" for x in (own, stem))):
            raise ValueError(
                f"{table.name} has a column {column.name!r}, but only rewards are read, and none informs the "
                f"model's `{name}`. Make those data an observed variable, or {_ignoring(column)}."
            )


def refuse_totals(table: Table) -> None:
    """For where no list of arms would show that the last row sums up the others."""
    for name, cells in [*table.cells.items(), *table.rest]:
        last = Column(table, name, cells.iloc[-1:])
        if matches(last.text, r"(?i)^((grand |sub)?totals?|sum|mean|average):?$").any():
            said = matches((column := Column(table, name, cells)).text, f"^{last.text[0].as_py()}$")
            column.refuse(said & (said.sum() == 1), "seems to mark a row of totals. Remove the row")


def censored_rows(table: Table, roles: Roles, known: Bools, scale: Scale) -> Bools:
    """Which of the `known` outcomes are times at which the event had not yet happened."""
    columns = {role: table[roles[role]] for role in ("censored", "event") if roles.get(role) is not None}
    for role, plain in (("censored", True), ("event", scale == "time" and not columns)):
        if plain and role not in roles and (found := unasked(table, role)):
            columns[role] = found[0]
    readings = [
        known & (~column.flags(known) if role == "event" else column.flags())
        for role, column in columns.items()
    ]
    if not readings:
        if scale != "levels" and "event" not in roles:
            _refuse_indicators(table, roles, known, scale)
        return np.zeros_like(known)
    for column in columns.values():
        others = " and ".join(repr(other.name) for other in columns.values() if other is not column)
        column.refuse(
            readings[0] != readings[-1], f"disagrees with column {others} on whether there was an event"
        )
        if column.name in table.labels:
            said = known & matches(column.text, "(?i)^censor")
            column.refuse(said & ~readings[0], "has the code of an event. Swap event and censored")
    return readings[0]


def _refuse_indicators(table: Table, roles: Roles, known: Bools, scale: Scale) -> None:
    """Beside a time, any flags but baseline ones may be meant; beside a measurement, only those so named."""
    negative = unasked(table, _CENSORED)
    timed = scale != "measurement" or is_called(roles["reward"], _DURATION)
    positive = unasked(table, f"{_EVENT}|{_ENDPOINT}" if timed else f"{_EVENT}|status")
    ids = [column.name for column in unasked(table, f"{_ID}|{_POSITION}")]
    for column in [*negative, *positive, *(unasked(table, ".*") if scale == "time" else ())]:
        if is_called(column.name, _BASELINE) and not is_called(column.name, _CENSORED):
            continue
        spellings, codes = _spellings(column)
        said = {spellings[code] for code in np.unique(codes[known])}
        flags = {YES_NO.get(word, {"0": 0, "1": 1}.get(word, word)) for word in said}
        if column.name in (other.name for other in positive):
            coded = flags - {""} <= {0, 1, "2"} and (timed or is_called(column.name, _EVENT))
            coded = coded or any("censor" in word for word in said)
            doubtful = flags != {1} and (coded or (scale != "measurement" and len(flags) > 1))
        elif column.name in (other.name for other in negative):
            doubtful = "censored" not in roles and not flags <= {0, ""}
        else:
            doubtful = flags - {""} == {0, 1} and column.name not in ids
        if doubtful and said - {""}:
            raise ValueError(
                f"{table.name}: column {column.name!r} may say which outcomes are censored times. Name it as "
                "the column of event if its yes marks an event, or of censored if its yes marks none. If it "
                f"does neither, {_ignoring(column)}."
            )


def _spellings(column: Column) -> tuple[list[str], Any]:
    encoded: pa.DictionaryArray = pc.dictionary_encode(column.text)
    return [bare(spelling) for spelling in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def _count(spelling: str) -> float:
    """Infinite for any number that is not plainly whole, and NaN for text."""
    if spelling.isdecimal():
        return float(spelling)
    return np.inf if re.fullmatch(_NUMBER, spelling) else np.nan


def _ignoring(column: Column) -> str:
    return f'set ignore to ["{column.name}"]'
