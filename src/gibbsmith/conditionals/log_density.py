"""The joint log density, and the subgraph of it that depends on given elements."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.expression import ZERO, Expr, get_terms, sum_terms
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.conditionals.sufficient_statistics import reduce_rows
from gibbsmith.conditionals.terms import expand_binary_cases, separate_terms
from gibbsmith.graph.codegen import NodeSubset
from gibbsmith.graph.dependencies import (
    find_descendants,
    find_required_components,
    mark_read_addresses,
)
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.plates import Plate
from gibbsmith.graph.read_sets import ReadSet


class LocalSubgraph(NamedTuple):
    """The deterministic `descendants` and the `factors` that depend on a set of elements.

    `changed_mask` has shape (state_size + 1,), and is true at the addresses of the elements and of
    their descendants.
    """

    changed_mask: BoolArray
    descendants: list[NodeSubset]
    factors: list[Factor]


class JointLogDensity:
    """A log density, as a sum of factors that read stochastic and deterministic nodes.

    `stages` lists, in topological order, the strong components of `plates` that the factors need.
    Every update must leave their nodes up to date.

    Parameters
    ----------
    factors
        The summands. Those that are identically zero are dropped.
    plates
        The deterministic plates that `factors` may read.
    size
        The length of the state vector.
    outputs
        Arrays of the addresses of nodes that must be kept up to date even if no factor reads them,
        because they are stochastic nodes that have been defined in terms of other coordinates.
    """

    def __init__(
        self,
        factors: Iterable[Factor],
        plates: Sequence[Plate],
        size: int,
        outputs: Sequence[IntArray] = (),
    ) -> None:
        self.factors = [factor for factor in factors if factor.value is not ZERO]
        self.plates, self.size, self.outputs = list(plates), size, outputs
        required_mask = np.zeros(size + 1, bool)
        for addresses in outputs:
            required_mask[addresses] = True
        mark_read_addresses(required_mask, (factor.value for factor in self.factors))
        self.components = find_required_components(plates, required_mask)

    @classmethod
    def from_graph(
        cls, graph: Graph, source_factors: Sequence[Factor] | None = None
    ) -> JointLogDensity:
        """Build the sum of `source_factors`, which default to all the factors of `graph`.

        The data are reduced to sufficient statistics, unless `graph` has source labels.
        """
        factors = []
        for factor in graph.factors if source_factors is None else source_factors:
            terms = separate_terms(expand_binary_cases(factor.value))
            if graph.address_space.is_labelled:
                factors.append(factor._replace(value=sum_terms(terms)))
            else:
                factors += reduce_rows(terms, factor.row_count)
        return cls(factors, graph.derived_plates, graph.state_size)

    @cached_property
    def _load_spans(self) -> IntArray:
        """The start address, stop address and factor index of each load; shape (3, load_count)."""
        spans = [
            (ReadSet.from_load(x).span, i)
            for i, factor in enumerate(self.factors)
            for x in factor.value.loads
        ]
        return np.array([(x.start, x.stop, i) for x, i in spans], int).reshape(-1, 3).T

    def make_mask(self, addresses: IntArray) -> BoolArray:
        """Return a mask of shape (size + 1,) that is true at `addresses`."""
        return make_mask(addresses, self.size + 1)

    def extract_subgraph(self, addresses: IntArray) -> LocalSubgraph:
        """Return the descendants and the factor rows that depend on the elements at `addresses`."""
        changed_mask = self.make_mask(addresses)
        descendants = [
            NodeSubset(component, nodes)
            for component, nodes in find_descendants(self.components, changed_mask)
        ]
        return LocalSubgraph(
            changed_mask, descendants, [x for x, _ in self.partition_factors(changed_mask) if x]
        )

    def replace_terms(
        self, mask: BoolArray, factors: Sequence[Factor], plates: Sequence[Plate], size: int
    ) -> JointLogDensity:
        """Return the density with `factors` in place of the terms that read an address in `mask`.

        `plates` compute what `factors` read, in a memory of `size` values.
        """
        retained = [factor for _, others in self.partition_factors(mask) for factor in others]
        return JointLogDensity([*retained, *factors], [*self.plates, *plates], size, self.outputs)

    def partition_factors(
        self, changed_mask: BoolArray
    ) -> Iterable[tuple[Factor | None, list[Factor]]]:
        """Split each factor by its dependence on `changed_mask`, of shape (size + 1,).

        Yield the terms and rows that read a changed address (None if there are none), and a list of
        factors that sum to the remainder.
        """
        addresses, (starts, stops, factor_indices) = np.flatnonzero(changed_mask), self._load_spans
        is_spanned = np.searchsorted(addresses, stops) > np.searchsorted(addresses, starts)
        span_counts = np.bincount(factor_indices, is_spanned, len(self.factors))
        for factor, span_count in zip(self.factors, span_counts, strict=True):
            read_sets = find_intersecting_loads(factor.value, changed_mask) if span_count else {}
            if not read_sets:
                yield None, [factor]
                continue
            terms: tuple[list[Expr], list[Expr]] = [], []
            for term in get_terms(factor.value):
                terms[read_sets.keys().isdisjoint(term.loads)].append(term)
            dependent, independent = (factor._replace(value=sum_terms(x)) for x in terms)
            row_mask = np.zeros(factor.row_count, bool)
            for read_set in read_sets.values():
                row_mask |= read_set.find_intersecting_rows(changed_mask, factor.row_count)
            unaffected_rows = (
                [] if row_mask.all() else [dependent.select_rows(np.flatnonzero(~row_mask))]
            )
            yield dependent.select_rows(np.flatnonzero(row_mask)), [independent, *unaffected_rows]


def find_intersecting_loads(value: Expr, address_mask: BoolArray) -> dict[Expr, ReadSet]:
    """Return the read set of each load in `value` that may read an address in `address_mask`."""
    read_sets = ((load, ReadSet.from_load(load)) for load in value.loads)
    return {load: read_set for load, read_set in read_sets if read_set.intersects(address_mask)}
