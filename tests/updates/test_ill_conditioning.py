"""Ill-conditioned, very sharp and very wide posteriors keep their digits."""

from fractions import Fraction

import numpy as np
import pytest
from invariance import InvarianceChecker

import gibbsmith as gs
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import make_column
from gibbsmith.codegen import double_double, precise_ldl
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms import covariate_centring
from gibbsmith.transforms.noncentring import ShiftedIntercept
from gibbsmith.updates.exact import gaussian_block

ROW_COUNT, GROUP_COUNT = 60, 6
SECONDS = 1.7e9 + 5 * np.arange(ROW_COUNT)
GROUPS = np.arange(ROW_COUNT) % GROUP_COUNT + 1
NOISE = np.random.default_rng(0).normal(size=ROW_COUNT)
NOISE = (NOISE - NOISE.mean()) / NOISE.std()
SLOPE_SD = 1 / (SECONDS.std() * np.sqrt(ROW_COUNT))
GROUP_SLOPE_SD = 1 / (SECONDS[GROUPS == 1].std() * np.sqrt(ROW_COUNT / GROUP_COUNT))
COUNTS = np.full(ROW_COUNT, 25)
FLAT_PRIORS = "a ~ dflat(); q ~ dflat(); "
EFFECTS = "s ~ dunif(0, 5); for (j in 1:6) { u[j] ~ dnorm(0, 1 / s^2) }; "
GROUP_PRIORS = "for (j in 1:6) { a[j] ~ dflat(); b[j] ~ dflat() }; q <- b[1]; "

# Each gives the priors, the distribution of y[i], the data, and the posterior sd of q.
SD_CASES = {
    "date": (FLAT_PRIORS, "dnorm(a + q * x[i], 1)", {"y": NOISE, "x": SECONDS}, SLOPE_SD),
    "date, effects and unknown precision": (
        FLAT_PRIORS + EFFECTS + "t ~ dgamma(0.001, 0.001)",
        "dnorm(a + q * x[i] + u[g[i]], t)",
        {"y": NOISE, "x": SECONDS, "g": GROUPS},
        SLOPE_SD,
    ),
    "date by group": (
        GROUP_PRIORS,
        "dnorm(a[g[i]] + b[g[i]] * x[i], 1)",
        {"y": NOISE, "x": SECONDS, "g": GROUPS},
        GROUP_SLOPE_SD,
    ),
    "unidentified difference": (
        "q ~ dnorm(0, 1e-10); b ~ dnorm(0, 1e-10); t ~ dgamma(1, 1e-9)",
        "dnorm(q + b, t)",
        {"y": 1 + 1e-4 * NOISE},
        5e9**0.5,
    ),
    "Poisson with a date and effects": (
        FLAT_PRIORS + EFFECTS,
        "dpois(exp(a + q * x[i] + u[g[i]]))",
        {"y": COUNTS, "x": SECONDS, "g": GROUPS},
        SLOPE_SD / 5,
    ),
    "Poisson with a date by group": (
        GROUP_PRIORS,
        "dpois(exp(a[g[i]] + b[g[i]] * x[i]))",
        {"y": COUNTS, "x": SECONDS, "g": GROUPS},
        GROUP_SLOPE_SD / 5,
    ),
    "counts of 1e9": ("q ~ dnorm(0, 1e-4)", "dpois(exp(q))", {"y": 4e7 * COUNTS}, 6e10**-0.5),
    # The observed information of a logistic location is rate^2 / 2 for each datum at the centre.
    "scale 1e-12": ("q ~ dflat()", "dlogis(q, 1e12)", {"y": 0 * NOISE}, 1e-12 / 30**0.5),
    "scale 1e12": ("q ~ dflat()", "dlogis(q, 1e-12)", {"y": 0 * NOISE}, 1e12 / 30**0.5),
    "distant bounds": (
        "q ~ dunif(-1e12, 1e12)",
        "dlogis(q, 1e6)",
        {"y": 0 * NOISE},
        1e-6 / 30**0.5,
    ),
}
GAUSSIAN_MODELS = {
    "dense": """t ~ dgamma(8, 4); b[1] ~ dnorm(0, 1); b[2] ~ dnorm(b[1], t)
        y ~ dnorm(b[1] + 2 * b[2], 0.1)""",
    "sparse": """t ~ dgamma(8, 4); b[1] ~ dnorm(0, 1); y ~ dnorm(b[4] + 2 * b[9], 0.1)
        for (i in 2:9) { b[i] ~ dnorm(0.8 * b[i - 1], t) }""",
}


