"""Posterior means, sds, intervals and tail probabilities of the units."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.population import Population, UnitPosteriors
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import PROBABILITY_EPSILON, TINY, Array, iterate_row_blocks
from gibbsmith.shrinkage.special_functions import get_distribution
from gibbsmith.shrinkage.summaries.interpolation import interpolate_summaries

_COLUMNS = ("mean", "sd", "lower", "upper", "shrinkage", "prob_above", "positive_score")
# Bound on the normal score of a probability; the tail beyond it underflows to 0.
_MAX_SCORE = 40.0
# Units per call of the quantile function, which bounds temporary memory (empirical).
_BATCH_SIZE = 1_000_000
# Iteration limit for a mixture quantile, including bisections (empirical).
_MAX_NEWTON_ITERATIONS = 100
# Components with less posterior weight are skipped (empirical).
_MIN_COMPONENT_WEIGHT = 1e-8
# Posterior sd on the link scale below which a component's density is taken as normal (empirical).
_MAX_NORMAL_APPROXIMATION_SD = 1e-5
# Fraction of active components above which all are evaluated (empirical).
_MAX_SPARSE_FRACTION = 0.8
# Probit error and step, in posterior sds, at which Newton's method has converged (empirical).
_NEWTON_TOLERANCE = 4e-3
# Bracket width, in posterior sds, at which bisection has converged (empirical).
_BRACKET_TOLERANCE = 1e-7


def summarise_units(
    population: Population, units: Units, level: float, threshold: float, leave_one_out: bool
) -> dict[str, Array]:
    """Return the posterior summaries of the units, as arrays (units,) keyed by column name.

    Parameters
    ----------
    population
        The fitted population.
    units
        The units, sorted by observation and weight if `is_sorting_required`.
    level
        The probability of the equal-tailed intervals.
    threshold
        The value that `prob_above` refers to.
    leave_one_out
        Whether to exclude each unit from the counts that set its mixture weights.
    """
    compute_exact = partial(_compute_exact_summaries, population, level, threshold, leave_one_out)
    table = interpolate_summaries(
        units, compute_exact, not population.family.is_discrete, population.component_count
    )
    columns = dict(zip(_COLUMNS, table, strict=False))
    np.clip(columns["shrinkage"], 0, 1, out=columns["shrinkage"])
    ndtr(columns["prob_above"], out=columns["prob_above"])
    for name in ("lower", "upper"):
        np.clip(columns[name], *population.family.support, out=columns[name])
    if (positive_score := columns.pop("positive_score", None)) is not None:
        columns["lfsr"] = ndtr(-np.abs(positive_score))
        columns["lfsr"][(columns["sd"] == 0) & (columns["mean"] == 0)] = 1
    return columns


def _compute_exact_summaries(
    population: Population, level: float, threshold: float, leave_one_out: bool, units: Units
) -> Array:
    family, probabilities = population.family, ((1 - level) / 2, (1 + level) / 2)
    thresholds = (threshold, 0.0) if family.has_signed_values else (threshold,)
    table = np.empty((5 + len(thresholds), len(units)))
    for rows in iterate_row_blocks(len(units), population.node_count, min_rows=8):
        posteriors = population.compute_unit_posteriors(units[rows], leave_one_out)
        mean, variance, shrinkage = posteriors.compute_moments()
        block = table[:, rows]
        block[0], block[1], block[4] = mean, np.sqrt(variance), shrinkage
        for row, cutoff in enumerate(thresholds, 5):
            block[row] = _compute_exceedance_scores(family, posteriors, mean, cutoff)
        if population.component_count > 1:
            for row, probability in enumerate(probabilities, 2):
                block[row] = _solve_mixture_quantile(
                    family, posteriors, probability, mean, variance
                )
    if population.component_count == 1:
        for start in range(0, len(units), _BATCH_SIZE):
            block = table[:, start : start + _BATCH_SIZE]
            block[2:4] = block[0]
            inexact_indices = np.flatnonzero(block[1] > 0)
            block[2:4, inexact_indices] = family.compute_quantiles(
                probabilities, block[0, inexact_indices], block[1, inexact_indices] ** 2
            )
    return table


def _compute_exceedance_scores(
    family: ConjugateFamily, posteriors: UnitPosteriors, mean: Array, cutoff: float
) -> Array:
    """Return the normal score of P(theta > `cutoff`) for posteriors with `mean` (units,).

    Unlike the probability, its score keeps the digits of both tails, also when it is interpolated.
    """
    is_upper = mean <= cutoff
    if len(posteriors.mean) == 1 and not family.is_discrete:
        sd: Array = np.sqrt(posteriors.variance[0])
        limits = np.where(is_upper, -_MAX_SCORE, _MAX_SCORE)
        scores: Array = np.divide(mean - cutoff, sd, out=limits, where=sd > 0)
    else:
        parameters = family.match_moments(posteriors.mean, posteriors.variance)
        tails: Array = np.where(
            posteriors.variance > 0,
            family.tail_probability(cutoff, *parameters, is_upper),
            (posteriors.mean > cutoff) == is_upper,
        )
        tail: Array = np.minimum((posteriors.weight * tails).sum(axis=0), 1)
        scores = np.where(is_upper, 1, -1) * ndtri(tail)
    return np.asarray(np.clip(scores, -_MAX_SCORE, _MAX_SCORE))


def posterior_cdf(family: ConjugateFamily, posteriors: UnitPosteriors, values: Array) -> Array:
    """Return the CDF of each unit's posterior at its entry of `values` (units,)."""
    clipped = np.clip(values, *family.support)
    parameters = family.match_moments(posteriors.mean, posteriors.variance)
    cdf = _evaluate_active_components(family.cdf, posteriors.weight, clipped, parameters)
    cdf = np.where(posteriors.variance > 0, cdf, posteriors.mean <= values)
    return np.asarray((posteriors.weight * cdf).sum(axis=0))


