"""The target of the base updates, from which numerically unstable blocks are integrated out.

If every survival time of a group is right-censored, its rate r keeps the tail of a vague prior, and
can lie below 1e-300. The imputed times, of order 1 / r, then overflow, and an update of r given
them would lose that mass. `huge_shapes` describes the other case.
"""

from typing import NamedTuple

from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.conditionals.prior_parameters import find_stale_nodes
from gibbsmith.conditionals.tail_analysis import allocate_extended_ends, find_reachable_ends
from gibbsmith.graph.graph import Graph
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning.huge_shapes import marginalise_huge_shape_block
from gibbsmith.planning.marginalisation import marginalise_censored_blocks
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.mcmc.composition import CollapsedUpdate

# Excludes the bound 0 of an unknown shape, so that frailty models keep their cheaper updates.
_MIN_TAIL_INDEX = 1e-8


class BaseTarget(NamedTuple):
    """The log density of the base updates, the blocks that it reads, and those integrated out."""

    target: JointLogDensity
    blocks: list[ElementBlock]
    marginalisations: list[Marginalisation]

    def wrap_update(self, update: Update) -> Update:
        """Return `update`, which preserves `target`, as one that preserves the full posterior."""
        return CollapsedUpdate(self.marginalisations, update) if self.marginalisations else update


def prepare_base_target(
    graph: Graph, target: JointLogDensity, blocks: list[ElementBlock], memory: MemoryAllocator
) -> BaseTarget:
    """Extend the reachable ends of `blocks` in `memory`, and return the base updates' target.

    That is `target`, the log density of `graph`, unless integrating out the censored values lets
    another element reach an end of its support, or a conjugate block's shape can be huge.
    """
    base_target = BaseTarget(target, blocks, [])
    ends = find_reachable_ends(graph, target.factors, blocks)
    if any(x.is_censored or x.distribution.name == "dinterval" for x in graph.stochastic_plates):
        trial_memory = MemoryAllocator(graph.state)
        allocate_extended_ends(graph, ends, trial_memory)
        if marginalisations := marginalise_censored_blocks(
            graph, target, trial_memory.tails, blocks, find_stale_nodes(graph, target)
        ):
            censored_ids = {id(x.conditional_update.blocks[0]) for x in marginalisations}
            other_blocks = [block for block in blocks if id(block) not in censored_ids]
            marginal_target = marginalisations[-1].target
            marginal_ends = find_reachable_ends(
                graph, marginal_target.factors, other_blocks, _MIN_TAIL_INDEX
            )
            for name, flags in marginal_ends.items():
                if (flags & ~ends.get(name, 0)).any():
                    ends[name] = flags | ends.get(name, 0)
                    base_target = BaseTarget(marginal_target, other_blocks, marginalisations)
    allocate_extended_ends(graph, ends, memory)
    if not base_target.marginalisations and (
        marginalisation := marginalise_huge_shape_block(graph, target, blocks, memory)
    ):
        [marginalised_block] = marginalisation.conditional_update.blocks
        other_blocks = [block for block in blocks if block is not marginalised_block]
        return BaseTarget(marginalisation.target, other_blocks, [marginalisation])
    return base_target
