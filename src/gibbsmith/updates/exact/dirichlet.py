"""The Gibbs update of simplexes whose full conditional is Dirichlet."""

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.expression import ROW, ZERO, Expr, load, make_column
from gibbsmith.algebra.interval import POSITIVE, REAL
from gibbsmith.codegen.collected_density import emit_coefficients
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import split_terms_by_element
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.log_density import LocalSubgraph
from gibbsmith.distributions.multivariate import DIRICHLET
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import store
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.exact.array_nodes import build_node_array, emit_array_draw
from gibbsmith.updates.exact.extended_draws import draw_excess_at_zero
from gibbsmith.updates.proposal import (
    BlockAnalysis,
    Candidate,
    Proposal,
    Rejection,
)


class DirichletUpdate(Update):
    """An exact draw of the simplexes in `block` from their full `conditional`.

    If log p(x | rest) = sum_k c[k] log x[k] + constant, then x | rest ~ Dirichlet(c + 1). A draw
    from the full conditional leaves the posterior invariant.

    References
    ----------
    Gelfand and Smith (1990), "Sampling-based approaches to calculating marginal densities".
    """

    method_name = "exact draw"
    is_exact = True

    def __init__(self, block: ElementBlock, conditional: FullConditional) -> None:
        self.blocks = [block]
        self.conditional = conditional

    @classmethod
    def match_block(cls, block: ElementBlock, subgraph: LocalSubgraph) -> DirichletUpdate | None:
        """Return the update for `block` if log x is the only statistic in its `subgraph`."""
        if (element_terms := split_terms_by_element(subgraph)) is None:
            return None
        conditional = FullConditional(element_terms, block.interval)
        is_dirichlet = (
            conditional.is_collected
            and set(conditional.statistics) <= {log(conditional.variable)}
            and not conditional.has_conditions
        )
        return cls(block, conditional) if is_dirichlet else None

    def describe_method(self) -> UpdateDescription:
        return UpdateDescription(self.method_name, "Dirichlet distribution")

    def emit_code(self, builder: KernelBuilder) -> None:
        [block] = self.blocks
        scope = TemporaryScope(builder.memory)
        coefficients = emit_coefficients(builder, block, self.conditional)
        concentration = coefficients.get(log(self.conditional.variable), ZERO) + 1
        # The extra value stays zero, and is the concentration of structural zeros.
        start = builder.memory.allocate_array(block.size + 1)
        builder.emit_row_loop(block.size, store(load(start + ROW), concentration))
        bounds = POSITIVE._replace(lower=max(concentration.interval.lower, 0))

        def load_concentration(addresses: IntArray) -> Expr:
            is_free = np.isin(addresses, block.addresses)
            indices = np.where(is_free, np.searchsorted(block.addresses, addresses), block.size)
            return load(make_column(start + indices), bounds if is_free.all() else REAL)

        draw = DIRICHLET.draw_value(build_node_array(scope, block, load_concentration))
        emit_array_draw(builder, scope, block, draw)
        if excess := builder.memory.tails.load_excess(block.value):
            new_excess = draw_excess_at_zero(load(start + ROW, POSITIVE))
            builder.emit_row_loop(block.size, store(excess, new_excess))


def propose_dirichlet_draw(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for simplexes whose children are conjugate."""
    block = analysis.block
    if block.plate.constraint != "simplex":
        return None
    if (update := DirichletUpdate.match_block(block, analysis.subgraph)) is None:
        return Rejection([block], "Dirichlet draw", "its children are not conjugate to it")
    return Candidate([block], "Dirichlet draw", lambda _: update)
