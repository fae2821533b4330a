"""Marginal likelihoods of the hyperparameters, reduced to as few terms as the data allow.

The hyperparameters are the log concentration (the log of 1/tau², of alpha + beta, or of the gamma
shape) and the coefficients of the mean on the link scale. Additive constants are dropped. Each
method evaluates many sets of hyperparameters at once.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import (
    CUBIC_STENCIL_SIZE,
    Array,
    compute_lagrange_stencil,
    iterate_row_blocks,
)
from gibbsmith.shrinkage.special_functions import (
    log_gamma_remainder,
    log_ratio,
    log_scaled_rising_factorial,
)

# Units from which exposures and large counts are binned (empirical).
_MIN_UNITS_TO_BIN = 20_000
# Knot spacing on the log scale, for cubic interpolation (empirical).
_BIN_WIDTH = 0.002
# Counts up to this value are never binned (empirical).
_MAX_UNBINNED_COUNT = 1000
# Bound on the linear predictor, which prevents overflow and underflow.
MAX_LINEAR_PREDICTOR = 150.0
# Total count above which rounding error is significant in the usual sum of terms (empirical).
LARGE_COUNT_THRESHOLD = 1e12
# Change in a linear predictor, per unit of a direction, that is attributed to rounding.
_MIN_DIRECTIONAL_SLOPE = 1e-9
# Step on the link scale for differences of second derivatives, which have six digits (empirical).
_DIFFERENCE_STEP = 0.05


class LikelihoodTerms(NamedTuple):
    """The rows of a likelihood sum: a design matrix (one row if shared) and data columns."""

    design_matrix: Array
    columns: tuple[Array, ...]

    def select_rows(self, rows: slice | Array) -> tuple[Array, list[Array]]:
        matrix = self.design_matrix if len(self.design_matrix) == 1 else self.design_matrix[rows]
        return matrix, [column[rows] for column in self.columns]


class MarginalLikelihood(ABC):
    """A sum of rows that depend on the mean, plus a term in the concentration alone."""

    is_quadratic = False
    terms: LikelihoodTerms

    @abstractmethod
    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        """Return each row's log likelihood term."""

    @abstractmethod
    def _differentiate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> tuple[Array, Array]:
        """Return each row's first and negated second derivative in the linear predictor."""

    def _evaluate_concentration_term(self, concentration: Array) -> Array:
        return np.zeros(len(concentration))

    @property
    def row_count(self) -> int:
        return len(self.terms.columns[0])

    def log_likelihood(self, log_concentration: Array, coefficients: Array) -> Array:
        """Return the values (S, Q) at `log_concentration` (S,) and `coefficients` (S, Q, p)."""
        concentration = np.exp(log_concentration)
        total = (
            np.zeros(coefficients.shape[:2])
            + self._evaluate_concentration_term(concentration)[:, None]
        )
        for rows in iterate_row_blocks(self.row_count, total.size):
            matrix, columns = self.terms.select_rows(rows)
            total += self._evaluate_terms(
                concentration[:, None, None], coefficients @ matrix.T, *columns
            ).sum(axis=2)
        return total

    def evaluate_with_derivatives(
        self, log_concentration: Array, coefficients: Array
    ) -> tuple[Array, Array, Array]:
        """Return the value (S,), gradient (S, p) and observed information (S, p, p).

        `log_concentration` has shape (S,) and `coefficients` has shape (S, p).
        """
        concentration = np.exp(log_concentration)[:, None]
        point_count, coefficient_count = coefficients.shape
        value = self._evaluate_concentration_term(concentration[:, 0])
        gradient, information = (
            np.zeros((point_count, coefficient_count)),
            np.zeros((point_count, coefficient_count, coefficient_count)),
        )
        for rows in iterate_row_blocks(self.row_count, point_count * coefficient_count):
            matrix, columns = self.terms.select_rows(rows)
            linear_predictor = coefficients @ matrix.T
            value += self._evaluate_terms(concentration, linear_predictor, *columns).sum(axis=1)
            gradient_terms, information_terms = self._differentiate_terms(
                concentration, linear_predictor, *columns
            )
            if len(matrix) == 1:
                gradient_terms, information_terms = (
                    gradient_terms.sum(axis=1, keepdims=True),
                    information_terms.sum(axis=1, keepdims=True),
                )
            gradient += gradient_terms @ matrix
            information += (information_terms[:, None, :] * matrix.T) @ matrix
        return value, gradient, information

    def log_likelihood_ratio(
        self, log_concentration: Array, coefficients: Array, direction: Array, offsets: Array
    ) -> Array:
        """Return the change (S, T) when `coefficients` (S, p) move along `direction` (p,).

        `offsets` (S, T) are the multiples of `direction`. Unaffected rows are not evaluated.
        """
        concentration, total = np.exp(log_concentration)[:, None, None], np.zeros(offsets.shape)
        slopes = self.terms.design_matrix @ direction
        affected_rows = np.flatnonzero(np.abs(slopes) > _MIN_DIRECTIONAL_SLOPE)
        for block in iterate_row_blocks(len(affected_rows), offsets.size):
            rows = affected_rows[block]
            matrix, columns = self.terms.select_rows(rows)
            origin = (coefficients @ matrix.T)[:, None]
            shifted = origin + offsets[..., None] * slopes[rows]
            total += self._evaluate_terms(concentration, shifted, *columns).sum(axis=2)
            total -= self._evaluate_terms(concentration, origin, *columns).sum(axis=2)
        return total

    def compute_third_derivatives(
        self, log_concentration: Array, coefficients: Array, rows: slice
    ) -> Array:
        """Return the third derivative (S, rows) of each of `rows` in its linear predictor."""
        matrix, columns = self.terms.select_rows(rows)
        concentration, predictor = np.exp(log_concentration)[:, None], coefficients @ matrix.T
        left, right = (
            self._differentiate_terms(concentration, predictor + step, *columns)[1]
            for step in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)
        )
        return np.asarray((left - right) / (2 * _DIFFERENCE_STEP))


