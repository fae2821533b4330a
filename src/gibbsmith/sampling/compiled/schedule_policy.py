"""When to enable the joint updates, and how often to run each update.

Every function is pure. Its inputs are counted costs and autocorrelation estimates, never a clock,
so the seed fixes each decision. One group of updates is primary and runs in every sweep. The other
is secondary: it gets a small fraction of the cost, which preserves its ability to leave regions
where the primary updates are slow.
"""

from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray


class BaseStatistics(NamedTuple):
    """The base updates' cost and mixing, as last measured without a joint update.

    `costs` (per call) and `is_exact` have shape (base_count,). `autocorrelation_time` is in sweeps.
    """

    costs: FloatArray
    is_exact: BoolArray
    autocorrelation_time: float = 0.0

    @property
    def inexact_cost(self) -> float:
        return float(self.costs @ ~self.is_exact)

    @property
    def max_autocorrelation_time(self) -> float:
        """The autocorrelation time above which the joint updates are enabled."""
        is_cheap = self.costs.sum() <= thresholds.LOW_SWEEP_COST
        return thresholds.MAX_AUTOCORRELATION_TIME * (2 if is_cheap else 1)


def is_too_expensive_to_assess(base: BaseStatistics, density_cost: float) -> bool:
    """Return whether to enable the joint updates at sweep 0, given the joint density's cost."""
    return base.inexact_cost > max(
        thresholds.HIGH_INEXACT_COST, thresholds.MAX_DENSITY_EVALUATIONS * density_cost
    )


def is_assessment_due(base: BaseStatistics, window_index: int, sweep_count: int) -> bool:
    """Return whether to estimate the base updates' autocorrelation after this window."""
    is_expensive = window_index > 1 and base.inexact_cost > thresholds.HIGH_INEXACT_COST
    return is_expensive or sweep_count >= thresholds.FIRST_ASSESSMENT_SWEEP


def should_enable_joint_updates(
    base: BaseStatistics, sweep_count: int, continuous_count: int
) -> bool:
    """Return whether the base updates are costly or slow, for `continuous_count` elements."""
    if sweep_count < thresholds.FIRST_ASSESSMENT_SWEEP:  # assessed early because of a high cost
        return True
    is_mostly_inexact = base.inexact_cost > thresholds.MAX_INEXACT_COST_FRACTION * base.costs.sum()
    return bool(is_mostly_inexact and continuous_count > 1) or (
        base.autocorrelation_time > base.max_autocorrelation_time
    )


def is_base_sufficient(base: BaseStatistics, sweep_count: int) -> bool:
    """Return whether the base updates mix so well that they need no further assessment."""
    return (
        sweep_count >= thresholds.FIRST_ASSESSMENT_SWEEP
        and base.autocorrelation_time < base.max_autocorrelation_time / 2
    )


def is_comparison_due(base: BaseStatistics, sweep_count: int, joint_start_sweep: int) -> bool:
    """Return whether the base updates could win a comparison that is fair to the joint updates."""
    first_sweep = max(
        thresholds.FIRST_COMPARISON_SWEEP, thresholds.MIN_COMPARISON_SWEEP_RATIO * joint_start_sweep
    )
    return (
        sweep_count >= first_sweep
        and base.autocorrelation_time < thresholds.MAX_COMPETITIVE_AUTOCORRELATION_TIME
    )


def is_base_more_efficient(base: BaseStatistics, cost_per_effective_draw: float) -> bool:
    """Return whether the base updates clearly beat the present `cost_per_effective_draw`."""
    # A short window underestimates a long autocorrelation time, hence the margin.
    base_cost = base.autocorrelation_time * base.costs.sum()
    return bool(thresholds.BASE_EFFICIENCY_MARGIN * base_cost < cost_per_effective_draw)


def compute_base_primary_periods(base: BaseStatistics, joint_costs: FloatArray) -> FloatArray:
    """Return all periods, with the updates of cost `joint_costs` (joint_count,) as secondary."""
    cost_per_update = thresholds.SECONDARY_COST_FRACTION * base.costs.sum() / joint_costs.size
    return np.append(np.ones_like(base.costs), 1 + np.ceil(joint_costs / cost_per_update))


def compute_joint_primary_periods(
    base: BaseStatistics, joint_costs: FloatArray, is_covered: BoolArray
) -> FloatArray:
    """Return all periods, with the base updates in the mask `is_covered` as secondary."""
    covered_count = max(int(is_covered.sum()), 1)
    cost_per_update = thresholds.SECONDARY_COST_FRACTION * joint_costs.sum() / covered_count
    base_periods = np.where(is_covered, np.ceil(base.costs / cost_per_update), 1)
    return np.append(base_periods, np.ones_like(joint_costs))
