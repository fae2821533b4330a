"""Calls from generated code into libm, NumPy's samplers and SciPy's special functions."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache

from gibbsmith.native.ir_writer import IRWriter

# Stack space, large enough for NumPy's `binomial_t`, in which it caches a draw's set-up.
BINOMIAL_STATE_TYPE = "[24 x i64]"
_MAX_FUSED_VARIANTS = 4  # type specialisations of one function in `cython_special`
# Samplers with a variant that fills an array in one call.
_SAMPLERS_WITH_FILL = (
    "random.standard_uniform",
    "random.standard_normal",
    "random.standard_exponential",
)


@cache
def resolve_symbol(name: str) -> int:
    """Return the address of the function `name`, such as "libm.sin" or "random.poisson"."""
    library, _, function = name.partition(".")
    if library == "scipy":
        return _resolve_scipy_symbol(function)
    if library == "random":
        from numpy.random import _generator

        function_pointer = getattr(ctypes.CDLL(_generator.__file__), f"random_{function}")
    else:
        function_pointer = getattr(
            ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), function
        )
    return ctypes.cast(function_pointer, ctypes.c_void_p).value or 0


def _resolve_scipy_symbol(function: str) -> int:
    from scipy.special import cython_special

    get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # Cython exports one specialisation per fused type. Select the one on doubles.
    for name in (
        function,
        *(f"__pyx_fuse_{variant}{function}" for variant in range(_MAX_FUSED_VARIANTS)),
    ):
        if (capsule := cython_special.__pyx_capi__.get(name)) is not None:
            signature = get_capsule_name(capsule)
            if not any(type_name in signature for type_name in (b"float", b"complex", b"long")):
                return int(get_capsule_pointer(capsule, signature))
    raise LookupError(f"scipy.special.cython_special does not export {function}")


def emit_external_call(
    writer: IRWriter, name: str, arguments: Sequence[str], active_lane_count: str
) -> str:
    """Call the scalar function `name` on the first `active_lane_count` lanes of `arguments`."""
    if writer.width == 1:
        return _emit_scalar_call(writer, name, arguments)
    wrapper_name = f"each{writer.width}_{name.replace('.', '_')}"
    if wrapper_name not in writer.declarations:
        writer.declarations[wrapper_name] = _define_lane_loop(
            writer, wrapper_name, name, len(arguments)
        )
    typed_arguments = [(writer.real_type, x) for x in arguments]
    return writer.emit_call(
        writer.real_type,
        wrapper_name,
        ("ptr", "%rng"),
        ("i64", active_lane_count),
        *typed_arguments,
    )


def _emit_scalar_call(writer: IRWriter, name: str, arguments: Sequence[str]) -> str:
    typed_arguments = [("double", x) for x in arguments]
    if name.startswith("scipy."):
        typed_arguments.append(("i32", "0"))  # Cython's skip_dispatch argument
    if name.startswith("random."):
        typed_arguments.insert(0, ("ptr", "%rng"))
    if name == "random.binomial":
        typed_arguments[2] = ("i64", writer.emit_value(f"fptosi double {arguments[1]} to i64"))
        # Zeros mark the cached set-up as invalid.
        writer.emit_instruction(f"store {BINOMIAL_STATE_TYPE} zeroinitializer, ptr %binomial")
        typed_arguments.append(("ptr", "%binomial"))
    if name in ("random.binomial", "random.poisson"):
        return writer.emit_value(
            f"sitofp i64 {writer.emit_call('i64', name, *typed_arguments)} to double"
        )
    return writer.emit_call("double", name, *typed_arguments)


def _define_lane_loop(vector_writer: IRWriter, wrapper_name: str, name: str, arity: int) -> str:
    """Return the definition of `wrapper_name`, which calls `name` on each active lane."""
    writer, real_type = (
        IRWriter.from_declarations(vector_writer.declarations),
        vector_writer.real_type,
    )
    writer.emit_instruction(
        f"entry:\n%binomial = alloca {BINOMIAL_STATE_TYPE}\n%result = alloca {real_type}"
    )
    writer.emit_instruction(f"store {real_type} zeroinitializer, ptr %result")
    for i in range(arity):
        writer.emit_instruction(
            f"%argument{i} = alloca {real_type}\nstore {real_type} %x{i}, ptr %argument{i}"
        )
    if name in _SAMPLERS_WITH_FILL:
        writer.emit_call(
            "void", f"{name}_fill", ("ptr", "%rng"), ("i64", "%active"), ("ptr", "%result")
        )
    else:
        writer.emit_instruction("br label %lane\nlane:\n%i = phi i64 [0, %entry], [%next, %lane]")
        arguments = [
            writer.emit_load(writer.emit_element_pointer(f"%argument{i}", "%i"))
            for i in range(arity)
        ]
        writer.emit_store(
            writer.emit_element_pointer("%result", "%i"), _emit_scalar_call(writer, name, arguments)
        )
        writer.emit_instruction("%next = add i64 %i, 1\n%more = icmp slt i64 %next, %active")
        writer.emit_instruction("br i1 %more, label %lane, label %done\ndone:")
    writer.emit_instruction(f"%all = load {real_type}, ptr %result\nret {real_type} %all")
    parameters = "".join(f", {real_type} %x{i}" for i in range(arity))
    signature = f"{real_type} @{wrapper_name}(ptr %rng, i64 %active{parameters})"
    header = f"define internal {signature} nounwind {{"
    return "\n".join([header, *writer.lines, "}"])
