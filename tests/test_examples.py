"""Compare each example with its exact posterior, by quadrature, in Monte Carlo standard errors.

A correct mean or variance exceeds 4.5 standard errors about once in 50,000 comparisons.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import gibbsmith as gs

EXAMPLES = Path(__file__).parent.parent / "examples"


def make_midpoint_grid(low, high, count=300):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def integrate_moments(log_density, **conditionals):
    """Return posterior means and variances from the conditional ones at each grid point."""
    weights = np.exp(log_density - log_density.max())
    weights = (weights / weights.sum())[..., None]
    axes = tuple(range(log_density.ndim))
    moments = {}
    for name, (mean, variance) in conditionals.items():
        posterior_mean = (weights * mean).sum(axes)
        moments[name] = (
            posterior_mean,
            (weights * (variance + (mean - posterior_mean) ** 2)).sum(axes),
        )
    return moments


def compute_normal_moments(data):
    mu, tau = make_midpoint_grid(-2, 4)[:, None, None], make_midpoint_grid(0, 8)[:, None]
    prior = stats.norm.logpdf(mu) + stats.gamma.logpdf(tau, 2)
    log_density = prior[..., 0] + stats.norm.logpdf(data.x, mu, tau**-0.5).sum(-1)
    return integrate_moments(log_density, mu=(mu, 0), tau=(tau, 0))


def compute_cauchy_moments(data):
    theta = (
        data.x.mean() + np.sqrt(data.variance / data.n) * make_midpoint_grid(-12, 12, 2000)[:, None]
    )
    prior = stats.cauchy.logpdf(theta[:, 0], data.location, np.sqrt(data.scale_squared))
    return integrate_moments(
        prior + stats.norm.logpdf(data.x, theta, data.variance**0.5).sum(-1), theta=(theta, 0)
    )


def compute_exchangeable_normal_moments(x, se, mu, tau, prior):
    log_density = prior[..., 0] + stats.norm.logpdf(x, mu, np.hypot(se, tau)).sum(-1)
    data_weight = tau**2 / (tau**2 + se**2)
    return integrate_moments(
        log_density,
        mu=(mu, 0),
        tau=(tau, 0),
        theta=(mu + data_weight * (x - mu), data_weight * se**2),
    )


def compute_normal_means_moments(data):
    mu, tau = make_midpoint_grid(-1, 5, 100)[:, None, None], make_midpoint_grid(0, 5, 200)[:, None]
    return compute_exchangeable_normal_moments(data.x, 1, mu, tau, stats.norm.logpdf(mu, 0, 100))


def compute_eight_schools_moments(data):
    mu, tau = (
        make_midpoint_grid(-25, 30, 100)[:, None, None],
        make_midpoint_grid(0, 100, 1000)[:, None],
    )
    prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5)
    return compute_exchangeable_normal_moments(data.effect, data.se, mu, tau, prior)


def compute_league_moments(data):
    beta, goals = make_midpoint_grid(0, 20)[:, None], data.goals.sum(axis=1)
    marginal = stats.nbinom.logpmf(goals, data.alpha, beta / (beta + data.n_matches)).sum(-1)
    theta = stats.gamma.stats(data.alpha + goals, scale=1 / (beta + data.n_matches))
    return integrate_moments(marginal - 0.1 * beta[:, 0], beta=(beta, 0), theta=theta)


def compute_batting_moments(data):
    mu, kappa = (
        make_midpoint_grid(0.12, 0.4, 60)[:, None, None],
        make_midpoint_grid(0, 600)[:, None],
    )
    a, b = mu * kappa, (1 - mu) * kappa
    marginal = stats.betabinom.logpmf(data.hits, data.at_bats, a, b).sum(-1)
    p = stats.beta.stats(a + data.hits, b + data.at_bats - data.hits)
    return integrate_moments(marginal - 0.01 * kappa[:, 0], mu=(mu, 0), kappa=(kappa, 0), p=p)


MAX_Z_SCORE = 4.5
MODEL_NAMES = {"iq": "cauchy", "one_observation": "cauchy"}  # where model and data names differ
CASES = {
    "normal": compute_normal_moments,
    "iq": compute_cauchy_moments,
    "one_observation": compute_cauchy_moments,
    "normal_means": compute_normal_means_moments,
    "eight_schools": compute_eight_schools_moments,
    "league": compute_league_moments,
    "batting": compute_batting_moments,
}


def compute_exact_moments(data_name):
    values = json.loads((EXAMPLES / f"{data_name}.json").read_text())
    return CASES[data_name](
        SimpleNamespace(**{name: np.array(value) for name, value in values.items()})
    )


@pytest.mark.parametrize(
    ("data_name", "name", "mean", "variance"),
    [
        ("iq", "theta", 104.114789, 8.433710),
        ("one_observation", "theta", 1.282195, 0.864868),
        ("normal", "mu", 0.824111, 0.0983726),
        ("normal", "tau", 1.387077, 0.348049),
    ],
)
def test_grid_moments_match_adaptive_quadrature(data_name, name, mean, variance):
    np.testing.assert_allclose(
        np.ravel(compute_exact_moments(data_name)[name]), [mean, variance], rtol=1e-5
    )


def compute_abs_z_scores(draws, expected):
    """Return errors in units of batch-means standard errors, without using library code."""
    batches = draws.reshape(100, -1, len(expected)).mean(axis=1)
    return np.abs(batches.mean(axis=0) - expected) / (batches.std(axis=0, ddof=1) / 10)


@pytest.mark.parametrize("data_name", CASES)
def test_example_matches_exact_posterior(data_name):
    path, expected_moments = (
        EXAMPLES / f"{MODEL_NAMES.get(data_name, data_name)}.bug",
        compute_exact_moments(data_name),
    )
    model = gs.Model.from_file(path, data=EXAMPLES / f"{data_name}.json")
    fit = model.sample(monitor=list(expected_moments), draws=60_000, seed=1, progress=False)
    assert fit.converged
    for name, (mean, variance) in expected_moments.items():
        assert compute_abs_z_scores(fit[name], mean).max() < MAX_Z_SCORE, name
        assert compute_abs_z_scores((fit[name] - mean) ** 2, variance).max() < MAX_Z_SCORE, name
