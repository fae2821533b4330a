"""The summary table of posterior means, intervals and diagnostics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.escaping import to_encodable
from gibbsmith.posterior.diagnostics import (
    compute_diagnostics,
    compute_mean_sd_mcse,
    interpolate_quantile,
)
from gibbsmith.posterior.draw_layout import FloatArray, IndexArray, PosteriorVariable
from gibbsmith.posterior.draws import iterate_column_blocks
from gibbsmith.posterior.level_validation import validate_level
from gibbsmith.posterior.run_state import RunState
from gibbsmith.posterior.table_rendering import render_html_table, render_text_table

if TYPE_CHECKING:
    import pandas
    import polars

STATISTIC_NAMES = (
    "mean",
    "sd",
    "mcse",
    "lower",
    "median",
    "upper",
    "ess_bulk",
    "ess_tail",
    "r_hat",
)
_JSON_ROW_TEMPLATE = ", ".join(f'"{name}": {{}}' for name in STATISTIC_NAMES)
_MAX_PRINTED_ROWS = 200


def make_pandas_frame(columns: Mapping[str, Any]) -> pandas.DataFrame:
    """Return a pandas frame of the equal-length `columns`, or raise if pandas is missing."""
    try:
        import pandas
    except ImportError:
        raise GibbsmithError("to_pandas needs pandas: pip install pandas") from None
    return pandas.DataFrame(columns)


def get_default_selectors(run_state: RunState) -> Sequence[str]:
    """Return what `run_state` monitors: whole variables, unless `monitor` had subscripts."""
    monitor = run_state.settings.monitor or ()
    has_variables = bool(run_state.draws.layout.variables)  # false if set-up timed out
    if has_variables and any("[" in selector for selector in monitor):
        return monitor
    return tuple(run_state.draws.layout.monitored_variables)


class Summary(Mapping[str, dict[str, float]]):
    """A table with one row per defined element: `summary["theta[1]"]["mean"]`.

    Printed values are rounded according to their Monte Carlo error. Conversions keep every digit.

    Parameters
    ----------
    run_state
        The run to summarise.
    names
        The variables, elements and ranges to include, or None for all monitored ones.
    level
        The probability of the equal-tailed intervals.
    """

    def __init__(
        self, run_state: RunState, names: Sequence[str] | None = None, level: float = 0.95
    ) -> None:
        self.level = validate_level(level)
        self._run_state, self._draws = run_state, run_state.draws
        selectors = get_default_selectors(run_state) if names is None else names
        self._selections = run_state.draws.select_defined_elements(selectors)

    @cached_property
    def names(self) -> list[str]:
        """The element name of each row."""
        names: list[str] = []
        for variable, offsets in self._selections:
            names += map(variable.get_element_names().__getitem__, offsets.tolist())
        return names

    @cached_property
    def columns(self) -> dict[str, FloatArray]:
        """Each statistic, as an array over the rows."""
        return dict(zip(STATISTIC_NAMES, self._statistics, strict=True))

    @property
    def converged(self) -> bool:
        return self._run_state.verdict.converged

    def __getitem__(self, element: str) -> dict[str, float]:
        if element not in self._row_indices:
            variable, offset = self._draws.layout.find_element(element)
            element = variable.get_element_name(offset)
        return dict(
            zip(
                STATISTIC_NAMES,
                self._statistics[:, self._row_indices[element]].tolist(),
                strict=True,
            )
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return sum(len(offsets) for _, offsets in self._selections)

    def to_pandas(self) -> pandas.DataFrame:
        """Return a frame indexed by element name."""
        return make_pandas_frame(
            {"variable": list(map(to_encodable, self.names)), **self.columns}
        ).set_index("variable")

    def to_polars(self) -> polars.DataFrame:
        """Return a frame whose first column, `variable`, contains the element names."""
        import polars

        return polars.DataFrame(
            {"variable": list(map(to_encodable, self.names)), **self.columns}, nan_to_null=True
        )

    def iterate_json_chunks(self) -> Iterator[str]:
        """Yield the output of `to_json` in chunks, so that a long table can be streamed."""
        from json import dumps

        run_state, main = self._run_state, self._draws.main
        metadata = {
            "converged": self.converged,
            "chains": run_state.settings.chains,
            "draws": main.row_count,
            "burn_in": run_state.burn_in,
            "thin": main.sweep_stride,
            "seed": run_state.settings.seed,
            "level": self.level,
            "verdict": str(run_state.verdict),
            "notes": self.get_notes(),
        }
        yield dumps(metadata)[:-1] + ', "summary": {'
        for index, (name, row) in enumerate(zip(self.names, self._statistics.T, strict=True)):
            values = (value if math.isfinite(value) else "null" for value in row.tolist())
            yield f"{',' * (index > 0)}\n  {dumps(name)}: {{{_JSON_ROW_TEMPLATE.format(*values)}}}"
        yield "\n}}\n"

    def to_json(self) -> str:
        """Return the verdict, settings and rows as JSON, with null for NaN and infinity."""
        return "".join(self.iterate_json_chunks())

    def iterate_csv_lines(self) -> Iterator[str]:
        """Yield the output of `to_csv` line by line."""
        from gibbsmith.files.output.draws import format_csv_field

        yield f"variable,{','.join(STATISTIC_NAMES)},level\n"
        for name, row in zip(self.names, self._statistics.T, strict=True):
            cells = ("" if math.isnan(value) else repr(value) for value in row.tolist())
            yield f"{format_csv_field(name)},{','.join(cells)},{self.level}\n"

    def to_csv(self) -> str:
        """Return the rows as CSV, with empty fields for NaN."""
        return "".join(self.iterate_csv_lines())

    def get_notes(self) -> list[str]:
        """Return notes on the approximations used for large variables."""
        thinned, main = self._draws.thinned, self._draws.main
        large_names = dict.fromkeys(
            variable.name
            for variable, _ in self._selections
            if variable.name in self._draws.large_variable_names
        )
        if not thinned or not large_names:
            return []
        return [
            f"The draws of {', '.join(large_names)} would not fit in memory. Means, sds and R-hat "
            f"are running values over all {main.sweep_count:,} sweeps. Medians and intervals come "
            f"from {thinned.row_count:,} thinned draws per chain. ESS is the minimum over a sample "
            "of elements."
        ]

    def format_caption(self) -> str:
        """Return a sentence that gives the sampling settings and the interval level."""
        run_state, main = self._run_state, self._draws.main
        chain_count = run_state.settings.chains
        thinning_note = f" (thinned by {main.sweep_stride:,})" * (main.sweep_stride > 1)
        return (
            f"{chain_count} chain{'s' * (chain_count > 1)} of {main.row_count:,} "
            f"draws{thinning_note} after a burn-in of {run_state.burn_in:,}; "
            f"seed {run_state.settings.seed}; "
            f"{100 * self.level:g}% equal-tailed intervals."
        )

    def format_cells(self, max_rows: int | None = _MAX_PRINTED_ROWS) -> list[list[str]]:
        """Return the header and the rounded rows, truncating each variable to fit `max_rows`."""
        tail = 50 * (1 - self.level)
        rows = [["", "mean", "sd", "mcse", f"{tail:.6g}%", "median", f"{100 - tail:.6g}%"]]
        rows[0] += STATISTIC_NAMES[6:]
        rows_per_variable = len(self)
        while (
            max_rows
            and rows_per_variable > 2
            and self._count_displayed_rows(rows_per_variable) > max_rows
        ):
            rows_per_variable = rows_per_variable * 3 // 4
        displayed_selections = [
            (variable, offsets[:rows_per_variable]) for variable, offsets in self._selections
        ]
        table = iter(
            (
                self._statistics
                if rows_per_variable == len(self)
                else self._compute_statistics(displayed_selections)
            ).T.tolist()
        )
        for variable, offsets in self._selections:
            buffer = self._draws.get_buffer(variable)
            thinned_draw_count = (
                math.prod(buffer.values.shape[:2]) if buffer is self._draws.thinned else None
            )
            for offset in offsets[:rows_per_variable]:
                rows.append(
                    [
                        variable.get_element_name(offset),
                        *_format_row(next(table), thinned_draw_count),
                    ]
                )
            if len(offsets) > rows_per_variable:
                rows.append(
                    [f"... {len(offsets) - rows_per_variable:,} more", *[""] * len(STATISTIC_NAMES)]
                )
        return rows

    def to_text(self, max_rows: int | None = _MAX_PRINTED_ROWS) -> str:
        """Return the printed table, with about `max_rows` rows at most, or all rows for None."""
        import textwrap

        header, *rows = self.format_cells(max_rows)
        table = render_text_table(header, rows)
        notes = [textwrap.fill(note, 100) for note in self.get_notes()]
        return "\n".join([table, "", self.format_caption(), *notes, str(self._run_state.verdict)])

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from html import escape

        header, *rows = self.format_cells()
        colour = "#0072b2" if self.converged else "#d55e00"
        return (
            f'<p style="white-space:pre-wrap;border-left:4px solid {colour};padding-left:.6em">'
            f"{escape(str(self._run_state.verdict))}</p>{render_html_table(header, rows)}"
            f"<p>{escape(' '.join([self.format_caption(), *self.get_notes()]))}</p>"
        )

    @cached_property
    def _row_indices(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def _statistics(self) -> FloatArray:
        return self._compute_statistics(self._selections)

    def _count_displayed_rows(self, rows_per_variable: int) -> int:
        return sum(min(len(offsets), rows_per_variable) for _, offsets in self._selections)

    def _compute_statistics(
        self, selections: Sequence[tuple[PosteriorVariable, IndexArray]]
    ) -> FloatArray:
        """Return the (statistic, row) table for (variable, offsets) `selections`."""
        draws = self._draws
        columns = np.concatenate(
            [np.arange(0), *(variable.start_column + offsets for variable, offsets in selections)]
        )
        table = np.full((len(STATISTIC_NAMES), len(columns)), np.nan)
        is_small, start = np.ones(len(columns), dtype=bool), 0
        for variable, offsets in selections:
            rows = slice(start, start := start + len(offsets))
            if variable.name in draws.large_variable_names and len(offsets):
                is_small[rows] = False
                self._fill_large_variable_statistics(variable, columns[rows], table[:, rows])
        small_rows = np.flatnonzero(is_small)
        for block_slice, block in iterate_column_blocks(
            draws.main.values, draws.main.get_buffer_indices(columns[is_small])
        ):
            table[:, small_rows[block_slice]] = (
                *compute_mean_sd_mcse(block),
                *self._compute_quantiles(block),
                *compute_diagnostics(block),
            )
        return table

    def _fill_large_variable_statistics(
        self, variable: PosteriorVariable, columns: IndexArray, table: FloatArray
    ) -> None:
        main, thinned, moments = self._draws.main, self._draws.thinned, self._draws.moments
        assert thinned is not None and moments is not None
        buffer_indices = thinned.get_buffer_indices(columns)
        table[0], table[1], table[8] = moments.compute_mean_sd_r_hat(buffer_indices)
        for block_slice, block in iterate_column_blocks(thinned.values, buffer_indices):
            table[3:6, block_slice] = self._compute_quantiles(block)
        subsampled_indices = np.flatnonzero(np.isin(main.get_layout_columns(), variable.columns))
        ess_values = np.hstack(
            [
                compute_diagnostics(block)[:2]
                for _, block in iterate_column_blocks(main.values, subsampled_indices)
            ]
        )
        table[6:8] = np.fmin.reduce(ess_values, axis=1)[:, None]
        table[2] = table[1] / np.sqrt(table[6])

    def _compute_quantiles(self, block: FloatArray) -> list[FloatArray]:
        sorted_draws = np.sort(block.reshape(len(block), -1), axis=1)
        tail = (1 - self.level) / 2
        return [
            interpolate_quantile(sorted_draws, probability) for probability in (tail, 0.5, 1 - tail)
        ]


def _format_row(row: Sequence[float], thinned_draw_count: int | None) -> list[str]:
    """Round each statistic to the first digit of its Monte Carlo error.

    `thinned_draw_count` is the number of draws behind the quantiles of a large variable.
    """
    mean, sd, mcse, lower, median, upper, ess_bulk, ess_tail, r_hat = row
    # A heavy tail inflates the MCSE of the mean, but not the error of the quantiles.
    quantile_error = (
        (upper - lower) / math.sqrt(ess_bulk) if ess_bulk > 0 and upper > lower else math.inf
    )
    error = (
        max(mcse, sd / math.sqrt(thinned_draw_count))
        if thinned_draw_count
        else min(mcse, quantile_error)
    )
    values = [format_to_precision(value, mcse) for value in (mean, sd, mcse)]
    values += [format_to_precision(value, error) for value in (lower, median, upper)]
    ess_values = ["-" if math.isnan(ess) else f"{math.floor(ess)}" for ess in (ess_bulk, ess_tail)]
    return [*values, *ess_values, "-" if math.isnan(r_hat) else f"{r_hat:.3f}"]


def format_to_precision(value: float, error: float) -> str:
    """Format `value` to the decimal position of the first significant digit of `error`."""
    if math.isnan(value):
        return "-"
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return f"{value:.6g}"
    error_exponent = math.floor(math.log10(error))
    if -7 <= error_exponent <= 5 and abs(value) < 1e15:
        return f"{round(value, -error_exponent) + 0.0:.{max(-error_exponent, 0)}f}"
    digits = math.floor(math.log10(abs(value))) - error_exponent if value else 0
    return f"{value:.{min(max(digits, 0), 15)}e}"
