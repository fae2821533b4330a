"""The table that every reader returns: a lazy frame with source row numbers."""

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

ROW_NUMBER_COLUMN = "\0row"
OVERFLOW_COLUMN = "\0overflow"
_BATCH_ROW_COUNT = 500_000


class SourceTable(NamedTuple):
    """The requested columns, under the requested names, without blank rows.

    In `rows`, `ROW_NUMBER_COLUMN` holds each row's 1-based number in the source, and
    `OVERFLOW_COLUMN`, if present, any text beyond the last header column. `source_name` appears in
    error messages, and `separator` is the delimiter of a text source.
    """

    rows: pl.LazyFrame
    source_name: str
    separator: str | None = None
    is_streamed: bool = False

    def iterate_batches(self) -> Iterator[pl.DataFrame]:
        """Iterate over the rows in batches, or in one batch unless `is_streamed`."""
        if self.is_streamed:
            return iter(self.rows.collect_batches(chunk_size=_BATCH_ROW_COUNT, engine="streaming"))
        return iter([self.rows.collect()])


def to_polars_source(source: str | bytes) -> str | io.BytesIO:
    """Wrap `source`, a path or file contents, for a Polars scan function."""
    # An absolute path cannot be interpreted as a URL.
    return io.BytesIO(source) if isinstance(source, bytes) else os.path.abspath(source)


def select_table_columns(
    frame: pl.LazyFrame, column_indices: dict[str, int], header_width: int, first_row_number: int
) -> pl.LazyFrame:
    """Select `column_indices` from a `frame` of text, number the rows, and drop blank ones."""
    names = frame.collect_schema().names()
    is_filled = [pl.col(name).str.strip_chars().str.len_bytes().fill_null(0) > 0 for name in names]
    selections = [pl.col(names[index]).alias(column) for column, index in column_indices.items()]
    if len(names) > header_width:
        selections.append(
            pl.when(is_filled[header_width])
            .then(pl.col(names[header_width]))
            .alias(OVERFLOW_COLUMN)
        )
    return (
        frame.with_row_index(ROW_NUMBER_COLUMN, first_row_number)
        .filter(pl.any_horizontal(is_filled))
        .select(ROW_NUMBER_COLUMN, *selections)
    )
