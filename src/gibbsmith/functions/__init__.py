"""The built-in functions of the BUGS language, defined as formulas in the IR's primitives.

`FUNCTIONS` maps each function or operator name to its definition on lazy arrays.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra import elementary, primitive
from gibbsmith.algebra.expression import Expr, Operand, make_column, make_constant
from gibbsmith.functions import matrices, matrix_routines, scalars, sorting, vectors
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.reductions import (
    REDUCTION_OPERATORS,
    make_integer_range,
    reduce_elements,
    sum_elements,
)
from gibbsmith.native.stores import Reduction


class BuiltinFunction(NamedTuple):
    """A function of the language. `build_result` maps its arguments to its result.

    It takes `arity` required and up to `optional_count` optional arguments, or one or more if
    `arity` is None.
    """

    arity: int | None
    build_result: Callable[..., LazyArray]
    optional_count: int = 0

    def can_take_arguments(self, count: int) -> bool:
        """Return whether `count` is a valid number of arguments."""
        return count > 0 if self.arity is None else 0 <= count - self.arity <= self.optional_count


def make_elementwise_function(arity: int, formula: Callable[..., Operand]) -> BuiltinFunction:
    """Return the function that applies the scalar `formula` elementwise to `arity` arrays."""
    return BuiltinFunction(arity, partial(map_elements, formula))


def _make_reduction_function(reduction: Reduction) -> BuiltinFunction:
    def reduce_arrays(*arrays: LazyArray) -> LazyArray:
        partial_results = (
            sum_elements(array) if reduction == "sum" else reduce_elements(reduction, array)
            for array in arrays
        )
        return map_elements(REDUCTION_OPERATORS[reduction], *partial_results)

    return BuiltinFunction(None, reduce_arrays)


def _compute_mean(array: LazyArray) -> LazyArray:
    return map_elements(scalars.divide, sum_elements(array), _get_length(array))


def _compute_standard_deviation(array: LazyArray) -> LazyArray:
    if (array.size < 2).any():
        array.scope.raise_error(f"sd needs at least two values, but has {array.size.min()}")
    sum_of_squares = sum_elements(
        map_elements(lambda x, mean: (x - mean) ** 2, array, _compute_mean(array))
    )
    return map_elements(
        lambda total, n: elementary.sqrt(total / (n - 1)), sum_of_squares, _get_length(array)
    )


def _get_length(array: LazyArray) -> LazyArray:
    return array.make_scalar(array.size)


def _get_dimensions(array: LazyArray) -> LazyArray:
    sizes = np.array(array.dims or [array.size], np.float64)
    rank = np.full(array.row_count, len(sizes))
    return array.derive_array((rank,), lambda rows, indices: make_column(sizes[indices, rows]))


def _make_sequence(start: LazyArray, stop: LazyArray) -> LazyArray:
    if (start.size != 1).any() or (stop.size != 1).any():
        start.scope.raise_error(
            "each end of a range must be a single number", "Is a subscript missing?"
        )
    first, last = (vectors.evaluate_integers(x, "the end of a range")[1] for x in (start, stop))
    return make_integer_range(start, first, np.maximum(last - first + 1, 0))


def _compute_rank(array: LazyArray, index: LazyArray | None = None) -> LazyArray:
    """Return all ranks or, as in WinBUGS, the number of elements at most `array[index]`."""
    if index is None:
        return sorting.rank_elements(array)
    return sum_elements(map_elements(primitive.less_equal, array, array.select_element(index)))


def _swap_arguments(comparison: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: comparison(b, a)


_UNARY_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "neg": operator.neg,
    "abs": elementary.absolute,
    "sqrt": elementary.sqrt,
    "exp": elementary.exp,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "expm1": elementary.expm1,
    "log10": lambda x: scalars.divide(elementary.log(x), make_constant(math.log(10))),
    "logit": scalars.logit,
    "ilogit": elementary.ilogit,
    "probit": scalars.probit,
    "phi": scalars.clipped_normal_cdf,
    "cloglog": scalars.cloglog,
    "icloglog": scalars.icloglog,
    "loggam": elementary.lgamma,
    "logfact": lambda x: elementary.lgamma(x + 1),
    "step": scalars.step,
    "round": lambda x: x if x.interval.is_integer else primitive.floor(x + 0.5),
    "trunc": scalars.trunc,
    **{name: getattr(scalars, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        prefix + name: getattr(scalars, f"arc{name}")
        for prefix in ("arc", "a")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}
_BINARY_FUNCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": scalars.divide,
    "^": elementary.general_power,
    "pow": elementary.general_power,
    "<": primitive.less,
    "<=": primitive.less_equal,
    ">": _swap_arguments(primitive.less),
    ">=": _swap_arguments(primitive.less_equal),
    "==": primitive.equal,
    "!=": lambda a, b: primitive.logical_not(primitive.equal(a, b)),
    "&&": primitive.logical_and,
    "||": primitive.logical_or,
    "equals": scalars.is_close,
}

FUNCTIONS: dict[str, BuiltinFunction] = {
    **{name: make_elementwise_function(1, formula) for name, formula in _UNARY_FUNCTIONS.items()},
    **{name: make_elementwise_function(2, formula) for name, formula in _BINARY_FUNCTIONS.items()},
    **{reduction: _make_reduction_function(reduction) for reduction in REDUCTION_OPERATORS},
    "ifelse": make_elementwise_function(3, primitive.select),
    ":": BuiltinFunction(2, _make_sequence),
    "mean": BuiltinFunction(1, _compute_mean),
    "sd": BuiltinFunction(1, _compute_standard_deviation),
    "length": BuiltinFunction(1, _get_length),
    "dim": BuiltinFunction(1, _get_dimensions),
    "c": BuiltinFunction(None, vectors.concatenate_arrays),
    "rep": BuiltinFunction(2, vectors.repeat_elements),
    "sort": BuiltinFunction(1, sorting.sort_elements),
    "rank": BuiltinFunction(1, _compute_rank, optional_count=1),
    "order": BuiltinFunction(1, sorting.argsort_elements),
    "ranked": BuiltinFunction(
        2, lambda array, index: sorting.sort_elements(array).select_element(index)
    ),
    "interp.lin": BuiltinFunction(3, vectors.interpolate_linear),
    "inprod": BuiltinFunction(2, matrices.compute_inner_product),
    "%*%": BuiltinFunction(2, matrices.multiply_matrices),
    "t": BuiltinFunction(1, matrices.transpose_matrix),
    "inverse": BuiltinFunction(1, partial(matrices.apply_matrix_routine, matrix_routines.INVERSE)),
    "logdet": BuiltinFunction(
        1, partial(matrices.apply_matrix_routine, matrix_routines.LOG_DETERMINANT)
    ),
    "mexp": BuiltinFunction(
        1, partial(matrices.apply_matrix_routine, matrix_routines.MATRIX_EXPONENTIAL)
    ),
}
