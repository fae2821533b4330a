"""Ratio tests of the derived densities against the reference evaluator, without sampling."""

import pytest
from formula_checks import check_formulas
from hypothesis import HealthCheck, Phase, assume, given, settings
from random_models import generate_models
from ratios import CheckCounts, RatioChecker
from small_models import MODELS

from gibbsmith.conditionals import sufficient_statistics

# In this model the coefficients of x and x^2 lose precision; the updates complete the square.
FAR_FROM_ZERO = "data far from zero"


def run_all_checks(checker):
    checker.check_target()
    checker.check_conditionals()
    checker.check_marginalisations()
    checker.check_gradient()
    check_formulas(checker)
    return checker.get_counts()


@pytest.mark.parametrize("model", [name for name, (*_, counts) in MODELS.items() if counts])
@pytest.mark.usefixtures("without_variable_elimination")
def test_derived_densities_match_joint_density(model):
    text, data, _, expected_counts = MODELS[model]
    checker = RatioChecker(text, data)
    assert len(checker.feasible_states) > 1
    counts = run_all_checks(checker)
    assert counts == expected_counts, f"counts: {tuple(counts)}; skipped: {checker.skipped_checks}"


def test_reduced_target_keeps_precision_far_from_zero():
    checker = RatioChecker(*MODELS[FAR_FROM_ZERO][:2])
    assert max(factor.row_count for factor in checker.plan.target.factors) < 6
    checker.check_target()


def test_generated_models_match_joint_density():
    model_counts = []

    @settings(
        max_examples=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(generate_models())
    def check_model(model):
        checker = RatioChecker(*model)
        assume(len(checker.feasible_states) > 1)
        model_counts.append(run_all_checks(checker))

    check_model()
    # These are lower bounds, because the generated models depend on the version of Hypothesis.
    totals = CheckCounts(*map(sum, zip(*model_counts, strict=True)))
    assert totals.conditionals >= 70, totals
    assert totals.marginalisations >= 10, totals
    assert totals.gradient_elements >= 150, totals
    assert totals.formulas >= 110, totals


def test_ratio_check_detects_perturbed_reduction(monkeypatch):
    original = sufficient_statistics._compute_r_factors
    monkeypatch.setattr(
        sufficient_statistics, "_compute_r_factors", lambda *x: original(*x) * 1.0001
    )
    with pytest.raises(AssertionError, match="the target"):
        RatioChecker(*MODELS["normal and gamma"][:2]).check_target()
