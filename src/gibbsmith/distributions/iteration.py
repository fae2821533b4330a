"""Loops for summation, quadrature and root finding on the log scale."""

import math
from collections.abc import Callable, Sequence

from gibbsmith.algebra.elementary import absolute, exp, log, sqrt
from gibbsmith.algebra.expression import ZERO, Expr
from gibbsmith.algebra.primitive import (
    clip,
    floor,
    less,
    less_equal,
    logical_and,
    logical_or,
    maximum,
    minimum,
    select,
)
from gibbsmith.algebra.routine import LogSum, Loop

# The trapezoid rule in w for t = exp(w - exp(-w)), which suits integrands like exp(-t) on (0, inf)
# (Takahasi and Mori, 1974, Double exponential formulas for numerical integration).
_FIRST_NODE, _NODE_SPACING, _NODE_COUNT = -3.5, 0.2, 39
_MAX_BRACKET = 1e308  # the sum of two such bounds' halves is finite
_BRACKET_TOLERANCE = 2.0**-51  # relative: the spacing of two or more float64 values
# Limits of regula falsi, on the residual and on the step as a fraction of the bracket; empirical.
_MAX_LINEAR_RESIDUAL, _RESIDUAL_TOLERANCE, _MIN_FRACTION = 4, 1e-12, 1e-4


def build_formula_loop(value: Expr) -> Loop:
    """Return a loop that only evaluates `value`, for a formula that few rows need."""
    return Loop((), tuple, lambda: ZERO, lambda: value)


def transform_result[Kind: (Loop, LogSum)](loop: Kind, transform: Callable[[Expr], Expr]) -> Kind:
    """Return `loop` with `transform` applied to its result."""
    return loop._replace(compute_result=lambda *state: transform(loop.compute_result(*state)))


def build_tail_integral_loop(compute_log_integrand: Callable[[Expr], Expr], rate: Expr) -> LogSum:
    """Return a loop for the log integral over t > 0 of a function that decays as exp(-rate t)."""

    def compute_log_term(index: Expr) -> Expr:
        node = _FIRST_NODE + _NODE_SPACING * index
        log_offset = node - exp(-node) - log(rate)
        log_weight = log_offset + log(_NODE_SPACING * (1 + exp(-node)))
        return compute_log_integrand(exp(log_offset)) + log_weight

    return LogSum(compute_log_term, _NODE_COUNT)


def _split_bracket(lower: Expr, upper: Expr) -> Expr:
    """Return the midpoint of a bracket, on the log scale if it spans magnitudes of one sign."""
    near, far = maximum(maximum(lower, -upper), 1), maximum(-lower, upper)
    magnitude = minimum(sqrt(near) * sqrt(far), 4 * near**2)  # small roots are the common case
    is_wide = logical_and(less(4 * near, far), logical_or(less(-2, lower), less_equal(upper, 0)))
    return select(is_wide, select(less(0, upper), magnitude, -magnitude), 0.5 * lower + 0.5 * upper)


def build_count_search_loop(compute_residual: Callable[[Expr], Expr]) -> Loop:
    """Return a loop for the smallest count at which an increasing residual is at least 0.

    The result is NaN if there is none.
    """

    def halve_bracket(lower: Expr, upper: Expr) -> tuple[Expr, Expr]:
        count = floor(_split_bracket(lower, upper))
        is_upper = less_equal(0, compute_residual(count))
        return select(is_upper, lower, count), select(is_upper, count, upper)

    return Loop(
        (-1, _MAX_BRACKET),
        halve_bracket,
        lambda lower, upper: less(maximum(_BRACKET_TOLERANCE * upper, 1), upper - lower),
        lambda lower, upper: select(less(upper, _MAX_BRACKET), upper, math.nan),
    )


def build_root_search_loop(compute_residual: Callable[[Expr], Expr]) -> Loop:
    """Return a loop for the root of an increasing residual, which is a log probability ratio.

    Bisection narrows the bracket until the residual is almost linear, and regula falsi with the
    Illinois rule (Dowell and Jarratt, 1971) finishes. The result is NaN if there is no root.
    """

    def narrow_bracket(*state: Expr) -> tuple[Expr, ...]:
        _, last_residual, lower, upper, at_lower, at_upper = state
        fraction = clip(at_lower / (at_lower - at_upper), _MIN_FRACTION, 1 - _MIN_FRACTION)
        is_linear = less(at_upper - at_lower, _MAX_LINEAR_RESIDUAL)
        x = select(is_linear, lower + fraction * (upper - lower), _split_bracket(lower, upper))
        residual = clip(compute_residual(x), -math.inf, math.inf)
        is_upper = less_equal(0, residual)
        damping = select(logical_and(is_linear, less(0, residual * last_residual)), 0.5, 1)
        return (
            *(x, residual, select(is_upper, lower, x), select(is_upper, x, upper)),
            select(is_upper, damping * at_lower, residual),
            select(is_upper, residual, damping * at_upper),
        )

    def should_continue(x: Expr, residual: Expr, lower: Expr, upper: Expr, *_: Expr) -> Expr:
        return logical_and(
            less(_BRACKET_TOLERANCE * maximum(absolute(x), 1), upper - lower),
            less(_RESIDUAL_TOLERANCE, absolute(residual)),
        )

    return Loop(
        (0, 0, -_MAX_BRACKET, _MAX_BRACKET, -math.inf, math.inf),
        narrow_bracket,
        should_continue,
        lambda x, *_: select(less(absolute(x), _MAX_BRACKET / 2), x, math.nan),
    )


def compute_quantile_residual(tails: Sequence[Expr], target_tails: Sequence[Expr]) -> Expr:
    """Return the log ratio of the smaller tails, signed to be positive above the quantile.

    `tails` and `target_tails` are the (log CDF, log survival probability) of a value and the
    quantile.
    """
    return select(less(*target_tails), tails[0] - target_tails[0], target_tails[1] - tails[1])
