"""A guard that turns a lack of memory for a large result into a `LimitError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from gibbsmith.errors import LimitError
from gibbsmith.execution.memory_limits import (
    BYTES_PER_VALUE,
    check_memory_limit,
    get_system_memory_bytes,
)


@contextmanager
def guard_memory(description: str, value_count: int, hint: str) -> Iterator[None]:
    """Raise `LimitError` if `value_count` more floats do not fit, or if an allocation fails.

    `description` is the plural subject of the error message, and `hint` suggests a remedy. The
    check comes first because Polars aborts, and Linux kills, a process that runs out of memory.
    """
    import psutil

    check_memory_limit(description, value_count, hint)
    free_bytes = get_system_memory_bytes() - psutil.Process().memory_info().rss
    try:
        if BYTES_PER_VALUE * value_count > max(free_bytes, 0):
            raise MemoryError
        yield
    except MemoryError:
        raise LimitError(f"{description} need more memory than is free.", hint=hint) from None
