"""Conversion of files, mappings and data frames to Polars, and of results to the input type."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.tables.header import find_column_indices
from gibbsmith.files.tables.reader import open_table
from gibbsmith.files.tables.source_table import ROW_NUMBER_COLUMN, SourceTable
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.numerics import Array

_DEFAULT_SOURCE_NAME = "the table"


@dataclass(frozen=True)
class FrameConverter:
    """The conversion of a result frame to the input's type, and its pandas `index`, if any."""

    convert_type: Callable[[pl.DataFrame], Any]
    index: Any = None

    def convert_frame(self, frame: pl.DataFrame) -> Any:
        """Return `frame`, which has one row per entry of `index`, in the type of the input."""
        converted = self.convert_type(frame)
        if self.index is not None:
            # pandas cannot sort or group by a name that is both a column and an index level.
            names = [None if name in frame.columns else name for name in self.index.names]
            converted.index = self.index.set_names(names)
        return converted

    def select_rows(self, rows: Array | slice) -> FrameConverter:
        """Return the converter for a frame that has only `rows`."""
        return self if self.index is None else replace(self, index=self.index[rows])


def is_path(source: Any) -> bool:
    """Return whether `source` is a file path rather than an in-memory table."""
    return isinstance(source, str | os.PathLike)


def load_table(
    source: Any, column_spec: ColumnSpec, sheet: str | None, encoding: str | None
) -> tuple[SourceTable, FrameConverter]:
    """Return the columns of `source` in `column_spec`, and the converter to the type of `source`.

    For a file, `sheet` selects the worksheet and `encoding` the text codec.
    """
    columns = column_spec.columns
    if is_path(source):
        numeric_columns = [name for name in columns if name not in column_spec.label_columns]
        table = open_table(source, columns, numeric_columns, sheet, encoding)
        return table, FrameConverter(_return_unchanged)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        indices = find_column_indices(
            source.collect_schema().names(), columns, _DEFAULT_SOURCE_NAME
        )
        rows = source.lazy().select(pl.nth(index).alias(name) for name, index in indices.items())
        is_lazy = isinstance(source, pl.LazyFrame)
        converter = FrameConverter(pl.DataFrame.lazy if is_lazy else _return_unchanged)
        return SourceTable(
            rows.with_row_index(ROW_NUMBER_COLUMN, 1), _DEFAULT_SOURCE_NAME, None, is_lazy
        ), converter
    if isinstance(source, Mapping):
        keys = list(source)
        indices = find_column_indices([str(key) for key in keys], columns, _DEFAULT_SOURCE_NAME)
        values_by_name = {name: source[keys[index]] for name, index in indices.items()}
        values_by_name, converter = align_series(values_by_name), FrameConverter(_to_mapping)
        categorical_columns = {
            name
            for name, values in values_by_name.items()
            if str(getattr(values, "dtype", "")) == "category"
        }
    else:
        values_by_name, categorical_columns, converter = _extract_narwhals_columns(source, columns)
    series = [
        _make_series(name, values).cast(pl.String).cast(pl.Categorical)
        if name in categorical_columns and name in column_spec.covariates
        else _make_series(name, values)
        for name, values in values_by_name.items()
    ]
    if len({len(column) for column in series}) > 1:
        lengths = ", ".join(f"{column.name} has {len(column)}" for column in series)
        raise DataError(f"the columns differ in length: {lengths}")
    return SourceTable(
        pl.DataFrame(series).lazy().with_row_index(ROW_NUMBER_COLUMN, 1), _DEFAULT_SOURCE_NAME
    ), converter


