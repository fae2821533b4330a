"""Sums, products, minima and maxima of lazy arrays."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.constant_folding import split_constant_factor
from gibbsmith.algebra.expression import NAN, Expr, add, load, make_column, mul
from gibbsmith.algebra.primitive import maximum, minimum, select
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.functions.lazy_array import LazyArray, scan_elements
from gibbsmith.native.stores import REDUCTION_IDENTITY, Reduction

# Short reductions are unrolled, so that later passes can analyse their terms. So is a linear
# predictor (a design matrix row times coefficients), up to larger limits. All are empirical.
MAX_UNROLLED_LENGTH = 8
_MAX_UNROLLED_COEFFICIENTS = 256
_MAX_COEFFICIENTS_PER_ROW = 4

REDUCTION_OPERATORS: dict[Reduction, Callable[..., Expr]] = {
    "sum": add,
    "prod": mul,
    "min": lambda *values: reduce(minimum, values),
    "max": lambda *values: reduce(maximum, values),
}


def reduce_elements(reduction: Reduction, array: LazyArray) -> LazyArray:
    """Return the scalar `reduction` of the elements of `array` on each row."""
    if not array.dims:
        return array
    if tabulation := array.tabulate_choices():
        choices, selected_row = tabulation
        value = load_selected_row(reduce_elements(reduction, choices), selected_row)
        return array.make_scalar(select(array.build_subscript_condition(), value, NAN))
    first_rows, group_indices = group_rows(array.row_keys, array.row_count)
    unique_rows = array.select_rows(first_rows)
    size = unique_rows.size
    if size.max() <= MAX_UNROLLED_LENGTH or (
        reduction == "sum" and _is_linear_predictor(unique_rows)
    ):
        rows = np.arange(first_rows.size)
        terms = []
        for index in range(size.max()):
            term = unique_rows.get_element(rows, np.minimum(index, size - 1))
            is_present = make_column(1.0 * (index < size))
            terms.append(
                is_present * term
                if reduction == "sum"
                else select(is_present, term, REDUCTION_IDENTITY[reduction])
            )
        return array.make_scalar(select_rows(REDUCTION_OPERATORS[reduction](*terms), group_indices))
    target_indices, value = unique_rows.expand_elements()
    targets = array.scope.reserve_nodes(first_rows.size)
    array.scope.define_nodes(targets, value, reduction, target_indices)
    return array.make_scalar(
        array.scope.load_nodes(targets[group_indices], array.label and (reduction, array.label))
    )


def load_selected_row(choices: LazyArray, selected_row: Expr) -> Expr:
    """Return the scalar `choices` on the row given by the stochastic, 0-based `selected_row`."""
    if not choices.expr.is_varying:
        return choices.expr
    return load(int(choices.store_elements(deduplicate=False).start[0]) + selected_row)


def _is_linear_predictor(array: LazyArray) -> bool:
    size = array.size
    if (
        not size.min()
        == size.max()
        <= min(_MAX_UNROLLED_COEFFICIENTS, _MAX_COEFFICIENTS_PER_ROW * array.row_count)
    ):
        return False
    data, rest = split_constant_factor(array.get_element(np.arange(array.row_count), size - 1))
    return data.is_varying and rest.op == "load"


def sum_elements(array: LazyArray) -> LazyArray:
    """Return the sum of the elements of `array` on each row."""
    return array.make_scalar(1) if array.sums_to_one else reduce_elements("sum", array)


def sum_over_index(
    template: LazyArray, length: IntArray, get_term: Callable[[IntArray, IntArray, IntArray], Expr]
) -> LazyArray:
    """Return an array shaped like `template`, of sums of `get_term(rows, indices, k)` over k.

    On row `i`, k ranges over `range(length[i])`.
    """

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        terms = LazyArray(
            template.scope,
            rows.size,
            [length[rows]],
            [np.arange(rows.size)],
            lambda term_rows, k: get_term(rows[term_rows], indices[term_rows], k),
        )
        return reduce_elements("sum", terms).expr

    return template.derive_array(template.dims, get_element).store_elements()


def compute_cumulative_sum(array: LazyArray) -> LazyArray:
    """Return the cumulative sums of the vector `array`."""
    if array.size.max() > MAX_UNROLLED_LENGTH:
        return scan_elements(add, array.make_scalar(0), array).make_view(
            array.dims, lambda _, indices: indices + 1
        )

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        return add(
            *(
                make_column(1.0 * (k <= indices)) * array.get_element(rows, np.minimum(k, indices))
                for k in range(indices.max() + 1)
            )
        )

    return array.derive_array(array.dims, get_element)


def make_integer_range(array: LazyArray, start: IntArray, size: IntArray) -> LazyArray:
    """Return the vector of `size[i]` consecutive integers from `start[i]` on row `i` of `array`."""
    return LazyArray(
        array.scope,
        array.row_count,
        [size],
        [start, size],
        lambda rows, indices: make_column(1.0 * start[rows] + indices),
    )
