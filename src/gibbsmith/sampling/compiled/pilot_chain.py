"""Short auxiliary chains whose draws are never reported, and the posterior mass that they cover."""

import math
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.sampling.compiled.adaptation import WarmupAdapter
from gibbsmith.sampling.compiled.chain_state import CompiledChainState
from gibbsmith.sampling.compiled.update_schedule import CompiledUpdates
from gibbsmith.transforms.adaptation_window import AdaptationWindow

_NORMAL_INTERQUARTILE_RANGE = 1.349  # standard deviations
_ENTROPY_ROW_COUNT = 8  # rows over which the log frequency of a discrete value is averaged


class PosteriorRegion(NamedTuple):
    """The part of the posterior that one trace covers.

    Attributes
    ----------
    rows
        A subsample of the trace, shape (row_count, traced_count).
    median, scale
        The location and local scale of each latent element, shape (element_count,).
    max_log_density
        The largest joint log density in the trace.
    log_mass, log_mass_error
        The estimated log posterior mass, up to a constant that all regions share, and its
        approximate standard error.
    dependence_penalty
        The amount by which `log_mass` was lowered for dependence between continuous elements.
    is_mixed
        Whether no continuous element is strongly autocorrelated.
    is_climbing
        Whether the log density is clearly higher at the end of the trace than at its start.
    """

    rows: FloatArray
    median: FloatArray
    scale: FloatArray
    max_log_density: float
    log_mass: float
    log_mass_error: float
    dependence_penalty: float
    is_mixed: bool
    is_climbing: bool

    @property
    def row(self) -> FloatArray:
        """The last row of the trace."""
        last_row: FloatArray = self.rows[-1]
        return last_row

    def bound_log_mass_ratio(self, reference: PosteriorRegion) -> tuple[float, float]:
        """Return lower and upper confidence bounds on log(mass / mass of `reference`)."""
        # A penalty tends to be too large, so it must not count against the reference alone.
        excess_penalty = max(reference.dependence_penalty - self.dependence_penalty, 0)
        ratio = self.log_mass - reference.log_mass - excess_penalty
        error = float(np.hypot(self.log_mass_error, reference.log_mass_error))
        margin = thresholds.LOG_MASS_ERROR_FACTOR * error
        return ratio - margin, ratio + margin


