import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbandit.tables import read_table

ARMS = ["control", "None", "NA"]
CLEAN = """id,arm,outcome,dose,day
007,control,1,1250.5,2024-01-31
07,None,0,0.25,2024-02-01
7,NA,,3,2024-03-02
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


def column(cells, **options):
    return read_table(pd.DataFrame({"x": cells, "other": 1}), ["x"], **options)["x"]


def assert_clean(source):
    table = read_table(source, ["arm", "outcome"], ["id", "dose", "day", "absent"])
    assert list(table["id"].ids()) == ["007", "07", "7"]
    assert table["arm"].choices(ARMS).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(table["outcome"].outcomes(), [1, 0, np.nan])
    assert table["dose"].numbers().tolist() == [1250.5, 0.25, 3]
    assert table["day"].times().tolist() == [19753, 19754, 19784]
    assert "absent" not in table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper(),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1250.5", "1.250,5").replace("0.25", "0,25"),
        'Trial 12, "final"\n"two\nlines"\nOutcome,death\n\n'
        + CLEAN.replace("\n07", "\n\n  \n,,,,\n07")
        + ",,,,\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-01\n", "-01,,,\n").rstrip(),
        CLEAN.replace("day", "day,note").replace("-01\n", '-01,"two\nlines"\n'),
        CLEAN.replace(",None", ', "None"').replace(",1250.5", ', "1,250.5"'),
        CLEAN.replace("1250.5", '"1,250.5"').replace(",1,", ",Yes,").replace(",0,", ",FALSE,"),
        CLEAN.replace("NA,,", "NA,NA,"),
        CLEAN.replace("2024-01-31", "31/01/2024")
        .replace("2024-02-01", "1/2/2024")
        .replace("2024-03-02", "2.3.2024"),
        CLEAN.replace("2024-01-31", "31JAN2024").replace("2024-02-01", '"Feb 1, 2024"'),
    ],
)
def test_text_as_people_save_it(saved, text):
    assert_clean(saved(text))


def test_other_formats(saved, tmp_path):
    frame = pd.DataFrame(
        {
            " ID": ["007", "07", "7"],
            "Arm": pd.Categorical(ARMS),
            "outcome": pd.array([True, False, None]),
            "dose": [1250.5, 0.25, 3],
            "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-02"]),
        }
    )
    assert_clean(frame)
    assert_clean(frame.astype(object).set_index(" ID"))
    frame.to_parquet(tmp_path / "data.parquet")
    assert_clean(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        pd.DataFrame({"notes": ["arm"]}).to_excel(writer, sheet_name="Notes")
        frame.to_excel(writer, sheet_name="Data", startrow=2, startcol=1)
    assert_clean((tmp_path / "data.xlsx").rename(tmp_path / "DATA.XLSX"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("None", "Nine", "row 5: 'Nine' in column 'arm' is not an arm. Did you mean 'None'"),
        ("None", "", "row 5: column 'arm' has no value"),
        ("\n7,", "\n007,", "row 6: '007' in column 'id' is also in row 4"),
        ("None,0", "None,maybe", "row 5: 'maybe' in column 'outcome' is not a number"),
        ("None,0", "None,inf", "row 5: 'inf'"),
        ("None,0", "None,NaN", "row 5: 'NaN'"),
        ("0.25", "0,25", "row 5 has more cells"),
        ("1250.5", "1,250,5", "row 4 has more cells"),
        ("0.25", '"0,25"', "row 5: '0,25' .* decimal comma"),
        ("None", '"None', "row 5 opens a quote"),
        ("2024-02-01", '"2024-02-01', "row 5 opens a quote"),
        ("\n7,NA,,3", "\n\n  \n\n7,NA,,x", "row 9: 'x'"),
        ("2024-02-01", "2024-02-30", "row 5: '2024-02-30' .* not a date"),
        ("2024-02-01", "Feb 2024", "row 5: 'Feb 2024' .* not a date"),
        ("2024-02-01", "01/02/2024", "row 5: '01/02/2024' .* ambiguous date"),
        ("2024-01-31", "31/01/2024", "row 5: .* swapped by a spreadsheet"),
        ("outcome", "outcomes", "no column 'outcome'. Did you mean 'outcomes'"),
        ("dose", "arm", "2 columns called 'arm'"),
    ],
)
def test_faults_name_their_row_and_value(saved, old, new, message):
    with pytest.raises(ValueError, match=message):
        assert_clean(saved("Title\n\n" + CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("arm\né".encode("cp1252"), "a.csv", "not UTF-8"),
        (CLEAN, "a.xlsx", "as an xlsx workbook"),
        (CLEAN, "a.parquet", "as a Parquet file"),
        (CLEAN, "a.xls", "Save it as"),
    ],
)
def test_unreadable_files(saved, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(content, name), ["arm"])


def test_a_header_alone_is_a_table_of_no_rows(saved):
    table = read_table(saved("arm,outcome\n"), ["arm", "outcome"])
    cells = table["outcome"]
    results = cells.outcomes(), cells.outcomes({"a": 1}), cells.times(), cells.ids(), cells.flags()
    assert [len(result) for result in (table, table["arm"].choices(ARMS), *results)] == [0] * 7


def test_ambiguous_numbers_need_evidence_or_an_option(saved):
    for mark in ".,":
        with pytest.raises(ValueError, match=r"row 2.*ambiguous"):
            read_table(saved(f"a;b\n1{mark}234;2\n"), ["a", "b"])["a"].numbers()
    assert read_table(saved("a;b\n1.234;2,5\n"), ["a", "b"])["a"].numbers() == [1234]
    assert read_table(saved("a;b\n1,234;2\n"), ["a"], decimal=",")["a"].numbers() == [1.234]
    assert read_table(saved("a,b\n1.234,2\n"), ["a"])["a"].numbers() == [1.234]
    assert column([1.234, "12,5", "1\u00a0000", "\u22122"]).numbers().tolist() == [1.234, 12.5, 1000, -2]


def test_workbooks_keep_errors_and_padded_ids(tmp_path):
    path = workbook(tmp_path / "a.xlsx", one=[["id", "y"], [7, 1], [], [8, "#REF!"]], two=[["id", "y"]])
    with pytest.raises(ValueError, match="Set sheet"):
        read_table(path, ["id", "y"])
    book = openpyxl.load_workbook(path)
    book["one"]["A2"].number_format = "000"
    book.save(path)
    table = read_table(path, ["id", "y"], sheet="One")
    assert list(table["id"].ids()) == ["007", "8"]
    with pytest.raises(ValueError, match="sheet 'one', row 4: '#REF!'"):
        table["y"].outcomes()


def test_names_match_exactly_before_loosely():
    assert column(["a", "A", "e\u0301 ", 1.0, "2.0"]).choices(["A", "a", "É", 1, 2]).tolist() == [
        1,
        0,
        2,
        3,
        4,
    ]
    with pytest.raises(ValueError, match="could be 'Ab' or 'aB'"):
        column(["ab"]).choices(["Ab", "aB"])
    with pytest.raises(ValueError, match="also in row 0"):
        column(["p1", "P1 "]).ids()
    names, codes = column(["b", "A", "a", "a"]).categories()
    assert (names, codes.tolist()) == (["a", "b"], [1, 0, 0, 0])
    assert column(["1", "1", "1.0", "01", "x", "x", "x."]).categories()[0] == ["01", "1", "x"]


def test_values_and_flags():
    values = {"dead": 1, "alive": 0, "9": None}
    np.testing.assert_array_equal(column(["Dead", "alive", 9, None]).outcomes(values), [1, 0, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"'1' .* not among"):
        column([1]).outcomes(values)
    assert column(["Yes", "", "false", 1]).flags().tolist() == [True, False, False, True]
    with pytest.raises(ValueError, match="neither yes nor no"):
        column([2]).flags()


def test_check_finds_the_first_row_at_fault():
    cells = column([0, 1, 1, 5, 0, 7])

    def binary(rows):
        if cells.numbers()[rows].max() > 1:
            raise ValueError("Use 0 or 1.")

    with pytest.raises(ValueError, match=r"row 3: '5' in column 'x' is impossible\. Use 0 or 1"):
        cells.check(binary)


def test_time_zones():
    dates = column(["2024-03-10 01:30-05:00", "10 Mar 2024 06:30:00Z"]).dates()
    assert (dates == np.datetime64("2024-03-10T06:30")).all()
    with pytest.raises(ValueError, match="no time zone"):
        column(["2024-03-10 01:30-05:00", "2024-03-10 01:30"]).dates()


@given(
    st.lists(st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(
        ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%y-%m-%d %H:%M", "%d %B %Y, %H:%M"]
    ),
)
def test_a_date_is_read_rightly_or_refused(moments, spelling):
    cells, expected = [moment.strftime(spelling) for moment in moments], np.array(moments, "datetime64[m]")
    order = {"%d": "day-first", "%m": "month-first", "%y": "year-first"}[spelling[:2]]
    assert (column(cells, dates=order).dates() == expected).all()
    try:
        assert (column(cells).dates() == expected).all()
    except ValueError as error:
        assert "ambiguous" in str(error)


@given(
    st.lists(st.floats(-1e7, 1e7), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.integers(1, 4),
)
def test_a_number_is_read_rightly_or_refused(values, marks, places):
    cells = [f"{value:,.{places}f}".translate(str.maketrans(",.", marks)) for value in values]
    expected = [round(value, places) for value in values]
    assert column(cells, decimal=marks[1]).numbers().tolist() == expected
    try:
        assert column(cells).numbers().tolist() == expected
    except ValueError as error:
        assert "ambiguous" in str(error)


def test_a_formula_with_no_saved_result_is_not_a_blank(tmp_path):
    rows = [["arm", "outcome"], ["=cmd", 1], ["=cmd", "=2*1"], ["b", None]]
    table = read_table(workbook(tmp_path / "a.xlsx", data=rows), ["arm", "outcome"])
    assert table["arm"].choices(["b", "=cmd"]).tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match=r"row 3: '=2\*1' .* formula with no saved result"):
        table["outcome"].outcomes()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_stray_quote_hides_no_rows(saved, end):
    text = 'arm,note\na,"x" \na,"big\nb,x\nb,"small"\na,\n'.replace("\n", end)
    with pytest.raises(ValueError, match="row 3 opens a quote"):
        read_table(saved(text), ["arm"])
    assert len(read_table(saved(text.replace('"small', "small")), ["arm"])) == 3


@pytest.mark.parametrize(("encoding", "where"), [("cp1252", "row 3 has 'caf.,1'"), ("utf-16", "row 1")])
def test_text_in_another_encoding_is_refused_with_its_row(saved, encoding, where):
    with pytest.raises(ValueError, match=f"not UTF-8 text: {where}"):
        read_table(saved("arm,outcome\r\na,0\r\ncafé,1\r\n".encode(encoding)), ["arm"])


def test_a_dataframe_may_have_a_title_for_its_header(saved):
    table = read_table(pd.read_csv(saved("Week 12,,\n,,\nArm,Outcome,\na,1,\nb,,\n")), ["arm", "outcome"])
    np.testing.assert_array_equal(table["outcome"].outcomes(), [1, np.nan])
    assert list(table.rows) == [2, 3]


def test_values_take_true_for_yes_and_must_be_numbers():
    assert column([True, "No", "FALSE"]).outcomes({"yes": 0, "no": 1}).tolist() == [0, 1, 1]
    for values in ([1], {"yes": "good"}):
        with pytest.raises(ValueError, match="values must map"):
            column(["yes"]).outcomes(values)
