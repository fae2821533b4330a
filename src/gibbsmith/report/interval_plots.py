"""Forest and caterpillar plots: one estimate and interval per row."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gibbsmith.posterior.draw_layout import FloatArray, IndexArray
from gibbsmith.report import plotting
from gibbsmith.report.plotting import BLUE, GREY, PLAIN_TEXT_OPTIONS, RED, SKY_BLUE, NameGetter

MAX_LABELLED_ROWS = 50
_MAX_PLOTTED_ROWS = 300


class IntervalRows(NamedTuple):
    """The (row,) estimates, limits of probability `level`, and optional `raw` values to plot.

    `get_name(row)` labels a row, and `estimate_label` is the legend entry of the estimates.
    """

    get_name: NameGetter
    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    level: float
    estimate_label: str
    raw: FloatArray | None = None


def compute_figure_height(row_count: int) -> float:
    """Return the figure height, in inches, at which `row_count` rows are legible."""
    return 1.0 + 0.19 * max(row_count, 4) if row_count <= MAX_LABELLED_ROWS else 4.2


def plot_intervals(
    ax: Axes, rows: IntervalRows, sort_rows: bool, reference: float | None = None
) -> None:
    """Plot `rows` on `ax`, with an optional vertical line at the population mean `reference`.

    Up to `MAX_LABELLED_ROWS` rows are labelled, and sorted if `sort_rows` is true. More rows are
    always sorted, and are subsampled at evenly spaced ranks that include both extremes.
    """
    row_count = len(rows.estimate)
    is_labelled = row_count <= MAX_LABELLED_ROWS
    order = (
        np.argsort(-rows.estimate, kind="stable")
        if sort_rows or not is_labelled
        else np.arange(row_count)
    )
    rank_indices = plotting.select_evenly_spaced_indices(row_count, _MAX_PLOTTED_ROWS)
    plotted_rows, y = order[rank_indices], (rank_indices + 1).astype(np.float64)
    estimates, lower, upper = (
        plotting.mask_unplottable_values(values[plotted_rows]) for values in rows[1:4]
    )
    ax.plot(
        estimates,
        y,
        "o",
        color=BLUE,
        ms=5 if is_labelled else 2.2,
        zorder=3,
        label=rows.estimate_label,
    )
    ax.hlines(
        y,
        lower,
        upper,
        color=BLUE if is_labelled else SKY_BLUE,
        lw=1.5 if is_labelled else 0.8,
        label=f"{100 * rows.level:g}% equal-tailed interval",
    )
    if reference is not None:
        ax.axvline(reference, color=GREY, lw=1, ls="--", zorder=1, label="population mean")
    if is_labelled:
        if rows.raw is not None:
            ax.plot(rows.raw[plotted_rows], y, "x", color=RED, ms=5, zorder=4, label="raw")
        ax.set_yticks(
            y,
            [plotting.format_label(rows.get_name(row)) for row in plotted_rows.tolist()],
            **PLAIN_TEXT_OPTIONS,
        )
        points_per_row = 72 * ax.bbox.height / ax.figure.dpi / row_count
        ax.tick_params(axis="y", length=0, labelsize=np.clip(points_per_row, 4, 8.5))
        ax.spines["left"].set_visible(False)
        ax.grid(axis="y", color=GREY, alpha=0.15)
        ax.set_ylim(row_count + 0.6, 0.4)
    else:
        _annotate_extremes(ax, rows.get_name, plotted_rows, estimates, y)
        subset_note = f" ({len(plotted_rows)} of {row_count:,} shown)" * (
            len(plotted_rows) < row_count
        )
        ax.set(ylim=(1.07 * row_count, -0.07 * row_count), ylabel=f"rank{subset_note}")
        ticks = [1, *(round(row_count * quarter / 4) for quarter in range(1, 5))]
        ax.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.locator_params(axis="x", nbins=6)
    plotting.add_legend_above(ax)


def _annotate_extremes(
    ax: Axes, get_name: NameGetter, plotted_rows: IndexArray, estimates: FloatArray, y: FloatArray
) -> None:
    for end, y_offset, alignment in ((0, 7, "right"), (-1, -8, "left")):
        ax.annotate(
            plotting.format_label(get_name(int(plotted_rows[end]))),
            (estimates[end], y[end]),
            (0, y_offset),
            textcoords="offset points",
            ha=alignment,
            va="center",
            size="x-small",
            **PLAIN_TEXT_OPTIONS,
        )
