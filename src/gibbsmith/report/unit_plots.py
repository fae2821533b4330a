"""Shrinkage, funnel and marginal plots of units and their population."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.report import plotting
from gibbsmith.report.plotting import BLUE, GREY, RED, SKY_BLUE, NameGetter

_LOG_SCALE_RATIO = 20  # ratio of largest to smallest size above which a log scale is used
_MAX_DETAILED_UNITS = 60  # units up to which each is drawn with a shrinkage segment


class UnitPoints(NamedTuple):
    """The (unit,) raw estimates, shrunk estimates and sizes of the units that have data.

    `size` is the trials, exposure or precision, as `size_label` states.
    """

    get_name: NameGetter
    raw: FloatArray
    shrunk: FloatArray
    size: FloatArray
    quantity_label: str
    size_label: str


class ShrinkageCurve(NamedTuple):
    """The shrunk estimate as a function of the raw one, for units of one size."""

    size: float
    label: str
    raw: FloatArray
    shrunk: FloatArray


class FunnelLimits(NamedTuple):
    """The (3, size) lower limit, centre and upper limit of a raw estimate at each `size`.

    `complete_pooling` includes only sampling variation, and `fitted` adds the variation between
    units. `level` is the probability between the limits.
    """

    size: FloatArray
    complete_pooling: FloatArray
    fitted: FloatArray
    level: float


def plot_unit_shrinkage(
    ax: Axes, points: UnitPoints, curves: Sequence[ShrinkageCurve], mean: float, legend_title: str
) -> None:
    """Plot shrunk against raw estimates of `points` on `ax`, with shrinkage `curves`.

    Reference lines show no pooling, and complete pooling at the population `mean`. `legend_title`
    may be empty.
    """
    ax.locator_params(nbins=6)
    to_axis_position = plotting.apply_asinh_scale(points.raw, ax, "x", "y")
    low, high = min(points.raw.min(), mean), max(points.raw.max(), mean)
    ax.plot([low, high], [low, high], color=GREY, lw=1, ls="--", label="no shrinkage")
    ax.plot([low, high], [mean, mean], color=GREY, lw=1, ls=":", label="population mean")

    def compute_colour(size: FloatArray | float) -> FloatArray:
        """Map small sizes to light colours and large ones to dark, matching the curves."""
        knots = np.log([curve.size for curve in curves] or [1.0])
        shades = np.linspace(0.8, 0.05, len(knots)) if len(knots) > 1 else [0.35]
        return np.asarray(colormaps["viridis"](np.interp(np.log(size), knots, shades)))

    for curve in curves:
        ax.plot(
            curve.raw, curve.shrunk, color=compute_colour(curve.size), lw=1.3, label=curve.label
        )
    plotted_indices = plotting.decimate_points(
        to_axis_position(points.raw), to_axis_position(points.shrunk)
    )
    raw, shrunk, is_detailed = (
        points.raw[plotted_indices],
        points.shrunk[plotted_indices],
        len(points.raw) <= _MAX_DETAILED_UNITS,
    )
    if is_detailed:
        ax.vlines(raw, raw, shrunk, color=GREY, lw=0.6, alpha=0.6)
    ax.scatter(
        raw,
        shrunk,
        plotting.compute_marker_area(len(points.raw)),
        compute_colour(points.size[plotted_indices]),
        edgecolors="white",
        linewidths=0.6 * is_detailed,
        zorder=3 if is_detailed else 1,
        rasterized=not is_detailed,
    )
    ax.margins(x=0.17 if is_detailed else 0.05)  # space for labels
    plotting.annotate_extreme_points(
        ax, raw, shrunk, shrunk - raw, lambda index: points.get_name(int(plotted_indices[index]))
    )
    ax.set(xlabel=f"raw {points.quantity_label}", ylabel=f"shrunk {points.quantity_label}")
    plotting.add_legend(ax, "upper left", title=legend_title or None, alignment="left")


def plot_unit_funnel(ax: Axes, points: UnitPoints, limits: FunnelLimits, is_adjusted: bool) -> None:
    """Plot the raw estimates of `points` against size on `ax`, with funnel `limits`.

    `is_adjusted` is whether the estimates were adjusted to the average covariates.
    """
    level, (lower, centre, upper) = f"{100 * limits.level:g}% limits", limits.fitted
    ax.fill_between(
        limits.size, lower, upper, color=SKY_BLUE, alpha=0.2, lw=0, label=f"{level}, fitted"
    )
    lines = ax.plot(limits.size, limits.complete_pooling[::2].T, color=GREY, lw=1, ls="--")
    lines[0].set_label(f"{level}, sampling error alone")
    ax.plot(limits.size, centre, color=GREY, lw=1, ls=":")
    log_size = np.log(points.size)
    low, middle, high = (np.interp(log_size, np.log(limits.size), row) for row in limits.fitted)
    is_outside = (points.raw < low) | (points.raw > high)
    is_log_scale = limits.size[-1] > _LOG_SCALE_RATIO * limits.size[0]
    to_axis_position = plotting.apply_asinh_scale(points.raw, ax, "y")
    plotted_indices = plotting.decimate_points(
        log_size if is_log_scale else points.size, to_axis_position(points.raw)
    )
    size, raw = points.size[plotted_indices], points.raw[plotted_indices]
    area = plotting.compute_marker_area(len(log_size))
    outside_label = f"outside: {is_outside.sum():,} of {len(is_outside):,}"
    for is_selected, colour, marker, name in (
        (~is_outside[plotted_indices], BLUE, "o", None),
        (is_outside[plotted_indices], RED, "D", outside_label),
    ):
        if is_selected.any():
            ax.scatter(
                size[is_selected],
                raw[is_selected],
                area * 0.8,
                colour,
                marker=marker,
                linewidths=0,
                alpha=0.85 if len(plotted_indices) < 300 else 0.5,
                label=name,
                rasterized=len(plotted_indices) > 300,
            )
    if is_log_scale:
        ax.set_xscale("log")
        plotting.set_log_ticks(ax.xaxis, limits.size[0], limits.size[-1])
    ax.margins(x=0.015)
    limit_distance = np.where(points.raw > middle, high - middle, middle - low)
    with np.errstate(all="ignore"):
        standardised_residuals = (points.raw - middle) / limit_distance
    plotting.annotate_extreme_points(
        ax,
        size,
        raw,
        standardised_residuals[plotted_indices],
        lambda index: points.get_name(int(plotted_indices[index])),
    )
    prefix = "adjusted" if is_adjusted else "raw"
    ax.set(xlabel=points.size_label, ylabel=f"{prefix} {points.quantity_label}")
    plotting.add_legend_above(ax, title="at the average covariates" if is_adjusted else None)


def plot_marginal_histogram(
    ax: Axes,
    edges: FloatArray,
    observed: FloatArray,
    expected: FloatArray,
    quantity_label: str,
    distribution_name: str,
) -> None:
    """Plot the (bin,) `observed` and `expected` unit counts between (bin + 1,) `edges` on `ax`.

    `quantity_label` names the x axis, and `distribution_name` the fitted marginal distribution.
    """
    # Truncate a very wide first or last bin, which would otherwise compress the others.
    max_width = 2.5 * np.quantile(np.diff(edges), 0.5, method="lower")
    plotted_edges = np.clip(edges, edges[1] - max_width, edges[-2] + max_width)
    centres = (plotted_edges[1:] + plotted_edges[:-1]) / 2
    ax.bar(
        centres,
        observed,
        0.92 * np.diff(plotted_edges),
        color=SKY_BLUE,
        alpha=0.6,
        label="observed",
    )
    for end in (0, -1):
        if plotted_edges[end] != edges[end]:
            coordinates = centres[end], max(observed[end], expected[end])
            text = f"to {edges[end]:,.4g}"
            ax.annotate(
                text, coordinates, (0, 5), textcoords="offset points", ha="center", size="small"
            )
    ax.plot(centres, expected, "o-", color=BLUE, ms=4, lw=1.5, label=f"fitted {distribution_name}")
    ax.set(xlabel=f"raw {quantity_label}", ylabel="units")
    ax.margins(y=0.22)
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", nbins=6)
    plotting.set_integer_ticks(ax.yaxis)
    has_dominant_bin = observed.max() > 0.6 * observed.sum() > _LOG_SCALE_RATIO
    if len(observed) > 10 and has_dominant_bin:
        ax.set_yscale("log")
        ax.set_ylim(0.5, top := 3 * max(observed.max(), expected.max()))
        plotting.set_log_ticks(ax.yaxis, 0.5, top)
    plotting.add_legend(ax, "upper right")
