"""Variable elimination over the factors of a state space, recorded as an arithmetic circuit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import expand_rows, make_mask
from gibbsmith.elimination.circuit import Circuit
from gibbsmith.elimination.ordering import select_round
from gibbsmith.elimination.states import NotEliminableError, StateSpace


class EliminationRound(NamedTuple):
    """Variables that were eliminated together, and the weights from which they are redrawn.

    Row i of `cliques` holds a variable and then its neighbours. The weight of a configuration is
    the circuit node `weights[offsets[i] + strides[i] @ state_indices]`, and `strides[i, 0]` is 1.
    """

    cliques: IntArray
    strides: IntArray
    offsets: IntArray
    weights: IntArray


class _Factors(NamedTuple):
    """Tables of circuit nodes, addressed as in `EliminationRound`, with one row per factor."""

    scopes: IntArray
    strides: IntArray
    offsets: IntArray

    def select_factors(self, rows: IntArray) -> _Factors:
        return _Factors(*(array[rows] for array in self))


class SumProduct:
    """The sum over all states of `space` of the product of its factors.

    Eliminating x replaces the factors f_1, ..., f_n that contain it by

        m(neighbours) = sum_x f_1 ... f_n.

    Given its neighbours, which are eliminated later, x has probabilities proportional to the terms
    of that sum. `sanitise` is applied to each leaf's log value.

    Attributes
    ----------
    state_addresses, sizes
        By variable, the address of its state and its number of values. The last entry of `sizes`
        is for the padding variable, which has one value.
    roots
        The circuit nodes whose product is the sum.
    rounds
        The eliminations, in order.

    Raises
    ------
    NotEliminableError
        If the tables would be too large.
    """

    def __init__(self, space: StateSpace, sanitise: Callable[[Expr], Expr]) -> None:
        self.circuit = Circuit()
        self.state_addresses = np.flatnonzero(space.sizes > 1)
        self.sizes: IntArray = np.append(space.sizes[self.state_addresses].astype(np.int64), 1)
        self._padding = self.state_addresses.size
        self._entries: IntArray = np.zeros(0, np.int64)
        self.rounds: list[EliminationRound] = []
        factors = self._tabulate_factors(space, sanitise)
        self.entry_count = 0
        self._max_entry_count = min(
            thresholds.MAX_ELIMINATION_ENTRIES,
            thresholds.MAX_CLIQUE_SIZE + thresholds.MAX_MEAN_CLIQUE_SIZE * self._padding,
        )
        is_remaining, roots = self.sizes > 1, []
        while True:
            is_root = (factors.scopes == self._padding).all(axis=1)
            roots.append(self._entries[factors.offsets[is_root]])
            factors = factors.select_factors(np.flatnonzero(~is_root))
            if not is_remaining.any():
                break
            cliques = select_round(factors.scopes, self.sizes, is_remaining)
            factors = self._eliminate_variables(factors, cliques)
            is_remaining[cliques[:, 0]] = False
        self.roots = np.concatenate(roots)

    def _append_entries(self, nodes: IntArray) -> int:
        start, self._entries = self._entries.size, np.append(self._entries, nodes)
        return start

    def _tabulate_factors(self, space: StateSpace, sanitise: Callable[[Expr], Expr]) -> _Factors:
        variables = np.full(space.sizes.size, self._padding)
        variables[self.state_addresses] = np.arange(self._padding)
        evaluator, parts = space.make_evaluator(), []
        for factor in space.factors:
            table = space.tabulate_factor(factor)
            is_known, log_values = evaluator.evaluate_log_weight(table.value, table.entry_count)
            nodes = np.zeros(table.entry_count, np.int64)
            nodes[is_known] = self.circuit.add_constants(log_values[is_known])
            if (rows := np.flatnonzero(~is_known)).size:
                log_value = sanitise(select_rows(table.value, rows))
                nodes[rows] = self.circuit.add_leaves(log_value, rows.size)
            offsets = self._append_entries(nodes) + table.offsets
            parts.append(_Factors(variables[factor.scopes], table.strides, offsets))
        return self._concatenate_factors(parts)

    def _concatenate_factors(self, parts: Sequence[_Factors]) -> _Factors:
        return _Factors(
            stack_padded([part.scopes for part in parts], self._padding),
            stack_padded([part.strides for part in parts], 0),
            np.concatenate([part.offsets for part in parts]),
        )

    def _eliminate_variables(self, factors: _Factors, cliques: IntArray) -> _Factors:
        """Return `factors` with the first variable of each of `cliques` summed out."""
        sizes = self.sizes[cliques]
        table_sizes = sizes.prod(axis=1, dtype=np.float64)
        self.entry_count += int(table_sizes.sum())
        if (
            table_sizes.max() > thresholds.MAX_CLIQUE_SIZE
            or self.entry_count > self._max_entry_count
        ):
            raise NotEliminableError(self.state_addresses, "its elements are too densely coupled")
        strides, table_sizes = sizes.cumprod(axis=1) // sizes, table_sizes.astype(np.int64)
        offsets = table_sizes.cumsum() - table_sizes

        clique_indices = np.full(self.sizes.size, -1)
        clique_indices[cliques[:, 0]] = np.arange(len(cliques))
        owners = clique_indices[factors.scopes].max(axis=1)  # selected variables share no factor
        consumed = np.flatnonzero(owners >= 0)
        inputs, owners = factors.select_factors(consumed), owners[consumed]
        rows, configurations = expand_rows(table_sizes[owners])
        positions = inputs.offsets[rows]
        for variables, input_strides in zip(inputs.scopes.T, inputs.strides.T, strict=True):
            columns = (cliques[owners] == variables[:, None]).argmax(axis=1)
            state_indices = configurations // strides[owners, columns][rows]
            positions += state_indices % self.sizes[variables][rows] * input_strides[rows]
        weights = self.circuit.add_products(
            offsets[owners][rows] + configurations, self._entries[positions], int(table_sizes.sum())
        )
        self.rounds.append(EliminationRound(cliques, strides, offsets, weights))

        message_sizes = table_sizes // sizes[:, 0]
        message_indices = expand_rows(sizes[:, 0].repeat(message_sizes))[0]
        start = self._append_entries(
            self.circuit.add_sums(message_indices, weights, int(message_sizes.sum()))
        )
        messages = _Factors(
            cliques[:, 1:],
            strides[:, 1:] // sizes[:, :1],
            start + message_sizes.cumsum() - message_sizes,
        )
        others = np.flatnonzero(~make_mask(consumed, len(factors.offsets)))
        return self._concatenate_factors([factors.select_factors(others), messages])


def stack_padded(arrays: Sequence[IntArray], padding: int) -> IntArray:
    """Return the rows of all 2-D `arrays`, extended with `padding` to one width of at least 1."""
    width = max(1, *(array.shape[1] for array in arrays))
    result = np.full((sum(map(len, arrays)), width), padding, np.int64)
    start = 0
    for array in arrays:
        result[start : start + len(array), : array.shape[1]] = array
        start += len(array)
    return result
