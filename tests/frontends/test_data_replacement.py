"""Tests that `with_data` and `inits` convert and validate as construction does."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gibbsmith as gs

SAMPLE_OPTIONS = dict(draws=20, seed=1, progress=False)
BY_TEAM = pd.Series({"AZ": 3.0, "PSV": 1.0, "Ajax": 2.0})
ANSWERS = pd.Categorical(["no", "yes"])
BUGS_TEXT = """model {
  for (i in 1:2) { y[i] ~ dnorm(theta[home[i]] - theta[away[i]], 1) }
  for (j in 1:3) { theta[j] ~ dnorm(prior[j], 1) }
}"""
BUGS_DATA = {
    "y": [1, 2],
    "home": pd.Categorical(["a", "b"], [*"abc"]),
    "away": pd.Categorical(["b", "c"], [*"abc"]),
    "prior": pd.Series({"a": 1, "b": 2, "c": 3}),
}


def build_model():
    with gs.Model(coords={"team": ["PSV", "Ajax", "AZ"], "year": [2, 0, 1]}) as model:
        mu = gs.Normal("mu", mean=0, sd=1, dims="team")
        trend = gs.Normal("trend", mean=0, sd=1, dims="year")
        team, year = (
            gs.Data("team", pd.Categorical(["AZ", "PSV"])),
            gs.Data("year", pd.Series([0, 1])),
        )
        mean = mu[team] + trend[year] * year + mu[1:][gs.Data("code", [0, 1])]
        gs.Normal("y", mean=mean, sd=gs.Data("se", [1, 1]), observed=[0, 1])
        sd = gs.HalfNormal("sigma", scale=1) * gs.Data("weight", [1, 2, 3])
        gs.Normal("score", mean=mu * gs.Data("x", [0, 0, 1]), sd=sd, observed=[0] * 3, dims="team")
        gs.Bernoulli("answer", p=0.5, observed=ANSWERS)
        gs.Categorical("z", p=gs.Dirichlet("p", concentration=[1] * 3, dims="team"))
        gs.Exponential("time", rate=1, observed=gs.Between([1, 2], [1, None]))
    return model


@pytest.fixture(scope="module", params=["built", "pickled", "loaded"])
def model(request, tmp_path_factory):
    if request.param == "loaded":
        path = tmp_path_factory.mktemp("fit") / "fit.nc"
        build_model().sample(**SAMPLE_OPTIONS).save(path)
        return gs.load(path).model
    return build_model() if request.param == "built" else pickle.loads(pickle.dumps(build_model()))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"answer": ANSWERS}, {"answer": [0, 1]}),
        ({"answer": pd.Categorical(["yes", "yes"])}, {"answer": [1, 1]}),
        ({"answer": pd.Categorical(["no", "yes"], ["yes", "no"])}, {"answer": [0, 1]}),
        ({"answer": ["yes", "no"]}, {"answer": [1, 0]}),
        ({"team": ["Ajax", "AZ"]}, {"team.index": [2, 3]}),
        (pd.DataFrame({"team": pd.Categorical(["PSV", "Ajax"])}), {"team.index": [1, 2]}),
        ({"year": [2, 1]}, {"year": [2, 1], "year.index": [1, 3]}),
        ({"code": ANSWERS}, {"code": [0, 1]}),
        ({"score": BY_TEAM, "x": BY_TEAM}, {"score": [1, 2, 3], "x": [1, 2, 3]}),
        (
            {"time": gs.Between([3, 4], [5, 4])},
            {"time": [np.nan, 4], "time.limits": [[3, 5], [-np.inf, np.inf]]},
        ),
        ({"time": [1, 0.5]}, {"time.limits": [[-np.inf, np.inf]] * 2}),
    ],
)
def test_replacement_is_matched_by_label(model, data, expected):
    replaced_data = model.unbuilt(data).data
    for name, values in expected.items():
        np.testing.assert_array_equal(replaced_data[name], values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"code": [-1, 0]}, "integer from 0 to 1"),
        ({"team": ["AZ", "NEC"]}, "'NEC' is not in the coords of team"),
        ({"team": ["AZ", None]}, "is nan"),
        ({"team": ["AZ"]}, "shape"),
        ({"team": [0, 1]}, "ambiguous"),
        ({"year": [0, 3]}, "'3.*' is not in the coords of year"),
        ({"answer": pd.Categorical(["maybe", "no"])}, "'maybe' is not in the labels"),
        ({"score": BY_TEAM.rename({"AZ": "NEC"})}, "'NEC', which is not in the coords"),
        ({"z": 3}, "count from 0 to 2"),
    ],
)
def test_invalid_replacement_is_rejected(model, data, message):
    with pytest.raises(gs.DataError, match=message):
        model.with_data(data)


def test_replacing_data_with_themselves_changes_nothing(model):
    for data in (model.data, model.observed):
        replaced = model.with_data(data)
        assert replaced.graph.notes == []
        np.testing.assert_equal(replaced.data, model.data)


def test_inits_are_matched_by_label(model):
    inits = model.sample(inits={"mu": BY_TEAM, "z": "Ajax"}, **SAMPLE_OPTIONS).record.inits[0]
    assert (inits["mu"].tolist(), inits["z.from1"]) == ([1, 2, 3], 2)


def test_sample_many_matches_by_label():
    results = build_model().sample_many(
        [{"score": BY_TEAM}, {"team": ["AZ", "NEC"]}],
        keep=lambda fit: fit.model.data["score"].tolist(),
        **SAMPLE_OPTIONS,
    )
    assert results[0] == [1, 2, 3]
    assert list(results.failures) == [1]


def test_replacement_splits_partly_categorical_array():
    with gs.Model() as model:
        mixed = gs.Array("mixed", observed=[1, 7.5])
        mixed[0], mixed[1] = gs.Categorical(p=[1, 1]), gs.Normal(mean=0, sd=1)
    assert model.with_data({"mixed": [0, 2.5]}).observed["mixed"].tolist() == [0, 2.5]
    assert model.with_data(model.data).observed["mixed"].tolist() == [1, 7.5]


def test_bugs_replacement_keeps_codes_and_order():
    model = gs.Model.from_bugs(BUGS_TEXT, BUGS_DATA)
    data = model.with_data({"home": pd.Categorical(["c", "b"])}).data
    assert data["home"].tolist() == [3, 2]
    assert model.with_data({"prior": BUGS_DATA["prior"][::-1]}).data["prior"].tolist() == [1, 2, 3]


def test_bugs_replacement_has_new_categories_only_if_complete():
    model = gs.Model.from_bugs(BUGS_TEXT, BUGS_DATA)
    teams = pd.Categorical(["z", "b"], [*"bcz"])
    with pytest.raises(gs.DataError, match="'z' is not in the labels"):
        model.with_data({"home": teams})
    away = pd.Categorical(["b", "c"], [*"bcz"])
    data = model.with_data({"y": [0, 0], "home": teams, "away": away, "prior": [0] * 3}).data
    assert (data["home"].tolist(), data["away"].tolist()) == ([3, 1], [1, 2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"away": pd.Categorical(["b", "c"])}, "categories differ"),
        ({"prior": BUGS_DATA["prior"][::-1]}, "same labels in different orders"),
    ],
)
def test_bugs_data_with_conflicting_labels_are_rejected(changes, message):
    with pytest.raises(gs.DataError, match=message):
        gs.Model.from_bugs(BUGS_TEXT, BUGS_DATA | changes)


def test_reordered_replacement_with_unlabelled_covariate_is_rejected(model):
    with pytest.raises(gs.DataError, match="has no labels"):
        model.with_data({"score": BY_TEAM, "x": BY_TEAM.to_numpy()})
    assert model.unbuilt({"score": BY_TEAM, "y": [1, 2]}).data["score"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("categories", "replacement"), [([1, 2], [2, 2]), ([False, True], [True] * 2)]
)
def test_column_replaces_numeric_categories_by_label(categories, replacement):
    with gs.Model() as model:
        gs.Bernoulli("y", p=0.5, observed=pd.Categorical(categories))
    assert model.with_data({"y": pd.Series(replacement)}).observed["y"].tolist() == [1, 1]
