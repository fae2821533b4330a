"""Reading and writing of tables."""

import io
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

import gibbsmith as gs
from gibbsmith.files.tables import reader, source_table
from gibbsmith.shrinkage.input import aggregation

KEYWORDS = {"id": "site", "count": "cases", "exposure": "person years", "method": "eb"}
COLUMNS = {
    "site": ["007", "Zürich", "c"],
    "cases": [1200, 3, 40],
    "person years": [1000.5, 12.25, 9],
}
CLEAN_CSV = "site,cases,person years\n007,1200,1000.5\nZürich,3,12.25\nc,40,9\n"
LEADING_COLUMNS = ["id", "raw", "mean", "sd", "lower", "upper"]


@pytest.fixture(params=["in_memory", "streamed"])
def write_csv(request, tmp_path, monkeypatch):
    """A function that writes a CSV file, which is then read in memory or in batches."""
    if request.param == "streamed":
        monkeypatch.setattr(reader, "_MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(source_table, "_BATCH_ROW_COUNT", 2)
        monkeypatch.setattr(aggregation, "_MIN_ROWS_TO_MERGE", 2)

    def write_file(text, encoding="utf-8"):
        (tmp_path / "t[1].csv").write_bytes(text.encode(encoding))
        return tmp_path / "t[1].csv"

    return write_file


def assert_table_parsed(source, **options):
    units = gs.shrink(source, **KEYWORDS, **options).to_polars()
    assert units["id"].to_list() == COLUMNS["site"]
    assert units["raw"].to_list() == [1200 / 1000.5, 3 / 12.25, 40 / 9]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " | "),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", ";")
        .replace("1000.5", "1.000,5")
        .replace("1200", "1.200")
        .replace("12.25", "12,25"),
        CLEAN_CSV.replace("1200,1000.5", '"1,200","1,000.5"'),
        "Cases by site,,\n,,\n\n" + CLEAN_CSV.replace("\nc", "\n,,\n\nc") + ",,\n",
        CLEAN_CSV.replace("site,cases,person years", " SITE ,Cases,Person_Years"),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("\n", ",,,\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("years\n", "years\n\n"),
        CLEAN_CSV.replace("1200,1000.5", ' "1200" , "1000.5"'),
        CLEAN_CSV.replace("person years", '"person years"').replace(",", "   "),
        CLEAN_CSV.replace("years", "years,note").replace("12.25", '12.25,"two\nlines"'),
        "site,cases,person years\n007,1000,1000\nZürich,3,12.25\nc,15,4\n007,200,0.5\nc,25,5",
    ],
)
def test_csv_dialects_are_parsed(write_csv, text):
    assert_table_parsed(write_csv(text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_encodings_are_decoded(write_csv, encoding):
    assert_table_parsed(write_csv(CLEAN_CSV, encoding))


def test_large_csv_with_padding_columns_is_read(write_csv, monkeypatch):
    monkeypatch.setattr(source_table, "_BATCH_ROW_COUNT", 20_000)
    rows = "".join(f"team number {index},{index % 7},10,,\n" for index in range(70_000))
    path = write_csv("team,goals,matches,,\n" + rows)
    assert path.stat().st_size > 1024**2
    assert len(gs.shrink(path, id="team", count="goals", exposure="matches").units) == 70_000


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("d,,4", "row 6 (d), column cases: the value is missing"),
        ("d,2", "row 6 (d), column person years: the value is missing"),
        (",2,4", "row 6, column site: the value is missing"),
        ("d,NA,4", "column cases: NA is not a number"),
        ("d,-1,4", "column cases: -1 is negative"),
        ("d,2.5,4", "column cases: 2.5 is not a whole number"),
        ("d,2,inf", "column person years: inf is beyond the limit"),
        ("d,2,0", "column cases: 2 is impossible where person years is 0"),
        ("d,2,4,5", "row 6 (d): there are more cells than the header has names"),
        ("d,2,4,,5", "row 6 (d): there are more cells than the header has names"),
        ("Total,1243,1021.75", "row 6: Total is the total or average of other rows"),
    ],
)
def test_invalid_cell_error_names_row_and_column(write_csv, row, message):
    with pytest.raises(gs.DataError, match=re.escape(message)):
        gs.shrink(write_csv(f"{CLEAN_CSV}\n{row}\n"), **KEYWORDS)


