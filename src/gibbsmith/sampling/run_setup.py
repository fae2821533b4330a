"""Set up a new or continued run within its time limit: the sampler, the run state and the chains.

A continued run restores its chains exactly if it can. Otherwise it restarts them from their saved
values, with a new burn-in.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.errors import DataError, LimitError
from gibbsmith.execution.progress import print_note
from gibbsmith.execution.signals import Cancelled
from gibbsmith.execution.watchdog import Watchdog
from gibbsmith.files.escaping import to_printable
from gibbsmith.posterior.draw_layout import DrawLayout, FloatArray, PosteriorVariable
from gibbsmith.posterior.draws import Draws, RunningMoments
from gibbsmith.posterior.run_state import ModelSource, RunState, SamplingSettings
from gibbsmith.posterior.selection import get_variable_name, resolve_selector
from gibbsmith.sampling import stopping
from gibbsmith.sampling.draw_storage import allocate_draws, check_draws_memory_limit
from gibbsmith.sampling.layout_matching import build_matching_sampler
from gibbsmith.sampling.protocol import (
    Chain,
    IncompatibleSnapshotError,
    SamplerBackend,
    SamplerFactory,
)
from gibbsmith.version import __version__

# Both are empirical.
MAX_OVERRUN_SECONDS = 1.0  # after the time limit, work in progress is cancelled
_MIN_SETUP_TIMEOUT_SECONDS = 3.0  # covers a cold start, so that a tiny limit still gives draws

type _ChainInits = Sequence[Mapping[str, Any] | None]

_limit_start_time: ContextVar[float | None] = ContextVar("limit_start_time", default=None)


class PreparedRun(NamedTuple):
    """A run that is ready for `Runner`, or whose set-up timed out, in which case `sampler` is None.

    `sampler_factory` builds the sampler on a worker, `setup_seconds` counts towards the time limit,
    and `restart_reason` says why the saved chains were not restored exactly.
    """

    run_state: RunState
    sampler: SamplerBackend | None = None
    chains: Sequence[Chain] = ()
    sampler_factory: Callable[[], SamplerBackend] | None = None
    setup_seconds: float = 0.0
    restart_reason: str = ""


def get_time_limit(settings: SamplingSettings) -> float:
    """Return the time limit that applies under `settings`, in seconds; infinite if none does."""
    return (settings.draws is None and settings.time_limit) or math.inf


def stop_at_time_limit(run_state: RunState) -> None:
    """End a run whose work was cancelled. Its draws are unchecked, so it has not converged."""
    run_state.status, run_state.cached_verdict = "time_limit", None
    if run_state.draws.main.row_count and not run_state.exploration_problems:
        run_state.exploration_problems = [(run_state.draws.layout.get_column_name(0), "short")]


@contextmanager
def start_time_limit() -> Iterator[None]:
    """Count the time limit of the enclosed run from now, unless an enclosing block already does."""
    token = _limit_start_time.set(_get_limit_start_time())
    try:
        yield
    finally:
        _limit_start_time.reset(token)


def _get_limit_start_time() -> float:
    return perf_counter() if (start_time := _limit_start_time.get()) is None else start_time


def _run_setup_task[Result](
    task: Callable[[], Result], settings: SamplingSettings, start_time: float
) -> Result | None:
    """Return `task()`, or None if the time limit, counted from `start_time`, expires first."""
    timeout = max(get_time_limit(settings) + MAX_OVERRUN_SECONDS, _MIN_SETUP_TIMEOUT_SECONDS)
    if timeout == math.inf:
        return task()
    with Watchdog(start_time + timeout - perf_counter()) as watchdog:
        try:
            return watchdog.run_cancellable_task(task)
        except Cancelled:
            if watchdog.overdue_seconds < 0:  # cancelled by an enclosing task
                raise
    return None


def build_within_time_limit[Result](
    build: Callable[[], Result], settings: SamplingSettings
) -> Result:
    """Return the model or graph `build()`. Raise `LimitError` at the time limit of `settings`."""
    if (result := _run_setup_task(build, settings, _get_limit_start_time())) is None:
        raise LimitError(
            f"The time limit of {settings.time_limit:g} s expired while the model was being built.",
            hint="Raise the time limit.",
        )
    return result


def _get_monitored_names(settings: SamplingSettings) -> tuple[str, ...] | None:
    """Return the variables to record: all of each one of which `monitor` selects an element."""
    return settings.monitor and tuple(dict.fromkeys(map(get_variable_name, settings.monitor)))


def start_run(
    factory: SamplerFactory, settings: SamplingSettings, inits: _ChainInits
) -> PreparedRun:
    """Set up a run of `factory`'s sampler under `settings`, with `inits` for each chain."""
    start_time = _get_limit_start_time()
    build_sampler = partial(factory.sampler, _get_monitored_names(settings), settings.scan)
    run_state = None

    def prepare_run() -> PreparedRun:
        nonlocal run_state
        sampler = build_sampler()
        run_state = _create_run_state(sampler, settings, factory.source)
        for selector in settings.monitor or ():  # an invalid subscript raises before sampling
            resolve_selector(run_state.draws.layout, selector)
        chains = sampler.start_chains(settings.seed, inits)
        return PreparedRun(run_state, sampler, chains, build_sampler, perf_counter() - start_time)

    run = _run_setup_task(prepare_run, settings, start_time)
    if run is None:
        run = PreparedRun(run_state or _create_run_state(None, settings, None))
        stop_at_time_limit(run.run_state)
    if factory.source and any(inits):
        run.run_state.inits = [dict(chain_inits or {}) for chain_inits in inits]
    return run


