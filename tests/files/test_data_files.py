"""Tests of loading model data from files."""

import gzip
import os
import re
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st

from gibbsmith.errors import DataError, GibbsmithError, LimitError
from gibbsmith.files import reading
from gibbsmith.files.model_data.loader import load_data
from gibbsmith.files.reading import read_text
from gibbsmith.files.tables.special_cells import is_missing_label, is_missing_number

NA = np.nan
DATA = {"N": 2, "y": [1.5, NA], "A": [[1, 2, 3], [4, 5, 6]]}
FORMAT_EXAMPLES = {
    "json": '{"N": 2, "y": [1.5, null], "A": [[1, 2, 3], [4, 5, 6]], ".RNG.name": "x"}',
    "jsonlite": '{"N": 2, "y": [1.5, "NA"], "A": [[1, 2, 3], [4, 5, 6]]}',
    "old dump": '"N" <-\n2\n"y" <-\nc(1.5, NA)\n"A" <-\n'
    "structure(c(1, 4, 2, 5, 3, \n6), .Dim = as.integer(c(2, 3)))\n",
    "new dump": "N <-\n2L\n`y` <-\nc(a = 1.5, b = NA_real_)\nA <-\nstructure(c(1L, 4L, 2L, 5L, "
    '3L, 6L), dim = 2:3, dimnames = list(NULL, c("a", "b(", "c")))\n".RNG.name" <- "base::x"',
    "typed R": "# café\nN = 2; y = c(15e-1, # one\n NA)\nA <- matrix(1:6, nrow = 2, byrow = TRUE)",
    "dumped list": "d <- list(N = 2, y = c(1.5, NA), A = array(c(1, 4, 2, 5, 3, 6), c(2, 3)))",
    "dput": "list(N = 2, y = c(1.5, NA), A = structure(c(1, 4, 2, 5, 3, 6), dim = 2:3))",
    "old dput": "structure(list(2, c(1.5, NA), structure(c(1, 4, 2, 5, 3, 6), "
    '.Dim = c(2L, 3L))), .Names = c("N", "y", "A"))',
    "winbugs": "list(N=2, y=c(1.50000E+00, NA),\nA=structure(.Data=c(1,2,3,\n4,5,6), .Dim=c(2,3)))",
    "winbugs table": "Data\nlist(N=2) # the end\n\ny[] A[,1] A[ ,2]\tA[,3] # study\n"
    "1.5 1 2 3 # West End\n\nNA 4 5\n  6\nEND\n",
    "two tables": "Rats, 1990\ny[]\n1.5\nNA\nA[,3] A[,1] A[,2]\n3 1 2\n6 4 5\nEND\nlist(N = 2)",
}


@pytest.fixture
def load_content(tmp_path):
    def load_content(content, name="data.txt", used_names=None):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data(path, used_names)

    return load_content


def assert_data_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], np.array(values, dtype=float), strict=True)


@pytest.mark.parametrize("format_name", FORMAT_EXAMPLES)
def test_formats_and_encodings_give_equal_arrays(load_content, format_name):
    text = FORMAT_EXAMPLES[format_name]
    assert_data_equal(load_content(text), DATA)
    assert_data_equal(load_content(gzip.compress(text.encode())), DATA)
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        assert_data_equal(load_content(text.replace("\n", "\r\n").encode(encoding)), DATA)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("c(TRUE, F, -Inf, NaN, +1)", [1, 0, -np.inf, NA, 1]),
        ("c(-1:1, 3:2)", [-1, 0, 1, 3, 2]),
        ("integer(0)", []),
        ("rep(1:2, times = 2, each = 2)", [1, 1, 2, 2, 1, 1, 2, 2]),
        ("rep(c(7, 8), 2:1)", [7, 7, 8]),
        ("matrix(0, 1, 2)", [[0, 0]]),
        ("matrix(1:4, ncol = 2)", [[1, 3], [2, 4]]),
        ("list(1:2, 3)", [[1, 2], [3, NA]]),
        ('structure(c(2L, NA, 1L), levels = c("a", "b"), class = "factor")', [2, NA, 1]),
        ("structure(.Data = 1:4, .Dim = c(2, 2))", [[1, 3], [2, 4]]),
    ],
)
def test_r_parser_evaluates_constant_expressions(load_content, text, expected):
    assert_data_equal(load_content(f"x <- {text}"), {"x": expected})


def test_winbugs_arrays_use_row_major_order(load_content):
    cube = {"x": np.arange(1, 9).reshape(2, 2, 2)}
    assert_data_equal(
        load_content("list(x = structure(.Data = c(1,2,3,4,5,6,7,8), .Dim = c(2,2,2)))"), cube
    )
    assert_data_equal(load_content("x[,1,1] x[,1,2] x[,2,1] x[,2,2]\n1 2 3 4\n5 6 7 8\nEND"), cube)


