"""Fitted groups, and assembly of their unit summaries into one frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gibbsmith.shrinkage.fitting.group import GroupFit
from gibbsmith.shrinkage.input.reader import CovariateEncoding, UnitTable
from gibbsmith.shrinkage.numerics import Array

_COLUMN_ORDER = (
    "raw",
    "mean",
    "sd",
    "lower",
    "upper",
    "shrinkage",
    "rank",
    "rank_lower",
    "rank_upper",
)


class FittedGroup(NamedTuple):
    """A group's fit, its covariate encoding and its rows in the result frame."""

    fit: GroupFit
    encoding: CovariateEncoding
    rows: Array | slice


def assemble_unit_frame(
    unit_table: UnitTable, rows: Sequence[Array | slice], summaries: Sequence[dict[str, Array]]
) -> pl.DataFrame:
    """Combine the groups' summaries into one frame, in the order of `unit_table`.

    Parameters
    ----------
    unit_table
        The source of the ids and group labels.
    rows
        Each group's row indices in `unit_table`.
    summaries
        Each group's columns by name. With several groups, the dictionaries are emptied to release
        memory.
    """
    columns = [unit_table.ids]
    for name in dict.fromkeys([*_COLUMN_ORDER, *summaries[0]]):
        values = summaries[0][name]
        if len(summaries) > 1:
            values = np.empty(len(unit_table.records), values.dtype)
            for group_rows, group_summaries in zip(rows, summaries, strict=True):
                values[group_rows] = group_summaries.pop(name)
        columns.append(pl.Series(name, values))
    used_names = [column.name for column in columns]
    for name in unit_table.column_spec.by:
        columns.append(
            unit_table.records[f"label {name}"].alias("by_" * (name in used_names) + name)
        )
    return pl.DataFrame(columns)
