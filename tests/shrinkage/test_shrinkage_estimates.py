"""Posterior summaries against closed forms and brute-force integration."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import gibbsmith as gs

NORMAL = {"estimate": "y", "se": "size"}
BINOMIAL = {"successes": "y", "trials": "size"}
POISSON = {"count": "y", "exposure": "size"}
COUNTS = {"y": np.array([0, 3, 9, 2, 14, 5]), "size": np.array([12, 20, 25, 30, 35, 8])}


def make_table_with_variance(count, variance):
    scores = stats.norm.ppf((np.arange(count) + 0.5) / count)
    return {"y": 3 + scores * np.sqrt(variance) / scores.std(ddof=1)}


@pytest.mark.parametrize(
    ("count", "variance", "shrinkage", "half_width"),
    [
        (5, 1, 0.343482, 2.942203),
        (5, 2, 0.231343, 3.886976),
        (10, 0.5, 0.693226, 0.806004),
        (10, 1, 0.585641, 0.916841),
        (10, 2, 0.379756, 1.203230),
        (20, 1, 0.723771, 0.536655),
        (20, 2, 0.445809, 0.705752),
        (200, 1, 0.918452, 0.144985),
        (200, 1.2, 0.820119, 0.153883),
        (200, 2, 0.494975, 0.198206),
    ],
)
def test_flat_hyperprior_truncates_variance_at_zero(count, variance, shrinkage, half_width):
    result = gs.shrink(make_table_with_variance(count, variance), estimate="y", hyperprior="flat")
    assert result.units["shrinkage"] == pytest.approx(shrinkage, abs=2e-6)
    assert result.population["line_slope"] == pytest.approx(1 - shrinkage, abs=2e-6)
    assert result.population["line_intercept"] == pytest.approx(3 * shrinkage, abs=1e-5)
    assert result.population["mean_upper"] - 3 == pytest.approx(half_width, rel=2e-4)


@pytest.mark.parametrize("variance", [0.3, 1.01, 2.5, 1e8])
def test_empirical_bayes_matches_reml(variance):
    result = gs.shrink(make_table_with_variance(8, variance), estimate="y", method="eb")
    assert result.units["shrinkage"] == pytest.approx(min(1, 1 / variance), rel=1e-6)
    assert result.population["tau2"] == pytest.approx(max(variance - 1, 0), rel=1e-5)
    assert "ignore the error" in str(result)


def integrate_on_grid(keywords):
    """Return posterior weights on a fine grid of (m, k), the units' posteriors, and m."""
    y, size = COUNTS["y"], COUNTS["size"]
    shrinkage = (np.arange(200)[:, None, None] + 0.5) / 200
    k, root = np.median(size) * shrinkage / (1 - shrinkage), (np.arange(150)[:, None] + 0.5) / 150
    if keywords is BINOMIAL:
        m = np.sin(root * np.pi / 2) ** 2
        log_likelihoods = stats.betabinom.logpmf(y, size, m * k, (1 - m) * k)
        posterior = stats.beta(m * k + y, (1 - m) * k + size - y)
    else:
        m = 9 * root**2
        log_likelihoods = stats.nbinom.logpmf(y, m * k, k / (k + size))
        posterior = stats.gamma(m * k + y, scale=1 / (k + size))
    return special.softmax(log_likelihoods.sum(axis=2))[..., None], posterior, m


