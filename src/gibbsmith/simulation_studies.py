"""Fit one model to many data sets: simulation studies and simulation-based calibration."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.executors import ExecutorError, iterate_task_results
from gibbsmith.execution.progress import ProgressBar, print_note
from gibbsmith.execution.signals import Cancelled, StopRequest
from gibbsmith.fit import Fit
from gibbsmith.graph.simulation import DATA_BLOCK_SEED_NAME
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.sampling.categories import get_parameter_display_names, to_node_values
from gibbsmith.sampling.protocol import GraphicalModel
from gibbsmith.sampling.settings import (
    DataSources,
    validate_cores,
    validate_settings,
    warn_if_time_limit_ignored,
)
from gibbsmith.syntax.ast import Program
from gibbsmith.validation.sbc import RankUniformityTest, compute_rank_statistics

if TYPE_CHECKING:
    from gibbsmith.report.plotting import PlotAxes, PlotTarget

_CALIBRATION_TARGET_ESS = 400  # makes the 99 ranked draws nearly independent; empirical
_CALIBRATION_TIME_LIMIT = 30  # seconds per fit; empirical


class StudyModel(GraphicalModel, Protocol):
    """The members of `Model` that a simulation study uses."""

    data: dict[str, FloatArray]

    @property
    def program(self) -> Program: ...

    @property
    def sample(self) -> Callable[..., Fit]: ...

    def prior_predictive(self, draws: int, *, seed: int | None) -> dict[str, FloatArray]: ...

    def unbuilt(self, data: DataSources) -> Self: ...

    def release(self) -> None: ...


class FitResults(list[Any]):
    """One result per data set, in order. A failed fit is represented by its `GibbsmithError`."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.interrupted = seed, False

    @property
    def failures(self) -> dict[int, GibbsmithError]:
        """The errors, by 0-based index."""
        return {
            index: result for index, result in enumerate(self) if isinstance(result, GibbsmithError)
        }

    def __repr__(self) -> str:
        suffix = ", interrupted" * self.interrupted
        return f"<{len(self)} results, {len(self.failures)} failed, seed {self.seed}{suffix}>"


