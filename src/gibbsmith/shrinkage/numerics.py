"""Blocked iteration, interpolation and quadrature on uniform grids."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# Array elements per block: 480 kB of float64, to stay in the CPU cache (empirical).
_CACHE_BLOCK_ELEMENTS = 60_000
# Knot spacing of interpolation tables, in units of the argument (empirical).
_TABLE_STEP = 0.06
# Knots that determine the quintic polynomials of `refine_grid`.
_REFINEMENT_STENCIL_SIZE = 6
# Residual norm at which the Lanczos iteration stops: about the square root of machine epsilon.
_LANCZOS_BREAKDOWN_NORM = 1e-8
# Lower bound for divisors and arguments of logarithms, near the float64 underflow limit.
TINY = 1e-300
# Knots that determine a cubic polynomial.
CUBIC_STENCIL_SIZE = 4
# Subtracting this from 1 gives the largest float64 below 1.
PROBABILITY_EPSILON = 1e-16


def iterate_row_blocks(row_count: int, row_width: int = 1, min_rows: int = 64) -> Iterator[slice]:
    """Yield slices over `row_count` rows such that `row_width` values per row fit in the cache."""
    block_length = max(min_rows, _CACHE_BLOCK_ELEMENTS // max(row_width, 1))
    return (slice(start, start + block_length) for start in range(0, row_count, block_length))


def normalise_log_weights(log_weights: Array, axis: int | None = None) -> Array:
    """Return exp(`log_weights`), scaled to sum to 1 along `axis`."""
    weights: Array = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True))
    weights /= weights.sum(axis=axis, keepdims=True)
    return weights


def compute_mean_and_sd(values: Array, weights: Array) -> tuple[float, float]:
    """Return the mean and sd of `values` (n,) under normalised `weights` (n,)."""
    mean = float(weights @ values)
    return mean, float(np.sqrt(weights @ (values - mean) ** 2))


def compute_residual_norms(columns: Array) -> Array:
    """Return the norm of each column of `columns` (n, p), orthogonalised to the earlier ones."""
    return np.asarray(np.abs(np.diagonal(np.linalg.qr(columns, mode="r"))))


def compute_lagrange_stencil(
    position: Array, knot_count: int, order: int
) -> tuple[Array, list[Array]]:
    """Return the Lagrange interpolation stencil of each position on a uniform grid.

    Parameters
    ----------
    position
        Positions in units of the knot spacing, shape (n,).
    knot_count
        Number of knots in the grid.
    order
        Number of knots in a stencil.

    Returns
    -------
    first_knot
        Index of each stencil's first knot, shape (n,).
    weights
        `order` arrays of shape (n,), one per knot of the stencil.
    """
    first_knot = np.clip(position.astype(np.intp) - (order // 2 - 1), 0, knot_count - order)
    offsets = [position - first_knot - knot for knot in range(order)]
    weights = []
    for knot in range(order):
        other_knots = [other_knot for other_knot in range(order) if other_knot != knot]
        weight = np.full(
            position.shape, 1 / np.prod([float(knot - other_knot) for other_knot in other_knots])
        )
        for other_knot in other_knots:
            weight *= offsets[other_knot]
        weights.append(weight)
    return first_knot, weights


def refine_grid(values: Array, factor: int, axis: int) -> Array:
    """Interpolate smooth `values` along `axis` to a uniform grid `factor` times as fine."""
    knot_count = values.shape[axis]
    if knot_count == 1:
        return values
    position = np.arange((knot_count - 1) * factor + 1) / factor
    first_knot, weights = compute_lagrange_stencil(
        position, knot_count, min(knot_count, _REFINEMENT_STENCIL_SIZE)
    )
    rows = np.moveaxis(values, axis, -1)
    refined = sum(rows[..., first_knot + knot] * weight for knot, weight in enumerate(weights))
    return np.moveaxis(np.asarray(refined), -1, axis)


def evaluate_by_interpolation(function: Callable[..., Array], *arguments: Array) -> Array:
    """Evaluate an expensive smooth `function` by cubic interpolation in a lookup table.

    `arguments` are one or two arrays of shape (n,). The function is evaluated directly if the table
    would have more than n / 2 entries.
    """
    axes = [
        low + _TABLE_STEP * np.arange(int((high - low) / _TABLE_STEP) + CUBIC_STENCIL_SIZE)
        for low, high in ((values.min() - _TABLE_STEP, values.max()) for values in arguments)
    ]
    if np.prod([len(axis) for axis in axes]) > len(arguments[0]) / 2:
        return function(*arguments)
    table = function(*np.meshgrid(*axes, indexing="ij")).ravel()
    interpolated = np.empty(len(arguments[0]))
    for rows in iterate_row_blocks(len(interpolated), 8):
        (first_knot, weights), *second_stencil = (
            compute_lagrange_stencil(
                (values[rows] - axis[0]) / _TABLE_STEP, len(axis), CUBIC_STENCIL_SIZE
            )
            for values, axis in zip(arguments, axes, strict=True)
        )
        if second_stencil:
            (column, column_weights), width = second_stencil[0], len(axes[1])
            corner = first_knot * width + column
            row_values = [
                sum(
                    table[row * width + knot :][corner] * column_weights[knot]
                    for knot in range(CUBIC_STENCIL_SIZE)
                )
                for row in range(CUBIC_STENCIL_SIZE)
            ]
        else:
            row_values = [table[row:][first_knot] for row in range(CUBIC_STENCIL_SIZE)]
        interpolated[rows] = sum(
            row_value * weight for row_value, weight in zip(row_values, weights, strict=True)
        )
    return interpolated


def compute_gauss_rule(points: Array, weights: Array, order: int) -> tuple[Array, Array]:
    """Return the nodes and weights of a Gauss rule for a discrete distribution.

    The rule has at most `order` nodes and matches the first 2 `order` - 1 moments of `points` (n,)
    under the normalised `weights` (n,). See Golub and Welsch (1969), "Calculation of Gauss
    quadrature rules".
    """
    centre, sd = compute_mean_and_sd(points, weights)
    if len(points) <= order or sd == 0:
        return points, weights
    scaled = (points - centre) / sd
    basis = [np.sqrt(weights)]
    while len(basis) < order:  # Lanczos, orthogonalised twice for stability
        vector, previous_basis = scaled * basis[-1], np.array(basis)
        for _ in range(2):
            vector -= previous_basis.T @ (previous_basis @ vector)
        if (norm := np.linalg.norm(vector)) < _LANCZOS_BREAKDOWN_NORM:
            break
        basis.append(vector / norm)
    polynomials = np.array(basis)
    nodes, vectors = np.linalg.eigh((polynomials * scaled) @ polynomials.T)
    return np.clip(centre + sd * nodes, points.min(), points.max()), vectors[0] ** 2


def compute_skewed_gauss_rule(points: Array, weights: Array, order: int) -> tuple[Array, Array]:
    """Return `compute_gauss_rule` for logarithms `points` (n,) with a long upper tail.

    The rule is built for exp(-`points` / 4), which is bounded in that tail.
    """
    centre = weights @ points
    nodes, node_weights = compute_gauss_rule(np.exp((centre - points) / 4), weights, order)
    return centre - 4 * np.log(nodes[::-1]), node_weights[::-1]
