"""Empirical Bayes: point estimation of the hyperparameters from the marginal likelihood."""

import numpy as np

from gibbsmith.shrinkage.inference.adaptive_grid import build_grid_from_subsample
from gibbsmith.shrinkage.inference.profile import ConditionalModes, ProfilePosterior
from gibbsmith.shrinkage.inference.quadrature import compute_sigma_points
from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.population import Population, PriorNodes
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array

# Spacing of the initial search grid, in log concentration (empirical).
_INITIAL_STEP = 2.0
# Halvings of the grid spacing before polynomial interpolation (empirical).
_BISECTION_COUNT = 6
# Initial search range below the median unit's log concentration (empirical).
_LOWER_MARGIN = 12
# Initial search range above the largest unit's log concentration (empirical).
_UPPER_MARGIN = 16
# Log concentration above the largest unit's that represents complete pooling (empirical).
_POOLING_MARGIN = 30
# Limits of the search below the median unit's log concentration (empirical).
_MAX_QUADRATIC_RADIUS, _MAX_COUNT_RADIUS = 200, 24
# Gain in log likelihood over complete pooling that is attributed to rounding.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-9, 1e-13
# Iterations that maximise the interpolating quartic (empirical).
_NEWTON_ITERATIONS = 4


def fit_empirical_bayes(
    units: Units, design: RegressionDesign, hyperprior: Hyperprior
) -> Population:
    """Return the population at the point estimate of the hyperparameters.

    The normal family uses REML and propagates the error of the fitted mean. The count families use
    maximum marginal likelihood. See Morris (1983), "Parametric empirical Bayes inference: theory
    and applications".

    Parameters
    ----------
    units
        Units with positive weight, sorted.
    design
        The regression design of the population mean.
    hyperprior
        The family and the fixed hyperparameters; its prior density is not used.
    """
    family, fixed_log_concentration = hyperprior.family, hyperprior.fixed_log_concentration
    if hyperprior.is_fully_fixed:
        return _make_plug_in_population(
            design, hyperprior, fixed_log_concentration, hyperprior.coefficients
        )
    if hyperprior.free_mask[0] and family.is_discrete:
        pooled_mean = units.observed.sum() / units.unit_weight.sum()
        # The estimate is on the boundary if there are no events, or only successes.
        if pooled_mean in family.support:
            boundary_coefficients = np.append(
                family.link(pooled_mean), np.zeros(design.coefficient_count - 1)
            )
            return _make_plug_in_population(
                design,
                hyperprior,
                np.inf if fixed_log_concentration is None else fixed_log_concentration,
                boundary_coefficients,
            )
    profile = ProfilePosterior(units, design, hyperprior, has_prior=False)
    if fixed_log_concentration is not None:
        maximum = profile.find_conditional_modes(np.array([fixed_log_concentration]))
    elif subsample_grid := build_grid_from_subsample(profile, units, design):
        best_index = int(np.argmax(_get_objective(profile, subsample_grid)))
        maximum = _interpolate_maximum(
            profile, subsample_grid.select_points(slice(best_index - 2, best_index + 3))
        )
    else:
        maximum = _maximise_profile(profile)
    if not profile.likelihood.is_quadratic:
        return _make_plug_in_population(
            design, hyperprior, maximum.log_concentration[0], maximum.coefficients[0]
        )
    sigma_points, weights = compute_sigma_points(len(profile.free_indices))
    nodes = PriorNodes.from_log_concentration(
        maximum.log_concentration[0],
        maximum.coefficients + sigma_points @ maximum.covariance_factor[0].T,
        weights,
    )
    return Population(
        family,
        design,
        PriorNodes(maximum.log_concentration, maximum.coefficients, np.ones(1)),
        [nodes],
    )


def _make_plug_in_population(
    design: RegressionDesign,
    hyperprior: Hyperprior,
    log_concentration: float | None,
    coefficients: Array,
) -> Population:
    node = PriorNodes(np.array([log_concentration]), coefficients[None], np.ones(1))
    return Population(hyperprior.family, design, node, [node])


def _get_objective(profile: ProfilePosterior, modes: ConditionalModes) -> Array:
    return modes.log_mass if profile.likelihood.is_quadratic else modes.log_density


def _maximise_profile(profile: ProfilePosterior) -> ConditionalModes:
    """Return the maximum of `profile`, at infinite concentration without overdispersion."""
    modes = profile.find_conditional_modes(
        np.arange(
            profile.median_log_concentration - _LOWER_MARGIN,
            profile.largest_unit_log_concentration + _UPPER_MARGIN,
            _INITIAL_STEP,
        )
    )
    radius = _MAX_QUADRATIC_RADIUS if profile.likelihood.is_quadratic else _MAX_COUNT_RADIUS
    min_grid_point = profile.median_log_concentration - radius
    while np.argmax(_get_objective(profile, modes)) == 0 and modes.grid_points[0] > min_grid_point:
        modes = modes.merge_points(
            profile.find_conditional_modes(
                modes.grid_points[0] - _INITIAL_STEP * np.arange(1, 7), modes
            )
        )
    objective = _get_objective(profile, modes)
    best_index = int(np.argmax(objective))
    tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * abs(objective[best_index])
    if (
        not profile.hyperprior.intercept_constraint
        and objective[best_index] - objective[-1] < tolerance
    ):
        # Use a finite concentration, as an exact unit has infinite likelihood at zero variance.
        pooled = profile.find_conditional_modes(
            np.array([profile.largest_unit_log_concentration + _POOLING_MARGIN]), modes
        )
        return pooled._replace(log_concentration=np.array([np.inf]))
    if best_index in (0, len(objective) - 1):
        return modes.select_points(slice(best_index, best_index + 1))
    step = _INITIAL_STEP
    for _ in range(_BISECTION_COUNT):
        step /= 2
        modes = modes.select_points(slice(best_index - 1, best_index + 2))
        modes = modes.merge_points(
            profile.find_conditional_modes(modes.grid_points[1] + np.array([-step, step]), modes)
        )
        best_index = 1 + int(np.argmax(_get_objective(profile, modes)[1:4]))
    return _interpolate_maximum(profile, modes)


def _interpolate_maximum(profile: ProfilePosterior, modes: ConditionalModes) -> ConditionalModes:
    """Return the mode at the maximum of the quartic through five equally spaced points."""
    objective, step = _get_objective(profile, modes), modes.grid_points[1] - modes.grid_points[0]
    derivative = np.polyder(np.polyfit(np.arange(-2, 3), objective - objective[2], 4))
    position = float(np.argmax(objective[1:4]) - 1)
    for _ in range(_NEWTON_ITERATIONS):
        if (curvature := np.polyval(np.polyder(derivative), position)) < 0:
            position = float(
                np.clip(position - np.polyval(derivative, position) / curvature, -2, 2)
            )
    return profile.find_conditional_modes(modes.grid_points[2:3] + step * position, modes)
