"""Entry point for reading a table from CSV, Parquet, Excel or standard input.

The caller names the columns, and the header is the first row that contains those names.
"""

import codecs
import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.file_identity import register_input
from gibbsmith.files.reading import FilePath, check_encoding, read_bytes
from gibbsmith.files.tables.delimited import (
    HEAD_BYTES,
    QUOTING_HINT,
    decode_block,
    parse_in_memory,
    read_delimited_table,
)
from gibbsmith.files.tables.header import find_column_indices
from gibbsmith.files.tables.source_table import (
    ROW_NUMBER_COLUMN,
    SourceTable,
    to_polars_source,
)
from gibbsmith.files.tables.workbook import read_workbook

# A larger file is streamed, if Polars can parse it without rewriting (empirical).
_MAX_IN_MEMORY_BYTES = 64 * 1024**2
_STANDARD_INPUT_DESCRIPTOR = 0
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(
    path: FilePath,
    columns: Sequence[str],
    numeric_columns: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> SourceTable:
    """Open a table and select `columns`. Cells of delimited text and workbooks stay strings.

    Parameters
    ----------
    path
        The file, or "-" for standard input.
    columns
        The names of the columns to select.
    numeric_columns
        The subset of `columns` that must keep full precision when read from a workbook.
    sheet
        The sheet of a workbook. By default, the sheet that contains `columns`.
    encoding
        The encoding of delimited text. By default, UTF-8, UTF-16 or Windows-1252.
    """
    if encoding is not None:
        check_encoding(encoding)
    source_name = os.path.expanduser(path)
    source: str | bytes = source_name
    if source_name == "-":
        source_name, source = "standard input", sys.stdin.buffer.read()
        register_input(_STANDARD_INPUT_DESCRIPTOR, source)
    elif not os.path.isfile(source_name) or os.path.getsize(source_name) <= _MAX_IN_MEMORY_BYTES:
        source = read_bytes(source_name)
    else:
        register_input(source_name)
    with translate_read_errors(source_name):
        if isinstance(source, bytes):
            head = source[:HEAD_BYTES]
        else:
            with open(source, "rb") as file:
                head = file.read(HEAD_BYTES)
        if head.startswith(_WORKBOOK_SIGNATURES):
            return read_workbook(source, source_name, columns, numeric_columns, sheet)
        if sheet is not None:
            raise DataError(f"{source_name} is not a workbook, so it has no sheet {sheet!r}")
        if head.startswith(b"PAR1"):
            frame = pl.scan_parquet(to_polars_source(source), glob=False, hive_partitioning=False)
            header = frame.collect_schema().names()
            column_indices = find_column_indices(header, columns, source_name)
            selections = [pl.nth(index).alias(column) for column, index in column_indices.items()]
            return SourceTable(
                frame.select(selections).with_row_index(ROW_NUMBER_COLUMN, 1),
                source_name,
                None,
                True,
            )
        if isinstance(source, bytes):
            return parse_in_memory(source, source_name, columns, encoding)
        is_utf8 = encoding is None or codecs.lookup(encoding).name.startswith("utf-8")
        if not is_utf8 or not (text := decode_block(head.rpartition(b"\n")[0])):
            return parse_in_memory(read_bytes(source), source_name, columns, encoding)
        return read_delimited_table(source, text, source_name, columns)


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert Polars, CSV and OS errors to a `DataError` that names `source_name`."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError, csv.Error) as error:
        reason = to_printable(str(error).strip().partition("\n")[0])
        hint = None
        if re.search("quote|escape|malformed|could not parse", str(error)):
            hint = QUOTING_HINT
        raise DataError(f"cannot read {source_name}: {reason}", hint=hint) from None
