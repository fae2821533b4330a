"""Test whether the draws of a run cover the modes that the pilot chains found."""

import math
from functools import cached_property

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.posterior.diagnostics import compute_ess, split_chains
from gibbsmith.posterior.draws import DrawBuffer
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.pilot_chain import PilotRunner, PosteriorRegion


class ModeCoverageCheck:
    """Tests whether the `draws` of the variables in `monitor` visit the modes of a search.

    `chain` is a copy of one of the run's chains. `has_inits` is the (element,) mask of the latent
    elements of `runner` whose starting values the user gave.
    """

    def __init__(
        self,
        runner: PilotRunner,
        monitor: tuple[str, ...] | None,
        draws: DrawBuffer,
        chain: CompiledChainState,
        has_inits: BoolArray,
    ) -> None:
        self._runner, self._draws, self._chain, self._has_inits = runner, draws, chain, has_inits
        self._monitors, self._recorder = runner.compiled.get_recorder(monitor)

    def find_unvisited_columns(self, regions: list[PosteriorRegion]) -> IntArray:
        """Return layout columns that distinguish an unvisited mode of non-negligible mass."""
        confirmation_count = 0
        for region in regions:
            indices = self._test_region(region, is_tuned=region.is_mixed)
            if indices.size and not _is_certain(region):  # the pilot may not have reached its mode
                if confirmation_count == thresholds.MAX_CONFIRMATIONS:
                    continue
                confirmation_count += 1
                confirmed_region = self._runner.measure_region_after_warmup(region.row)
                indices = self._test_region(confirmed_region, is_tuned=True)
            if indices.size:
                return self._draws.get_layout_columns()[indices]
        return np.zeros(0, int)

    def find_undersampled_columns(self, regions: list[PosteriorRegion], min_ess: float) -> IntArray:
        """Return layout columns that distinguish a minor mode that the chains enter too rarely.

        Bulk and tail ESS miss a mode beyond the 5% and 95% quantiles, however rarely it is entered.
        Its indicator must reach `min_ess`, and its share of the draws must agree with its mass.
        """
        values = self._draws.values
        subsample = values[:, :: thresholds.SCREENING_STRIDE]
        for region in filter(_is_certain, regions):
            rows = self._record_region(region)
            for sign in (1, -1):
                edges: FloatArray = (sign * rows).min(axis=0)
                fractions = (sign * subsample >= edges).mean(axis=(0, 1))
                indices = np.flatnonzero(
                    (fractions < thresholds.MAX_MINOR_MODE_FRACTION) & np.isfinite(edges)
                )
                if not (indices := indices[: thresholds.MAX_COMPARED_COLUMNS]).size:
                    continue
                is_in_mode = (sign * values[:, :, indices] >= edges[indices]).transpose(2, 0, 1)
                ess, shares = (
                    compute_ess(split_chains(1.0 * is_in_mode)),
                    is_in_mode.mean(axis=(1, 2)),
                )
                # After many visits, the draws estimate the mass better than the pilot does.
                is_undersampled = (ess < min_ess) | (
                    (ess * shares < thresholds.MIN_TRUSTED_VISITS)
                    & (shares < self._bound_mass_fraction(region, regions))
                )
                indices = indices[is_undersampled]
                if indices.size and not self._is_negligible(region, rows, indices, is_tuned=True):
                    columns: IntArray = self._draws.get_layout_columns()[indices]
                    return columns
        return np.zeros(0, int)

    def _bound_mass_fraction(
        self, region: PosteriorRegion, regions: list[PosteriorRegion]
    ) -> float:
        """Return a lower confidence bound on the probability of `region`, which is in `regions`."""
        references = [self._tuned_reference, *filter(_is_certain, regions)]
        log_ratios = [-region.bound_log_mass_ratio(reference)[0] for reference in references]
        return float(np.exp(-np.logaddexp.reduce(log_ratios)))

    def _test_region(self, region: PosteriorRegion, is_tuned: bool) -> IntArray:
        """Return the buffer indices at which `region` is unvisited, unless it is negligible."""
        values, rows = self._draws.values, self._record_region(region)
        is_separated = _find_separated_columns(rows, values[:, :: thresholds.SCREENING_STRIDE])
        indices = np.flatnonzero(is_separated)[: thresholds.MAX_COMPARED_COLUMNS]
        indices = indices[_find_separated_columns(rows[:, indices], values[:, :, indices])]
        if indices.size and self._is_negligible(region, rows, indices, is_tuned):
            return indices[:0]
        return indices

    def _is_negligible(
        self, region: PosteriorRegion, rows: FloatArray, indices: IntArray, is_tuned: bool
    ) -> bool:
        """Return whether `region`, whose recorded `rows` differ at `indices`, may be ignored."""
        reference = self._tuned_reference if is_tuned else self._pilot_reference
        min_ratio, max_ratio = region.bound_log_mass_ratio(reference)
        offsets: FloatArray = np.abs(region.median - reference.median)
        if (offsets > thresholds.REGION_RADIUS * reference.scale)[self._has_inits].any():
            # Starting values may select one labelling of a mixture, but not a minor mode.
            return min_ratio < math.log(thresholds.MAX_EXCLUDED_MASS_RATIO)
        values = self._draws.values[:, :, indices]
        deviations: FloatArray = np.abs(rows[:, indices] - values.mean(axis=(0, 1)))
        distances = deviations.mean(axis=0) / values.std(axis=(0, 1))
        distance = distances.max(where=np.isfinite(distances), initial=0)
        return max_ratio + math.log1p(distance) < math.log(thresholds.NEGLIGIBLE_MASS)

    @cached_property
    def _tuned_reference(self) -> PosteriorRegion:
        return self._runner.measure_tuned_region(self._chain)

    @cached_property
    def _pilot_reference(self) -> PosteriorRegion:
        """The chains' region as a pilot measures it, so that the estimates share their bias."""
        row = self._chain.memory[self._runner.compiled.traced_addresses]
        return self._runner.measure_region_from(row)

    def _record_region(self, region: PosteriorRegion) -> FloatArray:
        """Return the rows of `region` as the draws store them; shape (row, buffer column)."""
        draws, chain = self._draws, self._runner.create_chain(region.row)
        rows = np.empty((len(region.rows), self._recorder.column_count))
        for index, traced_row in enumerate(region.rows):
            chain.memory[chain.compiled.traced_addresses] = traced_row
            self._monitors.store_constant_elements(chain.memory)
            chain.record_rows(self._recorder, rows[index : index + 1], 0)
        return rows[:, draws.get_layout_columns()]


def _is_certain(region: PosteriorRegion) -> bool:
    return region.is_mixed and region.log_mass_error <= thresholds.MAX_UNCONFIRMED_ERROR


def _find_separated_columns(rows: FloatArray, draws: FloatArray) -> BoolArray:
    """Return whether most (row, column) `rows` are outside the range of `draws`, or in a gap in it.

    `draws` has shape (chain, draw, column).
    """
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = thresholds.ROUNDING_TOLERANCE * np.maximum(np.abs(low), np.abs(high))
    with np.errstate(all="ignore"):
        is_outside = (rows + margin < draws.min(axis=(0, 1))) | (
            rows - margin > draws.max(axis=(0, 1))
        )
        is_in_gap = ((draws < low - margin) | (draws > high + margin)).all(axis=(0, 1))
    is_separated: BoolArray = is_in_gap | (2 * is_outside.sum(axis=0) > len(rows))
    return is_separated
