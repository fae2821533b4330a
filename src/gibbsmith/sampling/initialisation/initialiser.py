"""Generate starting values: near the prior centres, dispersed, and with a finite log density."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import absolute
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ONE, ZERO, Expr, load, make_column
from gibbsmith.algebra.primitive import clip, equal, less, maximum, minimum, select
from gibbsmith.algebra.rewrite import make_row_selector, select_rows
from gibbsmith.codegen.loops import emit_factor_sum
from gibbsmith.errors import DataError
from gibbsmith.functions.lazy_array import LazyArray
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.dependencies import sort_topologically
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.plates import find_node_rows
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.graph.validation import hints
from gibbsmith.native.expression_emitter import Subroutine
from gibbsmith.native.jit import Kernel, compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator, get_address
from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.sampling.initialisation.user_values import resolve_user_values

if TYPE_CHECKING:
    from gibbsmith.sampling.initialisation.feasibility_search import FeasibilitySearch


class InitStrategy(NamedTuple):
    """The parameters of one attempt to generate a starting state."""

    jitter: float  # as a fraction of the maximum jitter
    start_binary_at_one: bool = True  # set Bernoulli nodes to 1 wherever that is possible
    centre_at_zero: bool = False  # use values near 0 instead of the prior centres
    sort_ascending: bool = False  # make each array increase, as cut points must
    min_count: float = 0  # if not 0, raise counts to this value or to their upper bound
    prior_radius: float = 0  # if not 0, the half-width of the jitter's range, in prior spreads


# The strategies are empirical.
_DEFAULT_STRATEGIES = (
    InitStrategy(1, start_binary_at_one=False),
    InitStrategy(1),
    InitStrategy(0.1),
    InitStrategy(0.003),
    InitStrategy(1, centre_at_zero=True),
    InitStrategy(0.03, centre_at_zero=True),
)
_FALLBACK_STRATEGIES = (
    InitStrategy(0.1, sort_ascending=True),
    InitStrategy(1, centre_at_zero=True, sort_ascending=True),
    *(InitStrategy(0.1, min_count=4**power) for power in range(1, 13)),
)
_FEASIBILITY_SEARCH_STRATEGIES = (
    InitStrategy(0.1),
    InitStrategy(1, centre_at_zero=True, sort_ascending=True),
)


class Initialiser:
    """Generates starting states for the model of `plan`.

    The caller compiles `builders` and assigns the result to `kernels` before `generate_state`.
    """

    def __init__(self, plan: SamplingPlan) -> None:
        self._plan, self._graph = plan, plan.graph
        graph, self._memory = plan.graph, MemoryAllocator(plan.constant_state)
        memory = self._memory
        self._user_values_address = memory.allocate_array(graph.state_size)
        self._strategy_cells = [memory.allocate_scalar() for _ in InitStrategy._fields]
        self._log_density_cell = memory.allocate_scalar()
        scope = TemporaryScope(memory)
        for plate, nodes in graph.active_nodes.items():
            if not plate.is_observed:
                scope.define_nodes(*self._build_initial_values(scope, plate, nodes))
        self.builders = generate_builder, density_builder = [
            KernelBuilder(memory, vectorised=False) for _ in range(2)
        ]
        emit_components(
            generate_builder,
            scope.find_required_components(
                np.flatnonzero(graph.free_mask), graph.deterministic_plates
            ),
        )
        emit_components(density_builder, plan.target.components)
        emit_factor_sum(density_builder, plan.target.factors, self._log_density_cell)
        self._free_addresses = np.flatnonzero(graph.free_mask)
        self._strategy_addresses = list(map(get_address, self._strategy_cells))
        self._log_density_address = get_address(self._log_density_cell)
        self.kernels: list[Kernel] = []
        self._reported_names: set[str] = set()

    def _build_initial_values(
        self, scope: TemporaryScope, plate: StochasticPlate, nodes: IntArray
    ) -> tuple[IntArray, Expr]:
        """Return the free addresses of `nodes`, and an expression for their starting values."""
        distribution, bounds = plate.distribution, self._graph.bounds
        jitter, start_binary_at_one, centre_at_zero, sort_ascending, min_count, prior_radius = (
            self._strategy_cells
        )
        arguments = [argument.select_rows(nodes, scope) for argument in plate.arguments]
        rows = find_node_rows(plate.element_nodes, plate.node_count, nodes)[1]
        addresses = plate.addresses[rows]
        select_element_rows = make_row_selector(rows)

        def select_elements(array: LazyArray | float) -> Expr:
            return (
                plate.select_elements(nodes, array)[1]
                if isinstance(array, LazyArray)
                else make_column(1.0 * array)
            )

        static_lower = make_column(bounds.lower[addresses])
        static_upper = make_column(bounds.upper[addresses])
        lower_bounds, upper_bounds = plate.get_bounds(parents_only=True)
        lower = reduce(maximum, map(select_element_rows, lower_bounds), static_lower)
        upper = reduce(minimum, map(select_element_rows, upper_bounds), static_upper)
        quantiles = (np.arange(addresses.size) + 0.5) / addresses.size
        offset = select(sort_ascending, make_column(quantiles), random.draw_uniform()) - 0.5
        if distribution.is_discrete:
            value = select_elements(distribution.draw_value(*arguments))
            if distribution.name == "dbern":
                value = select(start_binary_at_one, less(0, arguments[0].expr), value)
            value = select(
                centre_at_zero * less(thresholds.MAX_CENTRED_COUNT, value),
                thresholds.MAX_CENTRED_COUNT,
                value,
            )
            if distribution.name in ("dbin", "dpois", "dnegbin", "dbetabin"):
                value = select(
                    min_count * less(0, arguments[0].expr), maximum(value, min_count), value
                )
        elif not arguments:
            value = _JITTER_SUBROUTINE(
                ZERO, ONE, lower, upper, jitter * offset, centre_at_zero, prior_radius
            )
        elif plate.constraint:
            value = select_elements(distribution.get_centre_and_spread(*arguments)[0])
        else:
            centre, spread = map(select_elements, distribution.get_centre_and_spread(*arguments))
            value = _JITTER_SUBROUTINE(
                centre, spread, lower, upper, jitter * offset, centre_at_zero, prior_radius
            )
        if distribution.is_discrete:
            value = clip(value, lower, upper)
        value = clip(value, static_lower, static_upper)
        user_values = load(make_column(self._user_values_address + addresses))
        is_free = np.flatnonzero(self._graph.free_mask[addresses])
        value = select(equal(user_values, user_values), user_values, value)
        return addresses[is_free], value if is_free.size == addresses.size else select_rows(
            value, is_free
        )

    def create_state(self) -> FloatArray:
        """Return memory for the kernels, whose first `state_size` values are a model state."""
        return self._memory.create_vector()

    def evaluate_log_density(self, state: FloatArray) -> float:
        """Update the deterministic nodes of `state`; return its log density, or -inf if invalid."""
        self.kernels[1](state)
        log_density = float(state[self._log_density_address])
        return log_density if math.isfinite(log_density) else -math.inf

    def apply_strategy(
        self,
        state: FloatArray,
        strategy: InitStrategy,
        fixed_values: FloatArray,
        generator: np.random.Generator,
    ) -> float:
        """Generate the free elements of `state` in place, and return its log density.

        Elements take their values from `fixed_values`, shape (state_size,), unless those are NaN.
        """
        state[self._user_values_address + self._free_addresses] = fixed_values[self._free_addresses]
        state[self._strategy_addresses] = strategy
        self.kernels[0](state, generator)
        self._enforce_constraints(state, fixed_values)
        return self.evaluate_log_density(state)

    def generate_state(
        self, generator: np.random.Generator, inits: Mapping[str, Any] | None
    ) -> FloatArray:
        """Return a state with a finite log density; shape (state_size,).

        It keeps the values in `inits`, draws the rest with `generator`, and includes the
        deterministic nodes that the updates read. Raise `DataError` if no such state is found.
        """
        graph, free_addresses = self._graph, self._free_addresses
        user_values = resolve_user_values(graph, inits or {}, self._reported_names)
        state = self.create_state()

        def try_strategy(strategy: InitStrategy) -> float:
            return self.apply_strategy(state, strategy, user_values, generator)

        # A jitter that suits one covariate's scale can be extreme for another: compare densities.
        candidates = [
            (try_strategy(strategy), state[free_addresses]) for strategy in _DEFAULT_STRATEGIES
        ]
        if (best_log_density := max(log_density for log_density, _ in candidates)) > -np.inf:
            magnitude = (
                abs(best_log_density) + free_addresses.size + thresholds.DENSITY_TOLERANCE_OFFSET
            )
            threshold = best_log_density - thresholds.DENSITY_TOLERANCE_FACTOR * magnitude
            state[free_addresses] = next(
                values for log_density, values in candidates if log_density >= threshold
            )
            self.evaluate_log_density(state)
            return state[: graph.state_size]
        for strategy in _FALLBACK_STRATEGIES:
            if try_strategy(strategy) > -np.inf:
                return state[: graph.state_size]
        from gibbsmith.sampling.initialisation.arc_consistency import enforce_arc_consistency

        infeasible_states = []
        for strategy in _FEASIBILITY_SEARCH_STRATEGIES:
            try_strategy(strategy)
            enforce_arc_consistency(graph, self._plan.target, state, user_values, generator)
            self._enforce_constraints(state, user_values)
            if self.evaluate_log_density(state) > -np.inf:
                return state[: graph.state_size]
            infeasible_states.append(
                self._feasibility_search.minimise_violations(
                    state[: graph.state_size], user_values, generator
                )
            )
            state[: graph.state_size] = infeasible_states[-1]
            if self.evaluate_log_density(state) > -np.inf:
                return state[: graph.state_size]
        raise _make_initialisation_error(graph, infeasible_states[0], bool(inits))

    @cached_property
    def _feasibility_search(self) -> FeasibilitySearch:
        from gibbsmith.sampling.initialisation.feasibility_search import FeasibilitySearch

        return FeasibilitySearch(self._plan)

    def _enforce_constraints(self, state: FloatArray, user_values: FloatArray) -> None:
        """Adjust `state` in place to satisfy the simplex, zero-sum and fixed-sum constraints."""
        graph = self._graph
        for block in self._plan.blocks:
            plate = block.plate
            if plate.constraint in ("simplex", "zero_sum"):
                is_free = np.isin(plate.addresses, block.addresses)
                addresses = plate.addresses[is_free]
                node_indices = plate.element_nodes[is_free]
                sums = np.bincount(node_indices, state[addresses])[node_indices]
                if plate.constraint == "simplex":
                    state[addresses] /= sums
                else:
                    state[addresses] -= sums / np.bincount(node_indices)[node_indices]
        for addresses, sum_indices, totals in self._plan.sum_constraints:
            lower = graph.bounds.lower[addresses]
            upper = graph.bounds.upper[addresses]
            for _ in range(thresholds.MAX_REDISTRIBUTION_ITERATIONS):
                # Divide each sum's residual among the elements that are not at a bound.
                residuals = (totals - np.bincount(sum_indices, state[addresses]))[sum_indices]
                is_adjustable = np.where(
                    residuals > 0, state[addresses] < upper, state[addresses] > lower
                )
                is_adjustable &= np.isnan(user_values[addresses]) & (
                    np.abs(residuals) > thresholds.SUM_TOLERANCE
                )
                if not is_adjustable.any():
                    break
                adjustable_counts = np.maximum(np.bincount(sum_indices, is_adjustable), 1)[
                    sum_indices
                ]
                if graph.bounds.is_integer[addresses[0]]:
                    preceding_counts = np.cumsum(is_adjustable) - is_adjustable
                    ranks = (
                        preceding_counts
                        - preceding_counts[np.searchsorted(sum_indices, sum_indices)]
                    )
                    adjusted = np.clip(
                        state[addresses] + (residuals + ranks) // adjustable_counts, lower, upper
                    )
                else:
                    inner_lower, inner_upper = (
                        0.9 * bound + 0.1 * state[addresses] for bound in (lower, upper)
                    )
                    adjusted = np.clip(
                        state[addresses] + residuals / adjustable_counts, inner_lower, inner_upper
                    )
                state[addresses[is_adjustable]] = adjusted[is_adjustable]


def _build_jittered_value(
    centre: Expr,
    spread: Expr,
    lower: Expr,
    upper: Expr,
    offset: Expr,
    centre_at_zero: Expr,
    prior_radius: Expr,
) -> Expr:
    """Return a value near `centre` and strictly inside the bounds, for |`offset`| <= 0.5."""
    centre = clip(select(centre_at_zero, 0, centre), lower, upper)
    radius = clip(select(centre_at_zero, 1, spread), 0, maximum(1, absolute(centre) / 2))
    radius = select(less(0, prior_radius), prior_radius * spread, radius)
    range_start = maximum(lower, centre - radius)
    range_end = minimum(upper, centre + radius)
    return (range_start + range_end) / 2 + thresholds.JITTER_RANGE_FRACTION * (
        range_end - range_start
    ) * offset


_JITTER_SUBROUTINE = Subroutine("jittered", _build_jittered_value)


def _make_initialisation_error(graph: Graph, values: FloatArray, has_inits: bool) -> DataError:
    """Return an error that names the first node whose density is zero or undefined."""
    builder = KernelBuilder(
        MemoryAllocator(np.where(graph.free_mask[:-1], values, graph.state)), vectorised=False
    )
    emit_components(builder, sort_topologically(graph.deterministic_plates))
    [kernel] = compile_kernels([], [builder])
    state = builder.memory.create_vector()
    kernel(state)
    plates = (plate for component in graph.components for plate in component.plates)
    for plate in plates:
        if not isinstance(plate, StochasticPlate):
            continue
        for factor in build_factors(plate):
            factor = factor.select_nodes(graph.active_nodes.get(plate, np.zeros(0, int)))
            if not factor.row_count:
                continue
            is_finite = np.isfinite(evaluate_rows(factor.value, factor.row_count, state))
            if not is_finite.all():
                assert factor.row_nodes is not None
                node = plate.describe_node(int(factor.row_nodes[is_finite.argmin()]), state)
                hint = "Check the data against the model, or give starting values."
                if has_inits:
                    hint = "Your starting values may conflict with the data: try without them."
                elif plate.is_observed:
                    hint = hints.get_value_hint(plate.distribution.name)
                return DataError(
                    f"no valid starting values were found: {node} has no finite density",
                    plate.statement.location,
                    hint,
                )
    return DataError(
        "no valid starting values were found: the joint density is not finite",
        hint="Check that each precision or covariance matrix is symmetric, "
        "and that every deterministic node can be computed.",
    )
