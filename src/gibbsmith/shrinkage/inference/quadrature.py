"""Integration over the regression coefficients at each log concentration."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gibbsmith.shrinkage.inference.profile import ConditionalModes, ProfilePosterior
from gibbsmith.shrinkage.inference.skew_correction import SkewCorrection
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights

# Drop from the maximum log density at which a grid ends: exp(-16) is about 1e-7.
LOG_DENSITY_CUTOFF = 16.0

# Posterior sd on the link scale below which the Laplace approximation is used (empirical).
_MAX_LAPLACE_SD = 0.004
# The same for several coefficients and many units; the mean is then within 0.02 sd of the mode.
_MAX_UNSHIFTED_SD = 0.04
# Budget of likelihood terms for a multivariate rule (empirical).
_MAX_TERM_EVALUATIONS = 1e7
# Gauss-Hermite nodes per axis, by dimension (empirical).
_HERMITE_ORDERS = {2: 9, 3: 6, 4: 5}
# Conditional sd of a category's predictor above which that rule misses its skewness (empirical).
_MAX_HERMITE_CATEGORY_SD = 1.0
# Pairs of points in the skew-corrected rule: the most, and the fewest with a skewed category.
_MAX_PAIR_COUNT, _MIN_SKEWED_PAIR_COUNT = 512, 64
# Budget of pairs of points times likelihood rows in that rule (empirical).
_MAX_PAIR_ROWS = 500_000
# Grid points assumed when estimating the cost of a multivariate rule (empirical).
_NOMINAL_GRID_POINTS = 10
# Initial radius of the trapezoid rule and length of each extension, in sds (empirical).
_EXTENSION_RADIUS = 6
# Radius at which extension stops, in sds (empirical).
_MAX_RADIUS = 100
# Target step of the trapezoid rule, on the link scale (empirical).
_LINK_STEP = 0.45
# Bounds on that step, in conditional sds (empirical).
_MIN_STEP, _MAX_STEP = 0.05, 0.25
# Grid points with less mass, relative to the mode, do not affect the step (empirical).
_MIN_RELATIVE_MASS = 1e-3
# The step in sds for an expensive, nearly normal likelihood, and the number of terms and sd on the
# link scale that define that case (empirical).
_COARSE_STEP, _MIN_COARSE_TERMS, _MAX_COARSE_LINK_SD = 0.75, 2000, 0.05


class NestedQuadrature(NamedTuple):
    """A rule of Q nodes over the coefficients at each of the S grid points of `modes`.

    `coefficients` has shape (S, Q, p), `weights` (S, Q) and `log_mass`, the log integral, (S,).
    `step` is the node spacing in conditional sds if the nodes are equally spaced on a line.
    """

    modes: ConditionalModes
    coefficients: Array
    weights: Array
    log_mass: Array
    step: float | None = None

    @property
    def link_sd(self) -> Array:
        """The conditional sd of a typical unit's linear predictor at each grid point."""
        return _compute_link_sd(self.modes)


def _compute_link_sd(modes: ConditionalModes) -> Array:
    return np.asarray(np.sqrt((modes.covariance_factor**2).sum(axis=(1, 2))))


def compute_sigma_points(dimension: int) -> tuple[Array, Array]:
    """Return the smallest symmetric rule with the standard normal's mean and covariance.

    For d = `dimension` > 0, the points have shape (2 d, d) and the weights (2 d,).
    """
    if dimension == 0:
        return np.zeros((1, 0)), np.ones(1)
    axes = np.sqrt(dimension) * np.eye(dimension)
    return np.concatenate([axes, -axes]), np.full(2 * dimension, 0.5 / dimension)


@cache
def _build_hermite_rule(dimension: int) -> tuple[Array, Array]:
    """Return the points and weights of a product Gauss-Hermite rule for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_ORDERS[dimension])
    index = np.array(list(product(range(len(nodes)), repeat=dimension)))
    return nodes[index], weights[index].prod(axis=1) / weights.sum() ** dimension


def _draw_antithetic_points(dimension: int, pair_count: int) -> Array:
    """Return fixed pairs of random points with the standard normal's exact mean and covariance."""
    points = np.linalg.qr(np.random.default_rng(0).normal(size=(pair_count, dimension)))[0]
    return np.asarray(np.concatenate([points, -points]) * np.sqrt(pair_count))


def _transform_standard_points(modes: ConditionalModes, standard_points: Array) -> Array:
    return np.asarray(
        modes.coefficients[:, None] + standard_points @ modes.covariance_factor.transpose(0, 2, 1)
    )


