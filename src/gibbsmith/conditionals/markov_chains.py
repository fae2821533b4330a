"""Detection of first-order Markov chains among discrete elements."""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import Expr, get_terms, sum_terms
from gibbsmith.algebra.rewrite import make_row_selector
from gibbsmith.conditionals.log_density import LocalSubgraph, find_intersecting_loads


class ChainFactor(NamedTuple):
    """Log density terms whose rows each depend on one element, or on two consecutive elements.

    `element_indices`, of shape (row_count,), gives the element that the last of `state_loads`
    reads. If there are two loads, the first reads that element's predecessor.
    """

    value: Expr
    state_loads: tuple[Expr, ...]
    element_indices: IntArray


class MarkovChains(NamedTuple):
    """Disjoint chains of elements, which are indexed in order of address.

    `predecessors` and `successors` have shape (element_count,), with -1 at the end of a chain.
    """

    factors: list[ChainFactor]
    predecessors: IntArray
    successors: IntArray

    def compute_path_lengths(self, neighbours: IntArray) -> IntArray:
        """Return each element's distance from the end of its chain, by pointer jumping.

        `neighbours` is `predecessors` or `successors`, and the result has the same shape.
        """
        lengths, pointers = (neighbours >= 0).astype(np.int64), neighbours.copy()
        while (active := np.flatnonzero(pointers >= 0)).size:
            lengths[active] += lengths[pointers[active]]
            pointers[active] = pointers[pointers[active]]
        return lengths


def find_markov_chains(subgraph: LocalSubgraph, addresses: IntArray) -> MarkovChains | None:
    """Return the chains that the elements at the sorted `addresses` form in `subgraph`.

    Return None unless each element shares terms with at most one earlier and one later element, and
    at least one pair does so.
    """
    if subgraph.descendants:
        return None
    chain_factors: list[ChainFactor] = []
    predecessors, successors = np.full(addresses.size, -1), np.full(addresses.size, -1)
    for factor in subgraph.factors:
        read_sets = find_intersecting_loads(factor.value, subgraph.changed_mask)
        terms_by_loads: dict[tuple[Expr, ...], list[Expr]] = {}
        for term in get_terms(factor.value):
            if loads := tuple(x for x in read_sets if x in term.loads):
                terms_by_loads.setdefault(loads, []).append(term)
        for loads, terms in terms_by_loads.items():
            if len(loads) > 2 or not all(x.args[0].is_constant for x in loads):
                return None
            load_addresses = np.stack(
                [evaluate_addresses(x.args[0], factor.row_count) for x in loads]
            )
            indices: IntArray = np.searchsorted(addresses, load_addresses)
            indices[~subgraph.changed_mask[load_addresses]] = -1
            element_counts = (indices >= 0).sum(axis=0)
            if ((element_counts == 2) & (indices[0] == indices[-1])).any():
                return None
            for last in range(len(loads)):
                for count in range(1, len(loads) + 1):
                    rows = np.flatnonzero(
                        (element_counts == count) & (indices.argmax(axis=0) == last)
                    )
                    if not rows.size:
                        continue
                    select_rows, element_indices = make_row_selector(rows), indices[last, rows]
                    state_loads = (loads[1 - last], loads[last]) if count == 2 else (loads[last],)
                    chain_factors.append(
                        ChainFactor(
                            select_rows(sum_terms(terms)),
                            tuple(map(select_rows, state_loads)),
                            element_indices,
                        )
                    )
                    if count == 2 and not _link_neighbours(
                        predecessors, successors, indices[1 - last, rows], element_indices
                    ):
                        return None
    return (
        MarkovChains(chain_factors, predecessors, successors) if predecessors.max() >= 0 else None
    )


def _link_neighbours(
    predecessors: IntArray, successors: IntArray, earlier: IntArray, later: IntArray
) -> bool:
    """Link `earlier` to `later`, and return whether that agrees with the existing links."""
    for neighbours, sources, targets in (
        (predecessors, later, earlier),
        (successors, earlier, later),
    ):
        is_new = neighbours[sources] < 0
        neighbours[sources[is_new]] = targets[is_new]
        if (neighbours[sources] != targets).any():
            return False
    return True
