"""Shrinkage curves and funnel limits of a fitted population, for plotting."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from gibbsmith.shrinkage.model.marginal import marginal_point_mass, marginal_strict_cdf
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import Array

# Normal scores at which marginal quantiles are tabulated (a display choice).
_SCORE_KNOTS = np.arange(-4.0, 5)
# Error in probability at which a marginal quantile has converged; far below plot resolution.
_PROBABILITY_TOLERANCE = 1e-9


type _MarginalCdf = Callable[[Units], Array]


def make_average_units(population: Population, observed: Array, unit_weight: Array) -> Units:
    """Return units with `observed` (n,), `unit_weight` (n,) and the average covariates."""
    design = population.design
    centre = design.centre[: len(design.covariate_names) - bool(design.weight_range)]
    return Units(observed, unit_weight, np.tile(centre, (len(unit_weight), 1)))


def compute_shrinkage_curve(population: Population, raw: Array, unit_weight: float) -> Array:
    """Return the posterior mean at each of `raw` (n,) for a unit of weight `unit_weight`.

    The curve is linear between integer counts.
    """
    family = population.family
    knots = family.find_adjacent_observations(raw, unit_weight)
    units = make_average_units(population, knots, np.full(len(knots), unit_weight))
    return np.interp(
        raw,
        family.compute_raw_estimates(units),
        population.compute_unit_posteriors(units).compute_moments()[0],
    )


def compute_funnel_limits(
    population: Population, unit_weight: Array, level: float
) -> tuple[Array, Array]:
    """Return the limits of the raw estimate under complete pooling and under `population`.

    Each array has shape (3, n): the lower limit at `level`, the typical value and the upper limit,
    for each of `unit_weight` (n,).
    """
    family, probabilities = population.family, np.array([(1 - level) / 2, (1 + level) / 2])

    def pooled_cdf(units: Units) -> Array:
        mean = population.compute_typical_values(units)
        return family.marginal_strict_cdf(units, mean, np.full(len(units), np.inf))

    def compute_limits(cdf: _MarginalCdf) -> Array:
        lower, upper = _solve_marginal_quantiles(population, cdf, unit_weight, probabilities)
        units = make_average_units(population, 0 * unit_weight, unit_weight)
        return np.array([lower, population.compute_typical_values(units), upper])

    return compute_limits(pooled_cdf), compute_limits(partial(marginal_strict_cdf, population))


def adjust_to_average_covariates(
    population: Population, units: Units, weight_grid: Array, level: float
) -> Array:
    """Return the raw estimates (n,) that have the same marginal quantiles at average covariates.

    A unit is therefore outside the funnel at `level` if it is outside its own limits. The quantiles
    of counts are interpolated between the increasing weights `weight_grid`.
    """
    family = population.family
    average_units = make_average_units(population, units.observed, units.unit_weight)
    shift = family.link(population.compute_typical_values(average_units))
    with np.errstate(invalid="ignore"):
        shift = np.nan_to_num(shift - family.link(population.compute_typical_values(units)))
    shifted = family.inverse_link(family.link(family.compute_smoothed_estimates(units)) + shift)
    if not family.is_discrete:
        return shifted
    limit_score = ndtri((1 + level) / 2)
    knots = np.union1d(_SCORE_KNOTS, [-limit_score, limit_score])
    cdf = partial(marginal_strict_cdf, population)
    quantiles = _solve_marginal_quantiles(population, cdf, weight_grid, ndtr(knots))
    mid_probabilities = cdf(units) + marginal_point_mass(population, units) / 2
    scores: Array = ndtri(np.clip(mid_probabilities, 0, 1))
    log_weights, log_grid = np.log(units.unit_weight), np.log(weight_grid)
    adjusted = np.zeros(len(units))
    for knot_indicator, knot_quantiles in zip(np.eye(len(knots)), quantiles, strict=True):
        knot_weight: Array = np.interp(scores, knots, knot_indicator)
        adjusted += knot_weight * np.interp(log_weights, log_grid, knot_quantiles)
    # Beyond the knots, keep an outlier's distance on the link scale.
    is_beyond = (np.abs(scores) > knots[-1]) & ((shifted > adjusted) == (scores > 0))
    return np.where(is_beyond, shifted, adjusted)


def _solve_marginal_quantiles(
    population: Population, cdf: _MarginalCdf, weight_grid: Array, probabilities: Array
) -> Array:
    """Return the quantiles (m, n) of a raw estimate at `probabilities` (m,) and `weight_grid` (n,).

    The mass of a count is spread uniformly over ±1/2, so that the curves are continuous.
    """
    # Imported here, since only the funnel plot needs this slow import.
    from scipy.optimize.elementwise import find_root

    family, nodes = population.family, population.representative_nodes
    unit_weight = np.tile(weight_grid, len(probabilities))
    probability = np.repeat(probabilities, len(weight_grid))
    units = make_average_units(population, 0 * unit_weight, unit_weight)
    means, prior_sample_size = population.compute_unit_priors(units, nodes)
    centre = population.compute_typical_values(units)
    variance = (
        family.variance_function(means) * (1 / unit_weight + 1 / prior_sample_size)
        + (means - centre) ** 2
    )
    # By Chebyshev's inequality, this radius contains the quantile.
    radius = np.sqrt(nodes.weight @ variance / np.minimum(probability, 1 - probability))
    low, high = centre - radius, centre + radius
    if family.is_discrete:
        low, high = np.maximum(np.floor(low * unit_weight), 0), np.ceil(high * unit_weight) + 1
        high = np.minimum(high, unit_weight + 1) if family.has_integer_weights else high

    # `find_root` passes only the unconverged elements of its arguments.
    def compute_residual(value: Array, indices: Array) -> Array:
        def bracketed_cdf(observed: Array) -> Array:
            clipped: Array = np.minimum(observed, high[indices])
            inside = cdf(make_average_units(population, clipped, unit_weight[indices]))
            return np.select([clipped <= low[indices], clipped >= high[indices]], [0, 1], inside)

        if not family.is_discrete:
            return np.asarray(bracketed_cdf(value) - probability[indices])
        count: Array = np.floor(value)
        left, right = bracketed_cdf(count), bracketed_cdf(count + 1)
        return np.asarray(left + (value - count) * (right - left) - probability[indices])

    root = find_root(
        compute_residual,
        (low, high),
        args=(np.arange(len(unit_weight)),),
        tolerances={"fatol": _PROBABILITY_TOLERANCE},
    ).x
    return np.asarray(
        np.clip((root - 0.5) / unit_weight if family.is_discrete else root, *family.support)
    ).reshape(len(probabilities), -1)
