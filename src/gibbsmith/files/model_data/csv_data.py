"""Reader of CSV model data: each column is a variable."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from gibbsmith.errors import DataError, suggest_name
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.model_data.array_headings import ARRAY_HEADING_PATTERN, assemble_arrays
from gibbsmith.files.model_data.arrays import FloatArray
from gibbsmith.files.tables.delimited import (
    HEAD_BYTES,
    SEPARATORS,
    iterate_candidate_rows,
    read_delimited_table,
)
from gibbsmith.files.tables.header import MAX_HEADER_SEARCH_ROWS, search_header_row
from gibbsmith.files.tables.number_parsing import infer_decimal_mark, parse_number_column
from gibbsmith.files.tables.reader import translate_read_errors
from gibbsmith.files.tables.source_table import OVERFLOW_COLUMN, ROW_NUMBER_COLUMN, SourceTable
from gibbsmith.files.tables.special_cells import (
    SUMMARY_LABEL_PATTERN,
    is_missing_number,
    normalise_tokens,
)

_MAX_FOOTNOTE_LINES = 200  # empirical
_MAX_LISTED_COLUMNS = 12  # names in an error message
_NAME_PATTERN = re.compile(r"[^\W\d][\w.]*")
_QUOTED_HEADER_PATTERN = re.compile(
    r'(?P<header>".*")\n(?P<row>"[^"\n]*"(?P<separator>[ \t,;|]).*)'
)
_BOOLEAN_TOKENS = {"true": 1.0, "false": 0.0}
_NOTE_LABEL_PATTERN = r"(?i)^\s*(sources?|notes?):"


def read_csv_data(
    text: str, file_name: str, used_names: Collection[str] | None, stochastic_names: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """Yield the columns named in `used_names` or, if it is None, all with valid names.

    Also yield the numeric columns that may be one of `stochastic_names` under another name.
    """
    text = _label_row_names(text)
    with translate_read_errors(file_name):
        header, separator = _find_header(text, used_names)
        selected_columns = [cell for cell in header if _is_used_column(cell, used_names)]
        _check_column_names(header, selected_columns, file_name, used_names)
        label_columns = [
            cell for cell in header[:1] if cell not in selected_columns and header.count(cell) == 1
        ]
        candidate_columns = _find_misnamed_candidates(header, selected_columns, stochastic_names)
        columns = list(dict.fromkeys(selected_columns + label_columns + candidate_columns))
        text = _strip_footnotes(text, separator) if len(header) > 1 else text
        table = read_delimited_table(text.encode(), text[:HEAD_BYTES], file_name, columns)
        cells = table.rows.collect()
    _check_rows(cells, file_name, label_columns, len(header))
    try:
        decimal = infer_decimal_mark(
            table, cells.select(ROW_NUMBER_COLUMN, *selected_columns), selected_columns, ()
        )
    except DataError as error:
        hint = "Save the numbers with a decimal point and no thousands separator."
        raise DataError(error.cause, hint=hint) from None
    yield from assemble_arrays(
        (name, _parse_numeric_column(table, cells, name, decimal)) for name in selected_columns
    )
    for name in candidate_columns:
        with suppress(DataError):
            yield name, _parse_numeric_column(table, cells, name, decimal)


def _label_row_names(text: str) -> str:
    """Add the heading that R's write.table omits for its first column, the quoted row names.

    Quotes distinguish that format from a table whose last column has no heading.
    """
    if not (match := _QUOTED_HEADER_PATTERN.match(text)):
        return text
    header, first_row, separator = match.group("header", "row", "separator")
    rows = list(iterate_candidate_rows([header, first_row], separator))
    is_fully_quoted = first_row.count('"') >= 2 * len(rows[-1])
    if len(rows[-1]) != len(rows[0]) + 1 or is_fully_quoted or not rows[-1][-1]:
        return text
    return f'"row names"{separator}{text}'


def _find_misnamed_candidates(
    header: list[str], selected_columns: list[str], stochastic_names: Collection[str]
) -> list[str]:
    """Return the unused columns if none is stochastic, or else those with a similar name."""
    absent_names = set(stochastic_names).difference(map(_parse_variable_name, selected_columns))
    has_response = len(absent_names) < len(stochastic_names)
    return [
        cell
        for cell, count in Counter(header).items()
        if count == 1
        and absent_names
        and cell not in selected_columns
        and (not has_response or suggest_name(cell, absent_names))
    ]


def _parse_variable_name(cell: str) -> str | None:
    match = ARRAY_HEADING_PATTERN.fullmatch(cell)
    return match[1] if match else cell if _NAME_PATTERN.fullmatch(cell) else None


def _is_used_column(cell: str, used_names: Collection[str] | None) -> bool:
    return (name := _parse_variable_name(cell)) is not None and (
        used_names is None or name in used_names
    )


def _find_header(text: str, used_names: Collection[str] | None) -> tuple[list[str], str]:
    """Return the non-blank cells and the separator of the row with the most `used_names`."""
    leading_lines = text.split("\n", MAX_HEADER_SEARCH_ROWS)[:MAX_HEADER_SEARCH_ROWS]
    lines = [line for line in leading_lines if line.strip()]
    folded_names = {name.casefold() for name in used_names or ()}

    def score_row(
        separator: str, rows: list[list[str]], index: int, cells: Sequence[str]
    ) -> tuple[int, ...]:
        names = [name for name in map(_parse_variable_name, cells) if name]
        is_aligned = index + 1 < len(rows) and len(cells) == len(rows[index + 1])
        # A title may also mention the variables, but its word count differs from the next row's.
        if not names or (separator == " " and not is_aligned):
            return (0,)
        return sum(name.casefold() in folded_names for name in names), is_aligned, len(names)

    best_score: tuple[int, ...] = (0,)
    header: list[str] = []
    best_separator = ","
    for separator in SEPARATORS + " ":
        rows = [[cell.strip() for cell in row] for row in iterate_candidate_rows(lines, separator)]
        match = search_header_row(rows, partial(score_row, separator, rows))
        if match.score > best_score:
            best_score, header, best_separator = match.score, rows[match.row_index], separator
    return [cell for cell in header if cell], best_separator


def _strip_footnotes(text: str, separator: str) -> str:
    """Remove trailing lines of prose, which would be parsed as rows of missing values."""
    lines = text.rsplit("\n", _MAX_FOOTNOTE_LINES)
    while len(lines) > 1 and separator not in lines[-1] and not re.match(r'[\s"+-.]*\d', lines[-1]):
        lines.pop()
    return "\n".join(lines)


def _check_column_names(
    header: list[str],
    selected_columns: list[str],
    file_name: str,
    used_names: Collection[str] | None,
) -> None:
    names = {name for name in map(_parse_variable_name, header) if name}
    absent_names = {name.casefold(): name for name in used_names or () if name not in names}
    for name in sorted(names.difference(used_names or ())):
        # Matching Year to year could make a parameter observed; ignoring it could drop data.
        if name.casefold() in absent_names:
            raise DataError(
                f"{file_name} has a column {name}, "
                f"and the model has {absent_names[name.casefold()]}",
                hint="Letter case matters. Use the same spelling if they are the same variable, "
                "and otherwise rename the column.",
            )
    if not selected_columns:
        listing = ", ".join(to_printable(cell) for cell in header[:_MAX_LISTED_COLUMNS])
        raise DataError(
            f"{file_name} names none of the model's variables"
            + f" (it has {listing})" * bool(header),
            hint="A data file is JSON, an R dump, WinBUGS data, or CSV with a header of names.",
        )


def _check_rows(
    cells: pl.DataFrame, file_name: str, label_columns: list[str], header_width: int
) -> None:
    if cells.is_empty():
        raise DataError(f"{file_name} has no rows under its header")
    if OVERFLOW_COLUMN in cells and len(overflow_rows := cells.drop_nulls(OVERFLOW_COLUMN)):
        raise DataError(
            f"{file_name}, row {overflow_rows[0, ROW_NUMBER_COLUMN]} has more cells "
            "than the header has names",
            hint="Name every column, even one of row names, and put quotes around a cell that "
            "holds the separator.",
        )
    if header_width == 1 and len(
        rows_after_gap := cells.filter(pl.col(ROW_NUMBER_COLUMN).diff() > 1)
    ):
        raise DataError(
            f"{file_name}, row {rows_after_gap[0, ROW_NUMBER_COLUMN] - 1} is empty, "
            "which is ambiguous in a file with one column",
            hint="Write NA there, or delete the row.",
        )
    non_data_pattern = f"{SUMMARY_LABEL_PATTERN}|{_NOTE_LABEL_PATTERN}"
    if label_columns and cells[label_columns[0]].tail(1).str.contains(non_data_pattern).item():
        raise DataError(
            f"{file_name}, row {cells[-1, ROW_NUMBER_COLUMN]} looks like a summary or a note, "
            "not data",
            hint="Delete it, or change its label.",
        )


def _parse_numeric_column(
    table: SourceTable, cells: pl.DataFrame, name: str, decimal: str
) -> FloatArray:
    values = cells.select(parse_number_column(name, decimal)).to_series()
    tokens = normalise_tokens(cells[name])
    values = values.fill_null(
        tokens.replace_strict(_BOOLEAN_TOKENS, default=None, return_dtype=pl.Float64)
    )
    if len(invalid_rows := cells.filter(values.is_null() & ~is_missing_number(tokens))):
        raise DataError(
            f"{table.source_name}, row {invalid_rows[0, ROW_NUMBER_COLUMN]}, column {name}: "
            f"'{to_printable(invalid_rows[0, name])}' is not a number",
            hint="Number the groups 1, 2, ..., and leave a missing value blank or write NA.",
        )
    return values.to_numpy()
