"""A joint exact draw of dependent discrete elements, by variable elimination."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import INFINITY, ZERO, Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import MAX_FINITE, Interval
from gibbsmith.algebra.primitive import less, select
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.codegen.loops import emit_factor_sum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.conditionals.markov_chains import find_markov_chains
from gibbsmith.elimination.states import NotEliminableError, StateSpace
from gibbsmith.elimination.sum_product import SumProduct, stack_padded
from gibbsmith.graph.codegen import emit_components, emit_node_subsets
from gibbsmith.graph.dependencies import find_ancestors, sort_topologically
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.exact.categorical import draw_categorical, sanitise_log_weight
from gibbsmith.updates.proposal import Candidate, PlanningContext, Proposal, Rejection

_METHOD = "variable elimination"
_INDEX_INTERVAL = Interval(0, MAX_FINITE, is_integer=True)


class VariableElimination(Update):
    """An exact draw of all of `blocks` from their joint full conditional.

    The variables x_1, ..., x_n are summed out in order. That factorises the conditional as

        p(x | rest) = prod_k p(x_k | neighbours of x_k when it was eliminated, rest),

    and they are then drawn in reverse order. A draw from a full conditional leaves the posterior
    invariant. An indicator therefore changes together with all the states that depend on it.

    References
    ----------
    Dawid (1992), "Applications of a general propagation algorithm for probabilistic expert
    systems". Obermeyer and others (2019), "Tensor variable elimination for plated factor graphs".
    """

    method_name = "exact draw, by variable elimination"
    is_exact = True

    def __init__(
        self,
        memory: MemoryAllocator,
        blocks: Sequence[ElementBlock],
        target: JointLogDensity,
        bounds: AddressBounds,
        sum_product: SumProduct,
    ) -> None:
        self.blocks, self._target, self._bounds = blocks, target, bounds
        self._sum_product = sum_product
        self._subgraph = target.extract_subgraph(ElementBlock.from_blocks(blocks).addresses)
        self._plates, self._node_addresses = sum_product.circuit.build_plates(
            memory, sum_product.roots
        )
        self._is_circuit_current = False  # whether another update computes the plates

    def marginalise_blocks(
        self, memory: MemoryAllocator, target: JointLogDensity
    ) -> Marginalisation | None:
        sum_product = self._sum_product
        if target is not self._target:
            try:
                space = StateSpace(target, self._bounds, self.blocks)
                sum_product = SumProduct(space, sanitise_log_weight)
            except NotEliminableError:
                return None
        update = VariableElimination(memory, self.blocks, self._target, self._bounds, sum_product)
        update._is_circuit_current = True
        roots, counts = np.unique(sum_product.roots, return_counts=True)
        log_sum = make_column(1.0 * counts) * load(make_column(update._node_addresses[roots]))
        subgraph = target.extract_subgraph(ElementBlock.from_blocks(self.blocks).addresses)
        marginal_target = target.replace_terms(
            subgraph.changed_mask, [Factor(log_sum, roots.size)], update._plates, memory.size
        )
        return Marginalisation(marginal_target, update._plates, update)

    def emit_code(self, builder: KernelBuilder) -> None:
        if not self._is_circuit_current:
            emit_components(builder, sort_topologically(self._plates))
        sum_product, elements = self._sum_product, ElementBlock.from_blocks(self.blocks)
        index_address = builder.memory.allocate_array(sum_product.sizes.size)
        root_addresses = self._node_addresses[np.unique(sum_product.roots)]
        log_total = builder.memory.allocate_scalar()
        emit_factor_sum(
            builder, [Factor(load(make_column(root_addresses)), root_addresses.size)], log_total
        )
        # Rounding can make every configuration impossible. The state is then kept.
        with builder.emit_if(less(-INFINITY, log_total)):
            self._emit_backward_sampling(builder, index_address)
            variables = np.searchsorted(sum_product.state_addresses, elements.addresses)
            state_indices = load(make_column(index_address + variables))
            builder.emit_row_loop(
                elements.size, store(elements.value, make_column(elements.lower) + state_indices)
            )
            emit_node_subsets(builder, self._subgraph.descendants)

    def _emit_backward_sampling(self, builder: KernelBuilder, index_address: int) -> None:
        """Draw each variable's state index into the array at `index_address`, last round first."""
        sizes, rounds = self._sum_product.sizes, self._sum_product.rounds[::-1]
        cliques = stack_padded([x.cliques for x in rounds], sizes.size - 1)
        strides = stack_padded([x.strides for x in rounds], 0)
        weight_starts = np.cumsum([0, *(x.weights.size for x in rounds)])
        offsets = np.concatenate(
            [x.offsets + start for x, start in zip(rounds, weight_starts, strict=False)]
        )
        clique_sizes = sizes[cliques]
        max_size = int(clique_sizes[:, 0].max())
        # Every row reads `max_size` weights, so the table is padded.
        weights = np.concatenate([*(x.weights for x in rounds), np.zeros(max_size, np.int64)])
        table_address = builder.memory.allocate_constants(self._node_addresses[weights])

        def load_state_indices(variables: IntArray) -> Expr:
            return load(make_column(index_address + variables), _INDEX_INTERVAL)

        start = make_column(table_address + offsets) + sum_terms(
            make_column(strides[:, column]) * load_state_indices(cliques[:, column])
            for column in range(1, cliques.shape[1])
        )
        log_weights = [
            select(
                make_column(1.0 * (index < clique_sizes[:, 0])),
                load(load(start + index, _INDEX_INTERVAL)),
                -INFINITY,
            )
            for index in range(max_size)
        ]
        draw = draw_categorical(log_weights, ZERO, 0)
        # No index from a saved chain may reach an address.
        builder.emit_assignment(load(index_address + sizes.size - 1), 0)
        round_indices = np.arange(len(rounds)).repeat([len(x.cliques) for x in rounds])
        with builder.emit_loop(len(rounds)) as round_index:
            rows = builder.emit_segment_range(
                compute_group_offsets(round_indices, len(rounds)), round_index
            )
            builder.emit_row_loop(rows, store(load_state_indices(cliques[:, 0]), draw))


