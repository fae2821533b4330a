"""Advance all chains of a run by one batch, on threads or on an executor's workers.

A batch is atomic: if it is cancelled, the chains and the stored draws are as they were before it.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import perf_counter, thread_time
from typing import Any, NamedTuple, Protocol

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.executors import ExecutorError, make_submit_function
from gibbsmith.execution.signals import Cancelled, StopRequest
from gibbsmith.execution.watchdog import Watchdog
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.sampling.protocol import Chain, SamplerBackend, Snapshot

_MIN_SECONDS_FOR_THREADS = 0.002  # shorter batches do not amortise starting a thread; empirical
_MAX_CACHED_SAMPLERS = 4  # per worker process
_MAX_CANCELLED_RUNS = 64  # that are remembered, to cancel their tasks on this process's threads
_FUTURE_POLL_SECONDS = 0.05
# The chains are copied after running for this long, and for this multiple of the time that copying
# takes. Both are empirical.
_MIN_SNAPSHOT_INTERVAL_SECONDS = 0.1
_SNAPSHOT_INTERVAL_RATIO = 40


class SweepBatch(NamedTuple):
    """`row_count` draws, `sweeps_per_row` sweeps apart.

    If `row_count` is 0, the batch is `sweeps_per_row` unrecorded sweeps.
    """

    row_count: int
    sweeps_per_row: int

    @property
    def total_sweeps(self) -> int:
        return max(self.row_count, 1) * self.sweeps_per_row

    def run_chain(self, chain: Chain, out: FloatArray) -> None:
        if self.row_count:
            chain.record_draws(out, self.sweeps_per_row)
        else:
            chain.run_sweeps(self.sweeps_per_row)


class DrawSink(Protocol):
    """Receives the draws of a batch. Different chains may call it concurrently."""

    writes_in_place: bool  # if true, `store_rows` does nothing

    def get_buffer(self, chain_index: int, row_count: int) -> FloatArray:
        """Return the (row_count, column) array to which a chain writes its next draws."""

    def store_rows(self, chain_index: int, rows: FloatArray) -> None:
        """Store `rows`, a chain's buffer, after every chain has finished the batch."""


class ChainPool(Protocol):
    """All chains of a run. `batch_seconds` is the target duration of a batch."""

    batch_seconds: float

    def run_batch(self, batch: SweepBatch, sink: DrawSink, expected_seconds: float) -> None:
        """Run `batch`, or raise `Cancelled`, after which only `take_snapshots` may be called."""

    def stop_tuning(self) -> None: ...

    def take_snapshots(self) -> list[Snapshot]:
        """Return the chains' states after the last complete batch."""


class ThreadChainPool:
    """Runs `chains` of `sampler` in this process, on the calling thread and `cores - 1` others.

    Cancelling a batch leaves chains in the middle of a sweep. Copying them before every batch would
    be too slow, so the pool keeps older snapshots and a log of the operations since then, and
    recovers by replaying the log.

    It uses `threading` directly, so that short runs need not import `concurrent.futures`.
    """

    batch_seconds = 0.1

    def __init__(
        self,
        sampler: SamplerBackend,
        chains: Sequence[Chain],
        cores: int,
        watchdog: Watchdog,
        stop_request: StopRequest,
    ) -> None:
        self._sampler, self._chains = sampler, list(chains)
        self._thread_count = min(cores, len(chains))
        self._watchdog, self._stop_request = watchdog, stop_request
        self._snapshots: list[Snapshot] = []
        self._replay_log: list[SweepBatch | None] = []  # None stands for `stop_tuning`
        self._replay_seconds = self._snapshot_interval = 0.0
        self._needs_recovery = False

    def run_batch(self, batch: SweepBatch, sink: DrawSink, expected_seconds: float) -> None:
        if self._replay_seconds >= self._snapshot_interval:
            self.take_snapshots()
        start_time = perf_counter()
        buffers = [sink.get_buffer(index, batch.row_count) for index in range(len(self._chains))]

        def run_chain(index: int) -> None:
            task = partial(batch.run_chain, self._chains[index], buffers[index])
            # A repeated signal also interrupts a user function that is blocked in a system call.
            task = partial(self._stop_request.run_cancellable_task, task, on_first_signal=False)
            # Cancelling costs a replay, so a batch that ends sooner than that is left to finish.
            self._watchdog.run_cancellable_task(task, self._replay_seconds)

        self._needs_recovery = True
        self._map_over_chains(run_chain, expected_seconds)
        self._needs_recovery = False
        self._replay_log.append(batch)
        self._replay_seconds += perf_counter() - start_time
        if not sink.writes_in_place:
            self._map_over_chains(
                lambda index: sink.store_rows(index, buffers[index]), expected_seconds
            )

    def stop_tuning(self) -> None:
        for chain in self._chains:
            chain.stop_tuning()
        self._replay_log.append(None)

    def take_snapshots(self) -> list[Snapshot]:
        if self._replay_log or not self._snapshots:
            if self._needs_recovery:
                self._map_over_chains(self._recover_chain, self._replay_seconds)
                self._needs_recovery = False
            self._snapshots, start_time = [], thread_time()  # frees the old snapshots first
            self._snapshots = [chain.take_snapshot() for chain in self._chains]
            self._replay_log, self._replay_seconds = [], 0.0
            self._snapshot_interval = max(
                _MIN_SNAPSHOT_INTERVAL_SECONDS,
                _SNAPSHOT_INTERVAL_RATIO * (thread_time() - start_time),
            )
        return self._snapshots

    def _recover_chain(self, index: int) -> None:
        self._chains[index] = chain = self._sampler.restore_chain(self._snapshots[index])
        for batch in self._replay_log:
            _apply_operation(self._sampler, chain, batch)

    def _map_over_chains(self, task: Callable[[int], None], expected_seconds: float) -> None:
        """Call `task` on each chain index, and raise the first exception after all threads end."""
        pending_indices = iter(range(len(self._chains)))
        errors: list[BaseException] = []

        @limit_blas_threads()
        def run_pending_tasks() -> None:
            try:
                for index in pending_indices:
                    task(index)
            except BaseException as error:
                errors.append(error)

        extra_thread_count = (
            self._thread_count - 1 if expected_seconds > _MIN_SECONDS_FOR_THREADS else 0
        )
        threads = [threading.Thread(target=run_pending_tasks) for _ in range(extra_thread_count)]
        for thread in threads:
            thread.start()
        run_pending_tasks()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]


