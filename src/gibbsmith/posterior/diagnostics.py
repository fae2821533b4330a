"""Rank-normalised split R-hat, effective sample size (ESS) and Monte Carlo standard error (MCSE).

The definitions follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC". A `block` is an
array of draws shaped (column, chain, draw). Statistics have shape (column,).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.posterior.draw_layout import FloatArray

MIN_DRAW_COUNT = 4
_TAIL_PROBABILITIES = (0.05, 0.95)
_RELATIVE_TOLERANCE = 8 * np.finfo(float).eps  # smaller ranges count as rounding error


class Diagnostics(NamedTuple):
    """Diagnostics by column: NaN if the column is constant, contains NaN or is too short."""

    ess_bulk: FloatArray
    ess_tail: FloatArray
    r_hat: FloatArray


def compute_diagnostics(block: FloatArray) -> Diagnostics:
    """Return the bulk ESS, tail ESS and rank-normalised split R-hat of each column of `block`.

    R-hat is the maximum of the values for the draws and for their distances from the median.
    """
    results = np.full((3, len(block)), np.nan)
    if block.shape[2] >= MIN_DRAW_COUNT and (is_varying := has_variation(block)).any():
        with np.errstate(all="ignore"):
            results[:, is_varying] = _compute_rank_diagnostics(
                block if is_varying.all() else block[is_varying]
            )
    return Diagnostics(*results)


def has_variation(block: FloatArray) -> NDArray[np.bool_]:
    """Return whether each column of `block` has no NaN and varies by more than rounding error."""
    low, high = block.min(axis=(1, 2)), block.max(axis=(1, 2))
    with np.errstate(all="ignore"):
        is_varying: NDArray[np.bool_] = high - low > _RELATIVE_TOLERANCE * np.minimum(
            abs(low), abs(high)
        )
    return is_varying


def compute_mean_sd_mcse(block: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the (column,) mean, sd and MCSE of the mean of a (column, chain, draw) `block`."""
    with np.errstate(all="ignore"):
        # Centre and scale first, to avoid cancellation (1e9 + noise) and underflow (1e-200).
        origin = np.nan_to_num(block[:, 0, 0], posinf=0, neginf=0)
        scaled = block - origin[:, None, None]
        scale = np.maximum(scaled.max(axis=(1, 2)), -scaled.min(axis=(1, 2)))
        scale[(scale == 0) | np.isinf(scale)] = 1
        scaled /= scale[:, None, None]
        mean, count = origin + scale * scaled.mean(axis=(1, 2)), block[0].size
        sd = scale * scaled.std(axis=(1, 2)) * np.sqrt(np.divide(count, count - 1))
        if block.shape[2] < MIN_DRAW_COUNT:
            return mean, sd, np.full(len(block), np.nan)
        return mean, sd, sd / np.sqrt(compute_ess(split_chains(scaled)))


