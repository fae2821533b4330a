"""Transforms of bounded scalars to the real line: log for one bound, logit for two."""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import absolute, exp, ilogit, log, log_ilogit, softplus, sqrt
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import INFINITY, ONE, ZERO, Expr, make_column, make_symbol
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    clip,
    drop_interval,
    equal,
    is_between,
    less,
    less_equal,
    log_indicator,
    logical_and,
    logical_or,
    select,
)
from gibbsmith.algebra.row_indexing import sort_unique_values
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Store, store
from gibbsmith.native.tail_table import NEAR_ONE, NEAR_ZERO, ExtendedEnd, attach_excess

# The log or logit up to which an extended coordinate is nearly linear in it. Empirical.
_LINEAR_RANGE = 8.0
_MAX_OFFSET = 1e4  # x = bound + distance has a resolution of 1e-16 times the bound; empirical
_MAX_LOG_MAGNITUDE = 1e150  # of an extended element; its square is finite
_VALUE, _NOISE = make_symbol("x"), make_symbol("noise")


class BoundType(IntEnum):
    """Which bounds of an element are finite."""

    UNBOUNDED = 0
    LOWER = 1
    UPPER = 2
    BOTH = LOWER + UPPER
    DISTANT = 4  # added to the type of a transform that ignores a bound far from zero


def classify_bounds(lower: FloatArray, upper: FloatArray) -> IntArray:
    """Return each element's `BoundType` as an integer. All three arrays have shape (n,)."""
    has_lower: IntArray = (lower > -MAX_FINITE).astype(np.int64)
    has_upper: IntArray = (upper < MAX_FINITE).astype(np.int64)
    return has_lower * BoundType.LOWER.value + has_upper * BoundType.UPPER.value


def _classify_transforms(lower: FloatArray, upper: FloatArray) -> IntArray:
    """Return `classify_bounds`, except for bounds whose offset would round values near zero."""
    contains_zero = (lower < 0) & (upper > 0)
    bound_types = classify_bounds(
        np.where(contains_zero & (lower < -_MAX_OFFSET), -MAX_FINITE, lower),
        np.where(contains_zero & (upper > _MAX_OFFSET), MAX_FINITE, upper),
    )
    is_distant = bound_types != classify_bounds(lower, upper)
    return np.where(is_distant, bound_types + BoundType.DISTANT.value, bound_types)


class IntervalEndpoints(NamedTuple):
    """The extreme stored values, and the open interval that just contains them.

    `lower_limit` and `upper_limit` equal the former, or are infinite at an extended end.
    """

    lower: Expr
    upper: Expr
    open_lower: Expr
    open_upper: Expr
    lower_limit: Expr
    upper_limit: Expr


def build_extended_exponential(log_value: Expr) -> Expr:
    """Return exp(`log_value`), clipped to the positive bounds and with its excess attached."""
    x = clip(exp(log_value), MIN_POSITIVE, MAX_FINITE)
    return attach_excess(x, log_value - log(x), log_value, x)


