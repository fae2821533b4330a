"""The probability that the censored elements of a normal or t vector lie within their bounds."""

import numpy as np

from gibbsmith.algebra.array_types import FloatArray

_POINT_COUNT = 256  # a power of 2, for a Sobol sequence; empirical
_MAX_BLOCK_VALUES = 1 << 18  # vectors times points; empirical


def compute_log_rectangle_probability(
    mean: FloatArray,
    scale_matrix: FloatArray,
    degrees_of_freedom: FloatArray,
    observed: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> FloatArray:
    """Return log P(lower <= the last c elements <= upper | the first k are observed); shape (n,).

    The shapes are (n, k + c) for `mean`, (n, k + c, k + c) for `scale_matrix`, (n,) for
    `degrees_of_freedom` (infinite for a normal), (n, k) for `observed` and (n, c) for the bounds.

    The result is exact if c is 1. Otherwise it is the quasi-Monte Carlo estimate of Genz and Bretz
    (2002), "Comparison of methods for the computation of multivariate t probabilities". The points
    are fixed, so that it is a smooth function of the parameters.
    """
    from scipy.special import logsumexp
    from scipy.stats import qmc

    censored_count = lower.shape[1]
    points = np.full((1, 1), 0.5)
    if censored_count > 1:
        sequence = qmc.Sobol(censored_count, scramble=False)
        points = sequence.random(_POINT_COUNT) + 0.5 / _POINT_COUNT
    arguments = mean, scale_matrix, degrees_of_freedom, observed, lower, upper
    results, block_size = np.empty(len(mean)), _MAX_BLOCK_VALUES // len(points)
    for start in range(0, len(mean), block_size):
        block = slice(start, start + block_size)
        log_weights = _compute_log_weights(points, *(array[block] for array in arguments))
        results[block] = logsumexp(log_weights, axis=1) - np.log(len(points))
    return results


def _compute_log_weights(
    points: FloatArray,
    mean: FloatArray,
    scale_matrix: FloatArray,
    degrees_of_freedom: FloatArray,
    observed: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> FloatArray:
    """Return the (n, point) log products of each censored element's conditional probability."""
    from scipy import special

    factor = np.linalg.cholesky(scale_matrix)
    observed_count, size = observed.shape[1], mean.shape[1]
    is_normal, df = bool(np.isinf(degrees_of_freedom).all()), degrees_of_freedom[:, None]
    whitened = np.zeros((len(mean), len(points), size))
    log_weights = np.zeros(whitened.shape[:2])
    for i in range(size):
        previous, index = whitened[:, : 1 if i <= observed_count else None, :i], i - observed_count
        centre = mean[:, i, None] + np.einsum("npj,nj->np", previous, factor[:, i, :i])
        if index < 0:
            whitened[:, :, i] = (observed[:, i, None] - centre) / factor[:, i, i, None]
            continue
        spread = 1.0 if is_normal else np.sqrt((df + (previous**2).sum(axis=2)) / (df + i))
        a, b = (
            (x[:, index, None] - centre) / (factor[:, i, i, None] * spread) for x in (lower, upper)
        )
        sign = np.where(a > -b, -1.0, 1.0)  # reflect into the lower tail, which keeps its precision
        ends = np.minimum(sign * a, sign * b), np.maximum(sign * a, sign * b)
        with np.errstate(divide="ignore"):
            log_a, log_b = (
                special.log_ndtr(x) if is_normal else np.log(special.stdtr(df + i, x)) for x in ends
            )
            log_mass = log_b + np.log(-np.expm1(log_a - log_b))
        log_weights += log_mass
        if i + 1 < size:
            log_cdf = np.logaddexp(log_a, log_mass + np.log(points[:, index]))
            quantile = (
                special.ndtri_exp(log_cdf)
                if is_normal
                else special.stdtrit(df + i, np.exp(log_cdf))
            )
            whitened[:, :, i] = sign * spread * quantile
    return log_weights
