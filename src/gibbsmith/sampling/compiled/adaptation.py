"""Warm-up of one chain: record windows of states, tune the updates and revise the schedule."""

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.sampling.compiled import schedule_policy as policy
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.protocol import Snapshot
from gibbsmith.transforms.adaptation_window import AdaptationWindow


def _get_window_end(window_index: int) -> int:
    last = len(thresholds.WINDOW_ENDS) - 1
    return thresholds.WINDOW_ENDS[min(window_index, last)] << max(window_index - last, 0)


class WarmupAdapter:
    """Tunes the updates of `chain` and sets their periods at the end of each window."""

    def __init__(self, chain: CompiledChainState) -> None:
        self._chain = chain
        self.is_tuning = True
        self._sweep_count = self._window_index = self._joint_start_sweep = 0
        base_updates = chain.schedule.base_updates
        self._base = policy.BaseStatistics(
            np.array([scheduled.kernel.cost for scheduled in base_updates]),
            np.array([scheduled.update.is_exact for scheduled in base_updates], bool),
        )
        self._window_draws: FloatArray = np.zeros((0, 0))
        self._continuous_count = sum(
            block.size for block in chain.compiled.plan.blocks if not block.is_integer
        )

    def start_adaptation(self) -> None:
        """Tune the updates on the starting state, which is window 0."""
        compiled = self._chain.compiled
        self._window_draws = self._chain.memory[None, compiled.traced_addresses]
        if policy.is_too_expensive_to_assess(self._base, compiled.density_cost):
            self._base = self._base._replace(autocorrelation_time=np.inf)
            self._enable_joint_updates()
        self._close_window()

    def run_sweeps(self, sweep_count: int) -> None:
        """Run `sweep_count` sweeps, recording evenly spaced rows up to each window's end."""
        chain = self._chain
        while sweep_count and self.is_tuning:
            window_end, thin = _get_window_end(self._window_index), self._window_thin
            remaining_sweeps, last_row = window_end - self._sweep_count, len(self._window_draws) - 1
            row = max(last_row - (remaining_sweeps - 1) // thin, 0)
            sweeps_to_row = remaining_sweeps - (last_row - row) * thin
            if sweep_count < sweeps_to_row:
                chain.run_sweeps(completed_sweeps := sweep_count)
            else:
                row_count = (
                    min(sweep_count, remaining_sweeps) // thin if sweeps_to_row == thin else 1
                )
                rows = self._window_draws[row : row + row_count]
                chain.record_rows(chain.compiled.trace_recorder, rows, sweeps_to_row)
                completed_sweeps = row_count * sweeps_to_row
            self._sweep_count += completed_sweeps
            sweep_count -= completed_sweeps
            if self._sweep_count == window_end:
                self._close_window()
        if sweep_count:
            chain.run_sweeps(sweep_count)

    @property
    def _window_length(self) -> int:
        return _get_window_end(self._window_index) - _get_window_end(self._window_index - 1)

    @property
    def _window_thin(self) -> int:
        return self._window_length // len(self._window_draws)

    def _close_window(self) -> None:
        chain, addresses = self._chain, self._chain.compiled.traced_addresses
        window = AdaptationWindow(addresses, self._window_draws)
        if self._window_index and self._continuous_count:
            costs = chain.memory[chain.schedule.cost_addresses] / self._window_length
            self._revise_schedule(window, costs)
        if self._is_adaptation_complete():
            self.stop_adaptation()
            return
        chain.memory[chain.schedule.cost_addresses] = 0
        # The last sweeps of the shortest burn-in are reserved for step-size adaptation.
        if (
            self._sweep_count != thresholds.FIRST_COMPARISON_SWEEP
            or self._joint_start_sweep == self._sweep_count
        ):
            for update, kernel, _ in chain.schedule.updates:
                update.tune_parameters(chain.memory, window, kernel)
        self._window_index += 1
        max_rows = min(
            max(thresholds.MAX_WINDOW_VALUES // max(addresses.size, 1), thresholds.MIN_WINDOW_ROWS),
            thresholds.MAX_WINDOW_ROWS,
        )
        thin = -(-self._window_length // max_rows)
        self._window_draws = np.zeros((self._window_length // thin, addresses.size))

    def _is_adaptation_complete(self) -> bool:
        """Return whether nothing needs tuning and the chain mixes well without a joint update."""
        schedule = self._chain.schedule
        if schedule.joint_updates or any(
            scheduled.update.has_tuning_parameters for scheduled in schedule.base_updates
        ):
            return False
        return not self._continuous_count or policy.is_base_sufficient(
            self._base, self._sweep_count
        )

    def _revise_schedule(self, window: AdaptationWindow, costs: FloatArray) -> None:
        """Revise the periods, given each update's mean cost per sweep of `window` in `costs`."""
        base_count = self._base.costs.size
        if not self._chain.schedule.joint_updates:
            self._assess_base_updates(window, costs)
        elif (self._chain.periods[base_count:] == 1).all():
            if policy.is_comparison_due(
                self._base, self._sweep_count, self._joint_start_sweep
            ) and policy.is_base_more_efficient(
                self._base, self._estimate_autocorrelation_time(window) * costs.sum()
            ):
                self._prioritise_base_updates(costs[base_count:])
            else:
                self._prioritise_joint_updates(costs[base_count:])

    def _assess_base_updates(self, window: AdaptationWindow, costs: FloatArray) -> None:
        self._base = self._base._replace(costs=costs)
        if policy.is_assessment_due(self._base, self._window_index, self._sweep_count):
            autocorrelation_time = self._estimate_autocorrelation_time(window)
            self._base = self._base._replace(autocorrelation_time=autocorrelation_time)
            if policy.should_enable_joint_updates(
                self._base, self._sweep_count, self._continuous_count
            ):
                self._enable_joint_updates()

    def _estimate_autocorrelation_time(self, window: AdaptationWindow) -> float:
        """Return the estimate for `window` in sweeps."""
        row_time = window.estimate_autocorrelation_time(self._chain.compiled.plan.blocks)
        is_correlated = row_time > thresholds.MAX_UNCORRELATED_TIME
        return row_time * self._window_thin if is_correlated else row_time

    @property
    def _estimated_joint_costs(self) -> FloatArray:
        return np.array([scheduled.kernel.cost for scheduled in self._chain.schedule.joint_updates])

    def _enable_joint_updates(self) -> None:
        self._chain.enable_joint_updates()
        if self._chain.schedule.joint_updates:
            self._joint_start_sweep = max(self._sweep_count, 1)
            self._prioritise_joint_updates(self._estimated_joint_costs)

    def _prioritise_base_updates(self, joint_costs: FloatArray) -> None:
        self._chain.set_periods(policy.compute_base_primary_periods(self._base, joint_costs))

    def _prioritise_joint_updates(self, joint_costs: FloatArray) -> None:
        schedule = self._chain.schedule
        joint_addresses = ElementBlock.from_blocks(
            [block for scheduled in schedule.joint_updates for block in scheduled.update.blocks]
        ).addresses
        is_covered = np.array(
            [
                all(np.isin(block.addresses, joint_addresses).all() for block in update.blocks)
                for update, _, _ in schedule.base_updates
            ]
        )
        self._chain.set_periods(
            policy.compute_joint_primary_periods(self._base, joint_costs, is_covered)
        )

    def stop_adaptation(self) -> None:
        """Fix all tuning parameters and periods."""
        self.is_tuning, self._window_draws = False, np.zeros((0, 0))
        schedule, joint_sweeps = self._chain.schedule, self._sweep_count - self._joint_start_sweep
        if schedule.joint_updates and joint_sweeps < thresholds.MIN_JOINT_ADAPTATION_SWEEPS:
            self._prioritise_base_updates(self._estimated_joint_costs)
        for scheduled in schedule.updates:
            scheduled.update.stop_tuning(self._chain.memory)

    def take_snapshot(self) -> Snapshot:
        """Return copies of the adapter's state, by name."""
        return {
            "is_tuning": np.array(int(self.is_tuning)),
            "sweep_count": np.array(self._sweep_count),
            "window_index": np.array(self._window_index),
            "joint_start_sweep": np.array(self._joint_start_sweep),
            "base_autocorrelation_time": np.array(self._base.autocorrelation_time),
            "base_costs": self._base.costs.copy(),
            "window": self._window_draws.copy(),
        }

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """Continue from a `snapshot` that contains the entries of `take_snapshot`."""
        self.is_tuning = bool(snapshot["is_tuning"])
        self._sweep_count = int(snapshot["sweep_count"])
        self._window_index = int(snapshot["window_index"])
        self._joint_start_sweep = int(snapshot["joint_start_sweep"])
        self._base = self._base._replace(
            costs=snapshot["base_costs"].copy(),
            autocorrelation_time=float(snapshot["base_autocorrelation_time"]),
        )
        self._window_draws = np.array(snapshot["window"], np.float64, order="C")
