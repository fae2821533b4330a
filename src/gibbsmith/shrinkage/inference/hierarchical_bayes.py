"""Hierarchical Bayes by nested quadrature.

The posterior of unit i is

    p(theta_i | y) = ∫∫ p(theta_i | y_i, c, b) p(c, b | y) db dc.

The outer integral, over the log concentration c, uses the trapezoid rule or a Gauss rule derived
from it. The inner integral, over the coefficients b, is centred on their conditional mode.
"""

import numpy as np

from gibbsmith.shrinkage.inference.adaptive_grid import (
    build_adaptive_grid,
    build_grid_from_subsample,
)
from gibbsmith.shrinkage.inference.profile import ProfilePosterior
from gibbsmith.shrinkage.inference.quadrature import NestedQuadrature, integrate_coefficients
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.population import Population, PriorNodes
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import (
    Array,
    compute_gauss_rule,
    compute_mean_and_sd,
    compute_skewed_gauss_rule,
    normalise_log_weights,
)

# Error in a unit's interval limits from merging nodes, in posterior sds (empirical).
_MERGE_TOLERANCE = 2e-4
# Units from which a Gauss rule replaces the full grid (empirical).
_MIN_UNITS_TO_REDUCE_GRID = 150
# Posterior sd of the log concentration below which all nodes are merged (empirical).
_MAX_SINGLE_COMPONENT_SD = 0.02
# Budget of separate nodes times units, with several free coefficients (empirical).
_MAX_POSTERIOR_COUNT = 200_000
# Largest spacing of separate nodes, in within-population sds (empirical).
_MAX_NODE_SEPARATION = 1.3
# Nodes with less posterior weight are dropped (empirical).
_MIN_NODE_WEIGHT = 1e-9
# Conditional sd on the link scale below which an inner rule is reduced (empirical).
_MAX_REDUCIBLE_LINK_SD = 0.3
# Ratio r (see `_partition_nodes`) below which separate nodes are reduced (empirical).
_MAX_REDUCIBLE_RATIO = 0.6
# Largest spacing of thinned nodes, in conditional sds (empirical).
_MAX_THINNED_STEP = 0.8
# The same limit in within-population sds (empirical).
_MAX_THINNED_SEPARATION = 1.1
# The same limit on the link scale (empirical).
_MAX_THINNED_LINK_STEP = 0.5
# Pairs of a bound on the posterior sd of the log concentration and a node count (empirical).
_GAUSS_ORDERS = ((_MAX_SINGLE_COMPONENT_SD, 2), (0.15, 4), (0.4, 7))
# Node count for a wider posterior (empirical).
_MAX_GAUSS_ORDER = 12
# Posterior sd below which the centroid, not the median, represents the population (empirical).
_MAX_CENTROID_SD = 0.5
# Nodes of a reduced inner rule: the minimum, and the increase per unit of r (empirical).
_MIN_INNER_ORDER, _INNER_ORDER_PER_RATIO = 3, 8


def fit_hierarchical_bayes(
    units: Units, design: RegressionDesign, hyperprior: Hyperprior
) -> tuple[Population, NestedQuadrature]:
    """Integrate over the posterior of the hyperparameters.

    Parameters
    ----------
    units
        Units with positive weight, sorted.
    design
        The regression design of the population mean.
    hyperprior
        The family, the fixed hyperparameters and the prior on the others.

    Returns
    -------
    population
        The population, averaged over the hyperparameters.
    grid
        The posterior of the hyperparameters on the full grid.
    """
    profile = ProfilePosterior(units, design, hyperprior, has_prior=True)
    fixed_log_concentration = hyperprior.fixed_log_concentration
    if fixed_log_concentration is None:
        grid = integrate_coefficients(
            profile,
            build_grid_from_subsample(profile, units, design) or build_adaptive_grid(profile),
        )
    else:
        grid = integrate_coefficients(
            profile, profile.find_conditional_modes(np.array([fixed_log_concentration]))
        )
    quadrature, mass = grid, normalise_log_weights(grid.log_mass)
    sd = (
        0.0
        if fixed_log_concentration is not None
        else compute_mean_and_sd(grid.modes.grid_points, mass)[1]
    )
    if len(units) >= _MIN_UNITS_TO_REDUCE_GRID and fixed_log_concentration is None:
        grid_points, mass = _reduce_grid(grid.modes.grid_points, mass, sd)
        quadrature = integrate_coefficients(
            profile, profile.find_conditional_modes(grid_points, grid.modes)
        )
    merged, separate = _partition_nodes(hyperprior.family, quadrature, mass, len(units))
    if len(units) >= _MIN_UNITS_TO_REDUCE_GRID and sd < _MAX_SINGLE_COMPONENT_SD and not separate:
        merged = [PriorNodes.from_parts(merged)]
    median_mode = grid.modes.select_points(
        np.searchsorted(np.cumsum(normalise_log_weights(grid.log_mass)), [0.5])
    )
    representative_nodes = PriorNodes(
        median_mode.log_concentration, median_mode.coefficients, np.ones(1)
    )
    if sd and sd < _MAX_CENTROID_SD:
        representative_nodes = PriorNodes(
            quadrature.modes.log_concentration, quadrature.modes.coefficients, mass
        ).compute_centroid()
    return Population(hyperprior.family, design, representative_nodes, merged, separate), grid


