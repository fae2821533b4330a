"""Search for the header row of a table, and lookup of columns by name."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from gibbsmith.errors import DataError, suggest_name
from gibbsmith.files.escaping import to_printable

MAX_HEADER_SEARCH_ROWS = 200  # empirical: more than the titles and notes above a table
_MAX_LISTED_COLUMNS = 20  # names in an error message


class HeaderMatch(NamedTuple):
    """A candidate header row. `score[0]` is the number of requested names that it contains."""

    score: tuple[int, ...]
    row_index: int

    @property
    def match_count(self) -> int:
        return self.score[0]

    @property
    def sort_key(self) -> tuple[int, ...]:
        """The key by which candidates are ranked: by score, then the earliest row."""
        return (*self.score, -self.row_index)


def search_header_row(
    rows: Iterable[Sequence[str]],
    score_row: Callable[[int, Sequence[str]], tuple[int, ...]],
    required_count: int | None = None,
) -> HeaderMatch:
    """Return the highest-scoring of the first `MAX_HEADER_SEARCH_ROWS` rows.

    Parameters
    ----------
    rows
        The cells of each row.
    score_row
        Maps a row's index and cells to its match count, followed by any tie-breakers.
    required_count
        If given, the search stops at the first row with this match count.
    """
    best = HeaderMatch((0,), 0)
    for row_index, cells in enumerate(islice(rows, MAX_HEADER_SEARCH_ROWS)):
        candidate = HeaderMatch(score_row(row_index, cells), row_index)
        if candidate.match_count == required_count:
            return candidate
        if candidate.score > best.score:
            best = candidate
    return best


def find_header_row(rows: Iterable[Sequence[str]], columns: Sequence[str]) -> HeaderMatch:
    """Return the first of `rows` that names all `columns`, or else the closest match."""

    def score_row(_: int, cells: Sequence[str]) -> tuple[int, int]:
        keys = set(map(_normalise_column_name, cells))
        match_count = sum(_normalise_column_name(column) in keys for column in columns)
        return match_count, sum(bool(cell.strip()) for cell in cells)

    return search_header_row(rows, score_row, len(columns))


def find_column_indices(
    header: Sequence[str], columns: Sequence[str], source_name: str
) -> dict[str, int]:
    """Return the index in `header` of each of `columns`. Errors name `source_name`.

    An exact match has priority over one that ignores case, spaces and underscores.
    """
    indices = {}
    for column in columns:
        matches = [index for index, cell in enumerate(header) if cell == column] or [
            index
            for index, cell in enumerate(header)
            if _normalise_column_name(cell) == _normalise_column_name(column)
        ]
        if len(matches) > 1:
            raise DataError(
                f"{source_name} has {len(matches)} columns called {column}", hint="Rename one."
            )
        if not matches:
            raise DataError(
                f"{source_name} has no column called {column}",
                hint=_suggest_column(header, column),
            )
        indices[column] = matches[0]
    return indices


def _suggest_column(header: Sequence[str], column: str) -> str:
    if not (names := [to_printable(cell.strip()) for cell in header if cell.strip()]):
        return "It is empty."
    listing = ", ".join(names[:_MAX_LISTED_COLUMNS]) + ", ..." * (len(names) > _MAX_LISTED_COLUMNS)
    return suggest_name(column, names) or f"Its columns are {listing}."


@lru_cache(maxsize=4096)  # the header search normalises the requested names once per row
def _normalise_column_name(name: str) -> str:
    return re.sub(r"[\s_\"]+", "", unicodedata.normalize("NFKC", name).casefold())
