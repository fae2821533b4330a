"""Gamma and beta functions that remain accurate and fast for large arguments."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gibbsmith.distributions import DISTRIBUTIONS
from gibbsmith.distributions.univariate import Univariate
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights

# Argument above which Stirling's series replaces differences of gamma functions (empirical).
_MIN_ASYMPTOTIC_ARGUMENT = 1e3
# Beta shape above which the Cornish-Fisher expansion is accurate to about 1e-6 (empirical).
_MIN_CORNISH_FISHER_SHAPE = 1e3
# Terms of a beta-binomial CDF above which quadrature replaces summation (empirical).
_MAX_SUM_TERMS = 60
# Bound on z-scores in the Cornish-Fisher expansion; the normal tail beyond it is below 1e-32.
_MAX_Z_SCORE = 12
# Magnitude of a z-score below which r* loses precision to cancellation (empirical).
_MIN_SIGNED_ROOT = 1.0
# Smallest x for which 1 - x keeps ten digits of x.
_MIN_REFLECTED_ARGUMENT = 1e-6
# Second beta shape that represents infinity in the gamma limit.
_LIMITING_BETA_SHAPE = 1e100
# Magnitude of an exponent that does not underflow: exp(-700) is about 1e-304.
_MAX_EXPONENT = 700
# Nodes of the Gauss-Hermite rule for the beta-binomial CDF (empirical).
_HERMITE_ORDER = 12

type _BinaryFunction = Callable[[Array, Array], Array]
type _BetaFunction = Callable[[Array, Array, Array], Array]


def get_distribution(name: str) -> Univariate:
    """Return the univariate distribution with the BUGS name `name`."""
    distribution = DISTRIBUTIONS[name]
    assert isinstance(distribution, Univariate)
    return distribution


def _dispatch_by_magnitude(
    a: Array, count: Array, direct: _BinaryFunction, asymptotic: _BinaryFunction
) -> Array:
    is_large = a > _MIN_ASYMPTOTIC_ARGUMENT
    if not is_large.any():
        return direct(a, count)
    if is_large.all():
        return asymptotic(a, count)
    return np.where(is_large, asymptotic(np.maximum(a, 1.0), count), direct(a, count))


def log_scaled_rising_factorial(a: Array, count: Array) -> Array:
    """Return log(Γ(a + count) / (Γ(a) a^count)), which tends to 0 as `a` grows."""
    return _dispatch_by_magnitude(
        a,
        count,
        lambda a, n: special.gammaln(a + n) - special.gammaln(a) - n * np.log(a),
        lambda a, n: (a + n - 0.5) * np.log1p(n / a) - n - n / a / (12 * (a + n)),
    )


def log_gamma_remainder(x: Array) -> Array:
    """Return log Γ(x) - x log x + x, which is O(log x)."""
    clipped = np.minimum(x, _MIN_ASYMPTOTIC_ARGUMENT)
    direct = special.gammaln(clipped) - clipped * np.log(clipped) + clipped
    log_term: Array = np.log(2 * np.pi / x)
    asymptotic: Array = log_term / 2 + 1 / (12 * x)
    return np.where(x > clipped, asymptotic, direct)


def log_ratio(denominator: Array, numerator: Array, difference: Array) -> Array:
    """Return log(numerator / denominator), given their `difference` to full precision."""
    is_near = np.abs(difference) < denominator / 2
    near_ratio = np.log1p(np.where(is_near, difference, 0) / denominator)
    return np.asarray(np.where(is_near, near_ratio, np.log(numerator / denominator)))


def digamma_difference(a: Array, count: Array) -> Array:
    """Return ψ(a + count) - ψ(a)."""
    return _dispatch_by_magnitude(
        a,
        count,
        lambda a, n: special.digamma(a + n) - special.digamma(a),
        lambda a, n: np.log1p(n / a) + n / a / (a + n) * (0.5 + (1 / a + 1 / (a + n)) / 12),
    )


def trigamma_difference(a: Array, count: Array) -> Array:
    """Return ψ'(a) - ψ'(a + count) to six digits, which is sufficient for a Hessian."""
    return _dispatch_by_magnitude(
        a,
        count,
        lambda a, n: _trigamma(a) - _trigamma(a + n),
        lambda a, n: n / a / (a + n) * (1 + (1 / a + 1 / (a + n)) / 2),
    )


def _trigamma(x: Array) -> Array:
    # `scipy.special.polygamma` uses the Hurwitz zeta function and is ten times slower.
    r = 1 / (x + 3)
    series: Array = r * (1 + r * (1 / 2 + r * (1 / 6 + r * r * (r * r / 42 - 1 / 30))))
    series += 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2
    return series


def dispatch_by_shape(
    exact: _BetaFunction, asymptotic: _BetaFunction, argument: Array | float, a: Array, b: Array
) -> Array:
    """Evaluate a function of Beta(a, b) at `argument`, by `asymptotic` for large shapes.

    `exact` is used otherwise; its cost grows with the shapes. The arrays are broadcast.
    """
    argument, a, b = np.broadcast_arrays(argument, a, b)
    is_large = np.minimum(a, b) > _MIN_CORNISH_FISHER_SHAPE
    if is_large.all() or not is_large.any():
        return (asymptotic if is_large.all() else exact)(argument, a, b)
    values = np.empty(a.shape)
    for function, rows in ((asymptotic, is_large), (exact, ~is_large)):
        values[rows] = function(argument[rows], a[rows], b[rows])
    return values


def _compute_logit_cumulants(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """Return the mean, sd, skewness and excess kurtosis of logit Beta(a, b), for large shapes."""
    u, v = 1 / a, 1 / b
    variance = u + v + (u * u + v * v) / 2
    sd = np.sqrt(variance)
    mean = np.log(a * v) + (v - u) * (0.5 + (u + v) / 12)
    return mean, sd, (v * v - u * u) / (variance * sd), 2 * (u * u * u + v * v * v) / variance**2


def approximate_beta_cdf(x: Array, a: Array, b: Array) -> Array:
    """Return the Beta(a, b) CDF at `x` to about 1e-6, for large shapes.

    Uses the expansion of Cornish and Fisher (1938), "Moments and cumulants in the specification of
    distributions", on the logit scale.
    """
    mean, sd, skew, kurtosis = _compute_logit_cumulants(a, b)
    z = np.clip((special.logit(x) - mean) / sd, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    second_order_term = z * (skew**2 * (4 * z * z - 7) / 36 - kurtosis * (z * z - 3) / 24)
    return np.asarray(special.ndtr(z - skew * (z * z - 1) / 6 + second_order_term))


def approximate_beta_quantile(level: Array, a: Array, b: Array) -> Array:
    """Return the Beta(a, b) quantile at `level` by the Cornish-Fisher expansion of the logit."""
    mean, sd, skew, kurtosis = _compute_logit_cumulants(a, b)
    z = special.ndtri(level)
    second_order_term = z * (kurtosis * (z * z - 3) / 24 - skew**2 * (2 * z * z - 5) / 36)
    return np.asarray(special.expit(mean + sd * (z + skew * (z * z - 1) / 6 + second_order_term)))


def gamma_cdf(x: Array, shape: Array, rate: Array) -> Array:
    """Return the Gamma(shape, rate) CDF at `x`, as the limit of a beta CDF for large shapes."""
    return dispatch_by_shape(
        lambda x, a, _: get_distribution("dgamma").cdf(x, a, 1.0),
        lambda x, a, b: approximate_beta_cdf(np.minimum(x / b, 1), a, b),
        x * rate,
        shape,
        np.array(_LIMITING_BETA_SHAPE),
    )


def _approximate_beta_tail(x: Array, a: Array, b: Array, is_upper: Array) -> Array:
    """Return a tail of Beta(a, b) at `x` to a relative error of about 1e-5, for large shapes.

    Uses the modified signed root r* of Barndorff-Nielsen (1986), "Inference on full or partial
    parameters based on the standardized signed log likelihood ratio".
    """
    mean, complement = a / (a + b), b / (a + b)
    relative_a, relative_b = (x - mean) / mean, np.maximum((mean - x) / complement, -1)
    wald_score = relative_a * np.sqrt(a / complement)
    with np.errstate(divide="ignore", invalid="ignore"):
        deviance = a * (relative_a - np.log1p(relative_a)) + b * (relative_b - np.log1p(relative_b))
        root: Array = np.copysign(np.sqrt(2 * deviance), wald_score)
        score: Array = np.where(np.isinf(root), root, root + np.log(wald_score / root) / root)
    tail: Array = special.ndtr(np.where(is_upper, -score, score))
    is_central = np.abs(wald_score) < _MIN_SIGNED_ROOT
    cdf = approximate_beta_cdf(x[is_central], a[is_central], b[is_central])
    tail[is_central] = np.where(is_upper[is_central], 1 - cdf, cdf)
    return tail


def beta_tail_probability(x: float, a: Array, b: Array, is_upper: Array) -> Array:
    """Return the upper tail of Beta(a, b) at `x` where `is_upper`, else the lower tail."""
    values, a, b, is_upper = np.broadcast_arrays(x, a, b, is_upper)
    is_large = np.minimum(a, b) > _MIN_CORNISH_FISHER_SHAPE
    tail, lower, upper = np.empty(a.shape), ~is_large & ~is_upper, ~is_large & is_upper
    tail[is_large] = _approximate_beta_tail(*(v[is_large] for v in (values, a, b, is_upper)))
    tail[lower] = special.betainc(a[lower], b[lower], x)
    # The reflection is faster than `betaincc`, but 1 - x loses the digits of a small x.
    tail[upper] = (
        special.betainc(b[upper], a[upper], 1 - x)
        if x > _MIN_REFLECTED_ARGUMENT
        else special.betaincc(a[upper], b[upper], x)
    )
    return tail


def gamma_tail_probability(x: float, shape: Array, rate: Array, is_upper: Array) -> Array:
    """Return the upper tail of Gamma(shape, rate) at `x` where `is_upper`, else the lower tail."""
    values, shape, is_upper = np.broadcast_arrays(x * rate, shape, is_upper)
    is_large = shape > _MIN_CORNISH_FISHER_SHAPE
    tail, lower, upper = np.empty(shape.shape), ~is_large & ~is_upper, ~is_large & is_upper
    b = np.full(np.count_nonzero(is_large), _LIMITING_BETA_SHAPE)
    beta_values: Array = np.minimum(values[is_large] / b, 1)
    tail[is_large] = _approximate_beta_tail(beta_values, shape[is_large], b, is_upper[is_large])
    tail[lower] = special.gammainc(shape[lower], values[lower])
    tail[upper] = special.gammaincc(shape[upper], values[upper])
    return tail


def beta_binomial_strict_cdf(count: Array, trials: Array, a: Array, b: Array) -> Array:
    """Return P(X < count) for X ~ BetaBinomial(trials, a, b), in time independent of `trials`."""
    count, trials, a, b = np.broadcast_arrays(count, trials, a, b)
    cdf = np.empty(count.shape)
    is_lower_tail = count <= _MAX_SUM_TERMS
    is_upper_tail = ~is_lower_tail & (trials - count < _MAX_SUM_TERMS)
    is_central = ~is_lower_tail & ~is_upper_tail
    cdf[is_lower_tail] = _sum_beta_binomial_pmf(
        count[is_lower_tail], trials[is_lower_tail], a[is_lower_tail], b[is_lower_tail]
    )
    cdf[is_upper_tail] = 1 - _sum_beta_binomial_pmf(
        (trials - count + 1)[is_upper_tail],
        trials[is_upper_tail],
        b[is_upper_tail],
        a[is_upper_tail],
    )
    cdf[is_central] = _integrate_beta_inequality(
        a[is_central], b[is_central], count[is_central], (trials - count + 1)[is_central]
    )
    return np.clip(cdf, 0, 1)


def _sum_beta_binomial_pmf(count: Array, trials: Array, a: Array, b: Array) -> Array:
    log_mass = log_scaled_rising_factorial(b, trials) - log_scaled_rising_factorial(a + b, trials)
    log_mass -= trials * np.log1p(a / b)
    total = np.zeros(len(count))
    for value in range(int(count.max(initial=0))):
        total += np.exp(np.clip(log_mass, -_MAX_EXPONENT, 0)) * (value < count)
        remaining_trials = np.maximum(trials - value, 1)
        log_mass += np.log(
            remaining_trials * (a + value) / ((value + 1) * (remaining_trials - 1 + b))
        )
    return total


def _integrate_beta_inequality(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Return P(Beta(a, b) < Beta(c, d)) by Gauss-Hermite quadrature over the narrower logit."""
    is_swapped = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = np.where(is_swapped, [c, d, a, b], [a, b, c, d])
    nodes, weights = (part[:, None] for part in np.polynomial.hermite_e.hermegauss(_HERMITE_ORDER))
    shift = nodes * np.sqrt(1 / c + 1 / d)
    log_density = c * shift - (c + d) * np.log1p(c / (c + d) * np.expm1(shift))
    node_weights = normalise_log_weights(np.log(weights) + nodes**2 / 2 + log_density, axis=0)
    values = special.expit(np.log(c / d) + shift)
    probability = (
        node_weights
        * dispatch_by_shape(get_distribution("dbeta").cdf, approximate_beta_cdf, values, a, b)
    ).sum(axis=0)
    return np.asarray(np.where(is_swapped, 1 - probability, probability))
