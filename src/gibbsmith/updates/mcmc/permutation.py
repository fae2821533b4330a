"""Random permutation, at recording time, of vectors that a model sorts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ROW, Expr, load, make_column
from gibbsmith.algebra.primitive import clip, floor, logical_not
from gibbsmith.codegen.loops import allocate_row_array, emit_factor_sum
from gibbsmith.conditionals.log_density import LocalSubgraph
from gibbsmith.graph.codegen import emit_node_subsets
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import store
from gibbsmith.updates.acceptance import exceeds_threshold

_REJECTION_PROBABILITY = 0.1  # empirical; used only for the cost estimate


class RandomPermutation(NamedTuple):
    """A Metropolis step that proposes a uniformly random order for each of some vectors.

    With `cuts <- sort(raw)`, the posterior of `raw` has one mode for each order. A chain stays in
    the mode to which its updates are tuned, and only the recorded draws are permuted. The proposal
    is symmetric, so accepting with probability min(1, p(x') / p(x)) leaves the posterior invariant.

    Attributes
    ----------
    variable_name
        The name of the variable that is sorted.
    addresses
        The addresses of the vectors, shape (vector_count, vector_length).
    subgraph
        Their descendants and factors.

    References
    ----------
    Frühwirth-Schnatter (2001), "Markov chain Monte Carlo estimation of classical and dynamic
    switching and mixture models".
    """

    variable_name: str
    addresses: IntArray
    subgraph: LocalSubgraph

    @contextmanager
    def emit_temporary_permutation(self, builder: KernelBuilder) -> Iterator[None]:
        """Emit the step into `builder` on entry, and code that restores the vectors on exit."""
        vector_count, vector_length = self.addresses.shape
        element_count, memory = self.addresses.size, builder.memory
        x = load(make_column(self.addresses.ravel()))
        initial_value = allocate_row_array(memory, element_count)
        proposal_address = memory.allocate_array(element_count)
        proposal = load(proposal_address + ROW)
        log_density, log_threshold = memory.allocate_scalar(), memory.allocate_scalar()

        def emit_state_change(value: Expr) -> None:
            builder.emit_row_loop(element_count, store(x, value))
            emit_node_subsets(builder, self.subgraph.descendants)

        builder.emit_row_loop(element_count, store(initial_value, x), store(proposal, x))
        # A Fisher-Yates shuffle of each vector.
        with builder.emit_loop(vector_count) as vector, builder.emit_loop(vector_length, 1) as i:
            j = builder.bind_value(clip(floor(random.draw_uniform() * (i + 1)), 0, i))
            start = proposal_address + vector * vector_length
            first, second = load(start + i), load(start + j)
            builder.emit_stores(store(first, second), store(second, first))
        emit_factor_sum(builder, self.subgraph.factors, log_density)
        builder.emit_assignment(log_threshold, log_density - random.draw_exponential())
        emit_state_change(proposal)
        emit_factor_sum(builder, self.subgraph.factors, log_density)
        is_rejected = logical_not(exceeds_threshold(log_threshold, log_density))
        with builder.emit_if(is_rejected, probability=_REJECTION_PROBABILITY):
            emit_state_change(initial_value)
        yield
        emit_state_change(initial_value)
