"""Test whether the values that discrete elements never take are negligible.

Let the chains stay in a set of states A, and let B be the states at which an element has another
value. In equilibrium the flows between the two are equal, so

    mass(B) / mass(A) = (rate of entering B) / (rate of leaving B).

The run shows that the first rate is small. To measure the second, a copy of a chain is forced to
the other value and held there, until the nodes around it are typical of B, and is then released. If
it leaves quickly, B is negligible. The full conditional probability of the value shows nothing,
because it is evaluated at a state typical of A. If the copy does not leave, the masses are
estimated from the density.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.graph.dependencies import find_ancestors, find_descendants, mark_read_addresses
from gibbsmith.native.memory import make_aligned_copy
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.pilot_chain import PilotRunner, PosteriorRegion
from gibbsmith.sampling.initialisation.initialiser import InitStrategy

_DISABLED_PERIOD = 1e15  # sweeps; longer than any run
_MAX_REDRAWS = 2  # per trial; a conflict that remains after them is not due to chance


class ForcingTest:
    """Forces copies of `chains` to other values, which they must leave within `release_sweeps`.

    An element is an index into the latent elements of `runner`. `is_visited(element, value)` says
    whether the run's draws include that value, in which case R-hat and ESS assess it instead.
    """

    def __init__(
        self,
        runner: PilotRunner,
        chains: Sequence[CompiledChainState],
        release_sweeps: int,
        is_visited: Callable[[int, float], bool],
    ) -> None:
        self._runner, self._chains, self._release_sweeps = runner, chains, release_sweeps
        self._rows = [chain.memory[runner.compiled.traced_addresses] for chain in chains]
        self._references: dict[tuple[int, int], PosteriorRegion] = {}  # by chain and row count
        self._is_visited, self._trial_count = is_visited, 0

    def find_trapped_elements(self, element_sets: Sequence[IntArray]) -> list[int]:
        """Return, for each set of elements that has one, an element that is trapped.

        Each of `element_sets` belongs to one statement. Large sets are forced in groups, and the
        elements that do not leave their value are retested one at a time.
        """
        trial_count = thresholds.FORCING_TRIAL_COUNT // max(len(element_sets), 1)
        trapped_elements = []
        for elements in element_sets:
            retests = enumerate(self._find_slow_values(elements, trial_count))
            for retest_index, (chain_index, element, value) in retests:
                if retest_index == thresholds.MAX_SINGLE_RETESTS or not self._is_negligible(
                    chain_index, element, value
                ):
                    trapped_elements.append(element)
                    break
        return trapped_elements

    def _find_slow_values(
        self, elements: IntArray, trial_count: int
    ) -> Iterator[tuple[int, int, float]]:
        """Yield the chain index, element and value of each trial that was not left quickly."""
        runner = self._runner
        lower, upper = runner.lower[elements], runner.upper[elements]
        is_wide = upper > lower + thresholds.MAX_FORCED_VALUES
        value_count = int(np.where(is_wide, 3, np.minimum(upper, lower + 1e9) - lower).max())
        trials_per_value = max(trial_count // value_count, thresholds.MIN_FORCING_GROUPS)
        group_count = min(elements.size, trials_per_value)
        repeat_count = min(trials_per_value // group_count, thresholds.MAX_FORCING_REPEATS)
        for value_index in list(range(value_count)) * repeat_count:
            order = runner.generator.permutation(elements.size)
            for group in np.array_split(order, group_count):
                chain_index = self._trial_count % len(self._chains)
                self._trial_count += 1
                current = self._rows[chain_index][runner.columns[elements[group]]]
                values = _select_other_values(current, lower[group], is_wide[group], value_index)
                is_valid = (values != current) & (lower[group] <= values) & (values <= upper[group])
                forced, values = elements[group][is_valid], values[is_valid]
                if forced.size:
                    has_stayed, _ = self._run_trial(chain_index, forced, values)
                    for element, value in zip(forced[has_stayed], values[has_stayed], strict=True):
                        if not self._is_visited(int(element), float(value)):
                            yield chain_index, int(element), float(value)

    def _is_negligible(self, chain_index: int, element: int, value: float) -> bool:
        """Return whether repeated trials leave `value`, or it has a negligible estimated mass."""
        runner = self._runner
        for _ in range(thresholds.MAX_FORCING_REPEATS):
            [has_stayed], row = self._run_trial(chain_index, np.array([element]), np.array([value]))
            if has_stayed:
                break
        else:
            return True
        max_log_ratio = math.log(thresholds.NEGLIGIBLE_MASS / 2)  # the distance is about 1
        for row_count in thresholds.FORCED_ROW_COUNTS:
            region = runner.measure_region_from(row, row_count)
            if region.median[element] != value:  # it leaves, but too slowly for a run this short
                return False
            if (key := (chain_index, row_count)) not in self._references:
                self._references[key] = runner.measure_region_from(
                    self._rows[chain_index], row_count
                )
            min_ratio, max_ratio = region.bound_log_mass_ratio(self._references[key])
            if not min_ratio < max_log_ratio < max_ratio:
                break
        return max_ratio < max_log_ratio

    def _run_trial(
        self, chain_index: int, elements: IntArray, values: FloatArray, redraw_count: int = 0
    ) -> tuple[BoolArray, FloatArray]:
        """Force `elements` to `values`; return the mask of those that stay, and the last row."""
        runner = self._runner
        row = self._rows[chain_index].copy()
        row[runner.columns[elements]] = values
        if runner.load_row(row) > -np.inf or self._redraw_descendants(elements) > -np.inf:
            return self._hold_and_release(chain_index, elements, is_feasible=True)
        has_conflict = np.ones(elements.size, bool)
        if elements.size > 1 and redraw_count < _MAX_REDRAWS:
            has_conflict = self._find_conflicts(elements)
        has_stayed = np.zeros(elements.size, bool)
        if has_conflict.any() and not has_conflict.all():
            has_stayed[~has_conflict], _ = self._run_trial(
                chain_index, elements[~has_conflict], values[~has_conflict], redraw_count + 1
            )
            row = self._rows[chain_index].copy()
            row[runner.columns[elements[has_conflict]]] = values[has_conflict]
        else:
            has_conflict[:] = True
        # Other discrete nodes may resolve the conflicts. If they do not, the values are impossible.
        runner.load_row(row)
        has_stayed[has_conflict], row = self._hold_and_release(
            chain_index, elements[has_conflict], is_feasible=False
        )
        if runner.load_row(row) == -np.inf:
            has_stayed[has_conflict] = False
        return has_stayed, row

    def _redraw_descendants(self, elements: IntArray) -> float:
        """Generate the descendants of `elements` in the runner's state; return its log density."""
        runner = self._runner
        graph, addresses = runner.compiled.plan.graph, runner.addresses[elements]
        is_descendant = runner.compiled.plan.target.make_mask(addresses)
        find_descendants(graph.components, is_descendant)
        is_descendant[addresses] = False
        fixed_values = np.where(is_descendant[:-1], np.nan, runner.state[: graph.state_size])
        return runner.compiled.initialiser.apply_strategy(
            runner.state, InitStrategy(1, start_binary_at_one=False), fixed_values, runner.generator
        )

    def _find_conflicts(self, elements: IntArray) -> BoolArray:
        """Return the mask of `elements` on which a non-finite term of the density depends."""
        runner = self._runner
        plan = runner.compiled.plan
        is_read = np.zeros(plan.graph.state_size + 1, bool)
        for factor in plan.target.factors:
            terms = evaluate_rows(factor.value, factor.row_count, runner.state)
            if (rows := np.flatnonzero(~np.isfinite(terms))).size:
                mark_read_addresses(is_read, [factor.select_rows(rows).value])
        find_ancestors(plan.graph.components, is_read)
        return is_read[runner.addresses[elements]]

    def _hold_and_release(
        self, chain_index: int, elements: IntArray, is_feasible: bool
    ) -> tuple[BoolArray, FloatArray]:
        """Run a copy of a chain from the runner's state; return which `elements` never change.

        Also return the last row. Continuous updates are only run from a feasible state.
        """
        runner, source = self._runner, self._chains[chain_index]
        compiled, schedule = runner.compiled, source.schedule
        chain = CompiledChainState(
            compiled, schedule, make_aligned_copy(source.memory), runner.generator
        )
        row = runner.get_row()
        chain.memory[compiled.traced_addresses] = row
        is_forced = compiled.plan.target.make_mask(runner.addresses[elements])
        is_held, is_discrete = np.zeros((2, len(schedule.updates)), bool)
        for index, (update, _, _) in enumerate(schedule.updates):
            is_held[index] = any(is_forced[block.addresses].any() for block in update.blocks)
            is_discrete[index] = all(block.is_integer for block in update.blocks)
        periods = np.where(is_discrete | is_feasible, 1, _DISABLED_PERIOD)
        periods[len(schedule.base_updates) :] *= source.periods[len(schedule.base_updates) :]
        chain.set_periods(np.where(is_held, _DISABLED_PERIOD, periods))
        chain.run_sweeps(thresholds.HOLD_SWEEPS if is_feasible else 1)
        chain.set_periods(periods)
        columns, has_stayed = runner.columns[elements], np.ones(elements.size, bool)
        last_row, sweep_count = row, 0
        while has_stayed.any() and sweep_count < self._release_sweeps:
            row_count = min(1 + sweep_count, thresholds.MIN_RELEASE_SWEEPS)
            rows = runner.record_trace(chain, min(row_count, self._release_sweeps - sweep_count))
            has_stayed &= (rows[:, columns] == row[columns]).all(axis=0)
            last_row, sweep_count = rows[-1], sweep_count + len(rows)
        return has_stayed, last_row


def _select_other_values(
    current: FloatArray, lower: FloatArray, is_wide: BoolArray, value_index: int
) -> FloatArray:
    """Return alternative number `value_index` to each `current` value; it may be out of bounds."""
    enumerated = lower + value_index + (lower + value_index >= current)
    neighbours = (current + 1, current - 1, lower, current)[min(value_index, 3)]
    return np.where(is_wide, neighbours, enumerated)
