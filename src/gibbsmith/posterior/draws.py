"""In-memory storage of draws: complete, thinned to a memory limit, or as running moments."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gibbsmith.posterior.draw_layout import DrawLayout, FloatArray, IndexArray, PosteriorVariable
from gibbsmith.posterior.selection import VariableSelection, resolve_selector, select_offsets

_MAX_BLOCK_SIZE = 1 << 17  # values; a block and its temporaries fit in the CPU cache


class DrawBuffer:
    """A preallocated array that stores every `sweep_stride`th sweep of each chain.

    Parameters
    ----------
    buffer
        Storage shaped (chain, row capacity, column).
    sweep_stride
        The thinning interval: row i contains sweep (i + 1) * sweep_stride.
    columns
        The sorted layout columns that are stored, or None for all.
    sweep_count
        The number of sweeps already recorded.
    """

    def __init__(
        self,
        buffer: FloatArray,
        sweep_stride: int,
        columns: IndexArray | None = None,
        sweep_count: int = 0,
    ) -> None:
        self.buffer = buffer
        self.sweep_stride = sweep_stride
        self.columns = columns
        self.sweep_count = sweep_count

    @property
    def row_count(self) -> int:
        return self.sweep_count // self.sweep_stride

    @property
    def values(self) -> FloatArray:
        """A (chain, row, column) view of the filled rows."""
        return self.buffer[:, : self.row_count]

    def get_layout_columns(self) -> IndexArray:
        """Return the layout column of each stored column."""
        return np.arange(self.buffer.shape[2]) if self.columns is None else self.columns

    def get_buffer_indices(self, columns: IndexArray) -> IndexArray:
        """Return the buffer index of each of the layout `columns`, which must be stored."""
        return columns if self.columns is None else np.searchsorted(self.columns, columns)

    def find_contiguous_slices(self) -> list[tuple[slice, slice]]:
        """Return (layout slice, buffer slice) pairs for short runs of consecutive columns."""
        columns = self.get_layout_columns()
        breaks = (np.flatnonzero(np.diff(columns) != 1) + 1).tolist()
        edges = sorted({*breaks, *range(0, len(columns), _MAX_BLOCK_SIZE // 4), len(columns)})
        return [
            (slice(columns[start], columns[end - 1] + 1), slice(start, end))
            for start, end in pairwise(edges)
        ]

    def get_variable_view(self, variable: PosteriorVariable) -> FloatArray:
        """Return a (chain, row, *shape) view of `variable`, which must be stored completely."""
        start = int(self.get_buffer_indices(np.array(variable.start_column)))
        block = self.values[:, :, start : start + variable.size]
        return block.reshape(*block.shape[:2], *variable.shape)

    def store_rows(self, chain: int, rows: FloatArray, input_stride: int) -> None:
        """Store those of the next `rows` of `chain` that fall on a multiple of `sweep_stride`.

        `rows` has shape (row, layout column), with `input_stride` sweeps between rows. The caller
        advances `sweep_count`.
        """
        row_stride = self.sweep_stride // input_stride
        selected_rows = rows[-(self.sweep_count // input_stride + 1) % row_stride :: row_stride]
        target = self.buffer[chain, self.row_count : self.row_count + len(selected_rows)]
        target[...] = selected_rows if self.columns is None else selected_rows[:, self.columns]

    def thin_to_fit(self, sweep_count: int) -> None:
        """Drop every other row, repeatedly, until `sweep_count` sweeps fit in the buffer."""
        while sweep_count // self.sweep_stride > self.buffer.shape[1]:
            self._move_rows_to_front(range(1, self.row_count, 2))
            self.sweep_stride *= 2

    def drop_first_rows(self, row_count: int) -> None:
        """Discard the first `row_count` rows of each chain."""
        self._move_rows_to_front(range(row_count, self.row_count))
        self.sweep_count -= row_count * self.sweep_stride

    def copy_with_capacity(self, row_capacity: int) -> DrawBuffer:
        """Return a copy that can store `row_capacity` rows per chain."""
        buffer = np.empty((self.buffer.shape[0], row_capacity, self.buffer.shape[2]))
        buffer[:, : self.row_count] = self.values
        return DrawBuffer(buffer, self.sweep_stride, self.columns, self.sweep_count)

    def _move_rows_to_front(self, rows: range) -> None:
        # Move in chunks, because NumPy copies the entire source of an overlapping assignment.
        chunk_size = max(1, _MAX_BLOCK_SIZE // max(self.buffer.shape[2], 1))
        for chain in self.buffer:
            for start in range(0, len(rows), chunk_size):
                source_rows = rows[start : start + chunk_size]
                chain[start : start + len(source_rows)] = chain[
                    source_rows.start : source_rows.stop : source_rows.step
                ]


class RunningMoments:
    """Each chain's running mean and variance, as sums shifted by the chain's first values.

    `sums` has shape (chain, 3, column), and `counts` is the (chain,) number of rows added.
    """

    def __init__(self, sums: FloatArray, counts: IndexArray) -> None:
        self.sums = sums  # (chain, 3, column): the origin, the sum, the sum of squares
        self.counts = counts

    def add_row(
        self, chain: int, row: FloatArray, column_spans: Sequence[tuple[slice, slice]]
    ) -> None:
        """Add the (layout column,) array `row`, which is overwritten, to the sums of `chain`.

        `column_spans` comes from `DrawBuffer.find_contiguous_slices`. Rows are added one at a time,
        so that rounding does not depend on the batch size.
        """
        with np.errstate(all="ignore"):
            for columns, buffer_indices in column_spans:
                values, (origin, total, squares) = row[columns], self.sums[chain, :, buffer_indices]
                if not self.counts[chain]:
                    origin[...] = values
                values -= origin
                total += values
                values *= values
                squares += values
        self.counts[chain] += 1

    def compute_mean_sd_r_hat(
        self, buffer_indices: IndexArray | slice
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the mean, sd and unsplit R-hat of the columns at `buffer_indices`."""
        origin, total, squares = self.sums[:, :, buffer_indices].swapaxes(0, 1)
        counts = self.counts[:, None]
        with np.errstate(all="ignore"):
            means = origin + total / counts
            within = np.maximum((squares - total**2 / counts) / (counts - 1), 0).mean(axis=0)
            between = means.var(axis=0) * len(means) / max(len(means) - 1, 1)
            variance = within * (1 - 1 / counts.mean()) + between
            return means.mean(axis=0), np.sqrt(variance), np.sqrt(variance / within)


