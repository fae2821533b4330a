"""Grouping of log density terms by the element that they read."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray
from gibbsmith.algebra.expression import Expr, get_terms, sum_terms
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.conditionals.log_density import LocalSubgraph, find_intersecting_loads
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.read_sets import ReadSet


class ElementTerms(NamedTuple):
    """The rows of `factor`, each assigned to the element that `element_load` reads in that row."""

    factor: Factor
    element_load: Expr

    @property
    def element_address(self) -> Expr:
        """An expression for the address of each row's element."""
        return self.element_load.args[0]


class _BlockLoad(NamedTuple):
    """A `load` that may read a changed address in the rows where `row_mask` is true."""

    load: Expr
    read_set: ReadSet
    row_mask: BoolArray


def split_terms_by_element(subgraph: LocalSubgraph) -> list[ElementTerms] | None:
    """Group the terms of `subgraph` by element, if the elements are conditionally independent.

    Return None if `subgraph` has deterministic descendants, or if any row of a term reads changed
    addresses through more than one load.
    """
    return _split_terms(subgraph, _has_overlapping_rows)


def split_single_site_terms(subgraph: LocalSubgraph) -> list[ElementTerms] | None:
    """Group the terms of `subgraph` by element, conditioning each on all the other elements.

    A term that reads several elements is listed once for each. Return None if `subgraph` has
    deterministic descendants, or if two loads of a term may read the same element in one row.
    """
    return _split_terms(subgraph, _has_aliased_loads)


def _has_overlapping_rows(first: _BlockLoad, second: _BlockLoad) -> bool:
    return bool((first.row_mask & second.row_mask).any())


def _has_aliased_loads(first: _BlockLoad, second: _BlockLoad) -> bool:
    is_static = first.load.args[0].is_constant and second.load.args[0].is_constant
    may_alias = not is_static or first.read_set.base_addresses == second.read_set.base_addresses
    return bool((first.row_mask & second.row_mask & may_alias).any())


def _split_terms(
    subgraph: LocalSubgraph, has_conflict: Callable[[_BlockLoad, _BlockLoad], bool]
) -> list[ElementTerms] | None:
    """Group the terms by load, or return None if `has_conflict` holds for two loads of a term."""
    if subgraph.descendants:
        return None
    element_terms, mask = [], subgraph.changed_mask
    for factor in subgraph.factors:
        block_loads = {
            load: _BlockLoad(
                load, read_set, read_set.find_intersecting_rows(mask, factor.row_count)
            )
            for load, read_set in find_intersecting_loads(factor.value, mask).items()
        }
        terms_by_load: dict[Expr, list[Expr]] = {}
        for term in get_terms(factor.value):
            term_loads = [block_loads[load] for load in term.loads if load in block_loads]
            if any(has_conflict(*pair) for pair in combinations(term_loads, 2)):
                return None
            for block_load in term_loads:
                terms_by_load.setdefault(block_load.load, []).append(term)
        for load, terms in terms_by_load.items():
            rows = np.flatnonzero(block_loads[load].row_mask)
            selected_factor = factor._replace(value=sum_terms(terms)).select_rows(rows)
            selected_load = load if rows.size == factor.row_count else select_rows(load, rows)
            element_terms.append(ElementTerms(selected_factor, selected_load))
    return element_terms
