"""Continuous univariate distributions."""

import math
from collections.abc import Callable
from typing import Any

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import (
    LOG_SQRT_2PI,
    absolute,
    exp,
    expm1,
    ilogit,
    lgamma,
    log,
    log1p,
    log_ilogit,
    log_one_plus,
    log_phi,
    softplus,
    sqrt,
)
from gibbsmith.algebra.elementary import general_power as power
from gibbsmith.algebra.expression import ONE, ZERO, Expr, Operand, to_expr
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import clamp, less, minimum, select, smooth_select
from gibbsmith.distributions import saddle_point, special
from gibbsmith.distributions.base import POSITIVE, REAL
from gibbsmith.distributions.log_scale import (
    LOG_HALF,
    NEGLIGIBLE_LOG_PROBABILITY,
    LogTails,
    invert_cumulative_hazard,
    log_complement,
    log_icloglog,
    log_logistic_interval,
    log_normal_interval,
    log_rising_factorial,
    order_tails,
    subtract_probabilities,
)
from gibbsmith.distributions.univariate import NON_NEGATIVE_REALS, REAL_LINE, Formula, Univariate


def clamp_positive(x: Expr) -> Expr:
    """Clamp a variate to the open interval (0, inf), which rounding can leave."""
    return clamp(x, MIN_POSITIVE, MAX_FINITE)


def _make_centre_and_spread(typical_value: Operand) -> tuple[Expr, Expr]:
    return to_expr(typical_value), to_expr(typical_value)


def _invert_symmetric_tails(
    invert_log_cdf: Callable[[Expr], Expr], log_cdf: Expr, log_survival: Expr
) -> Expr:
    sign = select(less(log_survival, log_cdf), -1, 1)
    return sign * invert_log_cdf(minimum(log_cdf, log_survival))


def _make_hazard_formulas(
    hazard: Formula, log_hazard: Formula, invert_log_hazard: Formula
) -> dict[str, Any]:
    """Return the tail formulas of `Univariate`, given the cumulative hazard.

    `hazard` keeps the conjugate structure, and `log_hazard` does not underflow.
    """

    def compute_log_interval(lower: Expr, upper: Expr, *parameters: Expr) -> Expr:
        a, b = log_hazard(lower, *parameters), log_hazard(upper, *parameters)
        survival_a, survival_b = -hazard(lower, *parameters), -hazard(upper, *parameters)
        is_cdf_tiny = less(b, NEGLIGIBLE_LOG_PROBABILITY)
        return subtract_probabilities(
            smooth_select(is_cdf_tiny, b, survival_a), smooth_select(is_cdf_tiny, a, survival_b)
        )

    return {
        "log_tails": lambda *args: (log_icloglog(log_hazard(*args)), -hazard(*args)),
        "invert_tails": lambda log_cdf, log_survival, *parameters: invert_log_hazard(
            invert_cumulative_hazard(log_cdf, log_survival), *parameters
        ),
        "cdf": lambda *args: -expm1(-hazard(*args)),
        "log_interval": compute_log_interval,
    }


def _normal_log_density(x: Expr, mean: Expr, precision: Expr) -> Expr:
    return 0.5 * log(precision) - 0.5 * precision * (x - mean) ** 2 - LOG_SQRT_2PI


def _compute_normal_tails(x: Expr, mean: Expr, precision: Expr) -> LogTails:
    return log_phi((x - mean) * sqrt(precision)), log_phi((mean - x) * sqrt(precision))


def _compute_normal_log_interval(lower: Expr, upper: Expr, mean: Expr, precision: Expr) -> Expr:
    return log_normal_interval((lower - mean) * sqrt(precision), (upper - mean) * sqrt(precision))


def _invert_normal_tails(log_cdf: Expr, log_survival: Expr, mean: Expr, precision: Expr) -> Expr:
    z = _invert_symmetric_tails(special.probit_of_log, log_cdf, log_survival)
    return mean + z / sqrt(precision)


