"""Run independent tasks in this process, on a `concurrent.futures.Executor` or on Dask."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from gibbsmith.errors import GibbsmithError

_MAX_PENDING_TASKS = 1024  # bounds the memory held by submitted tasks; empirical
_CONNECT_TIMEOUT_SECONDS = 10


class ExecutorError(GibbsmithError):
    """An executor could not run a task, e.g. a worker died or a function cannot be pickled."""

    @classmethod
    def from_exception(cls, error: Exception) -> ExecutorError:
        """Wrap the exception `error` that an executor raised."""
        return cls(f"The executor failed with {type(error).__name__}: {error}")


def map_tasks[Item, Result](
    executor: Any, function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function(item)` for each of `items`, in order.

    `executor` is None (run in this process), a `concurrent.futures.Executor` or a Dask client. If
    it uses other processes, `function` and `items` must be picklable. The first exception is
    re-raised and cancels the remaining tasks.
    """
    return list(iterate_task_results(executor, function, items))


def iterate_task_results[Item, Result](
    executor: Any,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    on_error: Callable[[Exception], Result] | None = None,
) -> Iterator[Result]:
    """Yield the results of `map_tasks` in order, with a bounded number of pending tasks.

    If `on_error` is given, a task that fails on the executor yields `on_error(exception)`.
    """
    if executor is None:
        yield from map(function, items)
        return

    def get_result(future: Any) -> Result:
        try:
            result: Result = future.result()
        except Exception as error:
            if on_error is None:
                raise
            return on_error(error)
        return result

    submit_task = make_submit_function(executor)
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit_task(partial(function, item)))
            while pending and (len(pending) >= _MAX_PENDING_TASKS or pending[0].done()):
                yield get_result(pending.popleft())
        while pending:
            yield get_result(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def make_submit_function(executor: Any) -> Callable[[Callable[[], Any]], Any]:
    """Return a function that submits a task to `executor` and returns its `Future`."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)  # Dask would otherwise hash every task
    if not callable(getattr(executor, "submit", None)):
        raise GibbsmithError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )

    def submit_task(task: Callable[[], Any]) -> Any:
        try:
            return executor.submit(task)
        except Exception as error:  # a broken or closed executor fails its tasks like any other
            from concurrent.futures import Future

            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            return failed_future

    return submit_task


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        client_type = import_module("distributed").Client
    except ImportError:
        raise GibbsmithError(
            "Connecting to a scheduler requires Dask.",
            hint="Install it with: pip install distributed",
        ) from None
    try:
        client = client_type(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GibbsmithError(
            f"Cannot reach a Dask scheduler at {address}: {error}",
            hint="Give the address that `dask scheduler` prints, such as tcp://HOST:8786.",
        ) from None
    with client:
        yield client
