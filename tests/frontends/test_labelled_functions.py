"""Tests that functions and distribution parameters keep labels, and constrain replacement data."""

import numpy as np
import pandas as pd
import pytest
from test_python_expressions import evaluate_model

import gibbsmith as gs

COORDS = {"term": ["b", "a"], "row": ["r", "s"], "year": [1, 0]}
FRAME = pd.DataFrame({"a": [3, 1], "b": [30, 10]}, index=["s", "r"])


@pytest.mark.parametrize(
    ("make_value", "dim", "expected"),
    [
        (lambda beta: gs.Data("x", FRAME) @ beta, "row", [12, 36]),
        (lambda beta: gs.math.dot(FRAME, beta), "row", [12, 36]),
        (lambda beta: (FRAME * beta).sum(axis=1), "row", [12, 36]),
        (lambda beta: gs.math.stack([FRAME.loc["r"], beta]).sum(axis=0), "term", [11, 3]),
        (lambda beta: gs.math.cumsum(gs.Data("x", [1, 2], dims="year")), "year", [1, 3]),
    ],
)
def test_functions_match_by_label(make_value, dim, expected):
    with gs.Model(coords=COORDS) as model:
        gs.Deterministic("out", make_value(gs.Deterministic("beta", [1, 2], dims="term")), dims=dim)
    assert evaluate_model(model)["out"].tolist() == expected


def test_matrix_parameters_match_coords():
    labels = ["c", "a", "b"]
    adjacency = pd.DataFrame([[0, 1, 1], [1, 0, 0], [1, 0, 0]], labels, labels)
    with gs.Model(coords={"area": ["a", "b", "c"]}) as model:
        gs.IntrinsicCAR("u", adjacency=adjacency, sd=1, dims="area")
        gs.MultivariateNormal("v", mean=0, precision=adjacency + 3 * np.eye(3), dims="area")
    arrays = [values.tolist() for values in model.data.values()]
    assert [1, 1, 2] in arrays  # the numbers of neighbours
    assert [[3, 0, 1], [0, 3, 1], [1, 1, 3]] in arrays


def test_start_and_observed_states_match_coords():
    with gs.Model(coords={"state": ["well", "ill"]}) as model:
        rates = gs.Data("rates", [[-1, 1], [0, 0]], dims=("state", "state"))
        gs.Normal("unused", mean=0, sd=1)
        start, end = pd.Categorical(["well", "ill"]), ["well", "ill"]
        gs.MultiState("y", start=start, time=2, intensity=rates, observed=end)
    fit = model.sample(draws=4, seed=1, progress=False)
    assert fit.log_likelihood()["y"][0, 0] == pytest.approx([-2, 0], abs=1e-9)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"table": [[1, 1], [1, -999]]}, r"table\[1, 1\] is -999, but sd must be positive"),
        ({"table": [[1, 0], [1, 1]]}, "sd must be positive"),
        ({"weight": [1, -1]}, r"weight\[1\] is -1"),
    ],
)
def test_replacement_keeps_scales_positive(data, message):
    with gs.Model() as model:
        table, sigma = gs.Data("table", [[1, 1], [1, 1]]), gs.HalfNormal("sigma", scale=1)
        gs.Normal("x", mean=table[:, 0], sd=table[:, 1])
        gs.Normal("y", mean=0, sd=gs.Deterministic("sd", sigma * gs.Data("weight", [1, 2])))
    assert model.with_data({"table": [[-1, 1], [0, 1]]}).data["table"][0, 0] == -1
    with pytest.raises(gs.DataError, match=message):
        model.with_data(data)
