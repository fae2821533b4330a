"""Writer of draws as a CSV or Parquet table with one row per draw."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.atomic_write import check_writable, write_atomically
from gibbsmith.files.escaping import escape_formula, to_encodable
from gibbsmith.files.reading import FilePath

if TYPE_CHECKING:
    import polars

_MAX_BUFFERED_VALUES = 1 << 24  # empirical bound on memory use


class DrawTable(NamedTuple):
    """One array of shape (chains, draws) per element, and `sweep_numbers` of shape (draws,)."""

    element_names: list[str]
    columns: list[NDArray[np.float64]]
    sweep_numbers: NDArray[np.intp]

    @property
    def value_count(self) -> int:
        return len(self.columns) * self.columns[0].size


@contextmanager
def translate_polars_errors() -> Iterator[None]:
    """Convert a `PolarsError`, which is how Polars reports a full disk, to `OSError`."""
    import polars

    try:
        yield
    except polars.exceptions.PolarsError as error:
        raise OSError(str(error)) from None


def format_csv_field(text: str) -> str:
    """Return `text` as a CSV field, quoted if necessary and with any formula escaped."""
    text = escape_formula(to_encodable(text))
    if any(character in text for character in ',;\t"\n\r'):
        return '"' + text.replace('"', '""') + '"'
    return text


def check_draws_path(path: FilePath) -> str:
    """Return the extension of `path`. Raise unless it is a writable .csv or .parquet path."""
    check_writable(path)
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".csv", ".parquet"):
        raise GibbsmithError(f"The path for draws must end in .csv or .parquet, but is {path}.")
    return suffix


def build_draws_frame(
    table: DrawTable, chains: slice = slice(None), draws: slice = slice(None)
) -> polars.DataFrame:
    """Return the result of `build_draw_columns` as a frame."""
    import polars

    return polars.DataFrame(build_draw_columns(table, chains, draws))


def build_draw_columns(
    table: DrawTable, chains: slice = slice(None), draws: slice = slice(None)
) -> dict[str, NDArray[Any]]:
    """Return the slices `chains` and `draws` of `table` as columns with one row per draw.

    The columns are the 1-based chain and draw numbers, then the elements.
    """
    chain_count, draw_count = table.columns[0].shape
    chain_numbers, draw_numbers = (
        np.arange(1, chain_count + 1)[chains],
        np.arange(1, draw_count + 1)[draws],
    )
    columns: dict[str, NDArray[Any]] = {
        "chain": np.repeat(chain_numbers, len(draw_numbers)),
        "draw": np.tile(draw_numbers, len(chain_numbers)),
    }
    for name, column in zip(map(to_encodable, table.element_names), table.columns, strict=True):
        while name in columns:
            name += "_"
        columns[name] = column[chains, draws].flatten()
    return columns


def write_draws(path: FilePath, table: DrawTable) -> None:
    """Write `table` atomically to `path`, as CSV or Parquet according to the extension."""
    suffix = check_draws_path(path)
    with (
        write_atomically(path) as temporary_path,
        open(temporary_path, "wb") as file,
        translate_polars_errors(),
    ):
        if suffix == ".parquet":
            build_draws_frame(table).write_parquet(file)
            return
        header = list(build_draw_columns(table, draws=slice(0)))
        file.write(f"{','.join(map(format_csv_field, header))}\n".encode())
        file.flush()
        batch_size = max(1, _MAX_BUFFERED_VALUES // len(header))
        for chain in range(len(table.columns[0])):
            for start in range(0, len(table.sweep_numbers), batch_size):
                batch = build_draws_frame(
                    table, slice(chain, chain + 1), slice(start, start + batch_size)
                )
                batch.write_csv(file, include_header=False)
