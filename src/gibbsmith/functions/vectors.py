"""Vector functions on lazy arrays: concatenation, repetition and interpolation."""

from itertools import accumulate

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_expr, evaluate_rows
from gibbsmith.algebra.expression import Expr, add, make_column
from gibbsmith.algebra.primitive import clamp, less
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.reductions import sum_elements

_INTEGER_TOLERANCE = 1e-14  # relative rounding error accepted in a computed integer (empirical)
_MAX_INTEGER = 2.0**60  # clipped here, so that differences fit in int64


def flatten_array(array: LazyArray) -> LazyArray:
    """Return the elements of `array` as a vector, in column-major order."""
    return array.derive_array((array.size,), array.get_element)


def concatenate_arrays(*arrays: LazyArray) -> LazyArray:
    """Return the vector of the elements of all `arrays`, as `c()` does."""
    ends = list(accumulate(array.size for array in arrays))

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        terms = []
        for array, end in zip(arrays, ends, strict=True):
            local_indices = indices - (end - array.size)[rows]
            is_inside = (local_indices >= 0) & (indices < end[rows])
            if is_inside.any():
                # Indices outside this array read a valid element, from the same row unless it is
                # empty, and multiply it by zero.
                source_rows = np.where(array.size[rows] > 0, rows, rows[is_inside.argmax()])
                clipped_indices = local_indices.clip(0, array.size[source_rows] - 1)
                terms.append(
                    make_column(1.0 * is_inside) * array.get_element(source_rows, clipped_indices)
                )
        return add(*terms)

    return arrays[0].derive_array((ends[-1],), get_element, *arrays[1:])


def evaluate_integers(array: LazyArray, description: str) -> tuple[IntArray, IntArray]:
    """Return the row index and the integer value of every element of `array`.

    A stochastic or non-integer element raises an error that starts with `description`.
    """
    rows, value = array.expand_elements()
    if not value.is_constant:
        array.scope.raise_error(
            f"{description} must be known from the data, and cannot be random",
            "Use the largest possible range, and switch terms off with step() or equals().",
        )
    numbers = evaluate_rows(value, rows.size)
    with np.errstate(invalid="ignore"):
        is_integer = np.abs(numbers - np.rint(numbers)) <= _INTEGER_TOLERANCE * (
            1 + np.abs(numbers)
        )
    if (non_integers := numbers[~is_integer]).size:
        array.scope.raise_error(
            f"{description} must be a whole number, but is {non_integers[0]:.15g}",
            "Values are not rounded automatically: use round() or trunc().",
        )
    return rows, np.rint(np.clip(numbers, -_MAX_INTEGER, _MAX_INTEGER)).astype(np.int64)


def repeat_elements(array: LazyArray, times: LazyArray) -> LazyArray:
    """Return `rep(array, times)`: tile `array` if `times` is a scalar, else repeat each element."""
    rows, counts = evaluate_integers(times, "the count in rep")
    if (counts < 0).any():
        array.scope.raise_error(f"the count in rep cannot be negative, but is {counts.min()}")
    size = array.size
    array.scope.check_row_count(int(counts.max()))
    if (times.size == 1).all():
        return array.make_view((size * counts,), lambda rows, indices: indices % size[rows])
    if (invalid_rows := np.flatnonzero(times.size != size)).size:
        array.scope.raise_error(
            f"rep needs one count, or one for each element, but has {times.size[invalid_rows[0]]} "
            f"for {size[invalid_rows[0]]} elements"
        )
    lengths, ends = np.bincount(rows, counts).astype(np.int64), np.cumsum(counts)
    output_offsets, input_offsets = np.cumsum(lengths) - lengths, np.cumsum(size) - size

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        return array.get_element(
            rows,
            np.searchsorted(ends, output_offsets[rows] + indices, "right") - input_offsets[rows],
        )

    return array.derive_array((lengths,), get_element, times)


def get_adjacent_pairs(array: LazyArray) -> tuple[LazyArray, LazyArray]:
    """Return the vector `array` without its last element, and without its first."""
    dims = (array.size - 1,)
    return array.make_view(dims, lambda _, indices: indices), array.make_view(
        dims, lambda _, indices: indices + 1
    )


def interpolate_linear(x: LazyArray, knots: LazyArray, values: LazyArray) -> LazyArray:
    """Interpolate `values` at increasing `knots` linearly at the scalar `x`.

    The result is constant outside the range of `knots`.
    """
    if (knots.size < 2).any():
        x.scope.raise_error(f"interp.lin needs at least two knots, but has {knots.size.min()}")
    if (invalid_rows := np.flatnonzero(knots.size != values.size)).size:
        x.scope.raise_error(
            f"interp.lin needs one value for each knot, but has {values.size[invalid_rows[0]]} "
            f"for {knots.size[invalid_rows[0]]} knots"
        )
    is_increasing = map_elements(less, *get_adjacent_pairs(knots)).expand_elements()[1]
    if is_increasing.is_constant and not evaluate_expr(is_increasing).all():
        x.scope.raise_error("the knots of interp.lin must increase")
    if (x.size != 1).any():
        x.scope.raise_error("the first argument of interp.lin must be a single number")
    increments = map_elements(
        lambda x, left, right, left_value, right_value: (
            (right_value - left_value) * clamp((x - left) / (right - left), 0, 1)
        ),
        *(x, *get_adjacent_pairs(knots), *get_adjacent_pairs(values)),
    )
    return x.make_scalar(values.expr + sum_elements(increments).expr)
