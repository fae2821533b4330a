"""Translation of expressions to LLVM instructions, for one row or one SIMD vector of rows."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

from gibbsmith.algebra.column import Column
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.elementary import (
    exp,
    log,
    log1p,
    match_log1p,
)
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import (
    ROW,
    Expr,
    load,
    make_column,
    make_constant,
    make_symbol,
    split_power,
)
from gibbsmith.algebra.primitive import Primitive
from gibbsmith.algebra.rewrite import Rewriter, match_stable_form
from gibbsmith.algebra.routine import Routine
from gibbsmith.native import external_calls, vector_maths
from gibbsmith.native.addressing import enumerate_offsets, split_address
from gibbsmith.native.ir_writer import IRWriter

_COMPARISON_OPS = ("olt", "ole", "oeq")
_LOGICAL_OPS = ("and", "or", "not")
# Multiples of 1/2 up to this magnitude expand to multiplications and a square root (empirical).
_MAX_EXPANDED_EXPONENT = 8


def _reject_column(column: Column) -> int:
    raise ValueError(f"a subroutine cannot contain a data column, but has {column}")


class Subroutine(Primitive):
    """A primitive `name` whose long `formula` is emitted once per module, as a function.

    `formula` must not contain loads, columns or random variates. It is built on unbounded symbols,
    so the intervals of the actual arguments do not simplify it.
    """

    def __init__(self, name: str, formula: Callable[..., Expr]) -> None:
        super().__init__(
            name, lambda *values: evaluate_expr(formula(*map(make_column, values))), formula
        )
        self._formula = formula

    def emit_body(self, writer: IRWriter, *parameters: str) -> str:
        """Emit the formula on the registers `parameters` to `writer`; return the result."""
        bindings = {make_symbol(name): ("double", name) for name in parameters}
        return ExpressionEmitter(writer, _reject_column, bindings, fold_constants).emit_real(
            self._formula(*bindings)
        )


@cache
def _define_routine(routine: Routine) -> dict[str, str]:
    """Return the definition of the scalar function `routine`, and the declarations it needs."""
    body, writer = routine.body, IRWriter.from_declarations({})

    def emit_values(exprs: Sequence[Expr], state: Sequence[str]) -> list[str]:
        bindings = {x: ("double", x.name) for x in body.parameters}
        bindings |= {x: ("double", value) for x, value in zip(body.state, state, strict=False)}
        emitter = ExpressionEmitter(writer, _reject_column, bindings, lambda expr: expr)
        return [*map(emitter.emit_real, exprs)]

    def emit_branch(condition: str, true_label: str, false_label: str) -> None:
        is_true = writer.emit_comparison("une", condition, 0.0)
        writer.emit_instruction(f"br i1 {is_true}, label %{true_label}, label %{false_label}")

    emit_branch("%is_needed", "start", "skip")
    writer.emit_instruction("skip:\nret double %default\nstart:")
    initial_state = emit_values(body.initial_state, ())
    writer.emit_instruction("br label %loop\nloop:")
    phi_index = len(writer.lines)
    next_state = emit_values(body.next_state, [x.name for x in body.state])
    writer.lines[phi_index:phi_index] = [
        f"{x.name} = phi double [{first}, %start], [{following}, %loop]"
        for x, first, following in zip(body.state, initial_state, next_state, strict=True)
    ]
    emit_branch(emit_values([body.condition], next_state)[0], "loop", "done")
    writer.emit_instruction("done:")
    writer.emit_instruction(f"ret double {emit_values([body.result], next_state)[0]}")
    parameters = "".join(f", double {x.name}" for x in body.parameters)
    signature = f"double @{routine.lowering}(double %is_needed, double %default{parameters})"
    # Routines run rarely, so optimising them would not recover the compile time.
    lines = [f"define internal {signature} nounwind noinline optnone {{", *writer.lines, "}"]
    return writer.declarations | {str(routine.lowering): "\n".join(lines)}


class ExpressionEmitter:
    """Emits straight-line code for expressions, with common subexpression elimination.

    The `emit_*` methods return an LLVM operand. Loads are cached too, so an emitter must not be
    reused after a store that could change them.

    Parameters
    ----------
    writer
        Receives the instructions, and determines the vector width.
    get_table_slot
        Maps a column to its index in the kernel's `%tables` argument.
    bindings
        The LLVM type and register of each symbol.
    fold
        Folds the constants in the lowering of a primitive.
    outer
        Inside a row loop, the emitter of the loop's preheader, to which row-invariant expressions
        are hoisted.
    row
        The operand that holds the row index of the first lane.
    active_lane_count
        The operand that holds the number of lanes within the row range.
    """

    def __init__(
        self,
        writer: IRWriter,
        get_table_slot: Callable[[Column], int],
        bindings: dict[Expr, tuple[str, str]],
        fold: Rewriter,
        outer: ExpressionEmitter | None = None,
        row: str = "0",
        active_lane_count: str = "1",
    ) -> None:
        self.writer = writer
        self.outer = outer
        self.row = row
        self._get_table_slot = get_table_slot
        self._bindings = bindings
        self._fold_constants = fold
        self._active_lane_count = active_lane_count
        self._reals: dict[Expr, str] = {}
        self._integers: dict[Expr, str] = {}
        self._booleans: dict[Expr, str] = {}
        self._pointers: dict[Expr, str] = {}
        self._tables: dict[Column, str] = {}

    def emit_real(self, expr: Expr) -> str:
        """Emit `expr` as a double."""
        if (value := self._reals.get(expr)) is None:
            if expr.op == "const":
                value = self.writer.format_number(expr.value)
            elif self.outer and not expr.is_varying:
                value = self.emit_broadcast("double", self.outer.emit_real(expr))
            else:
                value = self._emit_uncached_real(expr)
            self._reals[expr] = value
        return value

    def emit_boolean(self, expr: Expr) -> str:
        """Emit the condition `expr != 0`."""
        if (value := self._booleans.get(expr)) is None:
            writer = self.writer
            lowering = expr.primitive.lowering if expr.op == "call" else None
            if isinstance(lowering, str) and lowering in _COMPARISON_OPS:
                value = writer.emit_comparison(lowering, *map(self.emit_real, expr.args))
            elif lowering == "not":
                operand, true = self.emit_boolean(expr.args[0]), writer.format_literal("i1", "true")
                value = writer.emit_value(f"xor {writer.boolean_type} {operand}, {true}")
            elif lowering in _LOGICAL_OPS:
                a, b = map(self.emit_boolean, expr.args)
                value = writer.emit_value(f"{lowering} {writer.boolean_type} {a}, {b}")
            else:
                value = writer.emit_comparison("une", self.emit_real(expr), 0.0)
            self._booleans[expr] = value
        return value

    def emit_integer(self, expr: Expr) -> str:
        """Emit `expr` as an integer: i64 in scalar code, and i32 lanes in vector code."""
        if (value := self._integers.get(expr)) is None:
            if expr.op == "const":
                value = self.writer.format_literal("i32", int(expr.value))
            elif self.outer and not expr.is_varying:
                value = self.emit_integer_broadcast(self.outer.emit_integer(expr))
            else:
                value = self._emit_uncached_integer(expr)
            self._integers[expr] = value
        return value

    def emit_broadcast(self, llvm_type: str, scalar: str, writer: IRWriter | None = None) -> str:
        """Broadcast `scalar` of `llvm_type` to all lanes, in `writer` or else the preheader."""
        assert self.outer is not None
        if self.writer.width == 1:
            return scalar
        writer = writer or self.outer.writer
        vector_type = self.writer.get_vector_type(llvm_type)
        first = writer.emit_value(
            f"insertelement {vector_type} poison, {llvm_type} {scalar}, i64 0"
        )
        zeros = f"{self.writer.get_vector_type('i32')} zeroinitializer"
        return writer.emit_value(
            f"shufflevector {vector_type} {first}, {vector_type} poison, {zeros}"
        )

    def emit_integer_broadcast(self, scalar: str, writer: IRWriter | None = None) -> str:
        """Broadcast the i64 `scalar` to all lanes, in `writer` or else the preheader."""
        assert self.outer is not None
        if self.writer.width == 1:
            return scalar
        truncated = (writer or self.outer.writer).emit_value(f"trunc i64 {scalar} to i32")
        return self.emit_broadcast("i32", truncated, writer)

    def format_lane_indices(self) -> str:
        """Return the vector literal <0, 1, ..., width - 1>."""
        return "<" + ", ".join(f"i32 {lane}" for lane in range(self.writer.width)) + ">"

    def emit_column_pointer(self, column: Column) -> str:
        """Emit a pointer to the values of `column`. A single value is stored in its table slot."""
        if self.outer:
            return self.outer.emit_column_pointer(column)
        if column not in self._tables:
            slot = self.writer.emit_element_pointer(
                "%tables", str(self._get_table_slot(column)), "ptr"
            )
            self._tables[column] = slot if column.size == 1 else self.writer.emit_load(slot, "ptr")
        return self._tables[column]

    def emit_pointer(self, address: Expr) -> str:
        """Emit a pointer to the scalar, or the contiguous vector, at `address`."""
        if (pointer := self._pointers.get(address)) is None:
            if self.outer:
                base_address, offset = split_address(address)
                index = self.row if offset is ROW else self.emit_integer(offset)
                pointer = self.writer.emit_element_pointer(
                    self.outer.emit_pointer(base_address), index
                )
            else:
                pointer = self.writer.emit_element_pointer("%memory", self.emit_integer(address))
            self._pointers[address] = pointer
        return pointer

    def _emit_column_load(self, column: Column) -> str:
        element_type = "i32" if column.is_integer else "double"
        return self.writer.emit_load(
            self.writer.emit_element_pointer(
                self.emit_column_pointer(column), self.row, element_type
            ),
            element_type,
        )

    def _emit_uncached_integer(self, expr: Expr) -> str:
        writer = self.writer
        if expr is ROW:
            if writer.width == 1:
                return self.row
            first_row = self.emit_integer_broadcast(self.row, writer)
            return writer.emit_value(
                f"add {writer.integer_type} {first_row}, {self.format_lane_indices()}"
            )
        if expr.op == "column" and expr.column.is_integer:
            value = self._emit_column_load(expr.column)
            return value if writer.width > 1 else writer.emit_value(f"sext i32 {value} to i64")
        if expr.op == "symbol" and self._bindings[expr][0] == "i64":
            return self._bindings[expr][1]
        if expr.op in ("add", "mul") and all(x.interval.is_integer for x in expr.args):
            return reduce(
                lambda a, b: writer.emit_value(f"{expr.op} {writer.integer_type} {a}, {b}"),
                map(self.emit_integer, expr.args),
            )
        return writer.emit_value(
            f"fptosi {writer.real_type} {self.emit_real(expr)} to {writer.integer_type}"
        )

    def _emit_uncached_real(self, expr: Expr) -> str:
        writer = self.writer
        match expr.op:
            case "column" if not expr.column.is_integer:
                return self._emit_column_load(expr.column)
            case "symbol" if self._bindings[expr][0] == "double":
                return self._bindings[expr][1]
            case "column" | "symbol" | "row":
                return writer.emit_value(
                    f"sitofp {writer.integer_type} {self.emit_integer(expr)} to {writer.real_type}"
                )
            case "load":
                return self._emit_load(expr.args[0])
            case _ if stable_form := match_stable_form(expr):
                return self.emit_real(self._fold_constants(stable_form))
            case "add":
                return self._emit_pairwise_reduction("fadd", self._group_invariant_args(expr))
            case "mul":
                return self._emit_product(expr)
            case "pow":
                return self._emit_power(expr.args[0], expr.exponent)
            case "random":
                return self._emit_external_call(f"random.{expr.name}", expr.args)
        return self._emit_primitive_call(expr)

    def _emit_load(self, address: Expr) -> str:
        writer = self.writer
        base_address, offset = split_address(address)
        if writer.width == 1 or offset is ROW:
            return writer.emit_load(self.emit_pointer(address))
        assert self.outer is not None
        if candidates := enumerate_offsets(offset):
            value = self.emit_real(load(base_address + candidates[0]))
            for candidate in candidates[1:]:
                candidate_value = self.emit_real(load(base_address + candidate))
                value = writer.emit_select(
                    self.emit_offset_test(offset, candidate), candidate_value, value
                )
            return value
        base, pointer_type = self.outer.emit_pointer(base_address), writer.get_vector_type("ptr")
        addresses = writer.emit_value(
            f"getelementptr double, ptr {base}, {writer.integer_type} {self.emit_integer(offset)}"
        )
        return writer.emit_call(
            writer.real_type,
            f"llvm.masked.gather.v{writer.width}f64.v{writer.width}p0",
            *((pointer_type, addresses), ("i32", "8")),
            *(
                (writer.boolean_type, writer.format_literal("i1", "true")),
                (writer.real_type, "poison"),
            ),
        )

    def emit_offset_test(self, offset: Expr, candidate: int) -> str:
        """Emit the condition `offset == candidate`."""
        writer = self.writer
        actual, expected = self.emit_integer(offset), writer.format_literal("i32", candidate)
        return writer.emit_value(f"icmp eq {writer.integer_type} {actual}, {expected}")

    def _group_invariant_args(self, expr: Expr) -> Sequence[Expr]:
        """Return the operands of `expr`, with the row-invariant ones merged for hoisting."""
        invariant_args = tuple(x for x in expr.args if not x.is_varying)
        if not self.outer or len(invariant_args) < 2:
            return expr.args
        return [Expr(expr.op, invariant_args), *(x for x in expr.args if x.is_varying)]

    def _emit_pairwise_reduction(self, op: str, operands: Sequence[Expr]) -> str:
        values = [self.emit_real(x) for x in operands]
        while len(values) > 1:  # a balanced tree shortens the dependency chain
            pairs = zip(values[::2], values[1::2], strict=False)
            unpaired = values[len(values) & ~1 :]
            values = [self.writer.emit_arithmetic(op, a, b) for a, b in pairs] + unpaired
        return values[0]

    def _emit_product(self, expr: Expr) -> str:
        writer, factors = self.writer, self._group_invariant_args(expr)
        numerator, denominator = [], []
        for factor in factors:
            base, exponent = split_power(factor)
            is_hoisted = self.outer and not factor.is_varying and not base.interval.is_integer
            if exponent == -1 and not is_hoisted:
                denominator.append(base)
            else:
                numerator.append(factor)
        value = (
            self._emit_pairwise_reduction("fmul", numerator)
            if numerator
            else writer.format_number(1)
        )
        for divisor in denominator:
            value = writer.emit_arithmetic("fdiv", value, self.emit_real(divisor))
        for factor in numerator:  # zero times a non-finite value is zero
            others_finite = all(x.interval.is_finite for x in factors if x is not factor)
            if not (others_finite or factor.interval.excludes_zero):
                value = writer.emit_select(
                    writer.emit_comparison("oeq", self.emit_real(factor), 0.0), 0.0, value
                )
        return value

    def _emit_power(self, base: Expr, exponent: float) -> str:
        writer = self.writer
        if not ((2 * exponent).is_integer() and abs(exponent) <= _MAX_EXPANDED_EXPONENT):
            if base.interval.lower < 0 or writer.width == 1:
                return self._emit_external_call("libm.pow", (base, make_constant(exponent)))
            return self.emit_real(exp(exponent * log(base)))
        if exponent < 0:
            return writer.emit_arithmetic("fdiv", 1.0, self._emit_cached_power(base, -exponent))
        if exponent == 0.5:
            return writer.emit_intrinsic("llvm.sqrt", self.emit_real(base))
        half = max(exponent // 2, 1)
        return writer.emit_arithmetic(
            "fmul",
            self._emit_cached_power(base, half),
            self._emit_cached_power(base, exponent - half),
        )

    def _emit_cached_power(self, base: Expr, exponent: float) -> str:
        return self.emit_real(base if exponent == 1 else Expr("pow", (base,), exponent))

    def _emit_external_call(self, name: str, args: Sequence[Expr]) -> str:
        return external_calls.emit_external_call(
            self.writer, name, [self.emit_real(x) for x in args], self._active_lane_count
        )

    def _emit_primitive_call(self, expr: Expr) -> str:
        writer, primitive, args = self.writer, expr.primitive, expr.args
        lowering = primitive.lowering
        if isinstance(primitive, Subroutine):
            return writer.emit_subroutine_call(
                primitive.name, primitive.emit_body, [*map(self.emit_real, args)]
            )
        if isinstance(primitive, Routine):
            writer.declarations.update(_define_routine(primitive))
        if increment := match_log1p(expr):
            return self.emit_real(Expr("call", (increment,), log1p))
        if callable(lowering):
            return self.emit_real(self._fold_constants(lowering(*args)))
        if lowering in _COMPARISON_OPS or lowering in _LOGICAL_OPS:
            return writer.emit_select(self.emit_boolean(expr), 1.0, 0.0)
        if lowering.startswith("llvm."):
            return writer.emit_intrinsic(lowering, *map(self.emit_real, args))
        match lowering:
            case "identity":
                return self.emit_real(args[0])
            case "select":
                return writer.emit_select(
                    self.emit_boolean(args[0]), self.emit_real(args[1]), self.emit_real(args[2])
                )
            case "multiply_add":
                return writer.emit_multiply_add(*map(self.emit_real, args))
            case "clamp":
                return writer.emit_clip(*map(self.emit_real, args))
            case "exp" | "log" | "log1p_unit":
                if writer.width == 1:
                    return self._emit_external_call(f"libm.{primitive.name}", args)
                return writer.emit_subroutine_call(
                    lowering, getattr(vector_maths, lowering), [self.emit_real(args[0])]
                )
        return self._emit_external_call(lowering, args)
