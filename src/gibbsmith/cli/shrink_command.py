"""The `shrink` subcommand, which computes shrinkage estimates for a table."""

from typing import Any

from click import IntRange, argument, command, option

from gibbsmith.cli import EXIT_NOT_CONVERGED, options
from gibbsmith.cli.option_parsing import parse_named_numbers, split_option_values
from gibbsmith.cli.output_steps import reserve_outputs
from gibbsmith.cli.table_output import validate_output_options, write_table_output
from gibbsmith.execution.progress import print_note


@command("shrink")
@argument("table")
@option("--id", metavar="COL", help="Names the units. Rows that repeat an id are added up.")
@option("--estimate", metavar="COL", help="Normal family: the estimates or measurements.")
@option("--se", metavar="COL", help="Their standard errors; 1, or pooled, without it.")
@option("--successes", metavar="COL", help="Beta-binomial family: the successes.")
@option("--trials", metavar="COL", help="The trials that they come from.")
@option("--count", metavar="COL", help="Gamma-Poisson family: the counts.")
@option("--exposure", metavar="COL", help="Their exposures; 1 without it.")
@option("--covariates", multiple=True, metavar="A,B", help="Columns that move the prior mean.")
@option("--by", multiple=True, metavar="A,B", help="Columns whose groups are fitted separately.")
@option("--method", default="hb", metavar="hb|eb|oracle|gibbs", help="How to fit.")
@option(
    "--prior", default="auto", metavar="auto|conjugate|flexible", help="The population's shape."
)
@options.hyperprior
@option("--fixed", multiple=True, metavar="NAME=VALUE", help="Hyperparameters to hold fixed.")
@options.level
@option("--threshold", type=float, help="Give the probability of exceeding this, not the mean.")
@option("--decimal", metavar=".|,", help="The decimal mark, if it is ambiguous.")
@option("--sheet", metavar="NAME", help="The worksheet, if several match.")
@option("--encoding", metavar="NAME", help="The text encoding, if not Unicode or Windows-1252.")
@option("--seed", type=int, metavar="N", help="For the method gibbs.")
@option(
    "--rows",
    type=IntRange(0),
    default=100,
    metavar="N",
    help="The maximum number of units to print as a table; 0 for all.",
)
@option("--show-model", is_flag=True, help="Print the model as BUGS text instead.")
@options.table_format
@options.table_out
@options.report
@options.scheduler
def run_shrink_command(
    table: str,
    covariates: tuple[str, ...],
    by: tuple[str, ...],
    method: str,
    fixed: tuple[str, ...],
    rows: int,
    show_model: bool,
    format: str | None,
    out: str | None,
    report: str | None,
    scheduler: str | None,
    **keywords: Any,
) -> None:
    """Shrink a table of noisy units towards their population.

    TABLE is a CSV, Parquet or Excel file, or - for standard input.
    """
    from gibbsmith.execution.executors import connect_to_scheduler
    from gibbsmith.shrinkage.api import shrink as shrink_table

    with reserve_outputs([out, report], input_paths=[table]) as steps:
        validate_output_options(format, out)
        if report is not None:
            from gibbsmith.report.html_page import validate_report_path

            validate_report_path(report)
        with connect_to_scheduler(scheduler) as executor:
            result = shrink_table(
                table,
                covariates=split_option_values(covariates),
                by=split_option_values(by),
                method="hb" if show_model and method == "gibbs" and not (out or report) else method,
                fixed=parse_named_numbers("--fixed", fixed),
                executor=executor,
                **keywords,
            )

        def print_models() -> None:
            for name, group_result in (result.groups or {None: result}).items():
                heading = "" if name is None else f"# Group {name!r}\n"
                print(heading, group_result.bugs()[0], sep="", end="")

        def print_check() -> None:
            check = result.check()
            verdict = check.verdict if check.passed else check
            print_note("\n".join([*result.notes, str(verdict)]))

        if show_model:
            steps.run_step(print_models)
            if out:
                steps.run_step(result.save, out)
        else:
            write_table_output(steps, result, lambda: result.table(rows or None), format, out)
            steps.run_step(print_check)
        if report:
            steps.run_step(result.report, report)
        steps.exit_if_failed()
    if not (result.converged or show_model):
        raise SystemExit(EXIT_NOT_CONVERGED)
