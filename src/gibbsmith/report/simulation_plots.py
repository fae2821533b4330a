"""Plots of simulation studies: risk curves and simulation-based calibration ranks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.report import plotting
from gibbsmith.report.plotting import BLUE, GREEN, GREY, ORANGE, PINK, RED, PlotAxes, PlotTarget

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gibbsmith.validation.sbc import RankUniformityTest

_ESTIMATOR_STYLES = {
    "raw": ("raw", GREY, "x", ":"),
    "pooled": ("pooled", PINK, "v", "-."),
    "eb": ("empirical Bayes", ORANGE, "s", "-"),
    "hb": ("hierarchical Bayes", BLUE, "o", "-"),
    "oracle": ("oracle", GREEN, "^", "--"),
}
_MAX_PANELS = 9
_BAND_PROBABILITY = 0.99  # coverage of the band for a bar of a uniform histogram


def plot_risk_curves(target: PlotTarget, risks: Mapping[str, FloatArray], kind: str) -> PlotAxes:
    """Plot risk against the number of units on `target`, with bars of ±2 standard errors.

    `risks` maps each estimator to a (3, point) array of unit counts, risks and standard errors.
    `kind` names the type of risk in the axis label.
    """
    panels = plotting.create_panels(target, 1, (7.2, 3.8))
    (ax,) = panels.axes
    for estimator, (name, colour, marker, line_style) in _ESTIMATOR_STYLES.items():
        unit_counts, values, errors = risks[estimator]
        ax.errorbar(
            unit_counts,
            values,
            2 * errors,
            color=colour,
            marker=marker,
            ls=line_style,
            ms=5,
            elinewidth=0.8,
            label=name,
        )
    ax.set(xscale="log", xlabel="number of units", ylabel=f"{kind} risk (squared error per unit)")
    ticks = unit_counts[plotting.select_evenly_spaced_indices(len(unit_counts), 8)]
    ax.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    ax.minorticks_off()
    # Limit the y range, because the pooled risk can be large enough to compress the other curves.
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * risks["raw"][1].max() or np.inf))
    plotting.add_legend(ax, "upper left", bbox_to_anchor=(1, 1))
    return panels.return_value


def plot_calibration_ranks(
    target: PlotTarget, result: RankUniformityTest, names: str | Sequence[str] | None
) -> PlotAxes:
    """Plot the rank histograms of `result` on `target`, for `names` or for all elements.

    If there are more elements than panels, the least uniform are plotted.
    """
    from scipy.stats import binom

    candidates = (
        list(result.ranks)
        if names is None
        else _expand_element_names(result, plotting.normalise_names(names))
    )
    names, max_panels = candidates, plotting.get_panel_capacity(target, _MAX_PANELS)
    if len(candidates) > max_panels:
        names = sorted(candidates, key=result.p_values.__getitem__)[:max_panels]
    size = (3.1, 2.0) if len(names) > 1 else (5.0, 3.0)
    panels = plotting.create_panels(target, len(names), size, 2 if len(names) == 4 else 3)
    for ax, name in zip(panels.axes, names, strict=True):
        ranks, rank_count = result.ranks[name], result.max_rank + 1
        bin_count = 20 if len(ranks) >= 400 else 10 if len(ranks) >= 100 else 5
        counts, edges = np.histogram(ranks, bin_count, (0, rank_count))
        low, high = binom.interval(_BAND_PROBABILITY, len(ranks), 1 / bin_count)
        ax.axhspan(low, high, color=GREY, alpha=0.2, lw=0)
        colour = RED if name in result.problems else BLUE
        ax.bar(
            edges[:-1], counts, 0.94 * rank_count / bin_count, align="edge", color=colour, alpha=0.8
        )
        ax.axhline(len(ranks) / bin_count, color=plotting.get_text_colour(), lw=0.8, ls="--")
        ax.set(xlim=(0, rank_count), ylim=(0, 1.2 * max(high, counts.max())))
        ax.set_xlabel("rank of the true value", size="small")
        plotting.set_integer_ticks(ax.yaxis, 4)
        plotting.set_panel_title(ax, name)
        problem = result.problems.get(name, "")
        ax.text(0.5, 1, problem, transform=ax.transAxes, ha="center", va="top", size="small")
    subset_note = f"The {len(names)} least uniform of {len(candidates):,}. "
    if len(names) == len(candidates):
        subset_note = ""
    panels.add_footnote(f"{subset_note}Grey: {_BAND_PROBABILITY:.0%} band for uniform ranks.")
    return panels.return_value


def _expand_element_names(result: RankUniformityTest, names: list[str]) -> list[str]:
    element_names = []
    for name in names:
        matches = [
            element for element in result.ranks if name in (element, element.partition("[")[0])
        ]
        if not matches:
            hint = suggest_name(name, result.ranks)
            raise GibbsmithError(f"There are no ranks of {name}.", hint=hint)
        element_names += matches
    return element_names
