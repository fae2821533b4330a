"""Logarithms, exponentials, link functions and gamma functions as primitives.

Each has the identities that keep log densities accurate in the tails, and a branch-free lowering
that can be vectorised.
"""

import math

import numpy as np

from gibbsmith.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    InstructionCost,
    Operand,
    get_factors,
    mul,
    split_coefficient,
    split_power,
    sum_terms,
    to_expr,
)
from gibbsmith.algebra.interval import (
    EXTENDED_REAL,
    MAX_FINITE,
    POSITIVE,
    REAL,
    UNIT_INTERVAL,
    Interval,
    make_increasing_rule,
)
from gibbsmith.algebra.primitive import (
    Primitive,
    equal,
    is_call_to,
    less,
    less_equal,
    maximum,
    minimum,
    select,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# A product of positive values can underflow to zero, so a log is known to be finite only if its
# argument's lower bound exceeds this margin (empirical).
_MIN_FINITE_LOG_ARGUMENT = 1e-100
# Below this |x|, exp(x) - 1 cancels, and 12 Taylor terms are accurate to double precision.
_EXPM1_SERIES_RADIUS, _EXPM1_TERM_COUNT = 0.25, 12
# Up to this n, the sum in 1 - b^n = (1 - b)(1 + b + ...) costs less than expm1. Empirical.
_MAX_GEOMETRIC_TERM_COUNT = 8
_GAMMA_FUNCTION_COST = InstructionCost(per_vector=80)  # empirical

# A Chebyshev fit of (a + 4) exp(a^2 / 2) Phi(-a) for a >= 0, in powers of (a - 4) / (a + 4).
_MILLS_RATIO_COEFFICIENTS = [
    0.7552851304157506, -0.6078966419718922, 0.3871374007424298,
    -0.18652185795963128, 0.060396574882292935, -0.007540188967792351,
    -0.0034796922315711975, 0.0016308184748796647, 0.00013334321382693295,
    -0.00023109508145428907, -1.9030524747722963e-06, 3.514542174718724e-05,
    7.012058008268793e-07, -5.922529926397666e-06, -6.0001751088295e-07,
    1.0265202837545823e-06, 2.3490265706142783e-07, -1.618685583772599e-07,
    -5.661898316053667e-08, 1.9410301364793145e-08, 6.758498923677118e-09,
    -1.2472406881984042e-09,
]  # fmt: skip


def _infer_log_interval(x: Interval) -> Interval:
    if x.lower < 0 or x.upper <= 0:
        return EXTENDED_REAL
    lower = math.log(x.lower) if x.lower > _MIN_FINITE_LOG_ARGUMENT else -math.inf
    return Interval(lower, math.log(x.upper))


def _simplify_log(x: Expr) -> Expr | None:
    if is_call_to(x, exp):
        return x.args[0]
    if is_call_to(x, ilogit):
        return log_ilogit(x.args[0])
    if is_call_to(x, phi):
        return log_phi(x.args[0])
    if is_call_to(x, general_power) and x.args[0].interval.lower >= 0:
        return x.args[1] * log(x.args[0])
    if x.op == "pow" and x.args[0].interval.lower >= 0:
        return x.exponent * log(x.args[0])
    if odds := _match_odds_against(x):
        return -log(1 + odds)
    if x.op == "mul" and all(_is_finite_non_negative(factor) for factor in x.args):
        return sum_terms(map(log, x.args))
    if x.op == "add" and len(x.args) == 2 and ONE in x.args:
        return _simplify_log_complement(ONE - x)
    return ZERO if _is_sum_of_proportions(x) else None


def _is_sum_of_proportions(x: Expr) -> bool:
    """Return whether `x` is a / s + b / s + ..., where s = a + b + ... is positive."""
    for factor in get_factors(x.args[0]) if x.op == "add" else ():
        total, exponent = split_power(factor)
        if exponent == -1 and total.op == "add" and total.interval.lower > 0:
            numerators = [
                mul(*(y for y in get_factors(term) if y is not factor))
                for term in x.args
                if factor in get_factors(term)
            ]
            if len(numerators) == len(x.args) and sum_terms(numerators) is total:
                return True
    return False


def _match_odds_against(p: Expr) -> Expr | None:
    """Return b / a if `p` is a / (a + b), with a > 0 and b >= 0, and otherwise None."""
    factors = get_factors(p)
    for factor in factors:
        total, exponent = split_power(factor)
        if exponent == -1 and total.op == "add":
            numerator = mul(*(x for x in factors if x is not factor))
            # For an exp, log(a) - log(a + b) is stable, and the odds can overflow.
            for a in () if is_call_to(numerator, exp) else total.args:
                b = total - a
                if _is_same_value(a, numerator) and a.interval.lower > 0 <= b.interval.lower:
                    return b / a
    return None


def _is_same_value(a: Expr, b: Expr) -> bool:
    """Return whether `a` is `b`, or both are one constant with different source labels."""
    return a is b or a.interval.lower == a.interval.upper == b.interval.lower == b.interval.upper


def match_log1p(expr: Expr) -> Expr | None:
    """Return x if `expr` is log(1 + x), which is evaluated as log1p(x), and otherwise None."""
    if is_call_to(expr, log) and (total := expr.args[0]).op == "add" and len(total.args) == 2:
        first, second = total.args
        return second if first is ONE else first if second is ONE else None
    return None


def merge_exponentials(product: Expr) -> Expr | None:
    """Return `product` with its powers and exponentials as one exp, or None if it has no such pair.

    The factors can overflow where their product does not, as in a Weibull's scale^-v * x^v.
    """
    powers = [x for x in product.args if is_call_to(x, general_power) and _is_real_power(*x.args)]
    if not powers or len(factors := powers + [x for x in product.args if is_call_to(x, exp)]) < 2:
        return None
    return mul(exp(sum_terms(map(log, factors))), *(x for x in product.args if x not in factors))


def _simplify_log1p(x: Expr) -> Expr | None:
    return softplus(x.args[0]) if is_call_to(x, exp) else _simplify_log_complement(-x)


def _simplify_exp(x: Expr) -> Expr | None:
    if is_call_to(x, log) and x.args[0].interval.lower >= 0:
        return x.args[0]
    if is_call_to(x, log_phi):
        return phi(x.args[0])
    return ilogit(x.args[0]) if is_call_to(x, log_ilogit) else None


def _is_finite_non_negative(factor: Expr) -> bool:
    return factor.interval.lower >= 0 and factor.interval.is_finite


def _is_power_of_complement(p: Expr) -> bool:
    """Return whether `p` is (1 - r)^n with 0 <= r < 1, the probability of n failures."""
    if p.op != "pow" and not is_call_to(p, general_power):
        return False
    base = p.args[0]
    return (
        base.op == "add"
        and ONE in base.args
        and 0 < base.interval.lower <= base.interval.upper <= 1
    )


def _simplify_log_complement(p: Expr) -> Expr | None:
    """Return a form of log(1 - p) without cancellation, or None if none is known."""
    if is_call_to(p, ilogit):
        return -softplus(p.args[0])
    if is_call_to(p, phi):
        return log_phi(-p.args[0])
    if is_call_to(p, exp):
        return log(-expm1(p.args[0]))
    if _is_power_of_complement(p):
        if p.op == "pow" and p.exponent in range(_MAX_GEOMETRIC_TERM_COUNT + 1):
            base = p.args[0]
            return log(ONE - base) + log(sum_terms(base**k for k in range(int(p.exponent))))
        return log(-expm1(log(p)))
    if odds := _match_odds_against(p):
        return log(odds) - log(1 + odds)
    coefficient, rest = split_coefficient(p)
    return rest.args[0] if coefficient == -1 and is_call_to(rest, expm1) else None


def _infer_abs_interval(x: Interval) -> Interval:
    return Interval(max(x.lower, -x.upper, 0), max(-x.lower, x.upper), x.is_integer)


def _infer_power_interval(base: Interval, exponent: Interval) -> Interval:
    is_integer = base.is_integer and exponent.is_integer and exponent.lower >= 0
    if base.lower < 0:
        return EXTENDED_REAL._replace(is_integer=is_integer)
    upper = 1 if base.upper <= 1 and exponent.lower >= 0 else MAX_FINITE
    return Interval(POSITIVE.lower if base.lower > 0 else 0, upper, is_integer)


def _is_real_power(base: Expr, exponent: Expr) -> bool:
    """Return whether the power may be computed as exp(exponent * log(base))."""
    is_integer = base.interval.is_integer and exponent.interval.is_integer
    return base.interval.lower >= 0 and not is_integer


def _lower_power(base: Expr, exponent: Expr) -> Expr:
    if _is_real_power(base, exponent):
        return exp(exponent * log(base))
    return _libm_power(base, exponent)


def _simplify_power(base: Expr, exponent: Expr) -> Expr | None:
    lower, upper, _ = exponent.interval
    return base**lower if exponent.is_constant and lower == upper and math.isfinite(lower) else None


def _lower_log1p(x: Expr) -> Expr:
    # The error made in rounding 1 + x is added back, with the derivative of log approximated by 1.
    x = simplification_barrier(x)
    rounded = simplification_barrier(1 + x)
    return log(rounded) + select(less(x, 1), x - simplification_barrier(rounded - 1), 0)


def _lower_expm1(x: Expr) -> Expr:
    series = x * polyval(x, [1 / math.factorial(k + 1) for k in range(_EXPM1_TERM_COUNT)])
    return select(less(absolute(x), _EXPM1_SERIES_RADIUS), series, exp(x) - 1)


def _exp_neg_abs(x: Expr) -> Expr:
    """Return exp(-|x|), the common subexpression of all logistic functions of `x`."""
    return exp(-absolute(x))


def _lower_logistic(x: Expr, is_upper_half: Expr) -> Expr:
    return select(is_upper_half, 1, _exp_neg_abs(x)) * simplification_barrier(
        1 / (1 + _exp_neg_abs(x))
    )


def approximate_mills_ratio(x: Expr) -> Expr:
    """Return Phi(-|x|) exp(x^2 / 2). Unlike libm's erfc, this can be vectorised."""
    reciprocal = simplification_barrier(1 / (absolute(x) + 4))
    return reciprocal * polyval(
        simplification_barrier(1 - 8 * reciprocal), _MILLS_RATIO_COEFFICIENTS
    )


def _exp_neg_half_square(x: Expr) -> Expr:
    return exp(-0.5 * x**2)


def _compute_smaller_normal_tail(x: Expr) -> Expr:
    return simplification_barrier(_exp_neg_half_square(x) * approximate_mills_ratio(x))


def _lower_phi(x: Expr) -> Expr:
    tail = _compute_smaller_normal_tail(x)
    return select(less(x, 0), tail, 1 - tail)


def _lower_phi_complement(x: Expr) -> Expr:
    tail = _compute_smaller_normal_tail(x)
    return select(less(x, 0), 1 - tail, tail)


def _lower_log_phi(x: Expr) -> Expr:
    cdf, is_negative = simplification_barrier(_lower_phi(x)), less(x, 0)
    # The error made in rounding 1 - tail.
    rounding_error = simplification_barrier(1 - cdf) - _compute_smaller_normal_tail(x)
    return log(select(is_negative, approximate_mills_ratio(x), cdf)) + select(
        is_negative, -0.5 * x**2, simplification_barrier(rounding_error)
    )


def _differentiate_log_phi(x: Expr) -> Expr:
    numerator, denominator = (
        select(less(x, 0), *pair)
        for pair in ((1, _exp_neg_half_square(x)), (approximate_mills_ratio(x), _lower_phi(x)))
    )
    return numerator / denominator / math.sqrt(2 * math.pi)


def shift_gamma_argument(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the argument z for Stirling's series, Gamma(z) / Gamma(x), and its derivative.

    If x < 8, then z = x + 8 and the ratio is x (x + 1) ... (x + 7), evaluated as a polynomial in x
    (x + 7). Otherwise z = x.
    """
    is_small = less(x, 8)
    pair = simplification_barrier(x * (x + 7))
    product = pair * polyval(pair, [720, 252, 28, 1])
    derivative = (2 * x + 7) * polyval(pair, [720, 504, 84, 4])
    return select(is_small, x + 8, x), select(is_small, product, 1), select(is_small, derivative, 0)


def _lower_lgamma(x: Expr) -> Expr:
    """Return Stirling's series for log Gamma(x) (Abramowitz and Stegun, 1964, 6.1.40)."""
    z, product, _ = shift_gamma_argument(x)
    stirling = (z - 0.5) * log(z) - z + LOG_SQRT_2PI + approximate_lgamma_remainder(z)
    value = select(equal(absolute(x - 1.5), 0.5), 0, stirling - log(product))
    return select(less(x, 0), math.nan, value)


def _lower_digamma(x: Expr) -> Expr:
    """Return the asymptotic series for digamma(x) (Abramowitz and Stegun, 1964, 6.3.18)."""
    z, product, derivative = shift_gamma_argument(x)
    return log(z) + approximate_digamma_remainder(z) - derivative / product


def approximate_lgamma_remainder(z: Expr) -> Expr:
    """Return log Gamma(z) - (z - 1/2) log z + z - log(2 pi) / 2, for `z` >= 8."""
    reciprocal = simplification_barrier(1 / z)
    coefficients = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    return reciprocal * polyval(reciprocal**2, coefficients)


def approximate_digamma_remainder(z: Expr) -> Expr:
    """Return digamma(z) - log z, for `z` >= 8."""
    reciprocal = simplification_barrier(1 / z)
    coefficients = [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]
    return -0.5 * reciprocal - polyval(reciprocal**2, coefficients)


def polyval(x: Expr, coefficients: list[float]) -> Expr:
    """Return the sum of `coefficients[k] * x**k`, evaluated by Horner's rule."""
    value = to_expr(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _multiply_add(value, x, coefficient)
    return value


def normal_density(x: Expr) -> Expr:
    """Return the standard normal density at `x`."""
    return exp(-0.5 * x**2 - LOG_SQRT_2PI)


def sqrt(x: Operand) -> Expr:
    """Return the square root of `x`."""
    return to_expr(x) ** 0.5


def log_one_plus(x: Expr) -> Expr:
    """Return log(1 + x) in the form that pattern matching knows, unless `x` would fold into 1."""
    return log1p(x) if x.is_constant else log(1 + x)


def log_sum_exp(a: Expr, b: Expr) -> Expr:
    """Return log(exp(a) + exp(b)), evaluated without overflow."""
    return _log_sum_exp(a, b)


# The identity. It stops simplification from reassociating its argument with other operands.
simplification_barrier = Primitive("opaque", lambda x: x, "identity", lambda x: (1,), lambda x: x)
_multiply_add = Primitive("fma", lambda a, b, c: a * b + c, "multiply_add", interval=REAL)
_libm_power = Primitive("pow", np.power, "libm.pow")

exp: Primitive = Primitive(
    "exp",
    np.exp,
    "exp",
    lambda x: (exp(x),),
    make_increasing_rule(math.exp, POSITIVE),
    _simplify_exp,
    cost=InstructionCost(per_vector=22),
)
log: Primitive = Primitive(
    "log",
    np.log,
    "log",
    lambda x: (1 / x,),
    _infer_log_interval,
    _simplify_log,
    cost=InstructionCost(per_vector=32),
)
log1p: Primitive = Primitive(
    "log1p",
    np.log1p,
    _lower_log1p,
    lambda x: (1 / (1 + x),),
    lambda x: Interval(0, x.upper) if x.lower >= 0 else EXTENDED_REAL,
    _simplify_log1p,
)
expm1: Primitive = Primitive(
    "expm1",
    np.expm1,
    _lower_expm1,
    lambda x: (exp(x),),
    make_increasing_rule(math.expm1, Interval(-UNIT_INTERVAL.upper, MAX_FINITE)),
)
absolute = Primitive(
    "abs",
    np.abs,
    "llvm.fabs",
    lambda x: (select(less(x, 0), -1, 1),),
    _infer_abs_interval,
    lambda x: x if x.interval.lower >= 0 else None,
)
general_power: Primitive = Primitive(
    "^",
    np.power,
    _lower_power,
    lambda b, e: (e * general_power(b, e) / b, general_power(b, e) * log(b)),
    _infer_power_interval,
    _simplify_power,
)
ilogit: Primitive = Primitive(
    "ilogit",
    lambda x: 1 / (1 + np.exp(-x)),
    lambda x: _lower_logistic(x, less_equal(0, x)),
    lambda x: (ilogit(x) * ilogit_complement(x),),
    UNIT_INTERVAL,
)
ilogit_complement: Primitive = Primitive(
    "ilogit_complement",
    lambda x: 1 / (1 + np.exp(x)),
    lambda x: _lower_logistic(x, less(x, 0)),
    lambda x: (-ilogit(x) * ilogit_complement(x),),
    UNIT_INTERVAL,
)
softplus: Primitive = Primitive(
    "softplus",
    lambda x: np.logaddexp(0, x),
    lambda x: maximum(x, 0) + _log1p_unit(_exp_neg_abs(x)),
    lambda x: (ilogit(x),),
    lambda x: Interval(0, MAX_FINITE if x.is_finite else math.inf),
)
log_ilogit: Primitive = Primitive(
    "log_ilogit",
    lambda x: -np.logaddexp(0, -x),
    lambda x: minimum(x, 0) - _log1p_unit(_exp_neg_abs(x)),
    lambda x: (ilogit_complement(x),),
    lambda x: Interval(-MAX_FINITE if x.is_finite else -math.inf, 0),
)
_log1p_unit: Primitive = Primitive(
    "log1p", np.log1p, "log1p_unit", interval=Interval(0, 1), cost=InstructionCost(per_vector=20)
)
_log_sum_exp: Primitive = Primitive(
    "log_sum_exp",
    np.logaddexp,
    lambda a, b: select(
        equal(a, b),
        a + math.log(2),
        maximum(a, b) + _log1p_unit(_exp_neg_abs(simplification_barrier(a - b))),
    ),
    lambda a, b: (
        select(equal(a, b), 0.5, ilogit(simplification_barrier(a - b))),
        select(equal(a, b), 0.5, ilogit_complement(simplification_barrier(a - b))),
    ),
    rewrite=lambda a, b: (
        b if a.interval.upper == -math.inf else a if b.interval.upper == -math.inf else None
    ),
)
phi: Primitive = Primitive(
    "phi",
    "ndtr",
    _lower_phi,
    lambda x: (normal_density(x),),
    UNIT_INTERVAL,
)
# Equal to phi(-x), but it shares its subexpressions with phi(x).
phi_complement = Primitive(
    "phi_complement",
    lambda x: phi.numpy_function(-x),
    _lower_phi_complement,
    interval=UNIT_INTERVAL,
    imports_scipy=True,
)
log_phi: Primitive = Primitive(
    "log_phi",
    "log_ndtr",
    _lower_log_phi,
    lambda x: (_differentiate_log_phi(x),),
    lambda x: Interval(-MAX_FINITE if x.is_finite else -math.inf, 0),
)
digamma = Primitive("digamma", "psi", _lower_digamma, cost=_GAMMA_FUNCTION_COST)
lgamma = Primitive(
    "loggam",
    "gammaln",
    _lower_lgamma,
    lambda x: (digamma(x),),
    lambda x: Interval(-1, MAX_FINITE) if x.lower > 0 else EXTENDED_REAL,
    lambda x: ZERO if x.interval[:2] == (1, 1) else None,
    cost=_GAMMA_FUNCTION_COST,
)
