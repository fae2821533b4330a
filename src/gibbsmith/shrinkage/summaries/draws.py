"""Summaries of Gibbs draws, in the same form as the summaries from quadrature."""

import numpy as np

from gibbsmith.shrinkage.inference.gibbs import GibbsDraws
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.population import Population, PriorNodes
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import Array, iterate_row_blocks
from gibbsmith.shrinkage.summaries.hyperparameters import (
    compute_hyperparameters,
    compute_interval_probabilities,
    flatten_intervals,
)
from gibbsmith.shrinkage.summaries.ranks import compute_ranks


def summarise_hyperparameter_draws(
    population: Population, draws: PriorNodes, level: float
) -> dict[str, float]:
    """Return the median and limits at `level` of each hyperparameter of `population` in `draws`."""
    probabilities = compute_interval_probabilities(level)
    draws_by_name = compute_hyperparameters(population.family, population.design, draws)
    limits = {
        name: np.quantile(values, probabilities, method="nearest")
        for name, values in draws_by_name.items()
    }
    return flatten_intervals(limits)


def summarise_unit_draws(
    family: ConjugateFamily, units: Units, draws: GibbsDraws, level: float, threshold: float
) -> dict[str, Array]:
    """Return the result columns of `units`, each of shape (units,), from their `draws`.

    `level` is the probability of the intervals, and `prob_above` refers to `threshold`.
    """
    probabilities = compute_interval_probabilities(level)[1:]
    theta, is_exact = draws.true_values, np.isinf(units.unit_weight)
    if is_exact.any():
        theta = np.where(is_exact, units.observed, theta)
    columns = {
        "raw": family.compute_raw_estimates(units),
        "mean": np.where(is_exact, units.observed, theta.mean(axis=0)),
    }
    columns["sd"] = np.where(is_exact, 0, theta.std(axis=0))
    columns["lower"], columns["upper"] = np.quantile(theta, probabilities, axis=0)
    columns["shrinkage"] = np.where(is_exact, 0, draws.shrinkage.mean(axis=0))
    columns["prob_above"] = (theta > threshold).mean(axis=0)
    if family.has_signed_values:
        columns["lfsr"] = np.minimum((theta >= 0).mean(axis=0), (theta <= 0).mean(axis=0))
    rank_draws = np.empty(theta.shape, dtype=np.int16)
    for rows in iterate_row_blocks(*theta.shape):
        rank_draws[rows] = np.argsort(np.argsort(-theta[rows], axis=1), axis=1) + 1
    columns["rank"] = rank = compute_ranks(columns["mean"])[0]
    lower, upper = np.quantile(rank_draws, probabilities, axis=0, method="inverted_cdf")
    return columns | {"rank_lower": np.minimum(lower, rank), "rank_upper": np.maximum(upper, rank)}
