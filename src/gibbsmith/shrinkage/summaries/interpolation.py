"""Interpolation of the unit summaries of a large table from exact summaries of a few units.

A run is a sequence of units with the same count, whose posteriors vary smoothly with the weight, or
with the same standard error, whose posteriors vary smoothly with the estimate. An interval of a run
is bisected until the exact summary at its midpoint is close to the linear interpolant. The
quadratic through those three points then gives the rest, to about 0.001 posterior sd.
"""

from collections.abc import Callable

import numpy as np

from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import (
    CUBIC_STENCIL_SIZE,
    Array,
    compute_lagrange_stencil,
    iterate_row_blocks,
)

# Units from which summaries are interpolated (empirical).
_MIN_UNITS_TO_INTERPOLATE = 20_000
# Mean units per run from which interpolating mixture posteriors saves time (empirical).
_MIN_MEAN_RUN_LENGTH = 20
# Knot spacing of the grid of log weights (empirical).
_LOG_WEIGHT_STEP = 0.1
# Range of estimates, in standard errors, above which positions lose precision (empirical).
_MAX_RUN_RANGE = 1e7
# Largest deviation from the linear interpolant, in posterior sds or probability (empirical).
_CURVATURE_TOLERANCE = 1e-3
# Bisections before an interval may be accepted (empirical).
_MIN_BISECTIONS = 2
# Runs must be this many times as long for single-component posteriors (empirical).
_SINGLE_COMPONENT_RUN_FACTOR = 20
# Gap between consecutive runs, as a fraction of the range of positions.
_RUN_GAP = 1e-3
# Largest offset of the middle unit from an interval's centre, as a fraction of it (empirical).
_MAX_MIDPOINT_OFFSET = 0.3
# Leading summaries that are on the scale of the true value: mean, sd, lower and upper.
_SCALED_COLUMN_COUNT = 4
# Change in a normal score per unit of probability at the median: √(2π).
_SCORE_ERROR_SCALE = 2.5

type _SummaryFunction = Callable[[Units], Array]


def interpolate_summaries(
    units: Units, compute_exact: _SummaryFunction, is_continuous: bool, component_count: int
) -> Array:
    """Return an approximation to `compute_exact(units)`, of shape (summaries, units).

    Parameters
    ----------
    units
        Units sorted by observation and weight.
    compute_exact
        Returns exact summaries. The second is the posterior sd, the first four are on its scale,
        the fifth is the shrinkage, and the rest are normal scores of probabilities.
    is_continuous
        Whether the observations are estimates rather than counts.
    component_count
        Number of components in each unit's posterior.
    """
    if units.covariates.size:
        return compute_exact(units)
    is_mixture = component_count > 1
    if len(units) >= _MIN_UNITS_TO_INTERPOLATE and not (
        is_continuous and _is_range_too_large(units)
    ):
        if is_continuous and units.unit_weight.min() == units.unit_weight.max():
            return _interpolate_within_runs(
                units, np.zeros(len(units) - 1, bool), units.observed, compute_exact
            )
        if is_continuous and is_mixture:
            return _interpolate_across_weights(units, compute_exact)
        is_new_value = units.observed[1:] != units.observed[:-1]
        min_run_length = _MIN_MEAN_RUN_LENGTH * (1 if is_mixture else _SINGLE_COMPONENT_RUN_FACTOR)
        if not is_continuous and np.count_nonzero(is_new_value) * min_run_length < len(units):
            has_data = units.unit_weight > 0
            position = np.log(np.where(has_data, units.unit_weight, 1.0))
            return _interpolate_within_runs(
                units, is_new_value | np.diff(has_data), position, compute_exact
            )
    is_run_start = units.compute_run_start_mask()
    return (
        compute_exact(units)
        if is_run_start.all()
        else compute_exact(units[is_run_start])[:, np.cumsum(is_run_start) - 1]
    )


def is_sorting_required(units: Units, is_continuous: bool, component_count: int) -> bool:
    """Return whether `interpolate_summaries` needs the sorted `units`.

    Sorting is needed if interpolation saves work, or if identical units must get identical
    summaries.
    """
    if len(units) < _MIN_UNITS_TO_INTERPOLATE:
        return True
    if units.covariates.size:
        return False
    is_cheap = (
        is_continuous and component_count == 1 and units.unit_weight.min() < units.unit_weight.max()
    )
    return not (is_cheap and units.compute_run_start_mask().all())


def _is_range_too_large(units: Units) -> bool:
    precision = np.max(units.unit_weight, where=np.isfinite(units.unit_weight), initial=0)
    return not 0 < np.ptp(units.observed) * np.sqrt(precision) < _MAX_RUN_RANGE


