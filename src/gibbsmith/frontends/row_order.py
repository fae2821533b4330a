"""Detection of pandas columns that hold the same rows in different orders.

Row numbers are not saved as labels, because there is one for each observation. Two checksums are
enough to recognise a reordered frame.
"""

import zlib
from collections.abc import Collection, Mapping
from itertools import product

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.frontends.labels import LabelIndex, varies_along_axis
from gibbsmith.posterior.run_state import ModelSource
from gibbsmith.syntax.variable_info import RowChecksums


def compute_row_checksums(index: LabelIndex | None) -> RowChecksums | None:
    """Return the checksums of `index`, or None unless it is an unnamed integer index."""
    if index is None or not index.may_be_row_numbers:
        return None
    row_numbers = np.ascontiguousarray(index.labels, dtype="<i8")
    members = zlib.crc32(np.sort(row_numbers, kind="stable").data)
    return RowChecksums(len(row_numbers), members, zlib.crc32(row_numbers.data))


def check_row_orders(
    source: ModelSource, new_checksums: Mapping[str, RowChecksums], changed_names: Collection[str]
) -> None:
    """Raise `DataError` if matching new columns by position would pair different rows.

    `source` is the model before the change. `new_checksums` are those of the new columns, by name,
    and `changed_names` are all the data variables that are replaced.
    """
    infos = source.variable_info
    old_checksums = {name: x.row_checksums for name, x in infos.items() if x.row_checksums}
    checksums = old_checksums | dict(new_checksums)
    names = [name for name, new in new_checksums.items() if new != old_checksums.get(name)]
    for name, other_name in product(names, checksums):
        # In the second case, the statements contain the permutation between the old columns.
        if _is_reordering(checksums[name], checksums[other_name]) or _is_reordering(
            old_checksums.get(name), old_checksums.get(other_name)
        ):
            raise _make_row_order_error(name, other_name)
    for name in names:
        if not _is_reordering(checksums[name], old_checksums.get(name)):
            continue
        if any(source.labels.get(name, ())[:1]):
            raise _make_row_order_error(name, "the data that were matched to its coords")
        row_count = new_checksums[name].row_count
        for other_name, values in source.data.items():
            is_kept = other_name not in changed_names and values.ndim
            if is_kept and len(values) == row_count and varies_along_axis(values, 0):
                raise _make_row_order_error(name, other_name)


def _is_reordering(first: RowChecksums | None, second: RowChecksums | None) -> bool:
    return bool(first and second and first.members == second.members and first != second)


def _make_row_order_error(name: str, other_name: str) -> DataError:
    return DataError(
        f"by its index, the rows of {name} are in a different order from those of {other_name}",
        hint="Put them in one order, as with .sort_index(), or convert them with .to_numpy() to "
        "match by position.",
    )
