"""Tests that values whose labels contradict their positions are refused, and no others."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from test_python_expressions import evaluate_model

import gibbsmith as gs

COORDS = {"site": ["b", "c", "a"], "year": ["x", "y", "z"], "destination": ["b", "c", "a"]}
BY_SITE = pd.Series({"a": 30.0, "b": 10.0, "c": 20.0})
FRAME = pd.DataFrame({"site": list("abc"), "x": [1.0, 2.0, 3.0], "y": [31.0, 12.0, 23.0]})
TRANSPOSED = xr.DataArray(np.arange(9.0).reshape(3, 3), dims=("year", "site"))


def evaluate_expression(build_expression):
    """Return the value of `build_expression(effect)`, where effect is 10, 20, 30 by site."""
    with gs.Model(coords=COORDS) as model:
        effect = gs.Deterministic("effect", BY_SITE, dims="site")
        gs.Deterministic("out", build_expression(effect))
    return evaluate_model(model)["out"].tolist()


def build_regression(x, y, is_named=True):
    with gs.Model() as model:
        slope = gs.Normal("slope", mean=0, sd=10)
        gs.Normal("y", mean=slope * (gs.Data("x", x) if is_named else x), sd=1, observed=y)
    return model


@pytest.mark.parametrize("key", [slice(1, None), ["c", "a"], np.array([False, True, True])])
def test_selection_refuses_series_in_another_order(key):
    with pytest.raises(gs.ModelError, match=r"different order from .* selected elements, \[c, a\]"):
        evaluate_expression(lambda effect: 2 * effect[key] - BY_SITE[["a", "c"]])
    assert evaluate_expression(lambda effect: effect[key] - BY_SITE[["c", "a"]]) == [0, 0]


def test_selections_are_paired_by_position():
    assert evaluate_expression(lambda x: x[["c", "a"]] - x[["a", "c"]]) == [-10, 10]
    assert evaluate_expression(lambda x: x[::-1] - x) == [20, 0, -20]
    assert evaluate_expression(lambda x: x[1:] - BY_SITE[["b", "c"]]) == [10, 10]


def test_array_slice_refuses_series_in_another_order():
    with gs.Model(coords=COORDS), pytest.raises(gs.ModelError, match="different order"):
        gs.Array("effect", dims="site")[1:] = gs.Normal(mean=BY_SITE[["a", "c"]], sd=1)


@pytest.mark.parametrize(
    "define_variable",
    [
        lambda dims: gs.Data("v", TRANSPOSED, dims=dims),
        lambda dims: gs.Normal("v", mean=0, sd=1, observed=TRANSPOSED, dims=dims),
        lambda dims: gs.Normal("v", mean=TRANSPOSED, sd=1, dims=dims),
        lambda dims: gs.Normal("v", mean=0, sd=1, dims=dims) + 2 * gs.Data("w", TRANSPOSED),
        lambda dims: gs.Normal("v", mean=gs.Flat("w", dims="site"), sd=1, dims=dims),
    ],
)
def test_dimension_on_another_axis_is_refused(define_variable):
    with gs.Model(coords=COORDS), pytest.raises(gs.ModelError, match=r"site.*year"):
        define_variable(("site", "year"))
    with gs.Model(coords=COORDS):
        assert define_variable(("year", "site")).shape == (3, 3)


def test_dimensions_with_equal_coords_can_be_paired():
    dims = ("site", "destination")
    assert evaluate_expression(lambda x: gs.Deterministic("m", x, dims=dims)) == [[10, 20, 30]] * 3


def test_with_data_refuses_transposed_data_array():
    with gs.Model(coords=COORDS) as model:
        gs.Normal("y", mean=gs.Flat("mu"), sd=1, observed=TRANSPOSED.T, dims=("site", "year"))
    with pytest.raises(gs.DataError, match="y has the dims"):
        model.with_data({"y": TRANSPOSED})


def test_column_is_refused_in_another_order_than_coords_column():
    with gs.Model(coords={"site": FRAME.site}), pytest.raises(gs.ModelError, match="column that"):
        gs.Normal("y", mean=0, sd=1, observed=FRAME.y.sort_values(), dims="site")


def test_column_with_unknown_numeric_label_is_not_read_as_positions():
    with gs.Model(coords={"site": [1, 2, 4, 5]}), pytest.raises(gs.ModelError, match="'3' is not"):
        gs.Flat("effect", dims="site")[pd.Series([1, 2, 3])]


@pytest.mark.parametrize("is_named", [False, True])
def test_with_data_refuses_one_reordered_column(is_named):
    model = build_regression(FRAME.x, FRAME.y, is_named)
    with pytest.raises(gs.DataError, match="rows of y are in a different order"):
        model.with_data({"y": FRAME.y[::-1]})
    assert model.with_data({"y": FRAME.y.to_numpy()[::-1]}).data["y"].tolist() == [23, 12, 31]


def test_with_data_accepts_reordered_frame():
    model = build_regression(FRAME.x, FRAME.y).with_data(FRAME[::-1])
    assert model.with_data({"y": 2 * FRAME.y[::-1]}).data["y"].tolist() == [46, 24, 62]
    assert model.with_data(FRAME.iloc[[0, 0, 2]]).data["x"].tolist() == [1, 1, 3]


def test_with_data_refuses_new_rows_after_construction_aligned_old_ones():
    frame = FRAME.set_axis([10, 11, 12])
    with pytest.raises(gs.DataError, match="different order"):
        build_regression(frame.x, frame.y[::-1]).with_data(frame)


def test_loaded_model_refuses_reordered_column(tmp_path):
    fit = build_regression(FRAME.x, FRAME.y).sample(draws=10, chains=1, seed=1)
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(gs.DataError, match="different order"):
        gs.load(tmp_path / "fit.npz").model.with_data({"y": FRAME.y[::-1]})


def test_bugs_data_refuse_columns_in_different_row_orders():
    text = "model { b ~ dnorm(0, 1)\n for (i in 1:3) { y[i] ~ dnorm(b * x[i], 1) } }"
    with pytest.raises(gs.DataError, match="different order"):
        gs.Model.from_bugs(text, {"x": FRAME.x, "y": FRAME.y.sort_values()})


def test_with_data_refuses_data_that_change_nothing():
    with pytest.raises(gs.DataError, match="uses none of the variables in the new data: Y"):
        build_regression(FRAME.x, FRAME.y).with_data({"Y": [1, 2, 3]})


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame, pl.DataFrame])
def test_with_data_checks_column_named_after_dimension(make_table):
    with gs.Model(coords=COORDS) as model:
        gs.Normal("y", mean=gs.Flat("effect", dims="site"), sd=1, observed=[0, 0, 0])
    with pytest.raises(gs.DataError, match="column site is in a different order"):
        model.with_data(make_table({"site": list("abc"), "y": [3, 1, 2]}))
    table = make_table({"site": list("bca"), "y": [1, 2, 3]})
    assert model.with_data(table).data["y"].tolist() == [1, 2, 3]


def test_ordinal_observations_must_list_every_category():
    ratings = pd.Categorical(["A", "B", "D"])
    with gs.Model(), pytest.raises(gs.ModelError, match=r"4 possible values.*\[A, B, D\]"):
        gs.OrderedLogistic("y", location=0, cutpoints=[-1, 0, 1], observed=ratings)
