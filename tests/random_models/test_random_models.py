"""A share of the random models, and tests of the checker's power and false-alarm rate."""

import numpy as np
import pytest
from check_random_models import check_model, find_discrepancy
from exact_marginals import integrate_density, tabulate_marginal
from model_generator import FAMILIES
from scipy import stats

from gibbsmith.sampling import stopping

MODEL_COUNT = 6 * len(FAMILIES)
MAX_SWEEPS = 15_000  # replaces the time limit, so that the outcome depends only on the seed
MIN_CONVERGED_FRACTION = 0.9  # below the target of 0.95, because of that cap and the small count
NORMAL = integrate_density(stats.norm.logpdf, [0], 1)


def test_no_run_is_converged_and_wrong(monkeypatch):
    apply_stopping_rule = stopping.apply_stopping_rule

    def apply_capped_rule(run_state, convergence_check):
        apply_stopping_rule(run_state, convergence_check)
        if run_state.status == "running" and run_state.draws.main.sweep_count > MAX_SWEEPS:
            run_state.status = "hopeless"

    monkeypatch.setattr(stopping, "apply_stopping_rule", apply_capped_rule)
    outcomes = {seed: check_model(seed, time_limit=None) for seed in range(MODEL_COUNT)}
    assert {seed: x for seed, x in outcomes.items() if x.status in ("wrong", "error")} == {}
    converged_count = sum(outcome.status == "converged" for outcome in outcomes.values())
    assert converged_count >= MIN_CONVERGED_FRACTION * MODEL_COUNT


def test_quadrature_resolves_a_narrow_far_mode():
    def compute_log_density(x):
        return np.logaddexp(stats.norm.logpdf(x), np.log(3) + stats.norm.logpdf(x, 1e4, 1e-4))

    values, probabilities, _ = integrate_density(compute_log_density, [0, 1e4], 1)
    assert probabilities @ values == pytest.approx(7500, rel=1e-3)


def test_checker_accepts_exact_draws():
    rng = np.random.default_rng(0)
    marginals = {"x": NORMAL, "z": tabulate_marginal([0, 1], [0.999, 0.001])}
    for _ in range(50):
        draws = {"x": rng.normal(size=(4, 1000)), "z": 1.0 * (rng.random((4, 1000)) < 0.001)}
        assert find_discrepancy(draws, marginals) == ""


@pytest.mark.parametrize(
    "distort", [lambda x: x + 0.15, lambda x: 1.2 * x, lambda x: np.minimum(x, 1.6)]
)
def test_checker_rejects_biased_draws(distort):
    draws = distort(np.random.default_rng(0).normal(size=(4, 1000)))
    assert find_discrepancy({"x": draws}, {"x": NORMAL})


@pytest.mark.parametrize("value", [0, 1])
def test_checker_rejects_a_constant_indicator(value):
    marginal = tabulate_marginal([value, 1 - value], [0.97, 0.03])
    assert find_discrepancy({"z": np.full((4, 1000), float(value))}, {"z": marginal})