def build_model(case):
    priors, distribution, data, _ = SD_CASES[case]
    likelihood = f"for (i in 1:{ROW_COUNT}) {{ y[i] ~ {distribution} }}"
    return gs.Model.from_bugs(f"model {{ {priors}\n{likelihood} }}", data)


@pytest.mark.parametrize("case", SD_CASES)
def test_default_run_gives_exact_sd(case):
    fit = build_model(case).sample(seed=1, progress=False)
    assert fit.converged
    assert fit["q"].std() == pytest.approx(SD_CASES[case][-1], rel=0.12, abs=0)


def test_draw_with_inaccurate_pivot_is_discarded(monkeypatch):
    monkeypatch.setattr(gaussian_block, "_MIN_PLANNED_PIVOT_RATIO", -np.inf)
    chain = build_model("date").sampler(None, "fixed").start_chain(np.random.SeedSequence(1), None)
    draws = np.zeros((10, 2))
    chain.record_draws(draws, 1)
    assert not np.ptp(draws, axis=0).any()


def test_double_double_arithmetic_has_thirty_digits():
    a, b, c = np.random.default_rng(0).lognormal(0, 10, (3, 20))
    x, y, z = (double_double.DoubleDouble(make_column(values)) for values in (a, b, c))
    product = double_double.multiply_numbers(x, y)
    result = double_double.divide_numbers(double_double.add_numbers(product, z), product)
    for row in zip(*map(evaluate_expr, result), a, b, c, strict=True):
        high, low, a_i, b_i, c_i = map(Fraction, row)
        assert abs((high + low) / (1 + c_i / (a_i * b_i)) - 1) < 1e-30


@pytest.fixture
def force_precise_path(monkeypatch):
    monkeypatch.setattr(gaussian_block, "_MIN_PLANNED_PIVOT_RATIO", np.inf)
    monkeypatch.setattr(gaussian_block, "_MIN_ACCURATE_PIVOT_RATIO", 2)


def check_gaussian_block(variant):
    """Check a normal block whose elimination is "dense" or "sparse"."""
    checker = InvarianceChecker(GAUSSIAN_MODELS[variant], {"y": 0.5})
    update = checker.get_update("b")
    assert {variant, "precise"} == set(update.describe_method().variants)
    checker.check_update(update)


@pytest.mark.parametrize("variant", ["sparse", "dense"])
def test_precise_factorisation_preserves_posterior(variant, force_precise_path):
    check_gaussian_block(variant)


def test_invariance_check_detects_wrong_precise_elimination(force_precise_path, monkeypatch):
    monkeypatch.setattr(
        precise_ldl, "divide_numbers", lambda a, b: a._replace(high=0.5 * a.high / b.high)
    )
    with pytest.raises(AssertionError, match="not invariant"):
        check_gaussian_block("dense")


def test_well_conditioned_block_has_no_precise_path():
    text = """a ~ dnorm(0, 1e-6); b ~ dnorm(0, 1e-6); t ~ dgamma(1, 1); s ~ dgamma(1, 1)
    for (j in 1:6) { u[j] ~ dnorm(a, s) }; for (i in 1:60) { y[i] ~ dnorm(u[g[i]] + b * i, t) }"""
    plan = SamplingPlan(gs.Model.from_bugs(f"model {{ {text} }}", {"y": NOISE, "g": GROUPS}).graph)
    [update] = (x for x in plan.updates if isinstance(x, gaussian_block.GaussianBlockUpdate))
    assert "precise" not in update.describe_method().variants


@pytest.mark.parametrize("has_fault", [False, True])
def test_shifted_intercepts_preserve_posterior(has_fault, monkeypatch):
    monkeypatch.setattr(covariate_centring, "_MIN_RELATIVE_OFFSET", 1)
    if has_fault:
        monkeypatch.setattr(ShiftedIntercept, "to_value", lambda self, z: z - 0.8 * self._shift)
    checker = InvarianceChecker(
        """m ~ dnorm(0, 1); b ~ dnorm(0, 4); for (j in 1:3) { a[j] ~ dnorm(m, 4) }
        for (i in 1:4) { y[i] ~ dbern(ilogit(a[g[i]] + b * x[i])) }""",
        {"y": [1, 0, 1, 1], "g": [1, 2, 3, 3], "x": [2, 2.5, 3, 2.2]},
    )
    [update] = checker.joint_updates
    assert update.describe_method().variants.count("ShiftedIntercept") == 2
    if has_fault:
        with pytest.raises(AssertionError, match="not invariant"):
            checker.check_update(update)
    else:
        checker.check_update(update)
