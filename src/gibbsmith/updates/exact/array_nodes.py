"""Code generation for exact draws of array-valued nodes: simplexes and precision matrices."""

from collections.abc import Callable

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.primitive import equal
from gibbsmith.conditionals.element_block import ElementBlock, find_block_nodes
from gibbsmith.functions.lazy_array import LazyArray
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import Store, store_add


def build_node_array(
    scope: TemporaryScope, block: ElementBlock, build_value: Callable[[IntArray], Expr]
) -> LazyArray:
    """Return an array in `scope` with one row per node of `block`, each of that node's shape.

    `build_value` maps n element addresses to an expression with n rows.
    """
    plate, nodes = block.plate, find_block_nodes(block)
    shape = [extents[nodes] for extents in plate.distribution.infer_shape(*plate.arguments)]

    def build_elements(rows: IntArray, positions: IntArray) -> Expr:
        return build_value(plate.target_array.get_addresses(nodes[rows], positions))

    return LazyArray(scope, nodes.size, shape, [nodes], build_elements)


def emit_array_draw(
    builder: KernelBuilder, scope: TemporaryScope, block: ElementBlock, draw: LazyArray
) -> None:
    """Emit code that stores `draw` in the nodes of `block`, unless rounding made any of it NaN."""
    addresses, value = block.plate.select_elements(find_block_nodes(block), draw)
    draw_addresses = scope.reserve_nodes(addresses.size)
    scope.define_nodes(draw_addresses, value)
    emit_components(builder, scope.find_required_components(draw_addresses))
    drawn_value = load(make_column(draw_addresses))
    checksum = builder.memory.allocate_scalar()
    builder.emit_assignment(checksum, 0)
    builder.emit_row_loop(addresses.size, store_add(checksum, drawn_value))
    with builder.emit_if(equal(checksum, checksum)):
        builder.emit_row_loop(addresses.size, Store(make_column(addresses), drawn_value))
