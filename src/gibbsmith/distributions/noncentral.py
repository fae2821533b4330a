"""The non-central t and chi-squared distributions, as sums of positive terms on the log scale."""

import math
from collections.abc import Callable

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import (
    LOG_SQRT_2PI,
    absolute,
    exp,
    expm1,
    log,
    log_phi,
    log_sum_exp,
    sqrt,
)
from gibbsmith.algebra.expression import NAN, Expr
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    Primitive,
    clip,
    drop_interval,
    equal,
    floor,
    less,
    logical_all,
    logical_not,
    logical_or,
    maximum,
    minimum,
    select,
)
from gibbsmith.algebra.routine import LogSum, Loop, Routine
from gibbsmith.distributions import saddle_point, special
from gibbsmith.distributions.base import NON_NEGATIVE, POSITIVE, REAL
from gibbsmith.distributions.continuous import NORMAL, clamp_positive, draw_chi_square
from gibbsmith.distributions.iteration import (
    build_root_search_loop,
    compute_quantile_residual,
    transform_result,
)
from gibbsmith.distributions.log_scale import LogTails, order_tails
from gibbsmith.distributions.univariate import NON_NEGATIVE_REALS, REAL_LINE, Univariate

# Where SciPy's functions are accurate and fast; empirical.
_MIN_LIBRARY_PROBABILITY = 1e-5
_MAX_LIBRARY_T_NONCENTRALITY, _MAX_LIBRARY_CHI_SQUARE_MEAN = 100, 1e4
# More degrees of freedom change no digit of the t, and the quadrature cannot resolve them.
_MAX_T_DF = 1e16
# Trapezoid rules in asinh of the standardised variable, as (spacing, nodes per side); empirical.
_DENSITY_RULE, _TAIL_RULE = (0.125, 36), (0.1, 60)
# A Poisson mixture is summed over 40 terms on each side, at least 1/3 sd apart where possible.
_MIXTURE_TERMS_PER_SIDE, _MIXTURE_STRIDE_PER_SD = 40, 2 / 3

_t_cdf, _t_quantile, _chi_square_cdf, _chi_square_quantile = (
    Primitive(name, name) for name in ("nctdtr", "nctdtrit", "chndtr", "chndtrix")
)


def _find_t_peak(t: Expr, noncentrality: Expr, df: Expr) -> tuple[Expr, Expr]:
    """Return the mode of S, and the sd of log S, given that (Z + noncentrality) / S is `t`."""
    # The mode solves quadratic * s^2 - linear * s - constant = 0.
    quadratic, linear, constant = df + t**2, t * noncentrality, df + 1
    root_sum = absolute(linear) + sqrt(linear**2 + 4 * quadratic * constant)
    mode = select(less(0, linear), root_sum / (2 * quadratic), 2 * constant / root_sum)
    return mode, (quadratic * mode**2 + constant) ** -0.5


def _build_peak_integral_loop(
    compute_log_integrand: Callable[[Expr], Expr], mode: Expr, sd: Expr, rule: tuple[float, int]
) -> LogSum:
    """Return a loop for the log of an integral over log S, whose integrand peaks near `mode`."""
    spacing, nodes_per_side = rule

    def compute_log_term(index: Expr) -> Expr:
        growth = exp(spacing * (index - nodes_per_side))
        log_s = drop_interval(log(mode) + 0.5 * sd * (growth - 1 / growth))
        return compute_log_integrand(log_s) + log(0.5 * spacing * sd * (growth + 1 / growth))

    return LogSum(compute_log_term, 2 * nodes_per_side + 1)


def _compute_log_s_density(log_s: Expr, df: Expr) -> Expr:
    """Return the log density of log S, where df S^2 is chi-squared with `df` degrees of freedom."""
    log_peak = saddle_point.poisson_log_mass(df / 2, df / 2, log(df / 2)) + log(df)
    return log_peak + df * drop_interval(log_s - 0.5 * expm1(2 * log_s))


def _build_t_density_loop(t: Expr, noncentrality: Expr, df: Expr) -> LogSum:
    def compute_log_integrand(log_s: Expr) -> Expr:
        z = t * exp(log_s) - noncentrality
        return log_s - 0.5 * z**2 - LOG_SQRT_2PI + _compute_log_s_density(log_s, df)

    peak = _find_t_peak(t, noncentrality, df)
    return _build_peak_integral_loop(compute_log_integrand, *peak, _DENSITY_RULE)


