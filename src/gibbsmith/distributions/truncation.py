"""Truncation of a univariate distribution to a closed interval, on the log scale."""

from collections.abc import Sequence

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import absolute, exp, log, log_phi, log_sum_exp, sqrt
from gibbsmith.algebra.expression import INFINITY, ZERO, Expr, to_expr
from gibbsmith.algebra.primitive import (
    clamp,
    floor,
    less,
    maximum,
    minimum,
    select,
    smooth_select,
)
from gibbsmith.distributions.base import Distribution, store_draw
from gibbsmith.distributions.continuous import NORMAL, STUDENT_T
from gibbsmith.distributions.finite_support import EnumeratedUnivariate, draw_category, logsumexp
from gibbsmith.distributions.log_scale import order_tails, reflect_interval
from gibbsmith.distributions.special import probit_of_log
from gibbsmith.distributions.univariate import Univariate
from gibbsmith.functions.lazy_array import LazyArray, map_elements

_MIN_UNIFORM = 2.0**-54  # half the spacing of uniform variates; 0 has an infinite quantile
# A log density that varies by less than this over an interval counts as constant there. At the
# square root of the float64 epsilon, that errs as much as the difference of two CDFs does.
_MAX_FLAT_VARIATION = 2.0**-26
# Below this log CDF, about 3000 standard deviations out, a normal tail is exponential to 7 digits.
_MIN_INVERTED_LOG_CDF = -5e6
_NORMALISER_ERROR_BOUND = 2.0**-48  # relative, of a log density or log mass: 16 float64 epsilons


def _compute_flat_interval(
    distribution: Univariate, lower: Expr, upper: Expr, *parameters: Expr
) -> tuple[Expr, Expr, Expr, Expr]:
    """Return whether the density is constant on the interval, and if so its bounds and log mass."""
    support = distribution.support_formula(*parameters)
    lower, upper = clamp(lower, *support), clamp(upper, *support)
    at_lower, at_midpoint, at_upper = (
        distribution.log_density_formula(x, *parameters)
        for x in (lower, 0.5 * (lower + upper), upper)
    )
    variation = absolute(at_lower - at_midpoint) + absolute(at_upper - at_midpoint)
    log_mass = at_midpoint + log(maximum(upper - lower, 0))
    return less(variation, _MAX_FLAT_VARIATION), lower, upper, log_mass


def _compute_log_mass(
    distribution: Univariate, lower: Expr | None, upper: Expr | None, *parameters: Expr
) -> Expr:
    """Return log P(`lower` < X <= `upper`), where None is no bound."""
    if lower is None or upper is None:
        bound = lower or upper
        assert bound is not None
        return distribution.compute_log_tails(bound, *parameters)[upper is None]
    log_mass = distribution.compute_log_interval(lower, upper, *parameters)
    if distribution.is_discrete:
        return log_mass
    is_flat, _, _, flat_log_mass = _compute_flat_interval(distribution, lower, upper, *parameters)
    return smooth_select(is_flat, flat_log_mass, log_mass)


def _compute_normal_quantile(
    uniform: Expr, lower: Expr | None, upper: Expr | None, mean: Expr, precision: Expr
) -> Expr:
    """Invert the CDF after reflecting the interval into the lower tail."""
    a, b = (bound and (bound - mean) * sqrt(precision) for bound in (lower, upper))
    if a and b and lower and upper:
        is_reflected = less(0, a + b)
        sign, nearest_bound = select(is_reflected, -1, 1), select(is_reflected, lower, upper)
        log_cdf_lower, log_cdf_upper = map(log_phi, reflect_interval(a, b))
        log_fraction = log(uniform + (1 - uniform) * exp(log_cdf_lower - log_cdf_upper))
    else:
        z, bound = a or b, lower or upper
        assert z is not None and bound is not None
        sign, nearest_bound = to_expr(-1 if a else 1), bound
        log_cdf_upper, log_fraction = log_phi(sign * z), log(uniform)
    return select(
        less(log_cdf_upper, _MIN_INVERTED_LOG_CDF),
        nearest_bound - log_fraction / ((nearest_bound - mean) * precision),
        mean + sign * probit_of_log(log_cdf_upper + log_fraction) / sqrt(precision),
    )


