"""Parsing of numeric cells, with either decimal mark and optional digit grouping."""

from collections.abc import Collection

import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.tables.source_table import ROW_NUMBER_COLUMN, SourceTable

_GROUP_SEPARATOR_PATTERN = "[ \u00a0\u202f\u2009'’]"
_DECIMAL_MARK_PATTERNS = {".": r"\.", ",": ","}
# A comma, or a point that may be one of several group separators.
_AMBIGUOUS_MARK_PATTERN = r",|\.\d*[^\deE]"


def _make_grouped_integer_pattern(separator: str) -> str:
    """Return a pattern for integers in groups of three digits, or with Indian grouping."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"


def _normalise_number_text(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().str.replace("−", "-", literal=True)


def parse_number_column(column: str, decimal: str | None) -> pl.Expr:
    """Return an expression that parses the text `column` as Float64, with null for invalid cells.

    `decimal` is the decimal mark. If it is None, only ungrouped numbers with a point are valid.
    """
    if decimal is None:
        return pl.col(column).str.strip_chars().cast(pl.Float64, strict=False)
    other_mark = _DECIMAL_MARK_PATTERNS["," if decimal == "." else "."]
    text, separator = _normalise_number_text(column), f"(?:{other_mark}|{_GROUP_SEPARATOR_PATTERN})"
    is_grouped = text.str.contains(
        rf"^{_make_grouped_integer_pattern(separator)}(?:{_DECIMAL_MARK_PATTERNS[decimal]}\d*)?$"
    )
    text = pl.when(is_grouped).then(text.str.replace_all(separator, "")).otherwise(text)
    numbers = text.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(~text.str.contains(other_mark)).then(numbers)


def infer_decimal_mark(
    table: SourceTable,
    sample: pl.DataFrame,
    columns: Collection[str],
    integer_columns: Collection[str],
) -> str:
    """Return the decimal mark that gives fewer invalid cells. Raise if ambiguous, as in 1,234.

    Parameters
    ----------
    table
        The source, for its separator and name.
    sample
        Rows of `table`, including `ROW_NUMBER_COLUMN`.
    columns
        The text columns that should hold numbers.
    integer_columns
        The columns in which a fractional value is invalid.
    """
    ambiguity_checks = [
        pl.col(column).str.contains(_AMBIGUOUS_MARK_PATTERN).any() for column in columns
    ]
    if (
        ambiguity_checks
        and table.separator != ";"
        and not integer_columns
        and not any(sample.select(ambiguity_checks).row(0))
    ):
        return "."
    parsed_by_mark = {
        mark: sample.select(parse_number_column(column, mark).alias(column) for column in columns)
        for mark in _DECIMAL_MARK_PATTERNS
    }

    def count_invalid_cells(parsed: pl.DataFrame) -> int:
        non_integer_count = sum(
            int((parsed[name] % 1 != 0).sum()) for name in columns if name in integer_columns
        )
        return non_integer_count + int(sum(parsed.null_count().row(0)))

    point_error_count, comma_error_count = (
        count_invalid_cells(parsed_by_mark["."]),
        count_invalid_cells(parsed_by_mark[","]),
    )
    if point_error_count != comma_error_count:
        return "." if point_error_count < comma_error_count else ","
    for column in columns:
        differs = (parsed_by_mark["."][column] != parsed_by_mark[","][column]).fill_null(False)
        if not differs.any():
            continue
        row, text = sample.filter(differs).select(ROW_NUMBER_COLUMN, column).row(0)
        # A point is a decimal mark, unless it is unexpected and appears in only some cells.
        is_point_expected = table.separator != ";" and column not in integer_columns
        if "," in text or not (is_point_expected or differs.all()):
            raise DataError(
                f"{table.source_name}, row {row}, column {column}: {text.strip()} "
                "could have a decimal mark or a thousands separator",
                hint='Specify the decimal mark with decimal="." or decimal="," (--decimal).',
            )
    return "."
