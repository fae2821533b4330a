"""Search for posterior modes with pilot chains from overdispersed starting values.

The search chooses the chains' starting values when it finds several modes, and the verdict requires
that the draws visit every mode whose mass is not negligible. Chains do not start at the
overdispersed values themselves, which would lengthen burn-in and leave some in negligible modes.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray
from gibbsmith.errors import DataError
from gibbsmith.sampling.compiled.pilot_chain import PilotRunner, PosteriorRegion
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
from gibbsmith.sampling.initialisation.dispersion import DispersedStarts


class ModeSearch:
    """The distinct `regions` that pilot chains reach, in decreasing order of estimated mass.

    The result depends only on the model of `compiled` and on `generator`. If there are no
    default starting values, `DataError` is raised unless `has_inits` says that the user gave some.
    """

    def __init__(
        self, compiled: CompiledUpdates, generator: np.random.Generator, has_inits: bool
    ) -> None:
        self._runner = runner = PilotRunner(compiled, generator)
        self.regions: list[PosteriorRegion] = []
        try:
            state = compiled.initialiser.generate_state(generator, None)
        except DataError:
            if not has_inits:
                raise
        else:
            self._run_pilot(state[compiled.traced_addresses])
        starts = DispersedStarts(compiled.plan, compiled.initialiser, generator)
        # With many random effects, pilots in a funnel's neck look like separate modes.
        is_small = np.count_nonzero(~runner.is_integer) <= thresholds.MAX_EXTENDED_SEARCH_ELEMENTS
        for index in itertools.count():
            is_extended = is_small and self._has_several_modes()
            factor = thresholds.MULTIMODAL_BUDGET_FACTOR if is_extended else 1
            max_pilots = factor * thresholds.MAX_PILOT_COUNT
            max_sweeps = get_pilot_sweep_budget(compiled, factor)
            if index >= max_pilots or runner.sweep_count >= max_sweeps:
                break
            if starts.generate_state(runner.state, index):
                self._run_pilot(runner.get_row())
            if is_extended and index % 2 and (row := self._extrapolate_regions()) is not None:
                self._run_pilot(row)
        for _, row in zip(
            range(thresholds.MAX_CROSSOVER_PILOTS), self._generate_crossovers(), strict=False
        ):
            self._run_pilot(row)

    def _has_several_modes(self) -> bool:
        """Return whether two well-mixed regions are far apart in a continuous element."""
        mixed_regions = [region for region in self.regions if region.is_mixed]
        is_tested = ~self._runner.is_integer & ~self._runner.is_exchangeable
        return any(
            (
                np.abs(region.median - mixed_regions[0].median)
                > thresholds.REGION_RADIUS * (region.scale + mixed_regions[0].scale)
            )[is_tested].any()
            for region in mixed_regions[1:]
        )

    def _run_pilot(self, row: FloatArray) -> None:
        """Run a chain from `row`, and add its region unless it enters one that is already known."""
        runner = self._runner
        chain, rows = runner.create_chain(row), row[None]
        for _ in range(thresholds.PILOT_WINDOW_COUNT):
            rows = runner.run_tuning_window(chain, rows)
            if self._is_known(rows[-1]):
                return
        region = runner.measure_region(chain, rows)
        if self._is_reliable(region) and not self._is_known(region.row):
            self.regions.append(region)
            self.regions.sort(key=lambda known: -known.log_mass)

    def _is_reliable(self, region: PosteriorRegion) -> bool:
        """Return whether the density of `region` is finite, and is not mostly rounding error."""
        runner = self._runner
        values = region.rows[:, runner.columns]
        is_interior = (runner.lower < values[0]) & (values[0] < runner.upper)
        is_stuck = ~runner.is_integer & is_interior & (values == values[0]).all(axis=0)
        magnitude = np.abs(values[:, runner.is_integer]).max(initial=abs(region.max_log_density))
        is_precise = magnitude < thresholds.MAX_RELIABLE_MAGNITUDE
        return bool(region.log_mass > -np.inf and is_precise and not is_stuck.any())

    def _is_known(self, row: FloatArray) -> bool:
        runner = self._runner
        # A narrow mode inside a wide one differs only in its density.
        log_density = runner.load_row(row) - thresholds.REGION_RADIUS
        return any(
            log_density <= region.max_log_density
            and not self._find_distant_elements(row[runner.columns], region).any()
            for region in self.regions
        )

    def _find_distant_elements(self, values: FloatArray, region: PosteriorRegion) -> BoolArray:
        """Return the mask of the (element,) `values` that lie outside `region`."""
        is_distant: BoolArray = (
            np.abs(values - region.median) > thresholds.REGION_RADIUS * region.scale
        )
        return is_distant & ~self._runner.is_exchangeable

    def _extrapolate_regions(self) -> FloatArray | None:
        """Return the best of some new rows that lie on lines through two known regions.

        Local modes often lie on ridges, as when a robust regression fits only some of its data.
        """
        runner = self._runner
        generator, is_continuous = runner.generator, ~runner.is_integer
        best_row, max_log_density = None, -np.inf
        for _ in range(thresholds.EXTRAPOLATION_CANDIDATES):
            first, second = (
                self.regions[i].row for i in generator.permutation(len(self.regions))[:2]
            )
            step = thresholds.MAX_EXTRAPOLATION * generator.uniform(-1, 1) * (second - first)
            row = first.copy()
            row[runner.columns[is_continuous]] += step[runner.columns[is_continuous]]
            values = row[runner.columns]
            if ((runner.lower <= values) & (values <= runner.upper)).all():
                log_density = runner.load_row(row)
                if log_density > max_log_density and not self._is_known(row):
                    best_row, max_log_density = runner.get_row(), log_density
        return best_row

    def _generate_crossovers(self) -> Iterator[FloatArray]:
        """Yield the best region's row with single continuous elements from other regions.

        If many elements are each multimodal, no pilot has all of them in their dominant modes.
        """
        runner = self._runner
        if len(self.regions) < 2 or np.count_nonzero(~runner.is_integer) < 2:
            return
        best = self.regions[0]
        changes = [
            (runner.columns[index], region.median[index])
            for region in self.regions[1:]
            for index in np.flatnonzero(
                self._find_distant_elements(region.median, best) & ~runner.is_integer
            )[: thresholds.MAX_CROSSOVER_ELEMENTS]
        ]
        row, log_density = best.row.copy(), runner.load_row(best.row)
        comparable_changes = []
        for column, value in changes:
            previous_value, row[column] = row[column], value
            gain = runner.load_row(row) - log_density
            if gain > 0:
                log_density += gain
                value = previous_value
            else:
                row[column] = previous_value
            if abs(gain) < -math.log(thresholds.MIN_START_MASS):
                comparable_changes.append((column, value))
        for change in [None, *comparable_changes]:
            candidate = row.copy()
            if change:
                candidate[change[0]] = change[1]
            if not self._is_known(candidate) and runner.load_row(candidate) > -np.inf:
                yield runner.get_row()


def get_pilot_sweep_budget(compiled: CompiledUpdates, allowance_factor: int = 1) -> int:
    """Return the total sweeps of the pilot chains: 0 if none are needed, or none are affordable."""
    updates = compiled.base_schedule.base_updates
    is_one_integer = [(block.size, block.is_integer) for block in compiled.plan.blocks] == [
        (1, True)
    ]
    if not updates or (is_one_integer and updates[0].update.is_exact):
        return 0
    sweep_cost = sum(scheduled.kernel.cost for scheduled in updates) + 1
    if sweep_cost > thresholds.MAX_PILOT_SWEEP_COST:
        return 0
    return max(
        thresholds.MIN_PILOT_SWEEPS,
        int(allowance_factor * thresholds.PILOT_COST_ALLOWANCE / sweep_cost),
    )
