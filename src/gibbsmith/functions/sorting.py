"""Sorting and ranking of lazy arrays."""

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import Expr, add, load, make_column
from gibbsmith.algebra.primitive import (
    equal,
    index_to_offset,
    less,
    less_equal,
    maximum,
    minimum,
    select,
)
from gibbsmith.functions.lazy_array import LazyArray, StoredArray
from gibbsmith.functions.matrices import apply_routine_to_unique_rows
from gibbsmith.functions.matrix_routines import ARGSORT
from gibbsmith.functions.reductions import sum_over_index
from gibbsmith.functions.vectors import flatten_array

# Empirical limits, in elements, on the two methods whose expressions grow quadratically.
_MAX_PAIRWISE_RANK_SIZE, _MAX_SORTING_NETWORK_SIZE = 32, 12


def _can_rank_pairwise(array: LazyArray) -> bool:
    """Return whether `array` is stochastic and short enough to rank by comparing all pairs."""
    return (
        bool(array.size.max() <= _MAX_PAIRWISE_RANK_SIZE)
        and not array.expand_elements()[1].is_constant
    )


def rank_elements(array: LazyArray) -> LazyArray:
    """Return the 1-based rank of each element of `array`, with ties broken by index."""
    if not _can_rank_pairwise(array):
        return argsort_elements(argsort_elements(array))

    def is_ranked_no_later(rows: IntArray, indices: IntArray, k: IntArray) -> Expr:
        other_element, element = array.get_element(rows, k), array.get_element(rows, indices)
        return select(
            make_column(1.0 * (k <= indices)),
            less_equal(other_element, element),
            less(other_element, element),
        )

    return sum_over_index(flatten_array(array), array.size, is_ranked_no_later)


def _apply_sorting_network(array: LazyArray, size: int) -> LazyArray:
    """Sort by an odd-even transposition network, whose minima and maxima are differentiable."""

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        values = [array.get_element(rows, np.full_like(indices, k)) for k in range(size)]
        for stage in range(size):
            for k in range(stage % 2, size - 1, 2):
                values[k : k + 2] = minimum(*values[k : k + 2]), maximum(*values[k : k + 2])
        return add(*(select(make_column(1.0 * (indices == k)), x, 0) for k, x in enumerate(values)))

    return array.derive_array((array.size,), get_element)


def argsort_elements(array: LazyArray) -> LazyArray:
    """Return the 1-based indices that sort `array` stably in ascending order."""
    if _can_rank_pairwise(array):
        rank = rank_elements(array)

        def get_term(rows: IntArray, indices: IntArray, k: IntArray) -> Expr:
            return equal(rank.get_element(rows, k), make_column(indices + 1.0)) * make_column(
                k + 1.0
            )

        return sum_over_index(flatten_array(array), array.size, get_term)
    start = apply_routine_to_unique_rows(ARGSORT, array, np.ones_like(array.size), array.size)
    return StoredArray(flatten_array(array), start)


def sort_elements(array: LazyArray) -> LazyArray:
    """Return the elements of `array` in ascending order."""
    if array.size.min() == array.size.max() <= _MAX_SORTING_NETWORK_SIZE:
        return _apply_sorting_network(array, int(array.size[0]))
    order, values = argsort_elements(array), flatten_array(array).store_elements()

    def get_element(rows: IntArray, indices: IntArray) -> Expr:
        source_index = order.get_element(rows, indices)
        if source_index.is_constant:
            return values.get_element(rows, evaluate_addresses(source_index, rows.size) - 1)
        return load(
            make_column(values.start[rows])
            + index_to_offset(source_index, make_column(1.0 * array.size[rows]))
        )

    return array.derive_array((array.size,), get_element)
