"""Detection of total and average rows, which would count the other rows' data twice.

An id alone is not sufficient, since a firm may be called Total: the values must also match.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gibbsmith.errors import DataError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.tables.source_table import ROW_NUMBER_COLUMN
from gibbsmith.files.tables.special_cells import (
    AVERAGE_LABEL_PATTERN,
    SUM_LABEL_PATTERN,
    TOTAL_WORD_PATTERN,
)
from gibbsmith.shrinkage.input.columns import ColumnSpec
from gibbsmith.shrinkage.numerics import Array

# Ids searched at each end of a table (empirical).
_MAX_SEARCHED_IDS = 50_000
# Smallest total count at which matching sums are unlikely to be a coincidence (empirical).
_MIN_EVENT_COUNT = 10
# Rounding error allowed in a sum of exposures (empirical).
_RELATIVE_TOLERANCE = 1e-3
# Smallest ratio of a total to the sum of the other rows (empirical).
_MIN_TOTAL_RATIO = 0.9
# Largest such ratio for estimates (empirical).
_MAX_TOTAL_RATIO = 1.1


def reject_summary_rows(records: pl.DataFrame, column_spec: ColumnSpec, source_name: str) -> None:
    """Raise a `DataError` naming `source_name` if one of `records` is a total or an average."""
    for index in _find_summary_rows(records, column_spec):
        label = (
            "this"
            if column_spec.id is None
            else to_printable(records[index, f"label {column_spec.id}"])
        )
        raise DataError(
            f"{source_name}, row {records[index, ROW_NUMBER_COLUMN]}: "
            f"{label} is the total or average of other rows, not a unit",
            hint="Remove that row. If it is a unit, rename it and move it to another row.",
        )


def _find_summary_rows(records: pl.DataFrame, column_spec: ColumnSpec) -> Iterator[int]:
    observed, weight = records["observed"].to_numpy(), records["size"].to_numpy()
    is_discrete = column_spec.family.is_discrete
    has_additive_weights = is_discrete and column_spec.unit_weight is not None
    total_indices, average_indices = (
        _find_matching_ids(records, column_spec, SUM_LABEL_PATTERN),
        _find_matching_ids(records, column_spec, AVERAGE_LABEL_PATTERN),
    )
    is_ordinary = np.ones(len(records), bool)
    is_ordinary[total_indices + average_indices] = False
    for index in sorted({*total_indices, *average_indices}):
        is_peer = is_ordinary.copy()
        for by in (records[f"label {by}"] for by in column_spec.by):
            is_peer &= (by == by[index]).to_numpy()
        if is_peer.sum() < 2:
            continue
        value, peer_values = observed[index], observed[is_peer]
        # Tables often suppress small counts but include them in the total.
        is_sum = 0 < _MIN_TOTAL_RATIO * peer_values.sum() <= value and (
            is_discrete or value <= _MAX_TOTAL_RATIO * peer_values.sum()
        )
        is_outside_peers = not (is_peer[:index].any() and is_peer[index:].any())
        is_average = is_outside_peers and peer_values.min() < value < peer_values.max()
        if (is_sum and index in total_indices) or (
            is_average and (index in average_indices or not is_discrete)
        ):
            yield index
    if not has_additive_weights:
        return
    for index in _find_matching_ids(records, column_spec, TOTAL_WORD_PATTERN):
        for neighbours in (slice(index + 1, None), slice(-len(records) + index - 1, None, -1)):
            matches = _is_cumulative_sum(
                observed[index], weight[index], observed[neighbours], weight[neighbours]
            )
            if observed[index] and matches[1:].any():
                yield index
    for index, other_rows in ((0, slice(1, None)), (len(records) - 1, slice(-1))):
        # With arms of equal size, one large arm can match the sum of the others by chance.
        if len(records) > 3 and 2 * observed[index] == observed.sum() >= 2 * _MIN_EVENT_COUNT:
            matches = _is_cumulative_sum(
                observed[index], weight[index], observed[other_rows], weight[other_rows]
            )
            if matches[-1] and np.ptp(weight[other_rows]):
                yield index


def _find_matching_ids(records: pl.DataFrame, column_spec: ColumnSpec, pattern: str) -> list[int]:
    if column_spec.id is None:
        return []
    offsets = np.arange(min(len(records), _MAX_SEARCHED_IDS))
    indices = np.union1d(offsets, len(records) - 1 - offsets)
    ids = records[f"label {column_spec.id}"].gather(indices).cast(pl.String)
    return [int(index) for index in indices[ids.str.contains(pattern).to_numpy()]]


def _is_cumulative_sum(count: float, weight: float, counts: Array, weights: Array) -> Array:
    """Return whether each prefix of `counts` and `weights` sums to `count` and `weight`."""
    return np.asarray(
        (np.cumsum(counts) == count)
        & np.isclose(np.cumsum(weights), weight, _RELATIVE_TOLERANCE, 0)
    )
