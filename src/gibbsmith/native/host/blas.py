"""A limit of one BLAS thread, because BLAS rounds differently for each number of threads."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy  # noqa: F401  (loads the BLAS library that threadpoolctl must find)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

type _Limits = dict[str, tuple[LibController, int]]  # original thread counts, by library path

_lock = threading.Lock()
_active_count = 0
_process_limits: _Limits = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run a block or a decorated function with one thread in every loaded BLAS library.

    Where the thread count belongs to the process, nested and concurrent blocks are counted, and
    the last one to exit restores it. A library that is loaded inside a block is limited by the
    next block that is entered.
    """
    global _active_count
    thread_limits: _Limits = {}
    with _lock:
        _active_count += 1
    try:
        with _lock:
            for library in _find_libraries(len(sys.modules)):
                if (thread_count := library.num_threads) != 1:
                    limits = thread_limits if _has_thread_scope(library) else _process_limits
                    limits.setdefault(library.filepath, (library, thread_count))
                    _set_thread_count(library, 1)
        yield
    finally:
        with _lock:
            _active_count -= 1
            _restore_limits(thread_limits)
            if not _active_count:
                _restore_limits(_process_limits)


def _restore_limits(limits: _Limits) -> None:
    while limits:
        _, (library, thread_count) = limits.popitem()
        _set_thread_count(library, thread_count)


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl ignores every thread but the first that sets OpenBLAS's count, until cleared.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


def _has_thread_scope(library: LibController) -> bool:
    """Return whether threadpoolctl sets the thread count of `library` per calling thread."""
    uses_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return library.internal_api == "mkl" or (uses_openmp and sys.platform != "win32")


@lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> list[LibController]:
    """Return the loaded BLAS libraries, cached by `module_count` since imports load libraries."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