def integrate_coefficients(profile: ProfilePosterior, modes: ConditionalModes) -> NestedQuadrature:
    """Integrate `profile` over the coefficients around `modes`, by the cheapest accurate rule."""
    dimension, row_count = len(profile.free_indices), profile.likelihood.row_count
    if profile.likelihood.is_quadratic or _compute_link_sd(modes).max() < _MAX_LAPLACE_SD:
        return build_sigma_point_quadrature(modes)
    if dimension == 1:
        return _integrate_by_trapezoid_rule(profile, modes)
    correction = SkewCorrection(profile, modes)
    if dimension in _HERMITE_ORDERS and correction.category_sd < _MAX_HERMITE_CATEGORY_SD:
        standard_points, weights = _build_hermite_rule(dimension)
        if len(weights) * row_count * _NOMINAL_GRID_POINTS < _MAX_TERM_EVALUATIONS:
            points = _transform_standard_points(modes, standard_points)
            log_terms = (
                profile.log_density(modes, points)
                + np.log(weights)
                + (standard_points**2).sum(axis=1) / 2
            )
            log_mass = np.logaddexp.reduce(log_terms, axis=1) + modes.log_det_factor
            return NestedQuadrature(
                modes, points, normalise_log_weights(log_terms, axis=1), log_mass
            )
    pair_count = dimension
    if correction.has_skewed_categories or row_count * _MIN_SKEWED_PAIR_COUNT < _MAX_PAIR_ROWS:
        affordable_count = min(_MAX_PAIR_ROWS // row_count, _MAX_PAIR_COUNT)
        pair_count = max(dimension, affordable_count, _MIN_SKEWED_PAIR_COUNT)
    elif _compute_link_sd(modes)[np.argmax(modes.log_mass)] < _MAX_UNSHIFTED_SD:
        return build_sigma_point_quadrature(modes)
    points, log_mass = correction.transform_points(_draw_antithetic_points(dimension, pair_count))
    return NestedQuadrature(modes, points, np.full(points.shape[:2], 0.5 / pair_count), log_mass)


def build_sigma_point_quadrature(modes: ConditionalModes) -> NestedQuadrature:
    """Return the smallest rule for coefficients that are conditionally normal around `modes`."""
    standard_points, weights = compute_sigma_points(modes.covariance_factor.shape[2])
    tiled_weights = np.tile(weights, (len(modes.grid_points), 1))
    return NestedQuadrature(
        modes, _transform_standard_points(modes, standard_points), tiled_weights, modes.log_mass
    )


def _integrate_by_trapezoid_rule(
    profile: ProfilePosterior, modes: ConditionalModes
) -> NestedQuadrature:
    """Integrate over one coefficient, extending the range until the density is negligible."""
    mass = normalise_log_weights(modes.log_mass)
    link_sd = _compute_link_sd(modes)
    max_link_sd = link_sd[mass > _MIN_RELATIVE_MASS * mass.max()].max()
    step = float(np.clip(_LINK_STEP / max_link_sd, _MIN_STEP, _MAX_STEP))
    if profile.likelihood.row_count > _MIN_COARSE_TERMS and link_sd.max() < _MAX_COARSE_LINK_SD:
        step = _COARSE_STEP
    offsets = np.arange(1, int(_EXTENSION_RADIUS / step) + 1)

    def log_density(indices: Array) -> Array:
        points = _transform_standard_points(modes, step * indices[:, None])
        return np.asarray(profile.log_density(modes, points) + modes.log_det_factor[:, None])

    indices = np.concatenate([-offsets[::-1], [0], offsets])
    log_terms = log_density(indices)
    cutoff = log_terms.max() - LOG_DENSITY_CUTOFF
    while log_terms[:, 0].max() > cutoff and indices[0] * step > -_MAX_RADIUS:
        new_indices = indices[0] - offsets[::-1]
        indices, log_terms = (
            np.append(new_indices, indices),
            np.hstack([log_density(new_indices), log_terms]),
        )
    while log_terms[:, -1].max() > cutoff and indices[-1] * step < _MAX_RADIUS:
        new_indices = indices[-1] + offsets
        indices, log_terms = (
            np.append(indices, new_indices),
            np.hstack([log_terms, log_density(new_indices)]),
        )
    log_mass = np.logaddexp.reduce(log_terms, axis=1)
    points = _transform_standard_points(modes, step * indices[:, None])
    return NestedQuadrature(modes, points, normalise_log_weights(log_terms, axis=1), log_mass, step)
