"""Sampling from models whose density is undefined or improper for some values."""

import numpy as np
import pytest

import gibbsmith as gs


def sample_model(text, data):
    return gs.Model.from_bugs(f"model {{ {text} }}", data).sample(seed=1, progress=False)


def test_enumeration_skips_outcome_with_undefined_density():
    fit = sample_model("k ~ dcat(c(1, 1, 1)); y ~ dnorm(log(v[k]), 1)", {"v": [1, -1, 1], "y": 1})
    assert fit.converged
    assert [(fit["k"] == k).mean() for k in (1, 2, 3)] == pytest.approx([0.5, 0, 0.5], abs=0.04)


def test_improper_posterior_raises_model_error():
    text = "x ~ dflat(); y ~ dpois(exp(x))"
    with pytest.raises(gs.ModelError, match="posterior of x is improper"):
        sample_model(text, {"y": 0})
    assert np.exp(sample_model(text, {"y": 3})["x"]).mean() == pytest.approx(3, abs=0.2)


def test_verdict_flags_undefined_prediction():
    fit = sample_model("x ~ dnorm(0, 1); w ~ dpois(x)", {})
    assert not fit.converged
    assert fit.verdict.problems[0][:2] == ("w", "invalid")
