"""Simulation of one table, and the loss and coverage of each estimator on it."""

from dataclasses import dataclass, replace

import numpy as np

from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.shrinkage.fitting.conjugate import ConjugateFit
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.population import UnitPosteriors
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array, iterate_row_blocks
from gibbsmith.shrinkage.settings import ShrinkageSettings
from gibbsmith.shrinkage.summaries.hyperparameters import compute_mean_quantiles
from gibbsmith.shrinkage.summaries.unit_posteriors import posterior_cdf, summarise_units

ESTIMATORS = ("raw", "pooled", "oracle", "eb", "hb")
MEASURES = ("risk", "coverage", "population_width", "unit_width")

# Replications that measure interval widths, which cost more and vary less than the rest.
_MAX_WIDTH_REPLICATIONS = 50
# Relative error within which a posterior with zero variance covers the true value.
_EXACT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class RiskScenario:
    """The population and unit weights to simulate; `true_values` is None for Bayes risk."""

    settings: ShrinkageSettings
    mean: float
    prior_sample_size: float
    unit_weights: Array
    true_values: Array | None
    seed: int


@limit_blas_threads()
def run_replications(scenario: RiskScenario, task: tuple[int, range]) -> Array:
    """Return an array (replications, estimators, measures) for `scenario`.

    `task` holds the number of units and the replication indices.
    """
    unit_count, replication_indices = task
    return np.array(
        [
            _run_replication(scenario, unit_count, replication_index)
            for replication_index in replication_indices
        ]
    )


def _run_replication(scenario: RiskScenario, unit_count: int, replication_index: int) -> Array:
    settings, family = scenario.settings, scenario.settings.family
    rng = np.random.default_rng([scenario.seed, unit_count, replication_index])
    mean, prior_sample_size = (
        np.full((1, unit_count), scenario.mean),
        np.full((1, 1), scenario.prior_sample_size),
    )
    if scenario.true_values is None:
        variance = family.compute_conjugate_variance(mean, 1 / prior_sample_size) + np.zeros(
            unit_count
        )
        true_values = family.draw_true_values(rng, mean, variance)[0] if variance.any() else mean[0]
    else:
        true_values = np.resize(scenario.true_values, unit_count)
    unit_weights = np.resize(scenario.unit_weights, unit_count)
    units = Units.from_observations(
        family.draw_observations(rng, true_values, unit_weights), unit_weights
    )

    measures = np.full((len(ESTIMATORS), len(MEASURES)), np.nan)
    tail_probability = (1 - settings.level) / 2
    measures[0, :2] = _score_raw_estimates(family, units, true_values, tail_probability)
    measures[1, :2] = _score_raw_estimates(
        family, family.pool_units(units), true_values, tail_probability
    )
    oracle = UnitPosteriors(
        np.ones((1, 1)),
        *np.broadcast_arrays(*family.compute_posterior_moments(units, mean, prior_sample_size)),
    )
    measures[2, :2] = _score_posteriors(family, oracle, true_values, tail_probability) / unit_count
    design = RegressionDesign.from_units(units, ())
    for row, estimator_settings in enumerate(
        [replace(settings, method="eb", hyperprior="default"), settings], 3
    ):
        fit = ConjugateFit.from_units(estimator_settings, units, design)
        blocks = iterate_row_blocks(unit_count, fit.population.node_count)
        scores = [
            _score_posteriors(
                family,
                fit.population.compute_unit_posteriors(units[rows]),
                true_values[rows],
                tail_probability,
            )
            for rows in blocks
        ]
        measures[row, :2] = np.sum(scores, axis=0) / unit_count
    if replication_index < _MAX_WIDTH_REPLICATIONS and fit.posterior is not None:
        limits = compute_mean_quantiles(
            family, design, fit.posterior, np.array([tail_probability, 1 - tail_probability])
        )
        summaries = summarise_units(
            fit.population, units[units.compute_sort_order()], settings.level, 0.0, False
        )
        measures[-1, 2:] = limits[1] - limits[0], np.mean(summaries["upper"] - summaries["lower"])
    return measures


def _score_posteriors(
    family: ConjugateFamily, posteriors: UnitPosteriors, true_values: Array, tail_probability: float
) -> Array:
    """Return the total squared error and the number of true values inside their intervals."""
    mean, variance, _ = posteriors.compute_moments()
    cdf = posterior_cdf(family, posteriors, true_values)
    is_covered = np.where(
        variance > 0,
        (cdf >= tail_probability) & (cdf <= 1 - tail_probability),
        np.isclose(mean, true_values, _EXACT_TOLERANCE, 0),
    )
    return np.array([np.sum((mean - true_values) ** 2), is_covered.sum()])


def _score_raw_estimates(
    family: ConjugateFamily, units: Units, true_values: Array, tail_probability: float
) -> tuple[float, float]:
    """Return the risk of the raw estimates and the coverage of their Jeffreys intervals."""
    centre = family.compute_smoothed_estimates(units)
    variance = family.compute_conjugate_variance(
        centre, 1 / (units.unit_weight + family.jeffreys_sample_size)
    )
    lower, upper = family.compute_quantiles(
        (tail_probability, 1 - tail_probability), centre, variance + np.zeros(len(units))
    )
    raw = family.compute_raw_estimates(units)
    is_covered = (np.minimum(lower, raw) <= true_values) & (true_values <= np.maximum(upper, raw))
    return float(np.mean((raw - true_values) ** 2)), float(is_covered.mean())
