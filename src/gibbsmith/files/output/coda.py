"""Writer of draws in the CODA format, with the file names that JAGS uses."""

import os
import re
from contextlib import ExitStack

import numpy as np

from gibbsmith.files.atomic_write import check_writable, make_directory, write_atomically
from gibbsmith.files.escaping import to_encodable
from gibbsmith.files.output.draws import DrawTable, translate_polars_errors
from gibbsmith.files.overwrite_policy import resolve_output_path, translate_write_errors
from gibbsmith.files.reading import FilePath

_CHAIN_FILE_NAME = re.compile(r"CODAchain[1-9]\d*\.txt")
_MAX_BUFFERED_LINES = 1 << 20  # empirical bound on memory use


def prepare_coda_directory(output_directory: FilePath) -> list[str]:
    """Create `output_directory`, and raise if its CODA files cannot be replaced.

    Return the paths of the index file, and of the chain files that exist.
    """
    make_directory(output_directory)
    index_path = _get_index_path(output_directory)
    with translate_write_errors(output_directory):
        names = sorted(os.listdir(directory := os.path.dirname(index_path)))
    paths = [index_path]
    paths += [os.path.join(directory, name) for name in names if _CHAIN_FILE_NAME.fullmatch(name)]
    for path in paths:
        check_writable(path)
    return paths


def write_coda(output_directory: FilePath, table: DrawTable) -> None:
    """Write `table` to `output_directory` as an index file and one file per chain.

    A chain file has one (sweep, value) line per draw, grouped by element.
    """
    import polars

    existing_paths = prepare_coda_directory(output_directory)
    chain_count, draw_count = table.columns[0].shape
    batch_size = max(1, _MAX_BUFFERED_LINES // draw_count)
    with ExitStack() as files:  # no file is replaced until all are written
        index_path = files.enter_context(write_atomically(_get_index_path(output_directory)))
        with open(index_path, "w", encoding="utf-8") as index_file:
            for element_index, name in enumerate(table.element_names):
                print(
                    _quote_name(to_encodable(name)),
                    element_index * draw_count + 1,
                    (element_index + 1) * draw_count,
                    file=index_file,
                )
        for chain in range(chain_count):
            with (
                open(
                    files.enter_context(
                        write_atomically(
                            _get_chain_path(output_directory, chain), should_reserve=False
                        )
                    ),
                    "wb",
                ) as file,
                translate_polars_errors(),
            ):
                for start in range(0, len(table.columns), batch_size):
                    values = [column[chain] for column in table.columns[start : start + batch_size]]
                    lines = {
                        "sweep": np.tile(table.sweep_numbers, len(values)),
                        "x": np.hstack(values),
                    }
                    polars.DataFrame(lines).write_csv(file, include_header=False, separator=" ")
    # Surplus chain files of an earlier run do not match the new index.
    chain_paths = {_get_chain_path(output_directory, chain) for chain in range(chain_count)}
    for stale_path in set(existing_paths[1:]) - chain_paths:
        with translate_write_errors(stale_path):
            os.replace(stale_path, resolve_output_path(f"{stale_path}.old"))


def _get_index_path(output_directory: FilePath) -> str:
    return os.path.expanduser(os.path.join(output_directory, "CODAindex.txt"))


def _get_chain_path(output_directory: FilePath, chain: int) -> str:
    directory = os.path.dirname(_get_index_path(output_directory))
    return os.path.join(directory, f"CODAchain{chain + 1}.txt")


def _quote_name(name: str) -> str:
    """Quote `name`, if necessary, for R's `read.table`."""
    if re.fullmatch(r"[\w.,\[\]]+", name):
        return name
    return '"' + re.sub(r"\s", " ", name).replace("\\", "/").replace('"', "'") + '"'
