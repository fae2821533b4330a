"""Assembly and factorisation of an ill-conditioned precision matrix, in double-double arithmetic.

Forming X'X squares the condition number of a design X, so an uncentred covariate such as a date, or
a direction that only a vague prior identifies, leaves a pivot with no correct digits. Only assembly
and elimination lose that many: the factors, rounded to doubles, are accurate enough for the draw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.expression import ROW, Expr, load, to_expr
from gibbsmith.algebra.interval import REAL
from gibbsmith.codegen.double_double import (
    DoubleDouble,
    add_numbers,
    divide_numbers,
    multiply_numbers,
)
from gibbsmith.codegen.sparse_ldl import SparseLDLSolver
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import RowRange, Store, store


class ProductTable(NamedTuple):
    """For each i, the product of three values in memory, times an integer, is added to an entry.

    The values are at the addresses `weights[i]`, `left[i]` and `right[i]`, the integer is
    `multiplicities[i]`, and the entry is at `destinations[i]`. All arrays have shape (n,).
    """

    destinations: IntArray
    multiplicities: IntArray
    weights: IntArray
    left: IntArray
    right: IntArray


def find_min_pivot_ratio(solver: SparseLDLSolver, buffer: FloatArray) -> float:
    """Return the smallest ratio of a pivot to its diagonal entry, or 0 if elimination fails.

    `buffer`, of shape (solver.buffer_length,), holds a matrix in the layout of `solver`. It is
    overwritten.
    """
    ranks, dense = np.arange(solver.size), solver.dense_block
    diagonal_offsets = solver.get_entry_addresses(ranks, ranks) - solver.address
    diagonal = buffer[diagonal_offsets]
    with np.errstate(all="ignore"):
        for updates in solver.iterate_sparse_updates():
            destinations, pivots, left, right = updates - solver.address
            np.subtract.at(buffer, destinations, buffer[left] * buffer[right] / buffer[pivots])
        pivot_values = buffer[diagonal_offsets]
        matrix = buffer[dense.address - solver.address : -1].reshape(dense.row_count, dense.stride)
        try:
            factor = np.linalg.cholesky(matrix[:, : dense.row_count], upper=True)
        except np.linalg.LinAlgError:
            return 0.0
        pivot_values[solver.size - dense.row_count :] = np.diag(factor) ** 2
        return float(np.nan_to_num(pivot_values / diagonal).min())


class PreciseElimination:
    """Code that fills and eliminates the buffer of `solver`, with the low parts in a second buffer.

    The code is emitted into `builder`.
    """

    def __init__(self, builder: KernelBuilder, solver: SparseLDLSolver) -> None:
        self._builder, self._solver = builder, solver
        self._low_offset = builder.memory.allocate_array(solver.buffer_length) - solver.address

    def _load_entry(self, address: Expr) -> DoubleDouble:
        return DoubleDouble(load(address, REAL), load(address + self._low_offset, REAL))

    def _add_to_entry(self, address: Expr, increment: DoubleDouble) -> list[Store]:
        entry = self._load_entry(address)
        return list(map(store, entry, add_numbers(entry, increment), strict=True))

    def _compute_multiplier(self, address: Expr, pivot_address: Expr) -> DoubleDouble:
        high, low = divide_numbers(self._load_entry(address), self._load_entry(pivot_address))
        return DoubleDouble(self._builder.bind_value(-high), self._builder.bind_value(-low))

    def emit_assembly(self, tables: Sequence[ProductTable]) -> None:
        """Emit code that sets the buffer to the sum of the products in `tables`."""
        builder, solver = self._builder, self._solver
        builder.emit_row_loop(
            solver.buffer_length, *(store(x, 0) for x in self._load_entry(solver.address + ROW))
        )
        columns = [np.concatenate(column) for column in zip(*tables, strict=True)]
        with builder.emit_loop(columns[0].size) as index:
            destination, multiplicity, *addresses = (builder.emit_lookup(x, index) for x in columns)
            weight, left, right = (load(address, REAL) for address in addresses)
            product = multiply_numbers(DoubleDouble(left), DoubleDouble(right))
            product = multiply_numbers(product, DoubleDouble(multiplicity * weight))
            builder.emit_stores(*self._add_to_entry(destination, product))

    def emit_elimination(self) -> None:
        """Emit the equivalent of `SparseLDLSolver.emit_elimination`."""
        builder, dense = self._builder, self._solver.dense_block
        updates = np.hstack([np.zeros((4, 0), int), *self._solver.iterate_sparse_updates()])
        if updates.size:
            with builder.emit_loop(updates.shape[1]) as index:
                destination, pivot, left, right = (builder.emit_lookup(x, index) for x in updates)
                multiplier = self._compute_multiplier(left, pivot)
                product = multiply_numbers(multiplier, self._load_entry(right))
                builder.emit_stores(*self._add_to_entry(destination, product))
        if (size := dense.row_count) < 2:
            return

        def get_address(row: Expr, column: Expr) -> Expr:
            return dense.load_element(row, column).args[0]

        with (
            builder.emit_loop(size - 1) as k,
            builder.emit_loop(size, k + 1, expected_iterations=size / 2) as row,
        ):
            multiplier = self._compute_multiplier(get_address(k, row), get_address(k, k))
            product = multiply_numbers(multiplier, self._load_entry(get_address(k, ROW)))
            builder.emit_row_loop(
                RowRange(row, to_expr(dense.column_count), size, size / 2),
                *self._add_to_entry(get_address(row, ROW), product),
            )
