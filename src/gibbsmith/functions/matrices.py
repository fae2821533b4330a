"""Matrix functions on lazy arrays: shapes, transposes, products and matrix routines."""

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import NAN, Expr
from gibbsmith.algebra.primitive import select
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.functions.lazy_array import LazyArray, StoredArray, describe_shape, map_elements
from gibbsmith.functions.matrix_routines import MatrixRoutine
from gibbsmith.functions.reductions import load_selected_row, sum_elements, sum_over_index
from gibbsmith.functions.vectors import flatten_array


def get_matrix_shape(array: LazyArray, function_name: str) -> tuple[IntArray, IntArray]:
    """Return the height and the width of `array` on each row. A vector has width 1.

    More than two dimensions raise an error that names `function_name`.
    """
    dims = array.dims
    if len(dims) > 2:
        dims = tuple(dim for dim in dims if (dim != 1).any())
    if len(dims) > 2:
        array.scope.raise_error(
            f"{function_name} needs a vector or a matrix, not {describe_shape(array, 0)}"
        )
    ones = np.ones(array.row_count, np.int64)
    return (*dims, ones, ones)[0], (*dims, ones, ones)[1]


def get_square_size(array: LazyArray, function_name: str) -> IntArray:
    """Return the order of `array` on each row; if not square, report it for `function_name`."""
    height, width = get_matrix_shape(array, function_name)
    if (invalid_rows := np.flatnonzero(height != width)).size:
        array.scope.raise_error(
            f"{function_name} needs a square matrix, not {describe_shape(array, invalid_rows[0])}"
        )
    return height


def transpose_matrix(array: LazyArray) -> LazyArray:
    """Return the transpose of `array`."""
    height, width = get_matrix_shape(array, "t")
    return array.make_view(
        (width, height),
        lambda rows, indices: indices // width[rows] + indices % width[rows] * height[rows],
    )


def multiply_matrices(a: LazyArray, b: LazyArray) -> LazyArray:
    """Return `a %*% b`. A vector is a row or a column, whichever conforms."""
    (height, a_width), (b_height, width) = get_matrix_shape(a, "%*%"), get_matrix_shape(b, "%*%")
    if (a_width != b_height).any() and (a.size == b_height).all():
        height, a_width = (
            (a_width, height) if ((height == 1) | (a_width == 1)).all() else (height, a_width)
        )
    if (a_width != b_height).any() and ((b_height == 1) | (width == 1)).all():
        b_height, width = width, b_height
    if (invalid_rows := np.flatnonzero(a_width != b_height)).size:
        a.scope.raise_error(
            f"%*% cannot multiply {describe_shape(a, invalid_rows[0])} "
            f"by {describe_shape(b, invalid_rows[0])}"
        )

    def get_term(rows: IntArray, indices: IntArray, k: IntArray) -> Expr:
        j, i = indices // height[rows], indices % height[rows]
        return a.get_element(rows, i + k * height[rows]) * b.get_element(
            rows, k + j * a_width[rows]
        )

    dims = [dim for dim in (height, width) if (dim != 1).any()]
    result = sum_over_index(a.derive_array(dims, a.get_element, b), a_width, get_term)
    return result if dims else a.make_scalar(result.expr)


def compute_inner_product(a: LazyArray, b: LazyArray) -> LazyArray:
    """Return the inner product of the flattened `a` and `b`, which must have equal sizes."""
    if (invalid_rows := np.flatnonzero(a.size != b.size)).size:
        a.scope.raise_error(
            f"inprod needs arguments of one length, not {describe_shape(a, invalid_rows[0])} "
            f"and {describe_shape(b, invalid_rows[0])}"
        )
    return sum_elements(map_elements(Expr.__mul__, flatten_array(a), flatten_array(b)))


def apply_matrix_routine(routine: MatrixRoutine, matrix: LazyArray) -> LazyArray:
    """Return the result of `routine` on the square `matrix`."""
    size = get_square_size(matrix, routine.name)
    if routine.is_scalar and (choices := matrix.tabulate_choices()):
        value = load_selected_row(apply_matrix_routine(routine, choices[0]), choices[1])
        return matrix.make_scalar(select(matrix.build_subscript_condition(), value, NAN))
    template = matrix.derive_array(() if routine.is_scalar else (size, size), matrix.get_element)
    template.label = matrix.label and (routine.name, matrix.label)
    result = StoredArray(template, apply_routine_to_unique_rows(routine, matrix, size, size))
    return matrix.make_scalar(result.expr) if routine.is_scalar else transpose_matrix(result)


def apply_routine_to_unique_rows(
    routine: MatrixRoutine, array: LazyArray, height: IntArray, width: IntArray
) -> IntArray:
    """Apply `routine` once per distinct row of `array`; return each row's result address.

    `height`, `width` and the result have shape (array.row_count,).
    """
    first_rows, group_indices = group_rows(array.row_keys, array.row_count)
    start = np.empty(first_rows.size, np.int64)
    for size in np.unique(width):
        groups = np.flatnonzero(width[first_rows] == size)
        first_row = int(first_rows[groups[0]])
        shape = groups.size, int(size), int(height[first_row])
        inputs = _resolve_element_addresses(array.select_rows(first_rows[groups])).reshape(shape).mT
        start[groups] = array.scope.apply_routine(routine, inputs).reshape(groups.size, -1)[:, 0]
    return start[group_indices]


def _resolve_element_addresses(array: LazyArray) -> IntArray:
    """Return the address of every element of `array`, defining nodes if necessary."""
    rows, value = array.expand_elements()
    if value.op == "load" and value.args[0].is_constant:
        return evaluate_addresses(value.args[0], rows.size)
    targets = array.scope.reserve_nodes(rows.size)
    array.scope.define_nodes(targets, value)
    return targets
