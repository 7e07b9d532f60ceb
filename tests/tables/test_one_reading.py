"""A file has one reading, or is refused with the cause."""

import datetime as dt
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbandit.tables import read_table


def column(cells, **options):
    return read_table(pd.DataFrame({"x": cells, "other": 1}), ["x"], **options)["x"]


def saved(folder, text, kind):
    """The same rows as a CSV file, a workbook, or the DataFrame that pandas makes of them."""
    rows = [line.split(",") for line in text.splitlines()]
    if kind == "frame":
        frame = pd.DataFrame([(row + [None] * 3)[:3] for row in rows])
        return frame.iloc[1:].set_axis(frame.iloc[0], axis=1)
    if kind == "csv":
        (folder / "a.csv").write_text(text, "utf-8")
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(folder / "a.xlsx")
    return folder / f"a.{kind}"


FIRST = "arm,outcome\n" + "a,1\nb,0\n" * 40
KINDS = pytest.mark.parametrize("kind", ["csv", "xlsx", "frame"])


@KINDS
@pytest.mark.parametrize("header", ["arm,outcome", "Arm,OUTCOME", "\n\narm,outcome", "\ufeffarm,outcome"])
def test_exports_pasted_under_the_same_header_are_all_read(tmp_path, kind, header):
    table = read_table(saved(tmp_path, f"{FIRST}{header}\n" + "a,0\n" * 20, kind), ["arm", "outcome"])
    assert (len(table), table["outcome"].numbers().sum()) == (100, 40)


@KINDS
@pytest.mark.parametrize(
    "text",
    [
        FIRST + "arm,outcome,site\n" + "a,0,x\n" * 20,
        FIRST + "id,arm,outcome\n" + "1,a,0\n" * 20,
        FIRST + "outcome,arm\n" + "0,a\n" * 20,
        FIRST.replace("arm,outcome", "group,result") + "arm,outcome\n" + "a,0\n" * 20,
        FIRST.replace("arm,outcome", "group,result") + "id,arm,outcome\n" + "1,a,0\n" * 20,
        "a,1.5\narm,outcome\na,2.5\nb,1\n",
    ],
)
def test_no_rows_are_lost_to_a_later_header(tmp_path, kind, text):
    with pytest.raises(ValueError, match=r"second header|more cells|data above its header"):
        read_table(saved(tmp_path, text, kind), ["arm", "outcome"])


@KINDS
def test_a_legend_above_the_header_is_no_data(tmp_path, kind):
    table = read_table(saved(tmp_path, "Site,1\na,placebo\nb,drug\n" + FIRST, kind), ["arm", "outcome"])
    assert len(table) == 80


@pytest.mark.parametrize("word", ["N", "no", "f", "T", True])
def test_yes_and_no_are_no_measurements(word):
    with pytest.raises(ValueError, match=r"row 1.*binary values only"):
        column([140.5, word, 139]).numbers()
    with pytest.raises(ValueError, match="binary values only"):
        column([1, word, 0]).outcomes(binary=False)


