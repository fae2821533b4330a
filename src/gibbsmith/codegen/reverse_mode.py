"""Reverse-mode differentiation of a log density, by one forward and one backward pass over plates.

See Griewank and Walther (2008), "Evaluating Derivatives".
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.differentiation import compute_gradient, find_non_differentiable_loads
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import REAL
from gibbsmith.algebra.primitive import equal, select
from gibbsmith.codegen.loops import emit_fused_loops
from gibbsmith.conditionals.log_density import (
    JointLogDensity,
    LocalSubgraph,
    find_intersecting_loads,
)
from gibbsmith.functions.matrix_routines import INVERSE, LOG_DETERMINANT
from gibbsmith.graph.codegen import (
    TemporaryScope,
    emit_components,
    emit_node_subsets,
    iterate_plate_segments,
)
from gibbsmith.graph.dependencies import mark_read_addresses
from gibbsmith.graph.plates import DeterministicPlate, RoutinePlate
from gibbsmith.native.dense_linalg import DenseMatrix, emit_matrix_product
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import Store, store, store_add


def find_nondifferentiable_addresses(target: JointLogDensity) -> BoolArray:
    """Return a mask of the addresses in which `target` is discontinuous or has no known derivative.

    The mask has shape (target.size + 1,).
    """
    mask = np.zeros(target.size + 1, bool)
    for factor in target.factors:
        mark_read_addresses(mask, find_non_differentiable_loads(factor.value))
    for component in reversed(target.components):
        # The plates of a recursion read each other, so n plates need n passes to propagate a mark.
        for plate in component.plates * len(component.plates):
            [(value, _)] = plate.iterate_inputs()
            has_derivative = not isinstance(plate, RoutinePlate) or (
                plate.routine in (LOG_DETERMINANT, INVERSE) and not component.is_recursive
            )
            is_differentiable = has_derivative and not mask[plate.addresses].any()
            mark_read_addresses(
                mask, find_non_differentiable_loads(value) if is_differentiable else [value]
            )
    return mask


class AdjointBuffer:
    """The derivative of the log density of `subgraph` with respect to each address that changes.

    The buffer is allocated in the memory of `builder`. Derivatives are accumulated in it, so code
    that reads an adjoint must reset it to zero.
    """

    def __init__(self, builder: KernelBuilder, subgraph: LocalSubgraph) -> None:
        self._subgraph = subgraph
        changed_addresses = np.flatnonzero(subgraph.changed_mask)
        read_sets = [
            read_set
            for factor in subgraph.factors
            for read_set in find_intersecting_loads(factor.value, subgraph.changed_mask).values()
        ]
        read_sets += [
            read_set
            for subset in subgraph.descendants
            for plate in subset.component.plates
            for read_set, _ in plate.read_sets
            if read_set.intersects(subgraph.changed_mask)
        ]
        start = min(int(changed_addresses[0]), *(read_set.span.start for read_set in read_sets))
        stop = max(int(changed_addresses[-1]) + 1, *(read_set.span.stop for read_set in read_sets))
        self._address_offset = builder.memory.allocate_array(stop - start) - start

    def load_adjoint(self, address: Expr) -> Expr:
        """Return the load of the derivative with respect to the value at `address`."""
        return load(address + self._address_offset, REAL)

    def _propagate_adjoints(self, value: Expr, seed: Expr | None = None) -> Sequence[Store]:
        """Return stores that add `seed` times the gradient of `value` to its inputs' adjoints."""
        loads = find_intersecting_loads(value, self._subgraph.changed_mask)
        gradient = (
            compute_gradient(value, loads) if seed is None else compute_gradient(value, loads, seed)
        )
        return [
            store_add(self.load_adjoint(input_load.args[0]), derivative)
            for input_load, derivative in gradient.items()
        ]

    def emit_gradient(self, builder: KernelBuilder, log_density: Expr) -> None:
        """Emit code into `builder` that sets the scalar `log_density` and accumulates adjoints."""
        subgraph = self._subgraph
        emit_node_subsets(builder, subgraph.descendants)
        builder.emit_assignment(log_density, 0)
        emit_fused_loops(
            builder,
            (
                (
                    factor.row_count,
                    [store_add(log_density, factor.value), *self._propagate_adjoints(factor.value)],
                )
                for factor in subgraph.factors
            ),
        )
        for subset in reversed(subgraph.descendants):
            for plate, nodes, rows in iterate_plate_segments(builder, subset, reverse=True):
                if isinstance(plate, RoutinePlate):
                    self._emit_matrix_adjoint(builder, plate)
                    continue
                assert isinstance(plate, DeterministicPlate)
                adjoint_stores = self._propagate_adjoints(plate.value, self._build_row_seed(plate))
                reset = store(self.load_adjoint(make_column(plate.addresses)), 0)
                if plate.reduction:
                    builder.emit_row_loop(rows, *adjoint_stores)
                    builder.emit_row_loop(nodes, reset)
                else:
                    builder.emit_row_loop(rows, *adjoint_stores, reset)

    def _build_row_seed(self, plate: DeterministicPlate) -> Expr:
        """Return the adjoint of each row of `plate`, given the adjoints of its nodes."""
        seed = self.load_adjoint(make_column(plate.row_addresses))
        result = load(make_column(plate.row_addresses), REAL)
        if plate.reduction == "prod":
            return seed * select(equal(plate.value, 0), 0, result / plate.value)
        if plate.reduction in ("min", "max"):
            return seed * equal(plate.value, result)
        return seed

    def _emit_matrix_adjoint(self, builder: KernelBuilder, plate: RoutinePlate) -> None:
        """For symmetric A with inverse B: d log det A = trace(B dA), and dB = -B dA B."""
        _, dimension, _ = plate.matrix_addresses.shape
        entry_count = plate.matrix_addresses.size
        scope = TemporaryScope(builder.memory)
        if plate.routine is LOG_DETERMINANT:
            inverses = scope.apply_routine(INVERSE, plate.matrix_addresses)
            emit_components(builder, scope.find_required_components(inverses))
            seed = self.load_adjoint(make_column(plate.addresses.repeat(dimension**2)))
            derivative = seed * scope.load_nodes(inverses)
        else:
            right_products = scope.reserve_nodes(entry_count)
            products = scope.reserve_nodes(entry_count)
            seeds = plate.addresses + self._address_offset
            _emit_batched_product(builder, seeds, plate.addresses, right_products, dimension)
            _emit_batched_product(builder, plate.addresses, right_products, products, dimension)
            derivative = -scope.load_nodes(products)
        input_adjoint = self.load_adjoint(make_column(plate.matrix_addresses.ravel()))
        builder.emit_row_loop(entry_count, store_add(input_adjoint, derivative))
        builder.emit_row_loop(
            plate.addresses.size, store(self.load_adjoint(make_column(plate.addresses)), 0)
        )


def _emit_batched_product(
    builder: KernelBuilder, left: IntArray, right: IntArray, result: IntArray, dimension: int
) -> None:
    """Emit `result = left @ right`, given the addresses of contiguous square matrices."""
    with builder.emit_loop(result.size // dimension**2) as index:
        # A matrix only adds offsets to its address, so the address can be a run-time value.
        starts = [builder.emit_lookup(x[:: dimension**2], index) for x in (left, right, result)]
        matrices = [DenseMatrix(cast(int, x), dimension, dimension, dimension) for x in starts]
        emit_matrix_product(builder, *matrices)
