"""SAS and Stata files, through pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
from pandas.io.sas.sas_constants import sas_date_formats, sas_datetime_formats

from bayesbandit.tables.columns import Labels, Table
from bayesbandit.tables.layout import Wanted, from_frame, reading

_MILLISECONDS = dict.fromkeys(sas_date_formats, 86_400_000) | dict.fromkeys(sas_datetime_formats, 1000)


def read_sas7bdat(path: Path) -> pd.DataFrame:
    with reading(path, "a SAS data set"):
        return pd.read_sas(path, format="sas7bdat", encoding="infer")


def read_transport(path: Path) -> pd.DataFrame:
    """The format states no encoding, so text stays bytes until a column is read."""
    with reading(path, "a SAS transport file of version 5"):
        content = path.read_bytes()
        if content.count(b"HEADER RECORD*******MEMBER ") > 1:  # pandas would read the others as rows.
            raise ValueError("it holds several data sets. Save the one to be read on its own.")
        if len(content) % 80:
            raise ValueError("it is cut short, or of another format.")
        with pd.read_sas(path, format="xport", encoding=None, iterator=True) as reader:
            # pandas takes any blanks near the end for padding, and so loses rows that have an empty text.
            reader.nobs = -(-len(content[reader.record_start :].rstrip(b" ")) // reader.record_length)
            frame = reader.read() if reader.nobs else pd.DataFrame(columns=reader.columns)
        for name, field in zip(reader.columns, reader.fields, strict=True):
            if field["ntype"] == "numeric" and (unit := _MILLISECONDS.get(field["nform"].decode().upper())):
                frame[name] = np.datetime64("1960-01-01") + np.rint(
                    frame[name].to_numpy(float) * unit
                ).astype("timedelta64[ms]")
    return frame


def from_stata(path: Path, wanted: Wanted) -> Table:
    """A value with a label is read as that, and keeps its code."""
    with reading(path, "a Stata file"), pd.read_stata(path, iterator=True) as reader:
        sets = reader.value_labels().values()
        frame = pd.read_stata(path, convert_categoricals=False)
    asked = wanted.columns(path.name, frame.columns)
    with reading(path, "a Stata file"):
        shown = pd.read_stata(path, columns=list(frame.columns[sorted(set(asked.values()))]))
    # Scales are coded from 0 or 1 up. A labelled 9 or -1 beside them is more likely to mean "not known".
    scales = {
        (code, label)
        for own in sets
        for code, label in own.items()
        if 0 <= code <= len(own) and all(lower in own for lower in range(1, code))
    }
    labels = {}
    for name, place in asked.items():
        if isinstance((cells := shown[frame.columns[place]]).dtype, pd.CategoricalDtype):
            pairs = {
                (x, label) for x, label in zip(frame[cells.name], cells, strict=True) if type(label) is str
            }
            codes = {label.strip(): float(code) for code, label in pairs}
            labels[name] = Labels(codes, {label.strip() for _, label in pairs & scales})
    table = from_frame(path.name, frame.assign(**shown), wanted, np.arange(1, len(frame) + 1))
    table.labels = labels
    return table
