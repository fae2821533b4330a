"""Every univariate distribution against mpmath, in both far tails and at extreme parameters."""

import numpy as np
import pytest
from evaluation import build_model, evaluate_output
from mpmath_reference import compute_reference
from scipy import stats

from gibbsmith.algebra.evaluation import evaluate_exprs
from gibbsmith.algebra.expression import make_column
from gibbsmith.distributions import DISTRIBUTIONS

SIGNIFICANCE_LEVEL = 1e-5  # of each test of draws
DRAW_COUNT = 60
# By name: the parameters, and then values in the tails.
CASES = {
    "dnorm": [((0, 1), -1e3, -40, 40, 1e4), ((0, 1e-280), -5e141, 5e141), ((0, 1e280), 5e-139)],
    "dlnorm": [((0, 1), 1e-200, 1e200), ((300, 1e-2), 1e-280)],
    "dt": [((0, 1, 30), -1e20, 1e20), ((0, 1, 1e15), -50, 0.1, 6), ((0, 1e20, 0.5), 1e-30, 1e120)],
    "dnt": [((45, 1, 3), 5, 45, 1e7), ((8, 1, 0.5), -2), ((2, 4, 1e4), -3, 25), ((-9, 1, 3), 0.01)],
    "dlogis": [((0, 1), -900, 900), ((0, 1e-200), 1e203)],
    "dgumbel": [((0, 1), -8, 900), ((1, 1e5), 1.01)],
    "ddexp": [((0, 1), -900, 900), ((0, 1e200), 1e-197)],
    "dexp": [((1,), 1e-250, 800), ((1e-200,), 1e-200, 1e204)],
    "dgamma": [
        ((2, 1), 1e-200, 2000),
        ((1e-3, 1e-3), 1e-200, 1e6),
        ((300, 1), 2, 3000),
        ((1e9, 1), 1e9 - 2e5, 1e9 + 2e5, 1.01e9),
        ((1e13, 1e13), 1 - 2e-6),
    ],
    "dgen.gamma": [((1, 1e-6, 80), 1, 1.1e6), ((3, 1, 60), 1e-7, 1.2), ((1e10, 1, 2), 100_004)],
    "dweib": [((3, 1e-18), 1e-100, 1e7), ((0.01, 30), 1e-200, 1e150)],
    "dpar": [((3, 2), 2 + 1e-9, 1e150), ((1e10, 7), 7.00001)],
    "dchisqr": [((3,), 1e-250, 5000), ((1e10,), 1e10 - 1e6, 1e10 + 1e6)],
    "dnchisqr": [((3, 2), 1e-250, 4000), ((4, 2000), 10, 2100), ((5000, 30), 9000)],
    "df": [((30, 40), 1e-30, 1e30), ((5, 1e14), 2, 500), ((1e14, 5), 1e-3, 2)],
    "dscaled.gamma": [((2, 30), 1e-30, 1e100), ((1e6, 1e12), 1e-16)],
    "dbeta": [
        ((1, 2000), 0.5),
        ((2000, 3), 0.3, 1 - 1e-9),
        ((0.01, 0.01), 1e-200),
        ((1e9, 3e9), 0.2499, 0.25005),
        ((2.5, 1e14), 1e-20, 1e-11),
    ],
    "dunif": [((0, 1e200), 1e-200), ((-1e200, 0), -1e-200)],
    "dbern": [((1e-250,), 0)],
    "dbin": [
        ((0.5, 5000), 3, 4990),
        ((0.25, 4e9), 1e9 - 2e5, 1e9 + 4e6),
        ((1e-14, 1e15), 2, 400),
        ((1e-200, 10), 3),
    ],
    "dpois": [((1000,), 0, 10, 3000), ((1e-200,), 3), ((1e9,), 1e9 - 2e6, 1e9 + 2e5)],
    "dnegbin": [
        ((0.5, 2000), 3, 9000),
        ((1e-9, 3), 5, 1e12),
        ((1 - 2**-40, 2**43), 2, 500),
        ((0.5, 1e9), 1e9 + 3e5),
    ],
    "dbetabin": [((1e14, 3e14, 20), 4), ((1e12, 1, 40), 2), ((1, 1e12, 40), 37)],
    "dhyper": [((40, 40, 40, 1e-12), 35), ((40, 40, 40, 1e12), 3), ((1e12, 3e12, 20, 1), 4)],
}  # fmt: skip
ENUMERATED = ("dbetabin", "dhyper")


def list_cases(name):
    """Return (x, parameters, reference values) for each case of the distribution `name`."""
    return [
        (x, parameters, compute_reference(name, x, parameters))
        for parameters, *values in CASES[name]
        for x in values
    ]


@pytest.fixture(scope="module", params=CASES)
def distribution_cases(request):
    return DISTRIBUTIONS[request.param], list_cases(request.param)


def make_columns(*arrays):
    return [make_column(np.array(array, float)) for array in arrays]


def format_call(name, parameters):
    return f"{name}({', '.join(repr(float(x)) for x in parameters)})"


def compute_log_density(statement, x):
    """Return the log density of `statement` at `x`, as the model's factors give it."""
    graph = build_model(statement, x=x).graph
    [plate] = graph.stochastic_plates
    return sum(evaluate_exprs([term for _, term in plate.log_density_terms])).sum()


