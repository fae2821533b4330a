"""Output of a fit's results, and the corresponding exit status."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from gibbsmith.cli import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_NOT_CONVERGED
from gibbsmith.cli.output_steps import OutputSteps, reserve_outputs
from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.progress import print_note
from gibbsmith.execution.signals import Cancelled, StopRequest

if TYPE_CHECKING:
    from gibbsmith.fit import Fit

_MAX_PRINTED_ROWS = 2000
_MAX_VALUES_AFTER_INTERRUPT = 2_000_000  # can be summarised in about one second (empirical)
_NON_NETCDF_SUFFIXES = (".csv", ".json", ".parquet", ".txt", ".html", ".bug", ".r")


class FitOutputOptions(NamedTuple):
    """The values of the output options of `sample`, `summary` and `resume`."""

    format: str
    level: float
    coda: str | None = None
    draws_out: str | None = None
    out: str | None = None
    variables: str | None = None
    report: str | None = None

    def validate_options(self) -> None:
        """Validate `--level` and the extension of `--out`."""
        from gibbsmith.posterior.level_validation import validate_level

        validate_level(self.level)
        if self.out and self.out.lower().endswith(_NON_NETCDF_SUFFIXES):
            raise GibbsmithError(
                f"--out writes NetCDF, but {self.out} has the extension of another format.",
                hint="Use a name such as fit.nc. --draws-out and --format write other formats.",
            )

    @contextmanager
    def reserve_paths(self, input_paths: Sequence[str]) -> Iterator[OutputSteps]:
        """Validate and reserve every output path, none of which may be in `input_paths`."""
        coda_index_path = None  # its reservation covers the chain files
        if self.coda is not None:
            from gibbsmith.files.output.coda import prepare_coda_directory
            from gibbsmith.files.overwrite_policy import check_distinct_files

            coda_paths = prepare_coda_directory(self.coda)
            check_distinct_files(coda_paths, input_paths)
            coda_index_path = coda_paths[0]
        paths = [self.draws_out, self.report, coda_index_path]
        with reserve_outputs(paths, input_paths, fit_path=self.out) as steps:
            if self.draws_out is not None:
                from gibbsmith.files.output.draws import check_draws_path

                check_draws_path(self.draws_out)
            if self.report is not None:
                from gibbsmith.report.html_page import validate_report_path

                validate_report_path(self.report)
            yield steps

    def write_saved_fit_outputs(self, steps: OutputSteps, fit: Fit) -> NoReturn:
        """Print the summary of a loaded `fit`, write its exports as `steps`, and exit."""
        steps.run_step(self._print_summary, fit)
        for export in self._get_exports(fit):
            steps.run_step(export)
        _exit_with_status(steps, fit)

    def run_and_write_outputs(self, steps: OutputSteps, run: Callable[[], Fit]) -> NoReturn:
        """Call `run`, print the summary of its fit, write the files as `steps`, and exit.

        A signal cancels set-up. After set-up, an unsaved fit gets a recovery copy if any output
        fails or is cancelled.
        """
        if self.draws_out is not None or self.coda is not None:
            # This import installs a SIGINT handler that aborts writes. `StopRequest` replaces it.
            import_module("polars")
        with StopRequest() as stop_request:
            fit = stop_request.run_cancellable_task(run)
            is_saved = self.out is not None and fit.save_error is None
            if fit.save_error is not None:
                steps.exit_status = EXIT_BAD_INPUT
            is_complete = self._write_run_outputs(steps, fit, stop_request, is_saved)
            if (steps.exit_status or not is_complete) and not is_saved and fit.draws:
                steps.save_recovery_copy(fit.save, "fit.nc")
            if is_saved and fit.record.status in ("interrupted", "time_limit"):
                # Set-up starts again, so it would exceed the same limit.
                limit_option = "" if fit.interrupted or fit.burn_in else " --time-limit SECONDS"
                print_note(f"To continue: gibbsmith resume {self.out}{limit_option}")
            if fit.interrupted or stop_request.is_requested:
                raise SystemExit(EXIT_INTERRUPTED)
        _exit_with_status(steps, fit)

    def _write_run_outputs(
        self, steps: OutputSteps, fit: Fit, stop_request: StopRequest, is_saved: bool
    ) -> bool:
        """Write the outputs of a new `fit`, and return False if a signal cancelled any."""

        def run_cancellable_step(step: Callable[[], None], on_first_signal: bool) -> bool:
            with suppress(Cancelled):
                stop_request.run_cancellable_task(partial(steps.run_step, step), on_first_signal)
                return True
            return False

        is_complete, is_stopping = True, stop_request.is_requested or fit.interrupted
        print_summary = partial(self._print_summary, fit)
        if fit.record.draws.main.values.size <= _MAX_VALUES_AFTER_INTERRUPT:
            steps.run_step(print_summary)
        elif is_stopping and is_saved:
            print_note(f"To see the draws so far: gibbsmith summary {self.out}")
        else:
            is_complete = run_cancellable_step(print_summary, not is_stopping)
        exports = self._get_exports(fit)
        if exports and not fit.draws:
            print_note("No draws were exported, because the run ended before it had any.")
            exports = []
        for export in exports:
            if is_stopping:  # the signals were meant for the run
                steps.run_step(export)
            else:
                is_complete &= run_cancellable_step(export, on_first_signal=False)
        if self.report and is_saved and (is_stopping or stop_request.is_requested):
            print_note(f"For the report: gibbsmith report {self.out}")
        elif self.report:
            write_report = partial(fit.report, self.report, level=self.level)
            is_complete &= run_cancellable_step(write_report, not is_stopping)
        return is_complete

    def _get_exports(self, fit: Fit) -> list[Callable[[], None]]:
        writers: list[tuple[Callable[[str], None], str | None]] = [
            (fit.write_draws, self.draws_out),
            (fit.write_coda, self.coda),
        ]
        return [partial(write, path) for write, path in writers if path is not None]

    def _print_summary(self, fit: Fit) -> None:
        summary = fit.summary(self.variables, level=self.level)
        if self.format == "table":
            print(summary.to_text(_MAX_PRINTED_ROWS))
            notes = ["--format csv prints every row."] * (len(summary) > _MAX_PRINTED_ROWS)
        else:
            is_json = self.format == "json"
            sys.stdout.writelines(
                summary.iterate_json_chunks() if is_json else summary.iterate_csv_lines()
            )
            notes = [] if is_json else [summary.format_caption(), *summary.get_notes()]
        is_on_terminal = self.format == "table" and sys.stdout.isatty()
        if not (fit.converged or is_on_terminal):
            notes.append(str(fit.verdict))
        sys.stdout.flush()
        for text in notes:
            print_note(text)


def _exit_with_status(steps: OutputSteps, fit: Fit) -> NoReturn:
    steps.exit_if_failed()
    raise SystemExit(0 if fit.converged else EXIT_NOT_CONVERGED)
