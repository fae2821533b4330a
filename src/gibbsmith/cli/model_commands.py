"""The subcommands that read a model: `sample` and `explain`."""

from functools import partial
from typing import Any

from click import Choice, argument, command, option

from gibbsmith.cli import options
from gibbsmith.cli.fit_output import FitOutputOptions


@command("sample")
@argument("model")
@options.data
@option(
    "--inits",
    multiple=True,
    metavar="FILE",
    help="Starting values: once for all chains, or once for each.",
)
@option(
    "--monitor",
    multiple=True,
    metavar="A,B",
    help="The variables to keep, or elements such as b[1:2].",
)
@option("--seed", type=int, metavar="N", help="The random seed.")
@option("--draws", type=int, metavar="N", help="Draws kept per chain.  [default: until converged]")
@option("--burn-in", type=int, metavar="N", help="Sweeps to discard.  [default: automatic]")
@option("--thin", default=1, metavar="N", help="Sweeps from one kept draw to the next.")
@option("--chains", default=4, metavar="N", help="The number of chains.")
@options.cores
@option("--scan", type=Choice(["fixed", "random"]), default="fixed", help="The order of updates.")
@option("--target-ess", type=float, default=1000, metavar="N", help="The ESS to reach.")
@option(
    "--time-limit",
    type=float,
    default=300,
    metavar="SECONDS",
    help="The maximum run time, unless --draws is given.",
)
@option("--memory-gb", type=float, metavar="GB", help="The memory limit for stored draws.")
@options.progress
@options.scheduler
@options.summary_format
@options.level
@option("--out", metavar="FIT.nc", help="Save the fit here, as it runs and at the end.")
@options.coda
@options.draws_out
@options.report
def run_sample_command(
    model: str,
    data: tuple[str, ...],
    inits: tuple[str, ...],
    monitor: tuple[str, ...],
    scheduler: str | None,
    **keywords: Any,
) -> None:
    """Sample a BUGS or JAGS MODEL, and print a summary."""
    from gibbsmith.execution.executors import connect_to_scheduler
    from gibbsmith.model import Model
    from gibbsmith.posterior.selection import split_selectors
    from gibbsmith.sampling.run_setup import build_within_time_limit, start_time_limit
    from gibbsmith.sampling.settings import validate_settings

    output_options = FitOutputOptions(
        **{name: keywords.pop(name) for name in FitOutputOptions._fields if name in keywords}
    )
    output_options.validate_options()
    limits = validate_settings(draws=keywords["draws"], time_limit=keywords["time_limit"])
    with output_options.reserve_paths([model, *data, *inits]) as steps, start_time_limit():
        loaded_model = build_within_time_limit(
            lambda: Model.from_file(model, list(data) or None), limits
        )
        with connect_to_scheduler(scheduler) as executor:
            run = partial(
                loaded_model.sample,
                monitor=split_selectors("--monitor", ",".join(monitor)) if monitor else None,
                inits=list(inits) or None,
                executor=executor,
                checkpoint=output_options.out,
                **keywords,
            )
            output_options.run_and_write_outputs(steps, run)


@command("explain")
@argument("model")
@options.data
@option("--latex", is_flag=True, help="Print LaTeX.")
def run_explain_command(model: str, data: tuple[str, ...], latex: bool) -> None:
    """Print each full conditional of MODEL, and how it is sampled."""
    from gibbsmith.model import Model

    explanation = Model.from_file(model, list(data) or None).explain()
    print(explanation.latex() if latex else explanation)
