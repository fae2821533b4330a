"""Output handling shared by `shrink` and `risk`."""

import os
import sys
from collections.abc import Callable
from typing import IO, Protocol

from gibbsmith.cli.output_steps import OutputSteps
from gibbsmith.errors import GibbsmithError


class TabularResult(Protocol):
    def save(self, path: str) -> None: ...

    def write(self, file: IO[bytes], format: str) -> None: ...


def validate_output_options(format: str | None, out: str | None) -> None:
    """Validate `--format` and `--out` before the computation starts."""
    from gibbsmith.files.output.result_tables import OUTPUT_FORMATS, infer_output_format
    from gibbsmith.shrinkage.settings import validate_choice

    if format is not None:
        validate_choice("--format", format, ("table", *OUTPUT_FORMATS))
    if out is not None:
        extension = infer_output_format(out)
        if format not in (None, "table", extension):
            raise GibbsmithError(f"--format is {format}, but {out} ends in .{extension}")
    elif format == "parquet" and sys.stdout.isatty():
        raise GibbsmithError(
            "Parquet cannot be shown on a terminal", hint="Use --out FILE.parquet."
        )


def write_table_output(
    steps: OutputSteps,
    result: TabularResult,
    render_text: Callable[[], str],
    format: str | None,
    out: str | None,
) -> None:
    """Save `result` to `out` if given, and print it in `format`, each as one of `steps`.

    The text table comes from `render_text()`. It is also printed if `out` cannot be written. Other
    formats are printed only if `out` is None.
    """

    def write_standard_output(output_format: str) -> None:
        result.write(sys.stdout.buffer, output_format)
        sys.stdout.buffer.flush()

    is_save_failed = out is not None and not steps.run_step(result.save, out)
    if format in (None, "table") or is_save_failed:
        steps.run_step(lambda: print(render_text(), flush=True))
    elif out is None and format is not None:
        steps.run_step(write_standard_output, format)
    if out is not None and is_save_failed:
        steps.save_recovery_copy(result.save, f"table{os.path.splitext(out)[1]}")