def _build_t_tail_loop(t: Expr, noncentrality: Expr, df: Expr, direction: Expr) -> LogSum:
    """Return a loop for the log probability beyond `t` >= 0 in `direction`, 1 or -1.

    Of Z and S, the one that is more concentrated near the peak is integrated numerically, so that
    the tail probability of the other is a smooth factor.
    """
    mode, sd = _find_t_peak(t, noncentrality, df)
    is_over_s = less(t**2 + maximum(-noncentrality, 0) * t / mode, df)

    def compute_log_integrand(log_s: Expr) -> Expr:
        z = t * exp(log_s) - noncentrality
        # Where the gamma tails are unused, they get an argument for which they are fast.
        log_x = select(is_over_s, -math.inf, log(df / 2) + 2 * log_s)
        s_tails = special.compute_gamma_tails(df / 2, log_x)
        return select(
            is_over_s,
            log_phi(-direction * z) + _compute_log_s_density(log_s, df),
            select(less(0, direction), *s_tails) + log(t) + log_s - 0.5 * z**2 - LOG_SQRT_2PI,
        )

    log_negative_mass = select(
        logical_or(is_over_s, less(0, direction)), -math.inf, log_phi(-noncentrality)
    )
    loop = _build_peak_integral_loop(compute_log_integrand, mode, sd, _TAIL_RULE)
    return transform_result(loop, lambda total: log_sum_exp(total, log_negative_mass))


_integrate_t_density = Routine("noncentral_t_density", 3, _build_t_density_loop)
_integrate_t_tail = Routine("noncentral_t_tail", 4, _build_t_tail_loop)


def _is_library_tail_unusable(is_in_range: Expr, probability: Expr) -> Expr:
    is_central = less(absolute(probability - 0.5), 0.5 - _MIN_LIBRARY_PROBABILITY)
    return logical_not(logical_all(is_in_range, is_central))


def _compute_standard_t_tails(t: Expr, noncentrality: Expr, df: Expr) -> LogTails:
    df, sign = minimum(df, _MAX_T_DF), select(less(t, 0), -1, 1)
    is_upper = less(noncentrality, t)
    is_in_range = less(absolute(noncentrality), _MAX_LIBRARY_T_NONCENTRALITY)
    cdf = _t_cdf(df, select(is_in_range, noncentrality, 0), t)
    log_tail = _integrate_t_tail(
        _is_library_tail_unusable(is_in_range, cdf),
        log(select(is_upper, 1 - cdf, cdf)),
        *(absolute(t), sign * noncentrality, df, select(is_upper, sign, -sign)),
    )
    return order_tails(is_upper, log_tail)


def _build_mixture_loop(
    compute_log_component: Callable[[Expr], Expr], x: Expr, df: Expr, noncentrality: Expr
) -> LogSum:
    """Return a loop for the log of a Poisson mixture over the gamma shapes df / 2 + k.

    The terms are smooth in k, so the sum over every n-th k near the peak, times n, is the total.
    """
    product, mean = noncentrality * x / 4, noncentrality / 2
    peak = 2 * product / (df / 2 + sqrt((df / 2) ** 2 + 4 * product))
    stride = maximum(
        floor(_MIXTURE_STRIDE_PER_SD * sqrt(peak * (0.5 + 0.5 * df / (df + 4 * peak)))), 1
    )
    first = maximum(floor(peak) - _MIXTURE_TERMS_PER_SIDE * stride, 0)

    def compute_log_term(index: Expr) -> Expr:
        count = first + index * stride
        log_weight = saddle_point.poisson_log_mass(count, mean, log(mean)) + log(stride)
        return log_weight + compute_log_component(df / 2 + count)

    return LogSum(compute_log_term, 2 * _MIXTURE_TERMS_PER_SIDE + 1)


def _build_chi_square_density_loop(x: Expr, df: Expr, noncentrality: Expr) -> LogSum:
    def compute_log_component(shape: Expr) -> Expr:
        log_density = saddle_point.poisson_log_mass(shape, x / 2, log(x / 2)) + log(shape) - log(x)
        return select(equal(x, 0), (shape - 1) * log(x) - math.log(2), log_density)

    return _build_mixture_loop(compute_log_component, x, df, noncentrality)


def _build_chi_square_tail_loop(x: Expr, df: Expr, noncentrality: Expr, is_upper: Expr) -> LogSum:
    return _build_mixture_loop(
        lambda shape: select(is_upper, *special.compute_gamma_tails(shape, log(x / 2))[::-1]),
        *(x, df, noncentrality),
    )


_sum_chi_square_density = Routine("noncentral_chi_square", 3, _build_chi_square_density_loop)
_sum_chi_square_tail = Routine("noncentral_chi_square_tail", 4, _build_chi_square_tail_loop)