def _gamma_log_density(x: Expr, shape: Expr, rate: Operand) -> Expr:
    return saddle_point.refine_large_sizes(
        shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x,
        lambda: saddle_point.poisson_log_mass(shape, rate * x, log(rate * x)) + log(shape) - log(x),
        shape,
    )


def _compute_gamma_cdf(x: Expr, shape: Expr, rate: Expr) -> Expr:
    if saddle_point.is_large(shape, special.MAX_LIBRARY_SHAPE):
        return exp(special.compute_gamma_tails(shape, log(rate * x))[0])
    return special.gamma_cdf(shape, rate * x)


def _generalised_gamma_log_density(x: Expr, r: Expr, rate: Expr, b: Expr) -> Expr:
    return saddle_point.refine_large_sizes(
        log(b) + b * r * log(rate) + (b * r - 1) * log(x) - power(rate * x, b) - lgamma(r),
        lambda: saddle_point.log_gamma_log_density(b * log(rate * x), r) + log(b) - log(x),
        r,
    )


def _beta_log_density(x: Expr, a: Expr, b: Expr) -> Expr:
    return saddle_point.refine_large_sizes(
        (a - 1) * log(x) + (b - 1) * log_one_plus(-x) - special.log_beta(a, b),
        lambda: (
            saddle_point.logit_beta_log_density(log(x), log_one_plus(-x), a, b)
            - log(x)
            - log_one_plus(-x)
        ),
        *(a, b),
    )


