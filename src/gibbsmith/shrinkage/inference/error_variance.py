"""The posterior of a sampling variance that is estimated from repeated measurements.

Unit i has sampling variance exp(u) / w_i, and u has a flat prior. At a fixed ratio
r = u + log(1 / tau2), all variances are proportional to exp(u). The coefficients then integrate out
as for a known variance, and exp(-u) has a gamma posterior under every hyperprior. Only r needs a
grid.
"""

import numpy as np
from scipy.special import gammainc

from gibbsmith.shrinkage.inference.adaptive_grid import (
    build_adaptive_grid,
    build_grid_from_subsample,
)
from gibbsmith.shrinkage.inference.profile import (
    MAX_LOG_CONCENTRATION,
    ConditionalModes,
    ProfilePosterior,
)
from gibbsmith.shrinkage.inference.quadrature import (
    LOG_DENSITY_CUTOFF,
    NestedQuadrature,
    build_sigma_point_quadrature,
)
from gibbsmith.shrinkage.model.hyperprior import Hyperprior, parse_gamma_hyperprior
from gibbsmith.shrinkage.model.units import RegressionDesign, Units, WithinUnitScatter
from gibbsmith.shrinkage.numerics import (
    TINY,
    Array,
    compute_mean_and_sd,
    compute_skewed_gauss_rule,
    normalise_log_weights,
    refine_grid,
)

# Deviations of u from its conditional mode, in sds; the upper tail is exponential (empirical).
_Z_SCORE_GRID = np.linspace(-6, 22, 113)
# Pairs of a bound on the posterior sd of u and a node count (empirical).
_GAUSS_ORDERS = ((0.02, 1), (0.1, 2), (0.25, 3), (0.5, 5), (np.inf, 8))
# Cells of the grid over the log concentration (empirical).
_CELL_COUNT = 120
# Refinement of the grid over r before its mass is distributed over those cells (empirical).
_REFINEMENT_FACTOR = 8


class _VarianceRatioProfile(ProfilePosterior):
    """The marginal posterior of r, or of u plus the median log weight if tau2 is fixed.

    The `log_concentration` of a mode is log(1 / tau2) at the conditional mode of u. Its
    `covariance_factor` is that at u = 0.
    """

    def __init__(
        self,
        units: Units,
        design: RegressionDesign,
        hyperprior: Hyperprior,
        scatter: WithinUnitScatter,
    ) -> None:
        super().__init__(units, design, hyperprior, has_prior=False)
        self._sum_of_squares = scatter.sum_of_squares
        self._weights, self._frequencies = np.unique(units.unit_weight, return_counts=True)
        # The flat hyperprior is the improper gamma(-1, 0). The default one depends only on r.
        self._prior_shape, self._prior_rate = parse_gamma_hyperprior(
            hyperprior.kind, hyperprior.family
        ) or (-1.0 if hyperprior.kind == "flat" else 0.0, 0.0)
        self.shape = (scatter.degrees_of_freedom + len(units) - len(self.free_indices)) / 2
        if hyperprior.fixed_log_concentration is None:
            self.shape += self._prior_shape

    def find_conditional_modes(
        self,
        grid_points: Array,
        initial_modes: ConditionalModes | None = None,
        use_coarse_tolerance: bool = False,
    ) -> ConditionalModes:
        fixed_value, log_ratio = self.hyperprior.fixed_log_concentration, grid_points
        log_variance = grid_points - self.median_log_concentration
        if fixed_value is not None:
            log_ratio = np.minimum(fixed_value + log_variance, MAX_LOG_CONCENTRATION)
        modes = super().find_conditional_modes(log_ratio)
        variances: Array = 1 / self._weights + np.exp(-log_ratio)[:, None]
        log_determinant: Array = np.log(variances) @ self._frequencies
        residual_squares: Array = np.maximum(-2 * modes.log_density - log_determinant, 0)
        rate = (self._sum_of_squares + residual_squares) / 2
        log_density = -log_determinant / 2
        if fixed_value is not None:
            log_density -= self.shape * log_variance + rate * np.exp(-log_variance)
            log_concentration = np.full(len(grid_points), fixed_value)
        else:
            rate += self._prior_rate * np.exp(log_ratio)
            log_density += self._prior_shape * log_ratio - self.shape * np.log(rate)
            if self.hyperprior.kind == "default":
                log_density += self.hyperprior.log_density(log_ratio, log_ratio, 0 * log_ratio)
            log_concentration = log_ratio - np.log(rate / self.shape)
        return modes._replace(
            grid_points=grid_points, log_concentration=log_concentration, log_density=log_density
        )


