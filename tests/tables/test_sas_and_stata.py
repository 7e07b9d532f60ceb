import math
import struct

import numpy as np
import pandas as pd
import pytest

from bayesbandit.tables import read_table


def ibm(number):
    """As SAS's technical note TS-140 has it: a sign, a power of 16 and a fraction of 56 bits."""
    if not number:
        return (b"." if number is None else b"").ljust(8, b"\0")
    power = math.floor(math.log2(abs(number)) / 4) + 1
    return bytes([64 + power + 128 * (number < 0)]) + int(abs(number) / 16**power * 2**56).to_bytes(7)


def transport(columns, formats):
    def cards(content):
        return content.ljust(-(-len(content) // 80) * 80)

    def header(kind, tail="0" * 30):
        return cards(f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{tail}".encode())

    def stamp(name, kind):
        made = "01JAN24:00:00:00"
        return cards(f"SAS     {name:8}{kind:8}9.4     Linux   {'':24}{made}{made}".encode())

    fields, cells = b"", []
    for number, (name, values) in enumerate(columns.items()):
        text, form = isinstance(values[0], str), formats.get(name, "")
        cells.append([x.encode().ljust(8) if text else ibm(x) for x in values])
        field = struct.pack(
            ">4h8s40s8s", 1 + text, 0, 8, number + 1, f"{name:8}".encode(), b"", f"{form:8}".encode()
        )
        fields += field.ljust(140, b"\0")
    member = header("MEMBER", "000000000000000001600000000140") + header("DSCRPTR") + stamp("DATA", "SASDATA")
    member += header("NAMESTR", f"000000{len(columns):04}{'0' * 20}") + cards(fields) + header("OBS")
    member += cards(b"".join(map(b"".join, zip(*cells, strict=True))))
    return header("LIBRARY") + stamp("SAS", "SASLIB"), member


def test_a_transport_file(tmp_path):
    columns = {
        "ARM": ["é", "b", "b", "é"],
        "AVAL": [0, 1.5, None, -2],
        "CNSR": [1, 0, 0, 0],
        "RANDDT": [23372, 23373, 23374, 23440],
        "NOTE": ["x", "", "", ""],
    }
    library, member = transport(columns, {"RANDDT": "DATE"})
    (path := tmp_path / "adtte.xpt").write_bytes(library + member)
    table = read_table(path, ["arm", "aval", "cnsr", "randdt"])
    assert table["arm"].choices(["b", "É"]).tolist() == [1, 0, 0, 1]
    np.testing.assert_array_equal(table["aval"].outcomes(), [0, 1.5, np.nan, -2])
    assert table["cnsr"].flags().tolist() == [True, False, False, False]
    assert table["randdt"].dates()[-1] == np.datetime64("2024-03-05")

    own = read_table(pd.read_sas(path, encoding=None), ["arm", "aval"])  # With bytes, and a tiny 0.
    assert (own["arm"].choices(["b", "é"])[0], own["aval"].outcomes()[0]) == (1, 0)
    for content, fault in ((library + member * 2, "several data sets"), (library + member[:-7], "cut short")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=fault):
            read_table(path, ["arm"])


def stata(folder, codes, labels):
    pd.DataFrame({"x": codes, "other": 1}).to_stata(folder / "a.dta", value_labels={"x": labels})
    return read_table(folder / "a.dta", ["x"])["x"]


def test_stata_values_go_by_label_or_by_code(tmp_path):
    cells = stata(tmp_path, [0, 1, np.nan, 1], {0: "Alive", 1: "Dead", 9: "Unknown"})
    for values in (None, {"dead": 1, "alive": 0}, {1: 1, 0: 0}):
        np.testing.assert_array_equal(cells.outcomes(values), [0, 1, np.nan, 1])
    assert not cells.is_numeric()
    arms = stata(tmp_path, [2, 1], {1: "Placebo", 2: "Drug"})
    assert arms.choices(["placebo", "drug"]).tolist() == arms.choices([1, 2]).tolist() == [1, 0]


@pytest.mark.parametrize("labels", [{1: "Yes", 2: "No"}, {1: "1", 2: "0"}])
def test_a_label_that_is_a_value_goes_before_its_code(tmp_path, labels):
    assert stata(tmp_path, [1, 2], labels).outcomes().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([140, 999], {999: "odd"}),
        ([1, 9], {1: "low", 2: "high", 9: "odd"}),
        ([0, 1, 2], {0: "no", 1: "odd", 2: "yes"}),
    ],
)
def test_a_code_outside_a_scale_is_no_number(tmp_path, codes, labels):
    with pytest.raises(ValueError, match="row 2: 'odd' in column 'x' is not a number"):
        stata(tmp_path, codes, labels).outcomes()


def test_stata_dates_and_text(tmp_path):
    frame = pd.DataFrame({"id": ["007", "7"], "day": pd.to_datetime(["2024-03-05", "2023-12-28"])})
    frame.to_stata(tmp_path / "a.dta", convert_dates={"day": "td"}, write_index=False, version=118)
    table = read_table(tmp_path / "a.dta", ["id", "day"])
    assert (list(table["id"].ids()), np.diff(table["day"].times())) == (["007", "7"], -68)


@pytest.mark.parametrize("suffix", ["xpt", "sas7bdat", "dta"])
def test_a_file_of_another_format_is_refused(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text("arm,outcome\n" * 80)
    with pytest.raises(ValueError, match=r"Cannot read .* as a (SAS|Stata)"):
        read_table(path, ["arm"])
