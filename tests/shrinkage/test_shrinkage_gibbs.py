"""Agreement of Gibbs sampling and quadrature on the same model."""

import io
import json
import os

import numpy as np
import pytest

import gibbsmith as gs

TABLE = {
    "y": [0, 3, 9, 2, 14, 5, 11, 1],
    "size": [12, 20, 25, 30, 35, 8, 22, 15],
    "se": [2, 3, 1.5, 2, 4, 0, 3, 2],
    "x": [1, 2, 5, 1, 4, 6, 3, 3],
}
NORMAL = {"estimate": "y", "se": "se"}
BINOMIAL = {"successes": "y", "trials": "size"}
POISSON = {"count": "y", "exposure": "size"}


@pytest.mark.parametrize(
    "options",
    [
        NORMAL,
        BINOMIAL,
        POISSON,
        NORMAL | {"covariates": "x", "hyperprior": "flat"},
        BINOMIAL | {"covariates": "x"},
        POISSON | {"covariates": "x"},
        BINOMIAL | {"fixed": {"alpha": 2}},
        POISSON | {"fixed": {"shape": 3}, "hyperprior": "gamma(1, 0.1)"},
        POISSON | {"prior": "flexible"},
    ],
)
def test_gibbs_agrees_with_quadrature(options):
    exact, sampled = (
        gs.shrink(TABLE, method=method, seed=1, **options) for method in ("hb", "gibbs")
    )
    assert sampled.converged and list(sampled.units) == list(exact.units)
    # At 2,000 effective draws, the errors of a mean and of a limit are 0.022 and 0.06 sd or more.
    for name, tolerance in {"mean": 0.12, "sd": 0.12, "lower": 0.35, "upper": 0.35}.items():
        error = np.abs(sampled.units[name] - exact.units[name])
        assert (error <= tolerance * exact.units["sd"]).all(), name
    assert sampled.units["shrinkage"] == pytest.approx(exact.units["shrinkage"], abs=0.04)
    assert sampled.population.keys() == exact.population.keys()
    width = exact.population["mean_upper"] - exact.population["mean_lower"]
    assert sampled.population["mean"] == pytest.approx(exact.population["mean"], abs=width / 20)


def test_exported_model_can_be_extended_and_sampled():
    result = gs.shrink(TABLE, **POISSON)
    text, data = result.bugs()
    assert list(data["y"]) == TABLE["y"]
    extended_text = text.replace("model {", "model {\n  gap <- theta[3] - theta[1]")
    fit = gs.Model.from_bugs(extended_text, data=data).sample(
        seed=1, monitor=["gap"], progress=False
    )
    assert fit["gap"].mean() == pytest.approx(np.diff(result.units["mean"][[0, 2]])[0], abs=0.015)
    assert result.model().sample(seed=1, draws=10, progress=False)["m"].shape == (4, 10)


def test_generated_seed_is_stored_and_reproduces_result(monkeypatch):
    monkeypatch.setattr(os, "urandom", lambda count: bytes(range(1, count + 1)))
    first = gs.shrink(TABLE, method="gibbs", **POISSON)
    monkeypatch.undo()
    repeated = gs.shrink(TABLE, method="gibbs", seed=first.seed, **POISSON)
    assert repeated.to_polars().equals(first.to_polars())
    first.write(buffer := io.BytesIO(), "json")
    assert json.loads(buffer.getvalue())["seed"] == first.seed and str(first.seed) in str(first)
