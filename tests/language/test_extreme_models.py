"""Models whose densities or truncation normalisers underflow or cancel in the textbook formulas."""

import numpy as np
import pytest
from evaluation import EVALUATION_MODES, build_model, evaluate_output, sample_variable
from mpmath_reference import compute_beta_binomial_log_mass, compute_reference, mp
from scipy import special, stats

import gibbsmith as gs
from gibbsmith.algebra.differentiation import compute_gradient, find_non_differentiable_loads
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import sum_terms

COMPILED_MODES = EVALUATION_MODES[1:]


def test_truncated_poisson_posterior_is_not_cut_off():
    rates = np.linspace(0.01, 2000, 20_000)
    weights = special.softmax(stats.poisson.logpmf(np.arange(11)[:, None], rates), axis=0)[10]
    draws = sample_variable("rate ~ dunif(0, 2000); y ~ dpois(rate) T(, 10)", "rate", y=10)
    assert draws.mean() == pytest.approx(np.average(rates, weights=weights), abs=60)


@pytest.mark.parametrize(
    ("name", "errors"),
    [("dnorm", stats.norm), ("ddexp", stats.laplace), ("dlogis", stats.logistic)],
)
def test_rounding_error_of_truncation_normaliser_is_not_a_mode(name, errors):
    y, x = np.array([2.1, 0.1, 0.5, 0.2, 0.05]), -np.geomspace(1e-4, 300, 20_000)
    log_likelihood = errors.logpdf(y[:, None] - x).sum(axis=0) - y.size * errors.logsf(-x)
    weights = special.softmax(log_likelihood + stats.t.logpdf(x, 10) + np.log(-x))
    text = f"x ~ dt(0, 1, 10) T(, 0); for (i in 1:5) {{ y[i] ~ {name}(x, 1) T(0, ) }}"
    model = gs.Model.from_bugs(f"model {{ {text} }}", {"y": y})
    fit = model.sample(draws=50_000, chains=2, seed=1, progress=False)
    assert fit["x"].mean() == pytest.approx(x @ weights, abs=0.02)


def test_weibull_posterior_supports_large_scale_and_shape():
    y = stats.weibull_min.ppf((np.arange(30) + 0.5) / 30, 80, scale=1e6)
    with gs.Model() as model:
        gs.Weibull("y", shape=gs.Uniform("shape", lower=1, upper=300), scale=1e6, observed=y)
    shapes = np.linspace(1, 300, 3000)
    weights = special.softmax(stats.weibull_min.logpdf(y[:, None], shapes, scale=1e6).sum(axis=0))
    fit = model.sample(draws=1000, chains=2, seed=1, progress=False)
    assert fit["shape"].mean() == pytest.approx(shapes @ weights, abs=2)


def test_bugs_weibull_rate_may_underflow():
    y = stats.weibull_min.ppf((np.arange(30) + 0.5) / 30, 80, scale=1e6)
    text = "v ~ dunif(1, 300); for (i in 1:30) { y[i] ~ dweib(v, pow(1e6, -v)) }"
    assert sample_variable(text, "v", y=y).mean() == pytest.approx(82.5, abs=3)


def test_negative_binomial_size_follows_prior_in_poisson_limit():
    text = """u ~ dunif(20, 60); m ~ dgamma(5, 1); size <- exp(u)
        for (i in 1:4) { y[i] ~ dnegbin(size / (size + m + 0.5), size) }"""
    assert sample_variable(text, "u", y=[3, 5, 4, 8]).mean() == pytest.approx(40, abs=1.5)


@pytest.mark.parametrize("mode", COMPILED_MODES)
def test_random_degrees_of_freedom_reach_limits(mode):
    text = """for (i in 1:3) {
        out[i, 1] <- logdensity.t(2, 0, 1, size[i])
        out[i, 2] <- logdensity.betabin(3, size[i], size[i], 10)
        out[i, 3] <- logdensity.f(2, 3, size[i])
    }"""
    expected = [
        stats.norm.logpdf(2),
        stats.binom.logpmf(3, 10, 0.5),
        stats.gamma.logpdf(2, 1.5, 0, 2 / 3),
    ]
    actual = evaluate_output(text, mode, size=[1e13, 1e20, 1e150])
    np.testing.assert_allclose(actual, [expected] * 3, rtol=1e-10)


