"""Reading of a table into one record per unit, in batches if the table is large."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gibbsmith.errors import DataError, LimitError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.tables.reader import translate_read_errors
from gibbsmith.files.tables.source_table import ROW_NUMBER_COLUMN
from gibbsmith.shrinkage.input.aggregation import aggregate_rows
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.input.frames import FrameConverter, is_path, load_table
from gibbsmith.shrinkage.input.parsing import CellParser
from gibbsmith.shrinkage.input.summary_rows import reject_summary_rows
from gibbsmith.shrinkage.model.units import WEIGHT_TREND_NAME, Units, WithinUnitScatter
from gibbsmith.shrinkage.numerics import Array

# Limit on the number of slopes, since fitting time is cubic in it.
MAX_COEFFICIENTS = 200
# Relative difference between repeated measurements that is attributed to rounding.
_ROUNDING_TOLERANCE = 1e-14
# Resolution of the measurements, in within-unit sds, below which two of them are equal by chance
# with a probability under 1.5%.
_MAX_CONTINUOUS_RESOLUTION = 0.05


class WithinVariance(NamedTuple):
    """The pooled variance of repeated measurements, and its degrees of freedom.

    If `is_continuous`, identical repeats are duplicated rows rather than ties from rounding.
    """

    value: float
    degrees_of_freedom: float
    is_continuous: bool


@dataclass(frozen=True)
class CovariateEncoding:
    """A group's category levels and within-unit variance, which also apply to new units."""

    levels: dict[str, list[str]]
    within_variance: WithinVariance | None

    @property
    def scatter(self) -> WithinUnitScatter | None:
        """The within-unit scatter of units whose weights include `within_variance`."""
        if self.within_variance is None:
            return None
        degrees_of_freedom = self.within_variance.degrees_of_freedom
        return WithinUnitScatter(degrees_of_freedom, degrees_of_freedom)


@dataclass(frozen=True)
class UnitTable:
    """One record per unit, in order of first appearance."""

    column_spec: ColumnSpec
    source_name: str
    records: pl.DataFrame
    categorical_columns: set[str]
    converter: FrameConverter

    @property
    def ids(self) -> pl.Series:
        if self.column_spec.id is None:
            return pl.int_range(1, len(self.records) + 1, eager=True).alias("id")
        return self.records[f"label {self.column_spec.id}"].alias("id")

    def get_group_rows(self) -> dict[Any, Array | slice]:
        """Return each group's record indices; without `by`, there is one group with key None."""
        if not self.column_spec.by:
            return {None: slice(None)}
        keys = [f"label {name}" for name in self.column_spec.by]
        numbered = self.records.select(keys).with_row_index("index")
        grouped = numbered.group_by(keys, maintain_order=True).agg("index")
        names = grouped.select(keys).rows() if len(keys) > 1 else grouped[keys[0]].to_list()
        return dict(zip(names, (indices.to_numpy() for indices in grouped["index"]), strict=True))

    def build_encoding(self, rows: Array | slice) -> CovariateEncoding:
        """Return the encoding of the group whose record indices are `rows`."""
        records = self.records[rows]
        levels = {
            name: records[f"value {name}"].unique().sort().to_list()
            for name in self.column_spec.covariates
            if name in self.categorical_columns
        }
        slope_count = len(self.column_spec.covariates) + sum(
            len(column_levels) - 2 for column_levels in levels.values()
        )
        if slope_count > MAX_COEFFICIENTS:
            raise LimitError(
                f"the covariates have {slope_count:,} slopes, and the limit is {MAX_COEFFICIENTS}"
            )
        # A group without repeated measurements uses the pooled variance of the whole table.
        group_variance = _compute_within_variance(records)
        return CovariateEncoding(
            levels, self._pooled_variance if group_variance is None else group_variance
        )

    @cached_property
    def _pooled_variance(self) -> WithinVariance | None:
        return _compute_within_variance(self.records)

    def get_covariate_names(self, encoding: CovariateEncoding) -> tuple[str, ...]:
        """Return the slope names under `encoding`, distinct from other hyperparameter names."""
        reserved_names = (
            "intercept",
            "line_intercept",
            WEIGHT_TREND_NAME,
            *self.column_spec.family.hyperparameter_names,
        )
        names = []
        for name in self.column_spec.covariates:
            if name in encoding.levels:
                names += [f"{name}[{level}]" for level in encoding.levels[name][1:]]
            else:
                names.append(f"{name}_slope" if name in reserved_names else name)
        return tuple(names)

    def build_units(self, rows: Array | slice, encoding: CovariateEncoding) -> Units:
        """Return the records at `rows` as arrays, with categories dummy-coded by `encoding`."""
        records = self.records[rows]
        unit_weight = records["size"].to_numpy()
        variance = encoding.within_variance
        if "squares" in records.columns and (variance is None or variance.is_continuous):
            # Identical repeats are duplicated rows, which add no information.
            unit_weight = np.where(_select_varying_units(records), unit_weight, 1.0)
        if variance is not None:
            unit_weight = unit_weight / variance.value
        columns = []
        for name in self.column_spec.covariates:
            values = records[f"value {name}"]
            if name not in encoding.levels:
                columns.append(values.to_numpy())
                continue
            values = _match_numeric_levels(values, encoding.levels[name])
            unknown = records.filter(~values.is_in(encoding.levels[name]))
            if len(unknown):
                row, value = unknown[ROW_NUMBER_COLUMN, values.name].row(0)
                raise DataError(
                    f"{self.source_name}, row {row}, column {name}: "
                    f"the category {to_printable(value)} was not in the fitted data"
                )
            columns += [(values == level).to_numpy() for level in encoding.levels[name][1:]]
        covariates = np.array(columns, dtype=float).reshape(len(columns), len(records)).T
        return Units(records["observed"].to_numpy(), unit_weight, covariates)


