"""User-written Gibbs and Metropolis-Hastings samplers."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import gibbsmith as gs

IQ = np.array([100, 106, 110, 97, 90, 112, 120, 95, 96, 109])


def draw_theta(state, rng):
    precision = len(IQ) / 90 + state["weight"] / 120
    return rng.normal((IQ.sum() / 90 + 110 * state["weight"] / 120) / precision, precision**-0.5)


def draw_weight(state, rng):
    return rng.exponential(240 / (120 + (state.theta - 110) ** 2))


def assert_mean(fit, name, expected):
    row = fit.summary()[name]
    assert abs(row["mean"] - expected) < 4 * row["mcse"]


@pytest.mark.parametrize("scan", ["fixed", "random"])
def test_gibbs_iq_example_matches_reference_posterior(scan):
    conditionals = {"theta": draw_theta, "weight": draw_weight}
    fit = gs.gibbs(conditionals, inits={"weight": 1.0}, scan=scan, target_ess=10_000, seed=1)
    assert_mean(fit, "theta", 104.114789)
    assert fit["theta"].var() == pytest.approx(8.43371, rel=0.06)
    assert tuple(fit.interval("theta")) == pytest.approx((98.366, 109.748), abs=0.3)


def test_gibbs_supports_blocks_mutation_and_random_inits():
    def increment_count(state, rng):
        state["count"] += 1
        return state["count"]

    initial_count = np.zeros(2, dtype=int)
    conditionals = {
        ("a", "b"): lambda state, rng: (state["base"], -state["base"]),
        "count": increment_count,
    }
    inits = lambda rng: {"base": rng.normal(), "count": initial_count}  # noqa: E731
    fit = gs.gibbs(conditionals, inits=inits, draws=3, burn_in=0, seed=1)
    assert fit.variables == ("a", "b", "count")
    assert (fit["count"][:, :, 0] == [1, 2, 3]).all()
    assert (fit["a"] == -fit["b"]).all()
    assert len(np.unique(fit["a"])) == 4
    assert not initial_count.any()


@pytest.mark.parametrize(
    ("conditionals", "message"),
    [
        ({}, "map names to functions"),
        ({"x": 3}, "not a name with a function"),
        ({"x": lambda state, rng: None}, "x returned None"),
        ({"x": lambda state, rng: "a"}, "must be numeric"),
        ({"x": lambda state, rng: state["y"]}, "reads y, which has no value"),
        ({"x": lambda state: 1}, "x raised TypeError"),
        ({"x": lambda state, rng: np.zeros(rng.integers(1, 9))}, "shape"),
        ({("x", "y"): lambda state, rng: 1.0}, "2 values"),
    ],
)
def test_invalid_conditional_raises_named_error(conditionals, message):
    with pytest.raises(gs.GibbsmithError, match=message):
        gs.gibbs(conditionals, seed=1)


def test_hastings_correction_compensates_asymmetric_proposal():
    fit = gs.metropolis(
        lambda x: 2 * math.log(x) - x,
        lambda x, rng: x * math.exp(rng.normal()),
        log_proposal=lambda new, old: -math.log(new) - math.log(new / old) ** 2 / 2,
        inits=1.0,
        seed=1,
    )
    assert_mean(fit, "state", 3)
    assert fit.best_state == pytest.approx(2, abs=0.02)
    assert fit.best_log_target >= fit["log_target"].max()


def test_acceptance_rate_matches_theory_with_mutating_proposal():
    def propose_in_place(state, rng):
        state["x"] += 2 * rng.normal(size=1)
        return state

    fit = gs.metropolis(
        lambda state: -(state["x"] ** 2) / 2, propose_in_place, inits={"x": np.zeros(1)}, seed=1
    )
    assert fit.acceptance_rate == pytest.approx(0.5, abs=0.025)
    assert fit["x"].std() == pytest.approx(1, abs=0.08)
    assert "accepted" in str(fit.extend(10))


def test_metropolis_accepts_non_numeric_state():
    weights = {"sun": 0.6, "rain": 0.3, "snow": 0.1}
    fit = gs.metropolis(
        lambda day: math.log(weights[day]),
        lambda day, rng: list(weights)[rng.integers(3)],
        record=lambda day: {"wet": day != "sun"},
        inits=["sun", "rain", "snow", "sun"],
        seed=1,
    )
    assert_mean(fit, "wet", 0.4)
    assert fit.best_state == "sun"


def test_stuck_metropolis_chain_fails_convergence():
    fit = gs.metropolis(
        lambda state: -1e9 * (state != "a"), lambda state, rng: "b", inits="a", draws=500
    )
    assert not fit.converged
    assert fit.acceptance_rate == 0


def test_metropolis_rejects_zero_density_inits():
    with pytest.raises(gs.GibbsmithError, match="starting state"):
        gs.metropolis(lambda x: -math.inf, lambda x, rng: x, inits=0.0)


def test_cipher_example_recovers_plaintext():
    cipher = runpy.run_path(Path(__file__).parents[2] / "examples" / "cipher.py")
    plaintext = cipher["encode_text"](cipher["MESSAGE"])
    ciphertext = np.random.default_rng(5).permutation(27)[plaintext]
    fit = cipher["break_cipher"](ciphertext)
    assert cipher["decode_text"](fit.best_state[ciphertext]) == cipher["decode_text"](plaintext)
