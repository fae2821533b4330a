"""Code generation for deterministic nodes, and for forward simulation of stochastic nodes."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ROW, ZERO, Expr, load, make_column, to_expr
from gibbsmith.algebra.primitive import equal
from gibbsmith.algebra.row_indexing import compute_group_offsets, group_rows, make_mask
from gibbsmith.graph.dependencies import StrongComponent, find_required_components
from gibbsmith.graph.lowering.address_space import PlateCollector
from gibbsmith.graph.plates import DeterministicPlate, Plate, RoutinePlate
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.native.dense_linalg import DenseMatrix
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import REDUCTION_IDENTITY, RowRange, Store, store


class TemporaryScope(PlateCollector):
    """A `NodeScope` that allocates its nodes in `memory`, after the model's state."""

    def __init__(self, memory: MemoryAllocator) -> None:
        super().__init__()
        self.memory = memory

    def reserve_nodes(self, count: int) -> IntArray:
        """Allocate `count` nodes and return their addresses, shape (count,)."""
        return np.arange(count, dtype=np.int32) + self.memory.allocate_array(count)

    def load_nodes(self, addresses: IntArray, label: Hashable = None) -> Expr:
        """Return a load of `addresses`, shape (rows,). `label` is ignored."""
        return load(make_column(addresses))

    def simulate_nodes(
        self, plate: StochasticPlate, nodes: IntArray, address_offset: int = 0
    ) -> None:
        """Define `nodes` of `plate`, shape (n,), as draws given their parents.

        The draws are stored at the nodes' addresses plus `address_offset`.
        """
        self.location = plate.statement.location
        if not plate.distribution.can_draw:
            self.raise_error(
                f"{plate.name} cannot be simulated, because {plate.distribution.name} is improper"
            )
        addresses, value = plate.draw_nodes(nodes, self)
        self.define_nodes(addresses + address_offset, value)

    def find_required_components(
        self, addresses: IntArray, other_plates: Sequence[Plate] = ()
    ) -> list[StrongComponent]:
        """Return the sorted nodes of this scope and `other_plates` that `addresses` depend on."""
        return find_required_components(
            [*other_plates, *self.plates], make_mask(addresses, self.memory.size + 1)
        )


class NodeSubset(NamedTuple):
    """Some nodes of a component, with the colour class in which each is computed.

    `nodes` and `colours` have shape (n,). If `colours` is None, the nodes are computed for every
    colour.
    """

    component: StrongComponent
    nodes: IntArray
    colours: IntArray | None = None

    @classmethod
    def from_component(cls, component: StrongComponent) -> NodeSubset:
        """Return the subset that holds all the nodes of `component`."""
        return cls(component, np.arange(component.node_offsets[-1]))


class PlateSegment(NamedTuple):
    """A plate, with the ranges of its nodes and rows for the current colour and level."""

    plate: Plate
    nodes: RowRange
    rows: RowRange


