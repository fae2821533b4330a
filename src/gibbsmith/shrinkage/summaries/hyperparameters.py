"""Point estimates and posterior quantiles of the named hyperparameters."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gibbsmith.shrinkage.inference.quadrature import NestedQuadrature
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.population import PriorNodes
from gibbsmith.shrinkage.model.units import RegressionDesign
from gibbsmith.shrinkage.numerics import TINY, Array, normalise_log_weights, refine_grid

# Standard normal scores at which a conditional posterior is tabulated.
_Z_SCORE_GRID = np.linspace(-6, 6, 49)
# Refinement factors of the grid axis along which a quantity varies most (empirical).
_CONCENTRATION_REFINEMENT, _CONTRAST_REFINEMENT = 20, 12

QUANTILE_SUFFIXES = ("median", "lower", "upper")
# Log densities are clipped this far below their maximum, to keep interpolation finite.
MAX_LOG_DENSITY_DROP = 300
# Grid cells with less mass, relative to the mode, are dropped (empirical).
_MIN_CELL_MASS = 1e-9
# Lower bound on a cell's width relative to the mean, which keeps densities finite (empirical).
_MIN_RELATIVE_CELL_WIDTH = 1e-4


class JointPosteriorGrid(NamedTuple):
    """The joint posterior of the log concentration and a linear contrast, as (S, Q) arrays."""

    log_concentration: Array
    contrast_values: Array
    log_density: Array

    @classmethod
    def from_quadrature(cls, quadrature: NestedQuadrature, contrast: Array) -> JointPosteriorGrid:
        """Return the grid for the linear function `contrast` (p,) of the coefficients."""
        values = quadrature.coefficients @ contrast
        if quadrature.step:
            log_conditional = np.log(np.maximum(quadrature.weights, TINY))
        else:
            # Approximate each conditional by three moments; its skewness is 0 for normal data.
            mean = (quadrature.weights * values).sum(axis=1, keepdims=True)
            sd = np.sqrt((quadrature.weights * (values - mean) ** 2).sum(axis=1, keepdims=True))
            scores = (values - mean) / np.where(sd > 0, sd, 1)
            skew = np.clip((quadrature.weights * scores**3).sum(axis=1, keepdims=True), -1, 1)
            values = mean + sd * (_Z_SCORE_GRID + skew * (_Z_SCORE_GRID**2 - 1) / 6)
            log_conditional = -(_Z_SCORE_GRID**2) / 2
        log_density = quadrature.log_mass[:, None] + log_conditional
        log_concentration = np.broadcast_to(
            quadrature.modes.log_concentration[:, None], values.shape
        )
        return cls(
            log_concentration,
            values,
            np.maximum(log_density - log_density.max(), -MAX_LOG_DENSITY_DROP),
        )

    def compute_quantiles(self, values: Array, levels: Array) -> Array:
        """Return the quantiles at `levels` of a smooth function with `values` (S, Q)."""
        if values.min() == values.max():
            return np.full(len(levels), values.flat[0])
        weights = normalise_log_weights(self.log_density)
        variation = [
            np.sum(weights * np.abs(np.gradient(values, axis=axis))) if length > 1 else 0
            for axis, length in enumerate(values.shape)
        ]
        axis = int(np.argmax(variation))
        factors = (_CONCENTRATION_REFINEMENT, 2) if axis == 0 else (2, _CONTRAST_REFINEMENT)
        log_density = self.log_density
        for refined_axis, factor in enumerate(factors):
            # Interpolation can overshoot next to a steep drop, where the density is negligible.
            upper_bound = np.repeat(
                _compute_adjacent_maximum(log_density, refined_axis), factor, axis=refined_axis
            )
            values, log_density = (
                refine_grid(values, factor, refined_axis),
                refine_grid(log_density, factor, refined_axis),
            )
            log_density = np.minimum(
                log_density, upper_bound.take(range(values.shape[refined_axis]), refined_axis) + 1
            )
        values, density = np.moveaxis(values, axis, 0), np.exp(np.moveaxis(log_density, axis, 0))
        # Mass is uniform within each cell, so the CDF is piecewise linear.
        mass = np.sqrt(density[1:] * density[:-1])
        is_kept = mass > _MIN_CELL_MASS
        low = np.minimum(values[1:], values[:-1])[is_kept]
        origin, mass = np.median(low), mass[is_kept]
        width = np.abs(np.diff(values, axis=0))[is_kept]
        width = np.maximum(width, _MIN_RELATIVE_CELL_WIDTH * np.average(width, weights=mass))
        endpoints = np.concatenate([low - origin, low - origin + width])
        order = np.argsort(endpoints)
        slope = np.cumsum(np.concatenate([mass / width, -mass / width])[order])
        cdf = np.append(0, np.cumsum(np.maximum(slope[:-1], 0) * np.diff(endpoints[order])))
        return np.asarray(origin + np.interp(levels * mass.sum(), cdf, endpoints[order]))


def _compute_adjacent_maximum(values: Array, axis: int) -> Array:
    next_indices = np.minimum(np.arange(values.shape[axis]) + 1, values.shape[axis] - 1)
    next_values: Array = values.take(next_indices, axis)
    maximum: Array = np.maximum(values, next_values)
    return maximum


def _iterate_unconstrained_values(
    family: ConjugateFamily, log_concentration: Array, intercept: Array
) -> Iterator[tuple[str, Array, Callable[[Array], Array]]]:
    """Yield each hyperparameter's name, unconstrained values and inverse transform."""
    yield "mean", intercept, family.inverse_link
    with np.errstate(invalid="ignore"):
        log_hyperparameters = family.compute_log_hyperparameters(log_concentration, intercept)
    for name, log_values in log_hyperparameters.items():
        # Zero variance at a mean of 0 makes alpha infinity times 0; report it as 0.
        yield name, np.where(np.isnan(log_values), -np.inf, log_values), np.exp


