"""Forward simulation and evaluation: prior draws, replicates and log densities."""

import numpy as np
import pytest
from evaluation import build_model
from scipy import special, stats

import gibbsmith as gs
from gibbsmith.predictive import simulation
from gibbsmith.predictive.marginal_densities import compile_log_likelihood
from gibbsmith.predictive.predictive_draws import compile_replicates

NA = np.nan
R = np.array([[2, 0.5], [0.5, 1]])
TEXT = """
m ~ dnorm(1, 4)
for (i in 1:3) {
  logit(p[i]) <- m * x[i]
  y[i] ~ dbin(p[i], 20)
}
for (i in 1:2) { v[i, 1:2] ~ dmnorm(c(m, 0), R) }
for (t in 2:3) { s[t] ~ dnorm(s[t - 1] + m, 1) T(0, ) }
"""
DATA = dict(x=[-1, 0, 2], y=[3, NA, 17], v=[[1, 2], [0, -1]], R=R, s=[5, 0.5, 9])
M = np.array([-0.3, 0.8, 2])


@pytest.fixture(scope="module")
def graph():
    return build_model(TEXT, **DATA).graph


def make_draws(m):
    return {"m": m, "y": np.tile([3.0, 11, 17], (len(m), 1))}


def evaluate_function(function, m):
    """Return the (draw, *shape) values of a pointwise `function`, with NaN for other elements."""
    columns = iter(function.evaluate_batch(make_draws(m), len(m)).T)
    arrays = {}
    for name, (shape, offsets, _) in function.elements.items():
        arrays[name] = np.full((len(m), *shape), np.nan)
        arrays[name].reshape(len(m), -1)[:, offsets] = np.transpose(
            [next(columns) for _ in offsets]
        )
    return arrays


def compute_expected_log_likelihood():
    m = M[:, None]
    centres = m + np.array([NA, 5, 0.5])
    pairs = stats.multivariate_normal(cov=np.linalg.inv(R)).logpdf(
        DATA["v"] - m[..., None] * [1, 0]
    )
    return {
        "y": stats.binom.logpmf(DATA["y"], 20, special.expit(m * DATA["x"])),
        "v": pairs[..., None] + [0, NA],
        "s": stats.truncnorm.logpdf(DATA["s"], -centres, np.inf, centres),
    }


def test_log_likelihood_has_one_value_per_observed_node(graph):
    actual = evaluate_function(compile_log_likelihood(graph), M)
    for name, expected in compute_expected_log_likelihood().items():
        np.testing.assert_allclose(actual[name], expected)


def test_log_joint_includes_latent_nodes(graph):
    observed = sum(
        np.nansum(x.reshape(3, -1), axis=1) for x in compute_expected_log_likelihood().values()
    )
    latent = stats.norm.logpdf(M, 1, 0.5) + stats.binom.logpmf(11, 20, 0.5)
    np.testing.assert_allclose(
        simulation.evaluate_log_joint(graph, make_draws(M)), observed + latent
    )


def test_replicates_condition_on_observed_parents(graph):
    actual = evaluate_function(compile_replicates(graph, seed=1), np.full(5000, 0.8))
    np.testing.assert_allclose(
        actual["y"].mean(0), 20 * special.expit(0.8 * np.array(DATA["x"])), atol=0.12
    )
    np.testing.assert_allclose(np.cov(actual["v"][:, 1].T), np.linalg.inv(R), atol=0.08)
    assert abs(np.corrcoef(actual["v"][:, 0, 0], actual["v"][:, 1, 0])[0, 1]) < 0.06
    expected = [NA, 5.8, stats.truncnorm.mean(-1.3, np.inf, 1.3)]
    np.testing.assert_allclose(actual["s"].mean(axis=0), expected, atol=0.06)


def test_prior_simulation_ignores_responses_and_keeps_covariates(graph):
    actual = simulation.simulate_prior(graph, 5000, seed=1)
    assert stats.kstest(actual["m"], stats.norm(1, 0.5).cdf).pvalue > 1e-4
    np.testing.assert_allclose(actual["p"], special.expit(actual["m"][:, None] * DATA["x"]))
    np.testing.assert_allclose(actual["s"].mean(axis=0), [5, 6, 7], atol=0.1)
    assert (simulation.simulate_prior(graph, 9, seed=1)["y"] == actual["y"][:9]).all()


def test_prior_censoring_indicator_matches_simulated_value():
    prior = build_model("t ~ dexp(1) late ~ dinterval(t, 1)", late=1).prior_predictive(50, seed=1)
    assert (prior["late"] == (prior["t"] > 1)).all()


def test_prior_simulation_preserves_transformed_response():
    text = "m ~ dnorm(0, 1) z <- log(y) z ~ dnorm(m, 1)"
    assert (build_model(text, y=1).prior_predictive(5, seed=1)["z"] == 0).all()


def test_improper_prior_simulation_raises_model_error():
    with pytest.raises(gs.ModelError, match="m cannot be simulated"):
        build_model("m ~ dflat() y ~ dnorm(m, 1)", y=1).prior_predictive(5)
