"""Tiered just-in-time compilation of kernels to machine code that Python can call.

Unoptimised code compiles about four times as fast and runs a few times slower. Both tiers perform
the same arithmetic in the same order, so a kernel can be optimised during a run without changing
any draw.
"""

import ctypes
import re
import struct
import sys
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.column import Column
from gibbsmith.native import external_calls
from gibbsmith.native.host.cpu import detect_cpu
from gibbsmith.native.ir_writer import INLINE_PREFIX
from gibbsmith.native.kernel_builder import KERNEL_PARAMETERS, KernelBuilder
from gibbsmith.native.polling import get_kernel_poller

_KERNEL_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)
_KERNEL_TABLE_ENTRY = struct.Struct("PPd")  # of `%kernels`: a function, its `%tables` and its cost
_EXTERNAL_SYMBOL_PATTERN = re.compile(r"(libm|random|scipy)\.\w+")
_llvm_lock = threading.Lock()

# Empirical constants of the decision to optimise. Optimising one line of IR takes about as long as
# it saves on this many executed instructions.
_OPTIMISATION_COST_PER_LINE = 50_000
_MODULE_OVERHEAD_LINES = 300  # the fixed cost of compiling a module, in lines of IR
_LINES_PER_INLINED_CALL = 35
_CALL_OVERHEAD = 20  # instructions per kernel call

_MAX_RETAINED_MODULES = 64  # kept after their models are freed, for reuse by later models


class _CompiledFunction:
    """The machine code of one function body. Bodies hold no data, so similar models share it."""

    def __init__(self, body: str, declarations: dict[str, str]) -> None:
        self.body, self.declarations = body, declarations
        inlined_line_count = _LINES_PER_INLINED_CALL * body.count(INLINE_PREFIX)
        self.line_count = _MODULE_OVERHEAD_LINES + body.count("\n") + inlined_line_count
        self.address, self.is_optimised = 0, False
        self.accumulated_cost = 0.0  # of all recorded calls, across models
        self._engines: list[Any] = []  # all are kept: another thread may be running older code

    def install_code(self, engine: Any, name: str, is_optimised: bool) -> None:
        """Switch to the function `name` of the execution `engine`."""
        self._engines.append(engine)
        address: int = engine.get_function_address(name)
        self.entry_point, self.address, self.is_optimised = (
            _KERNEL_SIGNATURE(address),
            address,
            is_optimised,
        )


_function_cache: WeakValueDictionary[str, _CompiledFunction] = WeakValueDictionary()
_recent_modules: deque[list[_CompiledFunction]] = deque(maxlen=_MAX_RETAINED_MODULES)


class Kernel:
    """A compiled function and the columns that it reads. Create one with `compile_kernels`."""

    def __init__(self, builder: KernelBuilder) -> None:
        self.cost, body = builder.cost, builder.finish_body()
        self._call_cost = self.cost + _CALL_OVERHEAD
        with _llvm_lock:
            self.function = _function_cache.get(body) or _CompiledFunction(
                body, builder.declarations
            )
            _function_cache[self.function.body] = self.function
        self._columns = list(builder.column_slots)
        self._tables = np.array([_encode_table_slot(x) for x in self._columns], np.uint64)
        self._tables_address = self._tables.ctypes.data

    def record_calls(self, call_count: float) -> bool:
        """Record `call_count` upcoming calls, and return whether optimising is now worthwhile."""
        function = self.function
        function.accumulated_cost += call_count * self._call_cost
        return (
            not function.is_optimised
            and function.accumulated_cost > _OPTIMISATION_COST_PER_LINE * function.line_count
        )

    def __call__(
        self,
        memory: FloatArray,
        generator: np.random.Generator | None = None,
        out: FloatArray | None = None,
        kernels: Sequence[Kernel] = (),
    ) -> None:
        """Run the kernel, with the GIL released. No argument is checked.

        A signal handler's or asynchronous exception aborts the kernel and leaves `memory` invalid.

        Parameters
        ----------
        memory
            The chain memory, from `MemoryAllocator.create_vector`; updated in place.
        generator
            Required if the kernel draws random variates.
        out
            The C-contiguous array of shape (row_count, value_count) that `emit_output_copy` fills.
        kernels
            The kernels that `emit_kernel_call` indexes.
        """
        poller, pack_entry = get_kernel_poller(), _KERNEL_TABLE_ENTRY.pack
        self.function.entry_point(
            memory.ctypes.data,
            self._tables_address,
            None if generator is None else generator.bit_generator.ctypes.bit_generator,
            None if out is None else out.ctypes.data,
            b"".join(
                [pack_entry(x.function.address, x._tables_address, x._call_cost) for x in kernels]
            ),
            poller.address,
        )
        if (error := poller.error) is not None:
            poller.error = None
            raise error


def _encode_table_slot(column: Column) -> int:
    """Return the bits of the value of a single-valued `column`, or else its data pointer."""
    if column.size == 1:
        return int.from_bytes(column.values.tobytes(), sys.byteorder)
    return column.values.ctypes.data


def compile_kernels(
    builders: Sequence[KernelBuilder],
    unoptimised: Sequence[KernelBuilder] = (),
    call_count: float = 1000,
) -> list[Kernel]:
    """Return a kernel for each of `builders`, followed by one for each of `unoptimised`.

    Those of `builders` are optimised if `call_count` calls would recover the compile time.
    """
    kernels = [Kernel(builder) for builder in (*builders, *unoptimised)]
    optimise_kernels([x for x in kernels[: len(builders)] if x.record_calls(call_count)])
    with _llvm_lock:
        _compile_functions((x.function for x in kernels if not x.function.address), False)
    return kernels


def optimise_kernels(kernels: Sequence[Kernel]) -> None:
    """Recompile those of `kernels` that are not yet optimised, in one module."""
    with _llvm_lock:
        _compile_functions((x.function for x in kernels if not x.function.is_optimised), True)


def _compile_functions(requested: Iterable[_CompiledFunction], should_optimise: bool) -> None:
    if not (functions := list(dict.fromkeys(requested))):
        return
    declarations = {
        name: declaration
        for function in functions
        for name, declaration in function.declarations.items()
    }
    definitions = [
        f"define void @f{i}({KERNEL_PARAMETERS}) nounwind {{\n{function.body}\n}}"
        for i, function in enumerate(functions)
    ]
    engine = _create_engine("\n".join([*declarations.values(), *definitions]), should_optimise)
    for i, function in enumerate(functions):
        function.install_code(engine, f"f{i}", should_optimise)
    _recent_modules.append(functions)


def _create_engine(module_text: str, should_optimise: bool) -> Any:
    from llvmlite import binding

    name, features = detect_cpu()
    for match in _EXTERNAL_SYMBOL_PATTERN.finditer(
        module_text, 0, module_text.find("define void @f0")
    ):
        binding.add_symbol(match[0], external_calls.resolve_symbol(match[0]))
    target_machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=name, features=features, opt=1 if should_optimise else 0, jit=True
    )
    module = binding.parse_assembly(module_text)
    if should_optimise and INLINE_PREFIX in module_text:
        passes = binding.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.run(
            module, binding.create_pass_builder(target_machine, binding.PipelineTuningOptions())
        )
    engine = binding.create_mcjit_compiler(module, target_machine)
    engine.finalize_object()
    return engine