def propose_variable_elimination(
    context: PlanningContext, blocks: Sequence[ElementBlock]
) -> Iterator[Proposal]:
    """Propose one update for those `blocks` that have few values and depend on each other."""
    target, bounds = context.target, context.graph.bounds
    blocks = [
        block
        for block in blocks
        if block.is_integer
        and not block.plate.constraint
        and (block.upper - block.lower).max() < thresholds.MAX_STATE_COUNT
    ]
    while sum(block.size for block in blocks) > 1:
        try:
            space = StateSpace(target, bounds, blocks)
            if len(coupled := _select_coupled_blocks(target, space, blocks)) < len(blocks):
                blocks = coupled
                continue
            sum_product = SumProduct(space, sanitise_log_weight)
        except NotEliminableError as error:
            mask = target.make_mask(error.addresses[error.addresses < target.size])
            find_ancestors(target.components, mask)
            rejected = [block for block in blocks if mask[block.addresses].any()] or blocks
            yield Rejection(rejected, _METHOD, error.reason)
            blocks = [block for block in blocks if all(block is not x for x in rejected)]
            continue
        build = partial(
            VariableElimination,
            blocks=blocks,
            target=target,
            bounds=bounds,
            sum_product=sum_product,
        )
        yield Candidate(blocks, _METHOD, build, sum_product.entry_count / sum_product.sizes.size)
        return


def _select_coupled_blocks(
    target: JointLogDensity, space: StateSpace, blocks: Sequence[ElementBlock]
) -> list[ElementBlock]:
    """Omit variables whose elements are independent, or form Markov chains by themselves."""
    names = list(dict.fromkeys(block.plate.name for block in blocks))
    labels = np.where(space.sizes > 1, len(names), -1)  # deterministic states have the last label
    for block in blocks:
        labels[block.addresses] = names.index(block.plate.name)
    is_coupled, is_cross_coupled = np.zeros((2, len(names) + 1), bool)
    for factor in space.factors:
        for first, second in combinations(labels[factor.scopes].T, 2):
            is_pair = (first >= 0) & (second >= 0)
            for members in (first, second):
                is_coupled[members[is_pair]] = True
                is_cross_coupled[members[is_pair & (first != second)]] = True
    for label in np.flatnonzero(is_coupled[:-1] & ~is_cross_coupled[:-1]):
        addresses = np.flatnonzero(labels == label)
        is_coupled[label] = not find_markov_chains(target.extract_subgraph(addresses), addresses)
    return [block for block in blocks if is_coupled[names.index(block.plate.name)]]
