"""Density and pair plots. Draws are shaped (chain, draw)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from gibbsmith.posterior.diagnostics import has_variation
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.report import plotting
from gibbsmith.report.chain_plots import plot_draw_scatter
from gibbsmith.report.plotting import BLUE, GREY, PLAIN_TEXT_OPTIONS

_BIN_COUNT = 256
_MAX_BARS = 40
_MAX_LABEL_LENGTH = 24
_TAIL_CUTOFF_FACTOR = 4  # widths of the central 80%, beyond which a heavy tail is not shown
_NORMAL_IQR = 1.34  # standard deviations


def compute_plot_range(values: FloatArray, level: float = 0.95) -> tuple[float, float]:
    """Return axis limits that omit extreme tails of `values` but contain the `level` interval."""
    tail = (1 - level) / 2
    lower, low, high, upper = np.quantile(values, [tail, 0.1, 0.9, 1 - tail])
    margin = _TAIL_CUTOFF_FACTOR * (high - low) or np.inf
    range_start, range_end = max(values.min(), low - margin), min(values.max(), high + margin)
    return float(min(range_start, lower)), float(max(range_end, upper))


def estimate_kernel_densities(
    draws: FloatArray, low: float, high: float
) -> tuple[FloatArray, FloatArray]:
    """Return a (bin,) grid from `low` to `high`, and (chain, bin) Gaussian kernel densities.

    The data are reflected at both limits to avoid boundary bias. The bandwidth is 1.1 min(sd, IQR /
    1.34) n^(-1/5), after Silverman (1986), "Density Estimation for Statistics and Data Analysis".
    """
    # The scale is estimated within chains, so that separated modes are not oversmoothed.
    scaled_draws = (draws - low) / (high - low)
    quartiles = np.nanquantile(scaled_draws, [0.25, 0.75], axis=1)
    sds: FloatArray = np.nanstd(scaled_draws, axis=1)
    robust_sds: FloatArray = np.diff(quartiles, axis=0) / _NORMAL_IQR
    chain_scales: FloatArray = np.minimum(sds, robust_sds)
    draw_scale = np.median(chain_scales)
    # The bandwidth is in bins, and at least 0.7 so that the curve is smooth.
    bandwidth = float(
        np.clip(1.1 * _BIN_COUNT * draw_scale * draws.size**-0.2, 0.7, _BIN_COUNT / 4)
    )
    kernel = np.exp(-0.5 * (np.arange(-_BIN_COUNT, _BIN_COUNT + 1) / bandwidth) ** 2)
    counts = [np.histogram(chain, _BIN_COUNT, (0, 1))[0] for chain in scaled_draws]
    curves = [
        np.convolve(np.pad(chain_counts, _BIN_COUNT, "symmetric"), kernel, "valid")
        for chain_counts in counts
    ]
    scale = kernel.sum() * draws.shape[1] * (high - low) / _BIN_COUNT
    return low + (high - low) * (np.arange(_BIN_COUNT) + 0.5) / _BIN_COUNT, np.array(curves) / scale


def plot_density(ax: Axes, draws: FloatArray, level: float) -> None:
    """Plot the pooled density, mean and `level` interval, or bars for a few integer values."""
    values = draws[np.isfinite(draws)]
    if not len(values):
        plotting.show_placeholder_text(ax, "no finite draws")
        return
    if len(values) < draws.size:
        plotting.add_corner_text(ax, f"{draws.size - len(values):,} not finite")
    ax.locator_params(nbins=4)
    unique_values, counts = np.unique(values, return_counts=True)
    if not has_variation(values[None, None])[0]:
        plotting.show_placeholder_text(ax, f"always {values[0]:.6g}")
    elif len(unique_values) <= min(_MAX_BARS, len(values) / 4) and not (unique_values % 1).any():
        ax.bar(unique_values, counts / len(values), 0.8 * np.diff(unique_values).min(), color=BLUE)
        ax.set_ylabel("probability", size="small")
        plotting.set_integer_ticks(ax.xaxis)
    else:
        _plot_density_curve(ax, draws[np.isfinite(draws).any(axis=1)], values, level)


def _plot_density_curve(ax: Axes, draws: FloatArray, values: FloatArray, level: float) -> None:
    low, high = compute_plot_range(values, level)
    grid, curves = estimate_kernel_densities(draws, low, high)
    pooled = curves.mean(axis=0)
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    interval_grid = np.linspace(lower, upper, _BIN_COUNT)
    ax.fill_between(
        interval_grid, np.interp(interval_grid, grid, pooled), color=BLUE, alpha=0.2, lw=0,
        label=f"{100 * level:g}% equal-tailed interval",
    )  # fmt: skip
    if len(curves) > 1:
        ax.plot(grid, curves.T, color=GREY, lw=0.5, alpha=0.7)[0].set_label("each chain")
    ax.plot(grid, pooled, color=BLUE, lw=1.8)
    if low <= (mean := values.mean()) <= high:
        ax.plot([mean, mean], [0, np.interp(mean, grid, pooled)], c=BLUE, ls="--", label="mean")
    ax.set(yticks=[], ylim=(0, None))
    ax.spines["left"].set_visible(False)


def plot_pair_scatter(ax: Axes, x: FloatArray, y: FloatArray) -> None:
    """Plot the draws of `y` against `x`, annotated with their correlation."""
    plot_draw_scatter(ax, x, y)
    ax.locator_params(nbins=4)
    is_finite = np.isfinite(x + y)
    if (
        is_finite.sum() > 2
        and has_variation(pair := np.array([x[is_finite], y[is_finite]])[:, None]).all()
    ):
        correlation = np.asarray(np.corrcoef(pair[:, 0] / np.ptp(pair, axis=2)))[0, 1]
        text = f"r = {round(correlation, 2) + 0.0:.2f}"
        plotting.add_corner_text(ax, text)


def plot_pair_matrix(
    axes: Sequence[Axes], names: Sequence[str], draws: Sequence[FloatArray]
) -> None:
    """Fill a row-major square of `axes`: densities on the diagonal, scatter plots below it."""
    for index, ax in enumerate(axes):
        row, column = divmod(index, len(names))
        if column > row:
            ax.set_visible(False)
            continue
        if column == row:
            plot_density(ax, draws[row], 0.95)
        else:
            plot_pair_scatter(ax, draws[column], draws[row])
            ax.sharex(axes[column * (len(names) + 1)])
            ax.tick_params(labelleft=not column)
        ax.tick_params(labelbottom=row == len(names) - 1)
        if row == len(names) - 1:
            ax.set_xlabel(
                plotting.format_label(names[column], _MAX_LABEL_LENGTH),
                size="small",
                **PLAIN_TEXT_OPTIONS,
            )
        if row and not column:
            ax.set_ylabel(
                plotting.format_label(names[row], _MAX_LABEL_LENGTH),
                size="small",
                **PLAIN_TEXT_OPTIONS,
            )
