"""The parameters of a block's prior distribution, for use in reparameterisations."""

from gibbsmith.algebra.array_types import BoolArray
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.graph import Graph


def get_prior_parameters(graph: Graph, block: ElementBlock) -> list[Expr]:
    """Return the parameters of the univariate prior of `block`, with one row per element.

    Deterministic nodes are inlined from `graph` where possible.
    """
    node_indices = block.node_indices
    return [
        fold_constants(
            graph.inline_expression(select_rows(x.expr, node_indices), node_indices.size)
        )
        for x in block.plate.arguments
    ]


def find_stale_nodes(graph: Graph, target: JointLogDensity) -> BoolArray:
    """Return a mask over the addresses of `graph` that updates of `target` do not recompute.

    A prior parameter may still read such a node, whose stored value is then out of date.
    """
    is_current = graph.free_mask | graph.known_mask
    for component in target.components:
        for plate in component.plates:
            is_current[plate.addresses] = True
    return ~is_current