def _evaluate_active_components(
    function: Callable[..., Array],
    weight: Array,
    values: Array,
    parameters: Sequence[Array],
    fill_value: float = 0.0,
) -> Array:
    """Evaluate an expensive `function` per component, skipping those of negligible weight."""
    is_active = weight > _MIN_COMPONENT_WEIGHT
    if weight.shape[1] == 1 or is_active.mean() > _MAX_SPARSE_FRACTION:
        return function(values, *parameters)
    results = np.full(weight.shape, fill_value)
    broadcast_values = np.broadcast_to(values, weight.shape)
    results[is_active] = function(
        broadcast_values[is_active], *(parameter[is_active] for parameter in parameters)
    )
    return results


def _solve_mixture_quantile(
    family: ConjugateFamily,
    posteriors: UnitPosteriors,
    probability: float,
    mean: Array,
    variance: Array,
) -> Array:
    """Return a quantile of each mixture, by safeguarded Newton on the link and probit scales."""
    quantiles = mean.copy()
    active = np.flatnonzero(variance > 0)
    parameters = family.match_moments(posteriors.mean, posteriors.variance)
    is_narrow = (
        posteriors.variance
        < (_MAX_NORMAL_APPROXIMATION_SD * family.variance_function(posteriors.mean)) ** 2
    )
    sd, target = np.sqrt(variance), ndtri(probability)
    open_support = family.support[0] + TINY, family.support[1] - PROBABILITY_EPSILON
    # Cantelli's inequality gives the bracket.
    low = family.link(np.clip(mean - sd * np.sqrt((1 - probability) / probability), *open_support))
    high = family.link(np.clip(mean + sd * np.sqrt(probability / (1 - probability)), *open_support))
    quantiles[active] = family.compute_quantiles((probability,), mean[active], variance[active])[0]
    position = np.clip(family.link(np.clip(quantiles, *open_support)), low, high)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        if not len(active):
            break
        current = position[active]
        value = family.inverse_link(current)
        weight = (
            posteriors.weight if posteriors.weight.shape[1] == 1 else posteriors.weight[:, active]
        )
        active_parameters = [parameter[:, active] for parameter in parameters]
        with np.errstate(all="ignore"):
            cdf = (
                weight * _evaluate_active_components(family.cdf, weight, value, active_parameters)
            ).sum(axis=0)
            log_densities = _evaluate_active_components(
                family.conjugate_distribution.log_pdf, weight, value, active_parameters, -np.inf
            )
            # For a very narrow component, the exact density loses precision and the normal is
            # accurate.
            if is_narrow.any():
                moments = posteriors.mean[:, active], 1 / posteriors.variance[:, active]
                log_densities = np.where(
                    is_narrow[:, active],
                    get_distribution("dnorm").log_pdf(value, *moments),
                    log_densities,
                )
            density = (weight * np.exp(log_densities)).sum(axis=0)
            score = ndtri(cdf)
            slope = (
                density
                * family.variance_function(value)
                * np.sqrt(2 * np.pi)
                * np.exp(score**2 / 2)
            )
            proposal = current + (target - score) / slope
        low[active] = np.where(cdf < probability, current, low[active])
        high[active] = np.where(cdf < probability, high[active], current)
        left, right = low[active], high[active]
        is_in_bracket = (proposal >= left) & (proposal <= right)
        position[active] = np.where(is_in_bracket, proposal, (left + right) / 2)
        quantiles[active] = family.inverse_link(position[active])
        step_length = np.abs(quantiles[active] - value) / sd[active]
        has_converged = (
            is_in_bracket
            & (np.abs(target - score) < _NEWTON_TOLERANCE)
            & (step_length < _NEWTON_TOLERANCE)
        )
        is_bracket_closed = (
            family.inverse_link(right) - family.inverse_link(left) < _BRACKET_TOLERANCE * sd[active]
        )
        active = active[~(has_converged | is_bracket_closed)]
    return quantiles
