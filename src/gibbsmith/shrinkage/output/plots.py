"""`result.plot`: preparation of a result's data for the plots in `gibbsmith.report`."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from gibbsmith.report import hyperparameter_plots, interval_plots, plotting, unit_plots
from gibbsmith.report.plotting import PlotAxes, PlotTarget
from gibbsmith.shrinkage.fitting.group import GroupFit
from gibbsmith.shrinkage.groups import FittedGroup
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights, refine_grid
from gibbsmith.shrinkage.output import curves
from gibbsmith.shrinkage.summaries.hyperparameters import MAX_LOG_DENSITY_DROP, JointPosteriorGrid

# Panels in a new figure (a display choice).
_MAX_GROUPS = 4
# Points per curve (a display choice).
_CURVE_POINTS = 60
# Refinement of the posterior grid for smooth contours (a display choice).
_REFINEMENT_FACTOR = 4
_NO_DATA_MESSAGE = "no unit has data"
# Additional height of an interval panel, in inches (a display choice).
_TITLE_HEIGHT = 0.2
# Drop in log density beyond which the posterior is not interpolated (empirical).
_NEGLIGIBLE_LOG_DENSITY_DROP = 100
# Panel widths in inches (a display choice).
_SINGLE_PANEL_WIDTH, _GRID_PANEL_WIDTH = 7.5, 5.0
# Quantiles of the unit weights that get a shrinkage curve (a display choice).
_CURVE_WEIGHT_QUANTILES = (0.05, 0.5, 0.95)


class GroupPlotData(NamedTuple):
    """A group's fit and its rows of the result frame."""

    fit: GroupFit
    frame: pl.DataFrame


