"""LDL' factorisation of a sparse precision matrix whose pattern is known at compile time.

Each round eliminates an independent set of low-degree variables in one vectorised loop, so a path
graph of n variables takes about log2(n) rounds, as in cyclic reduction. The remaining variables
form a small dense block. See Liu (1985), "Modification of the minimum-degree algorithm by multiple
elimination", and Rue (2001), "Fast sampling of Gaussian Markov random fields".
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import log, simplification_barrier, sqrt
from gibbsmith.algebra.expression import NAN, ROW, Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import REAL
from gibbsmith.algebra.primitive import less, select
from gibbsmith.algebra.row_indexing import compute_group_offsets, expand_rows, sort_unique_values
from gibbsmith.native import dense_linalg
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import RowRange, Store, store, store_add

# Empirical limits on sparse elimination.
_MAX_PIVOT_DEGREE = 8  # neighbours; a pivot's code is quadratic in its degree
_MIN_ROUND_PIVOTS = 3  # a round with fewer pivots is not worth a loop
_MIN_ROUND_FRACTION = 0.02  # the same, as a fraction of the remaining variables
_MAX_UNROLLED_ROUNDS = 3  # more rounds than this are iterations of one loop

_ROW_ALIGNMENT = 8  # values; the widest vector register holds 8 doubles
# The sparse storage has one row for the diagonal of Q, one for b, then one per neighbour slot.
_FIRST_NEIGHBOUR_ROW = 2


class EliminationPattern(NamedTuple):
    """An elimination order and its fill pattern.

    Attributes
    ----------
    rank
        The position of each variable in the elimination order, shape (size,).
    round_offsets
        The rank at which each round starts, then the sparse size, shape (round_count + 1,).
    neighbours
        By rank, the ranks of each sparse variable's neighbours when it is eliminated, padded with
        `size`; shape (sparse_size, max_degree).
    """

    rank: IntArray
    round_offsets: IntArray
    neighbours: IntArray

    @property
    def dense_size(self) -> int:
        """The number of variables that remain after the last round."""
        return self.rank.size - len(self.neighbours)


def find_elimination_pattern(size: int, rows: IntArray, columns: IntArray) -> EliminationPattern:
    """Return the pattern for a symmetric matrix of order `size`.

    `rows` and `columns`, each of shape (entry_count,), index its off-diagonal non-zero entries, in
    either triangle and with duplicates allowed.
    """
    remaining = np.arange(size)
    round_pivots: list[IntArray] = []
    edge_pivots: list[IntArray] = [np.zeros(0, int)]
    edge_neighbours: list[IntArray] = [np.zeros(0, int)]
    rows, columns = rows.astype(np.int64), columns.astype(np.int64)
    entry_keys: IntArray = np.concatenate([rows * size + columns, columns * size + rows])
    while True:
        entry_keys = sort_unique_values(entry_keys)
        rows, columns = np.divmod(entry_keys, size)
        degrees = np.bincount(rows, minlength=size)
        # Breaking ties by the bit-reversed index selects every second variable of a path graph.
        priority = degrees.astype(np.int64) << 32
        priority[remaining] += sum(
            ((np.arange(remaining.size) >> bit) & 1) << (31 - bit)
            for bit in range(remaining.size.bit_length())
        )
        is_pivot = np.zeros(size, bool)
        is_pivot[remaining] = degrees[remaining] <= _MAX_PIVOT_DEGREE
        is_pivot[rows[priority[columns] < priority[rows]]] = False
        if is_pivot.sum() < max(_MIN_ROUND_PIVOTS, _MIN_ROUND_FRACTION * remaining.size):
            break
        round_pivots.append(np.flatnonzero(is_pivot))
        pivots, neighbours = rows[is_pivot[rows]], columns[is_pivot[rows]]
        edge_pivots.append(pivots)
        edge_neighbours.append(neighbours)
        # Fill-in: eliminating a pivot connects every pair of its neighbours.
        edges, offsets = expand_rows(degrees[pivots])
        first_edges: IntArray = np.searchsorted(pivots, pivots)
        fill_rows: IntArray = neighbours[edges]
        fill_columns: IntArray = neighbours[first_edges[edges] + offsets]
        fill_keys: IntArray = (fill_rows * size + fill_columns)[fill_rows != fill_columns]
        is_kept = ~(is_pivot[rows] | is_pivot[columns])
        entry_keys = np.append(entry_keys[is_kept], fill_keys)
        remaining = remaining[~is_pivot[remaining]]
    rank = np.argsort(np.concatenate([*round_pivots, remaining]))
    pivot_ranks = rank[np.concatenate(edge_pivots)]
    neighbour_ranks = rank[np.concatenate(edge_neighbours)]
    sparse_size = size - remaining.size
    table_rows, slots = expand_rows(np.diff(compute_group_offsets(pivot_ranks, sparse_size)))
    neighbour_table = np.full((sparse_size, slots.max(initial=-1) + 1), size)
    neighbour_table[table_rows, slots] = neighbour_ranks[np.lexsort((neighbour_ranks, pivot_ranks))]
    return EliminationPattern(rank, np.cumsum([0, *map(len, round_pivots)]), neighbour_table)


def _align_row_length(length: int) -> int:
    return length + -length % _ROW_ALIGNMENT


class SparseLDLSolver:
    """Storage and code for drawing from Normal(inverse(Q) b, inverse(Q)).

    Elimination gives Q = L D L' and c = inverse(L) b. With z standard normal, the solution of
    D L' x = c + sqrt(D) z is then a draw.

    Variables are indexed by their rank in `pattern`. The index `size` denotes padding, whose
    entries are written to an unused address. The buffers are allocated in `memory`.

    Attributes
    ----------
    address, buffer_length
        The buffer for Q and b, which the caller fills before each elimination.
    solution_address
        The address of the draw, which has `size` values in order of rank.
    """

    def __init__(self, memory: MemoryAllocator, pattern: EliminationPattern) -> None:
        self._round_offsets = pattern.round_offsets
        self._neighbours = pattern.neighbours
        self.size = pattern.rank.size
        self._sparse_size, max_degree = pattern.neighbours.shape
        self._stride = _align_row_length(self._sparse_size)
        dense_size = pattern.dense_size
        dense_stride = _align_row_length(dense_size + 1)
        # The buffer holds the sparse rows, the dense block with b as its last column, and padding.
        sparse_length = (_FIRST_NEIGHBOUR_ROW + max_degree) * self._stride
        self.buffer_length = sparse_length + dense_size * dense_stride + 1
        self.address = memory.allocate_array(self.buffer_length)
        self._dense_address = self.address + sparse_length
        self.dense_block = dense_linalg.DenseMatrix(
            self._dense_address, dense_size, dense_size + 1, dense_stride
        )
        self._padding_address = self.address + self.buffer_length - 1
        self.solution_address = memory.allocate_array(self.size + 1)

    def _get_dense_row_addresses(self, rows: IntArray) -> IntArray:
        offsets: IntArray = (rows - self._sparse_size) * self.dense_block.stride
        addresses: IntArray = offsets + self._dense_address
        return addresses

    def get_entry_addresses(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Return the address of each Q[rows, columns]. All three arrays have shape (n,)."""
        rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
        addresses = self._get_dense_row_addresses(rows) + columns - self._sparse_size
        is_sparse = rows < self._sparse_size
        addresses[is_sparse] = self.address + rows[is_sparse]
        for slot, neighbours in enumerate(self._neighbours.T):
            is_in_slot = neighbours[rows[is_sparse]] == columns[is_sparse]
            addresses[is_sparse] += (_FIRST_NEIGHBOUR_ROW + slot) * self._stride * is_in_slot
        addresses[columns == self.size] = self._padding_address
        return np.asarray(addresses, np.int32)

    def get_rhs_addresses(self, rows: IntArray) -> IntArray:
        """Return the address of each b[rows]. Both arrays have shape (n,)."""
        dense_addresses = self._get_dense_row_addresses(rows) + self.dense_block.row_count
        sparse_addresses = self.address + self._stride + rows
        addresses = np.where(rows < self._sparse_size, sparse_addresses, dense_addresses)
        addresses[rows == self.size] = self._padding_address
        return np.asarray(addresses, np.int32)

    def iterate_sparse_updates(self) -> Iterator[IntArray]:
        """Yield each round's operations `destination -= left * right / pivot`, as addresses.

        The rows of each array, of shape (4, n), are the destination, pivot, left and right.
        """
        for start, stop in pairwise(self._round_offsets):
            variables, neighbours = np.arange(start, stop), self._neighbours[start:stop]
            rows, first = np.nonzero(neighbours < self.size)
            pivots = self.address + variables[rows]
            left = pivots + (_FIRST_NEIGHBOUR_ROW + first) * self._stride
            destinations = self.get_rhs_addresses(neighbours[rows, first])
            rhs_updates = np.array([destinations, pivots, left, pivots + self._stride])
            pairs, offsets = expand_rows(np.bincount(rows)[rows] - first)
            destinations = self.get_entry_addresses(
                neighbours[rows, first][pairs], neighbours[rows[pairs], first[pairs] + offsets]
            )
            right = left[pairs] + offsets * self._stride
            entry_updates = np.array([destinations, pivots[pairs], left[pairs], right])
            yield np.hstack([rhs_updates, entry_updates])

    def _iterate_rounds(
        self, builder: KernelBuilder, reverse: bool
    ) -> Iterator[tuple[RowRange, IntArray, IntArray]]:
        """Yield each round's loop rows, the variable on each row, and its neighbours."""
        round_count = self._round_offsets.size - 1
        if round_count > _MAX_UNROLLED_ROUNDS:
            with builder.emit_loop(round_count) as step:
                rows = builder.emit_segment_range(
                    self._round_offsets, round_count - 1 - step if reverse else step
                )
                yield rows, np.arange(self._sparse_size), self._neighbours
            return
        for index in range(round_count)[:: -1 if reverse else 1]:
            variables = np.arange(*self._round_offsets[index : index + 2])
            neighbours = self._neighbours[variables]
            is_slot_used = neighbours.min(axis=0, initial=self.size) < self.size
            yield RowRange.from_count(variables.size), variables, neighbours[:, is_slot_used]

    def _load_sparse_row(self, variables: IntArray, slot_count: int) -> list[Expr]:
        """Return loads of the diagonal, b, and `slot_count` off-diagonal entries of `variables`."""
        return [
            load(make_column(self.address + row * self._stride + variables), REAL)
            for row in range(_FIRST_NEIGHBOUR_ROW + slot_count)
        ]

    def emit_elimination(self, builder: KernelBuilder) -> None:
        """Emit code into `builder` that overwrites Q with D L' and b with c."""
        for rows, variables, neighbours in self._iterate_rounds(builder, reverse=False):
            pivot, rhs, *entries = self._load_sparse_row(variables, neighbours.shape[1])
            reciprocal = simplification_barrier(1 / pivot)
            stores = []
            for i, entry in enumerate(entries):
                multiplier = -entry * reciprocal
                addresses = self.get_rhs_addresses(neighbours[:, i])
                stores.append(Store(make_column(addresses), multiplier * rhs, "sum"))
                for j in range(i, len(entries)):
                    addresses = self.get_entry_addresses(neighbours[:, i], neighbours[:, j])
                    stores.append(Store(make_column(addresses), multiplier * entries[j], "sum"))
            builder.emit_row_loop(rows, *stores)
        if self.dense_block.row_count > 1:
            dense_linalg.emit_gaussian_elimination(builder, self.dense_block)

    def iterate_pivots(self) -> Iterator[tuple[int, int, Expr, Expr]]:
        """Yield (first rank, row count, diagonal, right-hand side) for the sparse and dense parts.

        After elimination, the last two load D and c.
        """
        for start, stop in (0, self._sparse_size), (self._sparse_size, self.size):
            if (variables := np.arange(start, stop)).size:
                pivot = load(make_column(self.get_entry_addresses(variables, variables)), REAL)
                rhs = load(make_column(self.get_rhs_addresses(variables)), REAL)
                yield start, variables.size, pivot, rhs

    def load_diagonal(self, first_rank: int) -> Expr:
        """Return the load of the diagonal of Q from `first_rank` on, which the caller must store.

        It shares the storage of the draw.
        """
        return load(self.solution_address + first_rank + ROW, REAL)

    def emit_log_integral(self, builder: KernelBuilder, accumulator: Expr) -> None:
        """Emit code that adds the log integral of exp(b'x - x'Qx / 2) to the scalar `accumulator`.

        Up to a constant, this is sum(c^2 / D - log D) / 2. It must follow the elimination.
        """
        for _, row_count, pivot, rhs in self.iterate_pivots():
            builder.emit_row_loop(
                row_count, store_add(accumulator, 0.5 * (rhs**2 / pivot - log(pivot)))
            )

    def emit_draw(self, builder: KernelBuilder, min_pivot_ratio: float) -> None:
        """Emit code into `builder` that writes a draw at `solution_address`, after the elimination.

        The draw contains NaN if a pivot is below `min_pivot_ratio` times its diagonal entry of Q.
        """
        for start, row_count, pivot, rhs in self.iterate_pivots():
            solution = load(self.solution_address + start + ROW)
            is_accurate = less(min_pivot_ratio * self.load_diagonal(start), pivot)
            noise = random.draw_normal() * sqrt(select(is_accurate, pivot, NAN))
            builder.emit_row_loop(row_count, store(solution, rhs + noise))
        if self.dense_block.row_count:
            dense_linalg.emit_back_substitution(
                builder, self.dense_block, self.solution_address + self._sparse_size
            )
        for rows, variables, neighbours in self._iterate_rounds(builder, reverse=True):
            pivot, _, *entries = self._load_sparse_row(variables, neighbours.shape[1])
            solution, *neighbour_solutions = (
                load(make_column(self.solution_address + ranks), REAL)
                for ranks in (variables, *neighbours.T)
            )
            off_diagonal_sum = sum_terms(
                entry * value for entry, value in zip(entries, neighbour_solutions, strict=True)
            )
            builder.emit_row_loop(rows, store(solution, (solution - off_diagonal_sum) / pivot))
