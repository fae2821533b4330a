"""Selection of a base update for every free element, from the proposals of registered rules."""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.dependencies import mark_read_addresses
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.passes.fixed_sums import find_fixed_sums
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning import registry
from gibbsmith.planning.base_target import prepare_base_target
from gibbsmith.planning.block_splitting import split_block
from gibbsmith.planning.propriety import check_propriety
from gibbsmith.updates.base import Update
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, PlanningContext, Rejection


class SamplingPlan:
    """The base updates of `graph`: one for each free element, exact where one can be derived.

    Attributes
    ----------
    target
        The joint log density.
    constant_state
        The graph's state with only the constants that code may read, shape (graph.state_size,).
    memory
        The allocator of chain memory, which starts with that state.
    blocks
        The free elements, by plate: discrete plates first, then in reverse topological order.
    base
        The density that the base updates preserve, with any unstable blocks integrated out.
    sum_constraints
        The elements whose sums are fixed.
    primary_updates
        The base updates that partition the free elements.
    updates
        The base updates, in sweep order: those, and then any supplementary ones.
    rejections
        For each update, why the alternatives for its elements were not selected.

    Raises
    ------
    ModelError
        If the posterior of a variable is found to be improper.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constant_state = _build_constant_state(graph)
        self.target = JointLogDensity.from_graph(graph)
        self.memory = MemoryAllocator(self.constant_state)
        self.blocks = _list_free_blocks(graph)
        self.base = base = prepare_base_target(graph, self.target, self.blocks, self.memory)
        self.sum_constraints = find_fixed_sums(graph)
        context = PlanningContext(graph, base.target, self.sum_constraints)
        selections = _select_candidates(context, base.blocks)
        plate_ranks = {block.plate: rank for rank, block in enumerate(self.blocks)}
        selections.sort(key=lambda x: min(plate_ranks[block.plate] for block in x.candidate.blocks))
        self.rejections: dict[Update, list[Rejection]] = {
            base.wrap_update(candidate.build(self.memory)): rejections
            for candidate, rejections in selections
        }
        self.primary_updates = list(self.rejections)
        self.rejections |= {
            base.wrap_update(proposal.build(self.memory)): []
            for rule in registry.SUPPLEMENTARY_RULES
            for proposal in rule(context, base.blocks)
            if isinstance(proposal, Candidate)
        }
        self.updates = list(self.rejections)

    def list_jointly_movable_blocks(self) -> list[tuple[Update, ElementBlock]]:
        """Return the blocks that are in no fixed sum, each after its base update."""
        is_fixed = self.target.make_mask(np.zeros(0, int))
        for constraints in self.sum_constraints:
            is_fixed[constraints.addresses] = True
        # Several collapsed updates can redraw the same block.
        pairs = {
            id(block): (update, block)
            for update in self.primary_updates
            for block in update.blocks
            if not is_fixed[block.addresses].any()
        }
        return list(pairs.values())


class _Selection(NamedTuple):
    candidate: Candidate
    rejections: list[Rejection]


def _select_candidates(context: PlanningContext, blocks: list[ElementBlock]) -> list[_Selection]:
    """Return candidates that partition the elements of `blocks`."""
    selections, rejections = [], []
    is_assigned = np.zeros(context.graph.state_size, bool)
    for rule in registry.MULTI_BLOCK_RULES:
        for proposal in rule(context, blocks):
            if isinstance(proposal, Candidate):
                selections.append(_Selection(proposal, []))
                is_assigned[ElementBlock.from_blocks(proposal.blocks).addresses] = True
            elif proposal:
                rejections.append(proposal)
        remainders = (block.select_elements(~is_assigned[block.addresses]) for block in blocks)
        blocks = [block for block in remainders if block.size]
    for block in blocks:
        earlier_rejections = [
            rejection
            for rejection in rejections
            if any(other.plate is block.plate for other in rejection.blocks)
        ]
        selections += [
            _Selection(candidate, block_rejections + earlier_rejections)
            for candidate, block_rejections in _select_block_candidates(context.target, block)
        ]
    return selections


def _select_block_candidates(target: JointLogDensity, block: ElementBlock) -> list[_Selection]:
    """Return the cheapest candidate for `block`, or those of its subblocks if they do better."""
    analysis = BlockAnalysis(target, block)
    proposals = [rule(analysis) for rule in registry.BLOCK_RULES]
    best, *others = sorted(
        (proposal for proposal in proposals if isinstance(proposal, Candidate)),
        key=lambda candidate: candidate.cost_per_effective_draw,
    )
    if best.is_generic:
        if not block.is_integer and analysis.conditional:
            check_propriety(block, analysis.conditional)
        selections = [
            selection
            for subblock in split_block(analysis)
            for selection in _select_block_candidates(target, subblock)
        ]
        if not all(selection.candidate.is_generic for selection in selections):
            return selections
    rejections = [proposal for proposal in proposals if isinstance(proposal, Rejection)]
    for other in others:
        ratio = other.cost_per_effective_draw / best.cost_per_effective_draw
        reason = f"{other.method} would cost about {ratio:.2g} times as much per effective draw"
        rejections.append(Rejection(other.blocks, other.method, reason))
    return [_Selection(best, rejections)]


def _build_constant_state(graph: Graph) -> FloatArray:
    """Return the state with zeros except at the data and undefined elements that code may read.

    Most data are compiled into column tables, and so are not read from the state.
    """
    read_mask = graph.read_mask.copy()
    mark_read_addresses(
        read_mask,
        (factor.value for plate in graph.stochastic_plates for factor in build_factors(plate)),
    )
    random_mask = graph.address_space.defined_mask[: graph.state_size] & ~graph.known_mask[:-1]
    constant_addresses = np.flatnonzero(read_mask[:-1] & ~random_mask)
    state = np.zeros(graph.state_size)
    state[constant_addresses] = graph.state[constant_addresses]
    return state


def _list_free_blocks(graph: Graph) -> list[ElementBlock]:
    """Return the free elements by plate, in sweep order.

    Discrete plates come first, so that they are drawn given the initial values of the parameters.
    """
    plates = [
        plate
        for component in reversed(graph.components)
        for plate in component.plates
        if plate in graph.active_nodes
    ]
    blocks = (
        ElementBlock.from_plate(graph, plate)
        for plate in graph.active_nodes
        if not plate.is_observed
    )
    return sorted(
        (block for block in blocks if block.size),
        key=lambda block: (not block.is_integer, plates.index(block.plate)),
    )