def _compute_pareto_hazard(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return shape * log1p((x - scale) / scale)


def _pareto_log_density(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return saddle_point.refine_large_sizes(
        log(shape) + shape * log(scale) - (shape + 1) * log(x),
        lambda: log(shape) - log(x) - _compute_pareto_hazard(x, shape, scale),
        shape,
    )


def draw_chi_square(df: Expr) -> Expr:
    """Return a chi-squared variate with `df` degrees of freedom."""
    return 2 * random.draw_gamma(df / 2)


def _t_log_density(x: Expr, centre: Expr, precision: Expr, df: Expr) -> Expr:
    normaliser = log_rising_factorial(df / 2, 0.5) + 0.5 * (log(precision) - log(df * math.pi))
    return normaliser - (df + 1) / 2 * log_one_plus(precision * (x - centre) ** 2 / df)


def _compute_t_tails(x: Expr, centre: Expr, precision: Expr, df: Expr) -> LogTails:
    """Use that df / (df + T^2) is Beta(df / 2, 1 / 2)."""
    if (x - centre).interval[:2] == (0, 0):
        return to_expr(LOG_HALF), to_expr(LOG_HALF)
    logit = log(df) - log(precision) - 2 * log(absolute(x - centre))
    smaller_tail = LOG_HALF + special.compute_logit_beta_tails(df / 2, to_expr(0.5), logit)[0]
    return order_tails(less(centre, x), smaller_tail)


def _invert_t_tails(log_cdf: Expr, log_survival: Expr, mu: Expr, tau: Expr, df: Expr) -> Expr:
    def invert_log_cdf(log_cdf: Expr) -> Expr:
        two_sided = minimum(log_cdf - LOG_HALF, 0)
        logit = special.invert_beta_tails(
            df / 2, to_expr(0.5), two_sided, log_complement(two_sided)
        )
        return -exp(0.5 * (log(df) - log(tau) - logit))

    return mu + _invert_symmetric_tails(invert_log_cdf, log_cdf, log_survival)


def _f_log_density(x: Expr, n: Expr, m: Expr) -> Expr:
    unnormalised = (n / 2 - 1) * log(x) - (n + m) / 2 * log_one_plus(n * x / m)
    logit = log(n * x / m)
    return saddle_point.refine_large_sizes(
        unnormalised + n / 2 * log(n / m) + log_rising_factorial(m / 2, n / 2) - lgamma(n / 2),
        lambda: (
            saddle_point.logit_beta_log_density(log_ilogit(logit), log_ilogit(-logit), n / 2, m / 2)
            - log(x)
        ),
        n,
    )


def _compute_f_tails(x: Expr, n: Expr, m: Expr) -> LogTails:
    return special.compute_logit_beta_tails(n / 2, m / 2, log(x) + log(n / m))


def _invert_f_tails(log_cdf: Expr, log_survival: Expr, n: Expr, m: Expr) -> Expr:
    return exp(special.invert_beta_tails(n / 2, m / 2, log_cdf, log_survival) - log(n / m))


NORMAL = Univariate(
    "dnorm",
    {"mean": REAL, "precision": POSITIVE},
    support=REAL_LINE,
    log_density=_normal_log_density,
    draw=lambda mean, precision: mean + random.draw_normal() / sqrt(precision),
    centre=lambda mean, precision: (mean, precision**-0.5),
    log_tails=_compute_normal_tails,
    invert_tails=_invert_normal_tails,
    log_interval=_compute_normal_log_interval,
)
GAMMA = Univariate(
    "dgamma",
    {"shape": POSITIVE, "rate": POSITIVE},
    support=NON_NEGATIVE_REALS,
    log_density=_gamma_log_density,
    draw=lambda shape, rate: clamp_positive(random.draw_gamma(shape) / rate),
    centre=lambda shape, rate: _make_centre_and_spread(shape / rate),
    log_tails=lambda x, shape, rate: special.compute_gamma_tails(shape, log(rate * x)),
    invert_tails=lambda log_cdf, log_survival, shape, rate: exp(
        special.invert_gamma_tails(shape, log_cdf, log_survival) - log(rate)
    ),
    cdf=_compute_gamma_cdf,
)
BETA = Univariate(
    "dbeta",
    {"a": POSITIVE, "b": POSITIVE},
    support=lambda a, b: (0, 1),
    log_density=_beta_log_density,
    draw=lambda a, b: clamp(random.draw_beta(a, b), MIN_POSITIVE, MAX_BELOW_ONE),
    centre=lambda a, b: (a / (a + b), minimum(a, b) / (a + b)),
    log_tails=lambda x, a, b: special.compute_beta_tails(a, b, log(x), log_one_plus(-x)),
    invert_tails=lambda log_cdf, log_survival, a, b: ilogit(
        special.invert_beta_tails(a, b, log_cdf, log_survival)
    ),
    cdf=lambda x, a, b: special.beta_cdf(a, b, x),
)
STUDENT_T = Univariate(
    "dt",
    {"centre": REAL, "precision": POSITIVE, "degrees of freedom": POSITIVE},
    support=REAL_LINE,
    log_density=_t_log_density,
    draw=lambda mu, tau, df: NORMAL.draw_scalar(
        mu, tau * (clamp_positive(draw_chi_square(df)) / df)
    ),
    centre=lambda mu, tau, df: (mu, tau**-0.5),
    log_tails=_compute_t_tails,
    invert_tails=_invert_t_tails,
)

DISTRIBUTIONS = (
    NORMAL,
    GAMMA,
    BETA,
    Univariate(
        "dlnorm",
        {"log mean": REAL, "precision": POSITIVE},
        support=lambda mean, precision: (MIN_POSITIVE, math.inf),
        log_density=lambda x, mean, precision: (
            _normal_log_density(log(x), mean, precision) - log(x)
        ),
        draw=lambda mean, precision: clamp_positive(exp(NORMAL.draw_scalar(mean, precision))),
        centre=lambda mean, precision: (exp(mean), exp(mean) / sqrt(precision)),
        log_tails=lambda x, mean, precision: _compute_normal_tails(log(x), mean, precision),
        invert_tails=lambda *args: exp(_invert_normal_tails(*args)),
        log_interval=lambda a, b, *args: _compute_normal_log_interval(log(a), log(b), *args),
    ),
    STUDENT_T,
    Univariate(
        "dlogis",
        {"centre": REAL, "rate": POSITIVE},
        support=REAL_LINE,
        log_density=lambda x, mu, rate: (
            log(rate) + log_ilogit((x - mu) * rate) - softplus((x - mu) * rate)
        ),
        draw=lambda mu, rate: (
            mu + log(random.draw_exponential() / random.draw_exponential()) / rate
        ),
        centre=lambda mu, rate: (mu, 1 / rate),
        log_tails=lambda x, mu, rate: (log_ilogit((x - mu) * rate), -softplus((x - mu) * rate)),
        invert_tails=lambda log_cdf, log_survival, mu, rate: mu + (log_cdf - log_survival) / rate,
        log_interval=lambda a, b, mu, rate: log_logistic_interval((a - mu) * rate, (b - mu) * rate),
    ),
    Univariate(
        "dgumbel",
        {"mode": REAL, "rate": POSITIVE},
        support=REAL_LINE,
        log_density=lambda x, mode, rate: log(rate) - rate * (x - mode) - exp(rate * (mode - x)),
        draw=lambda mode, rate: mode - log(random.draw_exponential()) / rate,
        centre=lambda mode, rate: (mode, 1 / rate),
        log_tails=lambda x, mode, rate: special.compute_gamma_tails(ONE, rate * (mode - x))[::-1],
        invert_tails=lambda log_cdf, log_survival, mode, rate: (
            mode - invert_cumulative_hazard(log_survival, log_cdf) / rate
        ),
    ),
    Univariate(
        "ddexp",
        {"centre": REAL, "rate": POSITIVE},
        support=REAL_LINE,
        log_density=lambda x, mu, rate: log(rate / 2) - rate * absolute(x - mu),
        draw=lambda mu, rate: mu + (random.draw_exponential() - random.draw_exponential()) / rate,
        centre=lambda mu, rate: (mu, 1 / rate),
        log_tails=lambda x, mu, rate: order_tails(less(mu, x), LOG_HALF - rate * absolute(x - mu)),
        invert_tails=lambda log_cdf, log_survival, mu, rate: (
            mu + _invert_symmetric_tails(lambda x: x - LOG_HALF, log_cdf, log_survival) / rate
        ),
    ),
    Univariate(
        "dexp",
        {"rate": POSITIVE},
        support=NON_NEGATIVE_REALS,
        log_density=lambda x, rate: log(rate) - rate * x,
        draw=lambda rate: clamp_positive(random.draw_exponential() / rate),
        centre=lambda rate: _make_centre_and_spread(1 / rate),
        **_make_hazard_formulas(
            lambda x, rate: rate * x,
            lambda x, rate: log(rate) + log(x),
            lambda log_hazard, rate: exp(log_hazard - log(rate)),
        ),
    ),
    Univariate(
        "dgen.gamma",
        {"shape": POSITIVE, "rate": POSITIVE, "power": POSITIVE},
        aliases=("dggamma",),
        support=NON_NEGATIVE_REALS,
        log_density=_generalised_gamma_log_density,
        draw=lambda r, rate, b: clamp_positive(exp(random.draw_log_gamma(r) / b - log(rate))),
        centre=lambda r, rate, b: _make_centre_and_spread(power(r, 1 / b) / rate),
        log_tails=lambda x, r, rate, b: special.compute_gamma_tails(r, b * log(rate * x)),
        invert_tails=lambda log_cdf, log_survival, r, rate, b: exp(
            special.invert_gamma_tails(r, log_cdf, log_survival) / b - log(rate)
        ),
    ),
    Univariate(
        "dweib",
        {"shape": POSITIVE, "rate": POSITIVE},
        aliases=("dweibull",),
        support=NON_NEGATIVE_REALS,
        log_density=lambda x, v, rate: log(v) + log(rate) + (v - 1) * log(x) - rate * power(x, v),
        draw=lambda v, rate: clamp_positive(exp((log(random.draw_exponential()) - log(rate)) / v)),
        centre=lambda v, rate: _make_centre_and_spread(exp(-log(rate) / v)),
        **_make_hazard_formulas(
            lambda x, v, rate: rate * power(x, v),
            lambda x, v, rate: log(rate) + v * log(x),
            lambda log_hazard, v, rate: exp((log_hazard - log(rate)) / v),
        ),
    ),
    Univariate(
        "dpar",
        {"shape": POSITIVE, "minimum": POSITIVE},
        support=lambda shape, scale: (scale, math.inf),
        log_density=_pareto_log_density,
        draw=lambda shape, scale: clamp_positive(scale * exp(random.draw_exponential() / shape)),
        centre=lambda shape, scale: _make_centre_and_spread(2 * scale),
        **_make_hazard_formulas(
            _compute_pareto_hazard,
            lambda *args: log(_compute_pareto_hazard(*args)),
            lambda log_hazard, shape, scale: scale * exp(exp(log_hazard) / shape),
        ),
    ),
    Univariate(
        "dchisqr",
        {"degrees of freedom": POSITIVE},
        aliases=("dchisq",),
        support=NON_NEGATIVE_REALS,
        log_density=lambda x, df: _gamma_log_density(x, df / 2, 0.5),
        draw=lambda df: clamp_positive(draw_chi_square(df)),
        centre=_make_centre_and_spread,
        log_tails=lambda x, df: special.compute_gamma_tails(df / 2, log(x / 2)),
        invert_tails=lambda log_cdf, log_survival, df: (
            2 * exp(special.invert_gamma_tails(df / 2, log_cdf, log_survival))
        ),
    ),
    Univariate(
        "df",
        {"numerator degrees": POSITIVE, "denominator degrees": POSITIVE},
        support=NON_NEGATIVE_REALS,
        log_density=_f_log_density,
        draw=lambda n, m: clamp_positive(
            exp(random.draw_log_gamma(n / 2) - random.draw_log_gamma(m / 2) + log(m / n))
        ),
        centre=lambda n, m: _make_centre_and_spread(1),
        log_tails=_compute_f_tails,
        invert_tails=_invert_f_tails,
    ),
    Univariate(
        "dscaled.gamma",
        {"scale": POSITIVE, "degrees of freedom": POSITIVE},
        support=NON_NEGATIVE_REALS,
        log_density=lambda x, s, df: _f_log_density(x * s**2, df, ONE) + 2 * log(s),
        draw=lambda s, df: clamp_positive(
            draw_chi_square(df) / (df * (s * random.draw_normal()) ** 2)
        ),
        centre=lambda s, df: _make_centre_and_spread(s**-2),
        log_tails=lambda x, s, df: _compute_f_tails(x * s**2, df, ONE),
        invert_tails=lambda log_cdf, log_survival, s, df: (
            _invert_f_tails(log_cdf, log_survival, df, ONE) / s**2
        ),
    ),
    Univariate(
        "dunif",
        {"lower": REAL, "upper": REAL},
        joint_condition=(less, "lower must be below upper"),
        support=lambda a, b: (a, b),
        log_density=lambda x, a, b: -log(b - a),
        draw=lambda a, b: a + (b - a) * random.draw_uniform(),
        centre=lambda a, b: ((a + b) / 2, (b - a) / 2),
        log_tails=lambda x, a, b: (log(x - a) - log(b - a), log(b - x) - log(b - a)),
        invert_tails=lambda log_cdf, log_survival, a, b: select(
            less(log_cdf, log_survival),
            a + exp(log_cdf + log(b - a)),
            b - exp(log_survival + log(b - a)),
        ),
        cdf=lambda x, a, b: (x - a) / (b - a),
    ),
    Univariate(
        "dflat", {}, support=REAL_LINE, log_density=lambda x: ZERO, draw=None, centre=lambda: (0, 1)
    ),
    Univariate(
        "dloglik",
        {"log likelihood": REAL},
        support=REAL_LINE,
        log_density=lambda x, value: value,
        draw=None,
        centre=lambda value: (0, 1),
    ),
)
