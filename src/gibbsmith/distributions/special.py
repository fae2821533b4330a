"""The log tail probabilities and quantiles of the gamma and beta distributions.

SciPy computes them where it is accurate. Quadrature takes over where its result underflows or
loses digits, and a search where its quantile does not reproduce the probability.
"""

import math
from collections.abc import Callable

from gibbsmith.algebra.elementary import (
    absolute,
    exp,
    expm1,
    lgamma,
    log,
    log1p,
    log_ilogit,
    simplification_barrier,
)
from gibbsmith.algebra.expression import Expr, InstructionCost, Operand
from gibbsmith.algebra.interval import MIN_POSITIVE, Interval
from gibbsmith.algebra.primitive import (
    Primitive,
    drop_interval,
    equal,
    is_between,
    is_call_to,
    less,
    logical_all,
    logical_not,
    logical_or,
    maximum,
    minimum,
    select,
)
from gibbsmith.algebra.routine import LogSum, Loop, Routine
from gibbsmith.distributions import saddle_point
from gibbsmith.distributions.iteration import (
    build_formula_loop,
    build_root_search_loop,
    build_tail_integral_loop,
    compute_quantile_residual,
    transform_result,
)
from gibbsmith.distributions.log_scale import (
    LOG_PROBABILITY,
    LogTails,
    invert_cumulative_hazard,
    log_complement,
    log_icloglog,
    log_rising_factorial,
    make_formula_primitive,
)

# Limits of SciPy's accuracy; empirical. Its gamma series is cut off early for a large shape.
_MIN_LIBRARY_PROBABILITY = 1e-200
MAX_LIBRARY_SHAPE, _MIN_LARGE_SHAPE_PROBABILITY = 1e4, 1e-5
_MIN_ORDINARY_SHAPE, _MIN_ORDINARY_PROBABILITY = 0.05, 1e-12  # its quantiles need no check
_MIN_ROUNDED_COMPLEMENT = 1e-4  # a smaller y loses over 4 digits in 1 - y
_QUANTILE_LOG_TOLERANCE = 1e-9  # on the log tail probability at a quantile
_LIBRARY_COST = InstructionCost(per_vector=60, per_lane=800)  # empirical


def _make_scipy_primitive(name: str) -> Primitive:
    return Primitive(name, name)


gamma_cdf = Primitive("gammainc", "gammainc", interval=Interval(0, 1))
beta_cdf = Primitive("betainc", "betainc", interval=Interval(0, 1))
probit_of_log = _make_scipy_primitive("ndtri_exp")
_gamma_survival, _beta_survival = map(_make_scipy_primitive, ("gammaincc", "betaincc"))
_gamma_quantile, _gamma_inverse_survival = map(
    _make_scipy_primitive, ("gammaincinv", "gammainccinv")
)
_beta_quantile, _beta_inverse_survival = map(_make_scipy_primitive, ("betaincinv", "betainccinv"))


def _is_one(x: Expr) -> bool:
    return x.interval[:2] == (1, 1)


def is_finite(x: Expr) -> Expr:
    """Return the condition that `x` is finite, tested at run time whatever its interval."""
    return less(absolute(drop_interval(x)), math.inf)


def _make_tail_primitive(
    name: str,
    formula: Callable[..., Expr],
    rewrite: Callable[..., Expr | None],
    probability: Callable[..., Expr],
) -> Primitive:
    """Return the primitive for the log probability `formula`, with the closed forms `rewrite`.

    Its definition is the log of `probability`.
    """
    return make_formula_primitive(
        name,
        formula,
        interval=LOG_PROBABILITY,
        rewrite=rewrite,
        cost=_LIBRARY_COST,
        definition=lambda *args: log(probability(*args)),
        imports_scipy=True,
    )


def _build_gamma_tail_loop(direction: Expr, shape: Expr, log_x: Expr) -> LogSum:
    """Integrate the density of log X from `log_x` to infinity in `direction`, 1 or -1."""
    x = exp(log_x)
    loop = build_tail_integral_loop(
        lambda t: shape * direction * t - x * expm1(direction * t), absolute(x - shape)
    )
    return transform_result(loop, saddle_point.log_gamma_log_density(log_x, shape).__add__)


def _build_beta_tail_loop(a: Expr, b: Expr, log_x: Expr, log_y: Expr) -> LogSum:
    """Integrate the density of logit X from minus infinity to log(x / y)."""
    x, y = exp(log_x), exp(log_y)

    def compute_log_ratio(t: Expr) -> Expr:
        return select(
            less(x, y),
            -a * t - (a + b) * log1p(x * expm1(-t)),
            b * t - (a + b) * log1p(y * expm1(t)),
        )

    loop = build_tail_integral_loop(compute_log_ratio, absolute(a * y - b * x))
    return transform_result(loop, saddle_point.logit_beta_log_density(log_x, log_y, a, b).__add__)