def compute_hyperparameters(
    family: ConjugateFamily, design: RegressionDesign, nodes: PriorNodes
) -> dict[str, Array]:
    """Return each hyperparameter at the P `nodes`, as arrays (P,) keyed by name.

    If `design` has covariates, `mean` is the population mean at their average.
    """
    hyperparameters = {}
    if design.covariate_names:
        with np.errstate(invalid="ignore"):
            for name, contrast in design.compute_contrasts().items():
                hyperparameters[name] = (
                    nodes.coefficients[:, contrast != 0] @ contrast[contrast != 0]
                )
    for name, values, inverse_transform in _iterate_unconstrained_values(
        family, nodes.log_concentration, nodes.coefficients[:, 0]
    ):
        hyperparameters[name] = inverse_transform(values)
    return hyperparameters


def compute_interval_probabilities(level: float) -> Array:
    """Return the probabilities of the median and the equal-tailed limits at `level`."""
    return np.array([0.5, (1 - level) / 2, (1 + level) / 2])


def compute_mean_quantiles(
    family: ConjugateFamily, design: RegressionDesign, quadrature: NestedQuadrature, levels: Array
) -> Array:
    """Return the posterior quantiles of the population mean at `levels`, from `quadrature`."""
    joint_grid = JointPosteriorGrid.from_quadrature(quadrature, np.eye(design.coefficient_count)[0])
    return family.inverse_link(joint_grid.compute_quantiles(joint_grid.contrast_values, levels))


def compute_posterior_intervals(
    family: ConjugateFamily, design: RegressionDesign, quadrature: NestedQuadrature, level: float
) -> dict[str, Array]:
    """Return each hyperparameter's posterior median and lower and upper limits at `level`."""
    levels = compute_interval_probabilities(level)
    intervals = {}
    if design.covariate_names:
        for name, contrast in design.compute_contrasts().items():
            joint_grid = JointPosteriorGrid.from_quadrature(quadrature, contrast)
            intervals[name] = joint_grid.compute_quantiles(joint_grid.contrast_values, levels)
    joint_grid = JointPosteriorGrid.from_quadrature(quadrature, np.eye(design.coefficient_count)[0])
    for name, values, inverse_transform in _iterate_unconstrained_values(
        family, joint_grid.log_concentration, joint_grid.contrast_values
    ):
        intervals[name] = inverse_transform(joint_grid.compute_quantiles(values, levels))
    return intervals


def flatten_intervals(limits: dict[str, Array]) -> dict[str, float]:
    """Return `limits` as scalars: `name` and `name_median`, `name_lower` and `name_upper`."""
    flattened = {}
    for name, values in limits.items():
        flattened[name] = float(values[0])
        flattened |= {
            f"{name}_{suffix}": float(value)
            for suffix, value in zip(QUANTILE_SUFFIXES, values, strict=True)
        }
    return flattened
