"""The functions `sort`, `rank` and `order` on random vectors, and models that use them."""

import numpy as np
import pytest
from scipy import stats

import gibbsmith as gs

TEXT = """model {
  for (g in 1:2) {
    for (i in 1:n[g]) { x[g, i] ~ dpois(20) }
    s[g, 1:n[g]] <- sort(x[g, 1:n[g]])
    r[g, 1:n[g]] <- rank(x[g, 1:n[g]])
    o[g, 1:n[g]] <- order(x[g, 1:n[g]])
  }
}"""


@pytest.mark.parametrize("sizes", [(1, 1), (4, 4), (11, 11), (5, 9), (1, 33), (40, 3000)])
def test_sorting_with_ties_matches_numpy(sizes):
    draws = gs.Model.from_bugs(TEXT, {"n": sizes}).prior_predictive(3, seed=1)
    for group, size in enumerate(sizes):
        x, s, r, o = (draws[name][:, group, :size] for name in "xsro")
        order = np.argsort(x, kind="stable")
        np.testing.assert_array_equal(s, np.sort(x))
        np.testing.assert_array_equal(o, order + 1)
        np.testing.assert_array_equal(r, np.argsort(order) + 1)


def test_ordinal_model_with_sorted_cut_points_converges_without_inits():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    grade = np.searchsorted([-1, 0, 1], x + rng.normal(size=300))
    text = """model {
      for (i in 1:300) { grade[i] ~ dinterval(y[i], cuts[]); y[i] ~ dnorm(b * x[i], 1) }
      for (k in 1:3) { raw[k] ~ dnorm(0, 0.1) }
      cuts <- sort(raw); b ~ dnorm(0, 0.01)
    }"""
    model = gs.Model.from_bugs(text, {"x": x, "grade": grade})
    fit = model.sample(seed=1, draws=4000, monitor=["raw", "cuts"], progress=False)
    assert fit.converged
    cuts = fit["cuts"].reshape(-1, 3)
    assert (abs(cuts.mean(axis=0) - [-1, 0, 1]) < 3 * cuts.std(axis=0)).all()
    assert np.ptp(fit["raw"].mean(axis=1)) < 0.3


def test_sorted_values_with_unequal_priors_preserve_order_probabilities():
    text = """model {
      for (i in 1:2) {
        for (k in 1:2) { x[i, k] ~ dnorm(i * k / 2, 1) }
        s[i, 1:2] <- sort(x[i, ]); y[i] ~ dnorm(s[i, 1] + s[i, 2], 1)
      }
    }"""
    fit = gs.Model.from_bugs(text, {"y": [0, 1]}).sample(seed=1, draws=20_000, progress=False)
    x = fit["x"].reshape(-1, 2, 2)
    # The likelihood depends only on the sum, so each difference keeps its prior.
    expected = stats.norm.cdf(np.array([0.5, 1]) / np.sqrt(2))
    np.testing.assert_allclose((x[..., 1] > x[..., 0]).mean(axis=0), expected, atol=0.01)
