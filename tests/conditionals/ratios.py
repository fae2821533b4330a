"""The ratio test: each derived density must differ from the joint density by a constant."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from reference_evaluator import ReferenceEvaluator
from scipy.special import expit, logsumexp

import gibbsmith as gs
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ONE, make_column, sum_terms
from gibbsmith.algebra.rewrite import substitute_nodes
from gibbsmith.codegen.loops import allocate_row_array, emit_factor_sum, get_array_slice
from gibbsmith.codegen.reverse_mode import AdjointBuffer, find_nondifferentiable_addresses
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import split_terms_by_element
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.graph.codegen import emit_components
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import get_address
from gibbsmith.native.stores import store
from gibbsmith.planning.marginalisation import marginalise_block
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.updates.exact.enumeration import has_few_outcomes
from gibbsmith.updates.exact.ffbs import ForwardFilterBackwardSample

STATE_COUNT = 6
PRIOR_DRAW_COUNT = 400
MIN_LOG_DENSITY = -600  # SciPy loses precision in less probable states
MAX_ENUMERATED_PATHS = 5000
STRIDED_GRID_SIZE = 16


class CheckCounts(NamedTuple):
    """The numbers of checks made on one model, and of those skipped."""

    conditionals: int
    marginalisations: int
    gradient_elements: int
    formulas: int
    skipped: int


def assert_constant_difference(actual, expected, label, tolerance=1e-7):
    actual = np.where(np.isnan(actual), -np.inf, actual)
    is_feasible = np.isfinite(expected)
    assert (actual[~is_feasible] == -np.inf).all(), f"{label} allows an impossible state"
    differences = actual[is_feasible] - expected[is_feasible]
    if differences.size:
        assert np.ptp(differences) <= tolerance * (1 + abs(expected[is_feasible]).max()), (
            f"{label}: {differences}"
        )


class RatioChecker:
    """Compares the densities derived from a model with the reference evaluator's.

    `feasible_states` are the most probable draws from the prior, and `infeasible_states` are draws
    with zero posterior density. Every check is counted, and every skip is recorded.
    """

    def __init__(self, text, data):
        self.model = gs.Model.from_bugs(f"model {{\n{text}\n}}", data)
        self.graph, self.reference = self.model.graph, ReferenceEvaluator(self.model)
        self.plan = SamplingPlan(self.graph)
        self.prior_states = self.reference.values_to_states(
            self.reference.simulate_prior(np.random.default_rng(0), PRIOR_DRAW_COUNT)[0]
        )
        joint = self.reference.joint_log_density(self.prior_states)
        best_indices = np.argsort(-joint)[:STATE_COUNT]
        self.feasible_states = self.prior_states[
            best_indices[joint[best_indices] > MIN_LOG_DENSITY]
        ]
        self.infeasible_states = self.prior_states[joint == -np.inf][:STATE_COUNT]
        self.skipped_checks = []
        self._counts = Counter()

    def get_counts(self):
        counts = {field: self._counts[field] for field in CheckCounts._fields}
        return CheckCounts(**counts | {"skipped": len(self.skipped_checks)})

    def record_skip(self, label, reason):
        self.skipped_checks.append(f"{label}: {reason}")

    def compare_densities(self, category, actual, expected, label, tolerance=1e-7):
        """Assert a constant difference, and count the check in `category` unless it is vacuous."""
        assert_constant_difference(actual, expected, label, tolerance)
        if np.isfinite(expected).sum() > 1:
            self._counts[category] += 1
        else:
            self.record_skip(label, "fewer than two states have positive density")

    def evaluate_target(self, target, states, emit_extra=None, emit_setup=None):
        """Run `target` as compiled code; return the chain memory and log density at each state."""
        builder, density = KernelBuilder(self.plan.memory), self.plan.memory.allocate_scalar()
        if emit_setup:
            emit_setup(builder)
        emit_components(builder, target.components)
        emit_factor_sum(builder, target.factors, density)
        if emit_extra:
            emit_extra(builder)
        [kernel], free_addresses = (
            compile_kernels([], [builder]),
            np.flatnonzero(self.graph.free_mask),
        )
        memories = [self.plan.memory.create_vector() for _ in states]
        for memory, state in zip(memories, states, strict=True):
            memory[free_addresses] = state[free_addresses]
            kernel(memory, np.random.default_rng(0))
        return memories, np.array([memory[get_address(density)] for memory in memories])

    def _is_within_bounds(self, states):
        bounds, free_addresses = self.graph.bounds, np.flatnonzero(self.graph.free_mask)
        return (
            (bounds.lower[free_addresses] <= states[:, free_addresses])
            & (states[:, free_addresses] <= bounds.upper[free_addresses])
        ).all(1)

    def check_target(self):
        states = np.vstack([self.feasible_states, self.infeasible_states])
        actual = np.where(
            self._is_within_bounds(states),
            self.evaluate_target(self.plan.target, states)[1],
            -np.inf,
        )
        assert_constant_difference(actual, self.reference.joint_log_density(states), "the target")

    def vary_elements(self, addresses):
        """Return copies of the best state with other in-bounds values at `addresses`."""
        states = np.tile(self.feasible_states[0], (len(self.feasible_states) + STATE_COUNT, 1))
        states[:, addresses] = np.vstack([self.feasible_states, self.prior_states[:STATE_COUNT]])[
            :, addresses
        ]
        return states[self._is_within_bounds(states)]

    def check_conditionals(self):
        target = self.plan.target
        for block in self.plan.blocks:
            label = f"the conditional of {block.plate.name}"
            if block.plate.eliminated_addresses.size or any(
                np.isin(block.addresses, x.addresses).any() for x in self.plan.sum_constraints
            ):
                self.record_skip(label, "its elements have a constrained sum")
                continue
            if (
                element_terms := split_terms_by_element(target.extract_subgraph(block.addresses))
            ) is None:
                self.record_skip(label, "its terms cannot be split by element")
                continue
            conditional, states = (
                FullConditional(element_terms, block.interval),
                self.vary_elements(block.addresses),
            )
            memories = self.evaluate_target(target, states)[0]
            actual = np.zeros(len(states))
            for collected_terms in conditional.collected_terms:
                terms = [c * s for s, c in collected_terms.coefficients.items() if s is not ONE]
                collected = sum_terms(
                    [*terms, *collected_terms.uncollected, *collected_terms.conditions]
                )
                value = substitute_nodes(
                    collected, {conditional.variable: collected_terms.element_terms.element_load}
                )
                actual += [
                    evaluate_rows(value, collected_terms.element_terms.factor.row_count, x).sum()
                    for x in memories
                ]
            expected = self.reference.joint_log_density(states)
            self.compare_densities("conditionals", actual, expected, label)

    def check_marginalisations(self):
        """Compare each marginal density with quadrature or with exhaustive summation."""
        plan = self.plan
        for block in plan.blocks:
            if not (marginalisation := marginalise_block(plan.memory, plan.target, block)):
                continue  # the engine has no marginal density for this block
            label = f"the marginal over {block.plate.name}"
            if block.plate.constraint:
                self.record_skip(label, "quadrature does not handle a joint constraint")
                continue
            expected = np.array(
                [self._integrate_block(state, block) for state in self.feasible_states]
            )
            emit_setup = marginalisation.conditional_update.emit_marginal_setup
            _, actual = self.evaluate_target(
                marginalisation.target, self.feasible_states, emit_setup=emit_setup
            )
            self.compare_densities("marginalisations", actual, expected, label, 1e-4)
        for update in plan.updates:
            if isinstance(update, ForwardFilterBackwardSample):
                self._check_chain_marginalisation(update)

    def _check_chain_marginalisation(self, update):
        block = ElementBlock.from_blocks(update.blocks)
        label = f"the marginal over the chains of {block.plate.name}"
        outcome_counts = block.upper - block.lower + 1
        if outcome_counts.prod() > MAX_ENUMERATED_PATHS:
            self.record_skip(label, "there are too many paths to enumerate")
            return
        paths = block.lower + np.indices(outcome_counts.astype(int)).reshape(block.size, -1).T
        expected = [
            logsumexp(self._evaluate_joint_with(x, block.addresses, paths))
            for x in self.feasible_states
        ]
        target = update.marginalise_blocks(self.plan.memory, self.plan.target).target
        _, actual = self.evaluate_target(target, self.feasible_states)
        self.compare_densities("marginalisations", actual, np.array(expected), label)

    def _evaluate_joint_with(self, state, addresses, values):
        states = np.tile(state, (len(values), 1))
        states[:, addresses] = values
        return self.reference.joint_log_density(states)

    def _integrate_block(self, state, block):
        if block.is_integer and has_few_outcomes(block):
            grid, log_widths = np.arange(block.lower.min(), block.upper.max() + 1), 0
        elif block.is_integer:  # an untuned grid has stride 1, and is aligned to 0 or a bound
            grid_size, x = (
                min((block.upper - block.lower).max() + 1, STRIDED_GRID_SIZE),
                state[block.addresses],
            )
            grid_start = x - (x - np.clip(0, block.lower, block.upper)) % grid_size
            grid, log_widths = grid_start[:, None] + np.arange(grid_size), 0
        else:
            u = 2 * np.sinh(np.arange(-4.8, 3.5, 0.015))
            grid = expit(u) if block.upper.max() < 1 else np.exp(u)
            jacobian = grid * (1 - grid) if block.upper.max() < 1 else grid
            log_widths = np.log(jacobian * np.hypot(u, 2))
        values = np.tile(state[block.addresses], (block.size, grid.shape[-1], 1))
        values[np.arange(block.size), :, np.arange(block.size)] = grid
        current_log_density = self.reference.joint_log_density(state[None])[0]
        ratios = (
            self._evaluate_joint_with(state, block.addresses, values.reshape(-1, block.size))
            - current_log_density
        )
        return (
            current_log_density
            + logsumexp(ratios.reshape(block.size, -1) + log_widths, axis=1).sum()
        )

    def check_gradient(self):
        plan, is_nondifferentiable = self.plan, find_nondifferentiable_addresses(self.plan.target)
        differentiable_addresses = [
            x.addresses[~is_nondifferentiable[x.addresses]]
            for x in plan.blocks
            if not (x.is_integer or x.plate.constraint)
        ]
        addresses = np.setdiff1d(
            np.concatenate([np.zeros(0, int), *differentiable_addresses]),
            [x for constraint in plan.sum_constraints for x in constraint.addresses],
        )
        if not addresses.size or not (subgraph := plan.target.extract_subgraph(addresses)).factors:
            return  # nothing is differentiable, so `gradient_elements` stays 0
        gradient = allocate_row_array(plan.memory, addresses.size)

        def emit_gradient(builder):
            adjoints = AdjointBuffer(builder, subgraph)
            adjoints.emit_gradient(builder, builder.memory.allocate_scalar())
            builder.emit_row_loop(
                addresses.size, store(gradient, adjoints.load_adjoint(make_column(addresses)))
            )

        state = self.feasible_states[0]
        [memory], _ = self.evaluate_target(plan.target, [state], emit_gradient)
        step_sizes = 1e-6 * np.clip(abs(state[addresses]), 1e-200, 100)
        forward, backward = (state[addresses] + sign * np.diag(step_sizes) for sign in (1, -1))
        differences = self._evaluate_joint_with(
            state, addresses, forward
        ) - self._evaluate_joint_with(state, addresses, backward)
        actual = memory[get_array_slice(gradient, addresses.size)] * np.diag(forward - backward)
        is_finite = np.isfinite(differences)
        np.testing.assert_allclose(actual[is_finite], differences[is_finite], rtol=1e-3, atol=1e-11)
        self._counts["gradient_elements"] += int(is_finite.sum())
        for address in addresses[~is_finite]:
            self.record_skip(f"the gradient at {address}", "a finite difference leaves the support")