def test_finite_support_densities_keep_digits_of_large_counts():
    x, a, b, n = map(mp.mpf, (3e11, 2.5, 4, 1e12))
    actual = evaluate_output("out <- logdensity.betabin(3e11, 2.5, 4, 1e12)")
    assert actual == pytest.approx(float(compute_beta_binomial_log_mass(x, a, b, n)), rel=1e-10)
    expected = float(compute_reference("dbin", 1e12 + 1e7, (0.25, 4e12))[0])
    counts = [1e12 + 1e7, 3e12 - 1e7]
    actual = evaluate_output("out <- logdensity.multi(x, c(1, 3), 4e12)", x=counts)
    assert actual == pytest.approx(expected, rel=1e-9)
    expected = float(compute_reference("dbeta", 0.25, (1e12 + 1e7, 3e12))[0])
    actual = evaluate_output("out <- logdensity.dirch(c(0.25, 0.75), c(1.00001e12, 3e12))")
    assert actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("mode", EVALUATION_MODES)
def test_ordinal_densities_do_not_underflow(mode):
    text = """for (i in 1:2) {
        out[i, 1] <- logdensity.ordered.probit(2, centre[i], c(-1, 1))
        out[i, 2] <- logdensity.ordered.logit(2, centre[i], c(-1, 1))
    }"""
    expected = [special.log_ndtr(-999), -999 + np.log1p(-np.exp(-2))]
    np.testing.assert_allclose(evaluate_output(text, mode, centre=[-1e3, 1e3]), [expected] * 2)


@pytest.mark.parametrize("call", ["dnorm(3, 1e-60)", "dt(0, 1e-60, 3)", "dlogis(0, 1e-30)"])
def test_wide_distribution_truncated_to_narrow_interval_is_uniform(call):
    x = build_model(f"x ~ {call} T(1, 2)").prior_predictive(300, seed=1)["x"]
    assert stats.kstest(x, stats.uniform(1, 1).cdf).pvalue > 1e-5


def test_narrow_truncation_normaliser_cancels_scale():
    draws = sample_variable("u ~ dunif(0, 80); y ~ dnorm(0, exp(-2 * u)) T(1, 2)", "u", y=1.5)
    assert draws.mean() == pytest.approx(40, abs=3)


@pytest.mark.parametrize(
    ("statement", "value"),
    [
        ("1.5 ~ dnorm(u, 2) T(1, 2)", 0.3), ("1.5 ~ dnorm(u, 2) T(1, 2)", -60),
        ("1.5 ~ dnorm(0, exp(u)) T(1, 2)", -90), ("1.5 ~ dlnorm(u, 2) T(0, 2)", 50),
        ("1.5 ~ dlogis(u, 1) T(1, 2)", 900), ("1.5 ~ dgumbel(u, 1) T(1, 2)", -0.5),
        ("1.5 ~ dweib(exp(u), 2) T(0, 2)", 0.3), ("1.5 ~ dexp(exp(u)) T(1, 1e300)", 1),
        ("1.5 ~ dweib(2, exp(u)) T(1, 2)", -80), ("2 ~ dpois(exp(u)) T(1, )", -0.5),
        ("2 ~ dbin(ilogit(u), 5) T(1, )", 0.5), ("2 ~ dt(0, 1, exp(u))", 1),
        ("3 ~ dnegbin(exp(u) / (exp(u) + 2), exp(u))", 1), ("3 ~ dbetabin(exp(u), 2, 9)", 3),
        ("1e9 ~ dpois(exp(u))", 20.7233), ("3 ~ dordered.probit(u, c(0, 1))", -50),
        ("1 ~ dordered.logit(u, c(0, 1))", 0.3),
    ],
)  # fmt: skip
def test_gradient_matches_finite_difference(statement, value):
    observed, _, distribution = statement.partition(" ~ ")
    graph = build_model(f"u ~ dflat(); y ~ {distribution}", y=float(observed)).graph
    log_density = sum_terms(factor.value for factor in graph.factors)
    assert not find_non_differentiable_loads(log_density)
    gradient = sum_terms(compute_gradient(log_density, log_density.loads).values())

    def evaluate_at(expr, u):
        state = graph.state.copy()
        state[graph.variables["u"].span] = u
        return evaluate_expr(expr, state).item()

    step = 1e-5
    rise = evaluate_at(log_density, value + step) - evaluate_at(log_density, value - step)
    assert evaluate_at(gradient, value) == pytest.approx(rise / (2 * step), rel=1e-5, abs=1e-6)


