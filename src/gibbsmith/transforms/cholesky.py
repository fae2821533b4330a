"""Cholesky coordinates for symmetric positive definite matrices."""

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE, POSITIVE, REAL
from gibbsmith.algebra.primitive import equal, select
from gibbsmith.algebra.row_indexing import expand_rows
from gibbsmith.conditionals.element_block import ElementBlock, find_block_nodes
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.functions.matrices import apply_matrix_routine
from gibbsmith.functions.matrix_routines import CHOLESKY
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.factors import Factor
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.reparameterisation import Reparameterisation


def build_cholesky_reparameterisation(
    memory: MemoryAllocator, target: JointLogDensity, block: ElementBlock
) -> Reparameterisation:
    """Return `target` in terms of the Cholesky factors of the matrices in `block`.

    An n by n matrix is X = L L', where L is lower triangular with a positive diagonal. The Jacobian
    determinant is 2^n prod_i L[i, i]^(n - i), for i from 0 (Muirhead, 1982, "Aspects of
    Multivariate Statistical Theory"). The entries of L are allocated in `memory`.
    """
    scope = TemporaryScope(memory)
    nodes = find_block_nodes(block)
    matrices = block.plate.target_array
    dimensions = np.sqrt(matrices.size[nodes]).round().astype(int)

    # These arrays have one value per entry (i, j) of each matrix, in column-major order.
    entry_nodes, positions = expand_rows(dimensions**2)
    entry_dimensions = dimensions[entry_nodes]
    j, i = np.divmod(positions, entry_dimensions)
    is_lower = i >= j
    matrix_starts = np.arange(entry_nodes.size) - positions
    coordinate_indices = np.cumsum(is_lower) - 1
    entry_addresses = matrices.get_addresses(nodes[entry_nodes], positions)
    coordinate_addresses = scope.reserve_nodes(int(is_lower.sum()))

    # X[i, j] is the sum of L[i, k] L[j, k] over k <= min(i, j).
    entries, k = expand_rows(np.minimum(i, j) + 1)

    def load_factor_entries(rows: IntArray) -> Expr:
        factor_entries = matrix_starts[entries] + rows[entries] + k * entry_dimensions[entries]
        return load(make_column(coordinate_addresses[coordinate_indices[factor_entries]]), REAL)

    product = load_factor_entries(np.maximum(i, j)) * load_factor_entries(np.minimum(i, j))
    scope.define_nodes(entry_addresses, product, "sum", entries)
    is_diagonal = (i == j)[is_lower]
    diagonal = load(make_column(coordinate_addresses[is_diagonal]), POSITIVE)
    exponents = make_column(1.0 * (entry_dimensions - i)[i == j])
    log_det_jacobian = Factor(exponents * log(diagonal), int(is_diagonal.sum()))

    # Both functions substitute the identity's entries where the factorisation gives NaN.
    def emit_unconstrain(builder: KernelBuilder) -> None:
        temporaries = TemporaryScope(builder.memory)
        factors = apply_matrix_routine(CHOLESKY, matrices.select_rows(nodes, temporaries))
        value = factors.get_element(entry_nodes[is_lower], positions[is_lower])
        temporaries.define_nodes(
            coordinate_addresses, select(equal(value, value), value, make_column(1.0 * is_diagonal))
        )
        emit_components(builder, temporaries.find_required_components(coordinate_addresses))

    def unconstrain_window(state: FloatArray, window: AdaptationWindow) -> AdaptationWindow:
        values = window.get_values(entry_addresses)
        for dimension in np.unique(dimensions):
            selected = values[:, entry_dimensions == dimension]
            factors = CHOLESKY.numpy_function(selected.reshape(-1, dimension, dimension))
            values[:, entry_dimensions == dimension] = factors.mT.reshape(selected.shape)
        values = np.where(np.isnan(values), i == j, values)
        return window.add_columns(coordinate_addresses, values[:, is_lower])

    transformed_target = JointLogDensity(
        [*target.factors, log_det_jacobian],
        [*target.plates, *scope.plates],
        memory.size,
        [*target.outputs, entry_addresses],
    )
    lower = np.where(is_diagonal, MIN_POSITIVE, -MAX_FINITE)
    upper = np.full(coordinate_addresses.size, MAX_FINITE)
    coordinates = ElementBlock(block.plate, coordinate_addresses, lower, upper, False)
    return Reparameterisation(transformed_target, coordinates, emit_unconstrain, unconstrain_window)