@pytest.mark.parametrize("rows", ['"d,2,4\ne,1,3\n"f",5,6\n', 'd 5",2,4\ne,1,3\nf 7",5,6\n'])
def test_unbalanced_quote_does_not_drop_rows(write_csv, rows):
    if rows.startswith('"'):
        with pytest.raises(gs.DataError, match="row 5: a quote is not closed"):
            gs.shrink(write_csv(CLEAN_CSV + rows), **KEYWORDS)
    else:
        ids = gs.shrink(write_csv(CLEAN_CSV + rows), **KEYWORDS).units["id"].to_list()
        assert ids[3:] == ['d 5"', "e", 'f 7"']


def test_ditto_marks_are_rejected(write_csv):
    with pytest.raises(gs.DataError, match="row 5: a quote is not closed"):
        gs.shrink(write_csv(CLEAN_CSV + '",2,4\ne,1,3\n",5,6\n'), **KEYWORDS)


def test_ambiguous_number_requires_decimal_mark(write_csv):
    path = write_csv('site,cases,person years\na,1,"1,250"\nb,2,800\n')
    with pytest.raises(gs.DataError, match=r"row 2, column person years: 1,250 could have"):
        gs.shrink(path, **KEYWORDS)
    assert gs.shrink(path, decimal=".", **KEYWORDS).units["raw"][0] == 1 / 1250
    assert gs.shrink(path, decimal=",", **KEYWORDS).units["raw"][0] == 1 / 1.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column called site"),
        ("site,cases,person years\n", "has no rows"),
        (CLEAN_CSV.replace("cases", "case"), "Did you mean case?"),
        ("site,cases,cases,person years\na,1,2,3\n", "2 columns called cases"),
    ],
)
def test_invalid_header_raises_descriptive_error(write_csv, text, message):
    with pytest.raises(gs.DataError, match=re.escape(message)):
        gs.shrink(write_csv(text), **KEYWORDS)


