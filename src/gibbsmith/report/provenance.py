"""Reproducibility information for reports: commands, data hashes and software versions."""

import hashlib
import platform
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.version import __version__

_MAX_LINE_LENGTH = 88


def format_python_call(callee: str, arguments: Sequence[str], keywords: Mapping[str, Any]) -> str:
    """Format a call of `callee` with source-text `arguments` and `keywords`, wrapped if long."""
    items = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    if len(line := f"{callee}({', '.join(items)})") <= _MAX_LINE_LENGTH:
        return line
    return "\n".join([f"{callee}(", *(f"    {item}," for item in items), ")"])


def format_shell_command(arguments: Sequence[str], keywords: Mapping[str, Any]) -> str:
    """Format a `gibbsmith` command line with `arguments`, and `keywords` as options."""
    flags = []
    for name, value in keywords.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        text = ",".join(value) if isinstance(value, list) else "inf" if value is None else value
        flags += [f"--{name.replace('_', '-')}", str(text)]
    return shlex.join(["gibbsmith", *arguments, *flags])


def hash_arrays(arrays: Iterable[FloatArray]) -> str:
    """Return a short hash of the values in `arrays`, which identifies a report's data."""
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:16]


def format_software_versions(*libraries: str) -> str:
    """Return the versions of gibbsmith, Python and `libraries`, and the platform."""
    from importlib.metadata import version

    parts = [f"gibbsmith {__version__}", f"Python {platform.python_version()}"]
    parts += [f"{name} {version(name)}" for name in libraries]
    return f"{', '.join(parts)}, on {platform.system()} {platform.machine()}"
