"""Formatting of numbers, percentages and p-values for display."""

import math

# Decimal places above which scientific notation is used (a display choice).
_MAX_FIXED_DECIMALS = 8
# Magnitude from which scientific notation is used (a display choice).
_MAX_FIXED_MAGNITUDE = 1e12
# Decimal precision of float64.
_MAX_SIGNIFICANT_DIGITS = 15
# Smaller p-values are displayed as an inequality (a display choice).
_MIN_DISPLAYED_P_VALUE = 1e-4


def choose_number_format(error: float, max_magnitude: float) -> str:
    """Return a format for values up to `max_magnitude` that shows about 3 digits of `error`."""
    if not 0 < error < math.inf:
        return ".6g"
    decimals = max(2 - math.floor(math.log10(error)), 0)
    if decimals <= _MAX_FIXED_DECIMALS and max_magnitude < _MAX_FIXED_MAGNITUDE:
        return f".{decimals}f"
    orders_of_magnitude = math.ceil(math.log10(max(max_magnitude, error) / error))
    return f".{min(max(2 + orders_of_magnitude, 2), _MAX_SIGNIFICANT_DIGITS)}e"


def format_percent(level: float) -> str:
    """Format the probability `level` as a percentage."""
    return f"{100 * level:g}%"


def format_p_value(p_value: float) -> str:
    """Format `p_value` to two significant digits, or as an upper bound if it is very small."""
    return (
        f"p < {_MIN_DISPLAYED_P_VALUE}"
        if p_value < _MIN_DISPLAYED_P_VALUE
        else f"p = {p_value:.2g}"
    )
