"""A statistical test that an update leaves the posterior invariant.

Prior draws, thinned by rejection control and weighted by their likelihood, are independent draws
from the posterior. The update is applied to each. If it is correct, the change in any function of
the state has weighted mean zero, regardless of its mixing rate and tuning.
"""

from functools import cached_property

import numpy as np
from reference_evaluator import ReferenceEvaluator
from scipy import special, stats

import gibbsmith as gs
from gibbsmith.algebra.expression import ROW, ZERO, load, make_column
from gibbsmith.graph.codegen import emit_components
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import get_address
from gibbsmith.native.stores import Store, store
from gibbsmith.planning.joint_update import build_joint_updates
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms.adaptation_window import AdaptationWindow

FALSE_POSITIVE_RATE = 1e-5  # per update, with a Bonferroni correction over its statistics
PRIOR_DRAW_COUNT = 150_000
TARGET_DRAW_COUNT = 20_000  # an upper bound on the expected number of draws after rejection control
MIN_EFFECTIVE_SAMPLE_SIZE = 2_000
REPEAT_COUNT = 3  # applications of the update to each draw
_MAX_PAIRED_COLUMNS = 12  # columns whose pairwise products are tested
_TUNING_DRAW_COUNT = 30
_MIN_MOVE_FRACTION = 0.005  # of draws in which each element must change