def _apply_operation(sampler: SamplerBackend, chain: Chain, batch: SweepBatch | None) -> FloatArray:
    """Run `batch` on `chain`, or stop tuning if it is None, and return the draws."""
    rows = np.empty((batch.row_count if batch else 0, sampler.is_continuous_latent.size))
    if batch:
        batch.run_chain(chain, rows)
    else:
        chain.stop_tuning()
    return rows


class ExecutorChainPool:
    """Sends chains to workers as snapshots, so that a failed worker loses only one batch.

    `sampler_factory` builds the sampler on a worker. It is sent only after a cache miss there.
    """

    batch_seconds = 2.0

    def __init__(
        self,
        snapshots: list[Snapshot],
        executor: Any,
        sampler_factory: Callable[[], SamplerBackend],
        watchdog: Watchdog,
    ) -> None:
        self._snapshots = snapshots
        self._sampler_factory = sampler_factory
        self._watchdog = watchdog
        self._submit_task = make_submit_function(executor)
        self._cache_key = os.urandom(16)

    def run_batch(self, batch: SweepBatch, sink: DrawSink, expected_seconds: float) -> None:
        for index, rows in enumerate(self._dispatch_batch(batch)):
            buffer = sink.get_buffer(index, batch.row_count)
            buffer[...] = rows
            sink.store_rows(index, buffer)

    def stop_tuning(self) -> None:
        self._dispatch_batch(None)

    def take_snapshots(self) -> list[Snapshot]:
        return self._snapshots

    def _dispatch_batch(self, batch: SweepBatch | None) -> list[FloatArray]:
        results: dict[int, tuple[Snapshot, FloatArray]] = {}
        for sampler_factory in (None, self._sampler_factory):
            timeout_seconds = -self._watchdog.overdue_seconds
            task = _WorkerTask(self._cache_key, sampler_factory, batch, timeout_seconds)
            futures = {
                index: self._submit_task(partial(_run_task_on_worker, task, snapshot))
                for index, snapshot in enumerate(self._snapshots)
                if index not in results
            }
            try:
                for index, future in futures.items():
                    if (result := self._wait_for_result(future)) is not None:
                        results[index] = result
            except GibbsmithError:
                raise
            except Exception as error:
                raise ExecutorError.from_exception(error) from error
            finally:
                for future in futures.values():
                    future.cancel()
        if len(results) < len(self._snapshots):  # a worker timed out
            raise Cancelled
        self._snapshots = [results[index][0] for index in sorted(results)]
        return [results[index][1] for index in sorted(results)]

    def _wait_for_result(self, future: Any) -> Any:
        from concurrent.futures import wait

        while not future.done():
            if self._watchdog.overdue_seconds >= 0:
                _cancelled_cache_keys.append(self._cache_key)
                raise Cancelled
            wait([future], _FUTURE_POLL_SECONDS)
        return future.result()


class _WorkerTask(NamedTuple):
    """Run `batch`, or stop tuning if it is None, for at most `timeout_seconds`."""

    cache_key: bytes
    sampler_factory: Callable[[], SamplerBackend] | None
    batch: SweepBatch | None
    timeout_seconds: float


_sampler_cache: dict[bytes, SamplerBackend] = {}
_sampler_cache_lock = threading.Lock()
_cancelled_cache_keys: deque[bytes] = deque(maxlen=_MAX_CANCELLED_RUNS)


@limit_blas_threads()
def _run_task_on_worker(
    task: _WorkerTask, snapshot: Snapshot
) -> tuple[Snapshot, FloatArray] | None:
    """Return the snapshot and the draws after `task`.

    Return None if it is cancelled, or if no sampler is cached and it has no `sampler_factory`.
    """
    start_time = perf_counter()

    def get_stop_time() -> float:
        return start_time if task.cache_key in _cancelled_cache_keys else inf

    with Watchdog(task.timeout_seconds, get_stop_time) as watchdog, suppress(Cancelled):
        return watchdog.run_cancellable_task(partial(_advance_snapshot, task, snapshot))
    return None


def _advance_snapshot(task: _WorkerTask, snapshot: Snapshot) -> tuple[Snapshot, FloatArray] | None:
    with _sampler_cache_lock:
        if task.cache_key not in _sampler_cache:
            if task.sampler_factory is None:
                return None
            _sampler_cache[task.cache_key] = task.sampler_factory()
            if len(_sampler_cache) > _MAX_CACHED_SAMPLERS:
                del _sampler_cache[next(iter(_sampler_cache))]
        sampler = _sampler_cache[task.cache_key]
        chain = sampler.restore_chain(snapshot)
    rows = _apply_operation(sampler, chain, task.batch)
    return chain.take_snapshot(), rows
