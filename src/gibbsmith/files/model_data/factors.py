"""Extraction of the labels that a value carries: its categories, and the indexes of its axes."""

import datetime
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.files.model_data.arrays import (
    detect_column_library,
    get_categories,
    get_frame_columns,
    is_categorical,
    to_array,
)

type FactorKind = Literal["categorical", "text", "numeric column", "numeric array"]

MISSING_TEXTS = ("", "NA")  # missing, unless they are labels
_DATE_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class Factor(NamedTuple):
    """Values as 0-based `codes` into distinct `categories`, with -1 for a missing value."""

    codes: NDArray[np.intp]
    categories: Sequence[Any]
    kind: FactorKind

    def select_elements(self, offsets: Sequence[int] | None) -> Factor:
        """Return the elements at the flat `offsets`, or all of them for None."""
        return self if offsets is None else self._replace(codes=self.codes.ravel()[list(offsets)])

    def to_float_codes(self) -> NDArray[np.float64]:
        """Return the codes, with NaN for a missing value."""
        return np.where(self.codes < 0, np.nan, self.codes)


def is_numeric(value: Any) -> bool:
    """Return whether `value` holds plain numbers, and not categories, text or dates."""
    if isinstance(value, int | float | range):
        return True
    if is_categorical(value):
        return False
    if getattr(getattr(value, "dtype", None), "kind", "O") in "biuf":
        return True
    array = _to_native_array(value)
    return array.dtype.kind in "biuf" or not _contains_text(array)


def factorise(name: str, value: Any) -> Factor:
    """Return `value` as a factor of the same shape. Errors refer to it as `name`."""
    if is_categorical(value):
        codes = np.nan_to_num(to_array(name, value)).astype(np.intp) - 1
        return Factor(codes, get_categories(value), "categorical")
    array = _to_native_array(value)
    if array.dtype.kind not in "biuf" and _contains_text(array):
        return _factorise_text(array)
    # Integers are not converted to floats, which would merge identifiers above 2**53.
    numbers = array if array.dtype.kind in "biu" else to_array(name, value)
    is_present = numbers == numbers
    categories, inverse = np.unique(numbers[is_present], return_inverse=True)
    codes = np.full(numbers.shape, -1, dtype=np.intp)
    codes[is_present] = inverse
    # `Series.cat.codes` is an unnamed int8 column, whose values are not labels.
    is_column = detect_column_library(value) and not (
        numbers.dtype == np.int8 and getattr(value, "name", None) is None
    )
    return Factor(codes, categories.tolist(), "numeric column" if is_column else "numeric array")


def get_axis_indexes(value: Any) -> list[Any]:
    """Return the labels of each axis of a Series, data frame or DataArray, or else [].

    An entry is a pandas index, a list of column names, or None for an axis without labels.
    """
    if isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        return []
    if hasattr(value, "indexes") and hasattr(value, "dims"):
        return [value.indexes.get(dim) for dim in value.dims]
    if hasattr(value, "axes") and hasattr(value, "iloc"):
        return list(value.axes)
    columns = get_frame_columns(value)
    return [] if columns is None else [None, [name for name, _ in columns]]


def list_labels(labels: Any) -> list[Any]:
    """Return the elements of the iterable `labels` as Python or NumPy scalars."""
    return list(labels.to_pylist() if hasattr(labels, "to_pylist") else labels)


def _to_native_array(value: Any) -> NDArray[Any]:
    """Return `value` as an array that keeps the types of its elements."""
    if detect_column_library(value):
        return np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value):
        return np.asarray(value)
    try:
        array = np.array(value.tolist() if np.ma.isMaskedArray(value) else value, dtype=object)
    except ValueError:  # ragged arrays
        return np.array(None)
    item_types = set(map(type, array.flat))
    if item_types and all(issubclass(item_type, int | np.integer) for item_type in item_types):
        return np.array(array.tolist())
    return array


def _contains_text(array: NDArray[Any]) -> bool:
    """Return whether `array` has text or dates, other than missing-value tokens among numbers."""
    if array.dtype.kind != "O":
        return array.dtype.kind in "UTmM" and array.size > 0
    has_token = has_number = False
    for item in array.flat:
        if isinstance(item, str) and item in MISSING_TEXTS:
            has_token = True
        elif _is_missing(item):
            continue
        elif isinstance(item, (str, *_DATE_TYPES)) or type(item).__name__ in ("Period", "Interval"):
            return True
        else:
            has_number = True
    return has_token and not has_number


def _is_missing(item: Any) -> bool:
    return (
        item is None
        or type(item).__name__ in ("NAType", "NaTType")
        or (isinstance(item, float | np.generic) and bool(item != item))
    )


def _factorise_text(array: NDArray[Any]) -> Factor:
    """Return the factor of `array`, with the categories in sorted order."""
    texts = [
        item if type(item) is str else None if _is_missing(item) else str(item)
        for item in (array.ravel().tolist() if array.dtype.kind in "OUT" else array.flat)
    ]
    categories = sorted(text for text in set(texts) if text is not None)
    code_by_text: dict[str | None, int] = {text: code for code, text in enumerate(categories)}
    codes = np.array([code_by_text.get(text, -1) for text in texts], dtype=np.intp)
    return Factor(codes.reshape(array.shape), categories, "text")
