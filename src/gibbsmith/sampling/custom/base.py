"""Base classes of the custom Gibbs and Metropolis samplers, whose state is a Python object."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.run_state import RunState
from gibbsmith.sampling.protocol import RecordedVariable, Snapshot

CHAIN_STATE_KEY = "walker"  # of a custom chain's snapshot


class ChainState:
    """The mutable part of a chain: the user's state and the random generator."""

    def __init__(self, state: Any, rng: np.random.Generator) -> None:
        self.state, self.rng = state, rng


def call_user_function(description: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, wrapping any exception in one that names `description`."""
    try:
        return function(*arguments)
    except GibbsmithError:
        raise
    except Exception as error:
        raise GibbsmithError(f"{description} raised {type(error).__name__}: {error}") from error


def is_numeric(value: Any) -> bool:
    """Return whether `value` converts to a boolean, integer or floating-point array."""
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError, TypeError:
        return False


class CustomSampler(ABC):
    """A `SamplerBackend` that calls Python functions. It is also its own `SamplerFactory`."""

    source = None
    compile_seconds = 0.0
    min_warmup_sweeps = 0
    variables: tuple[RecordedVariable, ...]

    def infer_layout(
        self,
        pilot_draws: Sequence[Mapping[str, Any]],
        monitor: Sequence[str] | None,
        may_be_constant: Collection[str] = (),
    ) -> None:
        """Infer the variables' shapes and discreteness from `pilot_draws`, one per sweep.

        The convergence check does not report variables in `may_be_constant` as stuck.
        """
        for name in monitor or ():
            if name not in pilot_draws[0]:
                hint = suggest_name(name, pilot_draws[0]) or f"It has {', '.join(pilot_draws[0])}."
                raise GibbsmithError(f"The sampler has no variable {name} to monitor.", hint=hint)
        variables, continuous_masks, start = [], [], 0
        for name, first_value in pilot_draws[0].items():
            for values in pilot_draws:
                _validate_value(
                    name, values.get(name), np.shape(first_value) if is_numeric(first_value) else ()
                )
            pilot_values = np.array([values[name] for values in pilot_draws])
            is_integer_valued = (pilot_values != pilot_values[0]).any() and (
                pilot_values == np.round(pilot_values.astype(float))
            ).all()
            is_discrete = bool(pilot_values.dtype.kind != "f" or is_integer_valued)
            is_monitored = monitor is None or name in monitor
            variables.append(
                RecordedVariable(name, pilot_values.shape[1:], start, is_monitored, is_discrete)
            )
            continuous_masks.append(
                np.full(pilot_values[0].size, not is_discrete and name not in may_be_constant)
            )
            start += pilot_values[0].size
        self.variables = tuple(variables)
        self.is_continuous_latent = np.concatenate(continuous_masks)

    @abstractmethod
    def build_chain_state(self, inits: Any, rng: np.random.Generator) -> ChainState: ...

    @abstractmethod
    def run_sweep(self, chain_state: Any) -> None: ...

    @abstractmethod
    def get_recorded_values(self, chain_state: Any) -> Mapping[str, Any]:
        """Return the values to record, by variable name."""

    def end_burn_in(self, chain_state: Any) -> None:  # noqa: B027
        """Reset any counters in `chain_state`. The default does nothing."""

    def sampler(self, monitor: tuple[str, ...] | None, scan: str) -> Self:
        return self

    def start_chains(self, seed: int, inits: Sequence[Any]) -> list[CustomChain]:
        seeds = np.random.SeedSequence(seed).spawn(len(inits))
        return list(map(self.start_chain, seeds, inits, strict=True))

    def find_exploration_problems(
        self, run_state: RunState, snapshots: Sequence[Snapshot]
    ) -> list[tuple[str, str]]:
        """Return no problems: the support and the density of a custom sampler are unknown."""
        return []

    def start_chain(self, seed: np.random.SeedSequence, inits: Any) -> CustomChain:
        return CustomChain(self, self.initialise_chain_state(inits, np.random.default_rng(seed)))

    def initialise_chain_state(self, inits: Any, rng: np.random.Generator) -> Any:
        state = call_user_function("inits", inits, rng) if callable(inits) else inits
        return self.build_chain_state(state, rng)

    def restore_chain(self, snapshot: Snapshot) -> CustomChain:
        return CustomChain(self, copy.deepcopy(snapshot[CHAIN_STATE_KEY].item()))

    def iterate_saved_inits(
        self, snapshot: Snapshot, last_draw: Mapping[str, FloatArray]
    ) -> Iterator[Mapping[str, Any]]:
        raise GibbsmithError(
            "Cannot resume: the states of the hand-written chains are unavailable."
        )


class CustomChain:
    """A `Chain` whose snapshots hold Python objects: they are sent to workers but never saved."""

    def __init__(self, sampler: CustomSampler, chain_state: ChainState) -> None:
        self._sampler, self._chain_state = sampler, chain_state

    def run_sweeps(self, sweep_count: int) -> None:
        run_sweep, chain_state = self._sampler.run_sweep, self._chain_state
        for _ in range(sweep_count):
            run_sweep(chain_state)

    def record_draws(self, out: FloatArray, thin: int) -> None:
        column_spans = [
            (
                variable.name,
                variable.shape,
                variable.start_column,
                variable.start_column + math.prod(variable.shape),
            )
            for variable in self._sampler.variables
        ]
        for row in out:
            self.run_sweeps(thin)
            values = self._sampler.get_recorded_values(self._chain_state)
            for name, shape, start, end in column_spans:
                if isinstance(value := values.get(name), float | int) and not shape:
                    row[start] = value
                else:
                    row[start:end] = _validate_value(name, value, shape).ravel()

    def stop_tuning(self) -> None:
        self._sampler.end_burn_in(self._chain_state)

    def take_snapshot(self) -> Snapshot:
        return {CHAIN_STATE_KEY: np.array(copy.deepcopy(self._chain_state), dtype=object)}


def _validate_value(name: str, value: Any, shape: tuple[int, ...]) -> np.typing.NDArray[Any]:
    if not is_numeric(value):
        hint = "Does its function return the new value?" if value is None else None
        raise GibbsmithError(f"{name} must be numeric, but is {value!r:.80}.", hint=hint)
    if (array := np.asarray(value)).shape != shape:
        raise GibbsmithError(f"{name} had the shape {shape}, and now has {array.shape}.")
    return array
