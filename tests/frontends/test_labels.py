"""Tests that indices, data and observations of Python models are matched by label."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from test_python_expressions import evaluate_model

import gibbsmith as gs

TEAM_COORDS = {"team": ["PSV", "Ajax", "AZ"]}
BY_TEAM = pd.Series({"AZ": 3.0, "PSV": 1.0, "Ajax": 2.0})  # 1, 2, 3 in the order of the coords
CATEGORICAL_TEAMS = pd.Categorical(["AZ", "PSV", "AZ"], categories=["Ajax", "AZ", "PSV", "NEC"])


def evaluate_index(labels, make_index):
    """Return the 0-based positions that `make_index()` selects on an axis with `labels`."""
    with gs.Model(coords={"group": labels}) as model:
        position = gs.Deterministic("position", np.arange(len(labels)), dims="group")
        gs.Deterministic("out", position[make_index()])
    return evaluate_model(model)["out"].tolist()


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("labels", "index", "expected"),
    [
        ([2, 0, 1], pd.Series([2, 0, 1]), [0, 1, 2]),
        ([2, 0, 1], pl.Series([0, 0, 2]), [1, 1, 0]),
        ([2, 0, 1], pa.array([1, 2]), [2, 0]),
        ([2, 0, 1], pd.Categorical([1, 2]), [2, 0]),
        ([2, 0, 1], ["1", "2"], [2, 0]),
        ([1, 2, 3], pd.Series([1.0, 2.0]), [0, 1]),
        ([1, 2, 3], np.array([3, 1]), [2, 0]),
        ([1, 2, 3], np.array([0, 1, 2]), [0, 1, 2]),
        ([2020, 2019], [2019, 2020], [1, 0]),
        ([0.5, 2.0], pd.Series([2, 0.5]), [1, 0]),
        ([2**60 + 1, 2**60], pd.Series([2**60, 2**60 + 1]), [1, 0]),
        (["2", "0", "1"], np.array([2, 0]), [2, 0]),
        (["NA", "EU"], pl.Series(["EU", "NA"]), [1, 0]),
        (pa.array(["b", "a"]), pa.array(["a", "b"]).dictionary_encode(), [1, 0]),
        (["PSV", "Ajax", "AZ"], CATEGORICAL_TEAMS, [2, 0, 2]),
        (["b", "a"], pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"])), [1, 0]),
        (["b", "a"], pl.Series(["a", "b"], dtype=pl.Categorical), [1, 0]),
        (pd.date_range("2020-01-01", periods=2), pl.Series([datetime.date(2020, 1, 2)]), [1]),
        (pd.date_range("2020-01-01", periods=2), np.array(["2020-01-02"], "M8[ns]"), [1]),
    ],
)
def test_index_matches_coords(labels, index, expected, is_named):
    assert evaluate_index(labels, lambda: gs.Data("g", index) if is_named else index) == expected


@pytest.mark.parametrize("column_type", [pd.Series, pl.Series])
@pytest.mark.parametrize(("index", "expected"), [([False, True], [1, 0]), ([True] * 3, [0] * 3)])
def test_boolean_column_matches_boolean_coords(column_type, index, expected):
    assert evaluate_index([True, False], lambda: column_type(index)) == expected


@pytest.mark.parametrize("index", [0, [0, 1], np.array([2, 1]), pd.Series([2, 0], dtype="int8")])
def test_number_that_is_both_label_and_position_is_rejected(index):
    with pytest.raises(gs.ModelError, match="is ambiguous"):
        evaluate_index([2, 0, 1], lambda: index)


@pytest.mark.parametrize(
    ("index", "message"),
    [(pd.Series([2019, 2021]), "'2021' is not in the coords"), (slice(2019, None), "is a label")],
)
def test_invalid_use_of_integer_labels_is_rejected(index, message):
    with pytest.raises(gs.ModelError, match=message):
        evaluate_index([2019, 2020], lambda: index)


def test_iloc_iteration_and_reshape_use_positions():
    with gs.Model(coords={"group": [2, 0, 1]}) as model:
        x = gs.Array("x", dims="group")
        x.iloc[0], x[1:] = 10, [20, 30]
        gs.Deterministic("out", [*x, x.iloc[2], x["2"], x.reshape(3, 1)[1, 0]])
    assert evaluate_model(model)["out"].tolist() == [10, 20, 30, 30, 10, 20]


def test_mask_matches_coords():
    assert evaluate_index(TEAM_COORDS["team"], lambda: BY_TEAM > 2) == [2]


@pytest.mark.parametrize(
    "make_value",
    [
        lambda ones: BY_TEAM,
        lambda ones: BY_TEAM * ones,
        lambda ones: gs.math.maximum(BY_TEAM, 0) * ones,
        lambda ones: gs.Data("x", BY_TEAM, dims="team"),
        lambda ones: ones * gs.Data("x", BY_TEAM),
        lambda ones: xr.DataArray(BY_TEAM),
        lambda ones: pd.Series([1, 2, 3], index=[7, 4, 9]),
        lambda ones: gs.Data("x", [3, 1, 2])[pd.Series({"AZ": 0, "Ajax": 2, "PSV": 1})],
    ],
)
def test_series_matches_coords(make_value):
    with gs.Model(coords=TEAM_COORDS) as model:
        ones = gs.Deterministic("ones", 1, dims="team")
        gs.Deterministic("out", make_value(ones), dims="team")
    assert evaluate_model(model)["out"].tolist() == [1, 2, 3]


def test_frame_matches_coords_on_both_axes():
    frame = pd.DataFrame({"away": BY_TEAM * 10, "home": BY_TEAM})
    with gs.Model(coords=TEAM_COORDS | {"venue": ["home", "away"]}) as model:
        gs.Data("x", frame, dims=("team", "venue"))
        gs.Data("y", pl.DataFrame({"away": [10], "home": [1]}), dims=(None, "venue"))
    assert model.data["x"].tolist() == [[1, 10], [2, 20], [3, 30]]
    assert model.data["y"].tolist() == [[1, 10]]


@pytest.mark.parametrize(
    ("labels", "index", "message"),
    [
        (["a", "b", "c"], ["a", "b", "d"], "'d', which is not in the coords"),
        (["a", "b", "c"], ["a", "b", "a"], "'a' more than once"),
        ([2001, 2002, 2003], [2001, 2002, 2004], "'2004', which is not in the coords"),
        ([2, 0, 1], None, "either labels or row numbers"),
        (range(3), [2, 0, 1], "either labels or row numbers"),
    ],
)
def test_series_that_contradicts_coords_is_rejected(labels, index, message):
    with gs.Model(coords={"group": labels}), pytest.raises(gs.ModelError, match=message):
        gs.Normal("y", mean=0, sd=1, observed=pd.Series([1, 2, 3], index), dims="group")


def test_column_of_the_frame_that_gave_the_coords_keeps_its_order():
    frame = pd.DataFrame({"group": [2, 0, 1], "y": [5, 6, 7]})
    with gs.Model(coords={"group": frame.group}) as model:
        gs.Normal("y", mean=0, sd=1, observed=frame.y, dims="group")
    assert model.data["y"].tolist() == [5, 6, 7]


@pytest.mark.parametrize("dims", ["team", None])
def test_observations_and_parameters_are_paired_by_label(dims):
    with gs.Model(coords=TEAM_COORDS) as model:
        mu = gs.Normal("mu", mean=0, sd=1000, dims="team")
        gs.Normal("y", mean=mu + BY_TEAM.sort_index(), sd=0.01, observed=10 * BY_TEAM, dims=dims)
    assert model.observed["y"].tolist() == ([10, 20, 30] if dims else [30, 10, 20])
    for tested_model in (model, model.with_data({"y": 10 * BY_TEAM.sort_index()})):
        draws = tested_model.sample(draws=20, seed=1, progress=False)["mu"]
        assert draws.mean(axis=(0, 1)) == pytest.approx([9, 18, 27], abs=0.01)


def test_reordered_observations_with_unlabelled_covariate_are_rejected():
    with gs.Model(coords=TEAM_COORDS), pytest.raises(gs.ModelError, match="has no labels"):
        gs.Normal("y", mean=gs.Flat("b") * BY_TEAM.to_numpy(), sd=1, observed=BY_TEAM, dims="team")


def test_lagged_series_are_paired_by_position():
    series = pd.Series([1, 3, 7], pd.date_range("2020-01-01", periods=3))
    with gs.Model() as model:
        gs.Deterministic("out", gs.Data("x", series[1:]) - series[:-1])
    assert evaluate_model(model)["out"].tolist() == [2, 4]


def test_vector_parameter_matches_coords():
    with gs.Model(coords=TEAM_COORDS) as model:
        gs.Dirichlet("p", concentration=BY_TEAM, dims="team")
    assert model.data["p.input"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("observed", [CATEGORICAL_TEAMS, ["AZ", "PSV", "AZ"], [2, 0, 2]])
def test_observed_categories_match_coords(observed):
    with gs.Model(coords=TEAM_COORDS) as model:
        gs.Categorical(
            "y", p=gs.Dirichlet("p", concentration=[1] * 3, dims="team"), observed=observed
        )
    assert model.observed["y"].tolist() == [2, 0, 2]
    replaced = model.with_data({"y": pd.Categorical(["Ajax", None, "PSV"])})
    np.testing.assert_array_equal(replaced.observed["y"], [1, np.nan, 0])


def test_calibration_reads_simulated_categories_as_codes():
    with gs.Model(coords={"grade": [1, 0]}) as model:
        p = gs.Dirichlet("p", concentration=[1, 1], dims="grade")
        gs.Categorical("y", p=p, observed=pd.Series([1, 1, 0]))
    assert model.observed["y"].tolist() == [0, 0, 1]
    assert not model.calibrate(10, seed=1, draws=100, progress=False).failures


@pytest.mark.parametrize(
    "define",
    [
        lambda: gs.Poisson("y", rate=1, observed=pd.Categorical([3, 5])),
        lambda: gs.Bernoulli("y", p=0.5, observed=pd.Categorical(["yes", "yes"])),
        lambda: gs.Flat("slope") * pd.Categorical([10, 20, 40]),
        lambda: gs.Flat("slope") * gs.Data("dose", pd.Categorical([10, 20, 40])),
        lambda: gs.Flat("mu", size=3)[pd.Categorical([0, 2])],
        lambda: (
            (mu := gs.Flat("mu", size=3))[pd.Categorical([*"abc"])] - mu[pd.Categorical([*"bcc"])]
        ),
    ],
)
def test_ambiguous_category_codes_are_rejected(define):
    with gs.Model(), pytest.raises(gs.ModelError, match="categories"):
        define()


def test_arrow_categories_keep_their_order():
    column = pa.chunked_array(
        [pa.array(x).dictionary_encode() for x in (["lo", "hi"], [None, "hi"])]
    )
    model = gs.Model.from_bugs("model { for (i in 1:4) { y[i] ~ dcat(c(1, 1)) } }", {"y": column})
    np.testing.assert_array_equal(model.data["y"], [1, 2, np.nan, 2])


def test_unencodable_labels_are_escaped_and_saved(tmp_path):
    with gs.Model(coords={"file\udcff": ["a\udcff", "b\0"]}) as model:
        mu = gs.Normal("mu", mean=0, sd=1, dims="file\udcff")
        gs.Normal("y", mean=mu["a\udcff"], sd=1, observed=0)
    model.sample(draws=10, seed=1, progress=False, checkpoint=tmp_path / "fit.nc")
    assert gs.load(tmp_path / "fit.nc").element_names("mu") == ["mu[a\\udcff]", "mu[b\\x00]"]
