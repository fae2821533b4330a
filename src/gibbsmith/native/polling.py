"""Poll points, at which a running kernel lets the interpreter raise pending exceptions.

Python runs signal handlers and raises asynchronous exceptions only between bytecodes, so a long
kernel call would ignore Ctrl-C and timeouts. Expensive loops therefore subtract their estimated
cost from a budget, and call back into Python when it is exhausted. If an exception is raised during
the callback, the kernel returns at once and its caller re-raises the exception. The chain memory is
then in the middle of an update, and must be discarded.
"""

import ctypes
import math
import threading
from collections.abc import Generator

from gibbsmith.native.ir_writer import IRWriter, format_hex_double

# Costs are estimated instruction counts, and all thresholds are empirical.
POLL_INTERVAL_COST = 2.0**26  # between callbacks: 10 to 50 ms
_MIN_POLLED_ITERATION_COST = 2048  # a poll point costs about five instructions
_MIN_POLLED_LOOP_COST = 4 * POLL_INTERVAL_COST  # a longer loop is polled even if its body is cheap
_ABORT_BUDGET = -1.0

_CALLBACK_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double)


class _PollState(ctypes.Structure):
    """The target of a kernel's `%poll` argument. `callback` returns the next `budget`."""

    _fields_ = (("budget", ctypes.c_double), ("callback", _CALLBACK_SIGNATURE))


def emit_poll_point(writer: IRWriter, cost: str) -> None:
    """Subtract the operand `cost` from the budget, and return from the kernel if it is aborted."""
    callback_label, abort_label, continue_label = (
        f"b{next(writer.name_counter)}" for _ in range(3)
    )

    def emit_budget_test(budget: str, exhausted_label: str) -> None:
        writer.emit_store("%poll", budget)
        is_exhausted = writer.emit_comparison("olt", budget, 0.0)
        writer.emit_instruction(
            f"br i1 {is_exhausted}, label %{exhausted_label}, label %{continue_label}\n"
            f"{exhausted_label}:"
        )

    emit_budget_test(
        writer.emit_arithmetic("fsub", writer.emit_load("%poll"), cost), callback_label
    )
    callback = writer.emit_load(writer.emit_element_pointer("%poll", "1"), "ptr")
    emit_budget_test(writer.emit_value(f"call double {callback}() cold"), abort_label)
    writer.emit_instruction(f"ret void\n{continue_label}:")


def emit_loop_poll_point(writer: IRWriter, iteration_cost: float, iteration_count: float) -> None:
    """End a loop body with a poll point, unless the enclosing loop's is frequent enough."""
    if (
        iteration_cost >= _MIN_POLLED_ITERATION_COST
        or iteration_cost * iteration_count >= _MIN_POLLED_LOOP_COST
    ):
        # Rounding to a power of 4 lets models with similar data share their machine code.
        emit_poll_point(writer, format_hex_double(4.0 ** round(math.log(iteration_cost, 4))))


class KernelPoller:
    """The poll state of one thread. `error` is the exception that aborted its kernel, if any."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        budgets = self._generate_budgets()
        self._state = _PollState(next(budgets), _CALLBACK_SIGNATURE(budgets.__next__))
        self.address = ctypes.addressof(self._state)

    def _generate_budgets(self) -> Generator[float]:
        # A function would raise a pending exception on entry, before its `try`, and ctypes would
        # discard it. A generator resumes inside the `try`.
        while True:
            try:
                while True:
                    yield POLL_INTERVAL_COST if self.error is None else _ABORT_BUDGET
            except GeneratorExit:
                return
            except BaseException as error:
                self.error = error


_thread_state = threading.local()


def get_kernel_poller() -> KernelPoller:
    """Return the calling thread's poller, without the error of an earlier kernel call."""
    if not hasattr(_thread_state, "poller"):
        _thread_state.poller = KernelPoller()
    poller: KernelPoller = _thread_state.poller
    poller.error = None
    return poller
