"""Conditional log densities for any model, by graph colouring.

Units that occur in the same row of a factor get different colours. The units of one colour are then
conditionally independent, and can be updated in one vectorised loop. See Gonzalez, Low, Gretton and
Guestrin (2011), "Parallel Gibbs sampling: from colored fields to thin junction trees".
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ROW, ZERO, Expr, load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import (
    compute_group_offsets,
    expand_rows,
    find_matching_pairs,
    sort_unique_values,
)
from gibbsmith.codegen.batched_density import BatchedLogDensity
from gibbsmith.codegen.loops import allocate_row_array, emit_factor_sum
from gibbsmith.conditionals.log_density import LocalSubgraph, find_intersecting_loads
from gibbsmith.graph.codegen import NodeSubset, emit_node_subsets
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.plates import DeterministicPlate, Plate
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import RowRange, Store, store

# Limits the memory of dependency tracing (empirical). With more (row, unit) pairs, every unit gets
# a separate colour, and every evaluation recomputes the entire subgraph.
_MAX_INCIDENCE_PAIRS = 20_000_000
# Sums of up to 2**53 / 1e6, about 9e9, integers below this magnitude are exact in double precision.
_MAX_INCREMENTAL_TERM = 1e6

_EMPTY_INDICES: IntArray = np.zeros(0, np.int64)

# Distinct pairs (row or node index, unit index), where the row or node depends on the unit.
type IncidencePairs = tuple[IntArray, IntArray]


class _PairLimitError(Exception):
    """Dependency tracing needs more than `_MAX_INCIDENCE_PAIRS` pairs."""


def _check_pair_limit(pair_count: int) -> None:
    if pair_count > _MAX_INCIDENCE_PAIRS:
        raise _PairLimitError


def _match_integer_sum(plate: Plate) -> DeterministicPlate | None:
    """Return `plate` if it sums small integers, so that incremental updates have no rounding."""
    if not (isinstance(plate, DeterministicPlate) and plate.reduction == "sum"):
        return None
    lower, upper, is_integer = plate.value.interval
    return plate if is_integer and max(-lower, upper) < _MAX_INCREMENTAL_TERM else None


class _IncrementalSum:
    """A long integer sum that is updated from only the terms that a colour class changes."""

    def __init__(self, plate: DeterministicPlate, pairs: IncidencePairs) -> None:
        self._plate = plate
        self.pairs = pairs

    def emit_initialisation(self, builder: KernelBuilder) -> None:
        """Emit code that caches the current value of every term."""
        self._terms_address = builder.memory.allocate_array(self._plate.row_count)
        builder.emit_row_loop(
            self._plate.row_count, store(load(self._terms_address + ROW), self._plate.value)
        )

    def emit_increment(self, builder: KernelBuilder, segment: RowRange, rows: IntArray) -> None:
        """Emit code that adds the change in the terms `rows[segment]` to their sums."""
        cached_term = load(make_column(self._terms_address + rows))
        term = select_rows(self._plate.value, rows)
        builder.emit_row_loop(
            segment,
            Store(make_column(self._plate.row_addresses[rows]), term - cached_term, "sum"),
            store(cached_term, term),
        )


class ChromaticLogDensity(BatchedLogDensity):
    """The log densities of units that may interact, evaluated one colour class at a time.

    The rows that each colour affects are stored as data, so the size of the code does not depend on
    the number of colours.

    Parameters
    ----------
    subgraph
        The deterministic descendants and factors of the elements.
    addresses
        The address of each element, shape (element_count,).
    units
        The index of each element's unit, shape (element_count,). By default, one unit per element.

    Attributes
    ----------
    unit_colours
        The colour of each unit, from 0 to `colour_count` - 1, shape (unit_count,).
    """

    def __init__(
        self, subgraph: LocalSubgraph, addresses: IntArray, units: IntArray | None = None
    ) -> None:
        units = np.arange(addresses.size) if units is None else units
        self._subgraph = subgraph
        self._unit_count = int(units.max()) + 1
        self._clear_dependencies()
        self.unit_colours: IntArray = np.arange(self._unit_count)
        if self._unit_count > 1:
            try:
                self._trace_factors(*self._trace_descendants(addresses, units))
            except _PairLimitError:
                self._clear_dependencies()
            else:
                self._assign_colours()
        self.colour_count = int(self.unit_colours.max()) + 1
        self.unit_order = np.argsort(self.unit_colours, kind="stable")
        self._current_colour: Expr = ZERO
        self._current_rows = RowRange.from_count(self._unit_count)

    def _clear_dependencies(self) -> None:
        """Assume that every row depends on every unit, which None denotes."""
        subgraph = self._subgraph
        self._descendant_pairs: list[IncidencePairs | None] = [None] * len(subgraph.descendants)
        self._factor_pairs: list[IncidencePairs | None] = [None] * len(subgraph.factors)
        self._incremental_sums: dict[int, _IncrementalSum] = {}  # by index in the descendants

    def _trace_descendants(self, addresses: IntArray, units: IntArray) -> IncidencePairs:
        """Record the units that each descendant depends on.

        Return the (address, unit) pairs of the elements and their descendants, sorted by address.
        """
        order = np.argsort(addresses)
        addresses, units = addresses[order], units[order]
        for index, (component, _, _) in enumerate(self._subgraph.descendants):
            plates_and_offsets = list(zip(component.plates, component.node_offsets, strict=False))
            reads = [
                (read_set, offset + row_nodes)
                for plate, offset in plates_and_offsets
                for read_set, row_nodes in plate.read_sets
            ]
            nodes, node_units = self._find_incidence_pairs(reads, addresses, units)
            if component.is_recursive:
                nodes, node_units = self._expand_to_connected_nodes(
                    component.connected_components, nodes, node_units
                )
            elif sum_plate := _match_integer_sum(component.plates[0]):
                rows = np.arange(sum_plate.row_count)
                pairs = self._find_incidence_pairs(
                    [(read_set, rows) for read_set, _ in sum_plate.read_sets], addresses, units
                )
                if pairs[0].size < 2 * sum_plate.row_count:  # under two units per term
                    self._incremental_sums[index] = _IncrementalSum(sum_plate, pairs)
            self._descendant_pairs[index] = nodes, node_units
            outputs = np.concatenate([plate.addresses for plate in component.plates])
            output_nodes = np.concatenate(
                [offset + plate.element_nodes for plate, offset in plates_and_offsets]
            )
            pair_indices, output_indices = find_matching_pairs(nodes, output_nodes)
            addresses = np.append(addresses, outputs[output_indices])
            units = np.append(units, node_units[pair_indices])
            order = np.argsort(addresses, kind="stable")
            addresses, units = addresses[order], units[order]
        return addresses, units

    def _expand_to_connected_nodes(
        self, node_labels: IntArray, nodes: IntArray, units: IntArray
    ) -> IncidencePairs:
        """Pair each unit with every node of each connected component of a recursion it affects."""
        labels, units = self._deduplicate_pairs(node_labels[nodes], units)
        sorted_nodes = np.argsort(node_labels, kind="stable")
        _check_pair_limit(int(np.bincount(node_labels)[labels].sum()))
        pair_indices, node_indices = find_matching_pairs(labels, node_labels[sorted_nodes])
        return sorted_nodes[node_indices], units[pair_indices]

    def _trace_factors(self, addresses: IntArray, units: IntArray) -> None:
        """Record the units that each factor row depends on, unless all depend on every unit."""
        for index, factor in enumerate(self._subgraph.factors):
            read_sets = find_intersecting_loads(factor.value, self._subgraph.changed_mask).values()
            row_invariant_reads = [
                (read_set, np.zeros(1, int))
                for read_set in read_sets
                if read_set.base_addresses.size == 1
            ]
            _, common_units = self._find_incidence_pairs(row_invariant_reads, addresses, units)
            if common_units.size < self._unit_count:
                rows = np.arange(factor.row_count)
                self._factor_pairs[index] = self._find_incidence_pairs(
                    [(read_set, rows) for read_set in read_sets], addresses, units
                )

    def _assign_colours(self) -> None:
        traced_pairs = [pairs for pairs in self._factor_pairs if pairs is not None]
        if len(traced_pairs) == len(self._factor_pairs):
            self.unit_colours = _compute_greedy_colouring(traced_pairs, self._unit_count)

    def _find_incidence_pairs(
        self, reads: list[tuple[ReadSet, IntArray]], addresses: IntArray, units: IntArray
    ) -> IncidencePairs:
        """Return the (node, unit) pairs in which the node reads an address that the unit affects.

        Each of `reads` is a read set and the node of each of its rows. `addresses` is sorted, and
        `units[i]` affects `addresses[i]`.
        """
        pair_nodes, pair_units = [_EMPTY_INDICES], [_EMPTY_INDICES]
        pair_count = 0
        for read_set, row_nodes in reads:
            if read_set.intersects(self._subgraph.changed_mask):
                _check_pair_limit(row_nodes.size * read_set.offsets.size)
                rows, read_addresses = read_set.list_row_address_pairs(row_nodes.size)
                starts = np.searchsorted(addresses, read_addresses)
                match_counts = np.searchsorted(addresses, read_addresses, "right") - starts
                pair_count += int(match_counts.sum())
                _check_pair_limit(pair_count)
                read_indices, offsets = expand_rows(match_counts)
                pair_nodes.append(row_nodes[rows[read_indices]])
                pair_units.append(units[starts[read_indices] + offsets])
        return self._deduplicate_pairs(np.concatenate(pair_nodes), np.concatenate(pair_units))

    def _deduplicate_pairs(self, nodes: IntArray, units: IntArray) -> IncidencePairs:
        keys = sort_unique_values(nodes.astype(np.int64) * self._unit_count + units)
        pairs: IncidencePairs = np.divmod(keys, self._unit_count)
        return pairs

    @property
    def _is_sequential(self) -> bool:
        """Whether every colour class has exactly one unit."""
        return self.colour_count == self._unit_count

    def _is_dense(self, pairs: IncidencePairs, row_count: int) -> bool:
        """Return whether a unit affects most rows, so that an index of them would save little."""
        return self._is_sequential and 2 * pairs[0].size > row_count * self._unit_count

    @property
    def max_class_size(self) -> int:
        return int(np.bincount(self.unit_colours).max())

    @contextmanager
    def iterate_colour_classes(self, builder: KernelBuilder) -> Iterator[RowRange]:
        for incremental_sum in self._incremental_sums.values():
            incremental_sum.emit_initialisation(builder)
        loop = builder.emit_loop(self.colour_count) if self.colour_count > 1 else nullcontext(ZERO)
        with loop as self._current_colour:
            self._current_rows = self._emit_colour_segment(builder, self.unit_colours)
            yield self._current_rows

    def _emit_colour_segment(self, builder: KernelBuilder, colours: IntArray) -> RowRange:
        """Return the range that the current colour occupies in the sorted `colours`."""
        offsets = compute_group_offsets(colours, self.colour_count)
        return builder.emit_segment_range(offsets, self._current_colour)

    def emit_descendant_update(self, builder: KernelBuilder) -> None:
        for index, (subset, pairs) in enumerate(
            zip(self._subgraph.descendants, self._descendant_pairs, strict=True)
        ):
            if incremental_sum := self._incremental_sums.get(index):
                segment, rows, _ = self._sort_pairs_by_colour(builder, incremental_sum.pairs)
                incremental_sum.emit_increment(builder, segment, rows)
            elif pairs is None or self._is_dense(pairs, subset.nodes.size):
                emit_node_subsets(builder, [subset])
            else:
                nodes, units = pairs
                coloured = NodeSubset(subset.component, nodes, self.unit_colours[units])
                emit_node_subsets(builder, [coloured], self._current_colour, self.colour_count)

    def _sort_pairs_by_colour(
        self, builder: KernelBuilder, pairs: IncidencePairs
    ) -> tuple[RowRange, IntArray, IntArray]:
        """Return the current colour's segment, and the rows and units of `pairs` by colour."""
        rows, units = pairs
        colours = self.unit_colours[units]
        order = np.argsort(colours, kind="stable")
        return self._emit_colour_segment(builder, colours), rows[order], units[order]

    def emit_log_density(self, builder: KernelBuilder) -> Expr:
        self.emit_descendant_update(builder)
        dense_factors: list[Factor] = []
        sparse_factors: list[tuple[Factor, IncidencePairs]] = []
        for factor, pairs in zip(self._subgraph.factors, self._factor_pairs, strict=True):
            if pairs is None or self._is_dense(pairs, factor.row_count):
                dense_factors.append(factor)
            else:
                sparse_factors.append((factor, pairs))
        if self._is_sequential:
            accumulator = builder.memory.allocate_scalar()
            emit_factor_sum(builder, dense_factors, accumulator)
        else:
            accumulator = allocate_row_array(builder.memory, self._unit_count, EXTENDED_REAL)
            builder.emit_row_loop(self._current_rows, store(accumulator, 0))
        unit_rows = np.argsort(self.unit_order)
        for factor, pairs in sparse_factors:
            segment, rows, units = self._sort_pairs_by_colour(builder, pairs)
            address = accumulator.args[0]
            if not self._is_sequential:
                address = address - ROW + make_column(unit_rows[units])
            builder.emit_row_loop(segment, Store(address, select_rows(factor.value, rows), "sum"))
        return load(accumulator.args[0])


