"""Differences of probabilities and of log gamma functions, without underflow or cancellation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import (
    LOG_SQRT_2PI,
    approximate_digamma_remainder,
    approximate_lgamma_remainder,
    approximate_mills_ratio,
    digamma,
    exp,
    expm1,
    ilogit,
    lgamma,
    log,
    log1p,
    phi,
    shift_gamma_argument,
    simplification_barrier,
)
from gibbsmith.algebra.expression import Expr, InstructionCost
from gibbsmith.algebra.interval import EXTENDED_REAL, REAL, Interval
from gibbsmith.algebra.primitive import (
    Primitive,
    clip,
    drop_interval,
    less,
    maximum,
    minimum,
    select,
)
from gibbsmith.algebra.routine import make_numpy_function

type LogTails = tuple[Expr, Expr]  # log P(X <= x) and log P(X > x)

LOG_PROBABILITY = Interval(-math.inf, 0)
LOG_HALF = math.log(0.5)
# Below this log p, the functions p, log(1 + p) and 1 - exp(-p) are equal in float64.
NEGLIGIBLE_LOG_PROBABILITY = -40
_MAX_SUBTRACTED_ARGUMENT = 1e3  # up to this, log gamma has an absolute error below 1e-12


def make_formula_primitive(name: str, formula: Callable[..., Expr], **options: Any) -> Primitive:
    """Return a primitive that evaluates `formula`, and hides its structure from simplification.

    `options` are further arguments of `Primitive`.
    """
    return Primitive(name, make_numpy_function(formula), formula, **options)


def _lower_log_complement(log_p: Expr) -> Expr:
    complement = simplification_barrier(-expm1(log_p))
    rounding_error = simplification_barrier(1 - complement) - exp(log_p)
    return log(complement) + select(less(log_p, LOG_HALF), rounding_error, 0)


# log(1 - p) from log p, with full relative precision.
log_complement: Primitive = make_formula_primitive(
    "log_complement",
    _lower_log_complement,
    derivatives=lambda log_p: (drop_interval(exp(log_p) / expm1(log_p)),),
    interval=LOG_PROBABILITY,
    cost=InstructionCost(per_vector=70),
    definition=lambda log_p: log(simplification_barrier(1 - exp(log_p))),
)
# log(1 - exp(-exp(x))): the log CDF for the log cumulative hazard x.
log_icloglog: Primitive = make_formula_primitive(
    "log_icloglog",
    lambda x: select(less(x, NEGLIGIBLE_LOG_PROBABILITY), x, _lower_log_complement(-exp(x))),
    derivatives=lambda x: (drop_interval(exp(x - exp(x) - drop_interval(log_icloglog(x)))),),
    interval=LOG_PROBABILITY,
    cost=InstructionCost(per_vector=90),
    definition=lambda x: log(simplification_barrier(1 - exp(-exp(x)))),
)


def invert_cumulative_hazard(log_cdf: Expr, log_survival: Expr) -> Expr:
    """Return the log cumulative hazard at which the tails are `log_cdf` and `log_survival`."""
    return select(less(log_cdf, NEGLIGIBLE_LOG_PROBABILITY), log_cdf, log(-log_survival))


def order_tails(is_upper: Expr, log_tail: Expr) -> LogTails:
    """Return both log tails, given the upper one if `is_upper` and otherwise the lower one."""
    other_tail = log_complement(minimum(log_tail, 0))
    return select(is_upper, other_tail, log_tail), select(is_upper, log_tail, other_tail)


def subtract_probabilities(log_larger: Expr, log_smaller: Expr) -> Expr:
    """Return log(exp(`log_larger`) - exp(`log_smaller`)), or -inf if that is not positive."""
    return log_larger + log_complement(clip(log_smaller - log_larger, -math.inf, 0))


def reflect_interval(lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
    """Return (`lower`, `upper`) or its reflection in 0, whichever has the smaller midpoint."""
    return minimum(lower, -upper), minimum(upper, -lower)


def log_logistic_interval(lower: Expr, upper: Expr) -> Expr:
    """Return log(ilogit(`upper`) - ilogit(`lower`))."""
    lower, upper = reflect_interval(lower, upper)
    # The far tail is exponential, so shifting the interval towards 0 scales its probability.
    shift = minimum(upper - NEGLIGIBLE_LOG_PROBABILITY, 0)
    return log(ilogit(upper - shift) - ilogit(lower - shift)) + shift


def _lower_log_normal_interval(lower: Expr, upper: Expr) -> Expr:
    # Both CDFs are divided by exp(-nearest^2 / 2), which is the factor that underflows.
    lower, upper = map(simplification_barrier, reflect_interval(lower, upper))
    nearest = minimum(upper, 0)
    upper_ratio = approximate_mills_ratio(upper)
    scaled_upper = select(less(upper, 0), upper_ratio, 1 - exp(-0.5 * upper**2) * upper_ratio)
    scaled_lower = exp(0.5 * (nearest - lower) * (nearest + lower)) * approximate_mills_ratio(lower)
    return log(maximum(scaled_upper - scaled_lower, 0)) - 0.5 * nearest**2


def _differentiate_log_normal_interval(lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
    log_normaliser = log_normal_interval(lower, upper) + LOG_SQRT_2PI
    lower_slope, upper_slope = (
        drop_interval(exp(-0.5 * bound**2 - log_normaliser)) for bound in (lower, upper)
    )
    return -lower_slope, upper_slope


# log(Phi(upper) - Phi(lower)).
log_normal_interval: Primitive = make_formula_primitive(
    "log_normal_interval",
    _lower_log_normal_interval,
    derivatives=_differentiate_log_normal_interval,
    interval=LOG_PROBABILITY,
    cost=InstructionCost(per_vector=80),
    definition=lambda lower, upper: log(phi(upper) - phi(lower)),
)


def _shift_rising_arguments(a: Expr, n: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the arguments of Stirling's series for `a` and `a + n`, and their exact difference."""
    start, stop = (shift_gamma_argument(x)[0] for x in (a, a + n))
    difference = select(less(minimum(a, a + n), 8), stop - start, n)
    return start, stop, difference


