"""Tests of the statements, data and error messages that the Python builder generates."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import gibbsmith as gs
from gibbsmith.frontends import python
from gibbsmith.frontends.bugs.parser import parse_program
from gibbsmith.syntax.printer import format_model


def format_model_line(model):
    """Assert that the text of `model` parses to its statements, and return it on one line."""
    program = parse_program(model.text)
    assert format_model(program.statements, (), program.declarations) == model.text
    for parsed, built in zip(program.statements, model.program.statements, strict=True):
        assert repr((*parsed[:3], parsed.bounds)) == repr((*built[:3], built.bounds))
    return " ".join(model.text.split())


def test_package_exports_all_builder_names():
    assert set(python.__all__) <= set(gs.__all__)
    assert all(getattr(gs, name) is getattr(python, name) for name in python.__all__)


def test_hierarchical_model_generates_expected_loops():
    team, goals = np.array([0, 2, 2, 1]), [1, None, 0, 3]
    with gs.Model(coords={"team": ["a", "b", "c"]}) as model:
        beta = gs.Gamma("beta", shape=1, scale=10)
        theta = gs.Gamma("theta", shape=10, rate=beta, dims="team")
        gs.Poisson("goals", rate=theta[team], observed=goals)
    team[:] = 0
    assert format_model_line(model) == (
        "var goals[4]; model { beta ~ dgamma(1, 0.1) "
        "for (i in 1:3) { theta[i] ~ dgamma(10, beta) } "
        "for (i in 1:4) { goals[i] ~ dpois(theta[theta.index[i]]) } }"
    )
    assert model.data["theta.index"].tolist() == [1, 3, 3, 2]
    np.testing.assert_array_equal(model.data["goals"], [1, np.nan, 0, 3])
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.text, copy.labels, copy.dims) == (model.text, model.labels, {"theta": ("team",)})


def test_random_walk_generates_single_loop():
    with gs.Model() as model:
        i = gs.HalfNormal("i", scale=2)
        x = gs.Array("x", size=50)
        x[0] = gs.Normal(mean=-1, variance=4)
        x[1:] = gs.Normal(mean=x[:-1], sd=i)
    assert format_model_line(model) == (
        "var x[50]; model { i ~ dnorm(0, 0.25) T(0, ) x[1] ~ dnorm(-1, 0.25) "
        "for (j in 2:50) { x[j] ~ dnorm(x[j - 1], i^(-2)) } }"
    )


def test_multivariate_relation_loops_over_batch_axes_only():
    with gs.Model() as model:
        p = gs.Dirichlet("p", concentration=gs.Data("alpha", [1, 2, 3]), size=2)
        gs.Multinomial("y", n=4, p=p[gs.Data("g", [1, 0, 1, 1])], observed=np.ones((4, 3)))
    assert format_model_line(model) == (
        "var alpha[3], g[4], y[4, 3]; model { for (i in 1:2) { p[i, 1:3] ~ ddirch(alpha[]) } "
        "for (i in 1:4) { y[i, 1:3] ~ dmulti(p[g[i] + 1, ], 4) } }"
    )


def test_categorical_variable_generates_one_based_node():
    with gs.Model() as model:
        z = gs.Categorical("z", p=[1, 1, 2], observed=pd.Categorical(["b", None, "a"]))
        gs.Normal("y", mean=gs.Data("mu", [5, 6, 7])[z], sd=1)
    assert "z[i] <- z.from1[i] - 1 y[i] ~ dnorm(mu[z.from1[i]], 1)" in format_model_line(model)
    np.testing.assert_array_equal(model.data["z.from1"], [2, np.nan, 1])


def test_model_context_supports_reentry_and_nesting():
    with gs.Model() as outer:
        a = gs.Flat("a")
        with gs.Model() as inner:
            gs.Flat("a")
            with pytest.raises(gs.ModelError, match="a belongs to another model"):
                gs.Normal("c", mean=a, sd=1)
    assert format_model_line(outer) == format_model_line(inner) == "model { a ~ dflat() }"
    with outer:
        gs.Deterministic("b", a)
    assert format_model_line(outer) == "model { a ~ dflat() b <- a }"


def assign_element_twice(array):
    array[:2] = 0
    array[1] = 1


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda v: gs.Normal("x", 0, 1), "only keywords"),
        (lambda v: gs.Normal("x", mu=0, sd=1), "Did you mean mean?"),
        (lambda v: gs.Normal("x", mean=0, sigma=1), "Did you mean sd?"),
        (lambda v: gs.Normal("x", mean=0, sd=1, shape=3), "Did you mean size?"),
        (lambda v: gs.Normal("x", sd=1), "needs mean="),
        (lambda v: gs.Normal("x", mean=0), "exactly one of sd="),
        (lambda v: gs.Gamma("x", shape=1, rate=1, scale=1), "exactly one of rate= or scale="),
        (lambda v: gs.Beta("x", a=1, mean=0.5), "a= and b="),
        (lambda v: gs.Normal("x", mean=0, sd=[1, -2]), "sd must be positive, and is -2"),
        (lambda v: gs.Bernoulli("x", p=0.5, lower=1), "no keyword lower"),
        (lambda v: gs.Normal("v", mean=0, sd=1), "already has a variable called v"),
        (lambda v: gs.Normal("my x", mean=0, sd=1), "cannot be the name"),
        (lambda v: gs.Normal(mean=0, sd=1, observed=[1]), "with a name"),
        (lambda v: gs.Deterministic("x", 1 + gs.Normal(mean=0, sd=1)), "no name"),
        (
            lambda v: gs.Normal("x", mean=v[:, None], sd=1, observed=[1, 2, 3]),
            "cannot be broadcast",
        ),
        (lambda v: gs.Normal("x", mean=0, sd=1, size=2, observed=[1, 2, 3]), "its data have"),
        (lambda v: gs.Normal("x", mean=0, sd=1, size=2.5), "Give an int"),
        (lambda v: gs.Normal("x", mean=0, sd=1, observed=[]), "no elements"),
        (lambda v: gs.Normal("x", mean=0, sd=1, dims="teams"), "Did you mean team?"),
        (lambda v: gs.Normal("x", mean=0, sd=1, dims="team", size=4), "have lengths (3,)"),
        (lambda v: gs.Normal("x", mean=0, sd=1, observed=["a"]), "x[1] is 'a'"),
        (lambda v: gs.Normal("x", mean=0, sd=1, observed=v), "must be numbers"),
        (lambda v: gs.Normal("x", mean=0, sd=1, observed=gs.Between(2, 1)), "from 2 to 1"),
        (lambda v: gs.Normal("x", mean=0, sd=1, size=10**12), "more than"),
        (lambda v: gs.Categorical("x", p=[1, 1], observed=[1, 2]), "from 0 to 1"),
        (lambda v: gs.Categorical("x", p=0.5), "must be a vector"),
        (lambda v: gs.MultivariateNormal("x", mean=v, covariance=np.eye(2)), "length 2"),
        (lambda v: v + np.ones(4), "(3,) and (4,)"),
        (lambda v: np.ones((2, 4)) @ v, "matrix product"),
        (lambda v: v[[1, 2, 3]], "from 0 to 2"),
        (lambda v: v[[0, -1]], "index -1"),
        (lambda v: v[gs.Data("g", [0, 3])[1:]], "index 3"),
        (lambda v: v[0.5], "index 0.5"),
        (lambda v: v[0, 0], "too many indices"),
        (lambda v: v["Ajx"], "Did you mean Ajax?"),
        (lambda v: v[v > 0], "cannot be a mask"),
        (lambda v: v[: v[0]], "constant integers"),
        (lambda v: v.sum(axis=1), "axis=1"),
        (lambda v: 1 if v[0] > 0 else 2, "gs.math.where"),
        (lambda v: np.ones(3)[v[0]], "gs.Data"),
        (lambda v: np.median(v), "gs.math"),
        (lambda v: v.__setitem__(0, 1), "gs.Array"),
        (lambda v: assign_element_twice(gs.Array("x", size=3)), "already defined"),
    ],
)
def test_builder_error_reports_caller_location(invalid_call, message):
    with gs.Model(coords={"team": ["Ajax", "PSV", "AZ"]}):
        v = gs.Normal("v", mean=0, sd=1, dims="team")
        with pytest.raises(gs.GibbsmithError, match=re.escape(message)) as error_info:
            invalid_call(v)
    assert isinstance(error_info.value, gs.LimitError) or error_info.value.place.file == __file__


def test_variable_requires_model_context():
    with pytest.raises(gs.ModelError, match=r"with gs\.Model"):
        gs.Normal("x", mean=0, sd=1)
