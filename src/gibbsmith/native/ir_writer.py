"""A writer of textual LLVM IR for scalar and vector operations."""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence

from gibbsmith.native.host.cpu import has_fused_multiply_add

INLINE_PREFIX = "inlined."  # the prefix of every subroutine's name

# By subroutine name: its definition and the declarations that it needs.
_subroutines: dict[str, dict[str, str]] = {}


def format_hex_double(value: float) -> str:
    """Return the exact LLVM literal for `value`."""
    return "0x" + struct.pack(">d", value).hex()


class IRWriter:
    """Appends LLVM instructions to `lines`.

    An operand is a string (a register or a literal) or, where the signature allows, a number.
    Methods that compute a value return its register.

    Parameters
    ----------
    lines
        The function body so far.
    name_counter
        Numbers the registers and labels; shared by all writers of one function.
    declarations
        The module-level declarations and helper functions, by name; extended as needed.
    width
        The number of SIMD lanes; 1 for scalar code.
    """

    def __init__(
        self,
        lines: list[str],
        name_counter: Iterator[int],
        declarations: dict[str, str],
        width: int = 1,
    ) -> None:
        self.lines, self.name_counter, self.width = lines, name_counter, width
        self.declarations = declarations  # declarations and helper functions, by name
        self.real_type, self.boolean_type, self.bits_type = map(
            self.get_vector_type, ("double", "i1", "i64")
        )
        self.integer_type = "i64" if width == 1 else self.get_vector_type("i32")

    @classmethod
    def from_declarations(cls, declarations: dict[str, str]) -> IRWriter:
        """Return a scalar writer for a new function that shares `declarations`."""
        return cls([], itertools.count(), declarations)

    def get_vector_type(self, scalar_type: str) -> str:
        """Return the type with `width` lanes of `scalar_type`."""
        return scalar_type if self.width == 1 else f"<{self.width} x {scalar_type}>"

    def make_register(self) -> str:
        """Return an unused register name."""
        return f"%v{next(self.name_counter)}"

    def emit_instruction(self, instruction: str) -> None:
        self.lines.append(instruction)

    def emit_value(self, instruction: str) -> str:
        """Append `instruction`, and assign its result to a new register."""
        name = f"%v{next(self.name_counter)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def format_literal(self, scalar_type: str, text: object) -> str:
        """Return the literal `text` of `scalar_type` in every lane."""
        return str(text) if self.width == 1 else f"splat ({scalar_type} {text})"

    def format_number(self, value: float) -> str:
        return self.format_literal("double", format_hex_double(value))

    def _format_operand(self, x: str | float) -> str:
        return x if isinstance(x, str) else self.format_number(x)

    def emit_arithmetic(self, op: str, a: str | float, b: str | float) -> str:
        return self.emit_value(
            f"{op} {self.real_type} {self._format_operand(a)}, {self._format_operand(b)}"
        )

    def emit_comparison(self, predicate: str, a: str | float, b: str | float) -> str:
        return self.emit_arithmetic(f"fcmp {predicate}", a, b)

    def emit_select(self, condition: str, a: str | float, b: str | float) -> str:
        a, b = self._format_operand(a), self._format_operand(b)
        return self.emit_value(
            f"select {self.boolean_type} {condition}, {self.real_type} {a}, {self.real_type} {b}"
        )

    def emit_clip(self, x: str, lower: str | float, upper: str | float) -> str:
        """Limit `x` to [lower, upper], mapping NaN to `lower`."""
        x = self.emit_select(self.emit_comparison("ogt", x, lower), x, lower)
        return self.emit_select(self.emit_comparison("olt", x, upper), x, upper)

    def emit_call(self, result_type: str, name: str, *arguments: tuple[str, str]) -> str:
        """Declare and call the function `name` on `arguments`, each a (type, operand) pair."""
        if name not in self.declarations:
            types = ", ".join(llvm_type for llvm_type, _ in arguments)
            self.declarations[name] = f"declare {result_type} @{name}({types}) nounwind"
        argument_list = ", ".join(f"{llvm_type} {value}" for llvm_type, value in arguments)
        if result_type == "void":
            self.emit_instruction(f"call void @{name}({argument_list})")
            return ""
        return self.emit_value(f"call {result_type} @{name}({argument_list})")

    def emit_subroutine_call(
        self, name: str, emit_body: Callable[..., str], arguments: Sequence[str]
    ) -> str:
        """Call the subroutine `name` on the real-valued `arguments`.

        `emit_body(writer, *parameters)` defines it, once per process and width. Unoptimised code
        keeps the call, which compiles quickly; optimisation inlines it.
        """
        name, real_type = f"{INLINE_PREFIX}{name}{self.width}", self.real_type
        if name not in _subroutines:
            body_writer = IRWriter([], itertools.count(), {}, self.width)
            parameters = [f"%x{i}" for i in range(len(arguments))]
            body_writer.emit_instruction(f"ret {real_type} {emit_body(body_writer, *parameters)}")
            argument_list = ", ".join(f"{real_type} {x}" for x in parameters)
            header = (
                f"define internal {real_type} @{name}({argument_list}) nounwind alwaysinline {{"
            )
            _subroutines[name] = {
                **body_writer.declarations,
                name: "\n".join([header, *body_writer.lines, "}"]),
            }
        self.declarations.update(_subroutines[name])
        return self.emit_call(real_type, name, *((real_type, x) for x in arguments))

    def emit_intrinsic(self, name: str, *arguments: str | float) -> str:
        """Call the LLVM intrinsic `name`, overloaded for doubles of this width, on `arguments`."""
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        typed_arguments = [(self.real_type, self._format_operand(x)) for x in arguments]
        return self.emit_call(self.real_type, f"{name}.{suffix}", *typed_arguments)

    def emit_multiply_add(self, a: str | float, b: str | float, c: str | float) -> str:
        """Emit `a * b + c`, fused if and only if the CPU supports it, at any optimisation level."""
        if has_fused_multiply_add():
            return self.emit_intrinsic("llvm.fma", a, b, c)
        return self.emit_arithmetic("fadd", self.emit_arithmetic("fmul", a, b), c)

    def emit_element_pointer(self, base: str, index: str, element_type: str = "double") -> str:
        """Emit a pointer to element `index` of the array of `element_type` at `base`."""
        if index == "0":
            return base
        return self.emit_value(f"getelementptr {element_type}, ptr {base}, i64 {index}")

    def emit_load(self, pointer: str, element_type: str = "double") -> str:
        return self.emit_value(f"load {self.get_vector_type(element_type)}, ptr {pointer}, align 4")

    def emit_store(self, pointer: str, value: str) -> None:
        self.emit_instruction(f"store {self.real_type} {value}, ptr {pointer}, align 8")
