"""Reader of Excel workbooks, through the optional dependency fastexcel."""

from collections.abc import Sequence

import polars as pl

from gibbsmith.errors import DataError, GibbsmithError
from gibbsmith.files.escaping import to_printable
from gibbsmith.files.tables.header import (
    MAX_HEADER_SEARCH_ROWS,
    find_column_indices,
    find_header_row,
)
from gibbsmith.files.tables.source_table import SourceTable, select_table_columns


def read_workbook(
    source: str | bytes,
    source_name: str,
    columns: Sequence[str],
    numeric_columns: Sequence[str],
    sheet: str | None,
) -> SourceTable:
    """Read `columns` as text from `source`, a path or file contents. See `open_table`."""
    try:
        import fastexcel
    except ImportError:
        raise GibbsmithError(
            "reading a workbook needs fastexcel",
            hint="Install it with: pip install fastexcel",
        ) from None
    try:
        workbook = fastexcel.read_excel(source)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise DataError(
                f"{source_name} has no sheet called {sheet}",
                hint=f"It has {', '.join(workbook.sheet_names)}.",
            )

        def load_sheet(sheet_name: str, dtype: fastexcel.DType) -> pl.DataFrame:
            return workbook.load_sheet(
                sheet_name, header_row=None, skip_rows=0, dtypes=dtype
            ).to_polars()

        grids = {
            sheet_name: load_sheet(sheet_name, "string")
            for sheet_name in ([sheet] if sheet else workbook.sheet_names)
        }
        leading_rows = {
            sheet_name: grid.head(MAX_HEADER_SEARCH_ROWS).fill_null("").rows()
            for sheet_name, grid in grids.items()
        }
        matches = {
            sheet_name: find_header_row(rows, columns) for sheet_name, rows in leading_rows.items()
        }
        if (
            len(
                matching_sheets := [
                    sheet_name
                    for sheet_name in matches
                    if matches[sheet_name].match_count == len(columns)
                ]
            )
            > 1
        ):
            raise DataError(
                f"{source_name} has these columns on several sheets: {', '.join(matching_sheets)}",
                hint="Choose one with sheet= or --sheet.",
            )
        sheet_name = max(matches, key=lambda candidate: matches[candidate].sort_key)
        header_index, grid, numbers = (
            matches[sheet_name].row_index,
            grids[sheet_name],
            load_sheet(sheet_name, "float"),
        )
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read {source_name} as a workbook: {to_printable(error)}") from None
    column_indices = find_column_indices(
        leading_rows[sheet_name][header_index] if leading_rows[sheet_name] else [],
        columns,
        source_name,
    )
    # As text, a number keeps only nine decimals. Other cells stay as typed, such as 1.200.
    grid = grid.with_columns(
        pl.when(pl.nth(index).cast(pl.Float64, strict=False) != numbers[:, index])
        .then(numbers[:, index].cast(pl.String).str.strip_suffix(".0"))
        .fill_null(pl.nth(index))
        .alias(grid.columns[index])
        for index in {column_indices[column] for column in numeric_columns}
    )
    return SourceTable(
        select_table_columns(
            grid[header_index + 1 :].lazy(), column_indices, grid.width, header_index + 2
        ),
        source_name,
    )
