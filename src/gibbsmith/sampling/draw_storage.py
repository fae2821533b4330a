"""Allocate the draws of a run within a memory budget, and record batches into them."""

import math

import numpy as np

from gibbsmith.execution.memory_limits import (
    BYTES_PER_VALUE,
    check_memory_limit,
    get_memory_limit_bytes,
    get_system_memory_bytes,
)
from gibbsmith.posterior.draw_layout import DrawLayout, FloatArray
from gibbsmith.posterior.draws import DrawBuffer, Draws, RunningMoments
from gibbsmith.posterior.run_state import SamplingSettings
from gibbsmith.sampling.chain_pools import SweepBatch

DEFAULT_MEMORY_FRACTION = 0.25  # of system memory, for an automatic-length run; empirical

# Buffer sizes of an automatic-length run. All are empirical.
_DRAWS_PER_EFFECTIVE_DRAW = 16  # thinning to between 8 and 16 loses almost no precision
_MAX_STORED_DRAWS = 4_000_000  # over all chains
_MIN_PREFERRED_ROWS = 2000  # per chain
_MAX_REQUIRED_ROWS = 4000  # per chain; a budget that holds this many is always sufficient
_MIN_THINNED_ROWS = 4  # per chain, for variables too large to store at every draw
_MAX_SCRATCH_VALUES = 1 << 22  # per batch, over all chains

_MOMENT_ROWS = 3  # rows per chain in `RunningMoments.sums`


def check_draws_memory_limit(settings: SamplingSettings, row_count: int, column_count: int) -> None:
    """Raise `LimitError` if (chains, `row_count`, `column_count`) draws exceed the memory limit."""
    check_memory_limit(
        f"{settings.chains} chains of {row_count:,} draws of {column_count:,} values",
        settings.chains * row_count * column_count,
        "Lower draws (and raise thin), name fewer variables in monitor, or leave draws unset "
        "so that the run is thinned to fit in memory.",
        settings.memory_gb,
    )


def allocate_draws(layout: DrawLayout, settings: SamplingSettings) -> Draws:
    """Return uninitialised draw buffers. The operating system commits pages on first write.

    If an automatic-length run cannot store enough full rows, the main buffer holds a subsample of
    the large variables' columns. All their columns then get a thinned buffer and running moments.
    """
    chain_count = settings.chains
    thin = settings.thin
    column_count = max(layout.column_count, 1)
    if settings.draws is not None:
        check_draws_memory_limit(settings, settings.draws, layout.column_count)
        return Draws(
            layout, DrawBuffer(np.empty((chain_count, settings.draws, layout.column_count)), thin)
        )

    total_draws = min(_DRAWS_PER_EFFECTIVE_DRAW * settings.target_ess, _MAX_STORED_DRAWS)
    preferred_rows = max(math.ceil(total_draws / chain_count), _MIN_PREFERRED_ROWS)
    budget = int(
        min(
            get_memory_limit_bytes(settings.memory_gb, DEFAULT_MEMORY_FRACTION),
            get_system_memory_bytes(),
        )
    )
    budget //= BYTES_PER_VALUE * chain_count  # values per chain
    required_rows = min(preferred_rows // 4, _MAX_REQUIRED_ROWS)
    columns, large_variables = (
        (None, ())
        if budget // column_count >= required_rows
        else layout.subsample_columns(budget // 4 // preferred_rows)
    )
    hint = "Name fewer variables in monitor, run fewer chains, or raise memory_gb."
    if columns is None:
        row_count = min(preferred_rows, max(budget // column_count, required_rows))
        check_memory_limit(
            "The draws", chain_count * row_count * column_count, hint, settings.memory_gb
        )
        return Draws(
            layout, DrawBuffer(np.empty((chain_count, row_count, layout.column_count)), thin)
        )

    large_columns = np.concatenate([variable.columns for variable in large_variables])
    row_count = min(preferred_rows, max(budget // 2 // len(columns), required_rows))
    remaining_rows = (budget - row_count * len(columns)) // len(large_columns) - _MOMENT_ROWS
    thinned_rows = min(max(remaining_rows, _MIN_THINNED_ROWS), row_count)
    value_count = row_count * len(columns) + (thinned_rows + _MOMENT_ROWS) * len(large_columns)
    check_memory_limit(
        "Even thinned, the draws", chain_count * value_count, hint, settings.memory_gb
    )
    return Draws(
        layout,
        DrawBuffer(np.empty((chain_count, row_count, len(columns))), thin, columns),
        DrawBuffer(np.empty((chain_count, thinned_rows, len(large_columns))), thin, large_columns),
        RunningMoments(
            np.zeros((chain_count, _MOMENT_ROWS, len(large_columns))),
            np.zeros(chain_count, dtype=np.intp),
        ),
    )


class DrawRecorder:
    """Records batches: in place if `main` stores every column, and by copying otherwise.

    If `thinned` and `moments` are given, a row is recorded every `thin` sweeps, regardless of the
    strides of the buffers.
    """

    def __init__(
        self,
        column_count: int,
        main: DrawBuffer,
        thinned: DrawBuffer | None = None,
        moments: RunningMoments | None = None,
        thin: int = 1,
    ) -> None:
        self._column_count = column_count
        self._main = main
        self._thinned = thinned
        self._moments = moments
        self._sweeps_per_row = thin if thinned else main.sweep_stride
        self._column_spans = thinned.find_contiguous_slices() if thinned else []
        self.writes_in_place = main.columns is None

    @property
    def sweep_count(self) -> int:
        return self._main.sweep_count

    def plan_batch(self, max_sweeps: int) -> SweepBatch:
        """Return the next batch, of at most `max_sweeps` sweeps."""
        sweeps_to_next_row = self._sweeps_per_row - self.sweep_count % self._sweeps_per_row
        if max_sweeps < sweeps_to_next_row:
            return SweepBatch(0, max_sweeps)
        max_rows = (
            max_sweeps
            if self.writes_in_place
            else max(1, _MAX_SCRATCH_VALUES // (len(self._main.buffer) * self._column_count))
        )
        row_count = (
            1
            if sweeps_to_next_row < self._sweeps_per_row
            else min(max_sweeps // self._sweeps_per_row, max_rows)
        )
        batch = SweepBatch(row_count, sweeps_to_next_row)
        if self._thinned:
            self._thinned.thin_to_fit(self.sweep_count + batch.total_sweeps)
        return batch

    def get_buffer(self, chain_index: int, row_count: int) -> FloatArray:
        if self.writes_in_place:
            return self._main.buffer[
                chain_index, self._main.row_count : self._main.row_count + row_count
            ]
        return np.empty((row_count, self._column_count))

    def store_rows(self, chain_index: int, rows: FloatArray) -> None:
        if self.writes_in_place:
            return
        self._main.store_rows(chain_index, rows, self._sweeps_per_row)
        if self._thinned and self._moments:
            self._thinned.store_rows(chain_index, rows, self._sweeps_per_row)
            for row in rows:
                self._moments.add_row(chain_index, row, self._column_spans)

    def commit_batch(self, batch: SweepBatch) -> None:
        """Add `batch`, which every chain has finished, to the buffers' sweep counts."""
        self._main.sweep_count += batch.total_sweeps
        if self._thinned:
            self._thinned.sweep_count += batch.total_sweeps
