"""Correction of the normal approximation to the coefficients of a count regression.

The posterior is far from normal along the direction that shifts one category with few events.
Along each such direction, the normal nodes are mapped to the quantiles of the exact posterior on
the line through the mode, and the Laplace integral is corrected by the integral on that line. For
one categorical covariate, this is exact except for the weak coupling of the categories by the
prior. The remaining skewness shifts the mean, by the third-order term of Laplace's expansion.

Importance sampling is no alternative: its weights degenerate as the categories multiply.
"""

import numpy as np
from scipy.special import ndtri

from gibbsmith.shrinkage.inference.profile import ConditionalModes, ProfilePosterior
from gibbsmith.shrinkage.numerics import Array, iterate_row_blocks, normalise_log_weights

# Conditional sd of a category's linear predictor above which its line is integrated (empirical).
_MIN_LINE_SD = 0.15
# Cells on a line, uniform in asinh(z) for z up to 27 sds (empirical).
_LINE_STEP, _LINE_RADIUS = 0.0625, 4.0
# Bound that keeps the normal scores of a line's CDF finite.
_MIN_TAIL_PROBABILITY = 1e-12


class SkewCorrection:
    """The correction of `profile` around `modes`.

    `category_sd` is the largest conditional sd of a category's linear predictor, or 0.
    """

    def __init__(self, profile: ProfilePosterior, modes: ConditionalModes) -> None:
        self._profile, self._modes = profile, modes
        directions, free_indices = profile.category_directions, profile.free_indices
        # Shape (S, f, directions): each direction in the coordinates of the standard nodes.
        whitened: Array = np.linalg.solve(
            modes.covariance_factor[:, free_indices], directions[:, free_indices].T
        )
        sd: Array = 1 / np.linalg.norm(whitened, axis=1)
        # One choice for all grid points keeps the integral smooth in the log concentration.
        typical_sd = sd[np.argmax(modes.log_mass)]
        is_skewed = typical_sd > _MIN_LINE_SD
        self.category_sd = float(typical_sd.max(initial=0))
        self.has_skewed_categories = bool(is_skewed.any())
        self._directions, self._sd = directions[is_skewed], sd[:, is_skewed]
        self._unit_vectors = whitened[..., is_skewed] * self._sd[:, None]

    def transform_points(self, standard_points: Array) -> tuple[Array, Array]:
        """Return the coefficients (S, Q, p) for `standard_points` (Q, f), and the log mass (S,)."""
        modes = self._modes
        scores = standard_points @ self._unit_vectors
        log_mass, line_means = modes.log_mass.copy(), np.empty(self._sd.shape)
        edges = np.arange(-_LINE_RADIUS, _LINE_RADIUS + _LINE_STEP / 2, _LINE_STEP)
        centres, edge_scores = (edges[1:] + edges[:-1]) / 2, np.sinh(edges)
        log_widths = np.log(np.cosh(centres) * _LINE_STEP / np.sqrt(2 * np.pi))
        for index, direction in enumerate(self._directions):
            offsets = self._sd[:, index, None] * np.sinh(centres)
            log_terms = self._profile.log_density_ratio(modes, direction, offsets) + log_widths
            log_mass += np.logaddexp.reduce(log_terms, axis=1)
            mass = normalise_log_weights(log_terms, axis=1)
            line_means[:, index] = (mass * offsets).sum(axis=1)
            cdf = np.clip(mass.cumsum(axis=1), _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
            for line_scores, probits in zip(scores[..., index], ndtri(cdf), strict=True):
                line_scores[:] = np.interp(line_scores, probits, edge_scores[1:]) - line_scores
        points = standard_points @ modes.covariance_factor.mT
        points += (scores * self._sd[:, None]) @ self._directions
        points += (modes.coefficients + self._compute_mean_shift(line_means))[:, None]
        return points, log_mass

    def _compute_mean_shift(self, line_means: Array) -> Array:
        """Return the shift (S, p) of the mean that the lines' means (S, directions) omit."""
        modes, directions, likelihood = self._modes, self._directions, self._profile.likelihood
        precision = self._profile.hyperprior.slope_precision
        # The prior couples the lines. Each line's mean already includes its own prior term.
        gradient = -(line_means @ directions) * precision
        shift = (line_means * self._sd**2 * (directions**2 @ precision)) @ directions
        for rows in iterate_row_blocks(likelihood.row_count, modes.coefficients.size):
            matrix = likelihood.terms.design_matrix[rows]
            variance = ((matrix @ modes.covariance_factor) ** 2).sum(axis=2)
            variance -= self._sd**2 @ (directions @ matrix.T) ** 2
            third_derivatives = likelihood.compute_third_derivatives(
                modes.log_concentration, modes.coefficients, rows
            )
            gradient += (third_derivatives * variance / 2) @ matrix
        score = gradient[:, None] @ modes.covariance_factor
        return np.asarray(shift + (score @ modes.covariance_factor.mT)[:, 0])
