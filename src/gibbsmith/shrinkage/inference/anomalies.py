"""Detection of units that would dominate a conjugate fit: outliers and tied exact estimates."""

import numpy as np

from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import TINY, Array

# Ratio of a normal distribution's sd to its median absolute deviation.
_SD_PER_MAD = 1.4826
# Reweighting steps of the robust regression (empirical).
_REWEIGHTING_ITERATIONS = 30
# Huber's constant, in sds, for 95% efficiency at the normal distribution.
_HUBER_THRESHOLD = 1.345
# Change in the fitted values, in sds, at which the robust regression has converged (empirical).
_REWEIGHTING_TOLERANCE = 0.01
# Ratio of consecutive sorted weights above which the larger ones are nearly exact (empirical).
_MIN_WEIGHT_GAP = 1e4
# Most distinct values at which exact estimates can accumulate, such as 0 and 1 (empirical).
_MAX_POINT_MASS_COUNT = 3
# Largest ratio of a value's frequency to the highest frequency beyond those values that rounding
# explains (empirical).
_MAX_FREQUENCY_RATIO = 3
# Residual, relative to the largest estimate, that is attributed to rounding.
_ROUNDING_TOLERANCE = 1e-13


def find_outliers(family: ConjugateFamily, units: Units, design: RegressionDesign) -> Array:
    """Return a mask (n,) of the `units` far from a robust regression on `design`.

    The regression is Huber's M-estimate on the link scale, by iteratively reweighted least squares.
    """
    smoothed = family.compute_smoothed_estimates(units)
    response, matrix = family.link(smoothed), design.build_matrix(units)
    sampling_variance = 1 / (units.unit_weight * family.variance_function(smoothed))
    residual = response - np.median(response)
    for _ in range(_REWEIGHTING_ITERATIONS):
        spread = _SD_PER_MAD * float(np.median(np.abs(residual))) or float(residual.std())
        sd: Array = np.sqrt(sampling_variance + spread**2) + TINY
        distance: Array = np.maximum(np.abs(residual) / sd, _HUBER_THRESHOLD)
        weighted_matrix = matrix.T * ((sd.min() / sd) ** 2 / distance)
        coefficients = np.linalg.lstsq(weighted_matrix @ matrix, weighted_matrix @ response)[0]
        previous_residual, residual = residual, response - matrix @ coefficients
        if (np.abs(residual - previous_residual) < _REWEIGHTING_TOLERANCE * sd).all():
            break
    # The largest of n standard normal variables is about √(2 log n).
    return np.asarray(np.abs(residual) > (np.sqrt(2 * np.log(len(units))) + 1) * sd)


def find_redundant_exact_units(
    units: Units, design: RegressionDesign, hyperprior: Hyperprior
) -> Array:
    """Return the indices of exact normal `units` whose estimates the other exact ones determine.

    If a population with tau2 = 0 fits all exact units, each unit beyond the rank of their design
    multiplies the likelihood by 1 / tau, so it is unbounded at 0. Such ties have probability 0
    under every other population. They come from rounding or a boundary, as with a Wald proportion
    of 0, and say nothing about tau2. A standard error that is negligible beside the others, such as
    the rounding error of a 0, counts as exact. If some exact units differ from the tied ones, the
    likelihood is bounded but the ties still dominate it, so they are redundant too.
    """
    weight, no_indices = units.unit_weight, np.zeros(0, int)
    if hyperprior.fixed_log_concentration is not None:
        return no_indices
    if weight.max() < _MIN_WEIGHT_GAP * weight.min():
        return no_indices
    sorted_weights = np.append(0, np.sort(weight))
    is_above_gap = sorted_weights[1:] > _MIN_WEIGHT_GAP * sorted_weights[:-1]
    is_above_gap[0] = np.isinf(sorted_weights[1])
    is_redundant = np.zeros(len(units), bool)
    for min_weight in sorted_weights[1:][is_above_gap]:
        indices = np.flatnonzero((weight >= min_weight) & ~is_redundant)
        exact = units[indices]
        matrix = np.broadcast_to(design.build_matrix(exact), (len(exact), design.coefficient_count))
        residual = exact.observed - matrix @ np.nan_to_num(hyperprior.coefficients)
        free_matrix = matrix[:, hyperprior.free_mask]
        residual = residual - free_matrix @ np.linalg.lstsq(free_matrix, residual)[0]
        if np.abs(residual).max() <= _ROUNDING_TOLERANCE * np.abs(exact.observed).max():
            is_redundant[np.delete(indices, _select_independent_rows(free_matrix))] = True
            break
        is_redundant[indices] = _find_excess_ties(exact.observed, matrix)
    return np.flatnonzero(is_redundant)


def _find_excess_ties(values: Array, matrix: Array) -> Array:
    """Return a mask (n,) of the repeats in `values` beyond those that rounding explains.

    Rounding gives many values similar frequencies, whereas a boundary is a point mass. The
    unmasked rows of the design `matrix` (n, p) keep its rank.
    """
    distinct_values, frequencies = np.unique(values, return_counts=True)
    other_frequencies = np.sort(frequencies)[:-_MAX_POINT_MASS_COUNT]
    max_frequency = _MAX_FREQUENCY_RATIO * int(other_frequencies.max(initial=0))
    is_excess = np.zeros(len(values), bool)
    for value in distinct_values[frequencies > max(max_frequency, 1)]:
        rows = np.flatnonzero(values == value)
        rows = rows[np.lexsort(matrix[rows].T)]
        is_excess[rows] = True
        is_excess[rows[np.linspace(0, len(rows) - 1, max_frequency, dtype=int)]] = False
        is_excess[rows[_select_independent_rows(matrix[rows])]] = False
    return is_excess


def _select_independent_rows(matrix: Array) -> Array:
    """Return the indices of a row basis of `matrix`, whose values do not depend on row order."""
    # Imported here, since only a table with exact units needs this slow import.
    from scipy.linalg import qr

    if not (rank := np.linalg.matrix_rank(matrix)):
        return np.zeros(0, int)
    distinct_rows, indices = np.unique(matrix, axis=0, return_index=True)
    return np.asarray(indices[qr(distinct_rows.T, mode="r", pivoting=True)[1][:rank]])