@pytest.mark.parametrize("keywords", [BINOMIAL, POISSON])
def test_quadrature_matches_brute_force(keywords):
    weight, posterior, m = integrate_on_grid(keywords)
    result = gs.shrink(COUNTS, threshold=0.2, level=0.9, **keywords)
    units = result.units

    def compute_expectation(values):
        return (weight * values).sum(axis=(0, 1))

    assert units["mean"] == pytest.approx(compute_expectation(posterior.mean()), rel=5e-4)
    squares = posterior.var() + (posterior.mean() - units["mean"]) ** 2
    assert units["sd"] == pytest.approx(np.sqrt(compute_expectation(squares)), rel=5e-4)
    assert compute_expectation(posterior.cdf(units["upper"])) == pytest.approx(0.95, abs=2e-4)
    assert compute_expectation(posterior.cdf(units["lower"])) == pytest.approx(0.05, abs=2e-4)
    assert units["prob_above"] == pytest.approx(compute_expectation(posterior.sf(0.2)), abs=3e-4)
    assert compute_expectation(m < result.population["mean_upper"]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("keywords", [BINOMIAL, POISSON])
def test_count_regression_maximises_marginal_likelihood(keywords):
    rng = np.random.default_rng(3)
    x, size = rng.normal(10, 2, 80), rng.integers(20, 90, 80)
    y = rng.binomial(size, special.expit(rng.normal(-4 + 0.3 * x, 0.5)))

    def negative_log_likelihood(p):
        linear, k = p[0] + p[1] * (x - 10), np.exp(p[2])
        if keywords is POISSON:
            return -stats.nbinom.logpmf(y, k, k / (k + size * np.exp(linear))).sum()
        m = special.expit(linear)
        return -stats.betabinom.logpmf(y, size, m * k, (1 - m) * k).sum()

    optimum = optimize.minimize(negative_log_likelihood, [-1, 0, 2]).x
    table = {"y": y, "size": size, "x": x}
    estimates = gs.shrink(
        table, covariates="x", method="eb", prior="conjugate", **keywords
    ).population
    assert [estimates["intercept"], estimates["x"]] == pytest.approx(
        [optimum[0] - 10 * optimum[1], optimum[1]], 1e-4
    )
    assert estimates.get("concentration", estimates.get("shape")) == pytest.approx(
        np.exp(optimum[2]), 1e-3
    )
    posterior_summary = gs.shrink(table, covariates="x", prior="conjugate", **keywords).population
    assert posterior_summary["x_lower"] < estimates["x"] < posterior_summary["x_upper"]
    assert posterior_summary["x"] == pytest.approx(estimates["x"], abs=0.003)


def test_gamma_hyperprior_with_fixed_shape_matches_numerical_integration():
    y, size = COUNTS["y"], COUNTS["size"]
    rate = np.linspace(1, 200, 20_000)[:, None]
    log_likelihoods = stats.nbinom.logpmf(y, 10, rate / (rate + size)).sum(axis=1)
    weight = special.softmax(log_likelihoods + stats.gamma.logpdf(rate[:, 0], 2, scale=10))
    result = gs.shrink(COUNTS, fixed={"shape": 10}, hyperprior="gamma(2, 0.1)", **POISSON)
    assert result.units["mean"] == pytest.approx(weight @ ((10 + y) / (rate + size)), rel=1e-5)
    upper = np.interp(0.975, weight.cumsum(), rate[:, 0])
    assert result.population["rate_upper"] == pytest.approx(upper, rel=3e-4)
    assert result.population["shape"] == 10


@pytest.mark.parametrize(
    ("keywords", "fixed"),
    [
        (BINOMIAL, {"alpha": 2}),
        (BINOMIAL, {"beta": 7}),
        (BINOMIAL, {"mean": 0.3}),
        (BINOMIAL, {"concentration": 4}),
        (POISSON, {"rate": 5}),
        (POISSON, {"shape": 3}),
        (NORMAL, {"mean": -30}),
    ],
)
def test_partially_fixed_fit_matches_oracle_at_its_estimates(keywords, fixed):
    partially_fixed = gs.shrink(COUNTS, fixed=fixed, method="eb", **keywords)
    names = (
        {"alpha", "beta"}
        if keywords is BINOMIAL
        else {"mean", "tau2" if keywords is NORMAL else "rate"}
    )
    fixed_values = {name: partially_fixed.population[name] for name in names}
    oracle = gs.shrink(COUNTS, fixed=fixed_values, method="oracle", **keywords)
    assert oracle.units["upper"] == pytest.approx(partially_fixed.units["upper"])
    assert {name: oracle.population[name] for name in fixed} == pytest.approx(fixed)


def test_oracle_matches_conjugate_update():
    units = gs.shrink(COUNTS, method="oracle", fixed={"alpha": 2, "beta": 6}, **BINOMIAL).units
    posterior = stats.beta(2 + COUNTS["y"], 6 + COUNTS["size"] - COUNTS["y"])
    assert units["sd"] == pytest.approx(posterior.std())
    assert units["lower"] == pytest.approx(posterior.ppf(0.025))
    assert units["prob_above"] == pytest.approx(posterior.sf(0.25))
    assert units["shrinkage"] == pytest.approx(8 / (8 + COUNTS["size"]))


def test_normal_fit_computes_lfsr_and_preserves_exact_units():
    table = {"y": [2.0, -1.0, 0.7], "size": [1.0, 1.0, 0.0]}
    units = gs.shrink(table, method="oracle", fixed={"mean": 0, "tau2": 1}, **NORMAL).units
    assert units["lfsr"] == pytest.approx([*stats.norm.cdf(np.array([-1, -0.5]) / 0.5**0.5), 0])
    for method in ("hb", "eb"):
        exact = {
            name: column[2]
            for name, column in gs.shrink(table, method=method, **NORMAL).units.items()
        }
        assert [exact[name] for name in ("mean", "lower", "upper", "sd", "shrinkage")] == [
            0.7,
            0.7,
            0.7,
            0,
            0,
        ]


@pytest.mark.parametrize("keywords", [BINOMIAL, POISSON])
def test_empty_unit_gets_prior_and_leaves_fit_unchanged(keywords):
    extended_table = {name: np.append(column, 0) for name, column in COUNTS.items()}
    result = gs.shrink(extended_table, method="eb", **keywords)
    assert result.units["mean"][-1] == pytest.approx(result.population["mean"])
    assert np.isnan(result.units["raw"][-1]) and result.units["shrinkage"][-1] == 1
    assert gs.shrink(extended_table, **keywords).units["sd"][:-1] == pytest.approx(
        gs.shrink(COUNTS, **keywords).units["sd"]
    )


@pytest.mark.parametrize("keywords", [BINOMIAL, POISSON])
def test_zero_counts_give_small_upper_limits(keywords):
    table = {"y": [0, 0, 0], "size": [10, 25, 60]}
    upper = gs.shrink(table, **keywords).units["upper"]
    assert 0.06 > upper[0] > upper[1] > upper[2] > 0.015
    assert not gs.shrink(table, method="eb", **keywords).units["upper"].any()


@pytest.mark.parametrize("factor", [1e-12, 1e9])
def test_estimates_are_equivariant_under_rescaling(factor):
    baseline = gs.shrink(COUNTS, **POISSON).units["upper"]
    scaled = gs.shrink(COUNTS | {"size": COUNTS["size"] * factor}, **POISSON).units["upper"]
    assert scaled * factor == pytest.approx(baseline, rel=1e-6)
    baseline = gs.shrink(COUNTS, **NORMAL).units["upper"]
    transformed_table = {"y": (COUNTS["y"] + 1e6) * factor, "size": COUNTS["size"] * factor}
    assert gs.shrink(transformed_table, **NORMAL).units["upper"] / factor - 1e6 == pytest.approx(
        baseline, 1e-6
    )


@pytest.mark.parametrize(("count", "tolerance"), [(12, 1), (400, 8)])
def test_rank_intervals_match_simulation(count, tolerance):
    rng = np.random.default_rng(5)
    table = {"y": rng.normal(0, 1.2, count), "size": rng.uniform(0.1, 1, count)}
    units = gs.shrink(table, method="oracle", fixed={"mean": 0, "tau2": 1}, **NORMAL).units
    ranks = stats.rankdata(-rng.normal(units["mean"], units["sd"], (8000, count)), axis=1)
    limits = np.quantile(ranks, [0.025, 0.975], axis=0, method="inverted_cdf")
    assert (units["rank"] == stats.rankdata(-units["mean"])).all()
    assert (
        np.quantile(np.abs([units["rank_lower"], units["rank_upper"]] - limits), 0.99) <= tolerance
    )
