"""The elimination order: rounds of non-adjacent variables, by the minimum-weight heuristic."""

from itertools import permutations

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.row_indexing import compute_group_offsets, sort_unique_values
from gibbsmith.elimination.fingerprints import hash_columns


def select_round(scopes: IntArray, sizes: IntArray, is_remaining: BoolArray) -> IntArray:
    """Return the next variables to eliminate, each followed by its neighbours.

    Parameters
    ----------
    scopes
        The variables of each factor, shape (factor_count, width). The last variable is padding.
    sizes, is_remaining
        By variable, the number of values and whether it has yet to be eliminated.

    Returns
    -------
    The cliques, shape (selected_count, 1 + max_neighbour_count), padded like `scopes`.
    """
    variables, neighbours = _list_edges(scopes, sizes.size)
    log_sizes = np.log2(sizes)
    log_weights = log_sizes + np.bincount(variables, log_sizes[neighbours], sizes.size)
    log_weights = np.round(log_weights, 6)
    min_fraction, remaining_count = thresholds.MIN_ROUND_FRACTION, is_remaining.sum()
    max_log_weight = np.quantile(log_weights[is_remaining], min_fraction, method="lower")
    # Ties go to the highest index, so chains are eliminated from their ends, and those that agree
    # there share nodes. If that leaves too many rounds, random ties halve the chains instead.
    indices = np.arange(sizes.size)
    for tie_breaker in (-indices, hash_columns(indices, np.full_like(indices, remaining_count))):
        ranks = np.argsort(np.lexsort((tie_breaker, log_weights)))
        is_selected = is_remaining & (log_weights <= max_log_weight)
        is_selected[variables[ranks[neighbours] < ranks[variables]]] = False
        if is_selected.sum() >= min_fraction * remaining_count:
            break

    selected = np.flatnonzero(is_selected)
    is_used = is_selected[variables]
    rows = np.searchsorted(selected, variables[is_used])
    columns = 1 + np.arange(rows.size) - compute_group_offsets(rows, selected.size)[rows]
    cliques = np.full((selected.size, 1 + columns.max(initial=0)), sizes.size - 1)
    cliques[:, 0], cliques[rows, columns] = selected, neighbours[is_used]
    return cliques


def _list_edges(scopes: IntArray, variable_count: int) -> tuple[IntArray, IntArray]:
    """Return each ordered pair of distinct variables that share a factor, sorted."""
    keys, padding = [np.zeros(0, np.int64)], variable_count - 1
    for first, second in permutations(scopes.T, 2):
        is_edge = (first != second) & (first != padding) & (second != padding)
        keys.append(first[is_edge] * variable_count + second[is_edge])
    variables, neighbours = np.divmod(sort_unique_values(np.concatenate(keys)), variable_count)
    return variables, neighbours