def test_remote_normal_tail_is_exponential():
    x = build_model("x ~ dnorm(-1e9, 1) T(0, )").prior_predictive(300, seed=1)["x"]
    assert stats.kstest(x * 1e9, "expon").pvalue > 1e-5


@pytest.mark.parametrize("mean", [1e17, 1e22])
def test_poisson_draws_support_huge_mean(mean):
    x = build_model(f"x ~ dpois({mean})").prior_predictive(3000, seed=1)["x"]
    assert stats.kstest((x - mean) / mean**0.5, "norm").pvalue > 1e-5


def test_generalised_gamma_draws_support_tiny_shape():
    x = build_model("x ~ dgen.gamma(1e-3, 1, 1000)").prior_predictive(300, seed=1)["x"]
    assert stats.kstest(x, "uniform").pvalue > 1e-5  # the limit as the power grows


def test_dsample_normaliser_does_not_underflow():
    text = "out <- logdensity.sample(c(1, 1, 1, 0), c(1, 1e-200, 1e-200, 1e-200), 3)"
    assert evaluate_output(text) == pytest.approx(np.log(1 / 3))


def test_half_t_draws_follow_cdf():
    x = build_model("x ~ dt(2, 4, 3) T(2, )").prior_predictive(1000, seed=1)["x"]
    assert stats.kstest(2 * stats.t.sf(x, 3, 2, 0.5), "uniform").pvalue > 1e-5


@pytest.mark.parametrize("mode", EVALUATION_MODES)
def test_functions_keep_small_numbers(mode):
    text = """for (i in 1:3) {
        out[i, 1] <- log1p(x[i]); out[i, 2] <- expm1(x[i]); out[i, 3] <- ilogit(logit(x[i]))
        out[i, 4] <- icloglog(log(x[i])); out[i, 5] <- exp(cloglog(x[i]))
    }"""
    x = np.array([1e-14, 1e-18, 1e-200])
    np.testing.assert_allclose(evaluate_output(text, mode, x=x), np.tile(x, (5, 1)).T, rtol=1e-12)


@pytest.mark.parametrize("mode", COMPILED_MODES)
def test_log_of_one_plus_random_value_keeps_small_numbers(mode):
    x = np.array([1e-14, -1e-18, 1e-200, 3, 1e300, np.inf, -1])
    with np.errstate(divide="ignore"):
        expected = np.log1p(x)
    actual = evaluate_output("for (i in 1:7) { out[i] <- log(1 + x[i]) }", mode, x=x)
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


@pytest.mark.parametrize("function", [gs.math.log1p, gs.math.expm1, np.log1p, np.expm1])
def test_python_functions_keep_small_numbers(function):
    with gs.Model() as model:
        gs.Deterministic("d", function(gs.Normal("x", mean=1e-18, sd=1e-21) + 1e-18))
    assert model.prior_predictive(1, seed=1)["d"][0] == pytest.approx(2e-18, rel=0.01, abs=0)


@pytest.mark.parametrize("sd", [1e-200, 1e200])
def test_unrepresentable_precision_is_rejected(sd):
    with gs.Model(), pytest.raises(gs.ModelError, match=r"sd must be between 1e-150 and 1e\+150"):
        gs.Normal("x", mean=0, sd=sd)


@pytest.mark.parametrize(
    "ratio", ["exp(q) / (1 + exp(q))", "exp(q + 1) / (exp(1 - q) + exp(q + 1))"]
)
def test_logistic_ratio_does_not_overflow_under_separation(ratio):
    draws = sample_variable(f"q ~ dnorm(0, 1e-6); y ~ dbern({ratio})", "q", y=1)
    assert draws.mean() == pytest.approx(stats.halfnorm.mean(scale=1000), abs=80)


@pytest.mark.parametrize("exponent", ["4", "10", "trials"])
def test_detection_probability_keeps_tiny_rates(exponent):
    text = f"""q ~ dnorm(-45, 1); trials ~ dunif(5, 10)
        y ~ dbern(1 - pow(1 - ilogit(q), {exponent}))"""
    assert sample_variable(text, "q", y=1).mean() == pytest.approx(-44, abs=0.15)


def test_beta_regression_mean_may_round_to_one():
    text = "q ~ dnorm(45, 1); logit(m) <- q; y ~ dbeta(2 * m, 2 * (1 - m))"
    assert sample_variable(text, "q", y=0.5).mean() == pytest.approx(44, abs=0.15)