def _interpolate_across_weights(units: Units, compute_exact: _SummaryFunction) -> Array:
    """Form runs by evaluating each estimate at the four nearest weight knots, and interpolate."""
    is_exact = np.isinf(units.unit_weight)
    inexact = units[~is_exact]
    min_weight = inexact.unit_weight.min()
    position = np.log(inexact.unit_weight / min_weight) / _LOG_WEIGHT_STEP
    first_knot, weights = compute_lagrange_stencil(
        position, int(position.max()) + CUBIC_STENCIL_SIZE, CUBIC_STENCIL_SIZE
    )
    order = np.argsort(first_knot.astype(np.uint16), kind="stable")
    first_knot, observed = first_knot[order], inexact.observed[order]
    exact_summaries = compute_exact(units[is_exact])
    total = np.zeros((len(exact_summaries), len(inexact)))
    for knot, weight in enumerate(weights):
        knot_units = Units.from_observations(
            observed, min_weight * np.exp(_LOG_WEIGHT_STEP * (first_knot + knot))
        )
        contribution = _interpolate_within_runs(
            knot_units, np.diff(first_knot) > 0, observed, compute_exact
        )
        contribution *= weight[order]
        total += contribution
        del contribution
    table = np.empty((len(total), len(units)))
    table[:, is_exact], table[:, np.flatnonzero(~is_exact)[order]] = exact_summaries, total
    return table


def _interpolate_within_runs(
    units: Units, is_run_boundary: Array, position: Array, compute_exact: _SummaryFunction
) -> Array:
    starts = np.append(0, np.flatnonzero(is_run_boundary) + 1)
    left, right = starts, np.append(starts[1:], len(units)) - 1
    left_values, right_values = compute_exact(units[left]), compute_exact(units[right])
    # Concatenate the runs on one increasing coordinate, to search for midpoints.
    steps = np.diff(position) / (np.ptp(position) or 1.0)
    coordinate = np.append(0, np.cumsum(np.where(is_run_boundary, _RUN_GAP, steps)))
    zeros = np.zeros_like(right_values)
    last = np.searchsorted(coordinate, coordinate[right])
    pieces = [(last, right_values, zeros, zeros)]
    bisection_count = 0
    while True:
        # Identical units have the same summary and are represented by the first of them.
        right = np.searchsorted(coordinate, coordinate[right])
        next_distinct = np.searchsorted(coordinate, coordinate[left], side="right")
        is_adjacent = next_distinct == right
        zero_coefficients = np.zeros_like(left_values[:, is_adjacent])
        pieces.append(
            (left[is_adjacent], left_values[:, is_adjacent], zero_coefficients, zero_coefficients)
        )
        has_interior = next_distinct < right
        if not has_interior.any():
            break
        left, right, next_distinct = (
            left[has_interior],
            right[has_interior],
            next_distinct[has_interior],
        )
        left_values, right_values = left_values[:, has_interior], right_values[:, has_interior]
        halfway = np.searchsorted(coordinate, (coordinate[left] + coordinate[right]) / 2)
        middle = np.searchsorted(coordinate, coordinate[np.clip(halfway, next_distinct, right - 1)])
        middle_values = compute_exact(units[middle])
        middle_offset, interval_width = (
            coordinate[middle] - coordinate[left],
            coordinate[right] - coordinate[left],
        )
        slope = (right_values - left_values) / interval_width
        curvature = (middle_values - left_values - slope * middle_offset) / (
            middle_offset * (middle_offset - interval_width)
        )
        error_scale = _SCORE_ERROR_SCALE + np.abs(middle_values)
        error_scale[:_SCALED_COLUMN_COUNT], error_scale[_SCALED_COLUMN_COUNT] = middle_values[1], 1
        is_accepted = (
            np.abs(curvature) * interval_width**2 / 4 <= _CURVATURE_TOLERANCE * error_scale
        ).all(axis=0)
        is_accepted &= (bisection_count >= _MIN_BISECTIONS) & (
            np.abs(middle_offset / interval_width - 0.5) < _MAX_MIDPOINT_OFFSET
        )
        pieces.append(
            (
                left[is_accepted],
                left_values[:, is_accepted],
                (slope - curvature * interval_width)[:, is_accepted],
                curvature[:, is_accepted],
            )
        )
        is_pending, bisection_count = ~is_accepted, bisection_count + 1
        left, right = (
            np.append(left[is_pending], middle[is_pending]),
            np.append(middle[is_pending], right[is_pending]),
        )
        left_values = np.hstack([left_values[:, is_pending], middle_values[:, is_pending]])
        right_values = np.hstack([middle_values[:, is_pending], right_values[:, is_pending]])
    return _evaluate_piecewise_quadratic(
        coordinate, *(np.concatenate(field, axis=-1) for field in zip(*pieces, strict=True))
    )


def _evaluate_piecewise_quadratic(
    coordinate: Array, starts: Array, intercept: Array, slope: Array, curvature: Array
) -> Array:
    """Evaluate at each unit the last quadratic that starts at or before it."""
    order = np.argsort(starts)
    piece_indices = np.repeat(order, np.diff(starts[order], append=len(coordinate)))
    table = np.empty((len(intercept), len(coordinate)))
    for rows in iterate_row_blocks(len(coordinate), len(intercept)):
        block_pieces = piece_indices[rows]
        offset = coordinate[rows] - coordinate[starts[block_pieces]]
        table[:, rows] = intercept.take(block_pieces, 1) + offset * (
            slope.take(block_pieces, 1) + offset * curvature.take(block_pieces, 1)
        )
    return table
