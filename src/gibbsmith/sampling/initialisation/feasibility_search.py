"""A stochastic local search for a state at which every term of the log density is finite."""

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import absolute, exp, log
from gibbsmith.algebra.expression import (
    INFINITY,
    ZERO,
    Expr,
    get_terms,
    load,
    make_column,
    sum_terms,
)
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.primitive import (
    clip,
    drop_interval,
    equal,
    floor,
    is_call_to,
    less,
    less_equal,
    log_indicator,
    logical_and,
    select,
)
from gibbsmith.codegen.colouring import ChromaticLogDensity
from gibbsmith.codegen.loops import allocate_row_array, emit_factor_sum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.codegen import emit_components
from gibbsmith.native.jit import compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator, get_address
from gibbsmith.native.stores import store
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.transforms.interval import IntervalTransform
from gibbsmith.updates.mcmc.fixed_sum_metropolis import FixedSumMetropolis

# All thresholds in this module are empirical.
_MAX_STALLED_SWEEPS = 400  # consecutive sweeps without improvement
_MIN_IMPROVEMENT = 1e-3  # in the total violation
_MAX_SEARCH_COST = 2e10  # estimated instructions per phase
_SWEEP_LIMIT_RANGE = (100, 20_000)  # sweeps per phase
_WEIGHT_INCREMENT = 0.1  # added to a violated term's weight in each sweep
_WEIGHT_DECAY = 0.99  # the fraction of a weight's excess over 1 that remains after a sweep
_DISCRETE_TEMPERATURE = 0.25  # the mean increase in violation that a discrete move may cause
_FIXED_SUM_INVERSE_TEMPERATURE = 4  # the log density lost per unit of violation
_MAX_VIOLATION_DISTANCE = 1e100  # keeps the violation measure finite
_MAX_LOG_STEP_SCALE = 3  # the log of the step scale is uniform within this distance of 0
_MAX_UNIFORM_PROPOSAL_RANGE = 20  # integers with a smaller range are proposed uniformly
_INTEGER_STEP_SCALE = 3
_BOUNDED_STEP_SCALE = 0.3  # on the unconstrained scale, for elements with a lower bound
_UNBOUNDED_THRESHOLD = -1e300  # a lower bound at or below this is treated as absent


def _measure_violation(term: Expr) -> Expr:
    """Return 0 if `term` is finite, else 1 + log(1 + distance from satisfying its comparison)."""
    if is_call_to(term, select) and term.args[0].is_constant:
        return select(term.args[0], *map(_sum_violations, term.args[1:]))
    magnitude: Expr | float = 1
    if is_call_to(term, log_indicator) and any(
        is_call_to(term.args[0], comparison) for comparison in (less, less_equal, equal)
    ):
        distance = clip(
            absolute(drop_interval(term.args[0].args[0]) - term.args[0].args[1]),
            0,
            _MAX_VIOLATION_DISTANCE,
        )
        magnitude = 1 + log(1 + distance)
    return select(less(absolute(drop_interval(term)), INFINITY), 0, magnitude)


def _sum_violations(value: Expr) -> Expr:
    return sum_terms(map(_measure_violation, get_terms(value)))