_integrate_gamma_tail = Routine("gamma_tail", 3, _build_gamma_tail_loop)
_integrate_beta_tail = Routine("beta_tail", 4, _build_beta_tail_loop)


def _get_gamma_threshold(shape: Expr) -> Expr:
    """Return the tail probability below which SciPy's result is inaccurate."""
    is_small = less(shape, MAX_LIBRARY_SHAPE)
    return select(is_small, _MIN_LIBRARY_PROBABILITY, _MIN_LARGE_SHAPE_PROBABILITY)


def _build_extreme_gamma_tail(direction: Expr, shape: Expr, log_x: Expr) -> Loop:
    """Compute the tail on the side of `log_x` where it is tiny, and complement it if necessary."""
    is_tiny = less(log_x, math.log(MIN_POSITIVE))  # then the first term of the series is exact
    side = select(logical_or(is_tiny, less(log_x, log(shape))), -1, 1)
    first_term = shape * log_x - lgamma(shape + 1)
    log_tail = _integrate_gamma_tail(logical_not(is_tiny), first_term, side, shape, log_x)
    return build_formula_loop(select(equal(side, direction), log_tail, log_complement(log_tail)))


def _build_extreme_beta_cdf(a: Expr, b: Expr, log_x: Expr, log_y: Expr) -> Loop:
    is_tiny = less(log_y, math.log(MIN_POSITIVE))  # then the first term of the series is exact
    log_cdf = log_complement(b * log_y - lgamma(b + 1) + log_rising_factorial(a, b))
    return build_formula_loop(
        _integrate_beta_tail(logical_not(is_tiny), log_cdf, a, b, log_x, log_y)
    )


_compute_extreme_gamma_tail = Routine("extreme_gamma_tail", 3, _build_extreme_gamma_tail)
_compute_extreme_beta_cdf = Routine("extreme_beta_cdf", 4, _build_extreme_beta_cdf)


def _lower_log_gamma_tail(direction: int, shape: Expr, log_x: Expr) -> Expr:
    x = drop_interval(exp(log_x))
    probability = (_gamma_survival if direction > 0 else gamma_cdf)(shape, x)
    threshold = _get_gamma_threshold(shape)
    is_extreme = logical_or(less(probability, threshold), less(x, MIN_POSITIVE))
    if direction > 0:  # where SciPy's CDF is inaccurate, so is the complement
        is_extreme = logical_or(is_extreme, less(1 - threshold, probability))
    is_needed = logical_all(is_extreme, is_finite(log_x + x))
    return _compute_extreme_gamma_tail(is_needed, log(probability), direction, shape, log_x)


def _lower_log_beta_cdf(a: Expr, b: Expr, log_x: Expr, log_y: Expr) -> Expr:
    x, y = drop_interval(exp(log_x)), drop_interval(exp(log_y))
    # Both calls are evaluated, so the unused one gets the argument 0, for which it is fast.
    is_near_one = less(y, _MIN_ROUNDED_COMPLEMENT)
    probability = select(
        is_near_one,
        _beta_survival(b, a, select(is_near_one, y, 0)),
        beta_cdf(a, b, select(is_near_one, 0, x)),
    )
    is_needed = logical_all(
        logical_or(less(probability, _MIN_LIBRARY_PROBABILITY), less(minimum(x, y), MIN_POSITIVE)),
        is_finite(log_x + log_y),
        less(0, minimum(a, b)),
    )
    return _compute_extreme_beta_cdf(is_needed, log(probability), a, b, log_x, log_y)


def _simplify_log_gamma_survival(shape: Expr, log_x: Expr) -> Expr | None:
    if not _is_one(shape):
        return None
    return -log_x.args[0] if is_call_to(log_x, log) else -exp(log_x)


def _simplify_log_beta_cdf(a: Expr, b: Expr, log_x: Expr, log_y: Expr) -> Expr | None:
    return a * log_x if _is_one(b) else log_complement(b * log_y) if _is_one(a) else None


# These have closed forms when a shape is 1, as in a zero-truncated count or a Weibull.
_log_gamma_cdf = _make_tail_primitive(
    "log_gamma_cdf",
    lambda shape, log_x: _lower_log_gamma_tail(-1, shape, log_x),
    lambda shape, log_x: log_icloglog(log_x) if _is_one(shape) else None,
    lambda shape, log_x: gamma_cdf(shape, exp(log_x)),
)
_log_gamma_survival = _make_tail_primitive(
    "log_gamma_survival",
    lambda shape, log_x: _lower_log_gamma_tail(1, shape, log_x),
    _simplify_log_gamma_survival,
    lambda shape, log_x: _gamma_survival(shape, exp(log_x)),
)
log_beta_cdf = _make_tail_primitive(
    "log_beta_cdf",
    _lower_log_beta_cdf,
    _simplify_log_beta_cdf,
    lambda a, b, log_x, log_y: beta_cdf(a, b, exp(log_x)),
)


