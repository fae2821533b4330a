"""The `risk` subcommand, which runs a simulation study of shrinkage estimators."""

from typing import Any

from click import command, option

from gibbsmith.cli import options
from gibbsmith.cli.option_parsing import parse_named_numbers, parse_numbers
from gibbsmith.cli.output_steps import reserve_outputs
from gibbsmith.cli.table_output import validate_output_options, write_table_output


@command("risk")
@option("--family", default="normal", metavar="normal|binomial|poisson", help="The kind of data.")
@option("--units", multiple=True, metavar="A,B", help="The numbers of units; 5,10,20,50,200.")
@option(
    "--population",
    multiple=True,
    metavar="NAME=VALUE",
    help="The hyperparameters that true values come from.",
)
@option("--truth", multiple=True, metavar="A,B", help="Fixed true values, for frequentist risk.")
@option("--se", multiple=True, metavar="A,B", help="Normal family: the standard errors.")
@option("--trials", multiple=True, metavar="A,B", help="Binomial family: the trials.")
@option("--exposure", multiple=True, metavar="A,B", help="Poisson family: the exposures.")
@option("--replications", default=500, metavar="N", help="Tables at each number of units.")
@options.hyperprior
@options.level
@option("--seed", type=int, metavar="N", help="The random seed.")
@options.table_format
@options.table_out
@options.scheduler
def run_risk_command(
    format: str | None, out: str | None, scheduler: str | None, **keywords: Any
) -> None:
    """Simulate the risk and coverage of raw, pooled and shrunk estimates."""
    from gibbsmith.execution.executors import connect_to_scheduler
    from gibbsmith.shrinkage.risk.study import risk as run_study

    validate_output_options(format, out)
    keywords["units"] = parse_numbers("--units", keywords["units"], int)
    keywords["population"] = parse_named_numbers("--population", keywords["population"])
    for name in ("truth", "se", "trials", "exposure"):
        keywords[name] = parse_numbers(f"--{name}", keywords[name], float)
    with reserve_outputs([out]) as steps, connect_to_scheduler(scheduler) as executor:
        study = run_study(executor=executor, **keywords)
        write_table_output(steps, study, study.__str__, format, out)
        steps.exit_if_failed()
