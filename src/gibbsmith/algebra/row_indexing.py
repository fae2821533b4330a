"""Vectorised index computations on tables of rows: expansion, grouping and joins."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import list_nodes

# Integer keys are ranked by a lookup table, not a sort, if it has at most this many entries per
# key (empirical).
_MAX_SPAN_PER_KEY = 4


def expand_rows(sizes: IntArray) -> tuple[IntArray, IntArray]:
    """Expand row `i` into `sizes[i]` rows.

    Return each new row's parent row and its 0-based index within that parent, both of shape
    (sizes.sum(),).
    """
    rows = np.arange(sizes.size, dtype=np.int32)
    if not np.count_nonzero(sizes != 1):
        return rows, np.zeros(sizes.size, np.int32)
    parent, starts = rows.repeat(sizes), (sizes.cumsum() - sizes).astype(np.int32)
    return parent, np.arange(parent.size, dtype=np.int32) - starts[parent]


def compute_group_offsets(groups: IntArray, group_count: int) -> IntArray:
    """Return the boundaries of the groups once rows are sorted by group index `groups`.

    The result has shape (group_count + 1,); group `g` spans `offsets[g]:offsets[g + 1]`.
    """
    return np.bincount(groups + 1, minlength=group_count + 1).cumsum()


def make_mask(indices: IntArray, size: int) -> BoolArray:
    """Return a boolean array of shape (size,) that is true at `indices`."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def sort_unique_values(values: IntArray) -> IntArray:
    """Return the distinct elements of the 1-D array `values` in ascending order."""
    sorted_values: IntArray = np.sort(values)
    is_first: BoolArray = np.ones(sorted_values.size, bool)
    is_first[1:] = sorted_values[1:] != sorted_values[:-1]
    return sorted_values[is_first]


def _compute_dense_ranks(key: NDArray[Any]) -> tuple[IntArray, int]:
    """Return the 0-based dense rank of each element of `key`, and the number of ranks."""
    if (
        key.dtype.kind in "iu"
        and (span := int(key.max()) - int(key.min()) + 1) <= _MAX_SPAN_PER_KEY * key.size
    ):
        is_present = np.zeros(span, bool)
        is_present[key - key.min()] = True
        rank = np.cumsum(is_present) - 1
        return rank[key - key.min()], int(rank[-1]) + 1
    values, codes = np.unique(key, return_inverse=True)
    return codes, values.size


def group_rows(keys: Sequence[NDArray[Any]], row_count: int) -> tuple[IntArray, IntArray]:
    """Group the rows that agree in all `keys`, each an array of shape (row_count,).

    Return the first row of each group, of shape (group_count,), and the group index of each row, of
    shape (row_count,).
    """
    group_indices: IntArray = np.zeros(row_count, np.int64)
    group_count = min(row_count, 1)
    for key in keys:
        if group_count == row_count:
            break
        ranks, rank_count = _compute_dense_ranks(key)
        group_indices, group_count = (
            _compute_dense_ranks(group_indices * rank_count + ranks)
            if group_count > 1
            else (ranks, rank_count)
        )
    if group_count == row_count:
        return np.arange(row_count), np.arange(row_count)
    first_rows = np.empty(group_count, np.intp)
    first_rows[group_indices[::-1]] = np.arange(row_count)[::-1]
    return first_rows, group_indices


def get_row_keys(exprs: Iterable[Expr]) -> list[NDArray[Any]]:
    """Return the values of the columns of `exprs` that vary by row, integer columns first."""
    columns = [x.column for x in list_nodes(exprs) if x.op == "column" and x.is_varying]
    return [column.values for column in sorted(columns, key=lambda column: not column.is_integer)]


def find_matching_pairs(queries: IntArray, sorted_keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return index arrays (i, j) of all pairs with `queries[i] == sorted_keys[j]`; all are 1-D."""
    start = np.searchsorted(sorted_keys, queries)
    query_indices, offsets = expand_rows(np.searchsorted(sorted_keys, queries, "right") - start)
    return query_indices, start[query_indices] + offsets
