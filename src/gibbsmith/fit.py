"""`Fit`: the draws of a run, with their summaries, diagnostics and exports."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.memory_guard import guard_memory
from gibbsmith.execution.progress import print_note
from gibbsmith.execution.signals import StopRequest
from gibbsmith.files.file_identity import FileVersion, get_file_version
from gibbsmith.files.reading import FilePath
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior.convergence import Verdict
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.run_state import TERMINAL_STATUSES, ModelSource, RunState, SamplingSettings
from gibbsmith.posterior.selection import resolve_selector, split_selectors
from gibbsmith.sampling.protocol import GraphicalModel, SamplerFactory
from gibbsmith.sampling.run_setup import PreparedRun, resume_run, start_run
from gibbsmith.sampling.runner import ExecutionOptions, run_chains
from gibbsmith.sampling.settings import (
    validate_cores,
    validate_integer,
    validate_positive_number,
    validate_seed,
    warn_if_time_limit_ignored,
)

if TYPE_CHECKING:
    import pandas
    import polars

    from gibbsmith.posterior.estimates import CredibleInterval, Estimate, Loss, Quantity
    from gibbsmith.posterior.information_criteria import InformationCriterion
    from gibbsmith.posterior.summary import Summary
    from gibbsmith.report.fit_plots import FitPlots


_SELECTION_HINT = "Select a range of elements, such as theta[1:100]."
_STATUS_MESSAGES = {
    "interrupted": "Interrupted",
    "time_limit": "Stopped at the time limit",
    "hopeless": "Stopped without converging",
}


class BurnInTrace(NamedTuple):
    """Thinned draws shaped (chain, row, *shape), and the sweep of each row, counted from 1."""

    sweeps: NDArray[np.intp]
    values: FloatArray


class Fit[ModelT: GraphicalModel = Any]:
    """Posterior draws with their diagnostics and provenance.

    `fit["theta"]` is a view shaped (chain, draw, *shape), `fit["theta[2]"]` one element, and
    `fit["theta[1:3]"]` a range.
    """

    def __init__(
        self,
        run_state: RunState,
        sampler_factory: SamplerFactory | None,
        saved_versions: Iterable[FileVersion] = (),
    ) -> None:
        self.record = run_state
        self._sampler_factory = sampler_factory
        self._saved_versions = set(saved_versions)  # files with this state, or an earlier one
        self.save_error: GibbsmithError | None = None  # why the last checkpoint is missing
        self._summary_cache: dict[tuple[tuple[str, ...] | None, float], Summary] = {}

    @classmethod
    @limit_blas_threads()
    def run(
        cls,
        sampler_factory: SamplerFactory,
        settings: SamplingSettings,
        inits: Sequence[Mapping[str, Any] | None],
        options: ExecutionOptions,
        checkpoint: FilePath | None = None,
        setup_seconds: float = 0.0,
    ) -> Self:
        """Start a run of `sampler_factory`'s sampler under `settings`, and return its fit.

        `inits` has one entry per chain, and `setup_seconds` is added to the "compile" timing.
        """
        start_time = perf_counter() - setup_seconds
        validate_cores(options.cores)
        with _reserve_checkpoint(checkpoint):
            warn_if_time_limit_ignored(settings)
            run = start_run(sampler_factory, settings, inits)
            return cls(run.run_state, sampler_factory)._continue_run(
                run, options, checkpoint, start_time
            )

    @limit_blas_threads()
    def extend(
        self,
        draws: int | None = None,
        *,
        time_limit: float | None = None,
        cores: int | None = None,
        progress: bool = True,
        executor: Any = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Return a longer fit, with the draws of an uninterrupted run. This fit is unchanged.

        Add `draws` to each chain or, if it is None, finish the original run with the timer reset.
        Chains that another version or platform saved restart from their saved values instead, with
        a new burn-in. The other parameters are as for `Model.sample`.
        """
        start_time = perf_counter()
        extra_draws = None if draws is None else validate_integer("draws", draws, 1)
        options = ExecutionOptions(cores, progress, executor)
        validate_cores(cores)
        with _reserve_checkpoint(checkpoint):
            if extra_draws is None and self.record.status in TERMINAL_STATUSES:
                self._save_final_checkpoint(checkpoint)
                return self
            if self._sampler_factory is None:
                raise GibbsmithError(
                    "Cannot resume a saved fit of a hand-written sampler: "
                    "the file contains no code."
                )
            if time_limit is not None:
                time_limit = validate_positive_number("time_limit", time_limit)
            run = resume_run(self._sampler_factory, self.record, extra_draws, time_limit, progress)
            fit = type(self)(run.run_state, self._sampler_factory, self._saved_versions)
            return fit._continue_run(run, options, checkpoint, start_time)

    def __getitem__(self, name: str) -> FloatArray:
        return self.record.draws[name]

    def __contains__(self, name: object) -> bool:
        return name in self.record.draws.layout.monitored_variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def keys(self) -> tuple[str, ...]:
        """Return the variable names, so that `dict(fit)` maps them to their draws."""
        return self.variables

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.record.draws.layout.monitored_variables)

    def element_names(self, name: str) -> list[str]:
        """Return the element names of the variable `name`, in row-major order."""
        return self.record.draws.layout[name].get_element_names()

    @property
    def verdict(self) -> Verdict:
        """Whether the run converged, which variables fail, and the likely cause."""
        return self.record.verdict

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C or SIGTERM ended the run."""
        return self.record.status == "interrupted"

    @property
    def timings(self) -> dict[str, float]:
        """Elapsed seconds under "compile" (all set-up), "burn_in" and "sampling"."""
        return self.record.timings

    @property
    def settings(self) -> SamplingSettings:
        """The requested settings."""
        return self.record.settings

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def chains(self) -> int:
        return self.settings.chains

    @property
    def draws(self) -> int:
        """The number of kept draws per chain."""
        return self.record.draws.main.row_count

    @property
    def thin(self) -> int:
        """The number of sweeps per kept draw, including automatic thinning."""
        return self.record.draws.main.sweep_stride

    @property
    def burn_in(self) -> int:
        """The number of sweeps discarded as burn-in."""
        return self.record.burn_in

    @property
    def model(self) -> ModelT:
        if self._source is None:
            raise GibbsmithError("This needs a model, and the fit is of a hand-written sampler.")
        return cast("ModelT", self._sampler_factory)

    def burn_in_trace(self, name: str) -> BurnInTrace:
        """Return a thinned trace of the variable, element or range `name` during burn-in.

        For a very large variable only some elements are traced, and the others are NaN.
        """
        variable, index = resolve_selector(self.record.draws.layout, name)
        trace = self.record.burn_in_trace
        columns = variable.columns.reshape(variable.shape)[index]
        is_traced = np.isin(columns, trace.get_layout_columns())
        shape = self.chains, trace.row_count, *np.shape(columns)
        with guard_memory(f"The burn-in draws of {name}", math.prod(shape), _SELECTION_HINT):
            values = np.full(shape, np.nan)
            buffer_indices = trace.get_buffer_indices(np.asarray(columns)[is_traced])
            values[:, :, is_traced] = trace.values[:, :, buffer_indices]
        return BurnInTrace(trace.sweep_stride * np.arange(1, trace.row_count + 1), values)

    def summary(
        self, variables: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> Summary:
        """Summarise `variables`: mean, sd, MCSE, median, `level` interval, ESS and R-hat."""
        from gibbsmith.posterior.level_validation import validate_level
        from gibbsmith.posterior.summary import Summary

        names = None if variables is None else split_selectors("variables", variables)
        key = names, validate_level(level)
        if key not in self._summary_cache:
            self._summary_cache[key] = Summary(self.record, *key)
        return self._summary_cache[key]

    def evaluate(self, quantity: Quantity, *, vectorised: bool = False) -> FloatArray:
        """Return the (chain, draw, ...) values of a variable, an element or a function.

        A function `quantity` receives one draw as a mapping: `lambda draw: draw["a"] - draw["b"]`.
        If `vectorised`, it receives all draws at once, each variable shaped (chain, draw, ...).
        """
        from gibbsmith.posterior.estimates import evaluate_quantity

        return evaluate_quantity(self.record.draws, quantity, vectorised)

    def estimate(
        self,
        quantity: Quantity,
        loss: Loss = "squared",
        *,
        quantile: float | None = None,
        vectorised: bool = False,
    ) -> Estimate:
        """Return the Bayes estimate of each element of `quantity`, with its Monte Carlo error.

        `loss` is "squared" (the mean), "absolute" (the median), "quantile" (give `quantile`),
        "zero-one" (the mode of a discrete quantity) or a function `loss(value, estimate)`.
        """
        from gibbsmith.posterior.estimates import compute_bayes_estimate

        return compute_bayes_estimate(
            self.evaluate(quantity, vectorised=vectorised), loss, quantile
        )

    def expectation(self, quantity: Quantity, *, vectorised: bool = False) -> Estimate:
        """Return the posterior mean of `quantity` (see `evaluate`)."""
        return self.estimate(quantity, vectorised=vectorised)

    def probability(self, event: Quantity, *, vectorised: bool = False) -> Estimate:
        """Return the posterior probability of `event`, such as `lambda draw: draw["a"] > 0`."""
        from gibbsmith.posterior.estimates import estimate_probability

        return estimate_probability(self.evaluate(event, vectorised=vectorised))

    def interval(
        self,
        quantity: Quantity,
        level: float = 0.95,
        *,
        kind: str = "equal-tailed",
        vectorised: bool = False,
    ) -> CredibleInterval:
        """Return the credible interval of `quantity` at `level`. It unpacks as (lower, upper).

        `kind` is "equal-tailed" or "highest-density".
        """
        from gibbsmith.posterior.estimates import compute_credible_interval

        return compute_credible_interval(
            self.evaluate(quantity, vectorised=vectorised), level, kind
        )

    def posterior_predictive(self, *, seed: int | None = None) -> dict[str, FloatArray]:
        """Simulate (chain, draw, *shape) replicates of the data. `seed` defaults to the fit's."""
        from gibbsmith.predictive.predictive_draws import sample_posterior_predictive

        seed = self.seed if seed is None else validate_seed(seed)
        return sample_posterior_predictive(self.model.graph, self.record.draws, seed)

    def log_likelihood(self) -> dict[str, FloatArray]:
        """Return the observations' (chain, draw, *shape) log likelihoods; NaN where unobserved.

        Censored values, and the missing elements of a multivariate node, are integrated out.
        """
        from gibbsmith.predictive.log_likelihood import compute_pointwise_log_likelihood

        return compute_pointwise_log_likelihood(self.model.graph, self.record.draws)

    def dic(self, penalty: str = "variance") -> InformationCriterion:
        """Return the deviance information criterion.

        `penalty` is "variance" (pV, half the variance of the deviance, as in R2jags) or "plug-in"
        (pD, the mean deviance minus the deviance at the posterior mean, as in WinBUGS).
        """
        from gibbsmith.predictive.log_likelihood import compute_dic

        return compute_dic(self.model.graph, self.record.draws, penalty)

    def waic(self) -> InformationCriterion:
        """Return the widely applicable information criterion, on the deviance scale."""
        from gibbsmith.predictive.log_likelihood import compute_waic

        return compute_waic(self.model.graph, self.record.draws)

    @property
    def plot(self) -> FitPlots:
        """The plots, such as `fit.plot.trace("theta")`."""
        from gibbsmith.report.fit_plots import FitPlots

        return FitPlots(self.record)

    def report(self, path: FilePath, *, level: float = 0.95) -> None:
        """Write an HTML report to `path`: verdict, `level` intervals, plots, model and settings."""
        from gibbsmith.report.fit_report import build_fit_report
        from gibbsmith.report.html_page import write_report

        arguments = self.record, level, self._source, lambda: self.model.explain()
        write_report(path, lambda: build_fit_report(*arguments))

    def to_arviz(self, *, pointwise: bool = True) -> Any:
        """Return an `xarray.DataTree` for ArviZ.

        With `pointwise`, a model's fit has the groups `log_likelihood`, `posterior_predictive`
        and, for missing or censored responses, `predictions`.
        """
        from gibbsmith.exports.arviz_export import build_arviz_tree

        source = self._source
        return build_arviz_tree(
            self.record, source, self.model.graph if source else None, pointwise
        )

    def to_polars(self) -> polars.DataFrame:
        """Return one row per draw, with the columns chain, draw and every defined element."""
        from gibbsmith.exports.draw_tables import build_polars_frame

        return build_polars_frame(self.record)

    def to_pandas(self) -> pandas.DataFrame:
        """Return the table of `to_polars` as a pandas frame."""
        from gibbsmith.exports.draw_tables import build_pandas_frame

        return build_pandas_frame(self.record)

    def write_draws(self, path: FilePath) -> None:
        """Write the table of `to_polars` to `path`, a .csv or .parquet file."""
        from gibbsmith.exports.draw_tables import write_draws_file

        write_draws_file(path, self.record)

    def write_coda(self, folder: FilePath) -> None:
        """Write CODAindex.txt, CODAchain1.txt, ... in `folder`, for R's `coda::read.coda`."""
        from gibbsmith.exports.draw_tables import write_coda_files

        write_coda_files(folder, self.record)

    def save(self, path: FilePath) -> None:
        """Write a NetCDF file to `path`, which `gibbsmith.load`, ArviZ and xarray can open.

        A saved fit at `path` is renamed, unless this fit continues it.
        """
        from gibbsmith.exports.saved_fits import save_run

        superseded_versions = () if self._lacks_chain_states else self._saved_versions
        arguments = self.record, *self._get_source_and_observed(), superseded_versions
        self._saved_versions.add(save_run(path, *arguments))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _source(self) -> ModelSource | None:
        return self._sampler_factory.source if self._sampler_factory else None

    def _get_source_and_observed(self) -> tuple[ModelSource | None, dict[str, FloatArray]]:
        source = self._source
        return source, self.model.observed if source else {}

    @property
    def _lacks_chain_states(self) -> bool:
        return self._source is not None and not self.record.snapshots

    def _continue_run(
        self,
        run: PreparedRun,
        options: ExecutionOptions,
        checkpoint: FilePath | None,
        start_time: float,
    ) -> Self:
        save_checkpoint = None if checkpoint is None else partial(self._save_checkpoint, checkpoint)
        self.timings["compile"] += perf_counter() - start_time
        with StopRequest():  # no signal may lose the draws before they are saved and returned
            run_chains(run, options._replace(save_checkpoint=save_checkpoint))
            self._save_final_checkpoint(checkpoint)
            if options.progress and (status_message := _STATUS_MESSAGES.get(self.record.status)):
                phase = " before the end of burn-in" if self.record.is_adapting else ""
                print_note(f"{status_message}{phase}, with {self.draws:,} draws per chain.")
        return self

    def _save_checkpoint(self, checkpoint: FilePath) -> None:
        """Save the fit, and raise only `GibbsmithError`, which does not end the run."""
        try:
            self.save(checkpoint)
        except GibbsmithError:
            raise
        except Exception as error:
            raise GibbsmithError(f"Cannot write {os.fspath(checkpoint)}: {error!r}.") from error

    def _save_final_checkpoint(self, checkpoint: FilePath | None) -> None:
        """Save the fit, and report a failure without raising, which would lose the draws."""
        if checkpoint is None:
            return
        if self._lacks_chain_states and get_file_version(checkpoint) in self._saved_versions:
            print_note(f"{checkpoint} keeps the last checkpoint from which the run can be resumed.")
            return
        try:
            with StopRequest():  # the run has ended, so a signal must not abort the write
                self._save_checkpoint(checkpoint)
        except GibbsmithError as error:
            self.save_error = error
            print_note(f"The fit was not saved. {error}")


@contextmanager
def _reserve_checkpoint(checkpoint: FilePath | None) -> Iterator[None]:
    """Raise unless a run may write `checkpoint`, and keep other runs from writing it."""
    if checkpoint is None:
        yield
        return
    from gibbsmith.files.overwrite_policy import reserve_output

    with reserve_output(checkpoint, is_fit=True):
        yield