class Draws:
    """The retained draws of a run, with columns described by `layout`.

    Normally `main` stores all columns. If they would exceed the memory limit, it stores the small
    variables and a subsample of the elements of the large ones. All elements of the large variables
    then have running `moments`, and fewer draws in `thinned`.
    """

    def __init__(
        self,
        layout: DrawLayout,
        main: DrawBuffer,
        thinned: DrawBuffer | None = None,
        moments: RunningMoments | None = None,
    ) -> None:
        self.layout, self.main, self.thinned, self.moments = layout, main, thinned, moments
        self.large_variable_names: tuple[str, ...] = ()
        if thinned is not None:
            variable_indices = np.unique(layout.find_variable_indices(thinned.get_layout_columns()))
            self.large_variable_names = tuple(
                layout.variables[index].name for index in variable_indices
            )

    @property
    def coarsest_buffer(self) -> DrawBuffer:
        """The buffer with the largest stride, at whose sweeps every variable has a draw."""
        return (
            self.thinned
            if self.thinned and self.thinned.sweep_stride > self.main.sweep_stride
            else self.main
        )

    def get_buffer(self, variable: PosteriorVariable) -> DrawBuffer:
        """Return the buffer that stores all elements of `variable`."""
        return (
            self.thinned
            if self.thinned and variable.name in self.large_variable_names
            else self.main
        )

    def __getitem__(self, selector: str) -> FloatArray:
        """Return a (chain, draw, ...) view of a variable, an element or a range."""
        variable, index = resolve_selector(self.layout, selector)
        view: FloatArray = self.get_buffer(variable).get_variable_view(variable)[:, :, *index]
        return view

    def select_defined_elements(self, selectors: Iterable[str]) -> list[VariableSelection]:
        """Return the defined elements of each of `selectors`, omitting those already selected."""
        selections = []
        is_available: dict[str, NDArray[np.bool_]] = {}
        for selector in selectors:
            variable, offsets = select_offsets(self.layout, selector)
            if variable.name not in is_available:
                is_available[variable.name] = np.zeros(variable.size, bool)
                is_available[variable.name][self.find_defined_offsets(variable)] = True
            mask = is_available[variable.name]
            selections.append(VariableSelection(variable, offsets[mask[offsets]]))
            mask[offsets] = False
        return selections

    def find_defined_offsets(self, variable: PosteriorVariable) -> IndexArray:
        """Return the flat offsets of the elements of `variable` that are not always NaN."""
        if not self.main.row_count:
            return np.arange(0)
        buffer = self.get_buffer(variable)
        start = int(buffer.get_buffer_indices(np.array(variable.start_column)))
        values = buffer.values[:, :, start : start + variable.size]
        is_defined = np.asarray(~np.isnan(values[:, :1]).all(axis=(0, 1)))
        nan_offsets = np.flatnonzero(~is_defined)
        for block_slice, block in iterate_column_blocks(values, nan_offsets):
            is_defined[nan_offsets[block_slice]] = ~np.isnan(block).all(axis=(1, 2))
        return np.flatnonzero(is_defined)

    def get_aligned_draws(self, name: str) -> FloatArray:
        """Return the (chain, draw, *shape) draws of `name` at the sweeps of `coarsest_buffer`."""
        buffer = self.get_buffer(resolve_selector(self.layout, name)[0])
        row_stride = self.coarsest_buffer.sweep_stride // buffer.sweep_stride
        return self[name][:, row_stride - 1 :: row_stride]


def iterate_column_blocks(
    values: FloatArray, buffer_indices: IndexArray
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield the columns `buffer_indices` of (chain, draw, column) `values` in cache-sized blocks.

    Each item is a slice into `buffer_indices` and a copy shaped (column, chain, draw).
    """
    columns_per_block = max(1, _MAX_BLOCK_SIZE // max(values.shape[0] * values.shape[1], 1))
    for start in range(0, len(buffer_indices), columns_per_block):
        block_slice = slice(start, start + columns_per_block)
        block_indices = buffer_indices[block_slice]
        if (np.diff(block_indices) == 1).all():
            yield (
                block_slice,
                values[:, :, block_indices[0] : block_indices[-1] + 1].transpose(2, 0, 1).copy(),
            )
        else:
            yield block_slice, np.ascontiguousarray(values.transpose(2, 0, 1)[block_indices])
