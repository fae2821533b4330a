"""Adaptive grids over the marginal posterior of the log concentration."""

import numpy as np

from gibbsmith.shrinkage.inference.profile import ConditionalModes, ProfilePosterior
from gibbsmith.shrinkage.inference.quadrature import LOG_DENSITY_CUTOFF
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import compute_mean_and_sd, normalise_log_weights, refine_grid

# Initial grid spacing, in log concentration (empirical).
_INITIAL_STEP = 4.0
# Largest final grid spacing, in log concentration (empirical).
_MAX_FINAL_STEP = 0.5
# Distance from the initial centre at which extension stops, in log concentration (empirical).
_MAX_GRID_RADIUS = 200.0
# Refinement stops here, since no grid resolves a density dominated by rounding (empirical).
_MAX_GRID_POINTS = 4000
# Smallest pilot sample, in units (empirical).
_MIN_PILOT_UNITS = 10_000
# Likelihood terms from which grid points are interpolated (empirical).
_MIN_TERMS_TO_INTERPOLATE = 50_000
# Absolute error of an interpolated log density at the mode (empirical).
_INTERPOLATION_TOLERANCE = 5e-4
# Largest pilot and full posterior sds of the grid coordinate for a sharp mode (empirical).
_MAX_PILOT_SD, _MAX_POSTERIOR_SD = 0.3, 0.05
# Spacing of the evaluated knots in posterior sds, and grid points per knot (empirical).
_KNOT_SPACING, _REFINEMENT_FACTOR = 3.5, 5
# A grid must have more points than this above the cutoff (empirical).
_MIN_RESOLVED_POINTS = 8
# Grid spacing at which refinement stops, in log concentration (empirical).
_MIN_STEP = 1e-7
# Grid intervals required for an estimate of the interpolation error.
_MIN_INTERVALS_TO_INTERPOLATE = 6
# Drop in log density beyond which the interpolation tolerance stops growing (empirical).
_MAX_TOLERANCE_DEPTH = 10
# The pilot sample has at least one unit in this many (empirical).
_PILOT_STRIDE = 50
# Largest accepted distance of the mode from its estimate, in pilot sds (empirical).
_MAX_MODE_SHIFT = 5
# Drop in log density within which the grid must resolve the curvature (empirical).
_CURVATURE_CHECK_DEPTH = 4


def build_adaptive_grid(profile: ProfilePosterior) -> ConditionalModes:
    """Return the modes of `profile` on a uniform grid that covers and resolves the posterior."""
    step, offsets = _INITIAL_STEP, _INITIAL_STEP * np.arange(1, 4)
    modes = profile.find_conditional_modes(
        profile.median_log_concentration + np.concatenate([-offsets[::-1], [0], offsets])
    )
    for end, direction in ((0, -1), (-1, 1)):
        while (
            modes.log_mass[end] >= modes.log_mass.max() - LOG_DENSITY_CUTOFF
            and abs(modes.grid_points[end] - profile.median_log_concentration) < _MAX_GRID_RADIUS
        ):
            modes = modes.merge_points(
                profile.find_conditional_modes(modes.grid_points[end] + direction * offsets, modes)
            )
    while True:
        significant_indices = np.flatnonzero(
            modes.log_mass >= modes.log_mass.max() - LOG_DENSITY_CUTOFF
        )
        modes = modes.select_points(
            slice(max(significant_indices[0] - 1, 0), significant_indices[-1] + 2)
        )
        sd = compute_mean_and_sd(modes.grid_points, normalise_log_weights(modes.log_mass))[1]
        # A skewed posterior has more curvature on one side than its sd implies.
        is_near_mode = modes.log_mass[1:-1] > modes.log_mass.max() - _CURVATURE_CHECK_DEPTH
        is_smooth = (np.diff(modes.log_mass, 2)[is_near_mode] > -1).all()
        is_resolved = (
            step <= min(_MAX_FINAL_STEP, sd)
            and len(significant_indices) > _MIN_RESOLVED_POINTS
            and is_smooth
        )
        if is_resolved or step < _MIN_STEP or len(significant_indices) > _MAX_GRID_POINTS:
            return modes
        step /= 2
        modes = _bisect_grid(profile, modes, step)


