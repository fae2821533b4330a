"""The profile posterior: the conditional mode of the coefficients at each log concentration."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.likelihood import MarginalLikelihood
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import TINY, Array

# Finite substitute for infinity (exp(230) is about 1e100), where the likelihood is constant.
MAX_LOG_CONCENTRATION = 230.0

# Iteration limit, including step halvings (empirical).
_MAX_NEWTON_ITERATIONS = 80
# Largest Newton step in any coefficient, on the link scale (empirical).
_MAX_STEP_LENGTH = 3.0
# Newton step at which the iteration has converged, on the link scale (empirical).
_STEP_TOLERANCE = 2e-5
# Step for the derivatives of the intercept's prior, on the link scale (empirical).
_FINITE_DIFFERENCE_STEP = 1e-3
# Multiplier of `_STEP_TOLERANCE` for a coarse search (empirical).
_COARSE_TOLERANCE_FACTOR = 1000
# Relative decrease in log density that is attributed to rounding.
_ROUNDING_TOLERANCE = 1e-12
# Smallest eigenvalue of the information relative to the largest: about machine epsilon.
_MIN_RELATIVE_CURVATURE = 1e-15
# Gain in log density above which a step on a quadratic is repeated (empirical).
_MAX_EXACT_GAIN = 1e3
# Predicted gain in log density at which the iteration has converged (empirical).
_GAIN_TOLERANCE = 1e-7
# Step on the link scale at which step halving is abandoned (empirical).
_MIN_STEP_LENGTH = 1e-9


class ConditionalModes(NamedTuple):
    """The conditional modes of p coefficients, f of them free, at S grid points.

    `coefficients` has shape (S, p). `covariance_factor` (S, p, f) times its transpose is their
    approximate covariance. The other fields have shape (S,).
    """

    grid_points: Array
    log_concentration: Array
    coefficients: Array
    covariance_factor: Array
    log_density: Array
    log_det_factor: Array

    @property
    def log_mass(self) -> Array:
        """The Laplace approximation to the log integral over the coefficients.

        It is exact for normal data. See Tierney and Kadane (1986), "Accurate approximations for
        posterior moments and marginal densities".
        """
        return np.asarray(self.log_density + self.log_det_factor)

    def select_points(self, rows: slice | Array) -> ConditionalModes:
        return ConditionalModes(*(field[rows] for field in self))

    def merge_points(self, other: ConditionalModes) -> ConditionalModes:
        """Return the union with the points of `other`, sorted by grid coordinate."""
        merged = ConditionalModes(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))
        return merged.select_points(np.argsort(merged.grid_points))


class ProfilePosterior:
    """The log posterior of the hyperparameters, or their log likelihood without `has_prior`."""

    def __init__(
        self, units: Units, design: RegressionDesign, hyperprior: Hyperprior, has_prior: bool
    ) -> None:
        family = hyperprior.family
        self.likelihood: MarginalLikelihood = family.make_likelihood(units, design)
        self.hyperprior, self.has_prior = hyperprior, has_prior
        self._units, self._design = units, design
        self.free_indices = np.flatnonzero(hyperprior.free_mask)
        mean = family.estimate_pooled_mean(units)
        self.initial_coefficients = np.eye(design.coefficient_count)[0] * family.link(mean)
        # The log concentrations at which the median and the largest unit have shrinkage 1/2.
        concentration_per_weight = 1 / float(family.compute_prior_sample_size(0.0, mean))
        max_weight = np.max(
            units.unit_weight,
            where=np.isfinite(units.unit_weight),
            initial=hyperprior.median_weight,
        )
        self.median_log_concentration = float(
            np.log(hyperprior.median_weight * concentration_per_weight)
        )
        self.largest_unit_log_concentration = float(np.log(max_weight * concentration_per_weight))

    def log_density(self, modes: ConditionalModes, coefficients: Array) -> Array:
        """Return the log posterior (S, Q) at `coefficients` (S, Q, p) for the points of `modes`."""
        log_prior = self.hyperprior.log_density(
            modes.grid_points[:, None], modes.log_concentration[:, None], coefficients[..., 0]
        )
        log_prior = log_prior - coefficients**2 @ self.hyperprior.slope_precision / 2
        log_concentration = np.minimum(modes.log_concentration, MAX_LOG_CONCENTRATION)
        return np.asarray(
            self.likelihood.log_likelihood(log_concentration, coefficients) + log_prior
        )

    @cached_property
    def category_directions(self) -> Array:
        """The changes (categories, p) of the free coefficients that each shift one category."""
        directions, is_free = (
            self._design.compute_category_directions(self._units),
            self.hyperprior.free_mask,
        )
        return directions[~directions[:, ~is_free].any(axis=1)]

    def log_density_ratio(self, modes: ConditionalModes, direction: Array, offsets: Array) -> Array:
        """Return the log posterior (S, T) at `offsets` (S, T) times `direction` (p,) from `modes`.

        The values are relative to those at the modes.
        """
        intercept = modes.coefficients[:, :1]
        shifted_prior, prior = (
            self.hyperprior.log_density(
                modes.grid_points[:, None], modes.log_concentration[:, None], values
            )
            for values in (intercept + offsets * direction[0], intercept)
        )
        weighted_direction = direction * self.hyperprior.slope_precision
        linear_term = (modes.coefficients @ weighted_direction)[:, None]
        slope_term = offsets * (linear_term + offsets * (direction @ weighted_direction) / 2)
        log_ratio = self.likelihood.log_likelihood_ratio(
            modes.log_concentration, modes.coefficients, direction, offsets
        )
        return np.asarray(log_ratio + shifted_prior - prior - slope_term)

    def find_conditional_modes(
        self,
        grid_points: Array,
        initial_modes: ConditionalModes | None = None,
        use_coarse_tolerance: bool = False,
    ) -> ConditionalModes:
        """Maximise over the free coefficients at each grid point, by Newton's method.

        The last step is applied without evaluating the density once it is below the tolerance.

        Parameters
        ----------
        grid_points
            Grid coordinates, shape (S,).
        initial_modes
            Modes at other grid points, which are interpolated to give initial values.
        use_coarse_tolerance
            Whether to accept a much longer last step.
        """
        step_tolerance = _STEP_TOLERANCE * (_COARSE_TOLERANCE_FACTOR if use_coarse_tolerance else 1)
        initial_coefficients = self.initial_coefficients
        if initial_modes is not None:
            initial_coefficients = np.transpose(
                [
                    np.interp(grid_points, initial_modes.grid_points, column)
                    for column in initial_modes.coefficients.T
                ]
            )
        log_concentration, coefficients = self.hyperprior.compute_parameters(
            grid_points, initial_coefficients
        )
        point_count, coefficient_count = coefficients.shape
        log_density, predicted_gain = np.full(point_count, -np.inf), np.zeros(point_count)
        step, covariance_factor = (
            np.zeros((point_count, coefficient_count)),
            np.zeros((point_count, coefficient_count, len(self.free_indices))),
        )
        log_det_factor, active, has_converged = (
            np.zeros(point_count),
            np.arange(point_count),
            np.zeros(point_count, bool),
        )
        for _ in range(_MAX_NEWTON_ITERATIONS):
            trial = coefficients[active] + step[active]
            value, gradient, information = self._evaluate_with_derivatives(
                grid_points[active], log_concentration[active], trial
            )
            is_accepted = value >= log_density[active] - _ROUNDING_TOLERANCE * np.abs(value)
            step[active[~is_accepted]] /= 2
            accepted = active[is_accepted]
            coefficients[accepted], log_density[accepted] = trial[is_accepted], value[is_accepted]
            if not len(self.free_indices):
                break
            curvature, vectors = np.linalg.eigh(
                information[is_accepted][:, self.free_indices][:, :, self.free_indices]
            )
            curvature = np.abs(curvature)
            curvature = np.maximum(
                curvature, _MIN_RELATIVE_CURVATURE * curvature.max(axis=1, keepdims=True) + TINY
            )
            covariance_factor[accepted[:, None], self.free_indices] = (
                vectors / np.sqrt(curvature)[:, None, :]
            )
            log_det_factor[accepted] = -np.log(curvature).sum(axis=1) / 2
            score = np.einsum("spf,sp->sf", covariance_factor[accepted], gradient[is_accepted])
            step[accepted] = np.einsum("spf,sf->sp", covariance_factor[accepted], score)
            predicted_gain[accepted] = (score**2).sum(axis=1) / 2
            if self.likelihood.is_quadratic:
                # One step is exact, but a long step loses precision to cancellation.
                active = active[predicted_gain[active] > _MAX_EXACT_GAIN]
            else:
                step_length = np.abs(step[accepted]).max(axis=1)
                step[accepted] /= np.maximum(step_length / _MAX_STEP_LENGTH, 1)[:, None]
                has_converged[accepted] = (predicted_gain[accepted] <= _GAIN_TOLERANCE) | (
                    step_length < step_tolerance
                )
                active = active[
                    ~has_converged[active] & (np.abs(step[active]).max(axis=1) > _MIN_STEP_LENGTH)
                ]
            if not len(active):
                break
        if not self.likelihood.is_quadratic:
            step[~has_converged], predicted_gain[~has_converged] = 0, 0
        return ConditionalModes(
            grid_points,
            log_concentration,
            coefficients + step,
            covariance_factor,
            log_density + predicted_gain,
            log_det_factor,
        )

    def _evaluate_with_derivatives(
        self, grid_points: Array, log_concentration: Array, coefficients: Array
    ) -> tuple[Array, Array, Array]:
        value, gradient, information = self.likelihood.evaluate_with_derivatives(
            np.minimum(log_concentration, MAX_LOG_CONCENTRATION), coefficients
        )
        if self.has_prior:
            intercepts = coefficients[:, :1] + _FINITE_DIFFERENCE_STEP * np.array([-1, 0, 1])
            left, centre, right = self.hyperprior.log_density(
                grid_points[:, None], log_concentration[:, None], intercepts
            ).T
            precision = self.hyperprior.slope_precision
            value += centre - coefficients**2 @ precision / 2
            gradient -= coefficients * precision
            gradient[:, 0] += (right - left) / (2 * _FINITE_DIFFERENCE_STEP)
            information += np.diag(precision)
            information[:, 0, 0] += (
                (centre - left) + (centre - right)
            ) / _FINITE_DIFFERENCE_STEP**2
        return value, gradient, information