class CalibrationResult(RankUniformityTest):
    """The outcome of `Model.calibrate`, which is true if the ranks look uniform."""

    def plot(self, names: str | Sequence[str] | None = None, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot rank histograms of the variables or elements `names` on the axes `ax`.

        By default, plot the least uniform.
        """
        from gibbsmith.report.simulation_plots import plot_calibration_ranks

        return plot_calibration_ranks(ax, self, names)


class _FitTask(NamedTuple):
    model: StudyModel | GibbsmithError
    sample_options: dict[str, Any]
    reducer: Callable[[Fit], Any] | None


def fit_datasets(
    model: StudyModel,
    datasets: Iterable[DataSources],
    reducer: Callable[[Fit], Any] | None,
    seed: int,
    executor: Any,
    progress: bool,
    keywords: Mapping[str, Any],
) -> FitResults:
    """Fit `model` to each of `datasets`. See `Model.sample_many`, where `reducer` is `keep`."""
    if isinstance(datasets, Mapping | str | os.PathLike) or not isinstance(datasets, Iterable):
        raise GibbsmithError("sample_many takes a list of data sets, each a mapping or a path.")
    if not (reducer is None or callable(reducer)):
        raise GibbsmithError(f"keep must be a function of a fit, not {reducer!r:.80}.")
    total = len(datasets) if isinstance(datasets, Sized) else None
    seed_generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(2)[1])
    is_simulated = any(statement.is_stochastic for statement in model.program.data_statements)

    def load_dataset(data: DataSources) -> StudyModel:
        dataset_model = model.unbuilt(data)
        if is_simulated:
            dataset_model.data[DATA_BLOCK_SEED_NAME] = np.array(
                seed_generator.integers(2**53), float
            )
        return dataset_model

    inputs = ((data, reducer) for data in datasets)
    return _run_fit_tasks(
        load_dataset, inputs, seed, executor, ProgressBar(progress), total, keywords
    )


@limit_blas_threads()
def run_calibration(
    model: StudyModel,
    replication_count: int,
    seed: int,
    executor: Any,
    progress: bool,
    keywords: Mapping[str, Any],
) -> CalibrationResult:
    """Run simulation-based calibration of `model`. See `Model.calibrate` for the parameters."""
    graph = model.graph
    if not graph.observed_values or not graph.parameter_names:
        raise GibbsmithError("Calibration needs a model with both observations and parameters.")
    simulated = model.prior_predictive(replication_count, seed=seed)
    observed = model.observed
    # An array may contain constants as well as observations.
    unobserved = {
        name: values_in_data
        if (values_in_data := model.data.get(name, values)).shape == values.shape
        else values
        for name, values in observed.items()
    }

    def iterate_inputs() -> Iterator[tuple[DataSources, Callable[[Fit], Any]]]:
        for row in range(replication_count):
            true_values = {name: values[row] for name, values in simulated.items()}
            data = {
                name: np.where(np.isnan(values), unobserved[name], true_values[name])
                for name, values in observed.items()
            }
            yield data, partial(_rank_true_values, true_values)

    monitor = (*get_parameter_display_names(graph), "deviance")
    time_limit = None if keywords.get("draws") else _CALIBRATION_TIME_LIMIT
    options = {
        "target_ess": _CALIBRATION_TARGET_ESS,
        "time_limit": time_limit,
        "monitor": monitor,
        **keywords,
    }
    results = _run_fit_tasks(
        model.unbuilt,
        iterate_inputs(),
        seed,
        executor,
        ProgressBar(progress),
        replication_count,
        options,
    )
    successes = [result for result in results if not isinstance(result, GibbsmithError)]
    if not successes:
        first_error = next(iter(results.failures.values()), "the run was interrupted")
        hint = "Very diffuse priors can simulate data that overflow floating-point numbers."
        raise GibbsmithError(f"No simulated data set could be fitted: {first_error}", hint=hint)
    ranks: dict[str, list[int]] = {}
    for _, fit_ranks in successes:
        for name, rank in fit_ranks.items():
            ranks.setdefault(name, []).append(rank)
    arrays = {name: np.array(element_ranks) for name, element_ranks in ranks.items()}
    return CalibrationResult(
        arrays, results.failures, sum(not is_converged for is_converged, _ in successes), seed
    )


def _rank_true_values(
    true_values: Mapping[str, FloatArray], fit: Fit
) -> tuple[bool, dict[str, int]]:
    """Return whether `fit` converged, and the rank of each element's true value.

    The deviance is ranked too; otherwise a sampler that ignored the data would pass.
    """
    from gibbsmith.predictive.simulation import evaluate_deviance

    graph, rng = fit.model.graph, np.random.default_rng(fit.seed)
    parameters = to_node_values(graph, {name: values[None] for name, values in true_values.items()})
    observed = fit.model.observed
    true_values_with_deviance = {
        "deviance": np.asarray(evaluate_deviance(graph, parameters)[0]),
        **true_values,
    }
    ranks: dict[str, int] = {}
    for name in fit.variables:
        element_ranks = compute_rank_statistics(fit[name], true_values_with_deviance[name], rng)
        if name in observed:
            element_ranks[~np.isnan(observed[name]).ravel()] = np.nan
        named_ranks = zip(fit.element_names(name), element_ranks, strict=True)
        ranks |= {element: int(rank) for element, rank in named_ranks if not np.isnan(rank)}
    return fit.converged, ranks


def _run_fit_tasks(
    load_dataset: Callable[[DataSources], StudyModel],
    inputs: Iterable[tuple[DataSources, Callable[[Fit], Any] | None]],
    seed: int,
    executor: Any,
    progress_bar: ProgressBar,
    total: int | None,
    keywords: Mapping[str, Any],
) -> FitResults:
    # Validate once, so that an invalid keyword raises instead of failing every data set.
    settings = validate_settings(
        **{name: keywords[name] for name in keywords.keys() - {"cores", "inits"}}
    )
    validate_cores(keywords.get("cores"))
    common_options = {"cores": None if executor is None else 1, **keywords, "progress": False}
    if warn_if_time_limit_ignored(settings):
        common_options["time_limit"] = None

    def iterate_tasks() -> Iterator[_FitTask]:
        seed_generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        for data, reducer in inputs:
            options = common_options | {"seed": int(seed_generator.integers(2**53))}
            try:
                yield _FitTask(load_dataset(data), options, reducer)
            except GibbsmithError as error:
                yield _FitTask(error, options, reducer)

    results = FitResults(seed)

    def collect_results() -> None:
        outcomes = iterate_task_results(
            executor,
            _run_fit_task,
            iterate_tasks(),
            lambda error: (ExecutorError.from_exception(error), False),
        )
        for result, interrupted in outcomes:
            if interrupted:
                raise Cancelled
            results.append(result)
            progress_bar.show_progress("Fitting", len(results), total)

    try:
        with StopRequest() as stop_request:
            stop_request.run_cancellable_task(collect_results)
    except Cancelled, KeyboardInterrupt:
        results.interrupted = True
    progress_bar.clear_line()
    if results.interrupted:
        print_note(f"Interrupted, with {len(results):,} data sets fitted.")
    if failures := results.failures:
        first_index = min(failures)
        print_note(
            f"{len(failures):,} of {len(results):,} data sets failed. "
            f"At index {first_index}: {failures[first_index]}"
        )
    return results


@limit_blas_threads()
def _run_fit_task(task: _FitTask) -> tuple[Any, bool]:
    """Return the task's result or error, and whether the fit was interrupted."""
    if isinstance(task.model, GibbsmithError):
        return task.model, False
    try:
        fit = task.model.sample(**task.sample_options)
        if fit.interrupted:
            return None, True
        return (task.reducer(fit) if task.reducer else fit), False
    except GibbsmithError as error:
        error.__context__ = None  # a traceback would keep the whole fit alive
        return error.with_traceback(None), False
    except Exception as error:
        return GibbsmithError(f"{type(error).__name__}: {error}"), False
    finally:
        task.model.release()
