"""The Gibbs update of precision matrices whose full conditional is Wishart."""

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ROW, Expr, load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL, REAL
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.codegen.collected_density import emit_coefficients
from gibbsmith.conditionals.element_block import ElementBlock, find_block_nodes
from gibbsmith.conditionals.element_terms import split_terms_by_element
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.log_density import LocalSubgraph
from gibbsmith.distributions.multivariate import WISHART
from gibbsmith.functions.lazy_array import LazyScalar, map_elements
from gibbsmith.functions.matrices import transpose_matrix
from gibbsmith.functions.matrix_routines import LOG_DETERMINANT
from gibbsmith.graph.codegen import TemporaryScope, emit_node_subsets
from gibbsmith.graph.plates import RoutinePlate
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import store
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.exact.array_nodes import build_node_array, emit_array_draw
from gibbsmith.updates.proposal import (
    BlockAnalysis,
    Candidate,
    Proposal,
    Rejection,
)


class WishartUpdate(Update):
    """An exact draw of n by n matrices X that occur only linearly and through log det X.

    If log p(X | rest) = c log det X + sum_ij C[i, j] X[i, j] + constant, then

        X | rest ~ Wishart(inverse scale -(C + C'), degrees of freedom 2 c + n + 1).

    A draw from the full conditional leaves the posterior invariant.

    Parameters
    ----------
    block, subgraph
        The entries of the matrices, and their descendants and factors.
    conditional
        The full conditional, which treats each log determinant as a further element.
    log_det_addresses, matrix_addresses
        The address of each log determinant, and of the first entry of its matrix; equal shapes.

    References
    ----------
    Gelfand, Hills, Racine-Poon and Smith (1990), "Illustration of Bayesian inference in normal data
    models using Gibbs sampling".
    """

    method_name = "exact draw"
    is_exact = True

    def __init__(
        self,
        block: ElementBlock,
        subgraph: LocalSubgraph,
        conditional: FullConditional,
        log_det_addresses: IntArray,
        matrix_addresses: IntArray,
    ) -> None:
        self.blocks = [block]
        self.conditional = conditional
        self._subgraph = subgraph
        self.log_det_addresses = log_det_addresses
        self._matrix_addresses = matrix_addresses

    @classmethod
    def match_block(cls, block: ElementBlock, subgraph: LocalSubgraph) -> WishartUpdate | None:
        """Return the update for `block` if the factors in its `subgraph` have the Wishart form."""
        if not (log_det_plates := _find_log_determinants(block, subgraph)):
            return None
        if (element_terms := split_terms_by_element(subgraph._replace(descendants=[]))) is None:
            return None
        conditional = FullConditional(element_terms, EXTENDED_REAL)
        if not conditional.is_collected or set(conditional.statistics) - {conditional.variable}:
            return None
        # The only condition that a Wishart draw always satisfies is -inf < log det X.
        if any(
            condition.loads or condition.args[0].args[0].interval.upper > -np.inf
            for collected in conditional.collected_terms
            for condition in collected.conditions
        ):
            return None
        log_det_addresses = np.concatenate([plate.addresses for plate in log_det_plates])
        matrix_addresses = np.concatenate([x.matrix_addresses[:, 0, 0] for x in log_det_plates])
        return cls(block, subgraph, conditional, log_det_addresses, matrix_addresses)

    def describe_method(self) -> UpdateDescription:
        return UpdateDescription(self.method_name, "Wishart distribution")

    def emit_code(self, builder: KernelBuilder) -> None:
        [block], conditional = self.blocks, self.conditional
        scope = TemporaryScope(builder.memory)
        all_addresses = np.sort(np.append(block.addresses, self.log_det_addresses))
        sums = emit_coefficients(builder, block._replace(addresses=all_addresses), conditional)
        start = builder.memory.allocate_array(all_addresses.size)
        builder.emit_row_loop(
            all_addresses.size, store(load(start + ROW), sums[conditional.variable])
        )

        def load_coefficient(addresses: IntArray) -> Expr:
            return load(make_column(start + np.searchsorted(all_addresses, addresses)), REAL)

        coefficients = build_node_array(scope, block, load_coefficient)
        nodes = find_block_nodes(block)
        first_entries = block.plate.target_array.get_addresses(nodes, np.zeros_like(nodes))
        sorted_indices = np.searchsorted(np.sort(first_entries), self._matrix_addresses)
        log_det_nodes = np.argsort(first_entries)[sorted_indices]
        order = np.argsort(log_det_nodes, kind="stable")
        exponent_addresses = scope.reserve_nodes(nodes.size)
        exponent = load_coefficient(self.log_det_addresses[order])
        scope.define_nodes(exponent_addresses, exponent, "sum", log_det_nodes[order])
        degrees_of_freedom = LazyScalar(
            scope,
            nodes.size,
            2 * scope.load_nodes(exponent_addresses) + make_column(coefficients.dims[0] + 1.0),
        )
        inverse_scale = map_elements(
            lambda a, b: -a - b, coefficients, transpose_matrix(coefficients)
        )
        draw = WISHART.draw_value(inverse_scale, degrees_of_freedom)
        emit_array_draw(builder, scope, block, draw)
        emit_node_subsets(builder, self._subgraph.descendants)


def _find_log_determinants(
    block: ElementBlock, subgraph: LocalSubgraph
) -> list[RoutinePlate] | None:
    """Return the descendants, or None unless each is the log determinant of an entire matrix."""
    plate = block.plate
    dimension = int(np.sqrt(plate.addresses.size // plate.node_count))
    if plate.addresses.size != plate.node_count * dimension**2 or np.ptp(plate.target_array.size):
        return None
    matrices = plate.addresses.reshape(plate.node_count, dimension, dimension).mT
    log_det_plates = []
    for component, nodes, _ in subgraph.descendants:
        if len(component.plates) != 1:
            return None
        descendant = component.plates[0].select_nodes(nodes)
        if not (isinstance(descendant, RoutinePlate) and descendant.routine is LOG_DETERMINANT):
            return None
        if descendant.matrix_addresses.shape[1] != dimension:
            return None
        # Each argument must be one of the matrices, so that it adds no distinct row of addresses.
        rows = np.concatenate([matrices, descendant.matrix_addresses]).reshape(-1, dimension**2)
        if group_rows(list(rows.T), len(rows))[0].size != plate.node_count:
            return None
        log_det_plates.append(descendant)
    return log_det_plates


def propose_wishart_draw(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for symmetric matrices whose children are conjugate."""
    block = analysis.block
    if block.plate.constraint != "symmetric":
        return None
    if (update := WishartUpdate.match_block(block, analysis.subgraph)) is None:
        return Rejection([block], "Wishart draw", "its children are not conjugate to it")
    return Candidate([block], "Wishart draw", lambda _: update)
