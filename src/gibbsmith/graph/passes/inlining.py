"""Inlining of deterministic nodes into the expressions that read them, with their intervals."""

from collections.abc import Callable, Hashable

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL, MAX_FINITE, Interval
from gibbsmith.algebra.rewrite import Rewriter, list_nodes, make_rewriter, select_rows
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.plates import DeterministicPlate, Plate
from gibbsmith.graph.read_sets import ReadSet

# Partitions into which inlining may split the rows of one expression. Empirical.
_MAX_ROW_PARTITIONS = 12
# Expression nodes in the largest definition that is inlined. Empirical.
_MAX_INLINED_NODES = 1500

type Relabeller = Callable[[Expr, int, Hashable], Expr]


class Inliner:
    """Collects deterministic plates in topological order, and substitutes their definitions.

    `plates` holds the added plates after inlining. Their intervals are written to `bounds`.
    """

    def __init__(
        self, space: AddressSpace, bounds: AddressBounds, relabeller: Relabeller | None = None
    ) -> None:
        self._address_space, self._bounds, self._relabeller = space, bounds, relabeller
        # Definitions are numbered from 1, because untouched zero pages use no physical memory.
        self._definition_indices = np.zeros(space.size + 1, np.int32)
        self._definition_rows = np.zeros(space.size + 1, np.int32)
        self._definitions: list[Expr] = []
        self.plates: list[Plate] = []

    def __repr__(self) -> str:
        return f"Inliner(definition_count={len(self._definitions)}, plates={self.plates})"

    def add_plate(self, plate: Plate, is_recursive: bool) -> None:
        """Add `plate`. Its nodes are not inlined if it `is_recursive` or is a reduction."""
        if not isinstance(plate, DeterministicPlate):
            self.plates.append(plate)
        elif plate.reduction:
            self._add_reduction(plate)
        else:
            partitions = [
                DeterministicPlate(plate.addresses[rows], value)
                for rows, value in self.inline_expression(plate.value, plate.row_count)
            ]
            self.plates += partitions
            for partition in () if is_recursive else partitions:
                self._set_bounds(partition.addresses, partition.value.interval)
                if len(list_nodes([partition.value])) <= _MAX_INLINED_NODES:
                    self._definitions.append(partition.value)
                    self._definition_indices[partition.addresses] = len(self._definitions)
                    self._definition_rows[partition.addresses] = np.arange(partition.node_count)

    def _add_reduction(self, plate: DeterministicPlate) -> None:
        [(_, value)] = self.inline_expression(plate.value, plate.row_count, max_partitions=1)
        self.plates.append(
            DeterministicPlate(plate.addresses, value, plate.reduction, plate.row_nodes)
        )
        assert plate.row_nodes is not None
        lower, upper, is_integer = interval = value.interval
        if plate.reduction == "sum":
            max_term_count = float(np.bincount(plate.row_nodes).max())
            interval = Interval(
                min(lower, lower * max_term_count), max(upper, upper * max_term_count), is_integer
            )
            interval = (
                Interval(
                    max(interval.lower, -MAX_FINITE), min(interval.upper, MAX_FINITE), is_integer
                )
                if value.interval.is_finite
                else interval
            )
        elif plate.reduction == "prod":
            interval = (
                Interval(0, 1 if upper <= 1 else MAX_FINITE, is_integer)
                if lower >= 0
                else EXTENDED_REAL
            )
        self._set_bounds(plate.addresses, interval)

    def _set_bounds(self, addresses: IntArray, interval: Interval) -> None:
        bounds = self._bounds
        bounds.lower[addresses], bounds.upper[addresses], bounds.is_integer[addresses] = interval

    def inline_expression(
        self, value: Expr, row_count: int, max_partitions: int = _MAX_ROW_PARTITIONS
    ) -> list[tuple[IntArray, Expr]]:
        """Return `value` in terms of stochastic nodes, as far as possible.

        Rows that read nodes of different statements form separate partitions.

        Parameters
        ----------
        value, row_count
            An expression and its number of rows.
        max_partitions
            If more partitions would be needed, the rows are not split.

        Returns
        -------
        partitions
            Pairs of the row indices and the expression on those rows.
        """
        sources = [
            self._definition_indices[ReadSet.from_load(x).base_addresses]
            for x in value.loads
            if x.args[0].is_constant
        ]
        first_rows, row_partitions = group_rows(
            [x for x in sources if x.size == row_count > 1], row_count
        )
        if not 1 < first_rows.size <= max_partitions:
            return [(np.arange(row_count), self._substitute_definitions(value, row_count))]
        partitions = [np.flatnonzero(row_partitions == index) for index in range(first_rows.size)]
        return [
            (rows, self._substitute_definitions(select_rows(value, rows), rows.size))
            for rows in partitions
        ]

    def _substitute_definitions(self, value: Expr, row_count: int) -> Expr:
        space = self._address_space

        def rewrite_load(node: Expr, visit: Rewriter) -> Expr | None:
            if node.op != "load":
                return node if node.is_constant else None
            label = node.label
            read = load(visit(node.args[0]))
            if not read.args[0].is_constant:
                return load(
                    read.args[0],
                    self._bounds.get_interval(ReadSet.from_load(read).list_addresses()),
                    label,
                )
            addresses = evaluate_addresses(read.args[0], row_count if read.is_varying else 1)
            if space.known_mask[addresses].all():
                return make_column(space.values[addresses], label)
            source = self._definition_indices[addresses]
            if not source[0] or (source != source[0]).any():
                return load(make_column(addresses), self._bounds.get_interval(addresses), label)
            inlined = select_rows(
                self._definitions[source[0] - 1], self._definition_rows[addresses]
            )
            return (
                self._relabeller(inlined, int(addresses[0]), label) if self._relabeller else inlined
            )

        return make_rewriter(rewrite_load)(value)
