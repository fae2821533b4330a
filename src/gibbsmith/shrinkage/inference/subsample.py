"""Reproducible subsamples of large tables, for model checks and mixture fitting."""

import zlib
from typing import NamedTuple

import numpy as np

from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import TINY, Array, iterate_row_blocks

# Units drawn at random from a large table (empirical).
_SUBSAMPLE_SIZE = 20_000
# Units with the largest absolute z-scores, which are always included (empirical).
_EXTREME_UNIT_COUNT = 500
# Observations hashed to seed the generator.
_MAX_HASHED_VALUES = 1000


class UnitSubsample(NamedTuple):
    """A random sample of units, plus the most extreme units.

    All fields have one entry per selected unit. `random_mask` marks those drawn at random, and
    `weight` is the number of units that each represents.
    """

    row_indices: Array
    random_mask: Array
    weight: Array
    abs_z_score: Array


def make_data_seeded_rng(units: Units) -> np.random.Generator:
    """Return a generator seeded by `units`: reproducible, but independent between tables."""
    hashed_values = np.ascontiguousarray(
        units.observed[:: len(units) // _MAX_HASHED_VALUES + 1], dtype=np.float32
    )
    return np.random.default_rng([len(units), zlib.crc32(hashed_values.tobytes())])


def draw_subsample(population: Population, units: Units) -> UnitSubsample:
    """Return a subsample of `units`, or all of a small table, with z-scores under `population`."""
    family, centre = population.family, population.representative_nodes.compute_centroid()
    abs_z_score = np.empty(len(units))
    for block in iterate_row_blocks(len(units), population.design.coefficient_count):
        mean, prior_sample_size = population.compute_unit_priors(units[block], centre)
        variance = np.maximum(
            family.compute_marginal_variance(units[block], mean, prior_sample_size), TINY
        )
        residual: Array = family.compute_raw_estimates(units[block]) - mean
        abs_z_score[block] = np.abs(residual) / np.sqrt(variance)
    if len(units) <= _SUBSAMPLE_SIZE:
        return UnitSubsample(
            np.arange(len(units)), np.ones(len(units), bool), np.ones(len(units)), abs_z_score
        )
    random_rows = make_data_seeded_rng(units).choice(len(units), _SUBSAMPLE_SIZE, replace=False)
    extreme_rows = np.argpartition(abs_z_score, -_EXTREME_UNIT_COUNT)[-_EXTREME_UNIT_COUNT:]
    rows = np.union1d(random_rows, extreme_rows)
    sampling_weight = (len(units) - _EXTREME_UNIT_COUNT) / (len(rows) - _EXTREME_UNIT_COUNT)
    weight = np.where(np.isin(rows, extreme_rows), 1.0, sampling_weight)
    return UnitSubsample(rows, np.isin(rows, random_rows), weight, abs_z_score[rows])
