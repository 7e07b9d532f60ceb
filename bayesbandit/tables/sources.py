"""Opening a text file, a workbook, a Parquet, SAS or Stata file or a DataFrame as a table."""

import csv
import io
import os
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from bayesbandit.checks import brief, suggestion
from bayesbandit.tables.columns import Table
from bayesbandit.tables.dates import ORDERS
from bayesbandit.tables.layout import MOST_TITLE_ROWS, Wanted, below, from_frame, reading
from bayesbandit.tables.spelling import folded
from bayesbandit.tables.statistical import from_stata, read_sas7bdat, read_transport
from bayesbandit.tables.workbooks import from_workbook

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_END = "end"  # Fills a row put after a file's own, which a quote that never closes would swallow.
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".sav", ".rds", ".zip", ".gz")


def read_table(
    source: Any,
    needed: Sequence[Any],
    optional: Sequence[Any] = (),
    *,
    aliases: Mapping[Any, str] | None = None,
    others: bool = False,
    ignore: Sequence[Any] | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
) -> Table:
    """The columns `needed` and those of `optional` that are there, without the empty rows.

    `source` is a DataFrame or the path of a data file. A needed column that is absent may go by its name in
    `aliases`. The remaining named columns, but for those to `ignore`, are the table's `rest`, or with
    `others` are kept too. `decimal`, `dates` and `sheet` settle what a file leaves ambiguous.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    if dates not in (None, *ORDERS):
        raise ValueError(f"dates cannot be {dates!r}. {suggestion(dates, ORDERS)}")
    if not isinstance(ignore, str | list | tuple | set | None):
        raise ValueError(f"ignore must list columns, not {brief(ignore)}.")
    ignored = set(map(folded, [ignore] if isinstance(ignore, str) else ignore or ()))
    wanted = Wanted(list(dict.fromkeys(needed)), list(optional), aliases or {}, others, ignored)
    if isinstance(source, pd.DataFrame):
        table = from_frame("The table", source, wanted, source.index)
    elif isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), wanted, sheet)
    else:
        raise ValueError(f"A table must be a DataFrame or the path of a file, not {brief(source)}.")
    table.decimal, table.dates = decimal, dates
    return table


def _from_file(path: Path, wanted: Wanted, sheet: str | None) -> Table:
    match path.suffix.lower():
        case suffix if suffix in _UNREAD:
            raise ValueError(f"{path.name} is a {suffix} file. Save it as CSV, xlsx or Parquet.")
        case ".xlsx" | ".xlsm":
            return from_workbook(path, wanted, sheet)
        case ".dta":
            return from_stata(path, wanted)
        case ".xpt" | ".xport":
            frame = read_transport(path)
        case ".sas7bdat":
            frame = read_sas7bdat(path)
        case ".parquet" | ".pq":
            with reading(path, "a Parquet file"):
                frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        case _:
            return _from_text(path, wanted)
    return from_frame(path.name, frame, wanted, np.arange(1, len(frame) + 1))


def _from_text(path: Path, wanted: Wanted) -> Table:
    with reading(path, "a table of text"):
        text = path.read_bytes().decode("utf-8-sig")
        top, options = [line[0] for line in islice(_LINE.finditer(text), MOST_TITLE_ROWS)], []
        for separator in ",;\t|":
            reader = csv.reader(top or [""], delimiter=separator, skipinitialspace=True)
            records, ends = zip(*((record, reader.line_num) for record in reader), strict=True)
            at = wanted.header(records)
            options.append((wanted.fit(records[at]), separator, at, records[: at + 1], ends[at]))
        _, separator, at, above, lines = max(options, key=lambda option: option[0])
        header = above[-1]
        body = f"{text[sum(map(len, top[:lines])) :]}\n{separator.join([_END] * len(header))}".encode()
    wanted.columns(path.name, header)  # Under a wrong header, the rows' faults would mislead.
    frame = _cells(path, body, separator, len(header), at + 2)
    table = below(path.name, above, frame, wanted, at + 2 + np.arange(len(frame)))
    table.points = separator == "," and len(header) > 1
    return table


def _cells(path: Path, body: bytes, separator: str, width: int, first_row: int) -> pd.DataFrame:
    """Every cell as text. Short rows are filled with blanks, and long ones may end in nothing else."""
    names, uneven = list(map(str, range(width))), {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    with reading(path, "a table of text"):
        cells = arrow_csv.read_csv(
            pa.py_buffer(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    count = len(cells) + len(uneven)
    if count - 1 in uneven or cells[-1][-1].as_py() != _END:
        raise ValueError(f"{path.name}, row {first_row + count - 1} opens a quote that never closes.")
    if b'"' in body and max(body.count(b"\n"), body.count(b"\r")) >= count:
        _refuse_stray_quote(path, body, separator, first_row)
    if b'"' in body and b' "' in body:  # Arrow takes a quote after a space for text.
        unquoted = [pc.replace_substring_regex(column, '^ +"([^"]*)" *$', r"\1") for column in cells.columns]
        cells = pa.table(unquoted, names)
    if uneven:
        with reading(path, "a table of text"):
            rows = [
                next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                for text in uneven.values()
            ]
        for place, row in zip(uneven, rows, strict=True):
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"{path.name}, row {first_row + place} has more cells than the header has names. Put "
                    f"quotes around any value with {separator!r} in it."
                )
        repaired = pa.table(
            list(zip(*((row + [""] * width)[:width] for row in rows), strict=True)), schema=cells.schema
        )
        order = np.argsort(np.append(np.delete(np.arange(count), list(uneven)), list(uneven)))
        cells = pa.concat_tables([cells, repaired]).take(order)
    # The break before the closing row leaves an empty one, unless the file's own last line had none.
    last = count - 1 - (count > 1 and not any(column[-2].as_py() for column in cells.columns))
    return cells[:last].to_pandas(types_mapper=pd.ArrowDtype)


def _refuse_stray_quote(path: Path, body: bytes, separator: str, first_row: int) -> None:
    """A quote left open runs on to the next one, and would hide the rows between them in one cell."""
    reader, row = (
        csv.reader(io.StringIO(body.decode(), newline=""), delimiter=separator, strict=True),
        first_row,
    )
    while True:
        line = reader.line_num
        try:
            if next(reader, None) is None:
                return
        except csv.Error:
            if reader.line_num > line + 1:
                raise ValueError(
                    f"{path.name}, row {row} opens a quote that runs on into later rows. Close or remove it."
                ) from None
        row += 1