def _compute_greedy_colouring(factor_pairs: list[IncidencePairs], unit_count: int) -> IntArray:
    """Return a colour for each unit, such that no factor row has two units of the same colour."""
    row_arrays, unit_arrays = [_EMPTY_INDICES], [_EMPTY_INDICES]
    row_count = 0
    for rows, units in factor_pairs:
        row_degrees = np.bincount(rows)
        if row_degrees.size and row_degrees.max() == unit_count:
            return np.arange(unit_count)
        has_conflict = row_degrees[rows] > 1
        row_arrays.append(row_count + rows[has_conflict])
        unit_arrays.append(units[has_conflict])
        row_count += row_degrees.size
    rows, units = np.concatenate(row_arrays), np.concatenate(unit_arrays)
    offsets = compute_group_offsets(units, unit_count).tolist()
    rows_by_unit = rows[np.argsort(units, kind="stable")].tolist()
    colours = np.zeros(unit_count, np.int64)
    row_colour_bits = [0] * (row_count if rows.size else 0)  # bit c is set if colour c is in use
    for unit in sort_unique_values(units).tolist():
        unit_rows = rows_by_unit[offsets[unit] : offsets[unit + 1]]
        used_bits = 0
        for row in unit_rows:
            used_bits |= row_colour_bits[row]
        lowest_free_bit = ~used_bits & (used_bits + 1)
        for row in unit_rows:
            row_colour_bits[row] |= lowest_free_bit
        colours[unit] = lowest_free_bit.bit_length() - 1
    return colours
