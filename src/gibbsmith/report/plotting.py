"""Shared plotting utilities: colours, panel layout, ticks, legends and labels."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import NDArray

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.escaping import to_printable
from gibbsmith.posterior.draw_layout import FloatArray, IndexArray

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
RED, SKY_BLUE, GREY = "#d55e00", "#56b4e9", "#7b8590"
CHAIN_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY_BLUE, RED)
LINE_STYLES = ("-", "--", "-.", ":")

# Keywords that keep Matplotlib from reading a name such as "$5 to $10" as mathematics.
PLAIN_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}

type PlotTarget = Axes | Sequence[Axes] | NDArray[Any] | Figure | None
type PlotAxes = Any  # one Axes, or an array of them
type NameGetter = Callable[[int], object]

_MAX_PLOTTABLE_MAGNITUDE = 1e150  # Matplotlib overflows well before a float does
_GRID_CELLS_PER_AXIS = 160
_MAX_SCATTER_POINTS = 3000
_MAX_ANNOTATIONS = 6
_OUTLIER_RATIO = 8  # multiples of the 90th percentile of the magnitudes (empirical)
_POINTS_PER_INCH = 72


class PanelGrid(NamedTuple):
    """The axes to draw on, the plot's return value, and the figure if gibbsmith laid it out."""

    axes: list[Axes]
    return_value: PlotAxes
    managed_figure: Figure | None

    def add_footnote(self, text: str) -> None:
        """Add `text` below the panels, unless the caller supplied the axes."""
        if self.managed_figure:
            self.managed_figure.supxlabel(text, x=0.99, ha="right", size="small", color=GREY)


def get_panel_capacity(target: PlotTarget, default: int) -> int:
    """Return the number of axes in `target`, or `default` if it is a figure or None."""
    return default if target is None or isinstance(target, Figure) else len(_flatten_axes(target))


def create_panels(
    target: PlotTarget, count: int, size: tuple[float, float], columns: int | None = None
) -> PanelGrid:
    """Return `count` axes: those in `target`, or a new grid on that figure or on a new one.

    A new grid has `columns` columns (square by default) of panels of `size` (width, height) inches.
    """
    if target is not None and not isinstance(target, Figure):
        axes = _flatten_axes(target)
        if len(axes) < count:
            raise GibbsmithError(f"This plot needs {count} axes, and ax holds {len(axes)}.")
        return PanelGrid([_style_axes(ax) for ax in axes[:count]], target, None)
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure()
    columns = min(columns or math.ceil(math.sqrt(count)), count)
    row_count = math.ceil(count / columns)
    target.set_size_inches(size[0] * columns, size[1] * row_count + 0.3)
    target.set_layout_engine("constrained", wspace=0.05, hspace=0.07)
    grid = target.add_gridspec(row_count, columns)
    axes = [_style_axes(target.add_subplot(grid[index])) for index in range(count)]
    return PanelGrid(axes, axes[0] if count == 1 else np.array(axes, dtype=object), target)


def _flatten_axes(target: PlotTarget) -> list[Axes]:
    axes = list(np.array(target, dtype=object).flat)
    if not axes or not all(isinstance(ax, Axes) for ax in axes):
        raise GibbsmithError(f"ax takes Matplotlib axes, or a list of them, not {target!r:.60}.")
    return axes


def _style_axes(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize="small", color=GREY, length=3)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize("small")
    return ax


def normalise_names(names: str | Iterable[str]) -> list[str]:
    """Return `names`, a string or an iterable of strings, as a list without duplicates."""
    name_list = (
        list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )
    if not name_list or not all(isinstance(name, str) for name in name_list):
        raise GibbsmithError(
            f"Name a variable or an element, or a list of them, not {names!r:.60}."
        )
    return list(dict.fromkeys(name_list))


def get_text_colour() -> Any:
    """Return the text colour of the active Matplotlib style."""
    return rcParams["text.color"]


def format_label(name: object, max_length: int = 32) -> str:
    """Return `name` on one line of `max_length`, eliding the middle: names differ at the ends."""
    text = " / ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    if len(text) > max_length:
        text = f"{text[: max_length - 11]}…{text[-10:]}"
    return to_printable(text)


def set_panel_title(ax: Axes, name: object) -> None:
    """Set `name` as the left-aligned title of `ax`, above any legend or axis offset text."""
    formatter = ax.yaxis.get_major_formatter()
    formatter.set_locs(list(ticks := ax.get_yticks()))
    pad = 16.0 if len(ticks) and formatter.get_offset() else 6.0
    if legend := ax.get_legend():
        pad = max(
            pad, 6 + (legend.get_window_extent().y1 - ax.bbox.y1) * _POINTS_PER_INCH / ax.figure.dpi
        )
    # With a fixed y, Matplotlib does not measure every tick label to position the title.
    ax.set_title(
        format_label(name),
        None,
        "left",
        pad,
        y=1.0,
        size="medium",
        weight="bold",
        **PLAIN_TEXT_OPTIONS,
    )


def add_legend(
    ax: Axes, loc: Literal["best", "upper left", "upper right", "lower left"], **options: Any
) -> None:
    """Add a legend to `ax` at `loc`. `options` are passed to Matplotlib."""
    legend = ax.legend(
        loc=loc, fontsize="small", title_fontsize="small", edgecolor="none", **options
    )
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):  # enlarge the small markers of a dense plot
            handle.set(sizes=[25], alpha=1)


def add_legend_above(ax: Axes, column_count: int = 2, **options: Any) -> None:
    """Add a legend of `column_count` columns above `ax`. `options` are passed to Matplotlib."""
    placement = {"bbox_to_anchor": (0, 1), "borderaxespad": 0.1, "columnspacing": 1.2}
    add_legend(ax, "lower left", ncols=column_count, alignment="left", **placement, **options)


