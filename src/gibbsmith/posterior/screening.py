"""Cheap approximate diagnostics, which select the columns that need the exact ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gibbsmith.posterior.diagnostics import has_variation, split_chains
from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.posterior.draws import iterate_column_blocks

MAX_R_HAT = 1.01  # Vehtari et al. (2021); see `diagnostics`

_QUANTILE_PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# These values are empirical.
_QUANTILE_SAMPLE_SIZE = 500  # draws from which the quantiles are estimated
_RANGE_SAMPLE_SIZE = 1000  # draws from which the stationary range is estimated
_TARGET_ESS_PER_BATCH_PAIR = 16
_MIN_BATCH_PAIRS, _MAX_BATCH_PAIRS = 4, 16  # per chain
_MIN_RELATIVE_VARIANCE = 1e-6  # below this, a float32 series counts as constant


class ScreeningResult(NamedTuple):
    """The (column,) results of screening. The length ratio is approximate."""

    required_length_ratio: FloatArray
    has_constant_chain: NDArray[np.bool_]
    has_non_finite_draw: NDArray[np.bool_]


def estimate_required_length_ratio(
    ess: FloatArray, r_hat: FloatArray, target_ess: float
) -> FloatArray:
    """Return the required run length over the current one: at most 1 if the run is long enough.

    The ratio is max(target_ess / ess, (r_hat - 1) / (MAX_R_HAT - 1)) elementwise, ignoring NaN.
    """
    ess_ratio: FloatArray = target_ess / ess
    r_hat_ratio: FloatArray = (r_hat - 1) / (MAX_R_HAT - 1)
    length_ratio: FloatArray = np.fmax(ess_ratio, r_hat_ratio)
    return np.fmax(length_ratio, 0)


def screen_columns(values: FloatArray, target_ess: float) -> ScreeningResult:
    """Screen (chain, draw, column) `values` against `target_ess`, by batch means of ranks."""
    chain_count, draw_count, column_count = values.shape
    preferred_pair_count = max(
        target_ess / (_TARGET_ESS_PER_BATCH_PAIR * chain_count), _MIN_BATCH_PAIRS
    )
    batch_pair_count = int(min(preferred_pair_count, _MAX_BATCH_PAIRS, draw_count // 2))
    edges = np.linspace(0, draw_count, 2 * batch_pair_count + 1).astype(np.intp)
    result = ScreeningResult(
        np.zeros(column_count),
        np.zeros(column_count, dtype=bool),
        np.zeros(column_count, dtype=bool),
    )
    with np.errstate(all="ignore"):
        for block_slice, block in iterate_column_blocks(values, np.arange(column_count)):
            low, high = block.min(axis=2), block.max(axis=2)
            result.has_constant_chain[block_slice] = (low == high).any(axis=1)
            result.has_non_finite_draw[block_slice] = ~(np.isfinite(low) & np.isfinite(high)).all(
                axis=1
            )
            is_varying = has_variation(np.stack([low, high], axis=2))
            if is_varying.any():
                series = _compute_coarse_rank_series(
                    block if is_varying.all() else block[is_varying]
                )
                ess, r_hat = _compute_batch_means_diagnostics(series, edges)
                result.required_length_ratio[block_slice][is_varying] = (
                    estimate_required_length_ratio(ess, r_hat, target_ess).max(axis=0)
                )
    return result


def _compute_coarse_rank_series(block: FloatArray) -> NDArray[np.float32]:
    """Return tail indicators, coarse ranks and folded ranks as (series, column, chain, draw)."""
    draw_stride = max(1, block[0].size // _QUANTILE_SAMPLE_SIZE)
    sorted_draws = np.sort(block[:, :, ::draw_stride].reshape(len(block), -1), axis=1)
    quantiles = sorted_draws[:, (_QUANTILE_PROBABILITIES * sorted_draws.shape[1]).astype(np.intp)].T
    below = (block <= quantiles[:, :, None, None]).view(np.int8)
    rank = 2 * below.sum(axis=0, dtype=np.int8) - len(_QUANTILE_PROBABILITIES)
    series = [below[0], 1 - below[-1], rank, np.abs(rank)]
    tied = (quantiles[1:] == quantiles[:-1]).any(axis=0)[:, None, None]
    # Ranks this coarse miss the rare values of a discrete column.
    raw = [np.where(tied, block - quantiles[2, :, None, None], 0)] if tied.any() else []
    return np.array([*series, *raw], dtype=np.float32)


def _compute_batch_means_diagnostics(
    series: NDArray[np.float32], edges: NDArray[np.intp]
) -> tuple[FloatArray, FloatArray]:
    """Return the ESS and split R-hat from batches between `edges`; NaN for a constant series."""
    chain_count, draw_count = series.shape[2:]
    sums = np.add.reduceat(series, edges[:-1], axis=3).astype(float)
    mean = sums.sum(axis=(2, 3)) / (chain_count * draw_count)
    variance = np.einsum("ijkl,ijkl->ij", series, series) / (chain_count * draw_count) - mean**2
    variance[~(variance > _MIN_RELATIVE_VARIANCE * mean**2)] = np.nan
    lengths = np.diff(edges)
    errors = sums - mean[:, :, None, None] * lengths
    long_run_variance = (errors**2 / lengths).sum(axis=(2, 3)) / (chain_count * len(lengths) - 1)
    halves = errors.reshape(*mean.shape, 2 * chain_count, -1).sum(axis=3) / (draw_count / 2)
    between = (halves**2).mean(axis=2)
    ratio = between * 2 * chain_count / (2 * chain_count - 1) / np.maximum(variance - between, 0)
    return chain_count * draw_count * variance / long_run_variance, np.sqrt(
        1 - 2 / draw_count + ratio
    )


def compute_drift_and_separation(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (column,) drift and separation of (chain, draw, column) `values`.

    Drift is the change in a chain's mean between its halves. Separation is the deviation between
    the means of the chains' second halves. Both are root mean squares over chains, in units of the
    within-half standard deviation.
    """
    chain_count, _, column_count = values.shape
    drift, separation = np.zeros(column_count), np.zeros(column_count)
    with np.errstate(all="ignore"):
        for block_slice, block in iterate_column_blocks(values, np.arange(column_count)):
            halves = split_chains(block)
            means = halves.mean(axis=2).reshape(len(block), chain_count, 2)
            within = np.where(has_variation(block), halves.var(axis=2).mean(axis=1), np.inf)
            drift[block_slice] = ((means[:, :, 1] - means[:, :, 0]) ** 2).mean(axis=1) / within
            separation[block_slice] = means[:, :, 1].var(axis=1) / within
    return np.sqrt(np.fmax(drift, 0)), np.sqrt(np.fmax(separation, 0))


def has_initial_transient(values: FloatArray) -> bool:
    """Return whether a chain starts well outside the range of the last three quarters of draws.

    `values` has shape (chain, draw, column). Rank-based diagnostics are insensitive to a short,
    distant transient, but it biases means and standard deviations.
    """
    chain_count, draw_count, _ = values.shape
    later_draws = values[
        :, draw_count // 4 :: max(1, chain_count * draw_count // _RANGE_SAMPLE_SIZE)
    ]
    low, high, initial_draws = (
        later_draws.min(axis=(0, 1)),
        later_draws.max(axis=(0, 1)),
        values[:, :3],
    )
    with np.errstate(all="ignore"):
        margin = (high - low) / 4 + 1e-12 * abs(high)
        return bool(
            ((initial_draws < low - margin) | (initial_draws > high + margin)).all(axis=1).any()
        )
