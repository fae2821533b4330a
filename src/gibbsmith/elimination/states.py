"""The discrete states that are summed out, and the terms of the density as tables over them.

A state is identified by its address. Besides the free elements, states include the deterministic
nodes that are small integer functions of other states. A long product or sum becomes a chain of
partial results, so "not yet entered" in a Jolly-Seber model, prod(1 - z[i, 1:t]), is one more
binary state per occasion. A definition is then a factor whose log is 0 or -inf.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_rows
from gibbsmith.algebra.expression import (
    INFINITY,
    Expr,
    add,
    get_terms,
    load,
    make_column,
    make_symbol,
    mul,
    sum_terms,
)
from gibbsmith.algebra.interval import Interval
from gibbsmith.algebra.primitive import drop_interval, equal, less, log_indicator, maximum, minimum
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter, select_rows, substitute_nodes
from gibbsmith.algebra.row_indexing import (
    compute_group_offsets,
    expand_rows,
    get_row_keys,
    group_rows,
)
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.elimination.fingerprints import hash_columns, hash_groups
from gibbsmith.elimination.partial_evaluation import PartialEvaluator
from gibbsmith.graph.codegen import NodeSubset
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.stores import REDUCTION_IDENTITY, Reduction

_COMBINERS: dict[Reduction, Callable[[Expr, Expr], Expr]] = {
    "sum": add,
    "prod": mul,
    "min": minimum,
    "max": maximum,
}
_REDUCTIONS: dict[str, Reduction] = {"add": "sum", "mul": "prod"}  # by `Expr.op`
_MIN_CHAINED_OPERANDS = 3  # with two, a partial result would not reduce any table


class NotEliminableError(Exception):
    """The states that `addresses` depend on cannot be summed out, because of `reason`."""

    def __init__(self, addresses: IntArray, reason: str) -> None:
        self.addresses, self.reason = addresses, reason


class StateFactor(NamedTuple):
    """Rows of `value` in which `state_loads` read the states `scopes`, of shape (row, load)."""

    value: Expr
    state_loads: Sequence[Expr]
    scopes: IntArray


class StateTable(NamedTuple):
    """A `StateFactor` at every configuration of its states. Rows with equal tables share one.

    A configuration of a row is at `offsets[row] + strides[row] @ state_indices` among the
    `entry_count` rows of `value`.
    """

    value: Expr
    entry_count: int
    offsets: IntArray
    strides: IntArray


class StateSpace:
    """The states for summing `blocks` out of `target`, given the `bounds` of the model's nodes.

    Attributes
    ----------
    lower, sizes
        By address, the smallest value and the number of values. A size of 1 marks a constant, and
        0 any other node that is not a state. Partial results have addresses beyond the model's.
    subgraph
        The part of `target` that depends on `blocks`.
    factors
        Its terms and the definitions of the deterministic states.

    Raises
    ------
    NotEliminableError
        If a state is read through a random subscript, or has a descendant that is not a state.
    """

    def __init__(
        self, target: JointLogDensity, bounds: AddressBounds, blocks: Sequence[ElementBlock]
    ) -> None:
        elements = ElementBlock.from_blocks(blocks)
        padding = (0, max(target.size + 1 - bounds.lower.size, 0))
        self.lower = np.pad(bounds.lower, padding)
        self.sizes: IntArray = np.pad((bounds.lower == bounds.upper).astype(np.int32), padding)
        self.lower[elements.addresses] = elements.lower
        self.sizes[elements.addresses] = elements.upper - elements.lower + 1
        self._canonical_addresses: IntArray = np.arange(self.sizes.size)
        self._partial_results: dict[int, int] = {}  # address by fingerprint
        self._identity_addresses = {
            reduction: int(self._append_states(1, Interval(identity, identity))[0])
            for reduction, identity in REDUCTION_IDENTITY.items()
        }
        self.subgraph = target.extract_subgraph(elements.addresses)
        self.factors: list[StateFactor] = []
        for descendants in self.subgraph.descendants:
            self._add_deterministic_states(descendants)
        for factor in self.subgraph.factors:
            self._add_factor(factor.value, factor.row_count)

    def make_evaluator(self) -> PartialEvaluator:
        """Return an evaluator that knows the constants."""
        return PartialEvaluator(self.lower, self.sizes == 1)

    def tabulate_factor(self, factor: StateFactor) -> StateTable:
        """Return `factor` with every configuration of its states substituted."""
        symbols = [make_symbol(f"state{i}", x.interval) for i, x in enumerate(factor.state_loads)]
        value = substitute_nodes(factor.value, dict(zip(factor.state_loads, symbols, strict=True)))
        lower, sizes = self.lower[factor.scopes], self.sizes[factor.scopes]
        first_rows, kinds = group_rows([*get_row_keys([value]), *lower.T, *sizes.T], len(sizes))
        lower, sizes = lower[first_rows], sizes[first_rows]
        table_sizes = sizes.prod(axis=1, dtype=np.float64)
        if table_sizes.max() > thresholds.MAX_CLIQUE_SIZE:
            raise NotEliminableError(factor.scopes.ravel(), "too many of them occur in one term")
        strides: IntArray = sizes.cumprod(axis=1) // sizes
        tables, positions = expand_rows(table_sizes.astype(np.int32))
        state_indices = positions[:, None] // strides[tables] % sizes[tables]
        columns = map(make_column, (lower[tables] + state_indices).T)
        value = substitute_nodes(
            select_rows(value, first_rows[tables]), dict(zip(symbols, columns, strict=True))
        )
        offsets = compute_group_offsets(tables, first_rows.size)
        return StateTable(value, tables.size, offsets[kinds], strides[kinds])

    def _append_states(self, count: int, interval: Interval) -> IntArray:
        addresses: IntArray = self.sizes.size + np.arange(count)
        size = 1 if interval.lower == interval.upper else int(interval.upper - interval.lower) + 1
        self.lower = np.append(self.lower, np.full(count, interval.lower))
        self.sizes = np.append(self.sizes, np.full(count, size, np.int32))
        self._canonical_addresses = np.append(self._canonical_addresses, addresses)
        return addresses

    def _resolve_addresses(self, state_load: Expr, row_count: int) -> IntArray:
        return self._canonical_addresses[evaluate_addresses(state_load.args[0], row_count)]

    def _list_state_loads(self, expr: Expr) -> list[Expr]:
        """Return the loads in `expr` that read a state on some row."""
        state_loads = []
        for node in expr.loads:
            addresses = self._canonical_addresses[ReadSet.from_load(node).list_addresses()]
            if (is_state := self.sizes[addresses] > 1).any():
                if not node.args[0].is_constant:
                    reason = "it is read through a random subscript"
                    raise NotEliminableError(addresses[is_state], reason)
                state_loads.append(node)
        return state_loads

    def _infer_interval(
        self, expr: Expr, row_count: int, is_partial: bool = False
    ) -> Interval | None:
        """Return the range of `expr`, or None if it reads a node that is not a state or constant.

        With `is_partial`, such nodes are ignored unless a load reads nothing else.
        """
        replacements = {}
        for node in expr.loads:
            if not node.args[0].is_constant:
                return None
            addresses = self._resolve_addresses(node, row_count)
            is_state = self.sizes[addresses] > 0
            if not (is_state.any() if is_partial else is_state.all()):
                return None
            lower, sizes = self.lower[addresses[is_state]], self.sizes[addresses[is_state]]
            is_integer = bool((lower == np.floor(lower)).all())
            interval = Interval(float(lower.min()), float((lower + sizes - 1).max()), is_integer)
            replacements[node] = load(node.args[0], interval)
        return substitute_nodes(expr, replacements).interval

    def _add_deterministic_states(self, descendants: NodeSubset) -> None:
        component, nodes = descendants.component, descendants.nodes
        plates = [
            plate.select_nodes(plate_nodes - offset)
            for plate, offset in zip(component.plates, component.node_offsets, strict=False)
            if (plate_nodes := nodes[(nodes >= offset) & (nodes < offset + plate.node_count)]).size
        ]
        addresses = np.concatenate([plate.addresses for plate in plates])
        error = NotEliminableError(addresses, "a node with many values is computed from it")
        definitions = [plate for plate in plates if isinstance(plate, DeterministicPlate)]
        if len(definitions) < len(plates):
            raise error
        if not any(plate.reduction for plate in definitions):
            self._define_states(definitions, error)
        elif component.is_recursive:
            raise error
        else:
            self._reduce_states(definitions[0], error)

    def _define_states(
        self, plates: Sequence[DeterministicPlate], error: NotEliminableError
    ) -> None:
        """Make the nodes of `plates` states. In a recursion, their ranges grow to a fixed point."""
        intervals: list[Interval | None] = [None] * len(plates)
        is_changed = True
        while is_changed:
            is_changed = False
            for index, plate in enumerate(plates):
                interval = self._infer_interval(plate.value, plate.row_count, is_partial=True)
                if interval is not None and interval != intervals[index]:
                    if not _is_small_integer(interval):
                        raise error
                    intervals[index], is_changed = interval, True
                    self.lower[plate.addresses] = interval.lower
                    self.sizes[plate.addresses] = interval.upper - interval.lower + 1
        for plate in plates:
            if self._infer_interval(plate.value, plate.row_count) is None:
                raise error
            self._add_definition(plate.addresses, plate.value)

    def _reduce_states(self, plate: DeterministicPlate, error: NotEliminableError) -> None:
        assert plate.reduction is not None and plate.row_nodes is not None
        offsets = compute_group_offsets(plate.row_nodes, plate.node_count)
        lengths = np.diff(offsets)
        if lengths.max() > thresholds.MAX_STATE_CHAIN_LENGTH:
            raise error

        def iterate_operands() -> Iterator[tuple[IntArray, Expr]]:
            for position in range(lengths.max()):
                nodes = np.flatnonzero(lengths > position)
                yield nodes, select_rows(plate.value, offsets[nodes] + position)

        results = self._chain_operands(plate.reduction, iterate_operands(), plate.node_count)
        if results is None:
            raise error
        self._canonical_addresses[plate.addresses] = results

    def _chain_operands(
        self, reduction: Reduction, operands: Iterable[tuple[IntArray, Expr]], row_count: int
    ) -> IntArray | None:
        """Return the state that holds each row's reduction, or None if it has too many values.

        Each of `operands` gives some rows, and the next operand on those rows.
        """
        results = np.full(row_count, self._identity_addresses[reduction])
        for rows, operand in operands:
            is_known, values = self.make_evaluator().evaluate_known_rows(operand, rows.size)
            active = np.flatnonzero(~is_known | (values != REDUCTION_IDENTITY[reduction]))
            if not active.size:
                continue
            rows = rows[active]
            previous = load(make_column(results[rows]))
            value = _COMBINERS[reduction](previous, select_rows(operand, active))
            interval = self._infer_interval(value, rows.size)
            if interval is None or not _is_small_integer(interval):
                return None
            results[rows] = self._intern_partial_results(value, rows.size, interval)
        return results

    def _intern_partial_results(self, value: Expr, row_count: int, interval: Interval) -> IntArray:
        """Return a state equal to `value` on each row, reusing any with the same truth table."""
        function = self._make_state_function(value, row_count)
        table, scopes = self.tabulate_factor(function), function.scopes
        outcomes = evaluate_rows(table.value, table.entry_count).astype(np.int64)
        rows, positions = expand_rows(self.sizes[scopes].prod(axis=1))
        entry_hashes = hash_columns(positions, outcomes[table.offsets[rows] + positions])
        fingerprints = hash_columns(hash_groups(rows, entry_hashes, row_count), *scopes.T)
        distinct, first_rows, kinds = np.unique(
            fingerprints, return_index=True, return_inverse=True
        )
        addresses = np.array([self._partial_results.get(x, -1) for x in distinct.tolist()])
        if (new := np.flatnonzero(addresses < 0)).size:
            addresses[new] = self._append_states(new.size, interval)
            self._partial_results.update(
                zip(distinct[new].tolist(), addresses[new].tolist(), strict=True)
            )
            self._add_definition(addresses[new], select_rows(value, first_rows[new]))
        return addresses[kinds]

    def _add_definition(self, addresses: IntArray, value: Expr) -> None:
        is_consistent = equal(load(make_column(addresses)), drop_interval(value))
        self._add_factor(log_indicator(is_consistent), addresses.size)

    def _add_factor(self, value: Expr, row_count: int) -> None:
        """Add the terms of `value`, grouped by the loads that read states."""
        chain_operands = make_rewriter(lambda node, visit: self._chain_node(node, visit, row_count))
        terms_by_loads: dict[frozenset[Expr], list[Expr]] = {}
        for term in get_terms(value):
            if len(self._list_state_loads(term)) > _MIN_CHAINED_OPERANDS:
                term = chain_operands(term)
            terms_by_loads.setdefault(frozenset(self._list_state_loads(term)), []).append(term)
        for terms in terms_by_loads.values():
            total = sum_terms(terms)
            state_loads = self._list_state_loads(total)
            scopes = np.array(
                [self._resolve_addresses(x, row_count) for x in state_loads], np.int64
            ).reshape(len(state_loads), row_count)
            is_state = self.sizes[scopes] > 0
            first_rows, patterns = group_rows(list(is_state.astype(np.int8)), row_count)
            for pattern, first_row in enumerate(first_rows):
                rows, columns = np.flatnonzero(patterns == pattern), is_state[:, first_row]
                # Loads that become identical on these rows count once.
                row_loads = {
                    select_rows(state_loads[column], rows): scopes[column, rows]
                    for column in np.flatnonzero(columns)
                }
                row_scopes = np.array(list(row_loads.values()), np.int64).reshape(-1, rows.size)
                self.factors.append(
                    StateFactor(select_rows(total, rows), list(row_loads), row_scopes.T)
                )

    def _chain_node(self, node: Expr, visit: Rewriter, row_count: int) -> Expr | None:
        """Replace the functions of states in a long sum or product by one state."""
        if node.op not in ("add", "mul") or node.is_constant:
            return None
        arguments = list(map(visit, node.args))
        intervals = {x: self._infer_interval(x, row_count) for x in arguments if x.loads}
        integers = [
            x for x, interval in intervals.items() if interval and _is_small_integer(interval)
        ]
        operands, reduction = integers, _REDUCTIONS[node.op]
        result = self._build_chain(reduction, operands, row_count)
        if result is None and reduction == "sum":
            # The log of a product of binary states has been split into terms that are 0 or -inf.
            operands = [
                x
                for x, interval in intervals.items()
                if interval and self._is_log_binary(x, row_count)
            ]
            indicators = [less(-INFINITY, drop_interval(x)) for x in operands]
            product = self._build_chain("prod", indicators, row_count)
            result = product and log_indicator(product)
        if result is None:
            return None
        others = (argument for argument in arguments if argument not in operands)
        return reduce(_COMBINERS[reduction], others, result)

    def _build_chain(
        self, reduction: Reduction, operands: Sequence[Expr], row_count: int
    ) -> Expr | None:
        """Return the load of a state equal to the `reduction` of `operands`, if that is useful."""
        if len(operands) < _MIN_CHAINED_OPERANDS:
            return None
        rows = np.arange(row_count)
        results = self._chain_operands(reduction, ((rows, x) for x in operands), row_count)
        if results is None:
            return None
        interval = self._infer_interval(load(make_column(results)), row_count)
        return interval and load(make_column(results), interval)

    def _is_log_binary(self, expr: Expr, row_count: int) -> bool:
        """Return whether `expr`, which reads only states and constants, is always 0 or -inf."""
        table = self.tabulate_factor(self._make_state_function(expr, row_count))
        return bool(np.isin(evaluate_rows(table.value, table.entry_count), (0, -np.inf)).all())

    def _make_state_function(self, expr: Expr, row_count: int) -> StateFactor:
        scopes = np.column_stack([self._resolve_addresses(x, row_count) for x in expr.loads])
        return StateFactor(expr, expr.loads, scopes)


def _is_small_integer(interval: Interval) -> bool:
    return interval.is_integer and interval.upper - interval.lower < thresholds.MAX_STATE_COUNT
