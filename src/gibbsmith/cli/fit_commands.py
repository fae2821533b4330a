"""The subcommands that read a saved fit: `summary` and `resume`."""

from functools import partial
from typing import Any

from click import argument, command, option

from gibbsmith.cli import options
from gibbsmith.cli.fit_output import FitOutputOptions


@command("summary")
@argument("fit")
@option(
    "--monitor",
    multiple=True,
    metavar="A,B",
    help="The variables or elements to show.  [default: all]",
)
@options.summary_format
@options.level
@options.coda
@options.draws_out
def run_summary_command(fit: str, monitor: tuple[str, ...], **outputs: Any) -> None:
    """Print the summary of a FIT that --out saved, or export its draws."""
    from gibbsmith.model import load

    output_options = FitOutputOptions(variables=",".join(monitor) if monitor else None, **outputs)
    output_options.validate_options()
    with output_options.reserve_paths([fit]) as steps:
        output_options.write_saved_fit_outputs(steps, load(fit))


@command("resume")
@argument("fit")
@option(
    "--draws", type=int, metavar="N", help="Draws to add to each chain.  [default: finish the run]"
)
@option("--time-limit", type=float, metavar="SECONDS", help="A new limit, without --draws.")
@options.cores
@options.progress
@options.scheduler
@options.summary_format
@options.level
@option("--out", metavar="FIT.nc", help="Save to this file, and leave FIT unchanged.")
@options.coda
@options.draws_out
@options.report
def run_resume_command(
    fit: str,
    draws: int | None,
    time_limit: float | None,
    cores: int | None,
    progress: bool,
    scheduler: str | None,
    **outputs: Any,
) -> None:
    """Continue a FIT that --out saved, and save it again."""
    from gibbsmith.execution.executors import connect_to_scheduler
    from gibbsmith.files.file_identity import get_file_version, is_same_file
    from gibbsmith.model import load

    output_options = FitOutputOptions(**outputs)
    output_options.validate_options()
    output_options = output_options._replace(out=output_options.out or fit)
    is_in_place = not outputs["out"] or is_same_file(outputs["out"], fit)
    if get_file_version(fit) is None:
        load(fit)  # raises the error for a missing input, before the path is treated as an output
    with output_options.reserve_paths([] if is_in_place else [fit]) as steps:
        saved_fit = load(fit)
        with connect_to_scheduler(scheduler) as executor:
            run = partial(
                saved_fit.extend,
                draws,
                time_limit=time_limit,
                cores=cores,
                progress=progress,
                executor=executor,
                checkpoint=output_options.out,
            )
            output_options.run_and_write_outputs(steps, run)
