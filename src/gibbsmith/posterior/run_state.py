"""The settings and state of a run: everything needed to report, save or resume it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gibbsmith.posterior.convergence import Verdict, assess_convergence
from gibbsmith.posterior.draw_layout import AxisLabels, FloatArray
from gibbsmith.posterior.draws import DrawBuffer, Draws
from gibbsmith.syntax.variable_info import VariableInfo
from gibbsmith.version import __version__

DEFAULT_TIME_LIMIT = 300.0  # seconds
TERMINAL_STATUSES = ("finished", "hopeless")  # resuming such a run has no effect

_STOP_REASONS = {
    "running": "the run has not finished",
    "interrupted": "the run was interrupted",
    "time_limit": "the time limit was reached",
}


class SamplingSettings(NamedTuple):
    """The arguments of `Model.sample` that determine the draws. Saved fits store these names."""

    seed: int
    draws: int | None = None
    burn_in: int | None = None
    thin: int = 1
    chains: int = 4
    monitor: tuple[str, ...] | None = None
    scan: str = "fixed"
    target_ess: float = 1000
    time_limit: float | None = DEFAULT_TIME_LIMIT
    memory_gb: float | None = None


class ModelSource(NamedTuple):
    """A model as BUGS text and data, with its variables' coords, dimension names and metadata."""

    text: str
    file: str
    data: dict[str, FloatArray]
    labels: dict[str, AxisLabels]
    dims: dict[str, tuple[str | None, ...]]
    variable_info: Mapping[str, VariableInfo] = {}


class RunState:
    """The state of a run between two batches of sweeps.

    `status` is running, interrupted, time_limit, finished or hopeless (stopped because it cannot
    converge). `snapshots` and `inits` have one mapping per chain, and `timings` are in seconds.

    Parameters
    ----------
    settings
        The requested settings.
    draws
        The draws retained after the burn-in.
    burn_in_trace
        Thinned draws from the burn-in.
    target_sweep_count
        The length of the current phase, in sweeps, at which the stopping rule is next evaluated.
    """

    def __init__(
        self,
        settings: SamplingSettings,
        draws: Draws,
        burn_in_trace: DrawBuffer,
        target_sweep_count: int,
    ) -> None:
        self.settings = settings
        self.draws = draws
        self.burn_in_trace = burn_in_trace
        self.target_sweep_count = target_sweep_count
        self.max_row_count = draws.main.buffer.shape[1]  # an automatic run is thinned to fit this
        self.version = __version__
        self.is_adapting = True
        self.discarded_sweep_count = 0  # sweeps reassigned to the burn-in after adaptation
        self.status = "running"
        self.timings = {"compile": 0.0, "burn_in": 0.0, "sampling": 0.0}
        self.snapshots: list[dict[str, NDArray[Any]]] = []
        self.inits: list[dict[str, FloatArray]] = []
        # The element name and the cause of each problem found with auxiliary chains.
        self.exploration_problems: Sequence[Sequence[str]] = ()
        # Finds those problems when they are first needed, if no stopping rule needed them.
        self.deferred_exploration_check: Callable[[RunState], Sequence[Sequence[str]]] | None = None
        self.cached_verdict: Verdict | None = None

    def __copy__(self) -> RunState:
        duplicate = object.__new__(RunState)
        vars(duplicate).update(vars(self), deferred_exploration_check=None)
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        self.run_deferred_check()  # its machine code cannot be pickled
        return vars(self)

    def run_deferred_check(self) -> None:
        """Bring `exploration_problems` up to date."""
        if check := self.deferred_exploration_check:
            self.exploration_problems, self.deferred_exploration_check = check(self), None

    @property
    def burn_in(self) -> int:
        return self.burn_in_trace.sweep_count + self.discarded_sweep_count

    @property
    def verdict(self) -> Verdict:
        """The convergence verdict, computed on first access unless the stopping rule cached it."""
        if self.cached_verdict is None:
            self.run_deferred_check()
            is_finished = self.status not in ("running", "interrupted")
            stop_reason = _STOP_REASONS.get(self.status, "")
            self.cached_verdict = assess_convergence(
                self.draws,
                self.settings.target_ess,
                stop_reason,
                is_finished,
                self.exploration_problems,
            )
        return self.cached_verdict
