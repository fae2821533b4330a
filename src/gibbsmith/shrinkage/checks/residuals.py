"""Randomised quantile residuals under a fitted population, and tests on them.

If the population is correct, each unit's marginal CDF at its observation is uniform, after
randomising a count within its probability mass, so its normal score is standard normal. See Dunn
and Smyth (1996), "Randomized quantile residuals".
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, ndtr, ndtri

from gibbsmith.shrinkage.checks import normality
from gibbsmith.shrinkage.inference.subsample import (
    UnitSubsample,
    draw_subsample,
    make_data_seeded_rng,
)
from gibbsmith.shrinkage.model.marginal import (
    combine_tails,
    marginal_point_mass,
    marginal_strict_cdf,
)
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import PROBABILITY_EPSILON, TINY, Array, compute_residual_norms

# Fewest units for which the tests are run (empirical).
MIN_TESTED_UNITS = 4
# Lower bound that keeps normal scores finite, at about 7 in magnitude.
_MIN_TAIL_PROBABILITY = 1e-12
# Multiplier of the underdispersion p-value, so that it adds little to the type I error rate.
_UNDERDISPERSION_PENALTY = 20
# Weights with a smaller relative range are treated as equal.
_MIN_RELATIVE_WEIGHT_RANGE = 1e-9
# Multiple of the median weight from which a unit is treated as exact (empirical).
_EXACT_WEIGHT_RATIO = 1e12
# Residual norm below which the log weight is collinear with the covariates (empirical).
_COLLINEARITY_TOLERANCE = 1e-5


class QuantileResiduals(NamedTuple):
    """The normal scores of a subsample, their two-sided tail probabilities and test p-values."""

    subsample: UnitSubsample
    scores: Array
    tail_probabilities: Array
    p_values_by_test: dict[str, float]
    tested_count: int

    @property
    def p_value(self) -> float:
        """The overall p-value, adjusted for multiple testing."""
        moment_p_values = {
            name: self.p_values_by_test[name]
            for name in ("location", "spread")
            if name in self.p_values_by_test
        }
        shape_p_values = [
            p for name, p in self.p_values_by_test.items() if name not in moment_p_values
        ]
        p_value = 1.0
        if shape_p_values:
            p_value = normality.calibrate_min_p_value(
                min(shape_p_values), self.tested_count, "size" in self.p_values_by_test
            )
        # The location and spread tests are independent of the others, so Šidák's rule is exact.
        if "location" in moment_p_values:
            return apply_sidak_correction(
                min(p_value, *moment_p_values.values()), len(moment_p_values) + bool(shape_p_values)
            )
        return min(p_value, _UNDERDISPERSION_PENALTY * moment_p_values.get("spread", 1.0))


def apply_sidak_correction(min_p_value: float, test_count: int) -> float:
    """Return 1 - (1 - `min_p_value`) ** `test_count`, the p-value of independent tests."""
    log_complement = np.log1p(-min(min_p_value, 1 - PROBABILITY_EPSILON))
    return float(-np.expm1(test_count * log_complement))


def compute_residuals(
    population: Population, units: Units, is_fixed: bool = False
) -> QuantileResiduals:
    """Return the residuals of the sorted `units`, all of positive weight, under `population`.

    If `is_fixed`, no hyperparameter was estimated, so the mean and variance of the scores are
    tested too.
    """
    sample = draw_subsample(population, units)
    sampled_units = units[sample.row_indices]
    strict_cdf = marginal_strict_cdf(population, sampled_units)
    point_mass = marginal_point_mass(population, sampled_units)
    uniform = strict_cdf + point_mass * make_data_seeded_rng(units).random(len(sampled_units))
    scores = ndtri(np.clip(uniform, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY))
    tail_probabilities = np.maximum(combine_tails(strict_cdf, point_mass), _MIN_TAIL_PROBABILITY)

    random_scores, p_values = scores[sample.random_mask], {}
    degrees_of_freedom = len(random_scores) - (
        0 if is_fixed else population.design.coefficient_count
    )
    if degrees_of_freedom >= MIN_TESTED_UNITS - 1 and len(random_scores) >= MIN_TESTED_UNITS:
        extreme_score = scores[np.argmax(np.abs(scores - random_scores.mean()))]
        p_values = normality.run_shape_tests(random_scores)
        p_values["outlier"] = normality.run_outlier_test(random_scores, extreme_score, len(units))
        if (
            trend_p_value := _run_weight_trend_test(
                population, sampled_units[sample.random_mask], random_scores
            )
        ) is not None:
            p_values["size"] = trend_p_value
        p_values["spread"] = chdtr(degrees_of_freedom, random_scores @ random_scores)
    if is_fixed:
        p_values["location"] = 2 * ndtr(-abs(random_scores.sum()) / np.sqrt(len(random_scores)))
        if len(random_scores) > 1:
            lower_tail = chdtr(len(random_scores) - 1, len(random_scores) * random_scores.var())
            p_values["spread"] = 2 * np.minimum(lower_tail, 1 - lower_tail)
    return QuantileResiduals(
        sample,
        scores,
        tail_probabilities,
        {name: float(p) for name, p in p_values.items()},
        len(random_scores),
    )


def _run_weight_trend_test(population: Population, units: Units, scores: Array) -> Array | None:
    """Return the score test p-value for log weight as a covariate, or None if not testable."""
    design, family = population.design, population.family
    # A standard error of 0 is not a measure of size: it often results from an extreme estimate.
    if not (is_noisy := units.unit_weight < _EXACT_WEIGHT_RATIO * units.median_weight).all():
        units, scores = units[is_noisy], scores[is_noisy]
    if design.weight_range or len(units) < design.coefficient_count + 3:
        return None
    mean, prior_sample_size = population.compute_unit_priors(
        units, population.representative_nodes.compute_centroid()
    )
    variance = np.maximum(family.compute_marginal_variance(units, mean, prior_sample_size), TINY)
    score_weights = np.broadcast_to(
        family.variance_function(mean) / np.sqrt(variance), (1, len(units))
    ).T
    columns = design.add_weight_trend(units).build_matrix(units) * (
        score_weights / (score_weights.max() or 1.0)
    )
    if (
        np.ptp(units.unit_weight) <= _MIN_RELATIVE_WEIGHT_RANGE * units.unit_weight.min()
        or compute_residual_norms(columns)[-1] < _COLLINEARITY_TOLERANCE
    ):
        return None
    return normality.run_trend_test(scores, columns[:, -1], columns[:, :-1])
