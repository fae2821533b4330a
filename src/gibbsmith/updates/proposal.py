"""What a rule sees when it proposes an update, and what it returns to the planner.

Proposing has no side effect: chain memory is allocated only when the planner builds a candidate.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from gibbsmith.codegen.batched_density import BatchedLogDensity
from gibbsmith.codegen.collected_density import CollectedLogDensity
from gibbsmith.codegen.colouring import ChromaticLogDensity
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms, split_terms_by_element
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.passes.fixed_sums import FixedSums
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.updates.base import Update


class Candidate(NamedTuple):
    """An update that the planner may select.

    Attributes
    ----------
    blocks
        The elements that it would change.
    method
        A short name for the algorithm.
    build
        Creates the update, allocating its storage in the given allocator.
    cost
        The expected cost of one call, in evaluations of those elements' conditional density.
    autocorrelation_time
        The expected number of calls per independent draw from that conditional.
    is_generic
        Whether it only evaluates the density, so that a subset of the elements may do better.
    """

    blocks: Sequence[ElementBlock]
    method: str
    build: Callable[[MemoryAllocator], Update]
    cost: float = 1.0
    autocorrelation_time: float = 1.0
    is_generic: bool = False

    @property
    def cost_per_effective_draw(self) -> float:
        return self.cost * self.autocorrelation_time


class Rejection(NamedTuple):
    """Why `method` does not apply to `blocks`. `reason` is a clause that can follow "because"."""

    blocks: Sequence[ElementBlock]
    method: str
    reason: str


# None means that the rule does not concern this type of element, which needs no explanation.
type Proposal = Candidate | Rejection | None


class PlanningContext(NamedTuple):
    """A model's `graph`, its joint log density `target`, and the elements with fixed sums."""

    graph: Graph
    target: JointLogDensity
    sum_constraints: Sequence[FixedSums]


class BlockAnalysis:
    """The conditional density of `block` in `target`, derived once for all rules that need it."""

    def __init__(self, target: JointLogDensity, block: ElementBlock) -> None:
        self.target, self.block = target, block
        self.subgraph = target.extract_subgraph(block.addresses)

    @cached_property
    def element_terms(self) -> list[ElementTerms] | None:
        """The terms by element, or None unless the elements are conditionally independent."""
        return split_terms_by_element(self.subgraph)

    @cached_property
    def conditional(self) -> FullConditional | None:
        """The collected full conditional, or None if `element_terms` is None."""
        terms = self.element_terms
        return None if terms is None else FullConditional(terms, self.block.interval)

    @cached_property
    def chromatic_density(self) -> ChromaticLogDensity:
        return ChromaticLogDensity(self.subgraph, self.block.addresses)

    @property
    def density(self) -> BatchedLogDensity:
        """The cheapest available evaluator of the elements' conditional log densities."""
        if self.conditional is None:
            return self.chromatic_density
        return CollectedLogDensity(self.block, self.conditional)

    @property
    def dependence_reason(self) -> str:
        """Why `element_terms` is None, as a clause."""
        if self.subgraph.descendants:
            return (
                "it enters through a recursion, a long sum, a matrix function or a random subscript"
            )
        return "several of its elements occur in the same term"
