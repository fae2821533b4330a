"""The model check: a test of the observed data against the fitted marginal distribution."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gibbsmith.files.escaping import to_printable
from gibbsmith.shrinkage.checks.residuals import apply_sidak_correction, compute_residuals
from gibbsmith.shrinkage.formatting import format_p_value
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.marginal import compute_extreme_tail_probability, marginal_strict_cdf
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import Array

# Conventional level below which the check fails.
_SIGNIFICANCE_LEVEL = 0.05
# Tail probability below which the absolute error of a marginal CDF matters (empirical).
_MIN_CDF_TAIL_PROBABILITY = 1e-4
# Worst-fitting units listed (a display choice).
_MAX_REPORTED_UNITS = 5
# Largest number of equal-width histogram bins (a display choice).
_MAX_BINS = 30
# Interquartile ranges beyond a quartile at which a value goes into an end bin (empirical).
_OUTLIER_IQR_FACTOR = 4
# Units over which the expected histogram is averaged (empirical).
_MAX_HISTOGRAM_SAMPLE_SIZE = 1000
_FAILURE_MESSAGES = {
    "skew": "the units are skewed",
    "tails": "the tails are too heavy or too light",
    "outlier": "a unit lies too far out",
    "size": "larger units differ from smaller ones",
    "spread": "the units vary more or less than they should",
    "location": "the units lie to one side of it",
}
# Conventional level below which the verdict states the lack of fit without qualification.
_STRONG_SIGNIFICANCE_LEVEL = 0.01
# Smallest number of equal-width histogram bins (a display choice).
_MIN_BINS = 4
# Relative margin that keeps extreme values off the bin edges.
_RELATIVE_EDGE_MARGIN = 1e-6


class UnitDiscrepancy(NamedTuple):
    """A unit's raw estimate, its typical value and its two-sided marginal tail probability."""

    id: Any
    raw: float
    expected: float
    p_value: float


class MarginalHistogram(NamedTuple):
    """The observed and expected numbers of units with raw estimates between `edges`."""

    edges: Array
    observed: Array
    expected: Array


@dataclass(frozen=True)
class ModelCheck:
    """The goodness of fit of a fitted population.

    `tests` has the p-value of each test, and `p_value` is adjusted for multiple testing. `scores`
    are standard normal if the population is correct. With groups, `groups` has each group's check,
    and `worst`, `tests`, `scores` and `histogram` are those of the worst-fitting group.
    """

    p_value: float
    verdict: str
    worst: list[UnitDiscrepancy]
    tests: dict[str, float]
    scores: Array
    histogram: MarginalHistogram
    groups: dict[Any, ModelCheck]

    @property
    def passed(self) -> bool:
        return self.p_value >= _SIGNIFICANCE_LEVEL

    def __str__(self) -> str:
        lines = [
            f"  {to_printable(unit.id)}: {unit.raw:.4g} against {unit.expected:.4g} "
            f"({format_p_value(unit.p_value)})"
            for unit in self.worst
        ]
        return "\n".join([self.verdict, *["The units that fit worst:"] * bool(lines), *lines])

    __repr__ = __str__


def check_population(
    population: Population, units: Units, ids: pl.Series, row_indices: Array, is_fixed: bool
) -> ModelCheck:
    """Test the data of one group against its fitted marginal distribution.

    Parameters
    ----------
    population
        The fitted population.
    units
        The n units with positive weight, sorted.
    ids
        The ids of all units of the group, in table order.
    row_indices
        The index in `ids` of each of `units`, shape (n,).
    is_fixed
        Whether all hyperparameters were fixed rather than estimated.
    """
    family = population.family
    if not len(units):
        empty = np.zeros(0)
        verdict = "There are no data to check."
        return ModelCheck(
            1.0, verdict, [], {}, empty, MarginalHistogram(np.zeros(1), empty, empty), {}
        )
    residuals = compute_residuals(population, units, is_fixed)
    p_value = residuals.p_value
    marginal = (
        f"the fitted {family.marginal_name}{' mixture' * (population.expected_counts is not None)}"
    )
    if not residuals.p_values_by_test:
        verdict = "There are too few units to check the model."
    elif p_value >= _SIGNIFICANCE_LEVEL:
        verdict = f"The data are consistent with {marginal} ({format_p_value(p_value)})."
    else:
        failure = _FAILURE_MESSAGES[
            min(residuals.p_values_by_test, key=residuals.p_values_by_test.__getitem__)
        ]
        strength = "do not fit" if p_value < _STRONG_SIGNIFICANCE_LEVEL else "may not fit"
        verdict = f"The data {strength} {marginal} ({format_p_value(p_value)}): {failure}."
    indices = np.lexsort((-residuals.subsample.abs_z_score, residuals.tail_probabilities))[
        :_MAX_REPORTED_UNITS
    ]
    rows = residuals.subsample.row_indices[indices]
    means = population.compute_typical_values(units[rows])
    tail_probabilities = [
        compute_extreme_tail_probability(population, units[row : row + 1], bool(score > 0))
        if probability < _MIN_CDF_TAIL_PROBABILITY
        else probability
        for row, score, probability in zip(
            rows, residuals.scores[indices], residuals.tail_probabilities[indices], strict=True
        )
    ]
    discrepancies = [
        UnitDiscrepancy(ids[int(row)], float(raw), float(mean), float(tail_probability))
        for row, raw, mean, tail_probability in np.broadcast(
            row_indices[rows],
            family.compute_raw_estimates(units[rows]),
            means,
            tail_probabilities,
        )
    ]
    scores = np.sort(residuals.scores[residuals.subsample.random_mask])
    return ModelCheck(
        p_value,
        verdict,
        discrepancies,
        residuals.p_values_by_test,
        scores,
        _build_histogram(population, units),
        {},
    )


