"""Run chains through burn-in and sampling in short batches.

Checkpoints, progress, signals and the time limit are handled between batches. A batch or a
convergence check that outlasts a signal or the time limit is cancelled.
"""

import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.executors import ExecutorError
from gibbsmith.execution.progress import ProgressBar, print_note
from gibbsmith.execution.signals import Cancelled, StopRequest
from gibbsmith.execution.watchdog import Watchdog
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior.convergence import ConvergenceCheck
from gibbsmith.posterior.run_state import RunState
from gibbsmith.sampling import stopping
from gibbsmith.sampling.chain_pools import ChainPool, ExecutorChainPool, ThreadChainPool
from gibbsmith.sampling.draw_storage import DrawRecorder
from gibbsmith.sampling.protocol import SamplerBackend
from gibbsmith.sampling.run_setup import (
    MAX_OVERRUN_SECONDS,
    PreparedRun,
    get_time_limit,
    stop_at_time_limit,
)
from gibbsmith.sampling.settings import validate_cores

# All thresholds in this module are empirical.
_MAX_BATCH_GROWTH = 32  # the ratio of consecutive batch sizes
_MIN_BATCH_SECONDS = 1e-9  # avoids division by zero on a coarse clock
_MIN_DRAWS = 10  # per chain; a run with fewer may use `MAX_OVERRUN_SECONDS` to record them
_SIGNAL_GRACE_SECONDS = 0.2  # in which a batch may finish after a signal
_CHECKPOINT_INTERVAL_RANGE = (1.0, 20.0)  # seconds
_MAX_CHECKPOINT_TIME_FRACTION = 0.1  # of elapsed time, spent writing checkpoints
_MAX_VALUES_TO_TRIM = 1 << 23  # a smaller buffer is copied at the end to free its unused rows


class ExecutionOptions(NamedTuple):
    """Options that control how a run is executed, and never affect its draws."""

    cores: int | None = None
    progress: bool = True
    executor: Any = None
    save_checkpoint: Callable[[], None] | None = None


def run_chains(run: PreparedRun, options: ExecutionOptions) -> None:
    """Advance the chains of `run` and update its run state, unless its set-up timed out."""
    if run.sampler is not None:
        Runner(run.sampler, run, options).run_chains()
    elif options.progress:
        print_note("The time limit expired while the sampler was being set up. Raise the limit.")


@limit_blas_threads()
def _find_problems(sampler: SamplerBackend, run_state: RunState) -> list[tuple[str, str]]:
    return sampler.find_exploration_problems(run_state, run_state.snapshots)