def split_chains(block: FloatArray) -> FloatArray:
    """Split each chain of `block` in two, dropping the middle draw if the count is odd."""
    column_count, chain_count, draw_count = block.shape
    if draw_count % 2:
        block = np.delete(block, draw_count // 2, axis=2)
    return block.reshape(column_count, 2 * chain_count, draw_count // 2)


def interpolate_quantile(sorted_draws: FloatArray, probability: float) -> FloatArray:
    """Return the linearly interpolated `probability` quantile of each row of `sorted_draws`.

    `sorted_draws` has shape (column, draw). A row that contains NaN gives NaN.
    """
    position = probability * (sorted_draws.shape[1] - 1)
    below, above = sorted_draws[:, math.floor(position)], sorted_draws[:, math.ceil(position)]
    with np.errstate(all="ignore"):
        interpolated = below + (above - below) * (position % 1)
    quantiles = np.where((below == above) | np.isinf(below), below, interpolated)
    return np.where(np.isnan(sorted_draws[:, -1]), np.nan, quantiles)


def compute_r_hat(block: FloatArray) -> FloatArray:
    """Return the potential scale reduction of `block`, without splitting or rank normalisation.

    With n draws per chain, mean within-chain variance W and variance of chain means B / n, R-hat =
    sqrt((n - 1) / n + B / (n W)).
    """
    draw_count = block.shape[2]
    means = block.mean(axis=2)
    centred = block - means[:, :, None]
    within = np.einsum("ijk,ijk->i", centred, centred) / (block.shape[1] * (draw_count - 1))
    reduction: FloatArray = np.sqrt(
        means.var(axis=1, ddof=1) / within + (draw_count - 1) / draw_count
    )
    return reduction


def compute_ess(block: FloatArray) -> FloatArray:
    """Return the ESS of `block`, without splitting or rank normalisation.

    ESS = N / (2 Σ P_k - 1) for N draws, where P_k = ρ(2k) + ρ(2k + 1) sums adjacent
    autocorrelations. The sequence P_k is truncated at its first non-positive term and made monotone
    (Geyer 1992, "Practical Markov chain Monte Carlo").
    """
    column_count, chain_count, draw_count = block.shape
    means = block.mean(axis=2)
    fft_length = _find_fast_fft_length(2 * draw_count)
    centred: FloatArray = block - means[:, :, None]
    spectrum = np.fft.rfft(centred, fft_length).view(np.float64)
    power = np.einsum("ijk,ijk->ik", spectrum, spectrum)
    covariance = np.fft.irfft(power[:, ::2] + power[:, 1::2], fft_length)[:, :draw_count] / (
        chain_count * draw_count
    )
    variance = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlation = 1 - (covariance[:, :1] * draw_count / (draw_count - 1) - covariance) / variance
    correlation[:, 0] = 1

    pair_count = max((draw_count - 1) // 2, 1)
    even = correlation[:, : 2 * pair_count : 2]
    pairs = even + correlation[:, 1 : 2 * pair_count : 2]
    is_truncated = ~(pairs > 0)
    is_truncated[:, -1] = True
    truncation_index = is_truncated.argmax(axis=1)
    max_truncation_index, column_indices = truncation_index.max(), np.arange(column_count)
    monotone = np.minimum.accumulate(pairs[:, :max_truncation_index], axis=1)
    total = monotone.sum(axis=1, where=np.arange(max_truncation_index) < truncation_index[:, None])
    final_term = np.where(
        pairs[column_indices, truncation_index] >= 0,
        even[column_indices, truncation_index],
        np.maximum(even[column_indices, truncation_index], 0),
    )
    autocorrelation_time = np.maximum(
        2 * total - 1 + final_term, 1 / math.log10(chain_count * draw_count)
    )
    ess: FloatArray = (
        chain_count * draw_count / np.where(variance[:, 0] == 0, 1, autocorrelation_time)
    )
    return np.where(np.isnan(variance[:, 0]), np.nan, ess)


def _compute_rank_diagnostics(block: FloatArray) -> Diagnostics:
    halves = split_chains(block)
    flat = halves.reshape(len(block), -1)
    starts = np.arange(0, flat.size, flat.shape[1])[:, None]
    order = flat.argsort(axis=1) + starts
    sorted_draws = flat.take(order)
    scores = _compute_normal_scores(sorted_draws, order).reshape(halves.shape)

    # Distances from the median form two monotone runs, which a stable sort merges quickly.
    deviation = sorted_draws - interpolate_quantile(sorted_draws, 0.5)[:, None]
    distance = np.asarray(np.fmax(np.abs(deviation), 0), np.float64)  # inf - inf
    by_distance = distance.argsort(axis=1, kind="stable") + starts
    folded = _compute_normal_scores(distance.take(by_distance), order.take(by_distance))

    if halves.size < block.size:
        sorted_draws = np.sort(block.reshape(len(block), -1), axis=1)
    low, high = (
        compute_ess(
            (halves <= interpolate_quantile(sorted_draws, tail)[:, None, None]).astype(float)
        )
        for tail in _TAIL_PROBABILITIES
    )
    r_hat = np.fmax(compute_r_hat(scores), compute_r_hat(folded.reshape(halves.shape)))
    return Diagnostics(compute_ess(scores), np.minimum(low, high), r_hat)


def _compute_normal_scores(sorted_draws: FloatArray, flat_indices: NDArray[np.intp]) -> FloatArray:
    """Return the normal scores of sorted rows at `flat_indices`. Ties get their mean rank."""
    count = sorted_draws.shape[1]
    table = _build_score_table(count)
    scores = np.empty(sorted_draws.size)
    scores[flat_indices] = table[::2]
    tied = np.zeros((len(sorted_draws), count + 1), dtype=bool)
    np.equal(sorted_draws[:, 1:], sorted_draws[:, :-1], out=tied[:, 1:-1])
    row, edge = np.divmod(np.flatnonzero(tied[:, 1:] != tied[:, :-1]), count)
    if edge.size:
        first, last = edge[::2], edge[1::2]
        lengths = last - first + 1
        offsets = row[::2] * count + first - (np.cumsum(lengths) - lengths)
        tied_indices = np.repeat(offsets, lengths) + np.arange(lengths.sum())
        scores[flat_indices.take(tied_indices)] = np.repeat(table[first + last], lengths)
    return scores


@lru_cache(maxsize=2)
def _build_score_table(count: int) -> FloatArray:
    """Return Blom's normal scores for the ranks 1, 1.5, 2, ..., `count`."""
    probabilities = (1 + np.arange(count) / 2 - 3 / 8) / (count + 1 / 4)
    lower = -np.interp(np.sqrt(-2 * np.log(probabilities)), *_build_quantile_grid())
    return np.concatenate([lower, -lower[-2::-1]])


@lru_cache(maxsize=1)
def _build_quantile_grid() -> tuple[FloatArray, FloatArray]:
    """Return a grid of sqrt(-2 log Φ(-z)) and z, for normal quantiles without SciPy.

    The relation is nearly linear, so interpolation is accurate to 1e-6.
    """
    z = 7 * np.linspace(0, 1, 1500) ** 1.5
    tails = np.array([math.erfc(value) for value in (z / math.sqrt(2)).tolist()]) / 2
    return np.sqrt(-2 * np.log(tails)), z


def _find_fast_fft_length(min_length: int) -> int:
    return min(
        odd_factor << (math.ceil(min_length / odd_factor) - 1).bit_length()
        for odd_factor in (1, 3, 5, 9, 15)
    )