def _match_numeric_levels(values: pl.Series, levels: list[str]) -> pl.Series:
    """Return `values` with "30.0" replaced by "30", or the reverse, if only that is in `levels`."""
    aliases = {
        level.removesuffix(".0") if level.endswith(".0") else f"{level}.0": level
        for level in levels
        if level.removesuffix(".0").removeprefix("-").isdecimal()
    }
    aliases = {alias: level for alias, level in aliases.items() if alias not in levels}
    return values.replace(aliases) if aliases else values


def _select_varying_units(records: pl.DataFrame) -> Array:
    """Return a mask of the `records` whose repeated measurements differ by more than rounding."""
    is_varying = records["squares"].sqrt() > _ROUNDING_TOLERANCE * records["observed"].abs()
    return is_varying.to_numpy()


def _compute_within_variance(records: pl.DataFrame) -> WithinVariance | None:
    """Return the pooled variance of `records`, or None unless some repeated measurements differ."""
    if "squares" not in records.columns or not (is_varying := _select_varying_units(records)).any():
        return None
    repeat_counts, sum_of_squares = records["size"].to_numpy() - 1, float(records["squares"].sum())
    varying_sd = np.sqrt(sum_of_squares / repeat_counts[is_varying].sum())
    # The other units' values are single measurements, so their gaps bound the resolution.
    gaps = np.diff(np.unique(records["observed"].to_numpy()[~is_varying]))
    is_continuous = bool(gaps.min(initial=np.inf) < _MAX_CONTINUOUS_RESOLUTION * varying_sd)
    degrees_of_freedom = float(repeat_counts.sum(where=is_varying | (not is_continuous)))
    return WithinVariance(sum_of_squares / degrees_of_freedom, degrees_of_freedom, is_continuous)


def read_unit_table(
    source: Any,
    column_spec: ColumnSpec,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    categorical_columns: set[str] | None = None,
) -> UnitTable:
    """Read, validate and aggregate a table.

    Parameters
    ----------
    source
        A path, a data frame or a mapping of columns.
    column_spec
        The columns to read.
    decimal, sheet, encoding
        The decimal mark, the worksheet and the text codec; inferred if None.
    categorical_columns
        The covariates that hold categories; inferred if None.
    """
    with translate_read_errors("the table"):
        table, converter = load_table(source, column_spec, sheet, encoding)
    with translate_read_errors(table.source_name):
        parser = CellParser(table, column_spec, decimal, categorical_columns)
        records = aggregate_rows(parser)
    # Make the ids independent of the file format.
    if is_path(source):
        records = records.with_columns(
            pl.col(f"label {name}").cast(pl.String) for name in column_spec.label_columns
        )
    reject_summary_rows(records, column_spec, table.source_name)
    for prefix, columns in (
        ("label", column_spec.by),
        ("value", sorted(parser.categorical_columns)),
    ):
        for column in columns:
            _check_label_spellings(
                records.select(ROW_NUMBER_COLUMN, text=f"{prefix} {column}"),
                column,
                table.source_name,
            )
    if converter.index is not None and len(converter.index) > len(records):
        # An aggregated unit has the index label of its first row.
        converter = converter.select_rows(records[ROW_NUMBER_COLUMN].to_numpy() - 1)
    return UnitTable(column_spec, table.source_name, records, parser.categorical_columns, converter)


def _check_label_spellings(labels: pl.DataFrame, column: str, source_name: str) -> None:
    """Reject labels such as "North" and "north", which may be one category or two."""
    if labels["text"].dtype not in (pl.String, pl.Categorical, pl.Enum):
        return
    first_occurrences = (
        labels.group_by("text")
        .agg(pl.col(ROW_NUMBER_COLUMN).min())
        .sort(ROW_NUMBER_COLUMN)
        .cast({"text": pl.String})
    )
    normalised = first_occurrences["text"].str.normalize("NFKC").str.to_lowercase()
    normalised = normalised.str.replace_all(r"\s+", " ").str.strip_chars(" .")
    for index in (~normalised.is_first_distinct()).arg_true():
        (spelling, row), (first_spelling, first_row) = (
            first_occurrences.row(index),
            first_occurrences.filter(normalised == normalised[index]).row(0),
        )
        raise DataError(
            f"{source_name}, row {row}, column {column}: {to_printable(spelling)} "
            f"is nearly the same as {to_printable(first_spelling)} in row {first_row}",
            hint="Use one spelling if they are the same category; otherwise rename one.",
        )