def combine_group_checks(checks: dict[Any, ModelCheck]) -> ModelCheck:
    """Combine `checks`, keyed by group, into one check by the Šidák correction."""
    name, worst_check = min(checks.items(), key=lambda item: item[1].p_value)
    tested_count = max(sum(bool(check.tests) for check in checks.values()), 1)
    p_value = apply_sidak_correction(worst_check.p_value, tested_count)
    if not any(check.tests for check in checks.values()):
        verdict = "Each group has too few units to check the model."
    elif p_value >= _SIGNIFICANCE_LEVEL:
        verdict = f"The data are consistent with each group's fit ({format_p_value(p_value)})."
    else:
        verdict = (
            f"Not every group fits ({format_p_value(p_value)}). "
            f"In {to_printable(name)}: {worst_check.verdict}"
        )
    return ModelCheck(
        p_value,
        verdict,
        worst_check.worst,
        worst_check.tests,
        worst_check.scores,
        worst_check.histogram,
        checks,
    )


def _compute_bin_edges(family: ConjugateFamily, units: Units) -> Array:
    """Return equal-width bins over the bulk of the raw estimates, and end bins for outliers."""
    raw = family.compute_raw_estimates(units)
    bin_count = int(np.clip(2 * np.sqrt(len(units)), _MIN_BINS, _MAX_BINS))
    resolution = family.compute_resolution(units.median_weight)
    lower, upper = np.quantile(raw, [0.25, 0.75])
    fence_distance = _OUTLIER_IQR_FACTOR * max(upper - lower, resolution)
    bulk = raw[(raw >= lower - fence_distance) & (raw <= upper + fence_distance)]
    low, high = bulk.min(), bulk.max()
    if family.is_discrete and (low == high or units.unit_weight.min() == units.unit_weight.max()):
        value_count = np.rint((high - low) / resolution) + 1
        # Each bin spans an integer number of counts.
        width = np.ceil(value_count / bin_count)
        edges = low + (np.arange(0, value_count + width, width) - 0.5) * resolution
    else:
        margin = _RELATIVE_EDGE_MARGIN * (high - low) or max(
            resolution, _RELATIVE_EDGE_MARGIN * abs(low)
        )
        edges = np.linspace(low - margin, high + margin, bin_count + 1)
    # Extend the end bins slightly, so that no value is on an edge.
    outer_edges = edges[[0, -1]] + (np.array([raw.min(), raw.max()]) - edges[[0, -1]]) * (
        1 + _RELATIVE_EDGE_MARGIN
    )
    required_outer_edges = outer_edges[[raw.min() < edges[0], raw.max() > edges[-1]]]
    return np.unique(np.clip(np.append(edges, required_outer_edges), *family.support))


def _build_histogram(population: Population, units: Units) -> MarginalHistogram:
    family = population.family
    edges = _compute_bin_edges(family, units)
    weight_order = np.argsort(units.unit_weight)
    sample_size = min(len(units), _MAX_HISTOGRAM_SAMPLE_SIZE)
    sampled_units = units[weight_order[np.linspace(0, len(units) - 1, sample_size).astype(int)]]
    tiled_units = sampled_units[np.tile(np.arange(len(sampled_units)), len(edges))]
    thresholds = np.repeat(edges, len(sampled_units))
    is_upper_bound = thresholds == family.support[1]
    thresholds = family.compute_observation_threshold(thresholds, tiled_units.unit_weight)
    cdf = np.where(
        is_upper_bound,
        1,
        marginal_strict_cdf(
            population, Units(thresholds, tiled_units.unit_weight, tiled_units.covariates)
        ),
    )
    expected = len(units) * np.diff(cdf.reshape(len(edges), -1).mean(axis=1))
    return MarginalHistogram(
        edges, np.histogram(family.compute_raw_estimates(units), edges)[0], expected
    )