def show_placeholder_text(ax: Axes, text: str) -> None:
    """Show `text` on `ax` instead of a plot."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=GREY)
    ax.set(xticks=[], yticks=[])


def add_corner_text(ax: Axes, text: str) -> None:
    """Overlay `text` on the top right corner of `ax`."""
    background = {"facecolor": ax.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 1}
    ax.text(1, 1, text, transform=ax.transAxes, ha="right", va="top", size="small", bbox=background)


def set_integer_ticks(axis: Axis, max_intervals: int = 5) -> None:
    """Give `axis` integer ticks with thousands separators, in up to `max_intervals` intervals."""
    axis.set_major_locator(
        MaxNLocator(max_intervals, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))


def set_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Give the logarithmic `axis`, which spans `low` to `high`, decimal tick labels."""
    decades = math.log10(high / low)
    if decades < 0.8:
        axis.set_major_locator(MaxNLocator(5))
    elif decades < 3:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    _set_plain_tick_format(axis)


def mask_unplottable_values(values: FloatArray) -> FloatArray:
    """Return `values` with NaN for those that are non-finite or would overflow Matplotlib."""
    return np.where(np.abs(values) < _MAX_PLOTTABLE_MAGNITUDE, values, np.nan)


def select_evenly_spaced_indices(count: int, max_count: int) -> IndexArray:
    """Return up to `max_count` evenly spaced indices below `count`, including both ends."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def decimate_points(x: FloatArray, y: FloatArray) -> IndexArray:
    """Return the indices of the (point,) arrays `x` and `y` to plot.

    A large set is reduced to one point per cell of a fine grid, which, unlike random subsampling,
    preserves every outlier.
    """
    if len(x) <= _MAX_SCATTER_POINTS:
        return np.arange(len(x))
    x_position, y_position = (
        (_scale_to_unit_interval(values) * (_GRID_CELLS_PER_AXIS - 1)).astype(np.intp)
        for values in (x, y)
    )
    point_by_cell: IndexArray = np.full(_GRID_CELLS_PER_AXIS**2, -1)
    point_by_cell[x_position * _GRID_CELLS_PER_AXIS + y_position] = np.arange(len(x))
    indices: IndexArray = point_by_cell[point_by_cell >= 0]
    indices.sort()
    return indices


def compute_marker_area(count: int) -> float:
    """Return the marker area, in square points, for a scatter plot of `count` points."""
    return float(np.clip(200 / math.sqrt(max(count, 1)), 5, 42))


def annotate_extreme_points(
    ax: Axes, x: FloatArray, y: FloatArray, scores: FloatArray, get_name: NameGetter
) -> None:
    """Label the points with the largest absolute `scores`, above them if the score is positive.

    `x`, `y` and `scores` have shape (point,), and `get_name(point)` gives a label. A label that
    would overlap another is omitted.
    """
    ax.autoscale_view()
    from_pixels = Affine2D().scale(_POINTS_PER_INCH / ax.figure.dpi)
    to_points, frame = ax.transData + from_pixels, ax.bbox.transformed(from_pixels).padded(10)
    label_boxes: list[Bbox] = []
    for point in np.argsort(-np.abs(scores))[: 3 * _MAX_ANNOTATIONS].tolist():
        text, coordinates = format_label(get_name(point)), (x[point], y[point])
        x_position, y_position = to_points.transform(coordinates)
        direction, label_width = -1 if scores[point] > 0 else 1, 8 + 4.2 * len(text)
        if not frame.x0 < x_position + direction * label_width < frame.x1:
            direction = 1 if x_position < frame.intervalx.mean() else -1
        y_offset = -7 * direction  # upper left or lower right, to avoid an increasing line
        box = Bbox.from_bounds(x_position, y_position + y_offset, direction * label_width, 11)
        if len(label_boxes) < _MAX_ANNOTATIONS and not box.count_overlaps(label_boxes):
            label_boxes.append(box)
            ax.annotate(
                text,
                coordinates,
                (3 * direction, y_offset),
                textcoords="offset points",
                ha="left" if direction > 0 else "right",
                va="center",
                size="x-small",
                **PLAIN_TEXT_OPTIONS,
            ).set_in_layout(False)


def apply_asinh_scale(
    values: FloatArray, ax: Axes, *axis_names: str
) -> Callable[[FloatArray], FloatArray]:
    """Use an asinh scale on `axis_names` ("x", "y") of `ax` if `values` has extreme outliers.

    Return the function that maps values to axis positions, up to a scale factor.
    """
    typical_magnitude, max_magnitude = np.quantile(np.abs(values), [0.9, 1])
    if not 0 < _OUTLIER_RATIO * typical_magnitude < max_magnitude:
        return lambda values: values
    for axis_name in axis_names:
        getattr(ax, f"set_{axis_name}scale")("asinh", linear_width=typical_magnitude / 2)
        powers = 10.0 ** np.arange(
            math.floor(math.log10(typical_magnitude)), math.log10(max_magnitude) + 1
        )
        ticks = np.outer(powers, [1, 3] if len(powers) < 5 else [1]).ravel()
        ticks = ticks[ticks > typical_magnitude / 5]
        axis = getattr(ax, f"{axis_name}axis")
        axis.set_major_locator(FixedLocator([*-ticks[::-1], 0, *ticks]))
        _set_plain_tick_format(axis)
    return lambda values: np.arcsinh(2 * values / typical_magnitude)


def _set_plain_tick_format(axis: Axis) -> None:
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}"))


def _scale_to_unit_interval(values: FloatArray) -> FloatArray:
    return np.asarray((values - values.min()) / (np.ptp(values) or 1.0))
