"""Atomic file writes: a failed or killed write leaves the existing file intact."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.file_identity import register_output
from gibbsmith.files.overwrite_policy import (
    MAX_PREFIX_NAME_LENGTH,
    find_backup_path,
    reserve_output,
    resolve_output_path,
    translate_write_errors,
)
from gibbsmith.files.reading import FilePath

# Seconds between rename attempts (empirical). On Windows, renaming an open file fails.
_RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.6)


def check_writable(path: FilePath) -> None:
    """Raise `GibbsmithError` if `path` cannot be written, without modifying it."""
    with translate_write_errors(path):
        os.remove(_create_temporary_file(resolve_output_path(path)))


@contextmanager
def write_atomically(path: FilePath, should_reserve: bool = True) -> Iterator[str]:
    """Yield a temporary path, then flush that file to disk and rename it to `path`.

    If `path` stays locked, the temporary file is kept, and the error names it.
    `should_reserve` may be false if the reservation of another file covers this one.
    """
    reservation = reserve_output(path) if should_reserve else nullcontext(resolve_output_path(path))
    with reservation as target, translate_write_errors(path):
        temporary_path, is_locked = _create_temporary_file(target), False
        try:
            start_time = os.stat(temporary_path).st_mtime
            yield temporary_path
            with open(temporary_path, "rb+") as file:
                os.fsync(file.fileno())
            try:
                _rename_with_retries(temporary_path, target)
                register_output(target)
            except PermissionError:
                is_locked = True
        finally:
            if not is_locked:
                with suppress(FileNotFoundError):
                    os.remove(temporary_path)
        _remove_stale_temporary_files(target, start_time, temporary_path)
    if is_locked:
        raise GibbsmithError(
            f"Cannot replace {os.fspath(path)}: it is open in another program, or protected. "
            f"The new contents are in {temporary_path}.",
            hint="Rename that file to keep it: the next write to the same path removes it.",
        )


def _rename_with_retries(source: str, target: str) -> None:
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(delay)
    return os.replace(source, target)


def rename_to_backup(path: FilePath, label: str) -> str:
    """Rename the file at `path` as `find_backup_path` does for `label`, and return the new path."""
    with translate_write_errors(path):
        backup_path = find_backup_path(target := resolve_output_path(path), label)
        _rename_with_retries(target, backup_path)
    return backup_path


def make_directory(path: FilePath) -> None:
    """Create the directory `path` and its parents, unless they exist."""
    with translate_write_errors(path):
        os.makedirs(os.path.expanduser(path), exist_ok=True)


def _get_temporary_prefix(target: str) -> str:
    return f".{os.path.basename(target)[:MAX_PREFIX_NAME_LENGTH]}.partial-"


def _create_temporary_file(target: str) -> str:
    temporary_path = os.path.join(
        os.path.dirname(target), _get_temporary_prefix(target) + os.urandom(4).hex()
    )
    mode = os.stat(target).st_mode & 0o777 if os.path.exists(target) else 0o666
    os.close(os.open(temporary_path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode | 0o600))
    return temporary_path


def _remove_stale_temporary_files(target: str, start_time: float, current_path: str) -> None:
    """Remove temporary files of `target` that killed or blocked writes left before `start_time`."""
    # A truncated prefix could also match the temporary files of another target.
    if len(os.path.basename(target)) < MAX_PREFIX_NAME_LENGTH:
        with suppress(OSError), os.scandir(os.path.dirname(target)) as entries:
            for entry in entries:
                is_temporary = (
                    entry.name.startswith(_get_temporary_prefix(target))
                    and entry.path != current_path
                )
                if is_temporary and entry.stat().st_mtime < start_time:
                    os.remove(entry.path)
