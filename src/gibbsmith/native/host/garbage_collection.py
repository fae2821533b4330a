"""Temporary suspension of Python's cyclic garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector in a block that creates many long-lived objects and few cycles.

    Importing and compiling are such blocks.
    """
    was_enabled = gc.isenabled()
    # An unconditional disable could follow another thread's enable, and would never be undone.
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
