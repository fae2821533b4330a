"""Double-double arithmetic, which has about 31 significant digits.

See Dekker (1971), "A floating-point technique for extending the available precision". Every
operation whose rounding matters is behind a barrier, so that simplification cannot cancel it.
"""

from typing import NamedTuple

from gibbsmith.algebra.elementary import simplification_barrier as rounded
from gibbsmith.algebra.expression import ZERO, Expr

_SPLIT_MULTIPLIER = 2.0**27 + 1  # splits a significand of 53 bits into two of 26 bits


class DoubleDouble(NamedTuple):
    """The unevaluated sum `high + low`, where `high` is that sum rounded to a double."""

    high: Expr
    low: Expr = ZERO


def _add_exactly(a: Expr, b: Expr) -> DoubleDouble:
    a, b = rounded(a), rounded(b)
    total = rounded(a + b)
    b_part = rounded(total - a)
    return DoubleDouble(total, rounded(rounded(a - rounded(total - b_part)) + rounded(b - b_part)))


def _split_significand(x: Expr) -> tuple[Expr, Expr]:
    scaled = rounded(_SPLIT_MULTIPLIER * x)
    high = rounded(scaled - rounded(scaled - x))
    return high, rounded(x - high)


def add_numbers(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return `a + b`, with an error of about 1e-32 times the larger magnitude."""
    total = _add_exactly(a.high, b.high)
    return _add_exactly(total.high, total.low + a.low + b.low)


def multiply_numbers(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return `a * b`."""
    x, y = rounded(a.high), rounded(b.high)
    product = rounded(x * y)
    error = -product
    for x_part in _split_significand(x):
        for y_part in _split_significand(y):
            error = rounded(error + rounded(x_part * y_part))
    return _add_exactly(product, error + x * b.low + a.low * y)


def divide_numbers(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return `a / b`."""
    quotient = rounded(a.high / b.high)
    remainder = add_numbers(a, multiply_numbers(DoubleDouble(-quotient), b))
    return _add_exactly(quotient, remainder.high / b.high)