@pytest.mark.parametrize(
    "likelihood",
    ["y ~ dcat(e[])", "y ~ dcat(p[])", "y ~ dcat(e[1:2])", "counts[1:3] ~ dmulti(p[], 1)"],
)
def test_explicit_softmax_does_not_cut_off_large_logits(likelihood):
    text = f"""b ~ dnorm(0, 1e-6); e[1] <- 1; e[2] <- exp(b); e[3] <- exp(b - 1)
        for (k in 1:3) {{ p[k] <- e[k] / sum(e[]) }}; {likelihood}"""
    data = {"counts": [0, 1, 0]} if "counts" in likelihood else {"y": 2}
    half_normal_mean = 1000 * np.sqrt(2 / np.pi)
    assert sample_variable(text, "b", **data).mean() == pytest.approx(half_normal_mean, abs=80)


def test_hill_curve_with_zero_dose_does_not_cut_off_large_exponents():
    text = """h ~ dunif(0, 2000)
        for (i in 1:3) { y[i] ~ dbern(0.01 + 0.98 * x[i]^h / (2^h + x[i]^h)) }"""
    draws = sample_variable(text, "h", x=[0, 1, 5], y=[0, 0, 1])
    assert draws.mean() == pytest.approx(1000, abs=80)


def test_squared_ratio_of_exponentials_does_not_overflow():
    text = "b ~ dnorm(0, 1e-6); y ~ dnorm(5 * exp(b) / (2 + 7 * exp(b)), 100)"
    half_normal_mean = 1000 * np.sqrt(2 / np.pi)
    assert sample_variable(text, "b", y=5 / 7).mean() == pytest.approx(half_normal_mean, abs=80)


@pytest.mark.parametrize("category_count", [2, 3])
def test_category_weights_are_normalised_over_the_selected_proportions(category_count):
    text = f"""b ~ dnorm(0, 1); e[1] <- 1; e[2] <- exp(b); e[3] <- exp(3 * b)
        for (k in 1:3) {{ p[k] <- e[k] / sum(e[]) }}; y ~ dcat(p[1:{category_count}])"""
    b = np.linspace(-8, 8, 2001)
    likelihood = special.softmax(np.outer([0, 1, 3][:category_count], b), axis=0)[1]
    expected = np.average(b, weights=likelihood * stats.norm.pdf(b))
    assert sample_variable(text, "b", y=2).mean() == pytest.approx(expected, abs=0.1)


def sum_weights(x):
    return 1 + mp.exp(x) + mp.exp(x - 1)


@pytest.mark.parametrize("mode", COMPILED_MODES)
@pytest.mark.parametrize(
    ("formula", "inputs", "reference"),
    [
        ("log(1 + exp(x[i]))", [-50, 1, 900], lambda x: mp.log1p(mp.exp(x))),
        ("log(exp(2 * x[i]) + exp(x[i]))", [-900, 1, 900], lambda x: x + mp.log1p(mp.exp(x))),
        ("log(1 + exp(x[i]) + exp(x[i] - 1))", [-9, 1, 900], lambda x: mp.log(sum_weights(x))),
        (
            "exp(x[i]) / (1 + exp(x[i]) + exp(x[i] - 1))",
            [-500, 1, 900],
            lambda x: mp.exp(x) / sum_weights(x),
        ),
        ("5 * exp(x[i]) / (2 + 7 * exp(x[i]))", [-500, 1, 900], lambda x: 5 / (2 / mp.exp(x) + 7)),
        ("1 - phi(x[i])", [-20, 1, 20], lambda x: mp.ncdf(-x)),
        ("phi(x[i]) - phi(x[i] / 2)", [0.1, 1, 20], lambda x: mp.ncdf(-x / 2) - mp.ncdf(-x)),
        (
            "ilogit(x[i] + 1) - ilogit(x[i])",
            [-50, 1, 50],
            lambda x: mp.expm1(1) / (1 + mp.exp(-x)) / (1 + mp.exp(x + 1)),
        ),
        ("10^x[i] / (5^x[i] + 10^x[i])", [-500, 1, 500], lambda x: 1 / (1 + mp.mpf(2) ** -x)),
    ],
)
def test_explicit_link_formulas_do_not_overflow_or_cancel(formula, inputs, reference, mode):
    actual = evaluate_output(f"for (i in 1:3) {{ out[i] <- {formula} }}", mode, x=inputs)
    np.testing.assert_allclose(actual, [float(reference(x)) for x in inputs], rtol=1e-10)
