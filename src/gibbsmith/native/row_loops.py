"""Code generation for row loops: vectorisation, masking, reductions and scatters."""

from collections.abc import Callable, Sequence

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ROW, ZERO, Expr, load, make_column
from gibbsmith.algebra.interval import MAX_FINITE, Interval
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.native.addressing import enumerate_offsets, split_address
from gibbsmith.native.expression_emitter import ExpressionEmitter
from gibbsmith.native.ir_writer import IRWriter
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import REDUCTION_IDENTITY, Reduction, RowRange, Store

# Empirical limits, in rows, on splitting a row loop into regular blocks.
_MIN_BLOCK_LENGTH, _MAX_BLOCK_LENGTH = 24, 20_000
_MIN_BLOCKED_ROWS = 4 * _MIN_BLOCK_LENGTH
# Scatters are reordered if this fraction of rows repeat the preceding address, within windows of
# this many rows so that the reads stay in cache (empirical).
_MIN_REPEAT_FRACTION = 0.5
_INTERLEAVE_WINDOW = 4096
_ADDRESS_INTERVAL = Interval(0, MAX_FINITE, is_integer=True)


def emit_reduction_step(writer: IRWriter, reduction: Reduction, a: str, b: str) -> str:
    """Combine the operands `a` and `b` by `reduction`."""
    if reduction in ("sum", "prod"):
        return writer.emit_arithmetic("fadd" if reduction == "sum" else "fmul", a, b)
    return writer.emit_intrinsic("llvm.minimum" if reduction == "min" else "llvm.maximum", a, b)


def emit_memory_update(
    writer: IRWriter, pointer: str, value: str, reduction: Reduction | None
) -> None:
    """Store `value` at `pointer`, combined with the current value if `reduction` is given."""
    writer.emit_store(
        pointer,
        emit_reduction_step(writer, reduction, writer.emit_load(pointer), value)
        if reduction
        else value,
    )


def is_scattered(store: Store) -> bool:
    """Return whether `store` is a scatter, which needs scalar code."""
    offset = split_address(store.address)[1]
    return not (offset is ROW or (store.reduction and enumerate_offsets(offset)))


def find_regular_blocks(
    row_count: int, stores: Sequence[Store]
) -> tuple[int, dict[Expr, int]] | None:
    """Detect an inner loop that was flattened into the `row_count` rows of `stores`.

    Return its length and the stride (0 or 1) of each integer column within it, or None.
    """
    if row_count < _MIN_BLOCKED_ROWS:
        return None
    nodes = list_nodes(x for store in stores for x in store[:2])
    columns = [x for x in nodes if x.op == "column" and x.is_varying and x.column.is_integer]
    block_length, strides = row_count, {}
    for x in columns:
        differences = np.diff(x.column.values[:_MAX_BLOCK_LENGTH])
        if (stride := int(differences[0])) not in (0, 1):
            return None
        strides[x] = stride
        block_length = min(
            block_length,
            int(np.argmax(differences != stride)) + 1
            if (differences != stride).any()
            else row_count,
        )
    if not _MIN_BLOCK_LENGTH <= block_length < row_count or row_count % block_length:
        return None
    is_regular = all(
        (np.diff(x.column.values.reshape(-1, block_length)) == strides[x]).all() for x in columns
    )
    return (block_length, strides) if is_regular else None


def defer_scatters(
    memory: MemoryAllocator, rows: RowRange, stores: Sequence[Store]
) -> tuple[list[Store], list[Store]]:
    """Split `stores` on `rows` into the stores of a vector loop and of a scalar loop.

    The first writes scattered values and their offsets to scratch arrays in `memory`, and the
    second scatters them.
    """
    scratch_addresses: dict[Expr, Expr] = {}

    def get_scratch_address(value: Expr) -> Expr:
        if value not in scratch_addresses:
            scratch_addresses[value] = (
                memory.get_scratch_array(len(scratch_addresses), rows.max_count) + ROW - rows.start
            )
        return scratch_addresses[value]

    vector_stores, scatter_stores = [], []
    for store in stores:
        if not is_scattered(store):
            vector_stores.append(store)
            continue
        base_address, offset = split_address(store.address)
        source = get_scratch_address(store.value)
        if not offset.is_constant:
            offset = load(get_scratch_address(offset), _ADDRESS_INTERVAL)
        elif store.reduction and offset.op == "column" and rows.start is ZERO:
            order = _interleave_rows(offset.column.values)
            if order is not None and rows.stop.op == "const":
                offset, source = (
                    make_column(offset.column.values[order]),
                    source - ROW + make_column(order),
                )
        scatter_stores.append(Store(base_address + offset, load(source), store.reduction))
    return vector_stores + [
        Store(address, value) for value, address in scratch_addresses.items()
    ], scatter_stores