class Runner:
    """Advances the chains of `run` until it ends, times out or is interrupted."""

    def __init__(
        self, sampler: SamplerBackend, run: PreparedRun, options: ExecutionOptions
    ) -> None:
        self._sampler = sampler
        self._run_state = run.run_state
        self._options = options
        self._progress_bar = ProgressBar(options.progress)
        self._max_batch_sweeps, self._seconds_per_sweep = 1, 0.0
        self._start_time = self._last_timing_update = perf_counter()
        self._counted_compile_seconds = sampler.compile_seconds
        self._next_checkpoint_time = (
            self._start_time - run.setup_seconds + _CHECKPOINT_INTERVAL_RANGE[0]
        )
        self._remaining_seconds = max(get_time_limit(run.run_state.settings) - run.setup_seconds, 0)
        # If set-up has used up the limit, a shortened burn-in would leave a resumed run untuned.
        self._can_shorten_burn_in = self._remaining_seconds > min(
            run.setup_seconds, MAX_OVERRUN_SECONDS
        )
        self._stop_request = stop_request = StopRequest()
        self._watchdog = Watchdog(
            self._remaining_seconds + MAX_OVERRUN_SECONDS,
            lambda: stop_request.request_time + _SIGNAL_GRACE_SECONDS,
        )
        self._chain_pool: ChainPool = ThreadChainPool(
            sampler, run.chains, validate_cores(options.cores), self._watchdog, stop_request
        )
        if options.executor is not None and run.sampler_factory is not None:
            snapshots = self._chain_pool.take_snapshots()
            self._chain_pool = ExecutorChainPool(
                snapshots, options.executor, run.sampler_factory, self._watchdog
            )

    def run_chains(self) -> None:
        """Run the remaining burn-in and sampling."""
        run_state = self._run_state
        with self._stop_request, self._watchdog:
            try:
                if run_state.is_adapting:
                    self._run_burn_in()
                self._run_sampling()
            except (Cancelled, KeyboardInterrupt) as error:  # Ctrl-C also reaches worker processes
                if isinstance(error, Cancelled) and not self._stop_request.is_requested:
                    stop_at_time_limit(run_state)
                else:
                    run_state.status, run_state.cached_verdict = "interrupted", None
            except ExecutorError as error:
                has_sweeps = run_state.burn_in + run_state.draws.main.sweep_count > 0
                if not (has_sweeps or self._stop_request.is_requested):
                    raise
                run_state.status = "interrupted"
                self._progress_bar.clear_line()
                print_note(str(error))
            finally:
                self._progress_bar.clear_line()
            run_state.snapshots = []  # frees those of the last checkpoint
            run_state.snapshots = self._chain_pool.take_snapshots()
            self._update_timings()
            main = run_state.draws.main
            if run_state.settings.draws is None and main.buffer.size < _MAX_VALUES_TO_TRIM:
                run_state.draws.main = main.copy_with_capacity(main.row_count)

    def _run_burn_in(self) -> None:
        """Run the burn-in. If its length is automatic, it takes at most half the remaining time."""
        run_state = self._run_state
        can_shorten = run_state.settings.burn_in is None and self._can_shorten_burn_in
        deadline = self._start_time + (
            self._remaining_seconds / 2
            if can_shorten
            else self._remaining_seconds + MAX_OVERRUN_SECONDS
        )
        while True:
            run_state.burn_in_trace.thin_to_fit(run_state.target_sweep_count)
            recorder = DrawRecorder(run_state.draws.layout.column_count, run_state.burn_in_trace)
            is_target_reached = self._advance_to_target(recorder, "Burn-in", deadline)
            if not (is_target_reached or can_shorten):
                run_state.status = "time_limit"
                return
            if not (
                is_target_reached
                and stopping.should_double_burn_in(run_state, self._sampler.min_warmup_sweeps)
            ):
                break
            run_state.target_sweep_count *= 2
        self._chain_pool.stop_tuning()
        self._update_timings()
        run_state.is_adapting = False
        run_state.target_sweep_count = max(  # a restarted run already has draws
            stopping.get_initial_sweep_count(run_state), run_state.draws.main.sweep_count
        )

    def _run_sampling(self) -> None:
        run_state, settings = self._run_state, self._run_state.settings
        draws = run_state.draws
        while run_state.status == "running":
            draws.main.thin_to_fit(run_state.target_sweep_count)
            buffers = draws.main, draws.thinned, draws.moments
            recorder = DrawRecorder(draws.layout.column_count, *buffers, settings.thin)
            if not self._advance_to_target(
                recorder, "Sampling", self._start_time + self._remaining_seconds
            ):
                run_state.status = "time_limit"
                if self._watchdog.run_cancellable_task(lambda: run_state.verdict.converged):
                    run_state.cached_verdict = None
                    self._check_exploration()
            elif settings.draws is not None:
                if stopping.can_reach_target_ess(run_state):
                    run_state.deferred_exploration_check = partial(_find_problems, self._sampler)
                run_state.status = "finished"
            elif not stopping.extend_burn_in(run_state):
                self._apply_stopping_rule()

    def _apply_stopping_rule(self) -> None:
        run_state, run_task = self._run_state, self._watchdog.run_cancellable_task
        check = run_task(lambda: ConvergenceCheck(run_state.draws, run_state.settings.target_ess))
        if check.passed:
            self._check_exploration()
        run_task(lambda: stopping.apply_stopping_rule(run_state, check))

    def _check_exploration(self) -> None:
        run_state, snapshots = self._run_state, self._chain_pool.take_snapshots()
        run_state.exploration_problems = self._watchdog.run_cancellable_task(
            lambda: self._sampler.find_exploration_problems(run_state, snapshots)
        )

    def _advance_to_target(self, recorder: DrawRecorder, label: str, deadline: float) -> bool:
        """Run to `target_sweep_count`. Return False if `deadline` is reached first."""
        run_state = self._run_state
        while recorder.sweep_count < run_state.target_sweep_count:
            if self._stop_request.is_requested or self._watchdog.overdue_seconds >= 0:
                raise Cancelled
            now = perf_counter()
            max_sweeps = min(
                self._max_batch_sweeps, run_state.target_sweep_count - recorder.sweep_count
            )
            if now >= deadline and (
                run_state.is_adapting or run_state.draws.main.row_count >= _MIN_DRAWS
            ):
                return False
            if 0 < (remaining_seconds := deadline - now) < max_sweeps * self._seconds_per_sweep:
                max_sweeps = math.ceil(remaining_seconds / self._seconds_per_sweep)
            if self._options.save_checkpoint and now >= self._next_checkpoint_time:
                self._write_checkpoint(self._options.save_checkpoint)
                now = perf_counter()
            batch = recorder.plan_batch(max_sweeps)
            self._chain_pool.run_batch(
                batch, recorder, batch.total_sweeps * self._seconds_per_sweep
            )
            recorder.commit_batch(batch)
            self._update_batch_size(batch.total_sweeps, perf_counter() - now)
            self._progress_bar.show_progress(
                label, recorder.sweep_count, run_state.target_sweep_count
            )
        return True

    def _update_batch_size(self, sweep_count: int, elapsed_seconds: float) -> None:
        """Set the batch size so that a batch takes `batch_seconds`.

        Short, truncated batches are ignored, because overhead dominates their duration.
        """
        if (
            2 * sweep_count >= self._max_batch_sweeps
            or elapsed_seconds > self._chain_pool.batch_seconds / 10
        ):
            self._seconds_per_sweep = max(elapsed_seconds, _MIN_BATCH_SECONDS) / sweep_count
            target_sweeps = int(self._chain_pool.batch_seconds / self._seconds_per_sweep)
            self._max_batch_sweeps = max(
                1, min(target_sweeps, _MAX_BATCH_GROWTH * self._max_batch_sweeps)
            )

    def _update_timings(self) -> None:
        now = perf_counter()
        compile_seconds = self._sampler.compile_seconds
        timings = self._run_state.timings
        new_compile_seconds = min(
            compile_seconds - self._counted_compile_seconds, now - self._last_timing_update
        )
        timings["compile"] += new_compile_seconds
        timings["burn_in" if self._run_state.is_adapting else "sampling"] += (
            now - self._last_timing_update - new_compile_seconds
        )
        self._last_timing_update = now
        self._counted_compile_seconds = compile_seconds

    def _write_checkpoint(self, save_checkpoint: Callable[[], None]) -> None:
        self._update_timings()
        self._run_state.snapshots = self._chain_pool.take_snapshots()
        try:
            save_checkpoint()
        except GibbsmithError as error:
            self._progress_bar.clear_line()
            print_note(f"A checkpoint could not be written; the run continues. {error}")
        now = perf_counter()
        (min_interval, max_interval) = _CHECKPOINT_INTERVAL_RANGE
        interval = min(max((now - self._start_time) / 2, min_interval), max_interval)
        self._next_checkpoint_time = now + max(
            interval, (now - self._last_timing_update) / _MAX_CHECKPOINT_TIME_FRACTION
        )
