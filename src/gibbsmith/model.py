"""`Model`: the statements and data of a model, with methods to explain and sample it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, Self

from gibbsmith.errors import GibbsmithError, ModelError
from gibbsmith.execution.progress import print_note
from gibbsmith.files.file_identity import get_file_version
from gibbsmith.files.reading import FilePath, read_text
from gibbsmith.fit import Fit
from gibbsmith.frontends.bugs.parser import parse_program
from gibbsmith.frontends.data_conversion import load_inits, replace_data, select_graph_data
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.native.host.garbage_collection import pause_garbage_collection
from gibbsmith.posterior.draw_layout import AxisLabels, FloatArray
from gibbsmith.posterior.run_state import DEFAULT_TIME_LIMIT, ModelSource
from gibbsmith.sampling.categories import select_declared_monitors, to_display_values
from gibbsmith.sampling.protocol import SamplerBackend
from gibbsmith.sampling.run_setup import build_within_time_limit, start_time_limit
from gibbsmith.sampling.runner import ExecutionOptions
from gibbsmith.sampling.settings import (
    DataSources,
    broadcast_inits,
    validate_integer,
    validate_seed,
    validate_settings,
)
from gibbsmith.syntax.ast import Program
from gibbsmith.syntax.variable_info import VariableInfo

if TYPE_CHECKING:
    from gibbsmith.explain.rendering import Explanation
    from gibbsmith.frontends.python.builder import Coords, ModelBuilder
    from gibbsmith.graph.graph import Graph
    from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
    from gibbsmith.simulation_studies import CalibrationResult, FitResults

_MIN_REPLICATIONS, _MAX_REPLICATIONS = 10, 10**6  # of a calibration; arbitrary bounds


class Model:
    """A joint distribution and the data that it is conditioned on.

    `labels` holds, for a variable, a list of element labels (or None) for each of its axes, and
    `dims` a name (or None) for each axis. To write a model in Python, define its variables inside
    `with Model(coords={"team": names}) as model:`.
    """

    def __init__(self, *, coords: Coords | None = None) -> None:
        self._coords = coords
        self._builder: ModelBuilder | None = None
        self.data: dict[str, FloatArray] = {}
        self.labels: dict[str, AxisLabels] = {}
        self.dims: dict[str, tuple[str | None, ...]] = {}
        self._variable_info: Mapping[str, VariableInfo] = {}
        self._text: str | None = None
        self._file_name = "model"
        self._program: Program | None = None
        self._graph: Graph | None = None
        self._compiled_updates: dict[str, CompiledUpdates] = {}  # by scan
        self._setup_seconds = 0.0  # not yet included in any fit's timings
        self._reported_notes: set[str] = set()

    def __enter__(self) -> Self:
        from gibbsmith.frontends.python.builder import ModelBuilder

        if self._builder is None:
            if self._text is not None:
                raise ModelError("Only a model made by gs.Model() can have a with block.")
            self._builder = builder = ModelBuilder(self._coords, self._invalidate_graph)
            self.data = builder.data
            self.labels = builder.labels
            self.dims = builder.dims
            self._variable_info = builder.variable_info
        self._builder.enter_context()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._builder:
            self._builder.exit_context()

    def _invalidate_graph(self) -> None:
        if self._compiled_updates:
            raise ModelError(
                "Variables cannot be added to a model once it has fits.",
                hint="Start a new gs.Model().",
            )
        self._program = self._graph = None

    @classmethod
    def from_file(cls, path: FilePath, data: DataSources = None) -> Self:
        """Read a BUGS or JAGS model from `path`.

        `data` is a mapping, a path, or a list of them to merge.
        """
        if not isinstance(path, str | os.PathLike):
            raise GibbsmithError(f"The model's path must be text, not {type(path).__name__}.")
        return cls._from_text(read_text(path), os.fspath(path), data)

    @classmethod
    def from_bugs(cls, text: str, data: DataSources = None) -> Self:
        """Read a model from the BUGS or JAGS code `text`, with `data` as for `from_file`."""
        if not isinstance(text, str):
            raise GibbsmithError(
                f"The model must be text, not {type(text).__name__}.",
                hint="Model.from_file reads a path.",
            )
        return cls._from_text(text, "model", data)

    @classmethod
    def from_source(cls, source: ModelSource) -> Self:
        """Return the model of `source`, from a saved fit or a task. Its graph is built lazily."""
        model = cls()
        model._text, model._file_name, model.data = source.text, source.file, source.data
        model.labels, model.dims = source.labels, source.dims
        model._variable_info = source.variable_info
        return model

    @classmethod
    @pause_garbage_collection()
    def _from_text(cls, text: str, file_name: str, data: DataSources) -> Self:
        start_time = perf_counter()
        program = parse_program(text, file_name)
        empty_source = ModelSource(text, file_name, {}, {}, {})
        source = replace_data(empty_source, program, data, allow_unused=True)
        model = cls.from_source(source)
        model._program = program._replace(variable_info=source.variable_info)
        model._setup_seconds = perf_counter() - start_time
        if data is not None:  # otherwise `with_data` may supply the data later
            model._build_graph()
        return model

    def with_data(self, data: DataSources) -> Self:
        """Return a copy with the variables in `data` replaced or added.

        They are matched by label and validated as at construction. Machine code is reused.
        """
        model = self.unbuilt(data)
        model._build_graph()
        return model

    def unbuilt(self, data: DataSources) -> Self:
        """Return the same copy as `with_data(data)`, but build its graph lazily."""
        source = replace_data(self.source, self.program, data)
        model = self.from_source(source)
        model._program = self.program._replace(variable_info=source.variable_info)
        model._reported_notes = self._reported_notes
        return model

    def release(self) -> None:
        """Free the graph and the samplers. They are rebuilt on demand."""
        self._graph, self._compiled_updates = None, {}

    @property
    def text(self) -> str:
        """The model in the BUGS language."""
        if self._builder:
            return self.program.text
        if self._text is None:
            raise ModelError("The model is empty.", hint="Use Model.from_file or Model.from_bugs.")
        return self._text

    @property
    def source(self) -> ModelSource:
        """The text, data and labels from which a saved fit or a worker rebuilds the model."""
        return ModelSource(
            self.text, self._file_name, self.data, self.labels, self.dims, self._variable_info
        )

    @property
    def program(self) -> Program:
        if self._program is None:
            self._program = (
                self._builder.build_program()
                if self._builder
                else parse_program(self.text, self._file_name)._replace(
                    variable_info=self._variable_info
                )
            )
        return self._program

    @property
    def graph(self) -> Graph:
        return self._build_graph() if self._graph is None else self._graph

    @property
    def observed(self) -> dict[str, FloatArray]:
        """The observed stochastic variables, NaN where an element is not observed."""
        return to_display_values(self.graph, self.graph.observed_values)

    @limit_blas_threads()
    def explain(self) -> Explanation:
        """Describe each full conditional and its update. Print the result, or call `.latex()`."""
        from gibbsmith.explain.sections import build_explanation

        return build_explanation(self.graph)

    @pause_garbage_collection()
    @limit_blas_threads()
    def sampler(
        self, monitor: tuple[str, ...] | None = None, scan: str = "fixed"
    ) -> SamplerBackend:
        """Return a sampler that records `monitor`. Updates are compiled once for each `scan`."""
        from gibbsmith.sampling.compiled.sampler import CompiledSampler
        from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates

        if monitor is None:
            monitor = select_declared_monitors(self.graph)
        if scan not in self._compiled_updates:
            self._compiled_updates[scan] = CompiledUpdates(self.graph, scan, monitor)
        return CompiledSampler(self._compiled_updates[scan], monitor)

    def sample(
        self,
        *,
        draws: int | None = None,
        burn_in: int | None = None,
        thin: int = 1,
        chains: int = 4,
        cores: int | None = None,
        monitor: str | Sequence[str] | None = None,
        inits: DataSources = None,
        seed: int | None = None,
        scan: Literal["fixed", "random"] = "fixed",
        target_ess: float = 1000,
        time_limit: float | None = DEFAULT_TIME_LIMIT,
        progress: bool = True,
        executor: Any = None,
        checkpoint: FilePath | None = None,
        memory_gb: float | None = None,
    ) -> Fit[Self]:
        """Draw from the posterior, by default until the convergence diagnostics pass.

        Ctrl-C or SIGTERM ends the run and returns the draws so far.

        Parameters
        ----------
        draws
            The number of draws to keep per chain. By default the run continues until R-hat is at
            most 1.01 and bulk and tail ESS reach `target_ess`, or until `time_limit`.
        burn_in
            The number of sweeps to discard. By default, enough to tune the updates and for the
            chains to stop drifting.
        thin
            The number of sweeps per kept draw. Without `draws`, a long run is thinned further.
        chains
            The number of independent chains, at most 1,024.
        cores
            The number of threads; by default, one per usable CPU. It never changes the draws.
        monitor
            The variables to keep, as a list or a comma-separated string. It may include "deviance".
            By default, the latent variables and the deterministic ones that are scalars or have no
            children.
        inits
            Starting values: a mapping or a path, or a list with one per chain. Values that are not
            given are generated.
        seed
            A non-negative integer that fixes the draws. By default a random seed is chosen, and
            stored as `fit.seed`.
        scan
            "fixed" runs the updates in the same order in every sweep; "random" permutes them.
        target_ess
            The bulk and tail effective sample size, over all chains, that convergence requires.
        time_limit
            The number of seconds, set-up included, after which the run stops, or None for no limit.
            It is ignored if `draws` is given.
        progress
            Whether to show a progress bar (on a terminal or in a notebook) and a note if the run
            stops early.
        executor
            A `concurrent.futures.Executor` or a Dask client on which to run the chains.
        checkpoint
            The path of a file to which the fit is saved periodically and when the run ends.
        memory_gb
            The memory limit for the draws, in gigabytes. By default, a quarter of the system
            memory, or three quarters if `draws` is given.
        """
        settings = validate_settings(
            seed=seed, draws=draws, burn_in=burn_in, thin=thin, chains=chains, monitor=monitor,
            scan=scan, target_ess=target_ess, time_limit=time_limit, memory_gb=memory_gb,
        )  # fmt: skip
        with start_time_limit():
            if self._graph is None:
                build_within_time_limit(self._build_graph, settings)
            start_time = perf_counter()
            chain_inits = self._load_chain_inits(inits, settings.chains)
            setup_seconds = self._setup_seconds + perf_counter() - start_time
            self._setup_seconds = 0.0
            options = ExecutionOptions(cores, progress, executor)
            return Fit.run(self, settings, chain_inits, options, checkpoint, setup_seconds)

    def sample_many(
        self,
        datasets: Iterable[DataSources],
        *,
        keep: Callable[[Fit[Self]], Any] | None = None,
        seed: int | None = None,
        executor: Any = None,
        progress: bool = True,
        **keywords: Any,
    ) -> FitResults:
        """Fit each data set as `with_data(dataset).sample(**keywords)` does, with its own seed.

        Return a list with one result per data set. If a fit fails, its entry is the error, which is
        also in `.failures`.

        Parameters
        ----------
        datasets
            The data sets, each as for `with_data`.
        keep
            A function that reduces a fit to the result to keep. By default the fit is kept.
        seed
            The seed from which each fit's seed is derived.
        executor, progress, **keywords
            As for `sample`, except that each task on `executor` is an entire fit.
        """
        from gibbsmith.simulation_studies import fit_datasets

        return fit_datasets(self, datasets, keep, validate_seed(seed), executor, progress, keywords)

    def calibrate(
        self,
        replications: int = 200,
        *,
        seed: int | None = None,
        executor: Any = None,
        progress: bool = True,
        **keywords: Any,
    ) -> CalibrationResult:
        """Run simulation-based calibration, and test the ranks for uniformity.

        Each of `replications` draws parameters from the prior, simulates data, fits the model and
        ranks the true values. The other parameters are as for `sample_many`.
        """
        from gibbsmith.simulation_studies import run_calibration

        replication_count = validate_integer(
            "replications", replications, _MIN_REPLICATIONS, _MAX_REPLICATIONS
        )
        return run_calibration(
            self._copy_for_simulated_data(),
            replication_count,
            validate_seed(seed),
            executor,
            progress,
            keywords,
        )

    def prior_predictive(
        self, draws: int = 1000, *, seed: int | None = None
    ) -> dict[str, FloatArray]:
        """Return (`draws`, *shape) prior draws of every variable, observed ones included."""
        from gibbsmith.predictive.predictive_draws import sample_prior_predictive

        return sample_prior_predictive(
            self.graph, validate_integer("draws", draws, 1), validate_seed(seed)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_model, (self.source, self._reported_notes)

    def __repr__(self) -> str:
        if self._is_empty():
            return "<empty Model>"
        return f"{self.text.strip()}\n{self._describe_data()}".strip()

    def _repr_html_(self) -> str:
        from html import escape

        text = "" if self._is_empty() else self.text.strip()
        return f"<pre>{escape(text)}</pre><p>{escape(self._describe_data())}</p>"

    def _load_chain_inits(
        self, inits: DataSources, chain_count: int
    ) -> list[dict[str, FloatArray] | None]:
        chain_inits = broadcast_inits(inits, chain_count)
        # Each distinct source is loaded once, because a pipe can be read only once.
        sources = {id(source): source for source in chain_inits if source is not None}
        values = {key: load_inits(self.source, self.program, item) for key, item in sources.items()}
        return [values.get(id(source)) or None for source in chain_inits]

    def _copy_for_simulated_data(self) -> Self:
        """Return a copy that reads all numbers as codes, which is what a simulation yields."""
        variable_info = {
            name: info._replace(number_meaning="codes") if info.source_name is None else info
            for name, info in self._variable_info.items()
        }
        model = self.from_source(self.source._replace(variable_info=variable_info))
        model._program = self.program._replace(variable_info=variable_info)
        model._graph, model._reported_notes = self.graph, self._reported_notes
        return model

    def _is_empty(self) -> bool:
        return self._text is None and not (self._builder and self._builder.statements)

    def _describe_data(self) -> str:
        shapes = (
            f"{name}[{','.join(map(str, values.shape))}]" if values.ndim else f"{name} = {values:g}"
            for name, values in self.data.items()
        )
        return f"Data: {', '.join(shapes)}" if self.data else ""

    @pause_garbage_collection()
    @limit_blas_threads()
    def _build_graph(self) -> Graph:
        start_time = perf_counter()
        from gibbsmith.graph.builder import build_graph

        self._graph = build_graph(self.program, select_graph_data(self.program, self.data))
        self._setup_seconds += perf_counter() - start_time
        for text in self._graph.notes:
            if text not in self._reported_notes:
                self._reported_notes.add(text)
                print_note(f"Note: {text}")
        return self._graph


def _unpickle_model(source: ModelSource, reported_notes: set[str]) -> Model:
    model = Model.from_source(source)
    model._reported_notes = reported_notes
    return model


def load(path: FilePath) -> Fit[Model]:
    """Read the fit that `Fit.save`, `checkpoint` or `--out` wrote to `path`."""
    from gibbsmith.posterior.storage import read_fit

    version = get_file_version(path)  # the fit, and its extensions, may replace this file
    run_state, source = read_fit(path)
    return Fit(run_state, Model.from_source(source) if source else None, filter(None, [version]))