class IntervalTransform:
    """A map from an unconstrained u to a value x in the open interval (a, b), for each row.

    By bound type, x is u, a + exp(u), b - exp(u) or a + (b - a) ilogit(u). A bound that is
    far from zero, in an interval that contains zero, is enforced only by the support penalty.

    Parameters
    ----------
    endpoints
        The bounds of each row.
    bound_types
        The `BoundType` of each row, shape (row_count,).
    is_integer
        Whether x is an integer, in which case x = u whatever the bounds.
    """

    def __init__(
        self, endpoints: IntervalEndpoints, bound_types: IntArray, is_integer: bool = False
    ) -> None:
        self.endpoints = endpoints
        self.is_integer = is_integer
        self.bound_types = bound_types
        self._is_bounded = bool(bound_types.any())
        self._formula_types = bound_types & (0 if is_integer else BoundType.BOTH.value)

    @staticmethod
    def from_bounds(
        lower: FloatArray, upper: FloatArray, is_integer: bool = False
    ) -> IntervalTransform:
        """Return the transform for inclusive bounds `lower` and `upper`, of shape (row_count,)."""
        endpoints = _build_endpoints(lower, upper, np.zeros(lower.size, np.int64))
        return IntervalTransform(endpoints, _classify_transforms(lower, upper), is_integer)

    @staticmethod
    def from_block(memory: MemoryAllocator, block: ElementBlock) -> IntervalTransform:
        """Return the transform for the elements of `block`, which may be extended in `memory`."""
        if (excess := memory.tails.load_excess(block.value)) is None:
            return IntervalTransform.from_bounds(block.lower, block.upper, block.is_integer)
        endpoints = _build_endpoints(
            block.lower, block.upper, memory.tails.get_ends(block.addresses)
        )
        return ExtendedTransform(endpoints, _classify_transforms(block.lower, block.upper), excess)

    def _select_by_bound_type(self, *cases: Expr) -> Expr:
        """Return `cases[bound_type]` on each row."""
        first_type, *other_types = sort_unique_values(self._formula_types).tolist()
        result: Expr = cases[first_type]
        for bound_type in other_types:
            has_type = make_column(1.0 * (self._formula_types == bound_type))
            result = select(has_type, cases[bound_type], result)
        return result

    def to_unconstrained(self, x: Expr) -> Expr:
        """Return the coordinate u of the current value `x`."""
        log_lower_distance = log(x - self.endpoints.open_lower)
        log_upper_distance = log(self.endpoints.open_upper - x)
        return self._select_by_bound_type(
            x, log_lower_distance, log_upper_distance, log_lower_distance - log_upper_distance
        )

    def _constrain_without_clipping(self, u: Expr) -> Expr:
        a, b = self.endpoints.open_lower, self.endpoints.open_upper
        return self._select_by_bound_type(u, a + exp(u), b - exp(u), a + (b - a) * ilogit(u))

    def to_constrained(self, u: Expr) -> Expr:
        """Return the value x of the coordinate `u`, clipped to the bounds."""
        if not self._is_bounded:
            return u
        return clip(self._constrain_without_clipping(u), self.endpoints.lower, self.endpoints.upper)

    def build_node_value(self, u: Expr) -> Expr:
        """Return `to_constrained(u)` as the differentiable value of a deterministic plate."""
        return self.to_constrained(u)

    def save_value(self, x: Expr, saved_value: Expr, saved_excess: Expr) -> list[Store]:
        """Return stores that copy the current value `x` to the two other loads."""
        return [store(saved_value, x)]

    def assign_value(
        self, x: Expr, u: Expr, is_restored: Expr, saved_value: Expr, saved_excess: Expr
    ) -> list[Store]:
        """Return stores that set `x` to the saved value if `is_restored`, else to that of `u`."""
        return [store(x, select(is_restored, saved_value, self.to_constrained(u)))]

    def log_det_jacobian(self, u: Expr) -> Expr:
        """Return log |dx/du| at `u`, up to an additive constant."""
        return self._select_by_bound_type(ZERO, u, u, log_ilogit(u) - softplus(u))

    def compute_support_penalty(self, u: Expr) -> Expr:
        """Return -inf where the value of `u` cannot be stored, and 0 elsewhere."""
        if not self._is_bounded:
            return ZERO
        x = drop_interval(self._constrain_without_clipping(u))
        return log_indicator(is_between(self.endpoints.lower_limit, x, self.endpoints.upper_limit))

    def unconstrain_values(self, values: FloatArray) -> FloatArray:
        """Return the coordinates of `values`. Both have shape (draw_count, row_count)."""
        return evaluate_expr(self._tuning_coordinate, symbols={_VALUE: values})

    @cached_property
    def _tuning_coordinate(self) -> Expr:
        """The coordinate of `_VALUE`, which takes longer to build than to evaluate."""
        return self.to_unconstrained(_VALUE)