def evaluate_saddle_point_form(shape: Array, count: Array, mean: Array, residual: Array) -> Array:
    """Return the negative binomial log density, up to a function of `count`.

    `residual` is count - mean, computed to full precision.
    """
    total, expected, positive_count = shape + count, shape + mean, np.maximum(count, 1)
    value = log_gamma_remainder(total) - log_gamma_remainder(shape)
    value = value + shape * log_ratio(expected, total, residual)
    return np.asarray(
        value + count * log_ratio(positive_count * expected, mean * total, -shape * residual)
    )


def sum_log_rising_factorials(concentration: Array, counts: Array, frequencies: Array) -> Array:
    """Return the sum over `counts` of the log scaled rising factorials of each concentration."""
    total = np.zeros(len(concentration))
    for rows in iterate_row_blocks(len(counts), len(concentration)):
        total += (
            log_scaled_rising_factorial(concentration[:, None], counts[rows]) @ frequencies[rows]
        )
    return total


def aggregate_by_exposure(units: Units) -> tuple[Units, Array]:
    """Return the total count and the number of units at each exposure, binned if many."""
    if len(units) < _MIN_UNITS_TO_BIN:
        exposures, exposure_indices = np.unique(units.unit_weight, return_inverse=True)
        counts = np.bincount(exposure_indices, units.observed)
        return Units.from_observations(counts, exposures), np.bincount(exposure_indices)
    ones = np.broadcast_to(1.0, len(units))
    exposures, (counts, frequencies) = _bin_on_log_grid(units.unit_weight, [units.observed, ones])
    return Units.from_observations(counts, exposures), frequencies


def count_distinct_values(counts: Array) -> tuple[Array, Array]:
    """Return the distinct `counts` and their frequencies, binning large ones if many."""
    values, frequencies = np.unique(counts, return_counts=True)
    is_large = values > _MAX_UNBINNED_COUNT
    if is_large.sum() < _MIN_UNITS_TO_BIN / 2:
        return values, frequencies
    knots, (knot_frequencies,) = _bin_on_log_grid(values[is_large], [frequencies[is_large]])
    return np.append(values[~is_large], knots), np.append(frequencies[~is_large], knot_frequencies)


def _bin_on_log_grid(values: Array, amounts: list[Array]) -> tuple[Array, list[Array]]:
    """Return knots on a log grid over `values`, and each of `amounts` distributed over them.

    Cubic interpolation weights preserve the weighted sums of smooth functions of `values`.
    """
    min_value = values.min()
    knot_count = int(np.log(values.max() / min_value) / _BIN_WIDTH) + CUBIC_STENCIL_SIZE
    binned = np.zeros((len(amounts), knot_count))
    for rows in iterate_row_blocks(len(values)):
        first_knot, weights = compute_lagrange_stencil(
            np.log(values[rows] / min_value) / _BIN_WIDTH, knot_count, CUBIC_STENCIL_SIZE
        )
        for total, amount in zip(binned, amounts, strict=True):
            for knot, weight in enumerate(weights):
                total += np.bincount(first_knot + knot, amount[rows] * weight, knot_count)
    used_knots = np.flatnonzero(binned[-1])
    return min_value * np.exp(used_knots * _BIN_WIDTH), [totals[used_knots] for totals in binned]
