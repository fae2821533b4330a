"""Log likelihoods and replicates of censored, rounded, partly observed and missing data."""

import numpy as np
import pytest
from scipy import special, stats

import gibbsmith as gs

NA = np.nan
SETTINGS = {"seed": 1, "draws": 3, "burn_in": 5, "chains": 1, "progress": False}
COVARIANCE = np.array([[1, 0.5, 0.2], [0.5, 2, -0.4], [0.2, -0.4, 1.5]])


def sample_statements(statements, data, **keywords):
    """Return a fit that monitors only `m`, so that no imputed value can enter a result."""
    model = gs.Model.from_bugs(f"model {{ m ~ dunif(1, 2)\n{statements} }}", data)
    return model.sample(monitor="m", **SETTINGS | keywords)


def assert_log_likelihood(fit, name, compute_expected, tolerance=1e-8):
    actual = fit.log_likelihood()
    assert list(actual) == [name]
    for m, values in zip(fit["m"][0], actual[name][0], strict=True):
        np.testing.assert_allclose(values, compute_expected(m), atol=tolerance)


def log_mass(distribution, lower, upper):
    return np.log(distribution.cdf(upper) - distribution.cdf(lower))


SCALAR_CASES = {
    "right_censored": (
        "for (i in 1:3) { t[i] ~ dweib(2, m); late[i] ~ dinterval(t[i], 1) }",
        {"t": [0.5, NA, NA], "late": [0, 1, NA]},
        "t",
        lambda m: [np.log(m) - m / 4, -m, NA],
    ),
    "bounds_clause": (
        "for (i in 1:2) { t[i] ~ dgamma(2, m) C(a[i], 3) }",
        {"t": [1, NA], "a": [0, 2]},
        "t",
        lambda m: [(x := stats.gamma(2, scale=1 / m)).logpdf(1), log_mass(x, 2, 3)],
    ),
    "truncated": (
        "t ~ dnorm(m, 1) T(0, 4); y ~ dinterval(t, 3)",
        {"y": 1},
        "y",
        lambda m: log_mass(stats.norm(m), 3, 4) - log_mass(stats.norm(m), 0, 4),
    ),
    "count": (
        "for (i in 1:3) { k[i] ~ dpois(m); y[i] ~ dinterval(k[i], c(1, 3)) }",
        {"y": [0, 1, 2]},
        "y",
        lambda m: log_mass(stats.poisson(m), [-1, 1, 3], [1, 3, np.inf]),
    ),
    "rounded": (
        "for (i in 1:2) { t[i] ~ dt(m, 1, 4); y[i] ~ dround(t[i], 1) }",
        {"y": [1.3, NA]},
        "y",
        lambda m: [log_mass(stats.t(4, m), 1.25, 1.35), NA],
    ),
    "two_inspections": (
        "t ~ dexp(m); for (j in 1:2) { y[j] ~ dinterval(t, j) }",
        {"y": [1, 0]},
        "y",
        lambda m: [NA, log_mass(stats.expon(scale=1 / m), 1, 2)],
    ),
    "transformed": (
        """for (i in 1:2) {
            e[i] ~ dlogis(0, 1); t[i] <- exp(m - 2 * e[i]); y[i] ~ dinterval(t[i], 3) }""",
        {"y": [0, 1]},
        "y",
        lambda m: special.log_expit(np.array([-1, 1]) * (m - np.log(3)) / 2),
    ),
    "random_cut_point": (
        "for (i in 1:2) { z[i] ~ dnorm(0, 1); y[i] ~ dinterval(z[i], m) }",
        {"y": [0, 1]},
        "y",
        lambda m: stats.norm.logcdf([m, -m]),
    ),
    "category": ("k ~ dcat(c(1, m, 2)) C(2, )", {}, "k", lambda m: np.log((m + 2) / (m + 3))),
    "ordered_category": (
        "k ~ dordered.logit(m, c(0, 1, 3)); y ~ dinterval(k, 2)",
        {"y": 1},
        "y",
        lambda m: special.log_expit(m - 1),
    ),
    "constraint_on_parameter": (
        "y ~ dnorm(m, 1); one ~ dinterval(m, 1.2)",
        {"y": 0, "one": 1},
        "y",
        lambda m: stats.norm.logpdf(m),
    ),
    "multinomial": (
        "for (i in 1:2) { y[i, 1:4] ~ dmulti(c(1, m, 2, 3), 6) }",
        {"y": [[NA, 2, NA, 1], [NA] * 4]},
        "y",
        lambda m: [
            [NA, stats.multinomial.logpmf([2, 1, 3], 6, np.array([m, 3, 3]) / (m + 6)), NA, NA],
            [NA] * 4,
        ],
    ),
}


@pytest.mark.parametrize("case", SCALAR_CASES)
def test_latent_value_is_integrated_out(case):
    statements, data, name, compute_expected = SCALAR_CASES[case]
    fit = sample_statements(statements, data)
    assert_log_likelihood(fit, name, compute_expected)
    assert np.isfinite(fit.posterior_predictive()[name]).all()


