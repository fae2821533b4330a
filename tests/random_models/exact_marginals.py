"""Exact marginal distributions, by enumeration or quadrature. Nothing here uses gibbsmith."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

MAX_CELL_MASS = 1e-3  # the quadrature splits every cell with more probability
MAX_REFINEMENTS = 12
SPLIT_FRACTIONS = np.arange(1, 6) / 6
# Initial cell edges, as distances from each anchor in units of the scale.
RELATIVE_OFFSETS = 10 ** np.linspace(-10, 5, 901)


class Marginal(NamedTuple):
    """Sorted `values` and their `probabilities`: atoms if `is_discrete`, else cell midpoints."""

    values: np.ndarray
    probabilities: np.ndarray
    is_discrete: bool = False


def normalise_log_weights(log_weights):
    return np.exp(log_weights - special.logsumexp(log_weights))


def tabulate_marginal(values, probabilities, is_discrete=True):
    """Return the marginal of `values`, which may repeat and have the same shape as the weights."""
    distinct_values, indices = np.unique(np.ravel(values), return_inverse=True)
    return Marginal(distinct_values, np.bincount(indices, np.ravel(probabilities)), is_discrete)


def integrate_density(log_density, anchors, scale, lower=-np.inf, upper=np.inf):
    """Return the marginal with the unnormalised `log_density`, by the adaptive midpoint rule.

    The initial cells shrink geometrically towards the finite bounds and `anchors`, which must
    include the approximate location of every narrow mode.
    """
    anchors = [anchor for anchor in (*anchors, lower, upper) if np.isfinite(anchor)]
    offsets = scale * np.concatenate([-RELATIVE_OFFSETS, [0], RELATIVE_OFFSETS])
    edges = np.unique(np.add.outer(anchors, offsets).clip(lower, upper))

    def compute_probabilities(edges):
        widths = np.diff(edges)
        with np.errstate(all="ignore"):
            log_weights = log_density(edges[:-1] + widths / 2) + np.log(widths)
        return normalise_log_weights(np.where(log_weights < np.inf, log_weights, -np.inf))

    return refine_cells(edges, compute_probabilities)


def refine_cells(edges, compute_probabilities):
    """Split the cells between `edges` until each has little probability; return the marginal."""
    for _ in range(MAX_REFINEMENTS):
        widths, probabilities = np.diff(edges), compute_probabilities(edges)
        is_coarse = np.convolve(probabilities > MAX_CELL_MASS, np.ones(5), "same") > 0
        if not is_coarse.any():
            return Marginal(edges[:-1] + widths / 2, probabilities)
        new_edges = edges[:-1][is_coarse, None] + widths[is_coarse, None] * SPLIT_FRACTIONS
        edges = np.union1d(edges, new_edges)
    raise ArithmeticError(f"the quadrature did not converge in {MAX_REFINEMENTS} refinements")


def mix_distributions(distribution, weights):
    """Return the marginal of a mixture: a frozen SciPy `distribution` with (k, 1) arguments."""
    edges = np.unique(distribution.ppf(special.ndtr(np.linspace(-6, 6, 25)))[weights > 1e-9])
    edges = np.union1d(edges[:: 1 + edges.size // 500], edges[-1])
    return refine_cells(edges, lambda edges: np.diff(weights @ distribution.cdf(edges)).clip(0))


def integrate_bivariate_density(log_density):
    """Return both marginals of the log-concave `log_density(x, y)`, whose scale is near 1."""
    result = optimize.minimize(lambda point: -log_density(*point), np.zeros(2))
    # The curvature only sets the grid. BFGS's own estimate of it is too rough.
    hessian = optimize.approx_fprime(
        result.x, lambda x: optimize.approx_fprime(x, lambda y: -log_density(*y), 1e-4), 1e-4
    )
    covariance, marginals = np.linalg.inv(hessian), []
    for order in ([0, 1], [1, 0]):
        factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
        outer, inner = np.linspace(-16, 16, 641)[:, None], np.linspace(-16, 16, 65)
        first = result.x[order[0]] + factor[0, 0] * outer
        second = result.x[order[1]] + factor[1, 0] * outer + factor[1, 1] * inner
        probabilities = normalise_log_weights(log_density(*((first, second)[i] for i in order)))
        marginals.append(Marginal(first.ravel(), probabilities.sum(axis=1)))
    return marginals