def test_r_data_frame_loads_as_columns_or_matrix(load_content):
    text = (
        'X <- structure(list(a = 1:2, b = c(3, 4)), class = "data.frame", row.names = c(NA, -2L))'
    )
    assert_data_equal(load_content(text), {"a": [1, 2], "b": [3, 4]})
    assert_data_equal(load_content(text, used_names={"X"}), {"X": [[1, 3], [2, 4]]})


COLUMNS = {"x": [1234.5, -2, NA], "ok": [1, 0, 1], "Y": [[1, 2], [3, 4], [5, 6]]}
CSV = 'team,x,ok,"Y[,1]","Y[,2]"\nAjax,1234.5,TRUE,1,2\n"PSV, B",-2,FALSE,3,4\nAZ,,true,5,6\n'


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace("-2", "−2") + "\nSource: the league\n",
        "Table 1: x by team\n,,,,\n" + CSV.replace("\nAZ", "\n\nAZ") + ",,,,\n",
        "team;x;ok;Y[,1];Y[,2]\nAjax;1.234,5;1;1;2\nPSV;-2;0;3;4\nAZ;NA;1;5;6",
        "ok\tx\tY[,2]\tY[,1]\n1\t1234.5\t2\t1\n0\t-2\t4\t3\n1\t\t6\t5",
        '"",x,ok,"Y[,1]","Y[,2]"\n"1",1234.5,1,1,2\n"2",-2,0,3,4\n"3",NA,1,5,6',
        "x       ok  Y[,1] Y[,2]\n1234.5  1   1     2\n-2  0 3 4\nNA 1 5 6\n",
    ],
    ids=["plain", "footnote", "title", "semicolons", "tabs", "row names", "spaces"],
)
def test_csv_dialects_give_equal_columns(load_content, text):
    assert_data_equal(load_content(text, used_names={*COLUMNS, "mu"}), COLUMNS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,four", "row 3, column y: 'four'"),
        ("x,y\n1,2\n3,4,5", "row 3 has more cells"),
        ("x;y\n1,234;2", "thousands separator"),
        ("X,y\n1,2", "Letter case"),
        ("a,b\n1,2", "none of the model's variables (it has a, b)"),
        ("1,2\n3,4", "header of names"),
        ("x,x\n1,2", "2 columns called x"),
        ("x,y\n", "no rows"),
        ("x\n1\n\n3", "row 3 is empty"),
        ("team,x\na,1\nb,2\nTotal,3", "row 4 looks like a summary"),
    ],
)
def test_invalid_csv_raises_data_error(load_content, text, message):
    with pytest.raises(DataError, match=re.escape(message)):
        load_content(text, used_names={"x", "y"})


@pytest.mark.parametrize("label", ["Grand mean:", "Subtotal", "Gesamt", "Total (all)", "Note: x"])
def test_csv_summary_row_raises_data_error(load_content, label):
    with pytest.raises(DataError, match="row 3 looks like a summary"):
        load_content(f"team,x\na,1\n{label},1", used_names={"x"})


@pytest.mark.parametrize("label", ["ALL", "Total Energies", ""])
def test_csv_ambiguous_last_label_loads_as_data(load_content, label):
    assert_data_equal(load_content(f"team,x\na,1\n{label},2", used_names={"x"}), {"x": [1, 2]})


def test_missing_tokens_depend_on_column_type():
    cells = pl.Series([None, " N/A ", "None", "-", "0"])
    assert is_missing_number(cells).to_list() == [True, True, True, False, False]
    assert is_missing_label(cells).to_list() == [True, True, False, True, False]


def test_json_records_load_as_columns(load_content):
    assert_data_equal(load_content('[{"x": 1, "y": 2}, {"x": 3}]'), {"x": [1, 3], "y": [2, NA]})


