"""Writer of result tables as CSV (with formulas escaped), JSON or Parquet."""

import json
import math
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

import polars as pl

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.atomic_write import check_writable, write_atomically
from gibbsmith.files.escaping import FORMULA_START_PATTERN, PLAIN_NUMBER_PATTERN, escape_formula
from gibbsmith.files.output.draws import translate_polars_errors
from gibbsmith.files.reading import FilePath

OUTPUT_FORMATS = ("csv", "json", "parquet")

_JSON_BATCH_ROW_COUNT = 100_000

_MetadataFactory = Callable[[], Mapping[str, Any]]


def infer_output_format(path: FilePath) -> str:
    """Return the format given by the extension of `path`, after checking that it is writable."""
    check_writable(path)
    if (output_format := os.path.splitext(path)[1].lower().lstrip(".")) not in OUTPUT_FORMATS:
        raise GibbsmithError(
            f"cannot infer the format of {path}", hint="Use the extension .csv, .json or .parquet."
        )
    return output_format


def save_table(
    path: FilePath, frame: pl.DataFrame, rows_key: str, get_metadata: _MetadataFactory
) -> None:
    """Write `frame` atomically to `path`, in the format of its extension.

    `rows_key` and `get_metadata` are passed to `write_table`.
    """
    output_format = infer_output_format(path)
    with (
        write_atomically(path) as temporary_path,
        open(temporary_path, "wb") as file,
        translate_polars_errors(),
    ):
        write_table(file, output_format, frame, rows_key, get_metadata)


def write_table(
    file: IO[bytes],
    output_format: str,
    frame: pl.DataFrame,
    rows_key: str,
    get_metadata: _MetadataFactory,
) -> None:
    """Write `frame` to the binary stream `file`.

    Parameters
    ----------
    output_format
        One of `OUTPUT_FORMATS`.
    rows_key
        The JSON key under which the rows are stored.
    get_metadata
        Returns the leading keys of JSON output, or the metadata of Parquet. Not called for CSV.
    """
    if output_format not in OUTPUT_FORMATS:
        raise GibbsmithError(
            f"the format must be one of {', '.join(OUTPUT_FORMATS)}, not {output_format!r}"
        )
    frame = frame.fill_nan(None)
    if output_format == "csv":
        frame = _escape_frame_formulas(frame)
        # Where spreadsheets split at semicolons or tabs, a formula could start after one.
        text_columns = [series for series in frame if series.dtype == pl.String]
        could_split = any(series.str.contains("[;\t]").any() for series in text_columns)
        frame.write_csv(file, quote_style="non_numeric" if could_split else "necessary")
        return
    metadata_json = json.dumps(_to_json_value(get_metadata()), allow_nan=False)
    if output_format == "parquet":
        frame.write_parquet(file, metadata={"gibbsmith": metadata_json})
        return
    file.write(f'{metadata_json[:-1]}, "{rows_key}": ['.encode())
    for batch_index, batch in enumerate(frame.iter_slices(_JSON_BATCH_ROW_COUNT)):
        file.write(("," * bool(batch_index) + batch.write_json()[1:-1]).encode())
    file.write(b"]}\n")


def _to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. Non-finite numbers become null."""
    if isinstance(value, Mapping):
        return {str(name): _to_json_value(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_to_json_value(member) for member in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _escape_frame_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply the rule of `escape_formula` to every column name and text cell."""
    columns = []
    for series in frame:
        if not series.dtype.is_numeric():
            text = series.cast(pl.String)
            is_formula = text.str.contains(FORMULA_START_PATTERN) & ~text.str.contains(
                PLAIN_NUMBER_PATTERN
            )
            series = ("'" + text).zip_with(is_formula, text).alias(series.name)
        columns.append(series.alias(escape_formula(series.name)))
    return pl.DataFrame(columns)
