"""Observable functions: deterministic relations that constrain their arguments when observed."""

from collections.abc import Sequence

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import absolute, general_power
from gibbsmith.algebra.expression import Expr, add
from gibbsmith.algebra.primitive import (
    is_between,
    is_integer_valued,
    less,
    less_equal,
    logical_and,
    select,
)
from gibbsmith.distributions.base import REAL, VECTOR, Distribution, ValidityCondition
from gibbsmith.distributions.finite_support import (
    build_cut_point_conditions,
    get_adjacent_cut_points,
)
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.reductions import reduce_elements, sum_elements
from gibbsmith.functions.scalars import rint, round_to_decimals

# Tolerances of dround, as fractions of the rounding unit. Both are empirical.
_ROUNDING_TOLERANCE = 1e-6
_TIE_MARGIN = 1e-9
_SUM_TOLERANCE = 1.5e-8  # absolute; about the square root of the float64 epsilon
_RELATIVE_SUM_TOLERANCE = 2.0**-50  # four float64 epsilons


class ObservedInterval(Distribution):
    """Interval censoring: the number of cut points below a value."""

    name, is_discrete, is_observable_function = "dinterval", True, True

    def __init__(self) -> None:
        self.parameters = {"value": REAL, "cut points": VECTOR}

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        return build_cut_point_conditions(arguments[1])

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 0, arguments[1].make_scalar(arguments[1].size)

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        value, cut_points = arguments
        is_in_interval = map_elements(
            lambda t, a, b: logical_and(less(a, t), less_equal(t, b)),
            value,
            *get_adjacent_cut_points(cut_points, x),
        )
        return [
            ValidityCondition(
                is_in_interval, "it must count the cut points that lie below the value"
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return sum_elements(map_elements(less, arguments[1], arguments[0]))


class ObservedRounding(Distribution):
    """A value rounded to a given number of decimals."""

    name, is_observable_function = "dround", True

    def __init__(self) -> None:
        self.parameters = {"value": REAL, "decimals": REAL}

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        def is_rounded(x: Expr, decimals: Expr) -> Expr:
            return less(
                absolute(x - round_to_decimals(x, decimals)),
                _ROUNDING_TOLERANCE * general_power(10, -decimals),
            )

        def is_in_rounding_interval(x: Expr, value: Expr, decimals: Expr) -> Expr:
            unit = general_power(10, -decimals)
            # Ties round to even, so the interval of an odd value excludes its end points.
            half_width = unit * select(
                is_integer_valued(rint(x / unit) / 2), 0.5, 0.5 - _TIE_MARGIN
            )
            return is_between(x - half_width, value, x + half_width)

        return [
            ValidityCondition(
                map_elements(is_rounded, x, arguments[1]),
                "it must be rounded to {} decimals",
                arguments[1],
            ),
            ValidityCondition(
                map_elements(is_in_rounding_interval, x, *arguments),
                "it must equal the rounded value",
            ),
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return map_elements(round_to_decimals, *arguments)


class ObservedSum(Distribution):
    """A sum: dsum adds its arguments elementwise, and sum adds all their elements."""

    is_observable_function = True

    def __init__(self, name: str) -> None:
        self.name, self.parameters = name, {"terms...": VECTOR}

    def check_arguments(self, arguments: Sequence[LazyArray]) -> None:
        pass

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return map_elements(add, *arguments).dims if self.name == "dsum" else ()

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        return []

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        max_error = reduce_elements(
            "max",
            map_elements(
                lambda x, total: absolute(x - total) - _RELATIVE_SUM_TOLERANCE * absolute(x),
                x,
                self.draw_value(*arguments),
            ),
        )
        return [
            ValidityCondition(
                map_elements(lambda max_error: less(max_error, _SUM_TOLERANCE), max_error),
                "it must equal the sum",
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return map_elements(
            add, *(arguments if self.name == "dsum" else map(sum_elements, arguments))
        )


DISTRIBUTIONS = (ObservedInterval(), ObservedRounding(), ObservedSum("dsum"), ObservedSum("sum"))
