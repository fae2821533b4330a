"""Parsing of table cells into labels and numbers, with an error for the first invalid cell."""

from collections.abc import Iterator
from typing import NoReturn

import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.tables.number_parsing import infer_decimal_mark, parse_number_column
from gibbsmith.files.tables.source_table import OVERFLOW_COLUMN, ROW_NUMBER_COLUMN, SourceTable
from gibbsmith.files.tables.special_cells import is_missing_label
from gibbsmith.shrinkage.input.columns import ColumnSpec, ValidationRule

# Leading rows from which column types and the decimal mark are inferred (empirical).
_SAMPLE_ROWS = 20_000
_INVALID_ROW_COLUMN = "\0invalid"


class CellParser:
    """The Polars expressions that parse and validate each column of `table`.

    The decimal mark `decimal` and the set `categorical_columns` are inferred if they are None.
    """

    def __init__(
        self,
        table: SourceTable,
        column_spec: ColumnSpec,
        decimal: str | None,
        categorical_columns: set[str] | None,
    ) -> None:
        self.table, self.column_spec = table, column_spec
        sample = table.rows.head(_SAMPLE_ROWS).collect(engine="streaming")
        if sample.is_empty():
            raise DataError(f"{table.source_name} has no rows")
        self.schema = sample.schema
        for column, dtype in self.schema.items():
            if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
                raise DataError(
                    f"{table.source_name}, column {column}: the type {dtype} is not supported"
                )
        if categorical_columns is None:
            categorical_columns = {
                name for name in column_spec.covariates if self._is_categorical(sample, name)
            }
        self.categorical_columns = categorical_columns
        numeric = [
            c
            for c in (*column_spec.data_columns, *column_spec.covariates)
            if c not in categorical_columns
        ]
        self.number_expressions = self._build_number_expressions(
            sample, list(dict.fromkeys(numeric)), decimal
        )
        self.label_expressions = {
            name: self._build_label_expression(name) for name in column_spec.label_columns
        }
        self.category_expressions = {
            name: self._build_label_expression(name).cast(pl.String).str.strip_chars()
            for name in categorical_columns
        }

    def _is_categorical(self, sample: pl.DataFrame, column: str) -> bool:
        """Return whether `column` is categorical.

        A text column with any number in it is numeric, so that a mistyped number is an error.
        """
        if self.schema[column] != pl.String:
            return self.schema[column] in (pl.Categorical, pl.Enum)
        is_number = (
            parse_number_column(column, ".").is_finite()
            | parse_number_column(column, ",").is_finite()
        )
        has_unit_symbol = pl.col(column).str.contains(
            r"^\s*[$€£]\s*[-\d.,]+\s*$|^[-\d.,\s]+[%$€£]\s*$"
        )
        return not sample.select((is_number | has_unit_symbol).any()).item()

    def _build_number_expressions(
        self, sample: pl.DataFrame, columns: list[str], decimal: str | None
    ) -> dict[str, pl.Expr]:
        text_columns = [column for column in columns if self.schema[column] == pl.String]
        if text_columns and decimal is None:
            decimal = infer_decimal_mark(
                self.table, sample, text_columns, self.column_spec.integer_columns
            )
            is_castable = pl.all_horizontal(
                parse_number_column(column, None).is_not_null() for column in text_columns
            )
            if (
                self.table.is_streamed
                and decimal == "."
                and sample.select(is_castable.all()).item()
            ):
                # A plain cast is several times as fast, and a later malformed cell is still an
                # error.
                decimal = None
        numbers = {}
        for column in columns:
            dtype = self.schema[column]
            if column in text_columns:
                numbers[column] = parse_number_column(column, decimal)
            elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
                numbers[column] = pl.col(column).cast(pl.Float64)
            else:
                raise DataError(
                    f"{self.table.source_name}, column {column}: expected numbers, not {dtype}"
                )
        return numbers

    def _build_label_expression(self, column: str) -> pl.Expr:
        if self.schema[column] == pl.String:
            text = pl.col(column).str.strip_chars()
            return pl.when(text != "").then(text).alias(column)
        return pl.col(column).fill_nan(None) if self.schema[column].is_float() else pl.col(column)

    @property
    def _column_expressions(self) -> dict[str, pl.Expr]:
        values = self.number_expressions | self.category_expressions
        labels = {f"label {name}": label for name, label in self.label_expressions.items()}
        return labels | {f"value {name}": value for name, value in values.items()}

    def iterate_batches(self) -> Iterator[pl.DataFrame]:
        """Yield validated batches with each row's number, labels and values."""
        rules = self._build_rules({name: pl.col(name) for name in self._column_expressions})
        is_invalid = pl.any_horizontal(rule.violation for rule in rules).fill_null(True)
        for batch in self.table.iterate_batches():
            parsed = (
                batch.lazy()
                .with_columns(**self._column_expressions)
                .with_columns(**{_INVALID_ROW_COLUMN: is_invalid})
            )
            rows = parsed.select(
                ROW_NUMBER_COLUMN, _INVALID_ROW_COLUMN, *self._column_expressions
            ).collect(engine="streaming")
            if rows[_INVALID_ROW_COLUMN].any():
                self._raise_row_error(batch[rows[_INVALID_ROW_COLUMN].arg_true()[0]])
            yield rows

    def _build_rules(self, expressions: dict[str, pl.Expr]) -> list[ValidationRule]:
        rules = [
            ValidationRule(name, expressions[f"label {name}"].is_null(), "")
            for name in self.label_expressions
        ]
        if OVERFLOW_COLUMN in self.schema:
            rules.insert(
                0, ValidationRule(OVERFLOW_COLUMN, pl.col(OVERFLOW_COLUMN).is_not_null(), "")
            )
        for name in self.category_expressions:
            is_missing = is_missing_label(expressions[f"value {name}"])
            rules.append(ValidationRule(name, is_missing, "stands for a missing value"))
        return [
            *rules,
            *self.column_spec.iterate_rules(
                {name: expressions[f"value {name}"] for name in self.number_expressions}
            ),
        ]

    def _raise_row_error(self, invalid_row: pl.DataFrame) -> NoReturn:
        """Raise a `DataError` for the first rule that `invalid_row` violates."""
        row, rules = (
            invalid_row[ROW_NUMBER_COLUMN].item(),
            self._build_rules(self._column_expressions),
        )
        rule = next(rule for rule in rules if invalid_row.select(rule.violation).item())
        location, cell = f"{self.table.source_name}, row {row}", invalid_row[rule.column].item()
        if (
            self.column_spec.id
            and rule.column != self.column_spec.id
            and invalid_row[self.column_spec.id].item()
        ):
            location += f" ({to_printable(invalid_row[self.column_spec.id].item())})"
        if rule.column == OVERFLOW_COLUMN:
            raise DataError(
                f"{location}: there are more cells than the header has names",
                hint=f"Put quotes around a cell that holds {self.table.separator or ' '!r}.",
            )
        is_missing = cell is None or cell != cell or not str(cell).strip()
        problem = "the value is missing" if is_missing else f"{to_printable(cell)} {rule.message}"
        hint = "No row is left out silently: correct this one, or remove it."
        if "," in str(cell) and rule.message == "is not a number":
            hint = 'If it is a number, set decimal="." or decimal="," (--decimal).'
        raise DataError(f"{location}, column {rule.column}: {problem}", hint=hint)
