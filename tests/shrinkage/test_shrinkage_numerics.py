"""Numerical approximations and optimisations against direct computation."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import special as scipy_special
from scipy import stats

import gibbsmith as gs
from gibbsmith.shrinkage import special_functions
from gibbsmith.shrinkage.inference import adaptive_grid, hierarchical_bayes
from gibbsmith.shrinkage.model.families import FAMILIES
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import compute_gauss_rule
from gibbsmith.shrinkage.summaries import interpolation

KEYWORDS = {
    "normal": {"estimate": "y", "se": "size"},
    "binomial": {"successes": "y", "trials": "size"},
    "poisson": {"count": "y", "exposure": "size"},
}


def simulate_table(family, count, spread=0.5, scale=10.0):
    rng = np.random.default_rng(2)
    size, effect = scale * rng.lognormal(0, 0.7, count), spread * rng.normal(size=count)
    if family == "normal":
        return {"y": rng.normal(effect, size**-0.5), "size": size**-0.5}
    if family == "poisson":
        return {"y": rng.poisson(size * np.exp(effect)), "size": size}
    size = np.ceil(size).astype(int)
    return {"y": rng.binomial(size, scipy_special.expit(effect - 1)), "size": size}


def assert_summaries_close(actual, expected, tolerance):
    for name in ("mean", "sd", "lower", "upper"):
        assert (np.abs(actual[name] - expected[name]) <= tolerance * expected["sd"]).all(), name
    assert actual["prob_above"] == pytest.approx(expected["prob_above"], abs=tolerance)


@pytest.mark.parametrize("name", FAMILIES)
def test_reduced_likelihood_matches_density_and_finite_differences(name):
    family, table = FAMILIES[name], simulate_table(name, 40)
    size = table["size"] ** (-2.0 if name == "normal" else 1.0)
    units = Units(table["y"].astype(float), size, np.linspace(0, 1, 40)[:, None])
    design = RegressionDesign.from_units(units, ("x",))
    log_concentration, coefficients = (
        np.array([0.5, 3.0, 9.0]),
        np.array([[-1.0, 0.2], [0.3, -0.4], [0.0, 0.1]]),
    )
    likelihood = family.make_likelihood(units, design)
    value, gradient, information = likelihood.evaluate_with_derivatives(
        log_concentration, coefficients
    )
    mean = family.inverse_link(coefficients @ design.build_matrix(units).T)
    direct_value = family.log_marginal_density(
        units, mean, family.compute_prior_sample_size(log_concentration[:, None], mean)
    ).sum(1)
    assert np.diff(value) == pytest.approx(np.diff(direct_value), abs=1e-7)
    for axis, step in enumerate(1e-5 * np.eye(2)):
        up, down = (
            likelihood.evaluate_with_derivatives(log_concentration, coefficients + step),
            likelihood.evaluate_with_derivatives(log_concentration, coefficients - step),
        )
        assert gradient[:, axis] == pytest.approx((up[0] - down[0]) / 2e-5, rel=1e-5)
        assert information[:, axis] == pytest.approx((down[1] - up[1]) / 2e-5, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("a", [1e-3, 2.5, 999.0, 1001.0, 1e9, 1e30])
def test_rising_factorials_retain_precision(a):
    steps, arguments = np.arange(50), (np.array(a), np.array(50.0))
    assert special_functions.log_scaled_rising_factorial(*arguments) == pytest.approx(
        np.log1p(steps / a).sum(), abs=1e-11
    )
    assert special_functions.digamma_difference(*arguments) == pytest.approx(
        (1 / (a + steps)).sum(), rel=1e-10
    )
    assert special_functions.trigamma_difference(*arguments) == pytest.approx(
        ((a + steps) ** -2.0).sum(), rel=1e-5
    )


@pytest.mark.parametrize(("a", "b"), [(0.3, 2.0), (40.0, 60.0), (3000.0, 9000.0)])
def test_beta_binomial_cdf_matches_scipy(a, b):
    counts = np.array([0, 1, 30, 61, 120, 200, 445, 500])
    actual = special_functions.beta_binomial_strict_cdf(
        counts.astype(float), np.array(500.0), np.array(a), np.array(b)
    )
    assert actual == pytest.approx(stats.betabinom.cdf(counts - 1, 500, a, b), abs=1e-5)


@pytest.mark.parametrize(("a", "b"), [(1001.0, 1001.0), (1001.0, 1e7), (1e5, 2000.0)])
def test_beta_approximation_is_accurate_for_large_shapes(a, b):
    levels, distribution = (
        np.array([0.001, 0.025, 0.5, 0.975]),
        special_functions.get_distribution("dbeta"),
    )
    assert distribution.cdf(
        special_functions.approximate_beta_quantile(levels, a, b), a, b
    ) == pytest.approx(levels, abs=3e-6)
    assert special_functions.approximate_beta_cdf(
        distribution.quantile(levels, a, b), a, b
    ) == pytest.approx(levels, abs=3e-6)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
def test_tabulated_quantiles_invert_cdf(name):
    family, rng = FAMILIES[name], np.random.default_rng(1)
    mean = rng.uniform(0.01, 0.7, 40_000)
    variance = family.compute_conjugate_variance(mean, 1 / rng.uniform(10, 200, len(mean)))
    (actual,) = family.compute_quantiles((0.025,), mean, variance)
    cdf = family.conjugate_distribution.cdf(actual, *family.match_moments(mean, variance))
    assert np.abs(cdf - 0.025).max() < 1e-6


def test_gauss_rule_preserves_moments():
    points, weights = np.arange(30.0), stats.poisson.pmf(np.arange(30), 3)
    nodes, node_weights = compute_gauss_rule(points, weights, 3)
    assert [node_weights @ nodes**k for k in range(6)] == pytest.approx(
        [weights @ points**k for k in range(6)]
    )


@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize("name", FAMILIES)
def test_reduced_quadrature_matches_full_grid(name, spread, monkeypatch):
    table = simulate_table(name, 250, spread)
    reduced = gs.shrink(table, prior="conjugate", **KEYWORDS[name]).units
    monkeypatch.setattr(hierarchical_bayes, "_MIN_UNITS_TO_REDUCE_GRID", 10**9)
    monkeypatch.setattr(hierarchical_bayes, "_MERGE_TOLERANCE", 1e-6)
    assert_summaries_close(
        reduced, gs.shrink(table, prior="conjugate", **KEYWORDS[name]).units, 1e-3
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_interpolated_summaries_match_exact_summaries(name, monkeypatch):
    table = simulate_table(name, 3000)
    if name == "normal":
        table["size"][:3] = 0
    else:
        table["y"][:3] = table["size"][:3] = 0
    exact = gs.shrink(table, prior="flexible", **KEYWORDS[name]).units
    monkeypatch.setattr(interpolation, "_MIN_UNITS_TO_INTERPOLATE", 100)
    actual = gs.shrink(table, prior="flexible", **KEYWORDS[name]).units
    assert not np.array_equal(actual["upper"], exact["upper"])
    assert_summaries_close(actual, exact, 3e-3)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
def test_binned_likelihood_matches_unbinned_fit(name, monkeypatch):
    table = simulate_table(name, 2000, spread=0.01, scale=1e5)
    options = KEYWORDS[name] | {"method": "eb", "prior": "conjugate"}
    exact = gs.shrink(table, **options).units
    monkeypatch.setattr("gibbsmith.shrinkage.model.likelihood._MIN_UNITS_TO_BIN", 100)
    assert_summaries_close(gs.shrink(table, **options).units, exact, 1e-3)


@pytest.mark.parametrize("method", ["hb", "eb"])
@pytest.mark.parametrize("name", FAMILIES)
def test_subsample_grid_matches_adaptive_grid(name, method, monkeypatch):
    table = simulate_table(name, 6000, scale=30)
    table |= {"x": np.linspace(0, 1, 6000), "kind": ["usual"] * 5 + ["rare"] * 3 + ["usual"] * 5992}
    options = KEYWORDS[name] | {"method": method, "prior": "conjugate", "covariates": ["x", "kind"]}
    exact = gs.shrink(table, **options)
    expected = exact.population
    monkeypatch.setattr(adaptive_grid, "_MIN_TERMS_TO_INTERPOLATE", 100)
    monkeypatch.setattr(adaptive_grid, "_MIN_PILOT_UNITS", 500)
    monkeypatch.setattr(
        adaptive_grid,
        "_interpolate_modes",
        interpolate_spy := Mock(wraps=adaptive_grid._interpolate_modes),
    )
    actual = gs.shrink(table, **options)
    assert interpolate_spy.called
    assert_summaries_close(actual.units, exact.units, 1e-4)
    for key in ("x", "kind[usual]", *FAMILIES[name].hyperparameter_names):
        width = expected[f"{key}_upper"] - expected[f"{key}_lower"]
        for column in (key, f"{key}_lower", f"{key}_upper"):
            assert actual.population[column] == pytest.approx(expected[column], abs=2e-3 * width)


def test_biased_pilot_falls_back_to_adaptive_grid(monkeypatch):
    table = simulate_table("normal", 6000, scale=30)
    table["y"][:3] = 40, 50, 60
    options = KEYWORDS["normal"] | {"prior": "conjugate"}
    exact = gs.shrink(table, **options).units
    monkeypatch.setattr(adaptive_grid, "_MIN_TERMS_TO_INTERPOLATE", 100)
    monkeypatch.setattr(adaptive_grid, "_MIN_PILOT_UNITS", 500)
    assert_summaries_close(gs.shrink(table, **options).units, exact, 1e-4)


@pytest.mark.parametrize("covariates", [None, "x"])
def test_unsorted_units_get_same_summaries(covariates, monkeypatch):
    table = simulate_table("normal", 1000) | {"x": np.linspace(0, 1, 1000)}
    options = KEYWORDS["normal"] | {"prior": "conjugate", "method": "eb", "covariates": covariates}
    exact = gs.shrink(table, **options).units
    monkeypatch.setattr(interpolation, "_MIN_UNITS_TO_INTERPOLATE", 100)
    for name, actual in gs.shrink(table, **options).units.items():
        assert actual == pytest.approx(exact[name], rel=1e-9), name


@pytest.mark.parametrize("name", FAMILIES)
def test_interpolated_grid_matches_exact_grid_for_long_tail(name, monkeypatch):
    table = simulate_table(name, 1000, spread=0) | {"x": np.linspace(0, 1, 1000)}
    options = KEYWORDS[name] | {"prior": "conjugate", "covariates": "x"}
    exact = gs.shrink(table, **options).units
    monkeypatch.setattr(adaptive_grid, "_MIN_TERMS_TO_INTERPOLATE", 100)
    monkeypatch.setattr(adaptive_grid, "_MIN_PILOT_UNITS", 40)
    actual = gs.shrink(table, **options).units
    assert not np.array_equal(actual["upper"], exact["upper"])
    assert_summaries_close(actual, exact, 1e-3)


@pytest.mark.parametrize("shape", [0.1, 999.0, 1001.0, 1e9])
def test_gamma_cdf_matches_scipy(shape):
    levels = np.array([0, 0.001, 0.025, 0.5, 0.975, 1])
    values = stats.gamma.ppf(levels, shape, scale=1 / 7)
    assert special_functions.gamma_cdf(values, shape, 7.0) == pytest.approx(levels, abs=3e-6)


@pytest.mark.filterwarnings("error")
def test_rank_intervals_handle_underflow():
    table = {"y": [0] * 300 + [1, 50], "size": np.arange(100, 402)}
    fixed = {"alpha": 0.002, "beta": 2}
    units = gs.shrink(table, method="oracle", fixed=fixed, **KEYWORDS["binomial"]).units
    assert units["rank_upper"][:300].min() > 250


@pytest.mark.filterwarnings("error")
def test_beta_binomial_cdf_avoids_overflow_with_mixed_trials():
    counts, trials = np.array([5.0, 50.0]), np.array([5.0, 50.0])
    actual = special_functions.beta_binomial_strict_cdf(
        counts, trials, np.array(2.0), np.array(1e-12)
    )
    assert actual == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
def test_large_count_likelihood_matches_standard_likelihood(name, monkeypatch):
    table = simulate_table(name, 30) | {"x": np.linspace(0, 1, 30)}
    options = KEYWORDS[name] | {"prior": "conjugate", "covariates": "x"}
    expected = gs.shrink(table, **options).units
    monkeypatch.setattr(f"gibbsmith.shrinkage.model.{name}.LARGE_COUNT_THRESHOLD", 0)
    assert_summaries_close(gs.shrink(table, **options).units, expected, 1e-5)


@pytest.mark.parametrize("name", ["binomial", "poisson"])
def test_large_counts_match_normal_approximation(name):
    counts, size = 1e14 + 1e7 * np.array([0, 1, -2, 5]), np.full(4, 1e15)
    se = np.sqrt(FAMILIES[name].variance_function(0.1) / size)
    actual = gs.shrink({"y": counts, "size": size}, **KEYWORDS[name]).units
    assert_summaries_close(
        actual, gs.shrink({"y": counts / size, "size": se}, **KEYWORDS["normal"]).units, 5e-3
    )
