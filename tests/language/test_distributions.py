"""Densities, CDFs, quantiles and draws of every distribution against SciPy, also truncated."""

import itertools

import numpy as np
import pytest
from evaluation import EVALUATION_MODES, build_model, evaluate_output
from scipy import integrate, linalg, special, stats

from gibbsmith.distributions import DISTRIBUTIONS

SIGNIFICANCE_LEVEL = 1e-5  # of each test of draws
DRAW_COUNT = 20_000

# The SciPy distribution, and some parameters in the BUGS order.
UNIVARIATE = {
    "dnorm": (lambda m, t: stats.norm(m, t**-0.5), [(1, 4), (-300, 1e-4)]),
    "dlnorm": (lambda m, t: stats.lognorm(t**-0.5, scale=np.exp(m)), [(1, 4), (-2, 0.2)]),
    "dt": (lambda m, t, k: stats.t(k, m, t**-0.5), [(1, 4, 3), (0, 0.1, 0.7), (0, 1, 300)]),
    "dnt": (lambda m, t, k: stats.nct(k, m * t**0.5, scale=t**-0.5), [(1, 4, 3), (-2, 0.3, 9)]),
    "dlogis": (lambda m, t: stats.logistic(m, 1 / t), [(1, 4), (-5, 0.1)]),
    "dgumbel": (lambda m, t: stats.gumbel_r(m, 1 / t), [(1, 4), (-5, 0.1)]),
    "ddexp": (lambda m, t: stats.laplace(m, 1 / t), [(1, 4), (-5, 0.1)]),
    "dexp": (lambda r: stats.expon(scale=1 / r), [(4,), (0.01,)]),
    "dgamma": (lambda a, r: stats.gamma(a, scale=1 / r), [(3, 2), (0.2, 5), (1, 2), (900, 3)]),
    "dgen.gamma": (lambda a, r, b: stats.gengamma(a, b, scale=1 / r), [(3, 2, 1.5), (0.5, 1, 0.6)]),
    "dweib": (lambda v, r: stats.weibull_min(v, scale=r ** (-1 / v)), [(2, 3), (0.5, 0.1)]),
    "dpar": (lambda a, c: stats.pareto(a, scale=c), [(3, 2), (0.5, 0.1)]),
    "dchisqr": (stats.chi2, [(5,), (0.7,), (2,)]),
    "dnchisqr": (stats.ncx2, [(3, 2), (0.8, 0.1), (4, 400)]),
    "df": (stats.f, [(3, 7), (1, 1.5)]),
    "dscaled.gamma": (lambda s, k: stats.f(k, 1, scale=s**-2.0), [(2, 3), (0.1, 1)]),
    "dbeta": (stats.beta, [(2, 5), (0.4, 0.7), (1, 3), (3, 1), (400, 90)]),
    "dunif": (lambda a, b: stats.uniform(a, b - a), [(-1, 3), (0, 1)]),
    "dbern": (stats.bernoulli, [(0.3,), (0.9,)]),
    "dbin": (lambda p, n: stats.binom(n, p), [(0.3, 12), (0.93, 500), (0.5, 1), (0.001, 2000)]),
    "dpois": (stats.poisson, [(3.5,), (0.2,), (4000,)]),
    "dnegbin": (lambda p, r: stats.nbinom(r, p), [(0.3, 4), (0.02, 0.4), (0.9, 1)]),
    "dbetabin": (lambda a, b, n: stats.betabinom(n, a, b), [(2, 3, 12), (0.4, 0.6, 5)]),
    "dhyper": (
        lambda a, b, m, odds: stats.nchypergeom_fisher(a + b, a, m, odds),
        [(8, 10, 7, 2), (20, 4, 12, 0.3)],
    ),
}
LEVELS = np.array([1e-5, 0.013, 0.21, 0.47, 0.83, 0.991, 1 - 1e-5])


def build_parameter_columns(name, repeats):
    """Return the parameters of distribution `name` as data, and its arguments as text."""
    table = np.repeat(np.array(UNIVARIATE[name][1], float), repeats, axis=0)
    data = {f"a{k}": x for k, x in enumerate(table.T)}
    return data, ", ".join(f"{parameter}[i]" for parameter in data)


def build_reference_distributions(name):
    return [UNIVARIATE[name][0](*parameters) for parameters in UNIVARIATE[name][1]]


