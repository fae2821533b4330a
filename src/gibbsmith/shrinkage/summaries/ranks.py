"""Ranks of the units, from 1 for the highest, and their posterior intervals.

Given its true value, a unit's rank is 1 plus the number of other units above that value. This sum
of independent Bernoulli variables is approximated by a normal distribution.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.numerics import Array, iterate_row_blocks

# Units up to which intervals are integrated rather than simulated (empirical).
_MAX_UNITS_TO_INTEGRATE = 200
# Smallest integration grid (empirical).
_MIN_GRID_POINTS = 300
# Pairs of posterior draws in the simulation (empirical).
_DRAW_COUNT = 100_000
# Knots at which the simulated counts are tabulated (empirical).
_KNOT_COUNT = 2000
# Replaces draws that underflow, so that they exceed an interval limit that also underflows.
_MIN_DRAW_MAGNITUDE = 1e-200
# Integration grid points per unit (empirical).
_GRID_POINTS_PER_UNIT = 5
# Lower bound that keeps the sd of a rank positive.
_MIN_RANK_VARIANCE = 1e-12
# Units at each end of a large ranking that are all simulated (empirical).
_EXTREME_DRAW_COUNT = _DRAW_COUNT // 5
# Posterior quantiles of each unit that are candidate grid points: z-scores up to 3.
_GRID_LEVELS = tuple(ndtr(np.linspace(-3, 3, 25)))


def compute_ranks(values: Array) -> tuple[Array, Array]:
    """Return the ranks of `values` (n,), with ties at the minimum, and the descending order."""
    order = np.argsort(-values)
    sorted_values, rank = values[order], np.empty(len(values), dtype=np.int64)
    is_new = np.append(True, sorted_values[1:] != sorted_values[:-1])
    rank[order] = np.maximum.accumulate(np.where(is_new, np.arange(1, len(values) + 1), 0))
    return rank, order


def compute_rank_columns(
    family: ConjugateFamily, columns: dict[str, Array], level: float
) -> dict[str, Array]:
    """Return each unit's rank by posterior mean, and an interval for its true rank.

    Parameters
    ----------
    family
        The family whose conjugate distribution approximates each posterior.
    columns
        The summaries `mean`, `sd`, `lower` and `upper`, each of shape (units,).
    level
        The probability of the intervals.
    """
    mean, sd, unit_count = columns["mean"], columns["sd"], len(columns["mean"])
    rank, order = compute_ranks(mean)
    # All units are exact, so only ties make a rank uncertain.
    if not sd.any():
        rank_lower, rank_upper = rank, np.searchsorted(-mean[order], -mean, side="right")
    elif unit_count <= _MAX_UNITS_TO_INTEGRATE:
        rank_lower, rank_upper = _integrate_rank_intervals(family, mean, sd, (1 - level) / 2)
    else:
        rank_lower, rank_upper = _simulate_rank_intervals(family, columns, order, (1 - level) / 2)
    return {
        "rank": rank,
        "rank_lower": np.clip(rank_lower, 1, rank),
        "rank_upper": np.clip(rank_upper, rank, unit_count),
    }


def _integrate_rank_intervals(
    family: ConjugateFamily, mean: Array, sd: Array, tail_probability: float
) -> list[Array]:
    """Return rank limits by integrating over a grid of each unit's true value."""
    candidates = np.concatenate(family.compute_quantiles(_GRID_LEVELS, mean, sd**2))
    candidates = np.unique(candidates)
    edges = candidates[
        np.linspace(
            0, len(candidates) - 1, max(_MIN_GRID_POINTS, _GRID_POINTS_PER_UNIT * len(mean))
        ).astype(int)
    ]
    cdf = family.cdf(np.unique(edges), *family.match_moments(mean[:, None], sd[:, None] ** 2))
    cdf = np.pad(cdf, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))
    mass, exceedance = np.diff(cdf), 1 - (cdf[:, 1:] + cdf[:, :-1]) / 2
    count_mean = exceedance.sum(axis=0) - exceedance
    bernoulli_variance = exceedance * (1 - exceedance)
    count_sd = np.sqrt(
        np.maximum(bernoulli_variance.sum(axis=0) - bernoulli_variance, _MIN_RANK_VARIANCE)
    )
    limits = []
    for probability in (tail_probability, 1 - tail_probability):
        low, high = np.ones(len(mean), dtype=int), np.full(len(mean), len(mean))
        while (low < high).any():
            middle = (low + high) // 2
            is_reached = (mass * ndtr((middle[:, None] - 0.5 - count_mean) / count_sd)).sum(
                1
            ) >= probability
            next_low: Array = np.minimum(middle + 1, high)
            low, high = np.where(is_reached, low, next_low), np.where(is_reached, middle, high)
        limits.append(low)
    return limits


