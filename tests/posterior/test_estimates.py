"""Compare Bayes estimates and credible intervals with exact values."""

import math

import numpy as np
import pytest
from scipy import stats

import gibbsmith as gs

GAMMA = stats.gamma(3)


@pytest.fixture(scope="module")
def fit():
    conditionals = {
        "x": lambda state, rng: rng.gamma(3),
        "k": lambda state, rng: rng.poisson(2.5),
        "v": lambda state, rng: rng.normal([0, 1]),
    }
    return gs.gibbs(conditionals, draws=2500, seed=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 3),
        ({"loss": "absolute"}, GAMMA.median()),
        ({"loss": "quantile", "quantile": 0.9}, GAMMA.ppf(0.9)),
        ({"loss": lambda value, estimate: (value - estimate) ** 2 / value}, 2),
        (
            {"loss": lambda x, estimate: 3 * (x - estimate) if x > estimate else estimate - x},
            GAMMA.ppf(0.75),
        ),
        ({"loss": lambda value, estimate: (value - 100 - estimate) ** 2}, -97),
    ],
)
def test_estimates_minimise_expected_loss(fit, options, expected):
    value, mcse = fit.estimate("x", **options)
    assert 0.005 < mcse < 0.07
    assert abs(value - expected) < 4 * mcse


def test_median_mcse_matches_theory(fit):
    expected = 0.5 / math.sqrt(10_000) / GAMMA.pdf(GAMMA.median())
    assert fit.estimate("x", "absolute").mcse == pytest.approx(expected, rel=0.25)


def test_zero_one_loss_returns_mode(fit):
    assert float(fit.estimate("k", "zero-one")) == 2
    assert fit.estimate("k", lambda value, estimate: value != estimate).value == 2


def test_vectorised_and_per_draw_functions_agree(fit):
    probability = fit.probability(lambda draw: draw["v"][1] > draw.v[0])
    assert probability == fit.probability(
        lambda d: d["v"][..., 1] > d["v"][..., 0], vectorised=True
    )
    assert abs(probability.value - stats.norm.cdf(2**-0.5)) < 4 * probability.mcse
    squares = fit.expectation(lambda draw: draw["v"] ** 2)
    assert (abs(squares.value - [1, 2]) < 4 * squares.mcse).all()


def test_intervals_match_exact_limits_and_state_kind(fit):
    equal_tailed, highest_density = (
        fit.interval("x", 0.9),
        fit.interval("x", 0.9, kind="highest-density"),
    )
    assert tuple(equal_tailed) == pytest.approx(GAMMA.interval(0.9), rel=0.04)
    assert tuple(highest_density) == pytest.approx((0.441, 5.479), abs=0.15)
    assert "90% equal-tailed" in str(equal_tailed)
    assert "90% highest-density" in str(highest_density)


def test_quantity_function_cannot_modify_draws(fit):
    before = fit["v"].copy()
    with pytest.raises(gs.GibbsmithError, match="read-only"):
        fit.expectation(lambda draw: draw["v"].sort())
    np.testing.assert_array_equal(fit["v"], before)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda fit: fit.estimate("x", "zero-one"), "discrete"),
        (lambda fit: fit.estimate("x", "square"), "Did you mean squared"),
        (lambda fit: fit.estimate("x", "quantile"), "requires a quantile"),
        (
            lambda fit: fit.estimate("x", lambda value, estimate: -((value - estimate) ** 2)),
            "minimum",
        ),
        (lambda fit: fit.estimate("x", quantile=0.9), "quantile=0.9 requires loss"),
        (lambda fit: fit.probability("x"), "true or false"),
        (lambda fit: fit.expectation(lambda draw: draw["y"]), "no draws of y"),
        (lambda fit: fit.expectation(lambda draw: draw["v"][5]), "IndexError"),
        (lambda fit: fit.interval("x", kind="widest"), "equal-tailed"),
    ],
)
def test_invalid_estimate_arguments_raise_errors(fit, invalid_call, message):
    with pytest.raises(gs.GibbsmithError, match=message):
        invalid_call(fit)
