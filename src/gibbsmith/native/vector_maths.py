"""Branch-free vector code for exp and log, accurate to 2 units in the last place.

Both reduce the argument and evaluate a polynomial (Cody and Waite, 1980, Software Manual for the
Elementary Functions).
"""

import math

from gibbsmith.native.ir_writer import IRWriter

# log 2 in two parts; the first has trailing zeros, so its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDING_SHIFT = 1.5 * 2**52  # adding this leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023  # of an IEEE 754 double
_MIN_NORMAL = 2.0**-1022
_SUBNORMAL_SHIFT = 54  # multiplying by 2^54 makes any subnormal number normal
_MIN_EXP_ARGUMENT, _MAX_EXP_ARGUMENT = -746.0, 710.0  # exp rounds to 0 and to infinity here

# Chebyshev fits of (exp(r) - 1 - r) / r^2 on |r| <= log(2) / 2, and of (2 atanh(s) / s - 2) / s^2
# as a polynomial in s^2 on |s| <= 0.1716.
_EXP_COEFFICIENTS = (
    *(0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062),
    *(0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05),
    *(2.7557268459997064e-06, 2.7620088445409746e-07, 2.510038549551032e-08),
)
_ATANH_COEFFICIENTS = (
    *(0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726),
    *(0.18182889433757515, 0.15331711346672997, 0.14616576421644387),
)


def _emit_polynomial(writer: IRWriter, x: str, coefficients: tuple[float, ...]) -> str:
    value = writer.format_number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = writer.emit_multiply_add(value, x, coefficient)
    return value


def _emit_integer_op(writer: IRWriter, op: str, a: str, b: str | int) -> str:
    operand = b if isinstance(b, str) else writer.format_literal("i64", b)
    return writer.emit_value(f"{op} {writer.bits_type} {a}, {operand}")


def _bitcast_to_integer(writer: IRWriter, x: str) -> str:
    return writer.emit_value(f"bitcast {writer.real_type} {x} to {writer.bits_type}")


def _bitcast_to_real(writer: IRWriter, bits: str) -> str:
    return writer.emit_value(f"bitcast {writer.bits_type} {bits} to {writer.real_type}")


def exp(writer: IRWriter, x: str) -> str:
    """Emit exp(x) = 2^k exp(r), where k = round(x / log 2) and r = x - k log 2."""
    x = writer.emit_select(
        writer.emit_comparison("olt", x, _MIN_EXP_ARGUMENT), _MIN_EXP_ARGUMENT, x
    )
    x = writer.emit_select(
        writer.emit_comparison("ogt", x, _MAX_EXP_ARGUMENT), _MAX_EXP_ARGUMENT, x
    )
    shifted = writer.emit_multiply_add(x, 1 / math.log(2), _ROUNDING_SHIFT + 2 * _EXPONENT_BIAS)
    k = writer.emit_arithmetic("fsub", shifted, _ROUNDING_SHIFT + 2 * _EXPONENT_BIAS)
    r = writer.emit_multiply_add(k, -_LOG2_LOW, writer.emit_multiply_add(k, -_LOG2_HIGH, x))
    value = _emit_polynomial(writer, r, (1.0, 1.0, *_EXP_COEFFICIENTS))
    # Multiply by 2^k in two steps, so that subnormal and infinite results are correct.
    biased = _bitcast_to_integer(writer, shifted)
    half = _emit_integer_op(writer, "lshr", biased, 1)
    for partial_exponent in (half, _emit_integer_op(writer, "sub", biased, half)):
        value = writer.emit_arithmetic(
            "fmul",
            value,
            _bitcast_to_real(
                writer, _emit_integer_op(writer, "shl", partial_exponent, _MANTISSA_BITS)
            ),
        )
    return value


def _emit_twice_atanh(writer: IRWriter, s: str) -> str:
    square = writer.emit_arithmetic("fmul", s, s)
    tail = writer.emit_arithmetic(
        "fmul", square, _emit_polynomial(writer, square, _ATANH_COEFFICIENTS)
    )
    return writer.emit_multiply_add(s, tail, writer.emit_arithmetic("fadd", s, s))


def log(writer: IRWriter, x: str) -> str:
    """Emit log(x) = k log 2 + 2 atanh(s), where x = m 2^k and s = (m - 1) / (m + 1)."""
    is_subnormal = writer.emit_comparison("olt", x, _MIN_NORMAL)
    bits = _bitcast_to_integer(
        writer,
        writer.emit_select(
            is_subnormal, writer.emit_arithmetic("fmul", x, 2.0**_SUBNORMAL_SHIFT), x
        ),
    )
    # x = m 2^k, with m between the square roots of 1/2 and 2.
    shifted_bits = _emit_integer_op(
        writer, "add", bits, (_EXPONENT_BIAS << _MANTISSA_BITS) - _SQRT_HALF_BITS
    )
    m = _bitcast_to_real(
        writer,
        _emit_integer_op(
            writer,
            "add",
            _emit_integer_op(writer, "and", shifted_bits, 2**_MANTISSA_BITS - 1),
            _SQRT_HALF_BITS,
        ),
    )
    # Putting the biased exponent in the mantissa of 2^52 converts it to a double.
    exponent_bits = _emit_integer_op(writer, "lshr", shifted_bits, _MANTISSA_BITS)
    power_bits = (_EXPONENT_BIAS + _MANTISSA_BITS) << _MANTISSA_BITS
    biased = _bitcast_to_real(writer, _emit_integer_op(writer, "or", exponent_bits, power_bits))
    bias = 2.0**_MANTISSA_BITS + _EXPONENT_BIAS
    k = writer.emit_arithmetic(
        "fsub", biased, writer.emit_select(is_subnormal, bias + _SUBNORMAL_SHIFT, bias)
    )
    s = writer.emit_arithmetic(
        "fdiv", writer.emit_arithmetic("fsub", m, 1.0), writer.emit_arithmetic("fadd", m, 1.0)
    )
    value = writer.emit_multiply_add(
        k, _LOG2_HIGH, writer.emit_multiply_add(k, _LOG2_LOW, _emit_twice_atanh(writer, s))
    )
    value = writer.emit_select(writer.emit_comparison("olt", x, math.inf), value, x)
    non_positive_result = writer.emit_select(
        writer.emit_comparison("oeq", x, 0.0), -math.inf, math.nan
    )
    return writer.emit_select(writer.emit_comparison("ogt", x, 0.0), value, non_positive_result)


def log1p_unit(writer: IRWriter, t: str) -> str:
    """Emit log(1 + t) for `t` in [0, 1], where k is 0 or 1 and needs no bit manipulation."""
    is_halved = writer.emit_comparison("ogt", t, math.sqrt(2) - 1)
    k = writer.emit_select(is_halved, 1.0, 0.0)
    denominator = writer.emit_arithmetic("fadd", t, writer.emit_arithmetic("fadd", k, 2.0))
    s = writer.emit_arithmetic("fdiv", writer.emit_arithmetic("fsub", t, k), denominator)
    return writer.emit_multiply_add(k, math.log(2), _emit_twice_atanh(writer, s))
