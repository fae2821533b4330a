"""Log densities that stay accurate for huge counts and shapes.

The textbook formulas subtract terms of size n log n. These cancel the terms analytically (Loader,
2000, Fast and accurate computation of binomial probabilities). Counts need not be integers.
"""

import math
from collections.abc import Callable

from gibbsmith.algebra.elementary import (
    LOG_SQRT_2PI,
    absolute,
    approximate_lgamma_remainder,
    exp,
    lgamma,
    log,
    log1p,
    simplification_barrier,
)
from gibbsmith.algebra.expression import Expr, InstructionCost
from gibbsmith.algebra.interval import MAX_FINITE
from gibbsmith.algebra.primitive import drop_interval, less, logical_and, refine, select
from gibbsmith.distributions.log_scale import make_formula_primitive

_MIN_STIRLING_COUNT = 8  # Stirling's series is accurate to float64 from here
# Up to this count or shape, the textbook formulas have an absolute error below 1e-6.
MAX_ORDINARY_SIZE = 2.0**28


def is_large(size: Expr, limit: float = MAX_ORDINARY_SIZE) -> bool:
    """Return whether the count or shape `size` is known to exceed `limit` on some row."""
    lower, upper, _ = size.interval
    return lower > limit or (not size.loads and limit < upper < MAX_FINITE)


def refine_large_sizes(plain: Expr, build_accurate: Callable[[], Expr], *sizes: Expr) -> Expr:
    """Return the log density `plain`, evaluated by `build_accurate()` if one of `sizes` is large.

    `plain` also gives the limits at the boundary of the support, where the other formula is NaN.
    """
    if not any(map(is_large, sizes)):
        return plain
    accurate = drop_interval(build_accurate())
    return refine(select(less(absolute(accurate), math.inf), accurate, plain), plain)


def _lower_poisson_log_mass(count: Expr, mean: Expr, log_mean: Expr) -> Expr:
    count, mean, log_mean = map(drop_interval, (count, mean, log_mean))
    excess = simplification_barrier((mean - count) / count)
    half_deviance = count * simplification_barrier(excess - log1p(excess))
    return select(
        logical_and(less(_MIN_STIRLING_COUNT, count), less(absolute(excess), 0.5)),
        -half_deviance - 0.5 * log(count) - LOG_SQRT_2PI - approximate_lgamma_remainder(count),
        count * log_mean - mean - lgamma(count + 1),
    )


# The arguments are the count, the mean, and the log of the mean, which may have underflowed.
poisson_log_mass = make_formula_primitive(
    "poisson_log_mass",
    _lower_poisson_log_mass,
    cost=InstructionCost(per_vector=150),
    imports_scipy=True,
)


def binomial_log_mass(successes: Expr, failures: Expr, log_p: Expr, log_q: Expr) -> Expr:
    """Return the log mass of the two counts, given the logs of their probabilities."""
    trials = simplification_barrier(successes + failures)
    return (
        poisson_log_mass(successes, trials * exp(log_p), log(trials) + log_p)
        + poisson_log_mass(failures, trials * exp(log_q), log(trials) + log_q)
        - poisson_log_mass(trials, trials, log(trials))
    )


def log_gamma_log_density(log_x: Expr, shape: Expr) -> Expr:
    """Return the log density of log X at `log_x`, for X ~ Gamma(`shape`, 1)."""
    return poisson_log_mass(shape, exp(log_x), log_x) + log(shape)


def logit_beta_log_density(log_x: Expr, log_y: Expr, a: Expr, b: Expr) -> Expr:
    """Return the log density of logit X for X ~ Beta(`a`, `b`), at X = x and 1 - X = y."""
    return binomial_log_mass(a, b, log_x, log_y) + log(a) + log(b) - log(a + b)
