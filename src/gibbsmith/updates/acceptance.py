"""The acceptance test of the Metropolis and slice updates."""

from gibbsmith.algebra.expression import INFINITY, Expr
from gibbsmith.algebra.primitive import drop_interval, less, logical_and


def exceeds_threshold(log_threshold: Expr, log_density: Expr) -> Expr:
    """Return the condition `log_threshold < log_density < inf`, which is false for NaN."""
    return logical_and(less(log_threshold, log_density), less(drop_interval(log_density), INFINITY))