def _bisect_grid(
    profile: ProfilePosterior, modes: ConditionalModes, step: float
) -> ConditionalModes:
    """Insert midpoints into `modes`, interpolating where `profile` is expensive and smooth."""
    midpoints = modes.grid_points[:-1] + step
    if (
        profile.likelihood.row_count < _MIN_TERMS_TO_INTERPOLATE
        or len(midpoints) < _MIN_INTERVALS_TO_INTERPOLATE
    ):
        return modes.merge_points(profile.find_conditional_modes(midpoints, modes))
    fourth_differences = np.pad(np.abs(np.diff(modes.log_mass, 4)), 2, mode="edge")
    # The midpoint error of cubic interpolation is 3/128 of the fourth difference.
    cubic_error = 3 / 128 * np.maximum(fourth_differences[1:], fourth_differences[:-1])
    interpolated = (
        _interpolate_modes(modes, 2)
        .select_points(slice(1, None, 2))
        ._replace(grid_points=midpoints)
    )
    depth = np.clip(modes.log_mass.max() - interpolated.log_mass, 0, _MAX_TOLERANCE_DEPTH)
    is_smooth = cubic_error < _INTERPOLATION_TOLERANCE * np.exp(depth / 2)
    refined = modes.merge_points(interpolated.select_points(is_smooth))
    return (
        refined
        if is_smooth.all()
        else refined.merge_points(
            profile.find_conditional_modes(midpoints[~is_smooth], interpolated)
        )
    )


def build_grid_from_subsample(
    profile: ProfilePosterior, units: Units, design: RegressionDesign
) -> ConditionalModes | None:
    """Return the grid of a large table in a few passes, or None without a single sharp mode.

    A systematic sample of the sorted `units`, including both extremes, locates the mode
    approximately. Three evaluations of `profile` on all units give its centre and width, and
    polynomial interpolation through five more gives the grid. None is also returned for a small
    table.
    """
    if profile.likelihood.row_count < _MIN_TERMS_TO_INTERPOLATE:
        return None
    rows = np.linspace(
        0, len(units) - 1, max(_MIN_PILOT_UNITS, len(units) // _PILOT_STRIDE)
    ).astype(int)
    pilot = build_adaptive_grid(
        ProfilePosterior(units[rows], design, profile.hyperprior, has_prior=True)
    )
    centre, sd = compute_mean_and_sd(pilot.grid_points, normalise_log_weights(pilot.log_mass))
    if sd > _MAX_PILOT_SD:
        return None
    knots = profile.find_conditional_modes(
        centre + sd * np.arange(-1, 2), pilot, use_coarse_tolerance=True
    )
    for _ in range(2):
        curvature, slope, _ = np.polyfit(
            knots.grid_points - centre, knots.log_mass - knots.log_mass[0], 2
        )
        if (
            not -2 * curvature > _MAX_POSTERIOR_SD**-2
            or abs(slope / curvature / 2) > _MAX_MODE_SHIFT * sd
        ):
            return None
        centre -= slope / curvature / 2
        knots = profile.find_conditional_modes(
            centre + _KNOT_SPACING / np.sqrt(-2 * curvature) * np.arange(-2, 3), knots
        )
        if knots.log_mass[[0, -1]].max() < knots.log_mass.max() - LOG_DENSITY_CUTOFF:
            return _interpolate_modes(knots, _REFINEMENT_FACTOR)
    return None


def _interpolate_modes(knots: ConditionalModes, factor: int) -> ConditionalModes:
    # Covariance factors are unique only up to rotation, so align each with the central one
    # (orthogonal Procrustes) before interpolating.
    left, _, right = np.linalg.svd(
        knots.covariance_factor.transpose(0, 2, 1)
        @ knots.covariance_factor[len(knots.grid_points) // 2]
    )
    aligned = knots._replace(covariance_factor=knots.covariance_factor @ left @ right)
    return ConditionalModes(*(refine_grid(field, factor, 0) for field in aligned))
