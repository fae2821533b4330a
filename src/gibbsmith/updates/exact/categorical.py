"""Categorical draws from unnormalised log weights."""

from functools import reduce
from itertools import accumulate

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import exp
from gibbsmith.algebra.expression import INFINITY, Expr, sum_terms
from gibbsmith.algebra.primitive import drop_interval, less, less_equal, maximum, select


def sanitise_log_weight(log_weight: Expr) -> Expr:
    """Return `log_weight`, with NaN replaced by -inf."""
    return select(less(-INFINITY, drop_interval(log_weight)), log_weight, -INFINITY)


def draw_categorical(log_weights: list[Expr], fallback: Expr, first_outcome: int) -> Expr:
    """Return `first_outcome + k` with probability proportional to exp(`log_weights[k]`).

    The draw inverts the distribution function. It is `fallback` if every weight is zero.
    """
    if len(log_weights) == 2:
        has_support = less(-INFINITY, maximum(*log_weights))
        log_odds = drop_interval(log_weights[0]) - drop_interval(log_weights[1])
        is_second = less(random.draw_uniform() * (1 + exp(log_odds)), 1)
        return select(has_support, first_outcome + is_second, fallback)
    max_log_weight = drop_interval(reduce(maximum, log_weights))
    cumulative_weights = list(
        accumulate(exp(drop_interval(log_weight) - max_log_weight) for log_weight in log_weights)
    )
    total_weight = drop_interval(cumulative_weights[-1])
    threshold = random.draw_uniform() * total_weight
    index = sum_terms(less_equal(weight, threshold) for weight in cumulative_weights[:-1])
    return select(less(0, total_weight), first_outcome + index, fallback)