class ShrinkagePlots:
    """The plots of a result. Each draws on `ax`, or on a new figure, and returns its axes.

    With `by`, the first groups get one panel each: four, or as many as `ax` holds.
    """

    def __init__(self, groups: Mapping[Any, FittedGroup], frame: pl.DataFrame) -> None:
        self._groups, self._frame = groups, frame

    def shrinkage(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot shrunk against raw estimates, with the identity line and shrinkage curves."""
        return self._draw_panels(ax, _draw_shrinkage, height=4.6)

    def intervals(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot the units' intervals in rank order."""
        counts = (
            len(self._frame[group.rows]) for group in islice(self._groups.values(), _MAX_GROUPS)
        )
        return self._draw_panels(
            ax,
            _draw_intervals,
            max(map(interval_plots.compute_figure_height, counts)) + _TITLE_HEIGHT,
        )

    def funnel(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot raw estimates against unit weight, with the pooled and the fitted limits."""
        return self._draw_panels(ax, _draw_funnel, height=4.2)

    def marginal(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot the histogram of raw estimates against the fitted marginal distribution."""
        return self._draw_panels(ax, _draw_marginal, height=3.2)

    def hyperparameters(self, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot the joint posterior of the population's mean and dispersion."""
        return self._draw_panels(ax, _draw_hyperparameters, height=3.6)

    def __repr__(self) -> str:
        return "<plots: shrinkage, intervals, funnel, marginal, hyperparameters>"

    def _draw_panels(
        self, target: PlotTarget, draw_panel: Callable[[Axes, GroupPlotData], None], height: float
    ) -> PlotAxes:
        panel_count = min(len(self._groups), plotting.get_panel_capacity(target, _MAX_GROUPS))
        panel_size = (_SINGLE_PANEL_WIDTH if panel_count == 1 else _GRID_PANEL_WIDTH, height)
        panels = plotting.create_panels(target, panel_count, panel_size, columns=2)
        for panel, (name, group) in zip(panels.axes, self._groups.items(), strict=False):
            draw_panel(panel, GroupPlotData(group.fit, self._frame[group.rows]))
            if name is not None:
                plotting.set_panel_title(panel, name)
        if panel_count < len(self._groups):
            panels.add_footnote(f"The first {panel_count} of {len(self._groups):,} groups")
        return panels.return_value


def _build_points(group: GroupPlotData, include_exact: bool) -> unit_plots.UnitPoints:
    """Return the units with data. Exact units have infinite weight, so they are optional."""
    family, unit_weight = group.fit.population.family, group.fit.units.unit_weight
    is_included = np.isfinite(unit_weight) | include_exact
    rows, ids = group.fit.row_indices[is_included], group.frame["id"]
    raw, mean = (group.frame[name].to_numpy()[rows] for name in ("raw", "mean"))
    return unit_plots.UnitPoints(
        lambda index: ids[int(rows[index])],
        raw,
        mean,
        unit_weight[is_included],
        family.quantity_name,
        family.unit_weight_label,
    )


def _get_legend_title(fit: GroupFit) -> str:
    return "lines: at the average covariates" * bool(fit.units.covariates.size)


def _draw_shrinkage(ax: Axes, group: GroupPlotData) -> None:
    fit, points = group.fit, _build_points(group, include_exact=True)
    if not len(points.raw):
        plotting.show_placeholder_text(ax, _NO_DATA_MESSAGE)
        return
    finite_weights, family = points.size[np.isfinite(points.size)], fit.population.family
    curve_weights = (
        np.quantile(finite_weights, _CURVE_WEIGHT_QUANTILES, method="nearest")
        if len(finite_weights)
        else finite_weights
    )
    raw = np.linspace(points.raw.min(), points.raw.max(), _CURVE_POINTS)
    raw = np.union1d(raw, np.quantile(points.raw, np.linspace(0, 1, _CURVE_POINTS)))
    shrinkage_curves = []
    for unit_weight in np.unique(curve_weights).tolist():
        name, displayed_value = family.describe_unit_weight(unit_weight)
        label = (
            f"{name} {displayed_value:,.0f}"
            if 100 <= displayed_value < 1e9
            else f"{name} {displayed_value:.3g}"
        )
        shrinkage_curves.append(
            unit_plots.ShrinkageCurve(
                unit_weight,
                label,
                raw,
                curves.compute_shrinkage_curve(fit.population, raw, unit_weight),
            )
        )
    unit_plots.plot_unit_shrinkage(
        ax, points, shrinkage_curves, fit.population_mean, _get_legend_title(fit)
    )


def _draw_intervals(ax: Axes, group: GroupPlotData) -> None:
    frame, settings = group.frame, group.fit.conjugate.settings
    mean, lower, upper, raw = (frame[name].to_numpy() for name in ("mean", "lower", "upper", "raw"))
    rows = interval_plots.IntervalRows(
        frame["id"].item, mean, lower, upper, settings.level, "shrunk", raw
    )
    interval_plots.plot_intervals(ax, rows, sort_rows=True, reference=group.fit.population_mean)
    ax.set_xlabel(settings.family.quantity_name)


def _draw_funnel(ax: Axes, group: GroupPlotData) -> None:
    fit, points = group.fit, _build_points(group, include_exact=False)
    if not len(points.raw):
        plotting.show_placeholder_text(ax, "no unit has noisy data")
        return
    min_weight, max_weight = points.size.min(), points.size.max()
    margin = 1.1 if max_weight > 2 * min_weight else 2.0
    unit_weight = np.geomspace(min_weight / margin, max_weight * margin, _CURVE_POINTS)
    if fit.population.family.has_integer_weights:
        unit_weight = np.unique(np.maximum(unit_weight.round(), 1))
    level = fit.conjugate.settings.level
    limits = unit_plots.FunnelLimits(
        unit_weight, *curves.compute_funnel_limits(fit.population, unit_weight, level), level
    )
    units = fit.units[np.isfinite(fit.units.unit_weight)]
    if is_adjusted := bool(units.covariates.size):
        points = points._replace(
            raw=curves.adjust_to_average_covariates(fit.population, units, unit_weight, level)
        )
    unit_plots.plot_unit_funnel(ax, points, limits, is_adjusted)


def _draw_marginal(ax: Axes, group: GroupPlotData) -> None:
    fit, family = group.fit, group.fit.population.family
    if not len(fit.row_indices):
        plotting.show_placeholder_text(ax, _NO_DATA_MESSAGE)
        return
    name = family.marginal_name + " mixture" * (fit.population.expected_counts is not None)
    histogram = fit.check_model(group.frame["id"]).histogram
    unit_plots.plot_marginal_histogram(ax, *histogram, family.quantity_name, name)


def _draw_hyperparameters(ax: Axes, group: GroupPlotData) -> None:
    fit = group.fit.conjugate
    if fit.posterior is None:
        plotting.show_placeholder_text(ax, "the population was fixed, not estimated")
        return
    family, name = fit.population.family, fit.population.family.hyperparameter_names[1]
    joint_grid = JointPosteriorGrid.from_quadrature(
        fit.posterior, np.eye(fit.population.design.coefficient_count)[0]
    )
    log_concentration, linear_predictor, log_mass = (_refine_both_axes(grid) for grid in joint_grid)
    # Interpolation overshoots next to a steep drop, where the mass is negligible.
    is_negligible = (
        _refine_both_axes((joint_grid.log_density < -_NEGLIGIBLE_LOG_DENSITY_DROP) * 1.0) != 0
    )
    mass, mean = (
        normalise_log_weights(np.where(is_negligible, -MAX_LOG_DENSITY_DROP, log_mass)),
        family.inverse_link(linear_predictor),
    )
    spread = np.exp(family.compute_log_hyperparameters(log_concentration, linear_predictor)[name])
    if len(mean) == 1:
        hyperparameter_plots.plot_univariate_posterior(
            ax, mean[0], mass[0], "population mean", is_log_scale=False
        )
    elif fit.hyperprior.mean is not None or not np.ptp(joint_grid.contrast_values, axis=1).any():
        hyperparameter_plots.plot_univariate_posterior(
            ax, spread[:, 0], mass.sum(axis=1), name, is_log_scale=True
        )
    else:
        values = group.fit.sampled_summary or fit.summarise_hyperparameters()
        hyperparameter_plots.plot_joint_posterior(
            ax, mean, spread, mass, name, (values["mean"], values[name])
        )


def _refine_both_axes(grid: Array) -> Array:
    return refine_grid(refine_grid(grid, _REFINEMENT_FACTOR, 0), _REFINEMENT_FACTOR, 1)
