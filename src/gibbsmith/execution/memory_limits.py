"""Query the memory available to this process, and check allocations against it."""

import os
import sys
from contextlib import suppress
from functools import cache

from gibbsmith.errors import LimitError

BYTES_PER_VALUE = 8  # float64
MAX_MEMORY_FRACTION = 0.75  # of system memory, for an explicitly requested size; empirical


def get_system_memory_bytes() -> int:
    """Return the minimum of the physical memory, the cgroup limits and the resource limits."""
    if sys.platform == "win32":
        import psutil  # slow to import, so other platforms use the standard library

        return int(psutil.virtual_memory().total)
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in (*limits, *_read_cgroup_limits()) if limit > 0)


@cache
def _read_cgroup_limits() -> list[int]:
    """Return the memory limits, in bytes, of this process's Linux cgroup and its ancestors."""
    limit_paths = []
    with suppress(OSError), open("/proc/self/cgroup") as groups:
        for _, controllers, path in (line.strip().split(":", 2) for line in groups):
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                parts = path.split("/")
                directories = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
                limit_paths += [
                    f"/sys/fs/cgroup/{controllers}{directory}/{name}" for directory in directories
                ]
    limits = []
    for path in limit_paths:
        with suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return limits


def get_memory_limit_bytes(memory_gb: float | None, fraction: float = MAX_MEMORY_FRACTION) -> float:
    """Return `memory_gb` in bytes or, if it is None, `fraction` of the system memory."""
    return get_system_memory_bytes() * fraction if memory_gb is None else memory_gb * 1e9


def check_memory_limit(
    description: str, value_count: int, hint: str, memory_gb: float | None = None
) -> None:
    """Raise `LimitError` if `value_count` floats exceed the limit that `memory_gb` sets.

    `description` is the plural subject of the error message, and `hint` suggests a remedy.
    """
    if (required_bytes := BYTES_PER_VALUE * value_count) > (
        limit_bytes := get_memory_limit_bytes(memory_gb)
    ):
        raise LimitError(
            f"{description} need {required_bytes / 1e9:,.3g} GB of memory, "
            f"and {limit_bytes / 1e9:,.3g} GB is allowed.",
            hint=hint,
        )
