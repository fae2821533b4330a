"""Plots of the posterior of a population's mean and dispersion, evaluated on a grid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.report import plotting
from gibbsmith.report.plotting import BLUE, RED

_REGION_COLOURS = {0.95: "#d3e8f5", 0.8: "#8fc3e4", 0.5: "#3a91c6"}
_VISIBLE_MASS = 0.995  # posterior probability within the axis limits
_MIN_RELATIVE_DENSITY = 1e-3  # fraction of the maximum below which a density is not plotted


def find_density_thresholds(
    density: FloatArray, mass: FloatArray, probabilities: list[float]
) -> FloatArray:
    """Return the densities whose superlevel sets contain the given `probabilities` of `mass`."""
    order = np.argsort(-density, axis=None)
    cumulative_mass = np.cumsum(mass.flat[order])
    return np.asarray(
        np.interp(
            np.array(probabilities) * cumulative_mass[-1], cumulative_mass, density.flat[order]
        )
    )


def plot_joint_posterior(
    ax: Axes,
    mean: FloatArray,
    dispersion: FloatArray,
    mass: FloatArray,
    label: str,
    estimate: tuple[float, float],
) -> None:
    """Plot highest-density regions of the mean and dispersion on `ax`.

    Parameters
    ----------
    mean, dispersion, mass
        Grids shaped (row, column). Within a row, `dispersion` is constant and `mean` increases.
        Rows are evenly spaced in log `dispersion`. `mass` is each point's posterior probability.
    label
        The axis label of the dispersion.
    estimate
        The (mean, dispersion) point to mark.
    """
    width = np.abs(np.gradient(mean, axis=1))
    density = np.divide(mass, width, out=np.zeros_like(mass), where=width > 0)
    min_visible_density, *levels = find_density_thresholds(
        density, mass, [_VISIBLE_MASS, *_REGION_COLOURS]
    )
    ax.set_yscale("log")
    ax.contourf(mean, dispersion, density, [*levels, np.inf], colors=list(_REGION_COLOURS.values()))
    legend_handles = [
        Patch(color=colour, label=f"{probability:.0%} region")
        for probability, colour in reversed(_REGION_COLOURS.items())
    ]
    is_visible = density >= min_visible_density
    ax.set(
        xlim=(mean[is_visible].min(), mean[is_visible].max()),
        xlabel="population mean",
        ylabel=label,
    )
    ax.set_ylim(low := dispersion[is_visible].min(), high := dispersion[is_visible].max())
    plotting.set_log_ticks(ax.yaxis, low, high)
    ax.locator_params(axis="x", nbins=6)
    estimate_markers = []
    if low <= estimate[1] <= high:
        estimate_markers = ax.plot(*estimate, "D", color=RED, mec="white", ms=7, label="estimate")
    plotting.add_legend_above(ax, 4, handles=[*legend_handles, *estimate_markers], handlelength=1.2)


def plot_univariate_posterior(
    ax: Axes, values: FloatArray, mass: FloatArray, label: str, is_log_scale: bool
) -> None:
    """Plot the density of one hyperparameter from the `mass` at each of the (point,) `values`.

    `label` names the x axis. If `is_log_scale` is true, the axis and the density use a log scale.
    """
    coordinates: FloatArray = np.log(values) if is_log_scale else values
    spacing = np.gradient(coordinates)
    density: FloatArray = mass / np.abs(spacing)
    is_visible = density > _MIN_RELATIVE_DENSITY * density.max()
    values, density = values[is_visible], density[is_visible]
    ax.fill_between(values, density, color=BLUE, alpha=0.2, lw=0)
    ax.plot(values, density, color=BLUE, lw=1.8)
    if is_log_scale:
        ax.set_xscale("log")
        plotting.set_log_ticks(ax.xaxis, values.min(), values.max())
    ax.set(xlabel=label, ylabel="posterior density", yticks=[], ylim=(0, None))