def _simulate_rank_intervals(
    family: ConjugateFamily, columns: dict[str, Array], order: Array, tail_probability: float
) -> list[Array]:
    """Return rank limits from the number of units above each limit of a unit's interval.

    The limits are widened by the variance of that number. Both are estimated from pairs of draws
    with a fixed seed. In a large table, all extreme units are drawn, and a weighted systematic
    sample represents the others.
    """
    unit_count = len(order)
    if unit_count <= _DRAW_COUNT:
        simulated_indices = np.tile(order, _DRAW_COUNT // unit_count)
        weight = np.full(len(simulated_indices), unit_count / len(simulated_indices))
    else:
        extreme_count = _EXTREME_DRAW_COUNT
        interior_indices = np.linspace(
            extreme_count, unit_count - extreme_count - 1, _DRAW_COUNT - 2 * extreme_count
        ).astype(int)
        simulated_indices = np.concatenate(
            [order[:extreme_count], order[interior_indices], order[-extreme_count:]]
        )
        weight = np.ones(_DRAW_COUNT)
        weight[extreme_count:-extreme_count] = (unit_count - 2 * extreme_count) / len(
            interior_indices
        )
    mean, variance = columns["mean"][simulated_indices], columns["sd"][simulated_indices] ** 2
    rng = np.random.default_rng(0)
    pair = np.sort([family.draw_true_values(rng, mean, variance) for _ in range(2)], axis=0)
    pair[np.abs(pair) < _MIN_DRAW_MAGNITUDE] = _MIN_DRAW_MAGNITUDE
    pooled = np.sort(pair, axis=None)
    # Chebyshev spacing is densest in the tails.
    spacing = (1 - np.cos(np.linspace(0, np.pi, _KNOT_COUNT))) / 2
    knots = np.union1d(pooled[(spacing * (len(pooled) - 1)).astype(int)], [0.0])
    both_above, either_above = (
        unit_count
        - np.cumsum(np.bincount(np.searchsorted(knots, draws), weight, len(knots) + 1))[:-1]
        for draws in pair
    )
    # A pair straddles a value with probability 2 p (1 - p), which estimates the variance. The real
    # part holds the mean count and the imaginary part its variance, to interpolate both at once.
    count_moments = (both_above + either_above) / 2 + 1j * np.maximum(
        either_above - both_above, 0
    ) / 2
    z_squared, limits = ndtri(tail_probability) ** 2, np.empty((2, unit_count), dtype=np.int64)
    for rows in iterate_row_blocks(unit_count, 4):
        at_upper_limit, at_lower_limit = (
            _interpolate_in_sorted_order(columns[limit_name][rows], knots, count_moments)
            for limit_name in ("upper", "lower")
        )
        rank_lower, rank_upper = (
            1 + at_upper_limit.real - tail_probability,
            at_lower_limit.real + tail_probability,
        )
        middle, half_width = (rank_lower + rank_upper) / 2, (rank_upper - rank_lower) / 2
        limits[0, rows] = np.rint(middle - np.sqrt(half_width**2 + z_squared * at_upper_limit.imag))
        limits[1, rows] = np.rint(middle + np.sqrt(half_width**2 + z_squared * at_lower_limit.imag))
    return list(limits)


def _interpolate_in_sorted_order(values: Array, knots: Array, knot_values: Array) -> Array:
    """Return `np.interp(values, ...)`, after a radix sort that makes its searches fast."""
    fraction = (np.clip(values, knots[0], knots[-1]) - knots[0]) / (np.ptp(knots) or 1.0)
    order = np.argsort((fraction * np.iinfo(np.uint16).max).astype(np.uint16), kind="stable")
    interpolated = np.empty(len(values), knot_values.dtype)
    sorted_values: Array = values[order]
    sorted_results: Array = np.interp(sorted_values, knots, knot_values)
    interpolated[order] = sorted_results
    return interpolated