class ErrorVariancePosterior:
    """The joint posterior of the sampling variance and the population of normal `units`."""

    def __init__(
        self,
        units: Units,
        design: RegressionDesign,
        hyperprior: Hyperprior,
        scatter: WithinUnitScatter,
    ) -> None:
        self._profile = profile = _VarianceRatioProfile(units, design, hyperprior, scatter)
        self._is_tau2_fixed = hyperprior.fixed_log_concentration is not None
        modes = None if self._is_tau2_fixed else build_grid_from_subsample(profile, units, design)
        self._modes = modes = modes or build_adaptive_grid(profile)
        # These two arrays have one row per grid point and one column per value of u.
        self._log_variance = modes.grid_points[:, None] - profile.median_log_concentration
        log_mass = modes.log_mass[:, None]
        if not self._is_tau2_fixed:
            deviation = _Z_SCORE_GRID / np.sqrt(profile.shape)
            self._log_variance = (modes.grid_points - modes.log_concentration)[:, None] + deviation
            log_mass = log_mass - profile.shape * (deviation + np.expm1(-deviation))
        self._mass = normalise_log_weights(log_mass)

    def compute_median_weight_scale(self) -> float:
        """Return the posterior median of exp(-u), the factor that corrects the unit weights."""
        order = np.argsort(self._log_variance, axis=None)
        mass = self._mass.ravel()[order]
        median = np.interp(0.5, mass.cumsum() - mass / 2, self._log_variance.ravel()[order])
        return float(np.exp(-median))

    def compute_weight_scale_rule(self) -> tuple[Array, Array]:
        """Return the nodes and weights of a Gauss rule for the posterior of exp(-u)."""
        log_variance, mass = self._log_variance.ravel(), self._mass.ravel()
        sd = compute_mean_and_sd(log_variance, mass)[1]
        order = next(order for max_sd, order in _GAUSS_ORDERS if sd < max_sd)
        nodes, weights = compute_skewed_gauss_rule(log_variance, mass, order)
        return np.exp(-nodes), weights

    def build_hyperparameter_grid(self) -> NestedQuadrature:
        """Return the posterior of the log concentration and the coefficients, averaged over u.

        Within each cell of the log concentration, the coefficients are approximated as normal.
        """
        modes, free_indices = self._modes, self._profile.free_indices
        if self._is_tau2_fixed:
            centres, joint_mass = modes.log_concentration[:1], self._mass.T
            variance_scale = np.exp(self._log_variance.T)
        else:
            centres, joint_mass = self._distribute_mass_over_cells()
            variance_scale = np.exp(modes.grid_points - centres[:, None])
        mass = joint_mass.sum(axis=1)
        conditional_mass = joint_mass / mass[:, None]
        # Centre on one mode, so that fixed coefficients stay exact.
        offsets = modes.coefficients - modes.coefficients[0]
        mean_offsets = conditional_mass @ offsets
        factor = modes.covariance_factor[:, free_indices]
        deviations = (offsets - mean_offsets[:, None])[..., free_indices]
        covariance = np.tensordot(conditional_mass * variance_scale, factor @ factor.mT, 1)
        covariance += (deviations.mT * conditional_mass[:, None]) @ deviations
        variances, vectors = np.linalg.eigh(covariance)
        cell_factor = np.zeros((len(centres), *modes.covariance_factor.shape[1:]))
        cell_factor[:, free_indices] = vectors * np.sqrt(np.abs(variances))[:, None]
        coefficients = modes.coefficients[0] + mean_offsets
        return build_sigma_point_quadrature(
            ConditionalModes(centres, centres, coefficients, cell_factor, np.log(mass), 0 * mass)
        )

    def _distribute_mass_over_cells(self) -> tuple[Array, Array]:
        """Return cell centres (C,) of the log concentration, and the mass (C, S) by grid point."""
        modes, shape = self._modes, self._profile.shape
        is_significant = self._mass > self._mass.max() * np.exp(-LOG_DENSITY_CUTOFF)
        values = (modes.grid_points[:, None] - self._log_variance)[is_significant]
        edges = np.linspace(values.min(), values.max(), _CELL_COUNT + 1)
        fine_modes = refine_grid(modes.log_concentration, _REFINEMENT_FACTOR, 0)
        fine_mass = normalise_log_weights(refine_grid(modes.log_mass, _REFINEMENT_FACTOR, 0))
        cdf: Array = gammainc(shape, shape * np.exp(edges[:, None] - fine_modes))
        joint_mass: Array = np.maximum(np.diff(cdf, axis=0) * fine_mass, TINY)
        starts = np.arange(len(modes.grid_points)) * _REFINEMENT_FACTOR - _REFINEMENT_FACTOR // 2
        centres = (edges[1:] + edges[:-1]) / 2
        return centres, np.add.reduceat(joint_mass, np.maximum(starts, 0), axis=1)