def test_cases_cover_every_truncatable_distribution():
    assert set(CASES) == {x.name for x in DISTRIBUTIONS.values() if x.can_truncate}


def test_log_density_matches_mpmath(distribution_cases):
    distribution, cases = distribution_cases
    for x, parameters, expected in cases:
        text = f"out <- logdensity.{format_call(distribution.name[1:], (x, *parameters))}"
        assert evaluate_output(text) == pytest.approx(float(expected[0]), rel=1e-9, abs=1e-8), text


def test_log_tails_and_quantile_match_mpmath(distribution_cases):
    distribution, cases = distribution_cases
    if distribution.name in ENUMERATED:
        return  # the truncated density covers their tails
    x, parameters, expected = (np.array(column, float) for column in zip(*cases, strict=True))
    parameters, expected = make_columns(*parameters.T), expected[:, 1:].T
    actual = evaluate_exprs(distribution.compute_log_tails(*make_columns(x), *parameters))
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=1e-8, atol=1e-12)
    if distribution.is_discrete:  # a level just below the step of the CDF at x
        expected = expected * [[1 + 1e-9], [1 - 1e-9]]
    [quantile] = evaluate_exprs(
        [distribution.compute_quantile(*make_columns(*expected), *parameters)]
    )
    rtol = 1e-9 if distribution.is_discrete else 1e-8
    np.testing.assert_allclose(quantile, x, rtol=rtol, atol=1e-15 * (distribution.name == "dt"))


def test_truncated_density_matches_mpmath(distribution_cases):
    distribution, cases = distribution_cases
    for x, parameters, (log_density, log_cdf, log_survival) in cases:
        call, is_upper = format_call(distribution.name, parameters), log_survival < log_cdf
        if not is_upper:
            bounds, value, log_mass = [f", {x!r}", f"-1e300, {x!r}"], x, log_cdf
        else:
            value, log_mass = x + distribution.is_discrete, log_survival
            bounds = [f"{value!r}, ", f"{value!r}, 1e300"]
            if distribution.is_discrete and distribution.name != "dbern":
                log_density = compute_reference(distribution.name, value, parameters)[0]
            elif distribution.is_discrete:
                log_density = log_mass
        for truncation in bounds:
            statement = f"x ~ {call} T({truncation})"
            assert compute_log_density(statement, value) == pytest.approx(
                float(log_density - log_mass), abs=1e-7, rel=1e-9
            ), statement


@pytest.mark.parametrize("is_two_sided", [False, True])
def test_truncated_draws_follow_log_tails(distribution_cases, is_two_sided):
    """Draw from each case's smaller tail, and transform by the log tails that are tested above."""
    distribution, cases = distribution_cases
    is_discrete, name = distribution.is_discrete, distribution.name
    # Half the mass of these cases is below the smallest positive variate.
    cases = [case for case in cases if not (0 < case[0] < 1e-100 and case[2][1] > -10)]
    x, parameters, expected = (np.array(column, float) for column in zip(*cases, strict=True))
    is_upper = expected[:, 2] < expected[:, 1]
    data = {f"a{k}": column for k, column in enumerate(parameters.T)}
    call = f"{name}({', '.join(f'{key}[i]' for key in data)})"
    lower, upper = np.where(is_upper, x + is_discrete, -1e300), np.where(is_upper, 1e300, x)
    loops = []
    groups = {"lower[i], upper[i]": np.ones(len(cases), bool)}
    if not is_two_sided:
        groups = {"lower[i], ": is_upper, ", upper[i]": ~is_upper}
    for truncation, mask in groups.items():
        if mask.any():
            indices = ", ".join(map(str, np.flatnonzero(mask) + 1))
            loops.append(f"for (i in c({indices})) {{ x[i] ~ {call} T({truncation}) }}")
    text = "\n".join(loops)
    data |= {key: value for key, value in dict(lower=lower, upper=upper).items() if key in text}
    draws = build_model(text, **data).prior_predictive(DRAW_COUNT, seed=1)["x"]
    draws = draws.reshape(DRAW_COUNT, -1)
    assert np.where(is_upper, draws >= x + is_discrete, draws <= x).all()

    def compute_tail_fraction(values):
        if name in ENUMERATED:
            columns = [
                {k: compute_reference(name, k, case[1])[1:] for k in set(column)}
                for case, column in zip(cases, values.T, strict=True)
            ]
            rows = [[c[k] for c, k in zip(columns, row, strict=True)] for row in values]
            log_tails = np.moveaxis(np.array(rows, float), -1, 0)
        else:
            columns = make_columns(values.ravel(), *np.tile(parameters, (DRAW_COUNT, 1)).T)
            log_tails = evaluate_exprs(distribution.compute_log_tails(*columns))
            log_tails = [np.resize(tail, values.shape) for tail in log_tails]
        return np.exp(np.where(is_upper, *log_tails[::-1]) - expected[:, 1:].min(axis=1))

    fractions = compute_tail_fraction(draws)
    if is_discrete:
        noise = np.random.default_rng(2).random(draws.shape)
        fractions += noise * (compute_tail_fraction(draws - 1) - fractions)
    p_values = stats.kstest(fractions, "uniform", method="asymp").pvalue
    assert p_values.min() > SIGNIFICANCE_LEVEL, dict(zip(x, p_values, strict=True))
