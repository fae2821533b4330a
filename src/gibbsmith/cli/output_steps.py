"""The outputs of one command: reserved before the computation, and written independently."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from gibbsmith.cli import report_error
from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.progress import print_note


class OutputSteps:
    """Runs the steps that output a result, so that one that fails does not prevent the others."""

    def __init__(self) -> None:
        self.exit_status = 0  # of the first step that failed
        self._broken_pipe_error: BrokenPipeError | None = None

    def run_step[*Arguments](
        self, step: Callable[[*Arguments], object], *arguments: *Arguments
    ) -> bool:
        """Call `step(*arguments)`, print any error, and return whether it succeeded."""
        try:
            step(*arguments)
        except BrokenPipeError as error:  # as under `| head`
            self._broken_pipe_error = error
            return False
        except Exception as error:
            if isinstance(error, OSError) and error.errno and error.filename is None:
                error.filename = "<stdout>"  # the writers of files raise `GibbsmithError`
            exit_status = report_error(error)
            self.exit_status = self.exit_status or exit_status
            return False
        return True

    def save_recovery_copy(self, save: Callable[[str], None], file_name: str) -> None:
        """After a failed step, try to `save` the result as `file_name` in a temporary directory."""
        import tempfile

        with suppress(GibbsmithError, OSError):
            directory = tempfile.mkdtemp(prefix="gibbsmith-")
            try:
                save(path := os.path.join(directory, file_name))
            except GibbsmithError:
                os.rmdir(directory)
            else:
                print_note(f"A recovery copy of the result is in {path}.")

    def exit_if_failed(self) -> None:
        """Exit with the status of the first failed step, if there is one."""
        if self.exit_status:
            raise SystemExit(self.exit_status)
        if self._broken_pipe_error:
            raise self._broken_pipe_error  # Click exits without a message


@contextmanager
def reserve_outputs(
    paths: Sequence[str | None], input_paths: Sequence[str] = (), fit_path: str | None = None
) -> Iterator[OutputSteps]:
    """Check and lock the output `paths` and `fit_path`, ignoring None, for the whole command.

    None of them may be one of `input_paths`. `fit_path` is where the command saves a fit.
    """
    output_paths = [path for path in (fit_path, *paths) if path is not None]
    with ExitStack() as reservations:
        if output_paths:
            from gibbsmith.files.overwrite_policy import check_distinct_files, reserve_output

            check_distinct_files(output_paths, input_paths)
            for path in output_paths:
                reservations.enter_context(reserve_output(path, is_fit=path == fit_path))
        yield OutputSteps()
