"""Trace, rank, autocorrelation and path plots. Draws are shaped (chain, draw)."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gibbsmith.posterior.diagnostics import has_variation
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.report import plotting
from gibbsmith.report.plotting import (
    BLUE,
    CHAIN_COLOURS,
    GREY,
    LINE_STYLES,
    PLAIN_TEXT_OPTIONS,
    RED,
)

_MAX_TRACE_SEGMENTS = 600  # about one per pixel
_BURN_IN_MARGIN_FACTOR = 3  # axis margin, in multiples of the range of the retained draws
_MAX_RANK_BINS = 20
_LAG_COUNT_BOUNDS = (20, 200)
_MAX_SCATTER_DRAWS = 2000
_NEGLIGIBLE_AUTOCORRELATION = 0.05  # the default plot extends to twice the lag that reaches this
_NORMAL_QUANTILE_975 = 1.96


class ElementTrace(NamedTuple):
    """Values shaped (chain, row), where row i is sweep `sweep_offset + (i + 1) * sweep_stride`."""

    values: FloatArray
    sweep_offset: int
    sweep_stride: int


def get_chain_style(chain: int) -> dict[str, Any]:
    return {"color": CHAIN_COLOURS[chain % len(CHAIN_COLOURS)], "label": f"chain {chain + 1}"}


def plot_trace(ax: Axes, burn_in: ElementTrace, retained: ElementTrace) -> None:
    """Plot each chain against the sweep number, with the `burn_in` on a shaded background."""
    for chain in range(len(retained.values)):
        style = get_chain_style(chain)
        ax.plot(*_downsample_trace(burn_in, chain), color=style["color"], lw=0.8, alpha=0.45)
        ax.plot(*_downsample_trace(retained, chain), lw=0.6, alpha=0.75, rasterized=True, **style)
    if retained.sweep_offset:
        ax.axvspan(0, retained.sweep_offset, color=GREY, alpha=0.13, lw=0)
        ax.axvline(retained.sweep_offset, color=plotting.get_text_colour(), lw=0.8, ls="--")
        ax.text(0.01, 0.98, "burn-in", transform=ax.transAxes, va="top", size="small")
    ax.set_xlim(0, max(retained.sweep_offset + retained.sweep_stride * retained.values.shape[1], 1))
    plotting.set_integer_ticks(ax.xaxis)
    ax.locator_params(axis="y", nbins=4)
    # Limit the y range, so that a distant initial value does not compress the retained draws.
    finite = retained.values[np.isfinite(retained.values)]
    if finite.size > _MAX_RANK_BINS and (margin := _BURN_IN_MARGIN_FACTOR * np.ptp(finite)):
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, finite.min() - margin), min(high, finite.max() + margin))


def _downsample_trace(trace: ElementTrace, chain: int) -> tuple[FloatArray, FloatArray]:
    """Return sweeps and values, reduced to each segment's extremes so that spikes remain."""
    values = trace.values[chain]
    rows = np.arange(len(values))
    if len(values) > 2 * _MAX_TRACE_SEGMENTS:
        segment_length = math.ceil(len(values) / _MAX_TRACE_SEGMENTS)
        segments = np.pad(values, (0, -len(values) % segment_length), "edge").reshape(
            -1, segment_length
        )
        extreme_indices = np.array([segments.argmin(axis=1), segments.argmax(axis=1)])
        rows = np.unique(extreme_indices + segment_length * np.arange(len(segments)))
    return trace.sweep_offset + trace.sweep_stride * (rows + 1.0), values[rows]


def _warn_if_non_finite(ax: Axes, draws: FloatArray) -> bool:
    if non_finite_count := np.isnan(draws).sum():
        plotting.show_placeholder_text(ax, f"{non_finite_count:,} draws are not finite")
    return bool(non_finite_count)


def compute_rank_frequencies(draws: FloatArray, bin_count: int) -> FloatArray:
    """Return the (chain, bin) histogram of pooled ranks, divided by the expected count.

    Tied draws are distributed evenly over the ranks that they span.
    """
    sorted_draws = np.sort(draws, axis=None)
    edges = np.linspace(0, sorted_draws.size, bin_count + 1)
    quantiles = sorted_draws[np.minimum(edges.astype(int), sorted_draws.size - 1)]
    first, last = (
        np.searchsorted(sorted_draws, quantiles),
        np.searchsorted(sorted_draws, quantiles, "right"),
    )
    tie_fraction = (edges - first) / (last - first)
    cumulative_counts = [
        (1 - tie_fraction) * np.searchsorted(chain, quantiles)
        + tie_fraction * np.searchsorted(chain, quantiles, "right")
        for chain in np.sort(draws, axis=1)
    ]
    return np.asarray(np.diff(cumulative_counts, axis=1) * bin_count / draws.shape[1])