class InvarianceChecker:
    """A model, its sampling plan, and weighted draws (`before`) from its posterior."""

    def __init__(self, text, data, seed=0):
        self.model = gs.Model.from_bugs(f"model {{\n{text}\n}}", data)
        self.graph, self.reference = self.model.graph, ReferenceEvaluator(self.model)
        self.plan, self.rng = SamplingPlan(self.graph), np.random.default_rng(seed)
        values, likelihood = self.reference.simulate_prior(self.rng, PRIOR_DRAW_COUNT)
        weights = np.exp(likelihood - likelihood.max()) + np.zeros(PRIOR_DRAW_COUNT)
        weight_threshold = weights.sum() / TARGET_DRAW_COUNT
        retained = np.flatnonzero(self.rng.random(PRIOR_DRAW_COUNT) * weight_threshold < weights)
        self.weights = np.maximum(weights[retained], weight_threshold)
        assert self.weights.sum() ** 2 / (self.weights**2).sum() > MIN_EFFECTIVE_SAMPLE_SIZE
        self.before = self.reference.values_to_states(
            {name: x[..., retained] if x.shape[-1] > 1 else x for name, x in values.items()}
        )
        self.free_addresses = np.flatnonzero(self.graph.free_mask)
        deterministic_addresses = [
            x.addresses for stage in self.plan.target.components for x in stage.plates
        ]
        self.live_addresses = np.unique(
            np.concatenate([self.free_addresses, *deterministic_addresses])
        )

    @cached_property
    def joint_updates(self):
        return list(build_joint_updates(self.plan))

    @cached_property
    def _initial_log_density(self):
        return self.reference.joint_log_density(self.before)

    def get_update(self, name):
        """Return the base update of `name`, a variable or an element such as "b[2]"."""
        return next(
            update
            for update in self.plan.updates
            for block in update.blocks
            if name
            in (
                block.plate.name,
                *map(self.graph.address_space.format_element_name, block.addresses),
            )
        )

    def compile_update(self, update):
        """Return a function that applies `update` repeatedly to each row of live node values."""
        memory, live_addresses, max_state_count = (
            self.plan.memory,
            self.live_addresses,
            len(self.before),
        )
        update_builder, driver_builder = KernelBuilder(memory), KernelBuilder(memory)
        update.emit_code(update_builder)
        start, state_count, repeat_count = (
            memory.allocate_array(max_state_count * live_addresses.size),
            memory.allocate_scalar(),
            memory.allocate_scalar(),
        )
        with driver_builder.emit_loop(state_count) as row:
            stored_value = load(start + row * live_addresses.size + ROW)
            driver_builder.emit_row_loop(
                live_addresses.size, Store(make_column(live_addresses), stored_value)
            )
            emit_components(driver_builder, self.plan.target.components)
            with driver_builder.emit_loop(repeat_count):
                driver_builder.emit_kernel_call(ZERO)
            driver_builder.emit_row_loop(
                live_addresses.size, store(stored_value, load(make_column(live_addresses)))
            )
        kernel, driver = compile_kernels(
            [update_builder, driver_builder], call_count=REPEAT_COUNT * max_state_count
        )
        chain = memory.create_vector()

        def run_update(rows, repetitions):
            table = chain[start : start + rows.size]
            table[:] = rows.ravel()
            chain[[get_address(state_count), get_address(repeat_count)]] = len(rows), repetitions
            driver(chain, self.rng, None, [kernel])
            return table.reshape(rows.shape).copy()

        # Tuning on a few draws gives parameters that are neither the defaults nor optimal.
        rows = run_update(self.before[:_TUNING_DRAW_COUNT, live_addresses], 0)
        for window in (rows[:1], rows):
            update.tune_parameters(chain, AdaptationWindow(live_addresses, window), kernel)
            run_update(rows, 2)
        update.stop_tuning(chain)
        return run_update

    def check_update(self, update):
        """Assert that `update` keeps deterministic nodes current and preserves the posterior."""
        run_update = self.compile_update(update)
        updated_values = run_update(self.before[:, self.live_addresses], REPEAT_COUNT)
        np.testing.assert_allclose(
            updated_values, run_update(updated_values, 0), 1e-7, 1e-9, err_msg="stale nodes"
        )
        after = self.before.copy()
        after[:, self.live_addresses] = updated_values
        addresses = np.concatenate([block.addresses for block in update.blocks])
        is_supplementary = update in self.plan.updates and update not in self.plan.primary_updates
        self.compare_states(after, addresses, is_supplementary)

    def compare_states(self, after, addresses, is_supplementary=False):
        """Assert that `after` has the distribution of `before`, and differs only at `addresses`.

        Every random element must change, or at least one if `is_supplementary`: such an update
        cannot move the children of an indicator that the data determine.
        """
        before, other_addresses = self.before, np.setdiff1d(self.free_addresses, addresses)
        assert (after[:, other_addresses] == before[:, other_addresses]).all(), (
            "elements outside the update changed"
        )
        is_random = before[:, addresses].std(axis=0) > 1e-12 * abs(before[:, addresses]).mean(
            axis=0
        )
        move_fractions = (after[:, addresses] != before[:, addresses]).mean(axis=0)
        has_moved = move_fractions[is_random] > _MIN_MOVE_FRACTION
        assert (any if is_supplementary else all)(has_moved), "an element almost never changed"
        joint = np.append(self._initial_log_density, self.reference.joint_log_density(after))
        assert (joint > -np.inf).all(), "a state is outside the support"

        # Normal scores give every statistic finite moments, even for heavy tails.
        tested = np.append(addresses, other_addresses)[
            : max(addresses.size, 2 * _MAX_PAIRED_COLUMNS - 1)
        ]
        pooled = np.column_stack([joint, np.vstack([before, after])[:, tested]])
        scores = special.ndtri(stats.rankdata(pooled, axis=0) / (len(pooled) + 1))
        paired_scores, updated_scores = (
            scores[:, : 2 * _MAX_PAIRED_COLUMNS],
            scores[:, : 1 + addresses.size],
        )
        products = [
            updated_scores[:, [i]] * paired_scores[:, i + 1 :]
            for i in range(min(addresses.size + 1, _MAX_PAIRED_COLUMNS))
        ]
        means = updated_scores[:, 1:].mean(axis=1), (updated_scores[:, 1:] ** 2).mean(axis=1)
        old, new = np.split(
            np.column_stack([updated_scores, updated_scores**2, *products, *means]), 2
        )
        terms = self.weights[:, None] * (new - old)
        z = terms.sum(axis=0) / np.maximum(np.sqrt((terms**2).sum(axis=0)), 1e-300)
        limit = stats.norm.isf(FALSE_POSITIVE_RATE / 2 / z.size)
        assert abs(z).max() < limit, f"not invariant: z = {abs(z).max():.1f}, beyond {limit:.1f}"
