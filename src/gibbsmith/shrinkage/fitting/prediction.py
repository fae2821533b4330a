"""Estimates for new units, each as if it alone had been added to the fitted table.

For an ordinary unit, Bayes' rule reweights the fitted nodes. An outlying unit moves the population
beyond those nodes, or changes the selected prior, so the group is refitted with it.
"""

from functools import partial

import numpy as np

from gibbsmith.shrinkage.fitting.group import GroupFit, compute_result_columns, fit_group
from gibbsmith.shrinkage.model.marginal import compute_tail_probabilities
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import TINY, Array, iterate_row_blocks
from gibbsmith.shrinkage.summaries.unit_posteriors import summarise_units

# A new unit is outlying if its tail probability times the number of units is below this, which is
# several times the level at which the outlier test can change the prior (empirical).
_OUTLIER_LEVEL = 0.02
# Distance from the nearest component, in sds, below which a unit is not tested (empirical).
_MIN_TESTED_DISTANCE = 2.0
# Refits per group; beyond this, similar outliers share one (empirical).
_MAX_REFIT_COUNT = 24
# Initial width of the bins of similar outliers, in asinh of a standardised residual (empirical).
_INITIAL_BIN_WIDTH = 0.02


def predict_units(fit: GroupFit, units: Units) -> dict[str, Array]:
    """Return the result columns, each of shape (units,), for the new `units` under `fit`."""
    return compute_result_columns(
        fit.conjugate.settings,
        fit.population,
        units,
        units.compute_sort_order(),
        partial(_summarise_new_units, fit),
    )


def _summarise_new_units(fit: GroupFit, units: Units) -> dict[str, Array]:
    settings = fit.conjugate.settings
    summarise = partial(summarise_units, level=settings.level, threshold=fit.threshold)
    scaled_units = units.scale_weights(fit.weight_scale)
    columns = summarise(fit.population.to_predictive(), scaled_units, leave_one_out=False)
    if fit.conjugate.hyperprior.is_fully_fixed:
        return columns
    for rows in _group_outliers(fit, scaled_units):
        representative = units[rows[len(rows) // 2 :][:1]]
        refit = _refit_with_unit(fit, representative)
        members = units[rows]
        is_fitted = (
            (members.observed == representative.observed)
            & (members.unit_weight == representative.unit_weight)
            & (members.covariates == representative.covariates).all(axis=1)
        )
        for selected_rows, population, leave_one_out in (
            (rows[is_fitted], refit.population, settings.is_bayesian),
            (rows[~is_fitted], refit.population.to_predictive(), False),
        ):
            if len(selected_rows):
                selected_units = units[selected_rows].scale_weights(refit.weight_scale)
                summaries = summarise(population, selected_units, leave_one_out=leave_one_out)
                for name, values in summaries.items():
                    columns[name][selected_rows] = values
    return columns


def _refit_with_unit(fit: GroupFit, unit: Units) -> GroupFit:
    units = fit.get_all_units().scale_weights(1 / fit.weight_scale).concatenate_units(unit)
    scatter = fit.scatter and fit.scatter.scale_weights(1 / fit.weight_scale)
    return fit_group(
        fit.conjugate.settings, units, fit.covariate_names, units.compute_sort_order(), scatter
    )


def _group_outliers(fit: GroupFit, units: Units) -> list[Array]:
    """Return the increasing indices of the outlying `units` that share each refit."""
    population = fit.population
    rows = np.flatnonzero((units.unit_weight > 0) & np.isfinite(units.unit_weight))
    rows = rows[_compute_component_distances(population, units[rows]) > _MIN_TESTED_DISTANCE]
    tail_probabilities = compute_tail_probabilities(population, units[rows])
    rows = rows[tail_probabilities < _OUTLIER_LEVEL / (len(fit.units) + 1)]
    if len(rows) <= _MAX_REFIT_COUNT:
        return list(rows[:, None])
    # Bin by the residual, in standard errors of a typical unit and of the unit itself.
    family, outliers = population.family, units[rows]
    smoothed = family.compute_smoothed_estimates(outliers)
    residual = smoothed - population.compute_typical_values(outliers)
    weights = np.array([outliers.unit_weight, np.full(len(rows), fit.units.median_weight)])
    weights[0] = weights.min(axis=0)
    scores: Array = residual * np.sqrt(weights / family.variance_function(smoothed))
    positions: Array = np.arcsinh(scores).T / _INITIAL_BIN_WIDTH
    while True:
        bins, bin_indices = np.unique(np.floor(positions), axis=0, return_inverse=True)
        if len(bins) <= _MAX_REFIT_COUNT:
            return [rows[bin_indices == index] for index in range(len(bins))]
        positions /= 2


def _compute_component_distances(population: Population, units: Units) -> Array:
    """Return the distance (units,) from the nearest component of `population`, in marginal sds.

    It is the larger of the distances on the raw and link scales, since counts are skewed.
    """
    family, nodes = population.family, population.representative_nodes
    distances = np.empty(len(units))
    for rows in iterate_row_blocks(len(units), len(nodes.weight)):
        block = units[rows]
        mean, prior_sample_size = population.compute_unit_priors(block, nodes)
        variance = family.compute_marginal_variance(block, mean, prior_sample_size)
        residual: Array = np.abs(family.compute_raw_estimates(block) - mean)
        with np.errstate(invalid="ignore"):
            link_residual = family.link(family.compute_smoothed_estimates(block)) - family.link(
                mean
            )
            residual = np.fmax(residual, np.abs(link_residual) * family.variance_function(mean))
        sd: Array = np.sqrt(np.maximum(variance, TINY))
        distances[rows] = (residual / sd).min(axis=0)
    return distances
