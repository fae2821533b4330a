"""Conversion of Python values to new float64 arrays, with NaN for missing values."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import DataError, LimitError

MAX_ELEMENTS = 100_000_000
MAX_DIMENSIONS = 16

type FloatArray = NDArray[np.float64]

_BUILTIN_SCALAR_TYPES = {float, int, bool, type(None)}
# Values of these types bypass Narwhals, whose import would add to the start-up time.
_BASIC_TYPES = (*_BUILTIN_SCALAR_TYPES, str, list, tuple, range, np.ndarray, np.generic, Mapping)
_TEXT_CONSTANTS = {"": math.nan, "na": math.nan, "true": 1.0, "false": 0.0}


def to_array(name: str, value: Any) -> FloatArray:
    """Convert `value` to a new array. Errors refer to it as `name`.

    Ragged rows are padded with NaN, and categorical columns become 1-based codes.
    """
    try:
        return _convert_value(name, value, 0)
    except _NonNumericError as error:
        invalid_value = error.args[0]
        description = (
            repr(str(invalid_value)[:40])
            if isinstance(invalid_value, str)
            else _describe_type(invalid_value)
        )
        raise DataError(
            f"{name}{_format_subscripts(value, invalid_value)} is {description}, not a number",
            hint="Number the groups 1, 2, ... (a categorical column or an R factor is numbered "
            "for you), and mark a missing value as NA, NaN or None."
            if isinstance(invalid_value, str)
            else "Give a number, an array, or a list of them.",
        ) from None
    except OverflowError:
        raise DataError(f"{name} holds a number too large to represent") from None


def check_shape(name: str, shape: Sequence[int]) -> None:
    """Raise `LimitError` if `shape`, of the variable `name`, exceeds the array limits."""
    if len(shape) > MAX_DIMENSIONS:
        raise LimitError(f"{name} has more than {MAX_DIMENSIONS} dimensions")
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise LimitError(f"{name} has more than {MAX_ELEMENTS:,} elements")


class ColumnDict(dict[str, Any]):
    """The columns, by name, of a data frame that was read from a file."""


def get_frame_columns(frame: Any) -> list[tuple[Any, Any]] | None:
    """Return the (name, column) pairs of `frame`, or None if it is not a data frame."""
    if isinstance(frame, ColumnDict):
        return list(frame.items())
    if isinstance(frame, np.ndarray):
        return [(name, frame[name]) for name in frame.dtype.names] if frame.dtype.names else None
    if isinstance(frame, _BASIC_TYPES):
        return None
    from narwhals import dependencies

    # The native accessors are used because Narwhals' frames reject duplicate column names.
    if dependencies.is_pandas_dataframe(frame):
        return list(frame.items())
    if dependencies.is_polars_dataframe(frame) or dependencies.is_polars_lazyframe(frame):
        return list(frame.lazy().collect().to_dict().items())
    pyarrow = dependencies.get_pyarrow()
    if pyarrow and isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        return list(zip(frame.column_names, frame.columns, strict=True))
    return None


def is_categorical(value: Any) -> bool:
    """Return whether `value` is a categorical column of pandas, Polars or Arrow."""
    if (library := detect_column_library(value)) is None:
        return False
    dtype = value.type if library == "pyarrow" else value.dtype
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def get_categories(column: Any) -> list[Any]:
    """Return the categories of the categorical `column`, in the order of their codes."""
    library = detect_column_library(column)
    if library == "pandas":
        return list(column.dtype.categories)
    if library == "pyarrow":
        return list(_combine_arrow_chunks(column).dictionary.to_pylist())
    if type(column.dtype).__name__ == "Enum":
        return list(column.dtype.categories)
    return list(column.cast(str).drop_nulls().unique().sort())


class _NonNumericError(Exception):
    """Raised with the value that could not be converted as its argument."""


def detect_column_library(value: Any) -> Literal["pandas", "polars", "pyarrow"] | None:
    """Return the data frame library of the column `value`, or None if it is not a column."""
    if isinstance(value, _BASIC_TYPES):
        return None
    from narwhals import dependencies

    # Narwhals has no predicates for pandas' extension arrays or Arrow's unchunked arrays.
    pandas, pyarrow = dependencies.get_pandas(), dependencies.get_pyarrow()
    if pandas and isinstance(
        value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return "pandas"
    if pyarrow and isinstance(value, pyarrow.Array | pyarrow.ChunkedArray):
        return "pyarrow"
    return "polars" if dependencies.is_polars_series(value) else None


def _convert_value(name: str, value: Any, depth: int) -> FloatArray:
    check_shape(name, [1] * depth)
    if isinstance(value, list | tuple | range):
        return _convert_sequence(name, value, depth)
    if (columns := get_frame_columns(value)) is not None:
        return _convert_sequence(name, [column for _, column in columns], depth).T.copy()
    if hasattr(value, "toarray"):
        check_shape(name, value.shape)
        value = value.toarray()
    if library := detect_column_library(value):
        value = (
            _convert_pandas_column(value) if library == "pandas" else _convert_arrow_column(value)
        )
    if isinstance(value, list):
        return _convert_sequence(name, value, depth)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return _convert_numpy_array(name, np.asanyarray(value), depth)
    return np.array(_convert_scalar(value))


def _convert_scalar(value: Any) -> float:
    if value is None or type(value).__name__ == "NAType":
        return math.nan
    if isinstance(value, str) and (token := value.strip().lower()) in _TEXT_CONSTANTS:
        return _TEXT_CONSTANTS[token]
    if isinstance(value, np.complexfloating | np.datetime64 | np.timedelta64):
        raise _NonNumericError(value)
    try:
        if isinstance(value, str) and "_" in value:  # Python reads the label 2019_20 as 201920
            raise ValueError
        return float(value)
    except TypeError, ValueError:
        raise _NonNumericError(value) from None


def _convert_numpy_array(name: str, array: NDArray[Any], depth: int) -> FloatArray:
    check_shape(name, array.shape)
    if array.dtype.kind in "biuf":
        numbers = np.array(array, dtype=np.float64, order="C")
        if hasattr(array, "mask"):
            numbers[np.ma.getmaskarray(array)] = np.nan
        return numbers
    if array.dtype.kind in "mM" and array.size:
        raise _NonNumericError(array.flat[0])
    return _convert_value(name, array.tolist(), depth + (array.ndim == 0))


def _convert_pandas_column(column: Any) -> Any:
    if getattr(getattr(column, "dtype", None), "name", "") == "category":
        codes = np.asarray(getattr(column, "array", column).codes, dtype=np.float64)
        return np.where(codes < 0, np.nan, codes + 1)
    if getattr(getattr(column, "dtype", None), "kind", "O") in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return list(column)


def _combine_arrow_chunks(column: Any) -> Any:
    """Return `column` as one Arrow array. The chunks' dictionaries are merged in order."""
    return column.combine_chunks() if hasattr(column, "combine_chunks") else column


