"""The rules on which existing files an output may replace. Every write passes through them.

1. An input of this process is never replaced.
2. A path that another live run has reserved is refused.
3. The outputs of one command are distinct files, and none is one of its standard streams.
4. Only a fit replaces a saved fit, and a fit replaces no other kind of file.
5. A saved fit is renamed, not deleted, unless the new fit continues it.

Any other file, such as an earlier export or report, may be replaced.
"""

import errno
import os
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.file_identity import (
    FileVersion,
    get_file_version,
    is_registered_input,
    is_same_file,
)
from gibbsmith.files.reading import FilePath

MAX_PREFIX_NAME_LENGTH = 55  # characters: at 4 bytes each, near the 255-byte file name limit

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_STANDARD_STREAM_NAMES = ("standard input", "standard output", "standard error")  # by descriptor
_OTHER_PATH_HINT = "Choose another path for the output."


class _ThreadReservations(threading.local):
    def __init__(self) -> None:
        self.is_fit_by_target: dict[str, bool] = {}


_reservations = _ThreadReservations()


@contextmanager
def translate_write_errors(path: FilePath) -> Iterator[None]:
    """Validate the type of `path`, and convert an `OSError` to a `GibbsmithError` that names it."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise GibbsmithError(f"Expected a path to write to, not {path!r}.")
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise GibbsmithError(f"Cannot write {os.fspath(path)}: {reason}.") from None


def resolve_output_path(path: FilePath, is_fit: bool = False) -> str:
    """Return the real path of the output `path`. Raise if the file there may not be replaced.

    `is_fit` is whether the output is a saved fit, as it is wherever this thread has reserved one.
    """
    with translate_write_errors(path):
        name, target = os.fspath(path), _get_real_path(path)
        if not os.path.isdir(os.path.dirname(target)):
            raise OSError(f"there is no directory {os.path.dirname(target)}")
        if not os.path.exists(target):
            return target
        if not os.path.isfile(target):
            raise OSError("it is a directory or a device, not a file")
        if is_registered_input(target):
            raise _make_input_error(name)
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "")
        with open(target, "rb") as file:
            signature = file.read(len(_HDF5_SIGNATURE))
    is_fit = is_fit or _reservations.is_fit_by_target.get(target, False)
    if signature and is_fit != (signature == _HDF5_SIGNATURE):
        kind = "not a saved fit" if is_fit else "a saved fit or another HDF5 file"
        raise GibbsmithError(f"{name} is {kind}, and would be overwritten.", hint=_OTHER_PATH_HINT)
    return target


def check_distinct_files(
    output_paths: Collection[FilePath], input_paths: Iterable[FilePath]
) -> None:
    """Raise if one of a command's `output_paths` is another, an input or a standard stream."""
    paths_by_identity: dict[object, FilePath] = {}
    for path in output_paths:
        version = get_file_version(path)
        identity = (version.device, version.inode) if version else _get_real_path(path)
        if identity in paths_by_identity:
            raise GibbsmithError(
                f"The outputs {paths_by_identity[identity]} and {path} are the same file, "
                "so one would be overwritten.",
                hint=_OTHER_PATH_HINT,
            )
        paths_by_identity[identity] = path
    for input_path in input_paths:
        for path in output_paths:
            if is_same_file(path, input_path):
                raise _make_input_error(os.fspath(path))
    for descriptor, stream_name in enumerate(_STANDARD_STREAM_NAMES):
        for path in output_paths:
            if is_same_file(path, descriptor):
                raise GibbsmithError(
                    f"{path} is the {stream_name} of this command, and would be overwritten.",
                    hint=_OTHER_PATH_HINT,
                )


@contextmanager
def reserve_output(path: FilePath, is_fit: bool = False) -> Iterator[str]:
    """Yield the result of `resolve_output_path`, and lock it against other threads and processes.

    The lock is reentrant, and the operating system releases it if the process is killed.
    """
    import filelock

    target = resolve_output_path(path, is_fit)
    if target in _reservations.is_fit_by_target:
        yield target
        return
    directory, name = os.path.split(target)
    checksum = zlib.crc32(os.fsencode(name.casefold()))  # distinguishes truncated names
    lock_path = os.path.join(directory, f".{name[:MAX_PREFIX_NAME_LENGTH]}.{checksum:08x}.lock")
    lock = filelock.FileLock(lock_path, blocking=False)
    with translate_write_errors(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise GibbsmithError(
                f"{os.fspath(path)} is an output of another run, which has not ended.",
                hint="Choose another path, or wait for that run to end.",
            ) from None
    _reservations.is_fit_by_target[target] = is_fit
    try:
        yield target
    finally:
        del _reservations.is_fit_by_target[target]
        with suppress(OSError):  # on Windows this fails, and `release` removes the file
            os.remove(lock_path)
        lock.release()


def is_backup_required(target: str, superseded_versions: Collection[FileVersion]) -> bool:
    """Return whether the saved fit at `target` must be renamed before a new fit takes its path.

    `superseded_versions` are the files that hold an earlier state of the new fit's own run.
    """
    version = get_file_version(target)
    return bool(version and version.byte_count and version not in superseded_versions)


def find_backup_path(target: str, label: str) -> str:
    """Return an unused path: for fit.nc, fit.LABEL.nc or, if that exists, fit.LABEL2.nc, ..."""
    stem, extension = os.path.splitext(target)
    names = (f"{stem}.{label}{number if number > 1 else ''}{extension}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _get_real_path(path: FilePath) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _make_input_error(name: str) -> GibbsmithError:
    return GibbsmithError(
        f"{name} is an input file, and would be overwritten.", hint=_OTHER_PATH_HINT
    )