def _create_run_state(
    sampler: SamplerBackend | None, settings: SamplingSettings, source: ModelSource | None
) -> RunState:
    """Return the state before the first sweep. Without a `sampler`, it has no variables."""
    labels, dims = (source.labels, source.dims) if source else ({}, {})
    variables = (
        PosteriorVariable(*variable, labels.get(variable.name) or (), dims.get(variable.name) or ())
        for variable in (sampler.variables if sampler else ())
    )
    layout = DrawLayout(variables, sampler.is_continuous_latent if sampler else np.zeros(0, bool))
    draws = allocate_draws(layout, settings)
    burn_in = stopping.get_initial_burn_in(settings, sampler.min_warmup_sweeps if sampler else 0)
    trace = stopping.allocate_burn_in_trace(layout, settings.chains, burn_in)
    return RunState(settings, draws, trace, burn_in)


def resume_run(
    factory: SamplerFactory,
    previous: RunState,
    extra_draws: int | None,
    time_limit: float | None,
    progress: bool,
) -> PreparedRun:
    """Set up the continuation of `previous`, which is not modified.

    The run will add `extra_draws` to each chain or, if that is None, finish as first requested.
    `time_limit`, unless it is None, replaces the saved limit. A note reports a restart, and, if
    `progress` is true, an exact continuation.
    """
    start_time = _get_limit_start_time()
    settings = previous.settings._replace(time_limit=time_limit or previous.settings.time_limit)
    if extra_draws is not None:
        settings = settings._replace(draws=previous.draws.main.row_count + extra_draws)
    sweep_count = previous.burn_in + previous.draws.main.sweep_count
    if not (previous.snapshots or sweep_count) and factory.source:  # set-up had timed out
        return start_run(factory, settings, previous.inits or [None] * settings.chains)
    run_state = _copy_run_state(previous, settings)
    if extra_draws is not None and not run_state.is_adapting:
        run_state.target_sweep_count = stopping.get_initial_sweep_count(run_state)
    variables = [variable[:3] for variable in previous.draws.layout.variables]
    build_sampler = partial(
        build_matching_sampler, factory, _get_monitored_names(settings), settings.scan, variables
    )

    def prepare_run() -> PreparedRun:
        sampler, restart_reason = build_sampler(), ""
        try:
            chains = _restore_chains(sampler, previous)
        except IncompatibleSnapshotError as error:
            restart_reason = error.cause
            chains = [
                _restart_chain(sampler, previous, chain_index, sweep_count)
                for chain_index in range(settings.chains)
            ]
        setup_seconds = perf_counter() - start_time
        return PreparedRun(run_state, sampler, chains, build_sampler, setup_seconds, restart_reason)

    if (run := _run_setup_task(prepare_run, settings, start_time)) is None:
        stop_at_time_limit(run_state)
        return PreparedRun(run_state)
    if run.sampler and run.restart_reason:
        _restart_burn_in(run_state, run.sampler.min_warmup_sweeps)
        print_note(
            f"Note: the chains cannot be continued exactly, because {run.restart_reason}. They "
            "restart from their saved values, and new draws are appended after another burn-in."
        )
    elif progress:
        print_note("Continuing the chains exactly, from their saved states.")
    return run


