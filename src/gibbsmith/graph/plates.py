"""Plates: the nodes of a statement over all its loop iterations, held as one vectorised object."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import compute_group_offsets, expand_rows
from gibbsmith.errors import SourceLocation
from gibbsmith.functions.matrix_routines import MatrixRoutine
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.stores import Reduction

_REDUCTION_UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


class Plate:
    """The nodes that one statement defines, indexed from 0."""

    node_count: int
    addresses: IntArray  # the address of every element, node by node
    location: SourceLocation | None = None  # of the statement; set by `AddressSpace.add_plate`

    def __repr__(self) -> str:
        return f"{type(self).__name__}(node_count={self.node_count}, addresses={self.addresses})"

    @property
    def element_nodes(self) -> IntArray:
        """The node index of each element of `addresses`."""
        return np.arange(self.node_count).repeat(self.addresses.size // max(self.node_count, 1))

    def iterate_inputs(self) -> Iterator[tuple[Expr, IntArray | None]]:
        """Yield each input expression with the node of each row, or None if row i is node i."""
        raise NotImplementedError

    @cached_property
    def read_sets(self) -> list[tuple[ReadSet, IntArray]]:
        """The read set of each load in the inputs, with the node index of each of its rows."""
        all_nodes = np.arange(self.node_count, dtype=np.int32)
        loads = [(x, row_nodes) for value, row_nodes in self.iterate_inputs() for x in value.loads]
        return [
            (ReadSet.from_load(x), all_nodes if row_nodes is None else row_nodes)
            for x, row_nodes in loads
        ]

    def select_nodes(self, nodes: IntArray) -> Plate:
        """Return the plate restricted to the node indices `nodes`, shape (n,), in that order."""
        raise NotImplementedError


class DeterministicPlate(Plate):
    """Scalar deterministic nodes.

    Parameters
    ----------
    addresses
        The address of each node, shape (nodes,).
    value
        The defining expression. Without `reduction`, it has one row per node.
    reduction, row_nodes
        How to combine the rows of `value`, and the sorted node index of each, shape (rows,).
    """

    def __init__(
        self,
        addresses: IntArray,
        value: Expr,
        reduction: Reduction | None = None,
        row_nodes: IntArray | None = None,
    ) -> None:
        self.addresses, self.value, self.reduction, self.row_nodes = (
            addresses,
            value,
            reduction,
            row_nodes,
        )
        self.node_count = addresses.size
        self.row_count = self.node_count if row_nodes is None else row_nodes.size

    def iterate_inputs(self) -> Iterator[tuple[Expr, IntArray | None]]:
        yield self.value, self.row_nodes

    @property
    def row_addresses(self) -> IntArray:
        """The address to which each row of `value` contributes, shape (row_count,)."""
        return self.addresses if self.row_nodes is None else self.addresses[self.row_nodes]

    def evaluate_nodes(self, memory: FloatArray) -> FloatArray:
        """Return the nodes' values, shape (node_count,), computed by NumPy from `memory`."""
        result: FloatArray = evaluate_rows(self.value, self.row_count, memory)
        if self.reduction and self.row_nodes is not None:
            starts = compute_group_offsets(self.row_nodes, self.node_count)[:-1]
            with np.errstate(all="ignore"):
                result = _REDUCTION_UFUNCS[self.reduction].reduceat(result, starts)
        return result

    def select_nodes(self, nodes: IntArray) -> DeterministicPlate:
        if is_identity_selection(nodes, self.node_count):
            return self
        if self.row_nodes is None:
            return DeterministicPlate(self.addresses[nodes], select_rows(self.value, nodes))
        row_nodes, rows = find_node_rows(self.row_nodes, self.node_count, nodes)
        return DeterministicPlate(
            self.addresses[nodes], select_rows(self.value, rows), self.reduction, row_nodes
        )


class RoutinePlate(Plate):
    """Nodes that each apply a matrix routine, such as an inverse, to one matrix.

    Parameters
    ----------
    routine
        The function to apply.
    matrix_addresses
        The inputs, shape (nodes, rows, columns).
    addresses
        The results, flattened node by node.
    """

    def __init__(
        self, routine: MatrixRoutine, matrix_addresses: IntArray, addresses: IntArray
    ) -> None:
        self.routine, self.matrix_addresses, self.addresses = routine, matrix_addresses, addresses
        self.node_count = len(matrix_addresses)

    def iterate_inputs(self) -> Iterator[tuple[Expr, IntArray | None]]:
        yield (
            load(make_column(self.matrix_addresses)),
            np.repeat(np.arange(self.node_count), self.matrix_addresses[0].size),
        )

    def select_nodes(self, nodes: IntArray) -> RoutinePlate:
        addresses = self.addresses.reshape(self.node_count, -1)[nodes].ravel()
        return RoutinePlate(self.routine, self.matrix_addresses[nodes], addresses)


def is_identity_selection(rows: IntArray, row_count: int) -> bool:
    """Return whether the valid indices `rows`, shape (n,), equal `arange(row_count)`."""
    return rows.size == row_count and (
        row_count == 1 or not np.count_nonzero(rows[1:] <= rows[:-1])
    )


def find_node_rows(
    row_nodes: IntArray, node_count: int, nodes: IntArray
) -> tuple[IntArray, IntArray]:
    """Find the rows that belong to some nodes.

    Parameters
    ----------
    row_nodes
        The sorted node index of each row, shape (rows,), less than `node_count`.
    nodes
        The selected node indices, shape (n,).

    Returns
    -------
    selection_indices, rows
        For each row found, the index of its node within `nodes`, and its row index.
    """
    if is_identity_selection(nodes, node_count):
        return row_nodes, np.arange(row_nodes.size)
    starts = compute_group_offsets(row_nodes, node_count)
    selection_indices, offsets = expand_rows(np.diff(starts)[nodes])
    return selection_indices, starts[nodes][selection_indices] + offsets