def compute_gamma_tails(shape: Expr, log_x: Expr) -> LogTails:
    """Return the log tail probabilities of Gamma(`shape`, 1) at exp(`log_x`)."""
    return _log_gamma_cdf(shape, log_x), _log_gamma_survival(shape, log_x)


def compute_beta_tails(a: Expr, b: Expr, log_x: Expr, log_y: Expr) -> LogTails:
    """Return the log tail probabilities of Beta(`a`, `b`) at x = 1 - y."""
    return log_beta_cdf(a, b, log_x, log_y), log_beta_cdf(b, a, log_y, log_x)


def compute_logit_beta_tails(a: Expr, b: Expr, logit_x: Expr) -> LogTails:
    """Return the log tail probabilities of Beta(`a`, `b`) at ilogit(`logit_x`)."""
    return compute_beta_tails(a, b, log_ilogit(logit_x), log_ilogit(-logit_x))


def _make_quantile_corrector(
    name: str, shape_count: int, compute_tails: Callable[..., LogTails]
) -> Callable[..., Expr]:
    """Return a function of (estimate, log_cdf, log_survival, *shapes) that gives the quantile.

    It checks SciPy's estimate at extreme arguments against `compute_tails(*shapes, x)`.
    """

    def compute_residual(x: Expr, log_cdf: Expr, log_survival: Expr, *shapes: Expr) -> Expr:
        return compute_quantile_residual(compute_tails(*shapes, x), (log_cdf, log_survival))

    search = Routine(
        f"{name}_search",
        2 + shape_count,
        lambda *args: build_root_search_loop(lambda x: compute_residual(x, *args)),
    )

    def build_check(estimate: Expr, *args: Expr) -> Loop:
        is_accurate = less(absolute(compute_residual(estimate, *args)), _QUANTILE_LOG_TOLERANCE)
        return build_formula_loop(search(logical_not(is_accurate), estimate, *args))

    check = Routine(f"{name}_check", 3 + shape_count, build_check)

    def correct_quantile(estimate: Expr, log_cdf: Expr, log_survival: Expr, *shapes: Expr) -> Expr:
        log_tail = minimum(log_cdf, log_survival)
        is_ordinary = logical_all(
            less(math.log(_MIN_ORDINARY_PROBABILITY), log_tail),
            is_finite(estimate),
            *(is_between(_MIN_ORDINARY_SHAPE, shape, MAX_LIBRARY_SHAPE) for shape in shapes),
        )
        is_needed = logical_all(logical_not(is_ordinary), is_finite(log_tail))
        return check(is_needed, estimate, estimate, log_cdf, log_survival, *shapes)

    return correct_quantile


_correct_gamma_quantile = _make_quantile_corrector("gamma_quantile", 1, compute_gamma_tails)
_correct_beta_quantile = _make_quantile_corrector("beta_quantile", 2, compute_logit_beta_tails)


def invert_gamma_tails(shape: Expr, log_cdf: Expr, log_survival: Expr) -> Expr:
    """Return the log of the quantile of Gamma(`shape`, 1) with the given log tails."""
    if _is_one(shape):
        return invert_cumulative_hazard(log_cdf, log_survival)
    is_lower = less(log_cdf, log_survival)
    # Both calls are evaluated, so the unused one gets the argument 0, for which it is fast.
    lower_x = _gamma_quantile(shape, select(is_lower, exp(log_cdf), 0))
    upper_x = _gamma_inverse_survival(shape, select(is_lower, 0, exp(log_survival)))
    estimate = log(select(is_lower, lower_x, upper_x))
    return _correct_gamma_quantile(estimate, log_cdf, log_survival, shape)


def invert_beta_tails(a: Expr, b: Expr, log_cdf: Expr, log_survival: Expr) -> Expr:
    """Return the logit of the quantile of Beta(`a`, `b`) with the given log tails."""
    # Reflect the distribution if necessary, so that the lower tail is the smaller one.
    is_lower, log_tail = less(log_cdf, log_survival), minimum(log_cdf, log_survival)
    a, b = select(is_lower, a, b), select(is_lower, b, a)
    x = _beta_quantile(a, b, exp(log_tail))
    is_near_one = less(1 - x, _MIN_ROUNDED_COMPLEMENT)
    y = _beta_inverse_survival(b, a, select(is_near_one, exp(log_tail), 0))
    estimate = simplification_barrier(log(x) - log(select(is_near_one, y, 1 - x)))
    logit = _correct_beta_quantile(estimate, log_tail, maximum(log_cdf, log_survival), a, b)
    return select(is_lower, 1, -1) * logit


def log_beta(a: Operand, b: Expr) -> Expr:
    """Return the logarithm of the beta function B(a, b)."""
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_choose(n: Expr, k: Expr) -> Expr:
    """Return the logarithm of the binomial coefficient of `n` and `k`."""
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
