"""Batched aggregation of rows into units, with memory proportional to the number of units."""

import numpy as np
import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.tables.source_table import ROW_NUMBER_COLUMN
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.input.parsing import CellParser

# Rows buffered before a merge (empirical).
_MIN_ROWS_TO_MERGE = 2_000_000


def aggregate_rows(parser: CellParser) -> pl.DataFrame:
    """Return one record per unit from the rows of `parser`, in order of first appearance.

    A record has the first row number, the labels, the covariates, `observed` and the weight `size`.
    For measurements without a standard error, `size` is their number and `squares` is their sum of
    squared deviations from their mean.
    """
    column_spec = parser.column_spec
    buffered: list[pl.DataFrame] = []
    pending_row_count = 0
    for batch in parser.iterate_batches():
        buffered.append(_convert_to_records(batch, column_spec))
        pending_row_count += len(batch)
        # Merging only when the pending rows outnumber the units keeps the total time linear.
        if pending_row_count >= max(_MIN_ROWS_TO_MERGE, len(buffered[0])):
            buffered, pending_row_count = [_merge_records(pl.concat(buffered), parser)], 0
    return _merge_records(pl.concat(buffered), parser) if pending_row_count else buffered[0]


def _convert_to_records(rows: pl.DataFrame, column_spec: ColumnSpec) -> pl.DataFrame:
    observed = pl.col(f"value {column_spec.observed}")
    weight = (
        pl.lit(1.0)
        if column_spec.unit_weight is None
        else pl.col(f"value {column_spec.unit_weight}")
    )
    if column_spec.family.is_discrete:
        expressions = {
            "observed": observed.round(),
            "size": weight.round()
            if column_spec.unit_weight in column_spec.integer_columns
            else weight,
        }
    elif column_spec.unit_weight is None:
        expressions = {"observed": observed, "size": weight, "squares": pl.lit(0.0)}
    else:
        expressions = {"observed": observed, "size": 1 / weight**2}
    labels = [f"label {name}" for name in column_spec.label_columns]
    return rows.select(
        ROW_NUMBER_COLUMN,
        *labels,
        *(f"value {name}" for name in column_spec.covariates),
        **expressions,
    )


def _merge_records(records: pl.DataFrame, parser: CellParser) -> pl.DataFrame:
    """Merge records with equal labels: sum counts, and average estimates by precision."""
    column_spec = parser.column_spec
    keys = [f"label {name}" for name in column_spec.label_columns]
    if column_spec.id is None or _has_unique_rows(records.select(keys)):
        return records
    observed, weight = pl.col("observed"), pl.col("size")
    constant_columns = {name: pl.col(f"value {name}") for name in column_spec.covariates}
    aggregations, final_expressions = {"observed": observed.sum(), "size": weight.sum()}, {}
    if not column_spec.family.is_discrete:
        # Centre on each unit's first value, to avoid cancellation.
        deviation = observed - observed.first()
        aggregations |= {
            "observed": observed.first(),
            "shift": (deviation * weight).sum() / weight.sum(),
        }
        constant_columns[column_spec.observed] = pl.when(weight.is_infinite()).then(observed)
        final_expressions["observed"] = pl.coalesce(
            f"value {column_spec.observed}", observed + pl.col("shift")
        )
        if column_spec.unit_weight is None:
            aggregations["squares"] = (pl.col("squares") + weight * deviation**2).sum()
            final_expressions["squares"] = (pl.col("squares") - weight * pl.col("shift") ** 2).clip(
                0
            )
    for name, value in constant_columns.items():
        aggregations |= {f"value {name}": value.min(), f"max {name}": value.max()}
    grouped = records.lazy().group_by(keys).agg(pl.col(ROW_NUMBER_COLUMN).min(), **aggregations)
    merged = grouped.collect(engine="in-memory").sort(ROW_NUMBER_COLUMN)
    for name in constant_columns:
        conflicts = merged.filter(pl.col(f"value {name}") != pl.col(f"max {name}"))
        if len(conflicts):
            row, unit, min_value, max_value = conflicts[
                ROW_NUMBER_COLUMN, keys[-1], f"value {name}", f"max {name}"
            ].row(0)
            description = "exact values" if name == column_spec.observed else "covariates"
            raise DataError(
                f"{parser.table.source_name}, from row {row}, column {name}: "
                f"{to_printable(unit)} has both "
                f"{to_printable(min_value)} and {to_printable(max_value)}",
                hint=f"Rows with the same id are one unit, so their {description} must agree.",
            )
    return merged.with_columns(**final_expressions).select(records.columns)


def _has_unique_rows(labels: pl.DataFrame) -> bool:
    hashes = np.sort(labels.hash_rows().to_numpy())
    return bool((hashes[1:] != hashes[:-1]).all())
