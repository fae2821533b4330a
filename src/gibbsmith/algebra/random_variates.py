"""The basic random variates, from which all other draws are built.

Each call returns a new, independent variate. Invalid parameters give NaN.
"""

import itertools

from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.expression import NAN, ONE, Expr, Operand, to_expr
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    floor,
    is_between,
    less,
    less_equal,
    logical_all,
    minimum,
    select,
)

_variate_counter = itertools.count()

# NumPy's discrete samplers return int64, whose maximum is 9.2e18.
_MAX_EVENT_COUNT = 1e18
# NumPy's Poisson sampler has a rounding error of mean log(mean) epsilons in its acceptance test.
_MAX_POISSON_MEAN = 1e10
# Gamma variates with a smaller shape underflow to 0 too often, so they are drawn on the log scale.
MIN_DIRECT_GAMMA_SHAPE = 0.1  # empirical


def _make_variate(sampler: str, is_valid: Expr, *parameters: Operand) -> Expr:
    """Return a variate from NumPy's `sampler`, or NaN where `is_valid` is false.

    Invalid `parameters` are replaced by 1, because they can make the sampler loop indefinitely.
    """
    safe_parameters = tuple(select(is_valid, parameter, 1) for parameter in parameters)
    return select(is_valid, Expr("random", safe_parameters, (next(_variate_counter), sampler)), NAN)


def draw_uniform() -> Expr:
    """Return a uniform variate on [0, 1)."""
    return _make_variate("standard_uniform", ONE)


def draw_normal() -> Expr:
    """Return a standard normal variate."""
    return _make_variate("standard_normal", ONE)


def draw_exponential() -> Expr:
    """Return an exponential variate with rate 1."""
    return _make_variate("standard_exponential", ONE)


def draw_gamma(shape: Operand) -> Expr:
    """Return a gamma variate with `shape` and rate 1."""
    if to_expr(shape).interval[:2] == (1, 1):
        return draw_exponential()
    return _make_variate(
        "standard_gamma", logical_all(less(0, shape), less_equal(shape, MAX_FINITE)), shape
    )


def draw_log_gamma(shape: Expr) -> Expr:
    """Return the log of a gamma variate with `shape` and rate 1, without underflow."""
    if shape.interval.lower >= MIN_DIRECT_GAMMA_SHAPE:
        return log(draw_gamma(shape))
    return log(draw_gamma(shape + 1)) - draw_exponential() / shape


def draw_beta(a: Expr, b: Expr) -> Expr:
    """Return a beta variate with shapes `a` and `b`."""
    return _make_variate(
        "beta",
        logical_all(
            is_between(MIN_POSITIVE, a, MAX_FINITE), is_between(MIN_POSITIVE, b, MAX_FINITE)
        ),
        a,
        b,
    )


def draw_poisson(mean: Expr) -> Expr:
    """Return a Poisson variate with `mean`."""
    # A huge mean is a normal distribution, of which the rescaled variate is a sample.
    capped_mean = minimum(mean, _MAX_POISSON_MEAN)
    count = _make_variate("poisson", is_between(0, mean, MAX_FINITE), capped_mean)
    rescaled = floor(mean + (count - capped_mean) * (mean / _MAX_POISSON_MEAN) ** 0.5 + 0.5)
    return select(less(_MAX_POISSON_MEAN, mean), rescaled, count)


def draw_binomial(probability: Expr, trials: Expr) -> Expr:
    """Return the number of successes in `trials` trials with success `probability`."""
    is_valid = logical_all(is_between(0, probability, 1), is_between(0, trials, _MAX_EVENT_COUNT))
    return _make_variate("binomial", is_valid, probability, trials)


def draw_inverse_gaussian(mean: Expr, shape: Expr) -> Expr:
    """Return an inverse Gaussian variate with `mean` and `shape`."""
    return _make_variate("wald", logical_all(less(0, mean), less(0, shape)), mean, shape)


def is_random(expr: Expr) -> bool:
    """Return whether `expr` contains a random variate."""
    visited, pending = set(), [expr]
    while pending:
        if (node := pending.pop()).op == "random":
            return True
        if node.is_varying and node not in visited:
            visited.add(node)
            pending += node.args
    return False