def _copy_run_state(previous: RunState, settings: SamplingSettings) -> RunState:
    """Return a running copy of `previous`, with capacity for the draws that `settings` requests."""
    run_state, draws, trace = copy.copy(previous), previous.draws, previous.burn_in_trace
    run_state.settings, run_state.status, run_state.cached_verdict = settings, "running", None
    run_state.exploration_problems = ()
    run_state.timings = dict(previous.timings)
    row_count = settings.draws or previous.max_row_count
    check_draws_memory_limit(settings, row_count, draws.main.buffer.shape[2])
    run_state.burn_in_trace = trace.copy_with_capacity(trace.buffer.shape[1])
    run_state.draws = Draws(
        draws.layout,
        draws.main.copy_with_capacity(row_count),
        draws.thinned and draws.thinned.copy_with_capacity(draws.thinned.buffer.shape[1]),
        draws.moments and RunningMoments(draws.moments.sums.copy(), draws.moments.counts.copy()),
    )
    return run_state


def _restore_chains(sampler: SamplerBackend, previous: RunState) -> list[Chain]:
    if previous.version != __version__:
        raise IncompatibleSnapshotError(
            f"they were saved by gibbsmith {to_printable(str(previous.version))}, "
            f"and this is {__version__}"
        )
    if not previous.snapshots:
        raise IncompatibleSnapshotError("their states were not saved")
    return [sampler.restore_chain(snapshot) for snapshot in previous.snapshots]


def _restart_chain(
    sampler: SamplerBackend, previous: RunState, chain_index: int, sweep_count: int
) -> Chain:
    """Start a new chain at the first valid values that `previous` has for `chain_index`.

    The run's `sweep_count` selects a random stream that no earlier chain of the run has used.
    """
    seed = np.random.SeedSequence(previous.settings.seed, spawn_key=(chain_index, sweep_count))
    snapshot = previous.snapshots[chain_index] if previous.snapshots else {}
    last_draw = dict(_iterate_last_values(previous.draws, chain_index))
    for inits in sampler.iterate_saved_inits(snapshot, last_draw):
        with suppress(DataError):
            return sampler.start_chain(seed, inits)
    return sampler.start_chain(seed, previous.inits[chain_index] if previous.inits else None)


def _iterate_last_values(draws: Draws, chain_index: int) -> Iterator[tuple[str, FloatArray]]:
    for variable in draws.layout.variables:
        if len(values := draws.get_buffer(variable).get_variable_view(variable)[chain_index]):
            yield variable.name, values[-1]


def _restart_burn_in(run_state: RunState, min_warmup_sweeps: int) -> None:
    """Make `run_state` begin a new burn-in, which also covers the rest of an unfinished one."""
    settings = run_state.settings
    sweep_count = stopping.get_initial_burn_in(settings._replace(burn_in=None), min_warmup_sweeps)
    if run_state.is_adapting:
        remaining_sweeps = run_state.target_sweep_count - run_state.burn_in_trace.sweep_count
        sweep_count = max(sweep_count, remaining_sweeps)
    run_state.discarded_sweep_count = run_state.burn_in
    run_state.burn_in_trace = stopping.allocate_burn_in_trace(
        run_state.draws.layout, settings.chains, sweep_count
    )
    run_state.target_sweep_count, run_state.is_adapting = sweep_count, True
    run_state.version, run_state.snapshots = __version__, []