def test_numpy_reader_loads_arrays_and_rejects_pickles(load_content, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", **DATA)
    assert_data_equal(load_data(tmp_path / "d.npz"), DATA)
    np.save(tmp_path / "A.npy", DATA["A"])
    assert_data_equal(load_data(tmp_path / "A.npy"), {"A": DATA["A"]})
    with pytest.raises(DataError, match="damaged"):
        load_content((tmp_path / "d.npz").read_bytes()[:100])
    np.savez(tmp_path / "objects.npz", x=np.array([print], dtype=object))
    with pytest.raises(DataError, match="could run code"):
        load_data(tmp_path / "objects.npz")


def test_r_binary_reader_loads_objects(tmp_path, monkeypatch):
    objects = {name: np.atleast_1d(np.array(values, float)) for name, values in DATA.items()}
    objects["frame"] = pd.DataFrame({"g": pd.Categorical([20, 10]), "unused": [0.5, 1]})
    objects["frame"].columns = pd.Index(["g", "unused"], dtype=object)
    rdata.write_rda(tmp_path / "d.RData", objects)
    rdata.write_rds(tmp_path / "d.rds", objects, compression="xz")
    for name in ("d.RData", "d.rds"):
        assert_data_equal(
            load_data(tmp_path / name, used_names={*DATA, "g"}),
            DATA | {"g": [2, 1], "unused": [0.5, 1]},
        )
    monkeypatch.setitem(sys.modules, "rdata.parser", None)
    monkeypatch.delitem(sys.modules, "gibbsmith.files.model_data.r_serialisation")
    with pytest.raises(DataError, match="needs the rdata package"):
        load_data(tmp_path / "d.rds")


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ('{"N": 2,\n "y": [1, NA]}', "null for a missing value", 2),
        ('{"N": 2, "N": 3}', "N is given twice", None),
        ("[1, 2]", "does not name its variables", None),
        (" \n", "is empty", None),
        ("N <- 2\ny <- c(1, 2\nz <- 3", "a comma or ')' in y", 3),
        ("y <- c(1,\n, 2)", "expected a number in y", 2),
        ("N <- 2\ny <- c(1, 2", "the end of the file", 2),
        ("N <- 2 * 3", "found '*'", 1),
        ("y = 2 * c(1, 2)\nN <- 2", "found '*'", 1),
        ("N <- 1,5", "found ','", 1),
        ('y <- system("ls")', "never run", 1),
        ('y <- c("a", "b")', "y[1] is 'a'", None),
        ("list(N = 1,\nA = structure(.Data = c(1,2,3), .Dim = c(2,2)))", "A has 3 values", 2),
        ("list(A = structure(.Data = c(1,2), Dim = c(2,1)))", ".Dim", 1),
        ("d <- list(A = structure(.Data = 1:4, .Dim = c(2,2)))", "by row", 1),
        ("y <- 1\ninits <- list(mu = 0)", "the list inits beside", None),
        ("list(1, N = 2)", "needs a name", 1),
        ("x <- matrix(1:5, 2, 2)", "do not fill", 1),
        ("x[] y[]\n1 2\n3\n5 6\nEND", "1 values, but the table has 2", 3),
        ("x[] y[]\n1 2\n3 4 5\nEND", "3 values, but the table has 2", 3),
        ("x[] y[]\n1 2\n3 4,5\nEND", "'4,5' is not a number", 3),
        ("x[] y[]\n1 2\nEND\n3 4", "found '3'", 4),
        ("x[,1] x[,1]\n1 2\nEND", "each column once", None),
        ("x[] y[]\nEND", "no rows", None),
        (b"\x00\x01\x02\xff\x00\x00\x00", "not a text file", None),
    ],
)
def test_data_error_reports_cause_and_line(load_content, text, message, line):
    with pytest.raises(DataError, match=re.escape(message)) as error_info:
        load_content(text)
    assert (error_info.value.place and error_info.value.place.line) == line


@pytest.mark.parametrize(
    "text",
    [
        "x <- 1:1e12",
        "x <- matrix(0, 1e6, 1e6)",
        "x <- rep(1:3, 1e12)",
        "x <- " + "c(" * 5000,
        "x[,999999999]\n1\nEND",
        '{"x": ' + "[" * 100_000,
    ],
    ids=lambda text: text[:20],
)
def test_oversized_array_raises_limit_error(load_content, text):
    with pytest.raises(LimitError):
        load_content(text)


def test_size_limit_applies_to_decompressed_content(load_content, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 1000)
    for content in (b" " * 2000, gzip.compress(b" " * 2000)):
        with pytest.raises(LimitError):
            load_content(content)


def test_valid_utf8_decodes_as_utf8(tmp_path):
    text = "model{σ<-1;τ~dnorm(0,1)}"
    (tmp_path / "m.bug").write_bytes(text.encode())
    assert read_text(tmp_path / "m.bug") == text


def test_invalid_path_raises_data_error(tmp_path):
    (tmp_path / "league.json").touch()
    with pytest.raises(DataError, match=r"Did you mean league\.json"):
        read_text(tmp_path / "leage.json")
    with pytest.raises(DataError, match="cannot read"):
        read_text(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_loader_reads_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[FORMAT_EXAMPLES["json"]], daemon=True).start()
    assert_data_equal(load_data(pipe), DATA)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(FORMAT_EXAMPLES)),
    st.randoms(use_true_random=True),
    st.binary(max_size=3),
)
def test_mutated_file_loads_or_raises_gibbsmith_error(tmp_path_factory, format_name, random, noise):
    tokens = re.findall(rb"[\w.]+|<-|\W", FORMAT_EXAMPLES[format_name].encode())
    replacements = [
        noise,
        *rb'( ) [ ] { } , : = - " 0 NA NULL c( list( rep( 1e999 END'.split(),
        b"\n",
    ]
    for _ in range(random.randint(1, 3)):
        index = random.randrange(len(tokens))
        tokens[index : index + random.randint(0, 2)] = random.sample(
            replacements, random.randint(0, 1)
        )
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_bytes(b"".join(tokens))
    try:
        data = load_data(path)
    except GibbsmithError as error:
        assert error.cause
    else:
        assert all(values.dtype == np.float64 for values in data.values())