class ExtendedTransform(IntervalTransform):
    """The transform of elements that have an extended end, and whose excess is the load `excess`.

    The log or logit v of such an element can be spread over thousands of units, and also have a
    peak of width 1. The coordinate of a bounded row is therefore u = asinh(v / r) r, for a constant
    r, in which one proposal scale suits both.
    """

    def __init__(self, endpoints: IntervalEndpoints, bound_types: IntArray, excess: Expr) -> None:
        super().__init__(endpoints, bound_types)
        self.excess = excess

    def _select_if_bounded(self, if_bounded: Expr, if_unbounded: Expr) -> Expr:
        return self._select_by_bound_type(if_unbounded, if_bounded, if_bounded, if_bounded)

    def _compute_stored_link(self, x: Expr) -> Expr:
        """Return the v of the stored value `x`. The barrier keeps its excess from being added."""
        return super().to_unconstrained(drop_interval(x))

    def _is_at_extended_end(self, x: Expr) -> Expr:
        return logical_or(
            logical_and(equal(self.endpoints.lower_limit, -INFINITY), less_equal(x, NEAR_ZERO)),
            logical_and(equal(self.endpoints.upper_limit, INFINITY), less_equal(NEAR_ONE, x)),
        )

    def _compress_link(self, v: Expr) -> Expr:
        ratio = absolute(v) / _LINEAR_RANGE
        magnitude = _LINEAR_RANGE * log(ratio + sqrt(1 + ratio**2))
        return self._select_if_bounded(select(less(v, 0), -magnitude, magnitude), v)

    def _expand_coordinate(self, u: Expr) -> tuple[Expr, Expr]:
        """Return v and dv/du at the coordinate `u`."""
        growth = drop_interval(exp(u / _LINEAR_RANGE))
        v = drop_interval(0.5 * _LINEAR_RANGE * (growth - 1 / growth))
        slope = 0.5 * (growth + 1 / growth)
        return self._select_if_bounded(v, u), self._select_if_bounded(slope, ONE)

    def to_unconstrained(self, x: Expr) -> Expr:
        excess = select(self._is_at_extended_end(x), self.excess, 0)
        return self._compress_link(self._compute_stored_link(x) + excess)

    def _constrain_without_clipping(self, u: Expr) -> Expr:
        return super()._constrain_without_clipping(self._expand_coordinate(u)[0])

    def _compute_excess(self, u: Expr) -> Expr:
        return self._expand_coordinate(u)[0] - self._compute_stored_link(self.to_constrained(u))

    def build_node_value(self, u: Expr) -> Expr:
        # The derivative of a logarithm is taken at the stored value, so this slope must be too.
        x, a, b = self.to_constrained(u), self.endpoints.open_lower, self.endpoints.open_upper
        slope = self._select_by_bound_type(ONE, x - a, x - b, (x - a) * ((b - x) / (b - a)))
        return attach_excess(x, self._compute_excess(u), self._expand_coordinate(u)[0], slope)

    def save_value(self, x: Expr, saved_value: Expr, saved_excess: Expr) -> list[Store]:
        return [store(saved_value, x), store(saved_excess, self.excess)]

    def assign_value(
        self, x: Expr, u: Expr, is_restored: Expr, saved_value: Expr, saved_excess: Expr
    ) -> list[Store]:
        return [
            *super().assign_value(x, u, is_restored, saved_value, saved_excess),
            store(self.excess, select(is_restored, saved_excess, self._compute_excess(u))),
        ]

    def log_det_jacobian(self, u: Expr) -> Expr:
        v, slope = self._expand_coordinate(u)
        return super().log_det_jacobian(v) + log(slope)

    def compute_support_penalty(self, u: Expr) -> Expr:
        is_in_range = less(absolute(self._expand_coordinate(u)[0]), _MAX_LOG_MAGNITUDE)
        return super().compute_support_penalty(u) + log_indicator(is_in_range)

    def unconstrain_values(self, values: FloatArray) -> FloatArray:
        """Return the coordinates of `values`, with a random excess for those at a bound.

        Adaptation windows do not record the excess, and tuning needs only its typical size.
        """
        noise = np.random.default_rng(0).standard_exponential(values.shape)
        return evaluate_expr(self._tuning_coordinate, symbols={_VALUE: values, _NOISE: noise})

    @cached_property
    def _tuning_coordinate(self) -> Expr:
        shift = _LINEAR_RANGE * _NOISE
        return (
            self._compress_link(self._compute_stored_link(_VALUE))
            - select(less_equal(_VALUE, self.endpoints.lower), shift, 0)
            + select(less_equal(self.endpoints.upper, _VALUE), shift, 0)
        )


def _build_endpoints(lower: FloatArray, upper: FloatArray, ends: IntArray) -> IntervalEndpoints:
    """Return the endpoints for inclusive bounds and `ExtendedEnd` flags, all of shape (n,)."""
    open_lower = np.where((lower > 0) & (lower <= NEAR_ZERO), 0, np.nextafter(lower, -np.inf))
    open_upper = np.where(upper == -MIN_POSITIVE, 0, np.nextafter(upper, np.inf))
    lower_limit = np.where(ends & ExtendedEnd.LOWER.value, -np.inf, lower)
    upper_limit = np.where(ends & ExtendedEnd.UPPER.value, np.inf, upper)
    arrays = lower, upper, open_lower, open_upper, lower_limit, upper_limit
    return IntervalEndpoints(*map(make_column, arrays))