def _compute_chi_square_tails(x: Expr, df: Expr, noncentrality: Expr) -> LogTails:
    is_upper = less(df + noncentrality, x)
    is_in_range = less(df + noncentrality, _MAX_LIBRARY_CHI_SQUARE_MEAN)
    cdf = _chi_square_cdf(select(is_in_range, x, 0), df, noncentrality)
    log_tail = _sum_chi_square_tail(
        _is_library_tail_unusable(is_in_range, cdf),
        log(select(is_upper, 1 - cdf, cdf)),
        *(x, df, noncentrality, is_upper),
    )
    return order_tails(is_upper, log_tail)


_search_t_quantile = Routine(
    "noncentral_t_quantile",
    4,
    lambda noncentrality, df, *target: build_root_search_loop(
        lambda t: compute_quantile_residual(_compute_standard_t_tails(t, noncentrality, df), target)
    ),
)


def _build_chi_square_quantile_loop(df: Expr, noncentrality: Expr, *target: Expr) -> Loop:
    def compute_residual(log_x: Expr) -> Expr:
        x = clip(exp(log_x), MIN_POSITIVE, MAX_FINITE)
        residual = compute_quantile_residual(
            _compute_chi_square_tails(x, df, noncentrality), target
        )
        return select(less(absolute(log_x), math.log(MAX_FINITE)), residual, log_x)

    return transform_result(build_root_search_loop(compute_residual), exp)


_search_chi_square_quantile = Routine(
    "noncentral_chi_square_quantile", 4, _build_chi_square_quantile_loop
)


def _invert_t_tails(log_cdf: Expr, log_survival: Expr, mu: Expr, tau: Expr, df: Expr) -> Expr:
    noncentrality = mu * sqrt(tau)
    is_in_range = less(absolute(noncentrality), _MAX_LIBRARY_T_NONCENTRALITY)
    is_needed = _is_library_tail_unusable(is_in_range, exp(log_cdf))
    estimate = _t_quantile(df, noncentrality, select(is_needed, NAN, exp(log_cdf)))
    is_needed = logical_not(special.is_finite(estimate))
    t = _search_t_quantile(is_needed, estimate, noncentrality, df, log_cdf, log_survival)
    return t / sqrt(tau)


def _invert_chi_square_tails(
    log_cdf: Expr, log_survival: Expr, df: Expr, noncentrality: Expr
) -> Expr:
    is_in_range = less(df + noncentrality, _MAX_LIBRARY_CHI_SQUARE_MEAN)
    is_needed = _is_library_tail_unusable(is_in_range, exp(log_cdf))
    estimate = _chi_square_quantile(select(is_needed, NAN, exp(log_cdf)), df, noncentrality)
    is_needed = logical_not(special.is_finite(estimate))
    return _search_chi_square_quantile(
        is_needed, estimate, df, noncentrality, log_cdf, log_survival
    )


DISTRIBUTIONS = (
    Univariate(
        "dnt",
        {"centre": REAL, "precision": POSITIVE, "degrees of freedom": POSITIVE},
        support=REAL_LINE,
        log_density=lambda x, mu, tau, df: (
            _integrate_t_density(1, NAN, x * sqrt(tau), mu * sqrt(tau), minimum(df, _MAX_T_DF))
            + 0.5 * log(tau)
        ),
        draw=lambda mu, tau, df: (
            NORMAL.draw_scalar(mu, tau) / sqrt(clamp_positive(draw_chi_square(df)) / df)
        ),
        centre=lambda mu, tau, df: (mu, tau**-0.5),
        log_tails=lambda x, mu, tau, df: _compute_standard_t_tails(
            x * sqrt(tau), mu * sqrt(tau), df
        ),
        invert_tails=_invert_t_tails,
    ),
    Univariate(
        "dnchisqr",
        {"degrees of freedom": POSITIVE, "non-centrality": NON_NEGATIVE},
        aliases=("dnchisq",),
        support=NON_NEGATIVE_REALS,
        log_density=lambda x, df, noncentrality: _sum_chi_square_density(
            1, NAN, x, df, noncentrality
        ),
        draw=lambda df, noncentrality: clamp_positive(
            draw_chi_square(df + 2 * random.draw_poisson(noncentrality / 2))
        ),
        centre=lambda df, noncentrality: (df + noncentrality, df + noncentrality),
        log_tails=_compute_chi_square_tails,
        invert_tails=_invert_chi_square_tails,
    ),
)
