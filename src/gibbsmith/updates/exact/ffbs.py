"""The joint Gibbs update of discrete Markov chains, by forward filtering and backward sampling.

It applies to hidden Markov, capture-recapture and dynamic occupancy models.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.elementary import log_sum_exp
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import Expr, load, make_column, make_symbol, sum_terms
from gibbsmith.algebra.primitive import index_to_offset
from gibbsmith.algebra.rewrite import select_rows, substitute_nodes
from gibbsmith.algebra.row_indexing import compute_group_offsets, get_row_keys, group_rows
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.conditionals.markov_chains import ChainFactor, MarkovChains, find_markov_chains
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.dependencies import sort_topologically
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.plates import find_node_rows
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.exact.categorical import draw_categorical, sanitise_log_weight
from gibbsmith.updates.proposal import (
    Candidate,
    PlanningContext,
    Proposal,
    Rejection,
)

# Empirical limits.
_MAX_SHARED_MESSAGE_DEPTH = 200  # longer sequences take too many steps to search for equal messages


class ForwardFilterBackwardSample(Update):
    """An exact joint draw of each sequence of discrete states.

    Given the other variables, a sequence has density proportional to prod_t f_t(x[t-1], x[t]).
    Filtering computes the messages, from the last element to the first,

        m_t(i) = sum_j f_t(i, j) m_{t+1}(j),    m_{T+1} = 1,

    and sampling runs the opposite way, with P(x[t] = j | x[t-1] = i) proportional to
    f_t(i, j) m_{t+1}(j). This is a draw from the sequence's full conditional, so the posterior is
    invariant. Sequences whose remaining factors are equal, such as those of animals last seen on
    the same occasion, share their messages. All tables and messages are stored as logarithms.

    Parameters
    ----------
    memory
        The allocator for tables and messages.
    blocks, state_block
        The states, by plate and as one block sorted by address.
    markov_chains
        The factors of the states, and their order in each sequence.

    Attributes
    ----------
    plates
        The plates that compute the tables and messages.
    marginal_factor
        The log marginal density, log m_1, which replaces the states' factors if they are summed
        out.

    References
    ----------
    Chib (1996), "Calculating posterior distributions and modal estimates in Markov mixture models".
    """

    method_name = (
        "exact joint draw of each state sequence, by forward filtering and backward sampling"
    )
    is_exact = True

    def __init__(
        self,
        memory: MemoryAllocator,
        blocks: Sequence[ElementBlock],
        state_block: ElementBlock,
        markov_chains: MarkovChains,
    ) -> None:
        self.blocks = blocks
        self._state_block = state_block
        self._markov_chains = markov_chains
        self._temporaries = TemporaryScope(memory)
        self._min_state = int(state_block.lower.min())
        self._state_count = int(state_block.upper.max()) - self._min_state + 1
        self._zero_table_address = memory.allocate_array(self._state_count**2)
        # Each array has the address of a table for each element. A unary table is indexed by the
        # element's state, and a pairwise table by the previous state and then the element's state.
        factors = markov_chains.factors
        self._unary_tables = [self._build_tables(x) for x in factors if len(x.state_loads) == 1]
        self._pairwise_tables = [self._build_tables(x) for x in factors if len(x.state_loads) == 2]
        if np.ptp(state_block.lower) or np.ptp(state_block.upper):
            self._unary_tables.append(self._build_bound_tables(memory))
        messages = self._define_messages()
        self.plates = self._temporaries.plates
        addresses, counts = np.unique(messages[markov_chains.predecessors < 0], return_counts=True)
        self.marginal_factor = Factor(
            make_column(1.0 * counts) * load(make_column(addresses)), addresses.size
        )

    def _build_bound_tables(self, memory: MemoryAllocator) -> IntArray:
        """Return the address of each element's table that is -inf outside its bounds, else 0."""
        block = self._state_block
        representatives, labels = group_rows([block.lower, block.upper], block.size)
        states = self._min_state + np.arange(self._state_count)
        lower, upper = block.lower[representatives, None], block.upper[representatives, None]
        log_indicators = np.where((lower <= states) & (states <= upper), 0, -np.inf).ravel()
        start = memory.allocate_array(log_indicators.size, log_indicators)
        return start + self._state_count * labels

    def _build_tables(self, factor: ChainFactor) -> IntArray:
        """Return the address of each element's table for `factor`. Equal rows share a table."""
        scope, elements = self._temporaries, factor.element_indices
        table_size = self._state_count ** len(factor.state_loads)
        symbols = [
            make_symbol(f"state{index}", state_load.interval)
            for index, state_load in enumerate(factor.state_loads)
        ]
        value = substitute_nodes(factor.value, dict(zip(factor.state_loads, symbols, strict=True)))
        representatives, row_labels = group_rows(get_row_keys([value]), elements.size)
        state_indices = np.unravel_index(
            np.tile(np.arange(table_size), representatives.size),
            (self._state_count,) * len(symbols),
        )
        states = {
            symbol: make_column(1.0 * self._min_state + indices)
            for symbol, indices in zip(symbols, state_indices, strict=True)
        }
        value = substitute_nodes(select_rows(value, representatives.repeat(table_size)), states)
        value = sanitise_log_weight(fold_constants(value))
        entry_count = representatives.size * table_size
        if value.is_constant:
            start = scope.memory.allocate_array(entry_count, evaluate_rows(value, entry_count))
        else:
            entry_addresses = scope.reserve_nodes(entry_count)
            scope.define_nodes(entry_addresses, value)
            start = int(entry_addresses[0])
        tables = np.full(self._state_block.size, self._zero_table_address)
        if np.bincount(elements).max() == 1:
            tables[elements] = start + table_size * row_labels
            return tables

        # Several rows of one element, such as the visits of a season, are summed. Elements with the
        # same multiset of rows share the sum, and are detected by adding random hashes of the rows.
        label_hashes = np.random.default_rng(0).integers(1, 2**62, representatives.size)
        element_hashes = np.zeros(tables.size, np.int64)
        np.add.at(element_hashes, elements, label_hashes[row_labels])
        used_elements, order = np.unique(elements), np.argsort(elements, kind="stable")
        _, sum_representatives, sum_labels = np.unique(
            element_hashes[used_elements], return_index=True, return_inverse=True
        )
        nodes, rows = find_node_rows(
            elements[order], tables.size, used_elements[sum_representatives].repeat(table_size)
        )
        sum_addresses = scope.reserve_nodes(sum_representatives.size * table_size)
        summand_addresses = start + table_size * row_labels[order[rows]] + nodes % table_size
        scope.define_nodes(sum_addresses, load(make_column(summand_addresses)), "sum", nodes)
        tables[used_elements] = sum_addresses[::table_size][sum_labels]
        return tables

    def _define_messages(self) -> IntArray:
        """Define the messages, add each to its predecessor's tables, and return their addresses."""
        state_count, successors = self._state_count, self._markov_chains.successors
        representatives, labels = self._group_equal_messages()
        entry_addresses = self._temporaries.reserve_nodes(representatives.size * state_count)
        messages: IntArray = entry_addresses[::state_count][labels]
        self._unary_tables.append(
            np.where(successors >= 0, messages[successors], self._zero_table_address)
        )
        previous_index = make_column(np.tile(np.arange(state_count), representatives.size))
        log_weights = self._build_log_weights(representatives.repeat(state_count), previous_index)
        self._temporaries.define_nodes(entry_addresses, reduce(log_sum_exp, log_weights))
        return messages

    def _group_equal_messages(self) -> tuple[IntArray, IntArray]:
        """Return one element for each distinct message, and the index of each element's message."""
        chains, size = self._markov_chains, self._state_block.size
        heights = chains.compute_path_lengths(chains.successors)
        if heights.max() > _MAX_SHARED_MESSAGE_DEPTH:
            return np.arange(size), np.arange(size)
        labels = np.full(size + 1, -1)  # the last is the label of "no successor", index -1
        representatives = []
        label_count = 0
        level_starts = compute_group_offsets(heights, 0)[1:-1]
        for elements in np.split(np.argsort(heights, kind="stable"), level_starts):
            keys = [
                labels[chains.successors[elements]],
                *(tables[elements] for tables in (*self._unary_tables, *self._pairwise_tables)),
            ]
            level_representatives, level_labels = group_rows(keys, elements.size)
            labels[elements] = label_count + level_labels
            label_count += level_representatives.size
            representatives.append(elements[level_representatives])
        return np.concatenate(representatives), labels[:-1]

    def _build_log_weights(self, elements: IntArray, previous_index: Expr) -> list[Expr]:
        """Return the log weight of each state of `elements`, given the previous state's index."""
        row_addresses = [make_column(tables[elements]) for tables in self._unary_tables]
        row_addresses += [
            make_column(tables[elements]) + self._state_count * previous_index
            for tables in self._pairwise_tables
        ]
        return [
            fold_constants(sum_terms(load(address + state) for address in row_addresses))
            for state in range(self._state_count)
        ]

    def marginalise_blocks(
        self, memory: MemoryAllocator, target: JointLogDensity
    ) -> Marginalisation | None:
        if not isinstance(candidate := _match_markov_chains(target, self.blocks), Candidate):
            return None
        update = candidate.build(memory)
        assert isinstance(update, ForwardFilterBackwardSample)
        state_mask = target.make_mask(ElementBlock.from_blocks(self.blocks).addresses)
        marginal_target = target.replace_terms(
            state_mask, [update.marginal_factor], update.plates, memory.size
        )
        return Marginalisation(marginal_target, update.plates, update)

    def emit_code(self, builder: KernelBuilder) -> None:
        emit_components(builder, sort_topologically(self.plates))
        chains = self._markov_chains
        depths = chains.compute_path_lengths(chains.predecessors)
        order, level_count = np.argsort(depths, kind="stable"), int(depths.max()) + 1
        block, predecessors = self._state_block.select_elements(order), chains.predecessors[order]
        previous_addresses = np.where(
            predecessors >= 0, self._state_block.addresses[predecessors], self._zero_table_address
        )
        previous_state = load(make_column(previous_addresses))
        log_weights = self._build_log_weights(
            order, index_to_offset(previous_state - self._min_state + 1, self._state_count)
        )
        with builder.emit_loop(level_count) as level:
            rows = builder.emit_segment_range(compute_group_offsets(depths, level_count), level)
            draw = draw_categorical(log_weights, block.value, self._min_state)
            builder.emit_row_loop(rows, store(block.value, draw))


