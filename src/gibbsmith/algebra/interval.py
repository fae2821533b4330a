"""Interval arithmetic: the compile-time bounds and integrality of a value."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

# An open endpoint is represented by the nearest value that a sampler may take, so "positive" is
# `lower >= MIN_POSITIVE` and "finite" is `upper <= MAX_FINITE`.
MIN_POSITIVE = 1e-300
MAX_FINITE = 1e300
MAX_BELOW_ONE = 1 - 2**-53

_MAX_EXP_ARGUMENT = 700  # exp overflows a double above 709.78


class Interval(NamedTuple):
    """Closed bounds on a value, and whether the value is known to be an integer."""

    lower: float
    upper: float
    is_integer: bool = False

    @property
    def is_finite(self) -> bool:
        return self.lower > -math.inf and self.upper < math.inf

    @property
    def excludes_zero(self) -> bool:
        return self.lower > 0 or self.upper < 0


EXTENDED_REAL = Interval(-math.inf, math.inf)
REAL = Interval(-MAX_FINITE, MAX_FINITE)
POSITIVE = Interval(MIN_POSITIVE, MAX_FINITE)
UNIT_INTERVAL = Interval(MIN_POSITIVE, MAX_BELOW_ONE)
BINARY = Interval(0, 1, is_integer=True)


def compute_hull(intervals: Iterable[Interval]) -> Interval:
    """Return the smallest interval that contains all `intervals`."""
    lower_bounds, upper_bounds, integer_flags = zip(*intervals, strict=True)
    return Interval(min(lower_bounds), max(upper_bounds), all(integer_flags))


def _clamp_magnitude(value: float, sign: float) -> float:
    """Return the magnitude of `value`, with the sign of `sign`, undoing overflow or underflow."""
    return math.copysign(min(max(abs(value), MIN_POSITIVE), MAX_FINITE), sign)


def add_intervals(intervals: Iterable[Interval]) -> Interval:
    """Return the interval of a sum whose terms lie in `intervals`."""
    lower_bounds, upper_bounds, integer_flags = zip(*intervals, strict=True)
    lower = -math.inf if -math.inf in lower_bounds else max(sum(lower_bounds), -MAX_FINITE)
    upper = math.inf if math.inf in upper_bounds else min(sum(upper_bounds), MAX_FINITE)
    return Interval(lower, upper, all(integer_flags))


def _multiply_endpoints(a: float, b: float) -> float:
    if a == 0 or b == 0:
        return 0.0
    return (
        a * b
        if math.isinf(a) or math.isinf(b)
        else _clamp_magnitude(a * b, a * math.copysign(1, b))
    )


def multiply_intervals(a: Interval, b: Interval) -> Interval:
    """Return the interval of a product whose factors lie in `a` and `b`."""
    products = [_multiply_endpoints(x, y) for x in a[:2] for y in b[:2]]
    return Interval(min(products), max(products), a.is_integer and b.is_integer)


def _exponentiate_endpoint(base: float, exponent: float) -> float:
    if base in (0, math.inf):
        return math.inf if (base == 0) == (exponent < 0) else 0.0
    return _clamp_magnitude(
        base**exponent if math.log(base) * exponent < _MAX_EXP_ARGUMENT else MAX_FINITE, 1
    )


def exponentiate_interval(base: Interval, exponent: float) -> Interval:
    """Return the interval of a value in `base` raised to `exponent`."""
    is_integer = base.is_integer and exponent.is_integer() and exponent > 0
    if base.lower < 0 and exponent % 2 == 0:
        min_magnitude = max(-base.upper, 0 if base.is_integer or exponent > 0 else MIN_POSITIVE)
        base = Interval(min_magnitude, max(-base.lower, base.upper))
    elif base.lower < 0:
        has_pole = exponent < 0 and base.upper == 0
        return (
            REAL._replace(is_integer=is_integer)
            if base.is_finite and exponent % 2 == 1 and not has_pole
            else EXTENDED_REAL
        )
    endpoints = sorted(_exponentiate_endpoint(endpoint, exponent) for endpoint in base[:2])
    return Interval(endpoints[0], endpoints[1], is_integer)


def make_increasing_rule(
    function: Callable[[float], float], image: Interval
) -> Callable[[Interval], Interval]:
    """Return the interval rule of an increasing `function` from the real line onto `image`."""

    def infer_interval(argument: Interval) -> Interval:
        lower, upper = (
            min(max(function(endpoint), image.lower), image.upper)
            if abs(endpoint) < _MAX_EXP_ARGUMENT
            else limit
            for endpoint, limit in zip(argument[:2], image[:2], strict=True)
        )
        if argument.lower == -math.inf and image.lower == MIN_POSITIVE:
            lower = 0.0
        return Interval(lower, upper)

    return infer_interval