def _lower_log_rising_factorial(a: Expr, n: Expr) -> Expr:
    a, n = simplification_barrier(a), simplification_barrier(n)
    start, stop, difference = _shift_rising_arguments(a, n)
    return (
        (stop - 0.5) * log1p(difference / start)
        + difference * (log(start) - 1)
        + approximate_lgamma_remainder(stop)
        - approximate_lgamma_remainder(start)
        - log(shift_gamma_argument(a + n)[1])
        + log(shift_gamma_argument(a)[1])
    )


_evaluate_stirling_difference = make_numpy_function(_lower_log_rising_factorial)


def _evaluate_log_rising_factorial(a: Any, n: Any) -> FloatArray:
    """Subtract two log gammas, which is faster in NumPy, except where they would cancel."""
    values: FloatArray = np.array(lgamma.numpy_function(a + n) - lgamma.numpy_function(a))
    a, n = np.broadcast_arrays(a, n)
    if (is_large := a > _MAX_SUBTRACTED_ARGUMENT).any():
        values[is_large] = _evaluate_stirling_difference(a[is_large], n[is_large])
    return values


def _lower_digamma_difference(a: Expr, n: Expr) -> Expr:
    a, n = simplification_barrier(a), simplification_barrier(n)
    start, _, difference = _shift_rising_arguments(a, n)

    def compute_remainder(x: Expr) -> Expr:
        z, product, derivative = shift_gamma_argument(x)
        return simplification_barrier(approximate_digamma_remainder(z) - derivative / product)

    return log1p(difference / start) + compute_remainder(a + n) - compute_remainder(a)


_digamma_difference = make_formula_primitive(
    "digamma_difference", _lower_digamma_difference, cost=lgamma.cost
)


def _differentiate_log_rising_factorial(a: Expr, n: Expr) -> tuple[Expr, Expr]:
    return _digamma_difference(a, n), digamma(a + n)


# log Gamma(a + n) - log Gamma(a), accurate however large a is.
log_rising_factorial: Primitive = Primitive(
    "log_rising_factorial",
    _evaluate_log_rising_factorial,
    _lower_log_rising_factorial,
    imports_scipy=True,
    derivatives=_differentiate_log_rising_factorial,
    interval=lambda a, n: REAL if a.lower > 0 <= n.lower else EXTENDED_REAL,
    cost=lgamma.cost,
    definition=lambda a, n: lgamma(a + n) - lgamma(a),
)
