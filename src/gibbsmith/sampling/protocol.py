"""Interfaces between the runner, the samplers (compiled or custom) and the models."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import DataError
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.run_state import ModelSource, RunState

if TYPE_CHECKING:
    from gibbsmith.explain.rendering import Explanation
    from gibbsmith.graph.graph import Graph

# Saved fits store snapshots, so their keys are part of the file format.
type Snapshot = dict[str, NDArray[Any]]


class IncompatibleSnapshotError(DataError):
    """Saved chains cannot be restored exactly. `cause` is a clause that gives the reason."""

    def __str__(self) -> str:
        return f"The chains cannot be continued exactly: {self.cause}."


class RecordedVariable(NamedTuple):
    """A variable's columns in a row of draws: `prod(shape)` from `start_column`, row-major.

    Undefined elements are NaN in every draw. If `is_monitored` is false, the variable is recorded
    only for the stopping rule.
    """

    name: str
    shape: tuple[int, ...]
    start_column: int
    is_monitored: bool
    is_discrete: bool


class Chain(Protocol):
    """A Markov chain. Its draws do not depend on how its sweeps are split between calls.

    An exception within a call leaves the chain in an invalid state.
    """

    def run_sweeps(self, sweep_count: int) -> None:
        """Run `sweep_count` sweeps without recording draws."""

    def record_draws(self, out: FloatArray, thin: int) -> None:
        """Fill the C-contiguous (draw, column) array `out`, with one row every `thin` sweeps."""

    def stop_tuning(self) -> None:
        """End burn-in, and with it the adaptation of the updates."""

    def take_snapshot(self) -> Snapshot:
        """Return copies of the state, the tuning parameters and the generator state."""


class SamplerBackend(Protocol):
    """Creates chains, which may then run on separate threads."""

    @property
    def variables(self) -> tuple[RecordedVariable, ...]:
        """The recorded variables, in column order."""

    @property
    def is_continuous_latent(self) -> NDArray[np.bool_]:
        """Whether each column is a continuous stochastic node; shape (column,)."""

    @property
    def min_warmup_sweeps(self) -> int:
        """The minimum burn-in that the updates need for adaptation."""

    @property
    def compile_seconds(self) -> float:
        """Time spent compiling so far. Burn-in may add to it."""

    def start_chains(self, seed: int, inits: Sequence[Mapping[str, Any] | None]) -> Sequence[Chain]:
        """Return the chains of a new run with `seed`, one for each of `inits`."""

    def find_exploration_problems(
        self, run_state: RunState, snapshots: Sequence[Snapshot]
    ) -> list[tuple[str, str]]:
        """Return the element names and causes of the problems that the draws cannot show."""

    def start_chain(self, seed: np.random.SeedSequence, inits: Mapping[str, Any] | None) -> Chain:
        """Return a chain seeded by `seed` at `inits`, with valid random values for the rest."""

    def restore_chain(self, snapshot: Snapshot) -> Chain:
        """Return a chain that continues exactly as the one that `snapshot` was taken from.

        Raise `IncompatibleSnapshotError` if that is impossible.
        """

    def iterate_saved_inits(
        self, snapshot: Snapshot, last_draw: Mapping[str, FloatArray]
    ) -> Iterator[Mapping[str, Any]]:
        """Yield `inits` for `start_chain` from an incompatible `snapshot` and from `last_draw`.

        Either may be empty. The most complete values come first, and any of them may be invalid.
        """


class SamplerFactory(Protocol):
    """A model or a custom sampler. It must be picklable to run on worker processes."""

    @property
    def source(self) -> ModelSource | None:
        """The text and data from which a saved fit is resumed; None for a custom sampler."""

    def sampler(self, monitor: tuple[str, ...] | None, scan: str) -> SamplerBackend:
        """Return the cached sampler that records `monitor` and uses the order `scan`."""


class GraphicalModel(SamplerFactory, Protocol):
    """The members of `Model` that a fit uses."""

    @property
    def graph(self) -> Graph: ...

    @property
    def observed(self) -> dict[str, FloatArray]: ...

    def explain(self) -> Explanation: ...
