"""The scalar functions of the BUGS language that simplification needs no knowledge of."""

import math
from collections.abc import Callable

import numpy as np

from gibbsmith.algebra.elementary import (
    absolute,
    exp,
    expm1,
    general_power,
    log,
    log1p,
    normal_density,
    phi,
)
from gibbsmith.algebra.expression import NAN, Expr, Operand, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL, REAL, UNIT_INTERVAL, Interval
from gibbsmith.algebra.primitive import (
    Primitive,
    clip,
    equal,
    floor,
    less,
    less_equal,
    logical_or,
    select,
)
from gibbsmith.algebra.rewrite import match_logistic_ratio

_EQUALITY_TOLERANCE = 16 * 2.0**-52  # of `equals`: 16 machine epsilons, absolute


def _make_libm_primitive(
    name: str, derivative: Callable[[Expr], Operand], image: Interval = EXTENDED_REAL
) -> Primitive:
    numpy_name = f"arc{name[1:]}" if name.startswith("a") else name
    return Primitive(
        numpy_name, getattr(np, numpy_name), f"libm.{name}", lambda x: (derivative(x),), image
    )


sin: Primitive = _make_libm_primitive("sin", lambda x: cos(x), Interval(-1, 1))
cos: Primitive = _make_libm_primitive("cos", lambda x: -sin(x), Interval(-1, 1))
tan = _make_libm_primitive("tan", lambda x: cos(x) ** -2, REAL)
sinh: Primitive = _make_libm_primitive("sinh", lambda x: cosh(x))
cosh: Primitive = _make_libm_primitive("cosh", lambda x: sinh(x))
tanh = _make_libm_primitive("tanh", lambda x: cosh(x) ** -2, Interval(-1, 1))
arcsin = _make_libm_primitive("asin", lambda x: (1 - x**2) ** -0.5)
arccos = _make_libm_primitive("acos", lambda x: -((1 - x**2) ** -0.5))
arctan = _make_libm_primitive("atan", lambda x: 1 / (1 + x**2), Interval(-math.pi / 2, math.pi / 2))
arcsinh = _make_libm_primitive("asinh", lambda x: (1 + x**2) ** -0.5)
arccosh = _make_libm_primitive("acosh", lambda x: (x**2 - 1) ** -0.5)
arctanh = _make_libm_primitive("atanh", lambda x: 1 / (1 - x**2))
probit: Primitive = Primitive(
    "probit", "ndtri", derivatives=lambda p: (1 / normal_density(probit(p)),)
)
rint = Primitive("rint", np.rint, "llvm.rint", interval=EXTENDED_REAL._replace(is_integer=True))


def clipped_normal_cdf(x: Expr) -> Expr:
    """Return Phi(x), clipped for finite constant `x` to (0, 1), the interval of `phi`."""
    return (
        clip(phi(x), UNIT_INTERVAL.lower, UNIT_INTERVAL.upper)
        if x.is_constant and x.interval.is_finite
        else phi(x)
    )


def divide(a: Expr, b: Expr) -> Expr:
    """Return `a / b`, where a constant 0 / 0 is NaN and a literal `b` adds no rounding error."""
    if a.is_constant and b.is_constant and not b.interval.excludes_zero:
        return select(logical_or(a, b), a / b, NAN)  # zero times infinity would give 0
    if logistic := match_logistic_ratio(a, b):
        return logistic
    # A literal divisor would fold to its rounded reciprocal, so make it a column unless it is 2^k.
    is_inexact = b.op == "const" and abs(math.frexp(b.value)[0]) != 0.5
    return a / (make_column(np.float64(b.value)) if is_inexact else b)


def logit(p: Expr) -> Expr:
    """Return log(p / (1 - p))."""
    return log(p) - log1p(-p)


def cloglog(p: Expr) -> Expr:
    """Return log(-log(1 - p))."""
    return log(-log1p(-p))


def icloglog(x: Expr) -> Expr:
    """Return 1 - exp(-exp(x))."""
    return -expm1(-exp(x))


def trunc(x: Expr) -> Expr:
    """Return `x` rounded towards zero."""
    return select(less(x, 0), -floor(-x), floor(x))


def step(x: Expr) -> Expr:
    """Return 1 if `x >= 0`, and otherwise 0."""
    return less_equal(0, x)


def is_close(a: Expr, b: Expr) -> Expr:
    """Return the condition that `a` equals `b`: exactly for integers, else within a tolerance."""
    if a.interval.is_integer and b.interval.is_integer:
        return equal(a, b)
    return less(absolute(a - b), _EQUALITY_TOLERANCE)


def round_to_decimals(x: Expr, decimals: Expr) -> Expr:
    """Return `x` rounded to `decimals` decimal digits, with ties to even."""
    scale = general_power(10, decimals)
    return divide(rint(x * scale), scale)
