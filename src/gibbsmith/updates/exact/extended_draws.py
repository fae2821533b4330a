"""Exact draws of elements that have an extended end, as `native.tail_table` defines it."""

import math

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import exp, ilogit, log
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import clamp, drop_interval, less, logical_or, select
from gibbsmith.conditionals.families import BETA_FAMILY, ConditionalFamily
from gibbsmith.native.stores import Store, store
from gibbsmith.native.tail_table import MAX_NEGLIGIBLE_EXPONENT, MAX_NEGLIGIBLE_EXPONENT_AT_ONE

# Maps the load of the elements, and that of their excess if they have one, to its new value.
type Draws = dict[Expr, Expr]


def _draw_log_gamma(shape: Expr) -> Expr:
    """Return the log of a gamma variate with rate 1, which does not underflow for a small `shape`.

    See Marsaglia and Tsang (2000), "A simple method for generating gamma variables", section 6.
    """
    return log(random.draw_gamma(shape + 1)) - random.draw_exponential() / shape


def draw_with_excess(family: ConditionalFamily, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return a draw from the beta or gamma `family` with parameters `a` and `b`, and its excess."""
    if family is BETA_FAMILY:
        logit = drop_interval(_draw_log_gamma(a) - _draw_log_gamma(b))
        x = drop_interval(clamp(drop_interval(ilogit(logit)), MIN_POSITIVE, MAX_BELOW_ONE))
        return x, logit - log(x / (1 - x))
    log_value = drop_interval((_draw_log_gamma(a) - log(b)) * (1 / family.power))
    x = clamp(drop_interval(exp(log_value)), MIN_POSITIVE, MAX_FINITE)
    return x, log_value - clamp(log_value, math.log(MIN_POSITIVE), math.log(MAX_FINITE))


def can_reach_end(family: ConditionalFamily, a: Expr, b: Expr) -> Expr:
    """Return the condition that a draw from `family` with parameters `a` and `b` can be rounded."""
    if family is BETA_FAMILY:
        return logical_or(less(a, MAX_NEGLIGIBLE_EXPONENT), less(b, MAX_NEGLIGIBLE_EXPONENT_AT_ONE))
    return less(a * min(abs(family.power), 1), MAX_NEGLIGIBLE_EXPONENT)


def store_valid_draws(draws: Draws, is_valid: Expr) -> list[Store]:
    """Return stores of `draws` that keep the current values unless `is_valid` holds."""
    return [store(x, select(is_valid, draw, x)) for x, draw in draws.items()]


def draw_excess_at_zero(tail_index: Expr) -> Expr:
    """Return log(x / e) given x < e, for a density proportional to x^(`tail_index` - 1) below e."""
    return -random.draw_exponential() / tail_index