def test_parquet_and_standard_input_are_read(tmp_path, monkeypatch):
    pl.DataFrame(COLUMNS, strict=False).write_parquet(tmp_path / "t.parquet")
    assert_table_parsed(tmp_path / "t.parquet")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN_CSV.encode())))
    assert_table_parsed("-")
    (tmp_path / "t.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(gs.DataError, match="cannot read"):
        gs.shrink(tmp_path / "t.parquet", **KEYWORDS)


def test_workbook_sheets_are_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet("About").write(0, 0, "Notes")
        sheet, small_sheet = workbook.add_worksheet("Data"), workbook.add_worksheet("Small")
        sheet.write(1, 1, "A title")
        for column_index, (name, cells) in enumerate(COLUMNS.items(), 1):
            sheet.write_column(3, column_index, [name, *cells])
        small_sheet.write_column(2, 0, ["unit", 7, 8, 9])
        small_sheet.write_column(2, 1, ["y", 1.234e-12, 2.125, 3])
        small_sheet.write_column(2, 2, ["z", 1, "none", 3])
    assert_table_parsed(tmp_path / "t.xlsx")
    units = gs.shrink(tmp_path / "t.xlsx", id="unit", estimate="y").units
    assert units["id", "raw"].rows() == [("7", 1.234e-12), ("8", 2.125), ("9", 3)]
    with pytest.raises(gs.DataError, match=r"row 5 \(8\), column z: none"):
        gs.shrink(tmp_path / "t.xlsx", id="unit", estimate="z", sheet="Small")


@pytest.mark.parametrize(
    "make_frame",
    [dict, pd.DataFrame, pa.table, lambda columns: pl.DataFrame(columns, strict=False)],
)
def test_output_frame_type_matches_input(make_frame):
    table = make_frame(COLUMNS)
    assert_table_parsed(table)
    result = gs.shrink(table, **KEYWORDS)
    assert type(result.units) is type(result.predict(table)) is type(table)
    assert result.to_polars().columns[:6] == LEADING_COLUMNS


def test_pandas_input_reads_index_and_rejects_missing_values():
    assert_table_parsed(pd.DataFrame(COLUMNS).set_index("site"))
    for missing in (np.nan, None, pd.NA):
        with pytest.raises(
            gs.DataError, match=r"row 2 \(Zürich\), column cases: the value is missing"
        ):
            gs.shrink(pd.DataFrame(COLUMNS | {"cases": [1, missing, 3]}), **KEYWORDS)


def test_repeated_estimates_are_combined_by_precision(write_csv):
    repeated_rows = write_csv("u,y,se\na,1,1\nb,5,2\na,4,0.5\nc,9,1\nb,1,2\nc,2,0\n")
    aggregated = {"y": [3.4, 3, 2], "se": [5**-0.5, 2**0.5, 0]}
    actual = gs.shrink(repeated_rows, id="u", estimate="y", se="se").units["upper"].to_numpy()
    assert actual == pytest.approx(gs.shrink(aggregated, estimate="y", se="se").units["upper"])


def test_repeated_measurements_use_pooled_variance(write_csv):
    rows = zip("abacbab", 1e9 + np.array([1, 5, 2, 9, 7, 6, 9]), strict=True)
    result = gs.shrink(
        write_csv("u,y\n" + "".join(f"{u},{y}\n" for u, y in rows)), id="u", estimate="y"
    )
    assert f"pooled within-unit sd of {np.sqrt((14 + 8) / 4):.4g} (df = 4)" in str(result)
    unshifted = {"u": list("abacbab"), "y": [1, 5, 2, 9, 7, 6, 9]}
    expected = gs.shrink(unshifted, id="u", estimate="y").units["upper"]
    assert result.units["upper"].to_numpy() - 1e9 == pytest.approx(expected, abs=1e-4)


def test_conflicting_covariate_values_are_rejected(write_csv):
    with pytest.raises(gs.DataError, match=r"column x: a has both 1\.0 and 2\.0"):
        gs.shrink(
            write_csv("u,y,x\na,1,1\nb,2,1\nc,2,1\na,3,2\n"), id="u", count="y", covariates="x"
        )


def test_ids_are_escaped_in_output(tmp_path):
    ids = ["=1+1", " @x", "-5", "<b>\x1b[31m;=2"]
    result = gs.shrink({"u": ids, "y": [-1, 2, 3, 4]}, id="u", estimate="y")
    result.save(tmp_path / "out.csv")
    saved_ids = pl.read_csv(tmp_path / "out.csv")["id"].to_list()
    assert saved_ids == ["'=1+1", "'@x", "-5", ids[3]]
    assert f'"{ids[3]}"' in (tmp_path / "out.csv").read_text()
    assert "<b>" not in result._repr_html_() and "\x1b" not in str(result) + str(result.check())


def test_result_is_saved_as_json_and_parquet(tmp_path):
    result = gs.shrink({"y": [2, 2, 0], "n": [9, 9, 0]}, successes="y", trials="n", method="eb")
    result.save(tmp_path / "out.json")
    actual = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert actual["population"]["alpha"] is None and actual["units"][2]["raw"] is None
    assert actual["population"]["mean"] == pytest.approx(2 / 9)
    result.save(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["mean"].equals(result.to_polars()["mean"])


WARD_ROWS = "A,3,40\nB,9,55\nC,1,20\nD,7,35\n"
BINOMIAL_KEYWORDS = {"id": "h", "successes": "d", "trials": "n"}


@pytest.mark.parametrize(
    ("rows", "row"),
    [
        (WARD_ROWS + "England,20,150", 6),
        ("All wards,20,150\n" + WARD_ROWS, 2),
        (WARD_ROWS + "Total (5 wards),23,170", 6),
        (WARD_ROWS + "Average,5,38", 6),
        (WARD_ROWS + "Total,20,150\nMean,5,38", 6),
        (WARD_ROWS + "North total,20,150\nE,2,30\nF,4,90", 6),
        ("E,2,30\nNorth total,20,150\n" + WARD_ROWS, 3),
    ],
)
def test_summary_row_is_rejected(write_csv, rows, row):
    with pytest.raises(gs.DataError, match=f"row {row}: .* is the total or average"):
        gs.shrink(write_csv("h,d,n\n" + rows), **BINOMIAL_KEYWORDS)


def test_unlabelled_grouped_and_estimate_totals_are_rejected(write_csv):
    with pytest.raises(gs.DataError, match="row 6: this is the total"):
        gs.shrink(write_csv(f"h,d,n\n{WARD_ROWS},20,150"), successes="d", trials="n")
    table = {"g": list("NNNSSS"), "h": ["A", "B", "All", "C", "D", "E"], "d": [3, 9, 12, 9, 8, 7]}
    with pytest.raises(gs.DataError, match="row 3: All is the total"):
        gs.shrink(table, id="h", count="d", by="g")
    with pytest.raises(gs.DataError, match="row 4: Overall is the total"):
        gs.shrink({"s": ["a", "b", "c", "Overall"], "y": [1, 2, 4, 1.8]}, id="s", estimate="y")


@pytest.mark.parametrize(
    "rows",
    [
        WARD_ROWS + "Total,8,60",
        "Z,2,9\nMean,5,38\nTotal Care,4,20\nall,1,30\nY,9,70",
        "A,10,100\nB,12,100\nC,8,100\nD,30,300\n",
    ],
)
def test_unit_resembling_total_is_accepted(write_csv, rows):
    assert len(gs.shrink(write_csv("h,d,n\n" + rows), **BINOMIAL_KEYWORDS).units) == len(
        rows.splitlines()
    )


def test_multiline_header_is_parsed(write_csv):
    assert_table_parsed(
        write_csv("Cases in 2020\n" + CLEAN_CSV.replace("person years", '"Person\nyears"'))
    )


def test_group_without_repeats_uses_table_variance():
    table = {"y": [100, 200, 300, 150, 900], "unit": list("xxyyz"), "g": list("aaaab")}
    units = gs.shrink(table, id="unit", estimate="y", by="g").units
    # The interval is Student's with 2 degrees of freedom, whose 97.5% quantile is 4.303.
    half_width = 4.303 * np.sqrt((100**2 + 150**2) / 4)
    assert units["upper"][2] - 900 == pytest.approx(half_width, rel=0.02)


@pytest.mark.parametrize("keyword", ["by", "covariates"])
@pytest.mark.parametrize("spelling", ["süd ost", "Süd  Ost", "Süd Ost.", "Su\u0308d Ost"])
def test_inconsistent_category_spelling_is_rejected(keyword, spelling):
    table = {"y": [1, 2, 3, 4], "region": ["Süd Ost", "Nord", spelling, "Nord"]}
    with pytest.raises(gs.DataError, match=r"row 3, column region: .* as Süd Ost in row 1"):
        gs.shrink(table, count="y", **{keyword: "region"})


def test_workbook_text_cells_are_parsed_as_numbers(tmp_path):
    text_columns = COLUMNS | {
        "cases": ["1.200", "3", "40"],
        "person years": ["1.000,5", "12,25", "9"],
    }
    pl.DataFrame(text_columns).write_excel(tmp_path / "t.xlsx")
    assert_table_parsed(tmp_path / "t.xlsx")