@pytest.mark.parametrize(
    ("distribution", "df"),
    [
        ("dmnorm(mu, inverse(S))", np.inf),
        ("dmnorm.vcov(mu, S)", np.inf),
        ("dmt(mu, inverse(S), 5)", 5),
    ],
)
def test_partly_observed_vector_has_marginal_density(distribution, df):
    y = np.array([[1, NA, 2], [NA, 0.5, 1], [NA, NA, 3], [0, 1, 2], [NA] * 3])
    statements = f"mu <- c(m, 0, 2 * m); for (i in 1:5) {{ y[i, 1:3] ~ {distribution} }}"

    def compute_expected(m):
        expected = np.full(y.shape, NA)
        for row, mask in enumerate(~np.isnan(y[:4])):
            mean, scale = np.array([m, 0, 2 * m])[mask], COVARIANCE[np.ix_(mask, mask)]
            expected[row, mask.argmax()] = stats.multivariate_t(mean, scale, df).logpdf(
                y[row, mask]
            )
        return expected

    fit = sample_statements(statements, {"y": y, "S": COVARIANCE})
    assert_log_likelihood(fit, "y", compute_expected)


@pytest.mark.parametrize(("distribution", "df"), [("dmnorm(mu, P)", np.inf), ("dmt(mu, P, 5)", 5)])
def test_censored_vector_has_rectangle_probability(distribution, df):
    statements = f"""mu <- c(m, 0); for (i in 1:2) {{
        y[i, 1:2] ~ {distribution}; for (j in 1:2) {{ high[i, j] ~ dinterval(y[i, j], 1) }} }}"""
    scale = COVARIANCE[:2, :2]
    data = {"y": [[0.3, NA], [NA, NA]], "high": [[0, 1], [1, 0]], "P": np.linalg.inv(scale)}

    def compute_expected(m):
        joint = stats.multivariate_t([m, 0], scale, df)
        nodes, weights = special.roots_legendre(80)
        distances, weights = (1 + nodes) / (1 - nodes), 2 * weights / (1 - nodes) ** 2
        line = joint.pdf(np.column_stack([np.full(80, 0.3), 1 + distances])) @ weights
        grid = np.stack(np.meshgrid(1 + distances, 1 - distances), axis=-1)
        return [[np.log(line), NA], [np.log(weights @ joint.pdf(grid) @ weights), NA]]

    assert_log_likelihood(sample_statements(statements, data), "y", compute_expected, 2e-3)


def test_between_gives_one_term_for_each_observation():
    with gs.Model() as model:
        rate = gs.Uniform("m", lower=1, upper=2)
        gs.Poisson("y", rate=rate, observed=gs.Between([2, 1, None, None], [2, 3, 1, None]))
    fit = model.sample(**SETTINGS)
    assert_log_likelihood(
        fit, "y", lambda m: [*log_mass(stats.poisson(m), [1, 0, -1], [2, 3, 1]), NA]
    )
    assert fit.dic("plug-in").observation_count == fit.waic().observation_count == 3
    assert list(fit.posterior_predictive()) == ["y"]


def test_intractable_likelihood_is_refused():
    fit = sample_statements("a ~ dpois(m); b ~ dpois(3); y ~ dsum(a, b)", {"y": 20}, draws=500)
    with pytest.raises(gs.GibbsmithError, match="likelihood of y cannot be computed"):
        fit.waic()
    replicates = fit.posterior_predictive()["y"]
    assert replicates.mean() == pytest.approx(fit["m"].mean() + 3, abs=0.4)


def test_replicates_ignore_censoring_and_cover_missing_responses():
    statements = "for (i in 1:3) { t[i] ~ dexp(m); late[i] ~ dinterval(t[i], 1) }"
    fit = sample_statements(statements, {"t": [0.5, NA, NA], "late": [0, 1, NA]}, draws=4000)
    replicates = fit.posterior_predictive()
    scaled_times = replicates["t"][0] * fit["m"][0, :, None]
    np.testing.assert_allclose(scaled_times.mean(axis=0), 1, atol=0.07)
    np.testing.assert_array_equal(replicates["late"], replicates["t"] > 1)


def test_plug_in_dic_sorts_exchangeable_draws():
    y = np.random.default_rng(0).normal(np.repeat([-3, 3], 20))
    text = """model { for (j in 1:2) { raw[j] ~ dnorm(0, 0.01) }; m <- sort(raw)
        for (i in 1:40) { y[i] ~ dnorm(m[g[i]], 1) } }"""
    fit = gs.Model.from_bugs(text, {"y": y, "g": np.repeat([1, 2], 20)}).sample(seed=1)
    assert fit.dic("plug-in").penalty == pytest.approx(2, abs=0.3)


def test_arviz_groups_have_integer_counts_and_predictions():
    pytest.importorskip("xarray")
    text = "model { m ~ dgamma(1, 1); for (i in 1:3) { y[i] ~ dpois(m) } }"
    tree = gs.Model.from_bugs(text, {"y": [1, NA, 4]}).sample(**SETTINGS).to_arviz()
    groups = "posterior", "observed_data", "posterior_predictive", "predictions", "log_likelihood"
    assert [tree[name]["y"].dtype.kind for name in groups] == list("iiiif")
    assert [tree[name]["y"].shape[-1] for name in groups] == [3, 2, 2, 1, 2]


@pytest.mark.parametrize("method", ["to_arviz", "log_likelihood", "to_polars", "to_pandas"])
def test_export_beyond_free_memory_raises_limit_error(method, monkeypatch):
    pytest.importorskip("xarray")
    fit = sample_statements("y ~ dnorm(m, 1)", {"y": 0})
    monkeypatch.setattr("gibbsmith.execution.memory_guard.get_system_memory_bytes", lambda: 1)
    with pytest.raises(gs.LimitError, match="more memory than is free"):
        getattr(fit, method)()