@pytest.mark.parametrize("text", ["a\tb\n987\t1\n1.234\t1\n2.050\t1\n", "a|b\n1.234|1\n", "a\n987\n1.234\n"])
def test_three_digits_after_a_point_are_ambiguous_except_between_commas(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=r"'1\.234' .* ambiguous"):
        read_table(path, ["a"])["a"].numbers()
    assert 1234 in read_table(path, ["a"], decimal=",")["a"].numbers()
    path.write_text(text + "0.5\n")
    assert 1.234 in read_table(path, ["a"])["a"].numbers()


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_typed_values_are_never_parsed_as_text(tmp_path, decimal):
    frame = pd.DataFrame({"x": [Decimal("1.500"), Decimal("20.000"), None], "other": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet", frame.astype({"x": float}).astype("category")):
        cells = read_table(source, ["x"], decimal=decimal)["x"]
        np.testing.assert_array_equal(cells.outcomes(), [1.5, 20, np.nan])
        assert cells.choices([20, 1.5, 1500], blank=True).tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("cell", "order"),
    [
        ("Mon 2024-03-04", None),
        ("Mon 2024-03-04", "day-first"),
        ("2024-03-04 (Mon)", None),
        ("Mon 3/4/2024", "month-first"),
        ("Mon 3/4/2024", None),
        ("Monday, 4/3/2024", "day-first"),
        ("24-Mar-04", "year-first"),
        ("04-Mar-24", None),
        ("04MAR24", "month-first"),
        ("2024 March 4", None),
        ("Monday, March 4th, 2024", "day-first"),
        ("4th of Mar. 2024", "year-first"),
    ],
)
def test_dates_with_words(cell, order):
    assert column([cell], dates=order).dates() == np.datetime64("2024-03-04")


def test_worded_dates_that_are_wrong_or_in_doubt():
    with pytest.raises(ValueError, match="not a month-first date"):
        column(["Mon 4/3/2024"], dates="month-first").dates()
    with pytest.raises(ValueError, match="ambiguous"):
        column(["24-Mar-05", "24-Mar-20"]).dates()
    assert np.ptp(column(["05-Mar-24", "20-Mar-24"]).times()) == 15


@given(
    st.lists(st.dates(dt.date(2001, 1, 1), dt.date(2030, 1, 1)), min_size=2, max_size=5),
    st.sampled_from(["%d%m%Y", "%m%d%Y", "%Y%m%d", "%d%m%y", "%m%d%y", "%m.%Y", "%m%Y", "%d%m%Y0930"]),
    st.booleans(),
)
def test_dates_that_look_like_numbers_are_sorted_as_dates_or_refused(days, spelling, typed):
    days = sorted(days if "%d" in spelling else [day.replace(day=1) for day in days])
    cells = [day.strftime(spelling) for day in days]
    typed &= "%y" not in spelling  # Five digits alone are taken for a count of days.
    try:
        times = column(list(map(float, cells)) if typed else cells).times()
    except ValueError as error:
        assert re.search("ambiguous|may be a date", str(error))
    else:
        assert (np.diff(times) >= 0).all()


def test_numbers_put_rows_in_order():
    assert np.diff(column([28122023, 3012024]).times()) == 6
    assert np.diff(column(["281223", "030124"], dates="day-first").times()) == 6
    for numbers in (
        [1, 2, 10],
        [22130, 22201, 21999],
        [0.5, 1.05, 12.2],
        [1.7e9, 1.71e9],
        [20231228, 20240103],
    ):
        assert column(numbers).times().tolist() == numbers


@pytest.mark.parametrize(
    ("settings", "calculated"),
    [('fullCalcOnLoad="1"', False), ('calcMode="manual" calcOnSave="0"', False), ('calcId="191029"', True)],
)
def test_a_stand_in_for_a_formulas_result_is_refused(tmp_path, settings, calculated):
    with (
        zipfile.ZipFile(saved(tmp_path, "arm,outcome,x\na,=C2*1,1\n", "xlsx")) as plain,
        zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as book,
    ):
        for name in plain.namelist():
            text = re.sub(r"</f><v ?(/>|></v>)", "</f><v>0</v>", plain.read(name).decode())
            book.writestr(name, re.sub("<calcPr [^>]*/>", f"<calcPr {settings}/>", text))
    assert read_table(path, ["arm", "x"])["x"].numbers() == [1]
    if calculated:
        assert read_table(path, ["arm", "outcome"])["outcome"].outcomes() == [0]
    else:
        with pytest.raises(ValueError, match=r"row 2: '=C2\*1' .* never calculated"):
            read_table(path, ["arm", "outcome"])


def test_year_first_does_not_let_other_dates_pass_as_numbers():
    assert column([231228, 240103], dates="year-first").times().tolist() == [231228, 240103]
    for cells in ([28122023, 3012024], ["12.2023", "1.2024"]):
        with pytest.raises(ValueError, match=r"not a year-first date|may be a date"):
            column(cells, dates="year-first").times()


def test_tables_side_by_side(tmp_path):
    path = saved(tmp_path, "arm,outcome,arm,outcome\na,1,b,0\n", "csv")
    for source in (path, pd.read_csv(path)):
        with pytest.raises(ValueError, match=r"2 columns called|columns twice"):
            read_table(source, ["arm", "outcome"])
