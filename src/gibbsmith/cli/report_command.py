"""The `report` subcommand, which writes a saved fit's HTML report."""

import os

from click import argument, command, option

from gibbsmith.cli import EXIT_NOT_CONVERGED, options
from gibbsmith.cli.output_steps import reserve_outputs
from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.progress import print_note


@command("report")
@argument("fit")
@option("--out", "--report", "out", metavar="FILE.html", help="The page.  [default: beside FIT]")
@options.level
def run_report_command(fit: str, out: str | None, level: float) -> None:
    """Write a saved FIT's report as one HTML page."""
    from gibbsmith.model import load
    from gibbsmith.report.html_page import is_report, validate_report_path

    page_path = os.path.splitext(os.path.expanduser(fit))[0] + ".html" if out is None else out
    if out is None and os.path.isfile(page_path) and not is_report(page_path):
        raise GibbsmithError(
            f"{page_path} exists, and is not an earlier report.", hint="Name the page with --out."
        )
    with reserve_outputs([out], input_paths=[fit]):
        if out is not None:
            validate_report_path(out)
        saved_fit = load(fit)
        saved_fit.report(page_path, level=level)
    print(page_path)
    if not saved_fit.converged:
        print_note(str(saved_fit.verdict))
        raise SystemExit(EXIT_NOT_CONVERGED)
