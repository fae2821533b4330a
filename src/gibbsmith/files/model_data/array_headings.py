"""WinBUGS column headings: y[] is a vector, and Y[,1], Y[,2] are columns of a matrix."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.files.model_data.arrays import check_shape, to_array

ARRAY_HEADING_PATTERN = re.compile(
    r"([^\W\d][\w.]*+)[ \t]*+\[[ \t]*+((?:,[ \t]*+[0-9]{1,9}[ \t]*+)*+)\]"
)


def assemble_arrays(columns: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield (name, array) pairs, joining the `columns` of each array. Omitted columns are NaN."""
    arrays: dict[str, dict[tuple[int, ...], Any]] = {}
    for heading, column in columns:
        match = ARRAY_HEADING_PATTERN.fullmatch(heading)
        if not (match and match[2]):
            yield match[1] if match else heading, column
            continue
        columns_by_index = arrays.setdefault(match[1], {})
        index = tuple(int(number) - 1 for number in match[2].split(",")[1:])
        if (
            index in columns_by_index
            or min(index) < 0
            or len(index) != len(next(iter(columns_by_index), index))
        ):
            raise DataError(
                f"the column {heading} is inconsistent with the other columns of {match[1]}",
                hint="Give each column once, counting from 1.",
            )
        columns_by_index[index] = to_array(heading, column)
    for name, columns_by_index in arrays.items():
        row_count = len(next(iter(columns_by_index.values())))
        shape = (row_count, *(max(axis) + 1 for axis in zip(*columns_by_index, strict=True)))
        check_shape(name, shape)
        array = np.full(shape, np.nan)
        for index, column in columns_by_index.items():
            array.T[index[::-1]] = column
        yield name, array
