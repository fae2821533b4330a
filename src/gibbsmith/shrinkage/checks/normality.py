"""Tests that scores are an independent normal sample with unknown mean and sd."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, stdtr

from gibbsmith.shrinkage.numerics import TINY, Array

# Smallest sample for which D'Agostino's skewness transformation is defined.
_MIN_MOMENT_TEST_SIZE = 8
# Larger samples use the null distribution simulated at this size (empirical).
_MAX_SIMULATED_SIZE = 100
# Simulated samples in the null distribution (empirical).
_SIMULATION_COUNT = 4000
# Order statistic of the null distribution below which its CDF is extrapolated (empirical).
_MIN_TAIL_COUNT = 40
# Lower bound that keeps a standardising divisor positive.
_MIN_DIVISOR = 1e-9
# Lower bound that keeps the variance of the scores positive.
_MIN_VARIANCE = 1e-12


def run_shape_tests(scores: Array) -> dict[str, Array]:
    """Return two-sided p-values for the skewness and kurtosis of `scores` (..., n).

    The transformations are those of D'Agostino (1970), "Transformation to normality of the null
    distribution of g1", and Anscombe and Glynn (1983), "Distribution of the kurtosis statistic b2
    for normal samples". `scipy.stats` has both tests, but importing it would slow the start of
    every default fit.
    """
    n = float(scores.shape[-1])
    if n < _MIN_MOMENT_TEST_SIZE:
        return {}
    standardised = _standardise_scores(scores)
    squares = standardised * standardised
    skew, kurtosis = (squares * standardised).mean(axis=-1), (squares * squares).mean(axis=-1)

    skew = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    skew_kurtosis = (
        3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    )
    w_squared = np.sqrt(2 * (skew_kurtosis - 1)) - 1
    skew_score = np.arcsinh(skew * np.sqrt((w_squared - 1) / 2)) / np.sqrt(np.log(w_squared) / 2)

    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    excess = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    kurtosis_skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    kurtosis_skew *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    degrees_of_freedom = 6 + 8 / kurtosis_skew * (
        2 / kurtosis_skew + np.sqrt(1 + 4 / kurtosis_skew**2)
    )
    cube_root = np.cbrt(
        (1 - 2 / degrees_of_freedom)
        / np.maximum(1 + excess * np.sqrt(2 / (degrees_of_freedom - 4)), _MIN_DIVISOR)
    )
    kurtosis_score = (1 - 2 / (9 * degrees_of_freedom) - cube_root) * np.sqrt(
        9 * degrees_of_freedom / 2
    )
    return {"skew": 2 * ndtr(-np.abs(skew_score)), "tails": 2 * ndtr(-np.abs(kurtosis_score))}


def run_outlier_test(scores: Array, extreme_score: Array, unit_count: int) -> Array:
    """Return the p-value of Grubbs' test for `extreme_score` among `unit_count` scores.

    `scores` (..., n) holds all of those scores or a random sample. See Grubbs (1950), "Sample
    criteria for testing outlying observations".
    """
    n = scores.shape[-1]
    r_squared = (
        (extreme_score - scores.mean(axis=-1)) ** 2
        / np.maximum(scores.var(axis=-1), _MIN_VARIANCE)
        / (n - 1)
    )
    bonferroni_bound: Array = unit_count * _compute_correlation_p_value(r_squared, n - 2)
    return np.asarray(np.minimum(bonferroni_bound, 1))


def run_trend_test(scores: Array, predictor: Array, controls: Array) -> Array:
    """Return the p-value of `predictor` (n,) in a regression of `scores` (..., n).

    The regression also includes the columns of `controls` (n, p).
    """
    basis = np.linalg.qr(controls)[0]
    predictor, scores = predictor - basis @ (predictor @ basis), scores - scores @ basis @ basis.T
    r_squared = (scores @ predictor) ** 2 / np.maximum(
        (scores**2).sum(axis=-1) * (predictor @ predictor), TINY
    )
    return _compute_correlation_p_value(r_squared, len(predictor) - basis.shape[1] - 1)


def _compute_correlation_p_value(r_squared: Array, degrees_of_freedom: int) -> Array:
    unexplained: Array = np.maximum(1 - r_squared, TINY)
    t_squared: Array = degrees_of_freedom * r_squared / unexplained
    t: Array = np.sqrt(t_squared)
    return np.asarray(2 * stdtr(degrees_of_freedom, -t))


def _standardise_scores(scores: Array) -> Array:
    centred: Array = scores - scores.mean(axis=-1, keepdims=True)
    sd: Array = centred.std(axis=-1, keepdims=True)
    divisor: Array = np.maximum(sd, _MIN_DIVISOR)
    return centred / divisor


def calibrate_min_p_value(min_p_value: float, sample_size: int, with_trend: bool) -> float:
    """Return the null probability that the smallest p-value is at most `min_p_value`.

    The tests are the shape and outlier tests on `sample_size` scores, and the trend test if
    `with_trend`.
    """
    null_p_values = _simulate_null_min_p_values(min(sample_size, _MAX_SIMULATED_SIZE), with_trend)
    if min_p_value < null_p_values[_MIN_TAIL_COUNT]:
        return float(
            min_p_value / null_p_values[_MIN_TAIL_COUNT] * _MIN_TAIL_COUNT / _SIMULATION_COUNT
        )
    return float(np.searchsorted(null_p_values, min_p_value, side="right") / _SIMULATION_COUNT)


@lru_cache(maxsize=256)
def _simulate_null_min_p_values(sample_size: int, with_trend: bool) -> Array:
    scores = _standardise_scores(
        np.random.default_rng(0).normal(size=(_SIMULATION_COUNT, sample_size))
    )
    p_values = [
        *run_shape_tests(scores).values(),
        run_outlier_test(scores, np.abs(scores).max(axis=1), sample_size),
    ]
    if with_trend:
        p_values.append(
            run_trend_test(scores, np.arange(float(sample_size)), np.ones((sample_size, 1)))
        )
    return np.sort(np.min(p_values, axis=0))