@pytest.mark.parametrize("mode", EVALUATION_MODES)
@pytest.mark.parametrize("name", UNIVARIATE)
def test_density_cdf_and_quantile_match_scipy(name, mode):
    data, arguments = build_parameter_columns(name, LEVELS.size)
    expected = []
    for reference in build_reference_distributions(name):
        x = reference.ppf(LEVELS)
        log_density = (
            reference.logpmf(x) if DISTRIBUTIONS[name].is_discrete else reference.logpdf(x)
        )
        expected.append(np.c_[log_density, np.exp(log_density), reference.cdf(x), x])
    expected = np.vstack(expected)
    sizes = {"dbetabin": ["a2"], "dhyper": ["a0", "a1", "a2"]}.get(name, [])
    constants = {"n": len(expected), **{size: data.pop(size) for size in sizes}}
    text = f"""for (i in 1:n) {{
        out[i, 1] <- logdensity.{name[1:]}(x[i], {arguments})
        out[i, 2] <- {name}(x[i], {arguments})
        out[i, 3] <- p{name[1:]}(x[i], {arguments})
        out[i, 4] <- q{name[1:]}(level[i], {arguments})
    }}"""
    actual = evaluate_output(
        text, mode, constants, x=expected[:, 3], level=np.resize(LEVELS, constants["n"]), **data
    )
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-11)


def is_uniform(values):
    return stats.kstest(values, "uniform").pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("truncated_sides", ["", "lower", "upper", "lower upper"])
@pytest.mark.parametrize("name", UNIVARIATE)
def test_univariate_draws_follow_cdf(name, truncated_sides):
    repeats, is_discrete = 40, DISTRIBUTIONS[name].is_discrete
    data, arguments = build_parameter_columns(name, repeats)
    cuts = np.array(
        [reference.ppf([0.3, 0.9]) for reference in build_reference_distributions(name)]
    )
    bounds = dict(zip(("lower", "upper"), np.repeat(cuts, repeats, axis=0).T, strict=True))
    truncation = f"T({', '.join(f'{end}[i]' * (end in truncated_sides) for end in bounds)})" * bool(
        truncated_sides
    )
    data |= {end: bounds[end] for end in truncated_sides.split()}
    text = f"for (i in 1:{len(cuts) * repeats}) {{ x[i] ~ {name}({arguments}) {truncation} }}"
    draws = build_model(text, **data).prior_predictive(100, seed=1)["x"].reshape(100, -1, repeats)
    noise = np.random.default_rng(2).random(100 * repeats)
    for k, (reference, (lower, upper)) in enumerate(
        zip(build_reference_distributions(name), cuts, strict=True)
    ):
        x, inverse = np.unique(draws[:, k].ravel(), return_inverse=True)
        cdf_lower = reference.cdf(lower - is_discrete) if "lower" in truncated_sides else 0
        cdf_upper = reference.cdf(upper) if "upper" in truncated_sides else 1
        cdf_below, cdf_at = reference.cdf(x - is_discrete)[inverse], reference.cdf(x)[inverse]
        assert is_uniform(
            (cdf_below + noise * (cdf_at - cdf_below) - cdf_lower) / (cdf_upper - cdf_lower)
        )


