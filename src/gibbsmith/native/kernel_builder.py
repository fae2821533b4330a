"""`KernelBuilder`: staged construction of one kernel from loops, branches and stores.

The Python code that calls a builder runs once, at compile time. A kernel's parameters are the chain
memory (see `memory`), the table of its columns, NumPy's bit generator, an output array, the
table of kernels that it may call, and its thread's poll state (see `polling`).
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.column import Column
from gibbsmith.algebra.constant_folding import fold_address, make_constant_folder
from gibbsmith.algebra.expression import (
    ONE,
    ROW,
    ZERO,
    Expr,
    Operand,
    make_column,
    make_symbol,
    to_expr,
)
from gibbsmith.algebra.interval import MAX_FINITE, Interval
from gibbsmith.algebra.rewrite import make_rewriter
from gibbsmith.native import polling, row_loops
from gibbsmith.native.expression_emitter import ExpressionEmitter
from gibbsmith.native.external_calls import BINOMIAL_STATE_TYPE
from gibbsmith.native.host.cpu import get_vector_width
from gibbsmith.native.instruction_cost import estimate_row_cost
from gibbsmith.native.ir_writer import IRWriter
from gibbsmith.native.memory import BYTES_PER_VALUE, MemoryAllocator
from gibbsmith.native.stores import RowRange, Store, store, store_add

KERNEL_PARAMETERS = (
    "ptr noalias %memory, ptr noalias %tables, ptr %rng, ptr %out, ptr %kernels, ptr %poll"
)
_KERNEL_TABLE_WIDTH = 3  # 8-byte fields per entry of `%kernels`: function, `%tables` and cost
_COUNTER_INTERVAL = Interval(0, MAX_FINITE, is_integer=True)
_shared_functions: dict[str, tuple[dict[str, str], float]] = {}
_symbol_counter = itertools.count()

# The cost model of row loops, in instructions unless stated otherwise. All values are empirical.
_SCALAR_COST_DIVISOR = 2  # discounts `estimate_row_cost` for scalar code
_SCALAR_LOOP_OVERHEAD, _VECTOR_LOOP_OVERHEAD = 5, 10
_SCALAR_SCATTER_COST, _DEFERRED_SCATTER_COST = 2, 3
_MEAN_MASKED_LANES = 4  # rows' worth of unused lanes in a loop's last vector
_COST_UPDATE_OVERHEAD = 2
# A loop is vectorised only with this many rows on average, and this cost per scattered store.
_MIN_VECTORISED_ROWS = 2.5
_MIN_COST_PER_SCATTER = 8


class KernelBuilder:
    """Builds one kernel: a compiled function that updates a chain's memory.

    Parameters
    ----------
    memory
        The allocator of the chain memory.
    cost_counter
        The load of a scalar, to which the kernel adds its estimated instruction count as it runs.
    vectorised
        Whether row loops may use SIMD instructions. Scalar code compiles faster, and suits kernels
        that run only a few times.
    """

    def __init__(
        self, memory: MemoryAllocator, cost_counter: Expr | None = None, vectorised: bool = True
    ) -> None:
        self.memory, self._cost_counter = memory, cost_counter
        self.vector_width = get_vector_width() if vectorised else 1
        self.column_slots: dict[Column, int] = {}
        self.declarations: dict[str, str] = {}
        self.cost = 0.0  # expected instructions per call
        self._writer = IRWriter.from_declarations(self.declarations)
        self._writer.emit_instruction(f"%binomial = alloca {BINOMIAL_STATE_TYPE}")
        self._bindings: dict[Expr, tuple[str, str]] = {}
        self._fold_constants = make_constant_folder()
        self._exit_labels: list[str] = []
        self._pending_cost = 0.0
        self._execution_count = 1.0
        self._has_poll_points = True

    def finish_body(self) -> str:
        """Return the LLVM IR of the completed function body."""
        self._emit_cost_update()
        return "\n".join([*self._writer.lines, "ret void"])

    def emit_row_loop(self, rows: RowRange | int, *stores: Store) -> None:
        """Emit a loop that performs `stores` on each of `rows`, a range or a row count.

        On each row, all values are computed before any is stored. No row may read an address that
        another row writes.
        """
        tails = self.memory.tails
        self._emit_rewritten_loop(rows, *(x for y in stores for x in tails.rewrite_store(y)))

    def _emit_rewritten_loop(self, rows: RowRange | int, *stores: Store) -> None:
        rows = RowRange.from_count(rows) if isinstance(rows, int) else rows
        folded_stores = [
            Store(
                fold_address(address, self._fold_constants), self._fold_constants(value), reduction
            )
            for address, value, reduction in stores
        ]
        folded_stores = [x for x in folded_stores if not (x.reduction == "sum" and x.value is ZERO)]
        if not folded_stores or not rows.max_count:
            return
        values = [entry.value for entry in folded_stores]
        if rows.start is ZERO and rows.stop is ONE:
            self._emit_scalar_stores(folded_stores)
            self._add_cost(estimate_row_cost(values, 1) / _SCALAR_COST_DIVISOR)
            return
        if (
            rows.start is ZERO
            and rows.stop.op == "const"
            and self._try_emit_blocked_loop(rows.max_count, folded_stores)
        ):
            return
        scatter_count = sum(map(row_loops.is_scattered, folded_stores))
        scalar_cost = estimate_row_cost(values, 1)
        if (
            self.vector_width == 1
            or rows.mean_count < _MIN_VECTORISED_ROWS
            or scalar_cost < _MIN_COST_PER_SCATTER * scatter_count
        ):
            self._emit_store_loop(rows, folded_stores, 1)
            row_cost = scalar_cost / _SCALAR_COST_DIVISOR + _SCALAR_SCATTER_COST * scatter_count
            self._add_cost(rows.mean_count * row_cost + _SCALAR_LOOP_OVERHEAD)
            return
        vector_stores, scatter_stores = row_loops.defer_scatters(self.memory, rows, folded_stores)
        self._emit_store_loop(rows, vector_stores, self.vector_width)
        if scatter_stores:
            self._emit_store_loop(rows, scatter_stores, 1)
        row_cost = (
            estimate_row_cost(values, self.vector_width) + _DEFERRED_SCATTER_COST * scatter_count
        )
        self._add_cost((rows.mean_count + _MEAN_MASKED_LANES) * row_cost + _VECTOR_LOOP_OVERHEAD)

    def _try_emit_blocked_loop(self, row_count: int, stores: Sequence[Store]) -> bool:
        """Emit a loop over blocks if every address has stride 0 or 1 in each; return success."""
        blocks = row_loops.find_regular_blocks(row_count, stores)
        if blocks is None or self.vector_width == 1:
            return False
        block_length, strides = blocks
        with self.emit_loop(row_count // block_length) as block:
            start = block * block_length
            block_addresses = {
                x: self.emit_lookup(x.column.values[::block_length], block) + stride * (ROW - start)
                for x, stride in strides.items()
            }
            rewrite_addresses = make_rewriter(
                lambda node, _: block_addresses.get(node) if node.is_varying else node
            )
            block_stores = (
                Store(rewrite_addresses(address), rewrite_addresses(value), reduction)
                for address, value, reduction in stores
            )
            self._emit_rewritten_loop(
                RowRange(start, start + block_length, block_length, block_length), *block_stores
            )
        return True

    def emit_stores(self, *stores: Store) -> None:
        """Emit the scalar `stores`, computing all values before storing any."""
        self.emit_row_loop(1, *stores)

    def emit_assignment(self, target: Expr, value: Operand) -> None:
        """Store the scalar `value` at the address of the load `target`."""
        self.emit_stores(store(target, value))

    def bind_value(self, expr: Expr) -> Expr:
        """Evaluate the scalar `expr` here, and return a symbol that later stores do not change."""
        expr = self.memory.tails.rewrite_expression(expr)
        self._add_cost(estimate_row_cost([expr], 1) / _SCALAR_COST_DIVISOR)
        return self._bind_register(
            "double", self._make_emitter().emit_real(self._fold_constants(expr)), expr.interval
        )

    def emit_lookup(self, table: IntArray, index: Expr) -> Expr:
        """Return `table[index]`, for a 1-D `table` of non-negative integers and scalar `index`."""
        if (table_expr := make_column(np.asarray(table))).op == "const":
            return table_expr
        writer, emitter = self._writer, self._make_emitter()
        element = writer.emit_load(
            writer.emit_element_pointer(
                emitter.emit_column_pointer(table_expr.column), emitter.emit_integer(index), "i32"
            ),
            "i32",
        )
        return self._bind_register(
            "i64", writer.emit_value(f"sext i32 {element} to i64"), _COUNTER_INTERVAL
        )

    def emit_segment_range(self, offsets: IntArray, index: Expr) -> RowRange:
        """Return the rows `offsets[index]:offsets[index + 1]`.

        `offsets` has shape (segment_count + 1,) and starts at 0.
        """
        sizes = np.diff(offsets)
        if sizes.size == 1:
            return RowRange.from_count(int(sizes[0]))
        start, stop = self.emit_lookup(offsets, index), self.emit_lookup(offsets, index + 1)
        return RowRange(
            start, stop, int(sizes.max()), float(sizes.sum() / max(1, int((sizes > 0).sum())))
        )

    @contextmanager
    def emit_loop(
        self, stop: Operand, start: Operand = 0, expected_iterations: float | None = None
    ) -> Iterator[Expr]:
        """Emit the enclosed code in a loop over `range(start, stop)`, and yield the counter.

        The bounds are evaluated once, before the loop. `expected_iterations` weights the cost
        estimate; the default is `stop` if that is a literal, and otherwise 1.
        """
        stop, start = to_expr(stop), to_expr(start)
        writer, emitter = self._writer, self._make_emitter()
        start_operand, stop_operand = emitter.emit_integer(start), emitter.emit_integer(stop)
        entry_label, header_label, body_label, latch_label, exit_label = (
            f"b{next(writer.name_counter)}" for _ in range(5)
        )
        counter, next_counter = writer.make_register(), writer.make_register()
        self._emit_cost_update()
        writer.emit_instruction(
            f"br label %{entry_label}\n{entry_label}:\nbr label %{header_label}\n{header_label}:"
        )
        writer.emit_instruction(
            f"{counter} = phi i64 [{start_operand}, %{entry_label}], "
            f"[{next_counter}, %{latch_label}]"
        )
        is_in_range = writer.emit_value(f"icmp slt i64 {counter}, {stop_operand}")
        writer.emit_instruction(f"br i1 {is_in_range}, label %{body_label}, label %{exit_label}")
        writer.emit_instruction(f"{body_label}:")
        self._exit_labels.append(exit_label)
        outer_execution_count, outer_cost = self._execution_count, self.cost
        iteration_count = expected_iterations or (stop.value if stop.op == "const" else 1)
        self._execution_count *= iteration_count
        yield self._bind_register("i64", counter, _COUNTER_INTERVAL)
        self._emit_cost_update()
        if self._has_poll_points and self._execution_count > 0:
            iteration_cost = (self.cost - outer_cost) / self._execution_count
            polling.emit_loop_poll_point(
                writer, iteration_cost + _SCALAR_LOOP_OVERHEAD, iteration_count
            )
        self._execution_count = outer_execution_count
        self._exit_labels.pop()
        writer.emit_instruction(
            f"br label %{latch_label}\n{latch_label}:\n{next_counter} = add i64 {counter}, 1"
        )
        writer.emit_instruction(f"br label %{header_label}\n{exit_label}:")

    def emit_break_if(self, condition: Expr) -> None:
        """Exit the innermost loop if the scalar `condition` holds."""
        self._emit_cost_update()
        continue_label = f"b{next(self._writer.name_counter)}"
        predicate = self._make_emitter().emit_boolean(self._fold_constants(condition))
        self._writer.emit_instruction(
            f"br i1 {predicate}, label %{self._exit_labels[-1]}, label %{continue_label}\n"
            f"{continue_label}:"
        )

    @contextmanager
    def emit_if(self, condition: Expr, probability: float = 1.0) -> Iterator[None]:
        """Run the enclosed code if the scalar `condition` holds; `probability` weights its cost."""
        if condition is ONE:
            yield
            return
        self._emit_cost_update()
        writer = self._writer
        then_label, merge_label = f"b{next(writer.name_counter)}", f"b{next(writer.name_counter)}"
        predicate = self._make_emitter().emit_boolean(self._fold_constants(condition))
        writer.emit_instruction(
            f"br i1 {predicate}, label %{then_label}, label %{merge_label}\n{then_label}:"
        )
        self._execution_count *= probability
        yield
        self._emit_cost_update()
        self._execution_count /= probability
        writer.emit_instruction(f"br label %{merge_label}\n{merge_label}:")

    def emit_kernel_call(self, kernel_index: Expr) -> None:
        """Call the kernel at `kernel_index` in the `kernels` argument of this kernel."""
        writer = self._writer
        entry = writer.emit_element_pointer(
            "%kernels", self._make_emitter().emit_integer(_KERNEL_TABLE_WIDTH * kernel_index)
        )
        function = writer.emit_load(entry, "ptr")
        tables = writer.emit_load(writer.emit_element_pointer(entry, "1"), "ptr")
        writer.emit_instruction(
            f"call void {function}"
            f"(ptr %memory, ptr {tables}, ptr %rng, ptr %out, ptr %kernels, ptr %poll)"
        )
        # This also propagates an abort, before any code reads the memory that the callee left.
        polling.emit_poll_point(writer, writer.emit_load(writer.emit_element_pointer(entry, "2")))

    def emit_shared_call(
        self, name: str, base: Expr, emit_body: Callable[[KernelBuilder, Expr], None]
    ) -> None:
        """Call the model-independent function `name` on the memory that starts at address `base`.

        `emit_body(builder, base)` defines it once per process, so it must neither use columns nor
        allocate memory.
        """
        if name not in _shared_functions:
            body_builder = KernelBuilder(self.memory)
            body_builder._has_poll_points = False
            emit_body(body_builder, body_builder._bind_register("i64", "%base", _COUNTER_INTERVAL))
            header = (
                f"define internal void @{name}(ptr noalias %memory, ptr %rng, i64 %base) nounwind"
            )
            _shared_functions[name] = (
                {
                    **body_builder.declarations,
                    name: f"{header} {{\n{body_builder.finish_body()}\n}}",
                },
                body_builder.cost,
            )
        definitions, cost = _shared_functions[name]
        self.declarations.update(definitions)
        self._add_cost(cost)
        self._writer.emit_call(
            "void",
            name,
            ("ptr", "%memory"),
            ("ptr", "%rng"),
            ("i64", self._make_emitter().emit_integer(base)),
        )

    def emit_output_copy(self, row: Expr, address_ranges: Sequence[tuple[int, int]]) -> None:
        """Copy the (start, stop) `address_ranges`, concatenated, to `row` of the output array."""
        writer, row_length = self._writer, sum(stop - start for start, stop in address_ranges)
        row_pointer = writer.emit_element_pointer(
            "%out", self._make_emitter().emit_integer(row * row_length)
        )
        copied_count = 0
        for start, stop in address_ranges:
            target, source = (
                writer.emit_element_pointer(row_pointer, str(copied_count)),
                writer.emit_element_pointer("%memory", str(start)),
            )
            size = ("i64", str(BYTES_PER_VALUE * (stop - start)))
            arguments = ("ptr", target), ("ptr", source), size, ("i1", "false")
            writer.emit_call("void", "llvm.memcpy.p0.p0.i64", *arguments)
            copied_count += stop - start

    def _bind_register(self, llvm_type: str, register: str, bounds: Interval) -> Expr:
        symbol = make_symbol(f"held{next(_symbol_counter)}", bounds)
        self._bindings[symbol] = llvm_type, register
        return symbol

    def _get_table_slot(self, column: Column) -> int:
        return self.column_slots.setdefault(column, len(self.column_slots))

    def _make_emitter(self) -> ExpressionEmitter:
        return ExpressionEmitter(
            self._writer, self._get_table_slot, self._bindings, self._fold_constants
        )

    def _emit_scalar_stores(self, stores: Sequence[Store]) -> None:
        emitter = self._make_emitter()
        operands = [
            (emitter.emit_pointer(x.address), emitter.emit_real(x.value), x.reduction)
            for x in stores
        ]
        for pointer, value, reduction in operands:
            row_loops.emit_memory_update(self._writer, pointer, value, reduction)

    def _emit_store_loop(self, rows: RowRange, stores: Sequence[Store], width: int) -> None:
        outer = self._make_emitter()

        def make_body_emitter(
            writer: IRWriter, row: str, active_lane_count: str
        ) -> ExpressionEmitter:
            return ExpressionEmitter(
                writer,
                self._get_table_slot,
                self._bindings,
                self._fold_constants,
                outer,
                row,
                active_lane_count,
            )

        row_loops.emit_store_loop(outer, make_body_emitter, rows, stores, width)

    def _add_cost(self, cost: float) -> None:
        self._pending_cost += cost
        self.cost += cost * self._execution_count

    def _emit_cost_update(self) -> None:
        if self._cost_counter and self._pending_cost:
            # The increment is a column, so that the code can be reused with other data.
            self._emit_scalar_stores(
                [
                    store_add(
                        self._cost_counter,
                        make_column(np.float64(self._pending_cost + _COST_UPDATE_OVERHEAD)),
                    )
                ]
            )
        self._pending_cost = 0.0
