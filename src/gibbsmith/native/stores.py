"""Stores and row ranges: the statements of a row loop, in which all updates are written."""

import math
from typing import Literal, NamedTuple

from gibbsmith.algebra.expression import ZERO, Expr, Operand, to_expr

type Reduction = Literal["sum", "prod", "min", "max"]
REDUCTION_IDENTITY: dict[Reduction, float] = {
    "sum": 0.0,
    "prod": 1.0,
    "min": math.inf,
    "max": -math.inf,
}


class Store(NamedTuple):
    """A write of `value` to `address`, combined with the current value if `reduction` is set."""

    address: Expr
    value: Expr
    reduction: Reduction | None = None


def store(target: Expr, value: Operand) -> Store:
    """Return the store that overwrites the address of the load `target` with `value`."""
    return Store(target.args[0], to_expr(value))


def store_add(target: Expr, value: Operand) -> Store:
    """Return the store that adds `value` at the address of the load `target`."""
    return Store(target.args[0], to_expr(value), "sum")


class RowRange(NamedTuple):
    """The rows `start:stop`. There are at most `max_count`, and `mean_count` on average."""

    start: Expr
    stop: Expr
    max_count: int
    mean_count: float

    @classmethod
    def from_count(cls, count: int) -> RowRange:
        """Return the rows `0:count`."""
        return cls(ZERO, to_expr(count), count, count)