@pytest.mark.parametrize(
    ("call", "reference", "lower"),
    [
        ("dnorm(0, 1)", stats.norm(), 30),
        ("dgamma(2, 1)", stats.gamma(2), 200),
        ("dbeta(2, 80)", stats.beta(2, 80), 0.6),
        ("dt(0, 1, 30)", stats.t(30), 50),
        ("dpois(2)", stats.poisson(2), 40),
        ("dbin(0.1, 100)", stats.binom(100, 0.1), 70),
        ("dnegbin(0.6, 3)", stats.nbinom(3, 0.6), 80),
    ],
)
def test_tail_truncated_draws_follow_cdf(call, reference, lower):
    x = build_model(f"x ~ {call} T({lower}, )").prior_predictive(3000, seed=1)["x"]
    is_discrete, noise = hasattr(reference, "pmf"), np.random.default_rng(2).random(x.size)
    tail_probability = reference.sf(x) + noise * (reference.sf(x - is_discrete) - reference.sf(x))
    assert is_uniform(tail_probability / reference.sf(lower - is_discrete))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("dbin(0, 0, 5)", 1), ("dbin(5, 1, 5)", 1), ("dbin(0, 0.3, 0)", 1), ("dbin(6, 0.3, 5)", 0),
        ("dpois(0, 0)", 1), ("dpois(1, 0)", 0), ("dpois(1.5, 1)", 0), ("dnegbin(0, 0.3, 0)", 1),
        ("dnegbin(0, 1, 2)", 1), ("dgamma(0, 1, 2)", 2), ("dgamma(0, 2, 2)", 0),
        ("dexp(-1, 1)", 0), ("dbeta(0, 1, 3)", 3), ("dbeta(1, 3, 1)", 3), ("dunif(2, 0, 2)", 0.5),
        ("dlnorm(0, 0, 1)", 0), ("dweib(0, 1, 2)", 2), ("ppois(0, 0)", 1), ("ppois(-1, 2)", 0),
        ("pbin(2, 0, 5)", 1), ("pbin(4, 1, 5)", 0), ("pbin(0, 0.3, 0)", 1), ("pgamma(-1, 2, 2)", 0),
        ("pnegbin(0, 0.3, 0)", 1), ("qnorm(0, 0, 1)", -np.inf), ("qgamma(1, 2, 2)", np.inf),
        ("qbin(0, 0.3, 5)", 0), ("qbin(1, 0.3, 5)", 5), ("qpois(0.5, 0)", 0),
        ("qpois(1, 2)", np.inf), ("qpois(ppois(3, 2), 2)", 3), ("qbetabin(1, 1, 1, 4)", 4),
    ],
)  # fmt: skip
def test_boundary_arguments_give_limiting_values(call, expected):
    assert evaluate_output(f"out <- {call}") == pytest.approx(expected)


V = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1.5]])
MEAN, W, CUTS = np.array([1, -2, 0.5]), np.array([1, 2.5, 4]), np.array([-1, 0.3, 2])
Q = np.array([[-1, 0.7, 0.3], [0.2, -0.6, 0.4], [0.1, 0.1, -0.2]])
X, PRECISION = np.array([0.3, -1, 2]), np.linalg.inv(V)
ARRAYS = dict(V=V, m=MEAN, w=W, cuts=CUTS, Q=Q)


def compute_ordinal_probabilities(cdf):
    return np.diff([0, *cdf(CUTS - 0.4), 1])


def integrate_scaled_wishart_density(x, scale, df):
    """Return the one-dimensional density at `x`, by integrating over the mixing variable."""
    mixing = stats.gamma(0.5, scale=scale**2)
    return integrate.quad(
        lambda g: stats.gamma.pdf(x, df / 2, scale=1 / (df * g)) * mixing.pdf(g), 0, np.inf
    )[0]


# The arguments, a value, and its density.
ARRAY_PARAMETER_CASES = {
    "dcat": ("w", 2, 2.5 / 7.5),
    "dmstate": ("2, 0.7, Q", 3, linalg.expm(0.7 * Q)[1, 2]),
    "dordered.logit": ("0.4, cuts", 3, compute_ordinal_probabilities(special.expit)[2]),
    "dordered.probit": ("0.4, cuts", 1, compute_ordinal_probabilities(special.ndtr)[0]),
    "dnormmix": ("m, w, w", 0.2, stats.norm.pdf(0.2, MEAN, W**-0.5) @ W / W.sum()),
    "dpick": ("0.3, m[1], m[2]", -2, 0.7),
    "dmnorm": ("m, V", X, stats.multivariate_normal.pdf(X, MEAN, PRECISION)),
    "dmnorm.vcov": ("m, V", X, stats.multivariate_normal.pdf(X, MEAN, V)),
    "dmt": ("m, V, 5", X, stats.multivariate_t.pdf(X, MEAN, PRECISION, 5)),
    "dwish": ("V, 5", V @ V, stats.wishart.pdf(V @ V, 5, PRECISION)),
    "dscaled.wishart": ("w[2], 3", 0.7, integrate_scaled_wishart_density(0.7, 2.5, 3)),
    "ddirch": ("w", [0.2, 0.3, 0.5], stats.dirichlet.pdf([0.2, 0.3, 0.5], W)),
    "dmulti": ("w, 6", [1, 0, 5], stats.multinomial.pmf([1, 0, 5], 6, W / W.sum())),
    "dsample": ("w, 2", [1, 0, 1], 4 / sum(a * b for a, b in itertools.combinations(W, 2))),
    "drw1": ("4, 1:3", X - X.mean(), stats.norm.pdf(np.diff(X), 0, 0.5).prod()),
}