def align_series(values_by_name: dict[str, Any]) -> dict[str, Any]:
    """Reorder the pandas Series among `values_by_name` to the index of the first one.

    Raise `DataError` if their labels differ, or if their orders differ and another value is an
    unlabelled sequence, which could follow either order.
    """
    pandas = sys.modules.get("pandas")
    series_by_name = {
        name: values
        for name, values in values_by_name.items()
        if pandas and isinstance(values, pandas.Series)
    }
    first_name, aligned = next(iter(series_by_name), ""), dict(values_by_name)
    for name, series in series_by_name.items():
        index = series_by_name[first_name].index
        if series.index.equals(index):
            continue
        is_permutation = index.is_unique and len(series) == len(index)
        if not (is_permutation and index.isin(series.index).all()):
            raise DataError(
                f"the columns {first_name} and {name} are Series with different index labels",
                hint="Give them the same index, or use .to_numpy() to match rows by position.",
            )
        for other_name, values in values_by_name.items():
            if other_name not in series_by_name and np.ndim(values):
                raise DataError(
                    f"the columns {first_name} and {name} are Series in different orders, "
                    f"and {other_name} has no index to match",
                    hint=f"Make {other_name} a Series, or put all columns in the same order.",
                )
        aligned[name] = series.reindex(index)
    return aligned


def _extract_narwhals_columns(
    source: Any, columns: Sequence[str]
) -> tuple[dict[str, Any], set[str], FrameConverter]:
    """Return `columns` of a Narwhals-compatible frame, the categorical ones, and its converter."""
    import narwhals as nw

    # Ids are often in a pandas index.
    row_index = None
    if getattr(getattr(source, "index", None), "names", None):
        row_index = source.index
        levels = [name for name in source.index.names if name and name not in source.columns]
        source = source.reset_index(levels) if levels else source
    try:
        frame = nw.from_native(source, eager_only=True)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"cannot use this {type(source).__name__} as a table: {str(error).splitlines()[0]}",
            hint="Give a path, a pandas, Polars or Arrow table, or a mapping of columns.",
        ) from None
    values_by_name: dict[str, Any] = {}
    categorical_columns = set()
    for name, index in find_column_indices(
        [str(name) for name in frame.columns], columns, _DEFAULT_SOURCE_NAME
    ).items():
        column = frame.get_column(frame.columns[index])
        if column.dtype.is_numeric() and column.dtype != nw.Decimal and not column.null_count():
            values_by_name[name] = column.to_numpy()
            continue
        if column.dtype in (nw.Categorical, nw.Enum):
            categorical_columns.add(name)
        # This fails if the cells have mixed types, or pandas is installed without PyArrow.
        with suppress(ImportError, TypeError, ValueError, pl.exceptions.PolarsError):
            values_by_name[name] = column.to_polars()
            # Categories such as the intervals of `pandas.cut` have no scalar Polars type.
            if name not in categorical_columns or _is_scalar_type(values_by_name[name].dtype):
                continue
        cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
        values_by_name[name] = [None if is_null else cell for cell, is_null in cells]
    converter = FrameConverter(partial(_to_native, frame.implementation), row_index)
    return values_by_name, categorical_columns, converter


def _is_scalar_type(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and not isinstance(dtype, pl.Object | pl.BaseExtension)


def _make_series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim != 1:
            raise DataError(f"the column {name} has {values.ndim} dimensions, not one")
        values = values.tolist() if values.dtype == object else values
    elif isinstance(values, str) or not isinstance(values, Sequence):
        raise DataError(f"the column {name} must be a list or an array, not {values!r:.40}")
    try:
        series = pl.Series(name, values)
        if _is_scalar_type(series.dtype):
            return series
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        pass
    return pl.Series(
        name, [None if cell is None or cell != cell else str(cell) for cell in values], pl.String
    )


def _return_unchanged(frame: pl.DataFrame) -> pl.DataFrame:
    return frame


def _to_mapping(frame: pl.DataFrame) -> dict[str, Any]:
    return {series.name: series.to_numpy() for series in frame}


def _to_native(backend: Any, frame: pl.DataFrame) -> Any:
    import narwhals as nw

    return nw.from_dict(_to_mapping(frame), backend=backend).to_native()
