"""The marginal distribution of the units' data under a fitted population."""

from dataclasses import replace

import numpy as np

from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import Array, iterate_row_blocks

# Count at which the sum of an unbounded tail ends, beyond the largest valid count.
_MAX_SUMMED_COUNT = 9e15
# Counts evaluated from each end of a tail, for a relative error of about 1e-3 (empirical).
_TAIL_POINT_COUNT = 500


def marginal_strict_cdf(population: Population, units: Units) -> Array:
    """Return P(Y < observed) under `population` for each of `units`, shape (units,)."""
    nodes, cdf = population.representative_nodes, np.empty(len(units))
    for rows in iterate_row_blocks(len(units), len(nodes.weight)):
        priors = population.compute_unit_priors(units[rows], nodes)
        cdf[rows] = nodes.weight @ population.family.marginal_strict_cdf(units[rows], *priors)
    return cdf


def marginal_point_mass(population: Population, units: Units) -> Array:
    """Return P(Y = observed) under `population` for each of `units`, shape (units,)."""
    weights, mass = population.representative_nodes.weight, np.zeros(len(units))
    if population.family.is_discrete:
        for rows in iterate_row_blocks(len(units), len(weights)):
            log_mass: Array = np.minimum(log_marginal_density(population, units[rows]), 0)
            mass[rows] = weights @ np.exp(log_mass)
    return mass


def compute_tail_probabilities(population: Population, units: Units) -> Array:
    """Return the two-sided tail probability (units,) of `units`, to an absolute error."""
    strict_cdf = marginal_strict_cdf(population, units)
    return combine_tails(strict_cdf, marginal_point_mass(population, units))


def combine_tails(strict_cdf: Array, point_mass: Array) -> Array:
    """Return twice the smaller tail, given P(Y < y) and P(Y = y), each of shape (units,)."""
    smaller_tail: Array = np.minimum(strict_cdf + point_mass, 1 - strict_cdf)
    return np.asarray(np.clip(2 * smaller_tail, 0, 1))


def compute_extreme_tail_probability(population: Population, unit: Units, is_upper: bool) -> float:
    """Return twice the upper or lower tail of one outlying `unit`, to a relative error."""
    family, nodes = population.family, population.representative_nodes
    if not family.is_discrete:
        mean, prior_sample_size = population.compute_unit_priors(unit, nodes)
        variance = family.compute_marginal_variance(unit, mean, prior_sample_size)
        parameters = family.match_moments(mean, variance)
        tails = family.tail_probability(unit.observed[0], *parameters, np.array(is_upper))
        return 2 * float(nodes.weight @ tails[:, 0])
    # Sum the mass outward by the trapezoid rule, on counts that thin out towards the middle.
    max_count = unit.unit_weight[0] if family.has_integer_weights else _MAX_SUMMED_COUNT
    length = max_count - unit.observed[0] if is_upper else unit.observed[0]
    offsets: Array = np.rint(np.geomspace(1, length + 1, _TAIL_POINT_COUNT)) - 1
    offsets = np.union1d(offsets, length - offsets)
    counts = unit.observed[0] + (offsets if is_upper else -offsets)
    units = replace(unit[np.zeros(len(counts), int)], observed=counts)
    mass = marginal_point_mass(population, units)
    return 2 * float(np.trapezoid(mass, offsets) + (mass[0] + mass[-1]) / 2)


def log_marginal_density(population: Population, units: Units) -> Array:
    """Return the log density of `units` under each component of `population`.

    The result has shape (components, units).
    """
    return population.family.log_marginal_density(
        units, *population.compute_unit_priors(units, population.representative_nodes)
    )
