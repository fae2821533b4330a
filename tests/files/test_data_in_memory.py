"""Tests of loading model data from Python objects."""

import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gibbsmith.errors import DataError, LimitError
from gibbsmith.files.model_data.loader import load_data

NA = np.nan


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, 3),
        (np.float32(0.5), 0.5),
        (None, NA),
        (np.ma.masked, NA),
        (Decimal("1.5"), 1.5),
        (range(1, 4), [1, 2, 3]),
        ([True, False, None], [1, 0, NA]),
        ([1, "NA", "2.5", "-Inf", pd.NA, np.int8(2)], [1, NA, 2.5, -np.inf, NA, 2]),
        ([[1, 2, 3], [], (4,)], [[1, 2, 3], [NA, NA, NA], [4, NA, NA]]),
        ([[1, 2], 3, None], [[1, 2], [3, NA], [NA, NA]]),
        ([[[1], [2, 3]], [[4]]], [[[1, NA], [2, 3]], [[4, NA], [NA, NA]]]),
        ([np.ma.array([1, 2], mask=[0, 1]), np.array([3])], [[1, NA], [3, NA]]),
        (np.ma.array([[1, 2]], mask=[[1, 0]]), [[NA, 2]]),
        (np.array([1, None], dtype=object), [1, NA]),
        (np.asfortranarray([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (sparse.csr_array([[0, 2]]), [[0, 2]]),
        (pd.Series([1, None], dtype="Int64"), [1, NA]),
        (pd.Series([True, None], dtype="boolean"), [1, NA]),
        (pd.Categorical(["lo", None, "hi"], categories=["lo", "mid", "hi"]), [1, NA, 3]),
        (pd.Series(["b", "a"], dtype="category"), [2, 1]),
        (pd.DataFrame({"a": [1, 2], "b": [3.5, None]}), [[1, 3.5], [2, NA]]),
        (pl.Series([1, None]), [1, NA]),
        (pl.Series(["z", None, "y", "z"], dtype=pl.Categorical), [2, NA, 1, 2]),
        (pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "mid", "hi"])), [3, 1]),
        (pl.Series([[1], [2, 3]]), [[1, NA], [2, 3]]),
        (pl.DataFrame({"a": [1, 2], "b": [True, False]}), [[1, 1], [2, 0]]),
        (pa.array([1, None]), [1, NA]),
    ],
)
def test_numeric_container_converts_to_float_array(value, expected):
    array = load_data({"x": value})["x"]
    np.testing.assert_array_equal(array, np.array(expected, dtype=float), strict=True)
    assert type(array) is np.ndarray and array.flags.c_contiguous and array.flags.writeable


def test_basic_types_load_without_importing_narwhals():
    script = (
        "import sys, numpy; from gibbsmith.files.model_data.loader import load_data;"
        "load_data({'n': 1, 'x': [[1], 2, None, 'NA'], 'y': numpy.ones(2)});"
        "assert 'narwhals' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loader_copies_arrays():
    values = np.zeros(3)
    for container in (values, pd.Series(values, copy=False), pl.Series(values)):
        assert not np.shares_memory(load_data({"x": container})["x"], values)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
)
def test_frame_loads_columns_and_skips_unused_text(frame):
    table = frame({"y": [1, 2], "team": ["Ajax", "PSV"]})
    data = load_data([table, None, {"N": 2, "y": [1, 2], ".RNG.name": "x"}], used_names={"y", "N"})
    assert {name: values.tolist() for name, values in data.items()} == {"y": [1, 2], "N": 2}
    with pytest.raises(DataError, match="'Ajax', not a number"):
        load_data(table, used_names={"y", "team"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"y": [[1, 2], [3, "4,5"]]}, "y[2,2] is '4,5'"),
        ({"season": ["2019_20"]}, "season[1] is '2019_20'"),
        ({"y": np.array([1j])}, "complex"),
        ({"y": np.array(["2020-01-01"], dtype="datetime64[ns]")}, "datetime64"),
        ({"y": pd.to_datetime(pd.Series(["2020-01-01"]))}, "Timestamp"),
        ({"y": {1, 2}}, "set"),
        ({"y": {"a": 1}}, "a mapping"),
        ({"y": 10**400}, "too large"),
        ({"y": [np.ones((2, 2)), np.ones(2)]}, "number of dimensions"),
        ({0: [1]}, "name must be text"),
        (np.ones(3), "Name each variable"),
        ([1, 2], "Name each variable"),
        ([{"N": 1}, {"N": 2}], "N is given twice"),
    ],
)
def test_invalid_source_raises_data_error(source, message):
    with pytest.raises(DataError, match=re.escape(message)):
        load_data(source)


def test_oversized_array_raises_before_allocation():
    recursive_list = []
    recursive_list.append(recursive_list)
    ragged = [[0] * 20_000, *[[]] * 20_000]
    for value in (range(10**12), np.broadcast_to(0, (10**6, 10**6)), ragged, recursive_list):
        with pytest.raises(LimitError):
            load_data({"x": value})