def _interleave_rows(targets: IntArray) -> IntArray | None:
    """Return a row order that separates equal `targets`, or None if few are adjacent.

    Consecutive updates of one address form a serial dependency chain.
    """
    is_repeat = targets[1:] == targets[:-1]
    if is_repeat.mean() < _MIN_REPEAT_FRACTION:
        return None
    indices = np.arange(targets.size)
    run_start = np.maximum.accumulate(np.where(np.append(False, is_repeat), 0, indices))
    return np.lexsort((indices - run_start, indices // _INTERLEAVE_WINDOW))


def emit_store_loop(
    outer: ExpressionEmitter,
    make_body_emitter: Callable[[IRWriter, str, str], ExpressionEmitter],
    rows: RowRange,
    stores: Sequence[Store],
    width: int,
) -> None:
    """Emit a loop that performs `stores` on `rows`, `width` rows per iteration.

    `outer` emits the code around the loop, and `make_body_emitter(writer, row, active_lane_count)`
    returns the emitter of its body. On each row, all values are computed before any is stored.
    """
    outer_writer = outer.writer
    writer = IRWriter([], outer_writer.name_counter, outer_writer.declarations, width)
    entry_label, body_label, exit_label = (f"b{next(outer_writer.name_counter)}" for _ in range(3))
    start, stop, row = (
        outer.emit_integer(rows.start),
        outer.emit_integer(rows.stop),
        writer.make_register(),
    )
    has_static_range = rows.start is ZERO and rows.stop.op == "const"  # and therefore non-empty
    mask = None
    if width == 1 or (has_static_range and not rows.max_count % width):
        inner = make_body_emitter(writer, row, str(width))
    else:
        remaining_count = writer.emit_value(f"sub i64 {stop}, {row}")
        is_last = writer.emit_value(f"icmp slt i64 {remaining_count}, {width}")
        inner = make_body_emitter(
            writer,
            row,
            writer.emit_value(f"select i1 {is_last}, i64 {remaining_count}, i64 {width}"),
        )
        lanes = inner.format_lane_indices()
        lane_limit = inner.emit_integer_broadcast(remaining_count, writer)
        mask = writer.emit_value(f"icmp slt {writer.integer_type} {lanes}, {lane_limit}")

    store_values = [(store, inner.emit_real(store.value)) for store in stores]
    # Reductions into a few addresses accumulate in registers; all other stores go to memory.
    memory_updates, phis, accumulators = [], [], []
    for store, value in store_values:
        base_address, offset = split_address(store.address)
        reduction = store.reduction
        if reduction and mask:
            value = writer.emit_select(mask, value, REDUCTION_IDENTITY[reduction])
        candidates = enumerate_offsets(offset) if reduction and offset is not ROW else None
        if reduction is None or not candidates or (width == 1 and len(candidates) > 1):
            memory_updates.append((inner.emit_pointer(store.address), value, reduction))
            continue
        for candidate in candidates:
            contribution = value
            if len(candidates) > 1:
                contribution = writer.emit_select(
                    inner.emit_offset_test(offset, candidate), value, REDUCTION_IDENTITY[reduction]
                )
            accumulator, identity = (
                writer.make_register(),
                writer.format_number(REDUCTION_IDENTITY[reduction]),
            )
            next_accumulator = emit_reduction_step(writer, reduction, accumulator, contribution)
            edges = f"[{identity}, %{entry_label}], [{next_accumulator}, %{body_label}]"
            incoming = f"phi {writer.real_type} {edges}"
            phis.append(f"{accumulator} = {incoming}")
            accumulators.append(
                (
                    outer.emit_pointer(base_address + candidate),
                    next_accumulator,
                    incoming,
                    reduction,
                )
            )
    for pointer, value, reduction in memory_updates:
        if mask and not reduction:
            value = writer.emit_select(mask, value, writer.emit_load(pointer))
        emit_memory_update(writer, pointer, value, reduction)
    next_row = writer.emit_value(f"add i64 {row}, {width}")
    has_more_rows = writer.emit_value(f"icmp slt i64 {next_row}, {stop}")
    writer.emit_instruction(f"br i1 {has_more_rows}, label %{body_label}, label %{exit_label}")

    outer_writer.emit_instruction(f"br label %{entry_label}\n{entry_label}:")
    if has_static_range:
        outer_writer.emit_instruction(f"br label %{body_label}")
    else:
        has_rows = outer_writer.emit_value(f"icmp slt i64 {start}, {stop}")
        outer_writer.emit_instruction(f"br i1 {has_rows}, label %{body_label}, label %{exit_label}")
    outer_writer.emit_instruction(
        f"{body_label}:\n{row} = phi i64 [{start}, %{entry_label}], [{next_row}, %{body_label}]"
    )
    outer_writer.lines += [*phis, *writer.lines, f"{exit_label}:"]
    final_values = [
        next_accumulator if has_static_range else outer_writer.emit_value(incoming)
        for _, next_accumulator, incoming, _ in accumulators
    ]
    for (pointer, _, _, reduction), final_value in zip(accumulators, final_values, strict=True):
        emit_memory_update(
            outer_writer,
            pointer,
            _emit_horizontal_reduction(outer_writer, final_value, width, reduction),
            reduction,
        )


def _emit_horizontal_reduction(
    outer_writer: IRWriter, vector: str, width: int, reduction: Reduction
) -> str:
    """Reduce the lanes of `vector` by halves, in an order independent of the optimisation level."""
    while width > 1:
        vector_type, width = f"<{width} x double>", width // 2
        halves = []
        for first in (0, width):
            lanes = ", ".join(f"i32 {first + lane}" for lane in range(width))
            shuffle_mask = f"<{width} x i32> <{lanes}>"
            shuffle = f"shufflevector {vector_type} {vector}, {vector_type} poison, {shuffle_mask}"
            halves.append(
                outer_writer.emit_value(
                    shuffle if width > 1 else f"extractelement {vector_type} {vector}, {lanes}"
                )
            )
        vector = emit_reduction_step(
            IRWriter(
                outer_writer.lines, outer_writer.name_counter, outer_writer.declarations, width
            ),
            reduction,
            *halves,
        )
    return vector
