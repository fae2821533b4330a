"""Saving of a run, which first renames any other fit at the same path."""

import os
import shutil
from collections.abc import Collection, Mapping

from gibbsmith.execution.progress import print_note
from gibbsmith.files.atomic_write import rename_to_backup
from gibbsmith.files.file_identity import FileVersion, get_file_version
from gibbsmith.files.overwrite_policy import is_backup_required, reserve_output
from gibbsmith.files.reading import FilePath
from gibbsmith.posterior import storage
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.run_state import ModelSource, RunState


def save_run(
    path: FilePath,
    run_state: RunState,
    source: ModelSource | None,
    observed: Mapping[str, FloatArray],
    superseded_versions: Collection[FileVersion],
) -> FileVersion:
    """Write `run_state` to `path` as `storage.write_fit` does, and return the file's version.

    A saved fit at `path` is renamed unless it is one of `superseded_versions`. If the write fails,
    that fit gets its name back.
    """
    with reserve_output(path, is_fit=True) as target:
        backup_path, is_unfinished = None, False
        if is_backup_required(target, superseded_versions):
            is_unfinished = storage.is_unfinished_run(target)
            backup_path = rename_to_backup(path, "unfinished" if is_unfinished else "previous")
        try:
            storage.write_fit(path, run_state, source, observed)
        except BaseException:
            if backup_path and not os.path.exists(target):
                os.replace(backup_path, target)
            raise
        if backup_path:
            shutil.copymode(backup_path, target)  # a fit contains data, which may be private
        if backup_path and is_unfinished:
            print_note(
                f"Note: {path} held an unfinished run; it can be resumed from {backup_path}."
            )
        elif backup_path:
            print_note(f"Note: {path} held another fit, which is now {backup_path}.")
        version = get_file_version(target)
    assert version is not None
    return version
