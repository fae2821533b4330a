"""The draws of a run as a data frame, a CSV or Parquet file, or CODA files."""

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.memory_guard import guard_memory
from gibbsmith.files.output.coda import write_coda
from gibbsmith.files.output.draws import (
    DrawTable,
    build_draw_columns,
    build_draws_frame,
    write_draws,
)
from gibbsmith.files.reading import FilePath
from gibbsmith.posterior.run_state import RunState
from gibbsmith.posterior.summary import get_default_selectors, make_pandas_frame

if TYPE_CHECKING:
    import pandas
    import polars

_COLUMN_OVERHEAD = 256  # the metadata of one column, in float64 values; empirical
_MEMORY_HINT = (
    "Write a .csv file with write_draws, or use write_coda; both need little memory. "
    "Or name fewer variables in monitor."
)


def build_polars_frame(run_state: RunState) -> polars.DataFrame:
    """Return the draws of `run_state`, with one row per draw and one column per element."""
    table = _build_draw_table(run_state)
    with _guard_table_copies(table, 1):
        return build_draws_frame(table)


def build_pandas_frame(run_state: RunState) -> pandas.DataFrame:
    """Return the table of `build_polars_frame` for `run_state`, as a pandas frame."""
    table = _build_draw_table(run_state)
    with _guard_table_copies(table, 2):  # the columns, and the block that pandas joins them into
        return make_pandas_frame(build_draw_columns(table))


def write_draws_file(path: FilePath, run_state: RunState) -> None:
    """Write the table of `build_polars_frame` for `run_state` to a .csv or .parquet `path`."""
    table = _build_draw_table(run_state)
    # CSV is written in batches. Parquet needs the frame, and its encoded pages.
    is_parquet = isinstance(path, str | os.PathLike) and str(path).lower().endswith(".parquet")
    with _guard_table_copies(table, 3 if is_parquet else 0):
        write_draws(path, table)


def write_coda_files(output_directory: FilePath, run_state: RunState) -> None:
    """Write the draws of `run_state` to `output_directory`, with arrays in R's element order."""
    write_coda(output_directory, _build_draw_table(run_state, is_column_major=True))


def _guard_table_copies(table: DrawTable, copy_count: int) -> AbstractContextManager[None]:
    description = f"{table.columns[0].size:,} draws of {len(table.columns):,} elements"
    value_count = copy_count * (table.value_count + _COLUMN_OVERHEAD * len(table.columns))
    return guard_memory(description, value_count, _MEMORY_HINT)


def _build_draw_table(run_state: RunState, is_column_major: bool = False) -> DrawTable:
    draws = run_state.draws
    names, columns = [], []
    for variable, offsets in draws.select_defined_elements(get_default_selectors(run_state)):
        if is_column_major and variable.shape:
            offsets = offsets[np.lexsort(np.unravel_index(offsets, variable.shape))]
        values = draws.get_aligned_draws(variable.name)
        flat_values = values.reshape(*values.shape[:2], variable.size)
        element_names = variable.get_element_names()
        for offset in offsets.tolist():
            names.append(element_names[offset])
            columns.append(flat_values[:, :, offset])
    if not columns:
        raise GibbsmithError("The fit has no draws yet.")
    buffer = draws.coarsest_buffer
    sweep_numbers = run_state.burn_in + buffer.sweep_stride * np.arange(1, buffer.row_count + 1)
    return DrawTable(names, columns, sweep_numbers)