def _compute_truncated_quantile(
    distribution: Univariate,
    uniform: Expr,
    lower: Expr | None,
    upper: Expr | None,
    *parameters: Expr,
) -> Expr:
    """Return the quantile at `uniform`, or at 1 - `uniform`, given `lower` < X <= `upper`."""
    if distribution is NORMAL:
        return _compute_normal_quantile(uniform, lower, upper, *parameters)
    log_mass = _compute_log_mass(distribution, lower, upper, *parameters)
    log_tail = log_mass + log(uniform)
    is_upper_tail = to_expr(upper is None)
    if lower and upper:
        log_cdf = log_sum_exp(distribution.compute_log_tails(lower, *parameters)[0], log_tail)
        log_survival = log_sum_exp(
            distribution.compute_log_tails(upper, *parameters)[1], log_mass + log(1 - uniform)
        )
        is_upper_tail, log_tail = less(log_survival, log_cdf), minimum(log_cdf, log_survival)
    return distribution.compute_quantile(*order_tails(is_upper_tail, log_tail), *parameters)


def _get_exclusive_bounds(
    distribution: Univariate, lower: LazyArray | None, upper: LazyArray | None
) -> tuple[Expr | None, Expr | None]:
    """Return a and b such that a < X <= b is equivalent to `lower` <= X <= `upper`."""
    a, b = (bound.expr if bound else None for bound in (lower, upper))
    return (-floor(-a) - 1 if a and distribution.is_discrete else a), b


def log_interval_probability(
    distribution: Distribution,
    lower: LazyArray | None,
    upper: LazyArray | None,
    arguments: Sequence[LazyArray],
) -> LazyArray:
    """Return log P(lower <= X <= upper) for each row.

    X has `distribution` with the parameters `arguments`. The bounds are scalars per row, and one of
    them may be None for no bound.
    """
    assert isinstance(distribution, Univariate)
    if isinstance(distribution, EnumeratedUnivariate):
        return logsumexp(distribution.compute_log_masses(lower, upper, *arguments))
    bounds = _get_exclusive_bounds(distribution, lower, upper)
    return map_elements(lambda *x: _compute_log_mass(distribution, *bounds, *x), *arguments)


def log_truncation_factor(
    distribution: Distribution,
    lower: LazyArray | None,
    upper: LazyArray | None,
    arguments: Sequence[LazyArray],
) -> LazyArray:
    """Return the term that truncation adds to a log density: minus `log_interval_probability`.

    Far in a tail it cancels against the log density, leaving a rounding error of either sign. It is
    lowered by a bound on that error, because a positive error would be a false mode.
    """
    log_mass = log_interval_probability(distribution, lower, upper, arguments)
    return map_elements(
        lambda x: -x if x.is_constant else (_NORMALISER_ERROR_BOUND - 1) * x, log_mass
    )


def _is_half_t(
    distribution: Distribution, lower: LazyArray | None, upper: LazyArray | None, centre: LazyArray
) -> bool:
    if distribution is not STUDENT_T or upper or not lower:
        return False
    return (lower.expr - centre.expr).interval[:2] == (0, 0)


def draw_truncated(
    distribution: Distribution,
    lower: LazyArray | None,
    upper: LazyArray | None,
    arguments: Sequence[LazyArray],
) -> LazyArray:
    """Draw from `distribution` truncated to [lower, upper], by inverting its CDF.

    `arguments` are its parameters. The bounds are scalars per row, and one of them may be None for
    no bound.
    """
    assert isinstance(distribution, Univariate)
    if isinstance(distribution, EnumeratedUnivariate):
        log_masses = distribution.compute_log_masses(lower, upper, *arguments)
        weights = map_elements(lambda x, total: exp(x - total), log_masses, logsumexp(log_masses))
        return map_elements(lambda index: index - 1, draw_category(weights.store_elements()))
    if _is_half_t(distribution, lower, upper, arguments[0]):  # faster to compile than a quantile
        return map_elements(
            lambda centre, *x: centre + absolute(STUDENT_T.draw_scalar(ZERO, *x)), *arguments
        )
    a, b = _get_exclusive_bounds(distribution, lower, upper)

    def compute_draw(uniform: Expr, *parameters: Expr) -> Expr:
        x = _compute_truncated_quantile(distribution, uniform, a, b, *parameters)
        if distribution.is_discrete:
            return clamp(x, a + 1 if a else -INFINITY, floor(b) if b else INFINITY)
        if a and b:
            is_flat, start, stop, _ = _compute_flat_interval(distribution, a, b, *parameters)
            x = select(is_flat, start + uniform * (stop - start), x)
        return clamp(distribution.clamp_variate(x, *parameters), a or -INFINITY, b or INFINITY)

    uniform = store_draw(arguments[0].make_scalar(maximum(random.draw_uniform(), _MIN_UNIFORM)))
    return map_elements(compute_draw, uniform, *arguments)