def _convert_arrow_column(column: Any) -> Any:
    if detect_column_library(column) == "pyarrow" and is_categorical(column):
        # Polars would discard the order of the dictionary.
        return _combine_arrow_chunks(column).indices.to_numpy(zero_copy_only=False) + 1.0
    import polars as pl

    series = pl.Series(column)
    if series.dtype == pl.Enum:
        series = series.to_physical().cast(pl.Float64) + 1
    elif series.dtype == pl.Categorical:  # physical codes depend on process-wide state
        series = series.cast(pl.String).rank("dense")
    if series.dtype.is_numeric() or series.dtype == pl.Boolean:
        return series.cast(pl.Float64).to_numpy()
    return series.to_list()


def _convert_sequence(name: str, items: Sequence[Any], depth: int) -> FloatArray:
    check_shape(name, [len(items)] + [1] * depth)
    types = set(map(type, items))
    if types <= _BUILTIN_SCALAR_TYPES:
        return np.array(items, dtype=np.float64)
    if types <= {list, tuple}:
        # Convert one nesting level per call, so the cost depends on elements, not on rows.
        lengths = np.fromiter(map(len, items), dtype=np.intp, count=len(items))
        check_shape(name, (len(items), int(lengths.max())))
        flat = _convert_sequence(name, list(chain.from_iterable(items)), depth + 1)
        shape = (len(items), int(lengths.max()), *flat.shape[1:])
        check_shape(name, shape)
        padded = np.full(shape, np.nan)
        padded[np.arange(shape[1]) < lengths[:, None]] = flat
        return padded
    if all(
        item_type in _BUILTIN_SCALAR_TYPES or issubclass(item_type, str | np.generic)
        for item_type in types
    ):
        return np.fromiter(map(_convert_scalar, items), dtype=np.float64, count=len(items))
    return _stack_padded_arrays(name, [_convert_value(name, item, depth + 1) for item in items])


def _stack_padded_arrays(name: str, arrays: list[FloatArray]) -> FloatArray:
    if not (rank := max(array.ndim for array in arrays)):
        return np.array(arrays)
    if any(0 < array.ndim < rank for array in arrays):
        raise DataError(f"the items of {name} differ in their number of dimensions")
    # R's JSON writers turn a row of length one into a scalar.
    arrays = [array.reshape(array.shape or (1,) * rank) for array in arrays]
    shape = (len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True)))
    check_shape(name, shape)
    padded = np.full(shape, np.nan)
    for index, array in enumerate(arrays):
        padded[index][tuple(slice(size) for size in array.shape)] = array
    return padded


def _describe_type(value: Any) -> str:
    return "a mapping" if isinstance(value, Mapping) else f"of type {type(value).__name__}"


def _format_subscripts(value: Any, invalid_value: Any) -> str:
    """Format the 1-based subscripts of the string `invalid_value` in `value`, or return ""."""
    if not isinstance(invalid_value, str):
        return ""
    try:
        indices = np.argwhere(np.asarray(value).astype(str) == invalid_value)
    except TypeError, ValueError:
        return ""
    return f"[{','.join(map(str, indices[0] + 1))}]" if indices.size else ""
