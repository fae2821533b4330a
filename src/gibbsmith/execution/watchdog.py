"""Cancel running tasks at a deadline or after a signal, on any thread and operating system.

The watchdog raises `Cancelled` asynchronously, as the interpreter raises `KeyboardInterrupt`. This
reaches planning, code generation and user functions without any check in them, and reaches kernels
at their poll points (see `native.polling`). A single call of NumPy or LLVM runs to completion.
"""

import ctypes
import math
import opcode
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from types import FrameType

from gibbsmith.execution.signals import Cancelled

_CHECK_INTERVAL_SECONDS = 0.02
_RETRY_SECONDS = 1.0  # until a task that has caught `Cancelled` is cancelled again

# An exception in these would leak a lock, free memory twice, or leave a module partly imported.
_UNSAFE_MODULE_PREFIXES = ("importlib", "_frozen_importlib", "llvmlite", "threading", "weakref")
_UNSAFE_FUNCTION_NAMES = ("__enter__", "__exit__", "__del__")


class Watchdog:
    """A context manager whose thread cancels the tasks of `run_cancellable_task`.

    Tasks are cancelled `timeout_seconds` from now, or from the `perf_counter` value that
    `get_stop_time` returns, if that is earlier.
    """

    def __init__(
        self, timeout_seconds: float, get_stop_time: Callable[[], float] = lambda: math.inf
    ) -> None:
        self._deadline, self._get_stop_time = perf_counter() + timeout_seconds, get_stop_time
        self._delays: dict[int, float] = {}  # seconds after the deadline, by the task's thread
        self._lock, self._has_exited = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._monitor_tasks, daemon=True)

    def __enter__(self) -> Watchdog:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_exited.set()

    @property
    def overdue_seconds(self) -> float:
        """The time since the deadline; negative before it."""
        return perf_counter() - min(self._deadline, self._get_stop_time())

    def run_cancellable_task[Result](
        self, task: Callable[[], Result], delay_seconds: float = 0.0
    ) -> Result:
        """Return `task()`, or raise `Cancelled` from `delay_seconds` after the deadline.

        `task` must be safe to abort at any point.
        """
        if self.overdue_seconds >= delay_seconds:
            raise Cancelled
        thread_id = threading.get_ident()
        try:
            try:
                self._delays[thread_id] = delay_seconds
                return task()
            finally:
                self._unregister_thread(thread_id)
        except Cancelled:
            self._unregister_thread(thread_id)  # the exception may have aborted the first call
            raise

    def _unregister_thread(self, thread_id: int) -> None:
        with self._lock:
            self._delays.pop(thread_id, None)

    def _monitor_tasks(self) -> None:
        while not self._has_exited.wait(_CHECK_INTERVAL_SECONDS):
            if (overdue_seconds := self.overdue_seconds) < 0:
                continue
            with self._lock:
                for thread_id, delay in self._delays.copy().items():
                    if overdue_seconds >= delay and _is_safe_point(
                        sys._current_frames()[thread_id]
                    ):
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(
                            ctypes.c_ulong(thread_id), ctypes.py_object(Cancelled)
                        )
                        self._delays[thread_id] = overdue_seconds + _RETRY_SECONDS


def _is_safe_point(innermost_frame: FrameType) -> bool:
    """Return whether the task that is suspended in `innermost_frame` can take an exception."""
    # A `with` statement does not release a lock if the exception directly follows its acquisition.
    previous_opcode = innermost_frame.f_code.co_code[innermost_frame.f_lasti - 2]
    if previous_opcode == opcode.opmap["LOAD_SPECIAL"]:
        return False
    frame: FrameType | None = innermost_frame
    while frame is not None and frame.f_code is not Watchdog.run_cancellable_task.__code__:
        module_name = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name in _UNSAFE_FUNCTION_NAMES or module_name.startswith(
            _UNSAFE_MODULE_PREFIXES
        ):
            return False
        frame = frame.f_back
    return True
