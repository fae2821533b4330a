"""Convert SIGINT (Ctrl-C) and SIGTERM into a request to stop at the next safe point."""

import math
import signal
import threading
from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import Any

_DEBOUNCE_SECONDS = 1.0  # `timeout` and job schedulers signal both a process and its group


class Cancelled(BaseException):
    """A stop was requested during a task whose result can be discarded."""


class StopRequest:
    """A context manager that handles SIGINT and SIGTERM by setting `request_time`.

    No signal raises an exception outside `run_cancellable_task`, so any number of them leave the
    enclosed code's results intact. A nested context inherits a request from the enclosing one, and
    passes its own on when it exits.
    """

    def __init__(self) -> None:
        self.request_time = math.inf  # of the first signal, from `perf_counter`
        self._is_cancellable = False
        self._raises_on_first_signal = False
        self._previous_handlers: dict[signal.Signals, Any] = {}

    @property
    def is_requested(self) -> bool:
        return self.request_time < math.inf

    def __enter__(self) -> StopRequest:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(signal_number) is not None:  # None cannot be restored
                    handler = signal.signal(signal_number, self)
                    self._previous_handlers[signal_number] = handler
                    if isinstance(handler, StopRequest):
                        self.request_time = min(self.request_time, handler.request_time)
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            if self.is_requested and isinstance(handler, StopRequest):
                # Debouncing restarts, so that the enclosing task can return this context's result.
                handler.request_time = min(handler.request_time, perf_counter())
            signal.signal(signal_number, handler)

    def run_cancellable_task[Result](
        self, task: Callable[[], Result], on_first_signal: bool = True
    ) -> Result:
        """Return `task()`, or raise `Cancelled` on a signal. `task` must be safe to abort.

        If `on_first_signal` is false, only a repeated signal cancels the task. Signals cancel only
        tasks on the main thread.
        """
        if threading.current_thread() is not threading.main_thread():
            return task()
        try:
            self._is_cancellable, self._raises_on_first_signal = True, on_first_signal
            if on_first_signal and self.is_requested:
                raise Cancelled
            return task()
        finally:
            self._is_cancellable = False

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        """Handle a signal."""
        now = perf_counter()
        should_raise = (
            now > self.request_time + _DEBOUNCE_SECONDS
            if self.is_requested
            else self._raises_on_first_signal
        )
        self.request_time = min(self.request_time, now)
        if should_raise and self._is_cancellable:
            raise Cancelled