def plot_rank_histograms(ax: Axes, draws: FloatArray) -> None:
    """Plot each chain's histogram of pooled ranks, which is uniform if the chains agree."""
    if _warn_if_non_finite(ax, draws):
        return
    bin_count = min(_MAX_RANK_BINS, max(draws.shape[1] // 5, 1))
    frequencies = compute_rank_frequencies(draws, bin_count)
    scale = 0.9 / max(frequencies.max(), 1.4)
    baselines = np.arange(len(draws)) + 1.45
    for chain, baseline in enumerate(baselines):
        tops, edges = baseline - scale * frequencies[chain], np.linspace(0, 100, bin_count + 1)
        ax.stairs(tops, edges, baseline=baseline, fill=True, alpha=0.8, **get_chain_style(chain))
    ax.hlines(
        baselines - scale, 0, 100, color=plotting.get_text_colour(), lw=0.7, linestyles="dashed"
    )
    ax.set(xlim=(0, 100), ylim=(len(draws) + 0.5, 0.5), xticks=[0, 50, 100])
    plotting.set_integer_ticks(ax.yaxis, 8)
    ax.set_ylabel("chain", size="small")


def compute_autocorrelations(draws: FloatArray) -> FloatArray:
    """Return the (chain, lag) autocorrelations, which are 1 for a constant chain."""
    is_varying = has_variation(draws[:, None])
    centred = draws - draws.mean(axis=1, keepdims=True)
    centred /= np.where(is_varying, np.abs(centred).max(axis=1), 1)[:, None]
    fft_length = 1 << (2 * draws.shape[1] - 1).bit_length()
    sums = np.fft.irfft(np.abs(np.fft.rfft(centred, fft_length)) ** 2, fft_length)[
        :, : draws.shape[1]
    ]
    correlations: FloatArray = np.divide(
        sums, sums[:, :1], out=np.ones_like(sums), where=is_varying[:, None]
    )
    return correlations


def plot_autocorrelation(ax: Axes, draws: FloatArray, max_lag: int | None) -> None:
    """Plot autocorrelations up to `max_lag`, with the 95% band for independent draws."""
    if _warn_if_non_finite(ax, draws):
        return
    correlations = compute_autocorrelations(draws)
    if max_lag is None:
        decay_lag = np.argmax(np.append(correlations.mean(axis=0), 0) < _NEGLIGIBLE_AUTOCORRELATION)
        max_lag = int(np.clip(2 * decay_lag, *_LAG_COUNT_BOUNDS))
    correlations = correlations[:, : max_lag + 1]
    band_half_width = min(_NORMAL_QUANTILE_975 / math.sqrt(draws.shape[1]), 1)
    ax.axhspan(-band_half_width, band_half_width, color=GREY, alpha=0.2, lw=0)
    for chain, values in enumerate(correlations):
        ax.plot(values, lw=1.2, ls=LINE_STYLES[chain % len(LINE_STYLES)], **get_chain_style(chain))
    ax.set(xlim=(0, max(correlations.shape[1] - 1, 1)), yticks=[-1, -0.5, 0, 0.5, 1])
    ax.set_ylim(min(correlations.min(), -band_half_width) - 0.05, 1.05)
    plotting.set_integer_ticks(ax.xaxis)


def plot_draw_scatter(ax: Axes, x: FloatArray, y: FloatArray, colour: str = BLUE) -> None:
    """Plot evenly spaced draws of `y` against `x`."""
    indices = plotting.select_evenly_spaced_indices(x.size, _MAX_SCATTER_DRAWS)
    alpha = float(np.clip(10 / math.sqrt(len(indices)), 0, 0.8))
    ax.plot(
        x.flat[indices], y.flat[indices], "o", ms=3, mew=0, c=colour, alpha=alpha, rasterized=True
    )


def plot_chain_path(
    ax: Axes, x: FloatArray, y: FloatArray, names: tuple[str, str], sweep_stride: int
) -> None:
    """Connect successive (draw,) values of one chain, moving first along x and then along y."""
    ax.plot(np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1], color=BLUE, lw=1.1)
    interval_label = "each sweep" if sweep_stride == 1 else f"every {sweep_stride:,} sweeps"
    ax.plot(x[1:], y[1:], "o", color=BLUE, ms=3.5, label=f"after {interval_label}")
    ax.plot(x[:1], y[:1], "D", color=RED, mec="white", ms=8, label="first draw")
    ax.set_xlabel(plotting.format_label(names[0]), **PLAIN_TEXT_OPTIONS)
    ax.set_ylabel(plotting.format_label(names[1]), **PLAIN_TEXT_OPTIONS)
    plotting.add_legend(ax, "best")