def _reduce_grid(grid_points: Array, mass: Array, sd: float) -> tuple[Array, Array]:
    """Return the nodes and weights of a Gauss rule that replaces the full grid."""
    order = next((order for max_sd, order in _GAUSS_ORDERS if sd < max_sd), _MAX_GAUSS_ORDER)
    return compute_skewed_gauss_rule(grid_points, mass, order)


def _partition_nodes(
    family: ConjugateFamily, quadrature: NestedQuadrature, mass: Array, unit_count: int
) -> tuple[list[PriorNodes], list[PriorNodes]]:
    """Return the node sets that can be merged into one component each, and the other sets.

    Let r be the conditional sd of the population mean divided by the within-population sd. Merging
    is exact as r tends to 0 or to infinity; in the latter limit, separate nodes would make the CDF
    a step function.
    """
    modes, link_sd = quadrature.modes, quadrature.link_sd
    mean = family.inverse_link(modes.coefficients[:, 0])
    with np.errstate(all="ignore"):
        ratio = link_sd * np.exp(
            (modes.log_concentration - family.compute_log_concentration(1.0, mean)) / 2
        )
        error = link_sd * ratio / (1 + ratio**3) * mass / mass.max()
    can_split = quadrature.weights.shape[1] > 2 * modes.covariance_factor.shape[2]
    is_separate = (
        can_split
        & (error > _MERGE_TOLERANCE)
        & (ratio < (_MAX_NODE_SEPARATION / (quadrature.step or _MAX_NODE_SEPARATION)))
    )
    if (
        quadrature.step is None
        and is_separate.sum() * quadrature.weights.shape[1] * unit_count > _MAX_POSTERIOR_COUNT
    ):
        is_separate[:] = False
    merged: list[PriorNodes] = []
    separate: list[PriorNodes] = []
    for row in np.flatnonzero(mass > _MIN_NODE_WEIGHT):
        points, weights = quadrature.coefficients[row], quadrature.weights[row]
        if quadrature.step and is_separate[row]:
            if link_sd[row] < _MAX_REDUCIBLE_LINK_SD and ratio[row] < _MAX_REDUCIBLE_RATIO:
                points, weights = _reduce_collinear_nodes(
                    points, weights, _MIN_INNER_ORDER + int(_INNER_ORDER_PER_RATIO * ratio[row])
                )
            else:
                max_step = min(
                    _MAX_THINNED_STEP,
                    _MAX_THINNED_SEPARATION / ratio[row],
                    _MAX_THINNED_LINK_STEP / link_sd[row],
                )
                stride = max(1, int(max_step / quadrature.step))
                points, weights = points[::stride], weights[::stride] / weights[::stride].sum()
        elif quadrature.step and link_sd[row] < _MAX_REDUCIBLE_LINK_SD:
            points, weights = _reduce_collinear_nodes(points, weights, _MIN_INNER_ORDER)
        is_kept = weights * (mass[row] if is_separate[row] else 1) > _MIN_NODE_WEIGHT
        if is_kept.any():
            nodes = PriorNodes.from_log_concentration(
                modes.log_concentration[row], points[is_kept], mass[row] * weights[is_kept]
            )
            (separate if is_separate[row] else merged).append(nodes)
    return merged, separate


def _reduce_collinear_nodes(points: Array, weights: Array, order: int) -> tuple[Array, Array]:
    position, reduced_weights = compute_gauss_rule(np.linspace(0, 1, len(points)), weights, order)
    return points[0] + position[:, None] * (points[-1] - points[0]), reduced_weights