class FeasibilitySearch:
    """Minimises the weighted sum of constraint violations by random local moves.

    Elements involved in a violation propose random values, and accept those that are no worse. The
    weight of a violation grows while it persists, which moves it along a chain of states until it
    can be resolved: Morris (1993), "The breakout method for escaping from local minima". The first
    phase moves only discrete elements, so that continuous ones change only if necessary.
    """

    def __init__(self, plan: SamplingPlan) -> None:
        graph, self._memory = plan.graph, MemoryAllocator(plan.graph.state)
        factors = [
            factor._replace(value=violation)
            for factor in plan.target.factors
            if (violation := _sum_violations(factor.value)) is not ZERO
        ]
        memory = self._memory
        weights = [
            load(
                make_column(
                    memory.allocate_array(factor.row_count, 1.0) + np.arange(factor.row_count)
                )
            )
            for factor in factors
        ]
        weighted_factors = [
            factor._replace(value=weight * factor.value)
            for factor, weight in zip(factors, weights, strict=True)
        ]
        log_density = JointLogDensity(weighted_factors, plan.target.plates, graph.state_size)
        self._user_values_address = memory.allocate_array(graph.state_size)
        self._violation_cell = memory.allocate_scalar()
        constrained_addresses = np.concatenate(
            [
                np.zeros(0, int),
                *(sum_constraint.addresses for sum_constraint in plan.sum_constraints),
            ]
        )
        builders = discrete_step, continuous_step, measure_step = [
            KernelBuilder(memory, vectorised=False) for _ in range(3)
        ]
        for block in plan.blocks:
            if (
                not block.plate.constraint
                and (
                    block := block.select_elements(~np.isin(block.addresses, constrained_addresses))
                ).size
            ):
                self._emit_search_step(
                    discrete_step if block.is_integer else continuous_step, log_density, block
                )
        # Metropolis moves that preserve the sums, on a density that penalises violations.
        penalty_density = JointLogDensity(
            [
                factor._replace(value=-_FIXED_SUM_INVERSE_TEMPERATURE * factor.value)
                for factor in factors
            ],
            log_density.plates,
            graph.state_size,
        )
        for sum_constraint in plan.sum_constraints:
            FixedSumMetropolis(
                discrete_step.memory, penalty_density, [], sum_constraint, graph.bounds
            ).emit_code(discrete_step)
        emit_components(measure_step, log_density.components)
        emit_factor_sum(measure_step, factors, self._violation_cell)
        for factor, weight in zip(factors, weights, strict=True):
            measure_step.emit_row_loop(
                factor.row_count,
                store(
                    weight,
                    1 + _WEIGHT_DECAY * (weight - 1) + _WEIGHT_INCREMENT * less(0, factor.value),
                ),
            )
        self._kernels = compile_kernels([], builders)
        self._max_sweeps = int(
            np.clip(
                _MAX_SEARCH_COST / (sum(builder.cost for builder in builders) + 1),
                *_SWEEP_LIMIT_RANGE,
            )
        )

    def _emit_search_step(
        self, builder: KernelBuilder, log_density: JointLogDensity, block: ElementBlock
    ) -> None:
        chromatic_density = ChromaticLogDensity(
            log_density.extract_subgraph(block.addresses), block.addresses
        )
        block = block.select_elements(chromatic_density.unit_order)
        value = block.value
        lower = make_column(block.lower)
        upper = make_column(block.upper)
        user_values = load(make_column(self._user_values_address + block.addresses))
        previous_violation, previous_value = (
            allocate_row_array(builder.memory, block.size, EXTENDED_REAL) for _ in range(2)
        )
        step = random.draw_normal() * exp(
            2 * _MAX_LOG_STEP_SCALE * random.draw_uniform() - _MAX_LOG_STEP_SCALE
        )
        if block.is_integer:
            uniform_value = lower + floor(random.draw_uniform() * (upper - lower + 1))
            proposal = select(
                less(upper - lower, _MAX_UNIFORM_PROPOSAL_RANGE),
                uniform_value,
                clip(value + floor(_INTEGER_STEP_SCALE * step + 0.5), lower, upper),
            )
        else:
            transform = IntervalTransform.from_bounds(block.lower, block.upper)
            proposal = transform.to_constrained(
                transform.to_unconstrained(value)
                + step
                * select(
                    make_column(1.0 * (block.lower <= _UNBOUNDED_THRESHOLD)),
                    1 + absolute(value) / 10,
                    _BOUNDED_STEP_SCALE,
                )
            )
        with chromatic_density.iterate_colour_classes(builder) as rows:
            violation = chromatic_density.emit_log_density(builder)
            should_move = logical_and(less(0, violation), 1 - equal(user_values, user_values))
            builder.emit_row_loop(
                rows,
                store(previous_violation, violation),
                store(previous_value, value),
                store(value, select(should_move, proposal, value)),
            )
            tolerance = _DISCRETE_TEMPERATURE * random.draw_exponential() if block.is_integer else 0
            is_accepted = less_equal(
                chromatic_density.emit_log_density(builder), previous_violation + tolerance
            )
            builder.emit_row_loop(rows, store(value, select(is_accepted, value, previous_value)))
            chromatic_density.emit_descendant_update(builder)

    def minimise_violations(
        self, values: FloatArray, user_values: FloatArray, generator: np.random.Generator
    ) -> FloatArray:
        """Search from `values`, and return the visited state with the least total violation.

        Elements where `user_values` is not NaN are fixed. Both arrays have shape (state_size,).
        """
        state = self._memory.create_vector()
        (discrete_step, continuous_step, measure_step) = self._kernels
        state[: values.size] = values
        state[self._user_values_address : self._user_values_address + values.size] = user_values
        best_values, min_violation = values.copy(), np.inf
        for kernels in ([discrete_step], [discrete_step, continuous_step]):
            stalled_sweeps = 0
            for _ in range(self._max_sweeps):
                measure_step(state)
                stalled_sweeps += 1
                if (
                    violation := state[get_address(self._violation_cell)]
                ) < min_violation - _MIN_IMPROVEMENT:
                    best_values = state[: values.size].copy()
                    min_violation = violation
                    stalled_sweeps = 0
                if min_violation == 0 or stalled_sweeps > _MAX_STALLED_SWEEPS:
                    break
                for kernel in kernels:
                    kernel(state, generator)
        return best_values
