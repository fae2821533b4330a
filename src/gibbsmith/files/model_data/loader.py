"""Loading of model data and initial values, from memory or files, as named float64 arrays."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, normalise_name
from gibbsmith.files.model_data.arrays import FloatArray, get_frame_columns, to_array
from gibbsmith.files.model_data.data_file import DataFile, NamedValues
from gibbsmith.files.model_data.r_classes import RFactor, UnsupportedRObject


def load_data(
    source: Any,
    used_names: Collection[str] | None = None,
    convert: Callable[[str, Any], FloatArray] = to_array,
    stochastic_names: Collection[str] = (),
) -> dict[str, FloatArray]:
    """Return the variables of `source` as new arrays, with NaN for missing values.

    A scalar has shape ().

    Parameters
    ----------
    source
        None, a mapping, a data frame, a file path, or a list of these to merge.
    used_names
        The variable names in the model. If given, any other variable that is not numeric, such as a
        column of labels, is skipped without an error.
    convert
        Converts a variable's name and value to an array, or raises `DataError`.
    stochastic_names
        The names on the left of `~`. A CSV column that may be one of them under another name is
        returned, although it is not in `used_names`, so that the caller can report it.
    """
    merged: dict[str, FloatArray] = {}
    origins: dict[str, str] = {}
    skipped_errors: dict[str, DataError] = {}
    sources = source if isinstance(source, list | tuple) else [source]
    for source_number, item in enumerate(sources, 1):
        is_file = isinstance(item, str | os.PathLike)
        origin = os.fspath(item) if is_file else f"data source {source_number}"
        if is_file:
            data_file = item if isinstance(item, DataFile) else DataFile.from_path(item)
            variables = data_file.read_variables(used_names, stochastic_names)
        else:
            variables = _read_memory_source(item)
        for name, value in variables:
            if not isinstance(name, str):
                raise DataError(f"a variable's name must be text, and {name!r} is not")
            if name.startswith((".RNG.", ".Random.seed")):
                continue
            if isinstance(value, RFactor) and name in (used_names or ()):
                value = value.to_column()
            try:
                if isinstance(value, UnsupportedRObject):
                    raise DataError(f"{name} is {value.description}, not a number", hint=value.hint)
                array = convert(name, value)
            except DataError as error:
                if used_names is not None and name not in used_names:
                    if not isinstance(value, UnsupportedRObject):
                        skipped_errors[name] = error
                    continue
                raise DataError(f"{origin}: " * is_file + error.cause, hint=error.hint) from None
            if (
                name in merged
                and (used_names is None or name in used_names)
                and not _are_arrays_equal(merged[name], array)
            ):
                origin_list = " and in ".join(dict.fromkeys([origins[name], origin]))
                raise DataError(
                    f"{name} is given twice, with different values, in {origin_list}",
                    hint="Remove or rename one of them.",
                )
            merged[name], origins[name] = array, origin
    if merged.keys().isdisjoint(stochastic_names):  # otherwise Site may label the effects site[j]
        _check_skipped_names(skipped_errors, stochastic_names)
    return merged


def _check_skipped_names(errors: Mapping[str, DataError], absent_names: Collection[str]) -> None:
    """Reject a variable that is not numeric, if it is one of `absent_names` in another spelling."""
    by_normalised_name = {normalise_name(name): name for name in absent_names}
    for name, error in errors.items():
        expected_name = by_normalised_name.get(normalise_name(name))
        if expected_name:
            raise DataError(
                f"{expected_name} is not in the data, which have {name}, and {error.cause}",
                hint=f"If they are the same variable, use one name in both. {error.hint or ''}",
            )


def _are_arrays_equal(first: FloatArray, second: FloatArray) -> bool:
    return np.array_equal(np.atleast_1d(first), np.atleast_1d(second), equal_nan=True)


def _read_memory_source(source: Any) -> NamedValues:
    if source is None:
        return []
    if isinstance(source, Mapping):
        return source.items()
    if (columns := get_frame_columns(source)) is not None:
        # Columns with integer labels cannot be variables. If all have them, that is reported.
        columns = list(columns)
        return [column for column in columns if isinstance(column[0], str)] or columns
    raise DataError(
        "data or initial values must be a mapping, a data frame or a file's path, "
        f"not {type(source).__name__}",
        hint='Name each variable, as in {"y": y, "N": len(y)}.',
    )