def iterate_plate_segments(
    builder: KernelBuilder,
    subset: NodeSubset,
    colour: Expr = ZERO,
    colour_count: int = 1,
    reverse: bool = False,
) -> Iterator[PlateSegment]:
    """Yield a segment for each plate of `subset`, inside a loop over levels if it is recursive.

    Parameters
    ----------
    builder
        Receives the loop. The caller emits its body between iterations.
    subset
        The nodes to visit.
    colour, colour_count
        The run-time index of the current colour class, and the number of classes.
    reverse
        Whether to visit the levels from last to first.
    """
    component, nodes = subset.component, subset.nodes
    node_colours = np.zeros(nodes.size, np.int64) if subset.colours is None else subset.colours
    if subset.colours is None:
        colour, colour_count = ZERO, 1
    node_segments, segment_count, loop = node_colours, colour_count, None
    if component.is_recursive:
        levels = component.levels[nodes]
        segment_keys, node_segments = np.unique(
            node_colours * (levels.max() + 1) + levels, return_inverse=True
        )
        segment_count, starts = (
            segment_keys.size,
            compute_group_offsets(segment_keys // (levels.max() + 1), colour_count),
        )
        span = builder.emit_segment_range(starts, colour)
        loop = builder.emit_loop(span.stop, span.start, span.mean_count)
    with loop or nullcontext(colour) as segment:
        if loop and reverse:
            segment = span.start + span.stop - 1 - segment
        for plate, start in zip(component.plates, component.node_offsets, strict=False):
            indices = np.flatnonzero((nodes >= start) & (nodes < start + plate.node_count))
            if not indices.size:
                continue
            indices = indices[np.argsort(node_segments[indices], kind="stable")]
            selected_plate, starts = (
                plate.select_nodes(nodes[indices] - start),
                compute_group_offsets(node_segments[indices], segment_count),
            )
            rows = node_range = builder.emit_segment_range(starts, segment)
            if (
                isinstance(selected_plate, DeterministicPlate)
                and selected_plate.row_nodes is not None
            ):
                rows = builder.emit_segment_range(
                    compute_group_offsets(selected_plate.row_nodes, selected_plate.node_count)[
                        starts
                    ],
                    segment,
                )
            yield PlateSegment(selected_plate, node_range, rows)


def emit_node_subsets(
    builder: KernelBuilder,
    subsets: Sequence[NodeSubset],
    colour: Expr = ZERO,
    colour_count: int = 1,
) -> None:
    """Emit code to `builder` that computes the deterministic nodes of `subsets`, in order.

    `colour` is the run-time index of the colour class to compute, out of `colour_count`.
    """
    for subset in subsets:
        for plate, nodes, rows in iterate_plate_segments(builder, subset, colour, colour_count):
            if isinstance(plate, RoutinePlate):
                _emit_routine_call(builder, plate, nodes)
                continue
            assert isinstance(plate, DeterministicPlate)
            if plate.reduction:
                builder.emit_row_loop(
                    nodes,
                    Store(
                        make_column(plate.addresses), to_expr(REDUCTION_IDENTITY[plate.reduction])
                    ),
                )
            builder.emit_row_loop(
                rows, Store(make_column(plate.row_addresses), plate.value, plate.reduction)
            )


def emit_components(builder: KernelBuilder, components: Sequence[StrongComponent]) -> None:
    """Emit code to `builder` that computes all nodes of the deterministic `components`."""
    emit_node_subsets(builder, [NodeSubset.from_component(component) for component in components])


def _emit_routine_call(builder: KernelBuilder, plate: RoutinePlate, nodes: RowRange) -> None:
    """Emit a loop that applies the routine to each matrix, augmented with an identity matrix."""
    _, row_count, column_count = plate.matrix_addresses.shape
    matrix = DenseMatrix.allocate_matrix(builder.memory, row_count, 2 * column_count)
    i, j = (make_column(x) for x in np.divmod(np.arange(row_count * column_count), column_count))
    # Each matrix has regular strides from its first element; an irregular one was copied earlier.
    base_addresses = plate.matrix_addresses[:, 0, 0]
    offsets: IntArray = plate.matrix_addresses - base_addresses[:, None, None]
    first_nodes, pattern_indices = group_rows(
        list(offsets.reshape(plate.node_count, -1).T), plate.node_count
    )
    result_addresses = plate.addresses.reshape(plate.node_count, -1)
    with builder.emit_loop(nodes.stop, nodes.start, nodes.mean_count) as node:
        base_address = builder.emit_lookup(base_addresses, node)
        for pattern_index, pattern in enumerate(offsets[first_nodes]):
            with builder.emit_if(equal(builder.emit_lookup(pattern_indices, node), pattern_index)):
                builder.emit_row_loop(
                    row_count * column_count,
                    store(matrix.load_element(i, j), load(base_address + make_column(pattern))),
                    store(matrix.load_element(i, column_count + j), equal(i, j)),
                )
        result = plate.routine.emit_code(builder, matrix)
        target = builder.emit_lookup(result_addresses[:, 0], node)
        builder.emit_row_loop(result_addresses.shape[1], store(load(target + ROW), result))
