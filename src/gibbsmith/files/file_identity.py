"""The identity of files, and the registry of those that this process has read as input.

A file is identified by its device and inode, which are the same through `~`, relative paths, links
and file descriptors. Python provides both on Windows too.
"""

import os
import stat
import zlib
from typing import NamedTuple

type FileReference = str | os.PathLike[str] | int  # a path or a file descriptor


class FileVersion(NamedTuple):
    """One state of a file. The size and time detect a rewritten file, or a reused inode."""

    device: int
    inode: int
    byte_count: int
    modification_time_ns: int


_input_versions: set[FileVersion] = set()
_output_versions: set[FileVersion] = set()
_piped_input_checksums: dict[int, set[int]] = {}  # CRC-32 values by byte count


def get_file_version(file: FileReference) -> FileVersion | None:
    """Return the current version of `file`, or None unless it is an existing regular file."""
    try:
        status = os.stat(file if isinstance(file, int) else os.path.expanduser(file))
    except OSError, TypeError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileVersion(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def is_same_file(first: FileReference, second: FileReference) -> bool:
    """Return whether `first` and `second` are one existing regular file."""
    first_version, second_version = get_file_version(first), get_file_version(second)
    return bool(first_version and second_version and first_version[:2] == second_version[:2])


def register_input(file: FileReference, content: bytes = b"") -> None:
    """Record that `file` was read as a model, data, initial values or a table.

    A pipe has no identity, so the file that feeds it is recognised by the `content` that was read.
    """
    if version := get_file_version(file):
        _input_versions.add(version)
    elif content:
        _piped_input_checksums.setdefault(len(content), set()).add(zlib.crc32(content))


def register_output(path: str) -> None:
    """Record that this process wrote `path`, so that it may read the file and then rewrite it."""
    if version := get_file_version(path):
        _output_versions.add(version)


def is_registered_input(path: str) -> bool:
    """Return whether this process has read the current contents of `path`, and not written them."""
    version = get_file_version(path)
    if version is None or version in _output_versions:
        return False
    if checksums := _piped_input_checksums.get(version.byte_count):
        with open(path, "rb") as file:
            if zlib.crc32(file.read()) in checksums:
                return True
    return version in _input_versions