class PilotRunner:
    """Runs auxiliary chains of `compiled`, with random numbers from `generator`.

    A row holds the values at `compiled.traced_addresses`. The latent elements are those that an
    update can change: their `addresses`, `columns` in a row, bounds and `is_integer` all have shape
    (element_count,). `sweep_count` is the total number of sweeps run.
    """

    def __init__(self, compiled: CompiledUpdates, generator: np.random.Generator) -> None:
        self.compiled, self.generator, self.sweep_count = compiled, generator, 0
        plan = compiled.plan
        self.addresses: IntArray = np.concatenate([block.addresses for block in plan.blocks])
        self.columns: IntArray = np.searchsorted(compiled.traced_addresses, self.addresses)
        self.lower: FloatArray = plan.graph.bounds.lower[self.addresses]
        self.upper: FloatArray = plan.graph.bounds.upper[self.addresses]
        self.is_integer: BoolArray = plan.graph.bounds.is_integer[self.addresses]
        self._is_shuffled: BoolArray = ~self.is_integer & np.concatenate(
            [np.full(block.size, not block.plate.constraint) for block in plan.blocks]
        )
        self._free_addresses = np.flatnonzero(plan.graph.free_mask)
        is_sorted = np.zeros(plan.graph.state_size, bool)
        for permutation in compiled.permutations:
            is_sorted[plan.graph.variables[permutation.variable_name].span] = True
        self.is_exchangeable: BoolArray = is_sorted[self.addresses]
        # Elements with equal bounds have their only value, and the others are always overwritten.
        self.state = compiled.initialiser.create_state()
        self.state[self._free_addresses] = plan.graph.bounds.lower[self._free_addresses]

    def load_row(self, row: FloatArray) -> float:
        """Set `state` to the latent elements of `row`, and return its joint log density."""
        self.state[self.addresses] = row[self.columns]
        return self.compiled.initialiser.evaluate_log_density(self.state)

    def get_row(self) -> FloatArray:
        """Return the row of `state`."""
        return self.state[self.compiled.traced_addresses]

    def create_chain(self, row: FloatArray) -> CompiledChainState:
        """Return an untuned chain at `row` that runs the base updates."""
        compiled = self.compiled
        memory = compiled.create_memory()
        memory[self._free_addresses] = self.state[self._free_addresses]
        memory[compiled.traced_addresses] = row
        return CompiledChainState(compiled, compiled.base_schedule, memory, self.generator)

    def record_trace(self, chain: CompiledChainState, row_count: int, thin: int = 1) -> FloatArray:
        """Advance `chain`, and return its trace; shape (row_count, traced_count)."""
        rows = np.empty((row_count, self.compiled.traced_addresses.size))
        chain.record_rows(self.compiled.trace_recorder, rows, thin)
        self.sweep_count += row_count * thin
        return rows

    def run_tuning_window(self, chain: CompiledChainState, rows: FloatArray) -> FloatArray:
        """Tune `chain` on the trace `rows`, and return the trace of one more window."""
        self._tune_updates(chain, rows)
        return self.record_trace(chain, thresholds.PILOT_WINDOW_SWEEPS)

    def _tune_updates(self, chain: CompiledChainState, rows: FloatArray) -> None:
        window = AdaptationWindow(self.compiled.traced_addresses, rows)
        for update, kernel, _ in chain.schedule.updates:
            update.tune_parameters(chain.memory, window, kernel)

    def measure_region(
        self,
        chain: CompiledChainState,
        rows: FloatArray,
        row_count: int = thresholds.PILOT_ROW_COUNT,
    ) -> PosteriorRegion:
        """Tune `chain` on the trace `rows`, and summarise a later trace that does not climb."""
        for _ in range(thresholds.MAX_PILOT_TRACES):
            self._tune_updates(chain, rows)
            rows = self.record_trace(chain, row_count)
            region = self.summarise_trace(rows)
            if not region.is_climbing:
                break
        return region

    def measure_region_from(
        self, row: FloatArray, row_count: int = thresholds.PILOT_ROW_COUNT
    ) -> PosteriorRegion:
        """Return the region that a new pilot chain reaches from `row`, in `row_count` draws."""
        chain, rows = self.create_chain(row), row[None]
        for _ in range(thresholds.PILOT_WINDOW_COUNT):
            rows = self.run_tuning_window(chain, rows)
        return self.measure_region(chain, rows, row_count)

    def measure_region_after_warmup(self, row: FloatArray) -> PosteriorRegion:
        """Return the region that a new chain reaches from `row` in a full warm-up."""
        chain = self.create_chain(row)
        adapter = WarmupAdapter(chain)
        adapter.start_adaptation()
        adapter.run_sweeps(thresholds.CONFIRMATION_WARMUP_SWEEPS)
        adapter.stop_adaptation()
        return self.measure_tuned_region(chain)

    def measure_tuned_region(self, chain: CompiledChainState) -> PosteriorRegion:
        """Advance `chain` without tuning it, and summarise a longer trace than a pilot's."""
        return self.summarise_trace(
            self.record_trace(chain, thresholds.CONFIRMATION_ROW_COUNT, thresholds.PILOT_THIN)
        )

    def summarise_trace(self, rows: FloatArray) -> PosteriorRegion:
        """Return the region of the trace `rows`, which has shape (row_count, traced_count).

        If a region R has the normalised density q, then log mass(R) = E_q[log p] + entropy(q). The
        entropy is approximated by the sum of the marginal entropies, each continuous one as that of
        a normal distribution on the unconstrained scale.
        """
        log_densities = np.array([self.load_row(row) for row in rows])
        values = rows[:, self.columns]
        is_continuous = ~self.is_integer
        with np.errstate(all="ignore"):
            coordinates, log_jacobians = _unconstrain_values(
                values[:, is_continuous], self.lower[is_continuous], self.upper[is_continuous]
            )
            coordinate_median, coordinate_scale = _compute_median_and_scale(coordinates)
            min_scale: FloatArray = np.spacing(np.abs(coordinate_median))
            entropy = np.log(np.fmax(coordinate_scale, min_scale)).sum()
            entropy += _compute_discrete_entropy(values[:, self.is_integer])
            # Unlike the mean, the median is not lowered by the remainder of a transient.
            log_weights = np.sort(log_densities + log_jacobians)
            log_mass = float(log_weights[len(rows) // 2] + entropy)
            first, *_, last = np.array_split(log_densities + log_jacobians, 4)
            gain = last.mean() - first.mean()
            mean_square_step = np.square(np.diff(coordinates, axis=0)).mean(axis=0)
            autocorrelation = 1 - mean_square_step / (2 * coordinates.var(axis=0))
            is_mixed = not (autocorrelation > thresholds.MAX_PILOT_AUTOCORRELATION).any()
            median, scale = _compute_median_and_scale(values)
            # The interquartile range of a trace that changes mode spans both modes.
            median_step, _ = _compute_median_and_scale(np.abs(np.diff(values, axis=0)))
        scale = np.where(is_continuous, np.minimum(scale, 2 * median_step), scale)
        is_varying: BoolArray = (values != values[0]).any(axis=0)
        min_discrete_scale = is_varying * self.is_integer / thresholds.REGION_RADIUS
        penalty = self._estimate_dependence_penalty(rows, log_densities)
        stride = max(1, len(rows) // thresholds.REGION_ROW_COUNT)
        error_factor = thresholds.LOG_MASS_NOISE * (1 if is_mixed else 2)
        return PosteriorRegion(
            rows[::-stride][::-1].copy(),
            median,
            np.maximum(scale, min_discrete_scale),
            float(log_densities.max()),
            log_mass - penalty if np.isfinite(log_mass) else -np.inf,
            error_factor * float(np.sqrt(is_varying.sum() / len(rows))),
            penalty,
            is_mixed,
            bool(gain > thresholds.MAX_LOG_DENSITY_GAIN * np.sqrt(is_varying.sum())),
        )

    def _estimate_dependence_penalty(self, rows: FloatArray, log_densities: FloatArray) -> float:
        """Return how far the marginal entropies overstate the joint one, as in a funnel's neck.

        For d normal elements whose marginal variances are r times their conditional ones, taking
        each from a different row lowers the log density by d (r - 1) / 2, and the overstatement is
        at most d log(r) / 2.
        """
        columns = self.columns[self._is_shuffled]
        if columns.size < 2:
            return 0.0
        losses = []
        for index in range(0, len(rows), len(rows) // thresholds.SHUFFLED_ROW_COUNT):
            row = rows[index].copy()
            row[columns] = rows[self.generator.integers(len(rows), size=columns.size), columns]
            if (log_density := self.load_row(row)) > -np.inf:
                losses.append(log_densities[index] - log_density)
        median_loss = sorted(losses)[(len(losses) - 1) // 2] if losses else 0
        variance_ratio = (1 + 2 * median_loss / columns.size) / thresholds.MAX_IGNORED_DEPENDENCE
        return columns.size * math.log(max(variance_ratio, 1)) / 2


def _unconstrain_values(
    values: FloatArray, lower: FloatArray, upper: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return (row, element) `values` on a log or logit scale, and each row's log |dx/du|."""
    has_lower, has_upper = lower > -MAX_FINITE, upper < MAX_FINITE
    log_above: FloatArray = np.log(np.where(has_lower, values - lower + MIN_POSITIVE, 1))
    log_below: FloatArray = np.log(np.where(has_upper, upper - values + MIN_POSITIVE, 1))
    coordinates = np.where(has_lower | has_upper, log_above - log_below, values)
    return coordinates, (log_above + log_below).sum(axis=1)


def _compute_median_and_scale(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the median and a robust standard deviation of each column of `values`."""
    sorted_values, quartile_index = np.sort(values, axis=0), len(values) // 4
    interquartile_range = sorted_values[-1 - quartile_index] - sorted_values[quartile_index]
    return sorted_values[len(values) // 2].copy(), interquartile_range / _NORMAL_INTERQUARTILE_RANGE


def _compute_discrete_entropy(values: FloatArray) -> float:
    """Return the sum of the empirical entropies of the columns of `values`."""
    if not values.size:
        return 0.0
    rows = values[:: max(1, len(values) // _ENTROPY_ROW_COUNT)]
    return -sum(float(np.log((values == row).mean(axis=0)).sum()) for row in rows) / len(rows)