def select_argument_arrays(arguments):
    return {name: x for name, x in ARRAYS.items() if name in arguments}


@pytest.mark.parametrize("mode", EVALUATION_MODES)
@pytest.mark.parametrize("name", ARRAY_PARAMETER_CASES)
def test_array_parameter_density_matches_reference(name, mode):
    arguments, x, density = ARRAY_PARAMETER_CASES[name]
    value = "round(x)" if DISTRIBUTIONS[name].is_discrete else "x"
    text = f"out <- logdensity.{name[1:]}({value}, {arguments})"
    assert evaluate_output(text, mode, x=x, **select_argument_arrays(arguments)) == pytest.approx(
        np.log(density)
    )


def compute_categorical_moments(probabilities):
    values = np.arange(1, len(probabilities) + 1)
    return probabilities @ values, probabilities @ values**2 - (probabilities @ values) ** 2


P = W / W.sum()
CENTRED_WALK = (np.eye(3) - 1 / 3) @ np.tril(np.ones((3, 3))) / 2
# The mean of a draw, and the variance of each element.
MOMENTS = {
    "dcat": compute_categorical_moments(P),
    "dmstate": compute_categorical_moments(linalg.expm(0.7 * Q)[1]),
    "dordered.logit": compute_categorical_moments(compute_ordinal_probabilities(special.expit)),
    "dordered.probit": compute_categorical_moments(compute_ordinal_probabilities(special.ndtr)),
    "dnormmix": (P @ MEAN, P @ (MEAN**2 + 1 / W) - (P @ MEAN) ** 2),
    "dpick": (-1.1, 0.21 * 9),
    "dmnorm": (MEAN, np.diag(PRECISION)),
    "dmnorm.vcov": (MEAN, np.diag(V)),
    "dmt": (MEAN, np.diag(PRECISION) * 5 / 3),
    "dwish": (5 * PRECISION, stats.wishart.var(5, PRECISION)),
    "ddirch": (P, stats.dirichlet.var(W)),
    "dmulti": (6 * P, 6 * P * (1 - P)),
    "drw1": (np.zeros(3), (CENTRED_WALK**2).sum(axis=1)),
}


@pytest.mark.parametrize("name", MOMENTS)
def test_array_parameter_draws_match_moments(name):
    arguments, (mean, variance) = ARRAY_PARAMETER_CASES[name][0], MOMENTS[name]
    x = build_model(
        f"x ~ {name}({arguments})", **select_argument_arrays(arguments)
    ).prior_predictive(DRAW_COUNT, seed=1)
    for values, expected in ((x["x"], mean), ((x["x"] - mean) ** 2, variance)):
        errors = (values.mean(axis=0) - expected) / values.std(axis=0) * DRAW_COUNT**0.5
        assert np.abs(errors).max() < stats.norm.isf(SIGNIFICANCE_LEVEL / 20)


def test_scaled_wishart_gives_half_t_standard_deviations():
    x = build_model("x ~ dscaled.wishart(w, 3)", w=W).prior_predictive(4000, seed=1)["x"]
    scaled_sds = np.sqrt(np.einsum("nii->ni", np.linalg.inv(x))) / W
    assert all(is_uniform(2 * stats.t.sf(scaled_sd, 3)) for scaled_sd in scaled_sds.T)


def test_dsample_draws_sequentially_without_replacement():
    x = build_model("x ~ dsample(w, 2)", w=W).prior_predictive(DRAW_COUNT, seed=1)["x"]
    exclusion_probabilities = [
        P[i] * P[j] * (1 / (1 - P[i]) + 1 / (1 - P[j])) for i, j in [(1, 2), (0, 2), (0, 1)]
    ]
    assert (
        stats.chisquare((1 - x).sum(axis=0), DRAW_COUNT * np.array(exclusion_probabilities)).pvalue
        > SIGNIFICANCE_LEVEL
    )


def test_reference_tables_cover_every_distribution():
    tested_as_models = {"dflat", "car.normal", "dinterval", "dround", "dsum", "sum", "dloglik"}
    assert {x.name for x in DISTRIBUTIONS.values()} == {
        *UNIVARIATE,
        *ARRAY_PARAMETER_CASES,
        *tested_as_models,
    }
