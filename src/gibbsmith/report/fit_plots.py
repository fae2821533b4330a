"""The plotting methods of `fit.plot`."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.diagnostics import interpolate_quantile
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.draws import iterate_column_blocks
from gibbsmith.posterior.level_validation import validate_level
from gibbsmith.posterior.run_state import RunState
from gibbsmith.report import chain_plots, density_plots, element_selection, interval_plots, plotting
from gibbsmith.report.element_selection import NameSelector, PlotElement
from gibbsmith.report.plotting import CHAIN_COLOURS, GREY, PLAIN_TEXT_OPTIONS, PlotAxes, PlotTarget
from gibbsmith.sampling.settings import validate_integer

_MAX_PANELS = 6
_DEFAULT_PAIR_ELEMENTS, _MAX_PAIR_ELEMENTS = 4, 12


class FitPlots:
    """The plots of `run_state`. Each draws on `ax`, or on a new figure, and returns its axes.

    `names` is a variable such as "theta", an element such as "theta[2]", or a list of them. If that
    gives too many panels, elements that failed to converge take priority, followed by evenly spaced
    elements.
    """

    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state

    def trace(self, names: NameSelector = None, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot each chain against the sweep number, with the burn-in shaded."""

        def draw_panel(panel: Axes, element: PlotElement) -> None:
            run_state = self._run_state
            chain_plots.plot_trace(
                panel,
                element_selection.get_burn_in_trace(run_state, element),
                element_selection.get_posterior_trace(run_state, element),
            )
            panel.set_xlabel("sweep", size="small")

        return self._plot_elements(names, ax, draw_panel, column_count=2, has_legend=True)

    def ranks(self, names: NameSelector = None, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot each chain's histogram of pooled ranks, which is uniform if the chains agree."""

        def draw_panel(panel: Axes, draws: FloatArray) -> None:
            chain_plots.plot_rank_histograms(panel, draws)
            panel.set_xlabel("rank among all draws (%)", size="small")

        return self._plot_elements(names, ax, self._make_element_plotter(draw_panel))

    def autocorrelation(
        self, names: NameSelector = None, *, lags: int | None = None, ax: PlotTarget = None
    ) -> PlotAxes:
        """Plot each chain's autocorrelation up to `lags`: by default, until it is negligible."""
        max_lag = None if lags is None else validate_integer("lags", lags, 1)

        def draw_panel(panel: Axes, draws: FloatArray) -> None:
            chain_plots.plot_autocorrelation(panel, draws, max_lag)
            panel.set_xlabel("lag (kept draws)", size="small")

        return self._plot_elements(
            names, ax, self._make_element_plotter(draw_panel), has_legend=True
        )

    def density(
        self, names: NameSelector = None, *, level: float = 0.95, ax: PlotTarget = None
    ) -> PlotAxes:
        """Plot densities with the mean and `level` interval, or bars for a discrete variable."""
        validate_level(level)
        draw_panel = self._make_element_plotter(
            lambda panel, draws: density_plots.plot_density(panel, draws, level)
        )
        return self._plot_elements(names, ax, draw_panel, has_legend=True)

    def forest(
        self,
        names: NameSelector = None,
        *,
        level: float = 0.95,
        sort: bool = False,
        ax: PlotTarget = None,
    ) -> PlotAxes:
        """Plot medians and `level` intervals, sorted if `sort` is true or there are over 50."""
        tail, draws = (1 - validate_level(level)) / 2, self._require_draws().draws
        selections = element_selection.resolve_names(self._run_state, names)
        columns = np.concatenate(
            [selection.variable.start_column + selection.offsets for selection in selections]
        )
        quantiles = []
        for variable, offsets in selections:
            buffer = draws.get_buffer(variable)
            for _, block in iterate_column_blocks(
                buffer.values, buffer.get_buffer_indices(variable.start_column + offsets)
            ):
                sorted_draws = np.sort(block.reshape(len(block), -1), axis=1)
                quantiles.append(
                    [
                        interpolate_quantile(sorted_draws, probability)
                        for probability in (0.5, tail, 1 - tail)
                    ]
                )
        median, lower, upper = np.hstack(quantiles)

        def get_row_name(row: int) -> str:
            return draws.layout.get_column_name(int(columns[row]))

        panels = plotting.create_panels(
            ax, 1, (7.5, interval_plots.compute_figure_height(len(columns)))
        )
        rows = interval_plots.IntervalRows(get_row_name, median, lower, upper, level, "median")
        interval_plots.plot_intervals(panels.axes[0], rows, sort)
        return panels.return_value

    def pairs(self, names: NameSelector = None, *, ax: PlotTarget = None) -> PlotAxes:
        """Plot every pair of elements. `ax` is a square array of axes, or one for a single pair."""
        grid_size = int(plotting.get_panel_capacity(ax, _DEFAULT_PAIR_ELEMENTS**2) ** 0.5)
        elements, element_count = element_selection.select_elements(
            self._require_draws(), names, max(grid_size, 2)
        )
        if not 2 <= len(elements) <= _MAX_PAIR_ELEMENTS:
            raise GibbsmithError(
                f"pairs takes 2 to {_MAX_PAIR_ELEMENTS} elements, not {len(elements)}."
            )
        labels = [element.name for element in elements]
        draws, _ = element_selection.align_element_draws(self._run_state, elements)
        if grid_size == 1 and len(elements) == 2:
            panels = plotting.create_panels(ax, 1, (4.5, 4.0))
            density_plots.plot_pair_scatter(panels.axes[0], *draws)
            panels.axes[0].set_xlabel(plotting.format_label(labels[0]), **PLAIN_TEXT_OPTIONS)
            panels.axes[0].set_ylabel(plotting.format_label(labels[1]), **PLAIN_TEXT_OPTIONS)
            return panels.return_value
        count, inches = len(elements), max(1.9, 5 / len(elements))
        panels = plotting.create_panels(ax, count**2, (inches, 0.9 * inches), count)
        density_plots.plot_pair_matrix(panels.axes, labels, draws)
        if count < element_count:
            panels.add_footnote(f"{count} of {element_count:,} elements")
        return (
            panels.return_value.reshape(count, count)
            if panels.managed_figure
            else panels.return_value
        )

    def path(
        self, x: str, y: str, *, steps: int = 30, chain: int = 1, ax: PlotTarget = None
    ) -> PlotAxes:
        """Plot the first `steps` of `chain` (1-based) over a scatter plot of all draws.

        The path moves along one axis at a time. `x` should be the element that a sweep updates
        before `y`.
        """
        run_state = self._require_draws()
        rows = slice(validate_integer("steps", steps, 1) + 1)
        chain_index = validate_integer("chain", chain, 1, run_state.settings.chains) - 1
        x_element, y_element = self._resolve_single_element(x), self._resolve_single_element(y)
        (xs, ys), sweep_stride = element_selection.align_element_draws(
            run_state, [x_element, y_element]
        )
        panels = plotting.create_panels(ax, 1, (5.0, 4.2))
        chain_plots.plot_draw_scatter(panels.axes[0], xs, ys, GREY)
        chain_plots.plot_chain_path(
            panels.axes[0],
            xs[chain_index, rows],
            ys[chain_index, rows],
            (x_element.name, y_element.name),
            sweep_stride,
        )
        return panels.return_value

    def __repr__(self) -> str:
        return "<plots: trace, ranks, autocorrelation, density, forest, pairs, path>"

    def _resolve_single_element(self, name: str) -> PlotElement:
        (element, *_), element_count = element_selection.select_elements(self._run_state, [name], 1)
        if element_count > 1:
            hint = f"Name one, such as {element.name}."
            raise GibbsmithError(f"{name} has {element_count:,} elements.", hint=hint)
        return element

    def _require_draws(self) -> RunState:
        if not self._run_state.draws.coarsest_buffer.row_count:
            raise GibbsmithError("The fit has no draws yet.")
        return self._run_state

    def _make_element_plotter(
        self, draw_panel: Callable[[Axes, FloatArray], None]
    ) -> Callable[[Axes, PlotElement], None]:
        run_state = self._require_draws()
        return lambda panel, element: draw_panel(
            panel, element_selection.get_posterior_trace(run_state, element).values
        )

    def _plot_elements(
        self,
        names: NameSelector,
        target: PlotTarget,
        draw_panel: Callable[[Axes, PlotElement], None],
        column_count: int = 3,
        has_legend: bool = False,
    ) -> PlotAxes:
        """Call `draw_panel` on one panel for each selected element."""
        elements, element_count = element_selection.select_elements(
            self._run_state, names, plotting.get_panel_capacity(target, _MAX_PANELS)
        )
        column_count = 2 if len(elements) == 4 else min(column_count, len(elements))
        panel_size = (6.4, 2.8) if len(elements) == 1 else (9.0 / column_count, 2.0)
        panels = plotting.create_panels(target, len(elements), panel_size, column_count)
        for index, (panel, element) in enumerate(zip(panels.axes, elements, strict=True)):
            draw_panel(panel, element)
            plotting.set_panel_title(panel, element.name)
            if panels.managed_figure and index + column_count < len(elements):
                panel.set_xlabel("")
        legend_handles = {
            name: handle
            for panel in panels.axes
            for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        if panels.managed_figure and has_legend and 1 < len(legend_handles) <= len(CHAIN_COLOURS):
            legend = panels.managed_figure.legend(
                legend_handles.values(),
                legend_handles,
                loc="outside upper right",
                ncols=len(legend_handles),
                frameon=False,
                fontsize="small",
            )
            for line in legend.get_lines():
                line.set(linewidth=1.5, alpha=1)
        if len(elements) < element_count:
            panels.add_footnote(f"{len(elements)} of {element_count:,} elements")
        return panels.return_value