def propose_ffbs(context: PlanningContext, blocks: Sequence[ElementBlock]) -> Iterator[Proposal]:
    """Propose the update for each discrete variable in `blocks` whose elements form chains."""
    blocks = [block for block in blocks if block.is_integer and not block.plate.constraint]
    for name in dict.fromkeys(block.plate.name for block in blocks):
        yield _match_markov_chains(context.target, [x for x in blocks if x.plate.name == name])


def _match_markov_chains(target: JointLogDensity, blocks: Sequence[ElementBlock]) -> Proposal:
    states, method = ElementBlock.from_blocks(blocks), "forward filtering"
    state_count = states.upper.max() - states.lower.min() + 1
    if (
        state_count > thresholds.MAX_FFBS_STATES
        or states.size * state_count**2 > thresholds.MAX_FFBS_TABLE_ENTRIES
    ):
        return Rejection(blocks, method, "it has too many states")
    states = states.select_elements(np.argsort(states.addresses))
    chains = find_markov_chains(target.extract_subgraph(states.addresses), states.addresses)
    if chains is None:
        return Rejection(blocks, method, "its elements do not form Markov chains")
    return Candidate(
        blocks,
        method,
        lambda memory: ForwardFilterBackwardSample(memory, blocks, states, chains),
        float(state_count**2),
    )
