"""Marginalisation and exact draws of censored values, of which a model observes only bounds."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.differentiation import compute_gradient, find_non_differentiable_loads
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import INFINITY, ZERO, Expr, get_terms, make_column, sum_terms
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.algebra.primitive import (
    drop_interval,
    is_call_to,
    less,
    less_equal,
    log_indicator,
    logical_and,
    maximum,
    minimum,
    select,
)
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity, find_intersecting_loads
from gibbsmith.conditionals.prior_parameters import get_prior_parameters
from gibbsmith.distributions.truncation import draw_truncated, log_interval_probability
from gibbsmith.distributions.univariate import Univariate
from gibbsmith.functions.lazy_array import LazyArray, LazyScalar
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.read_sets import get_static_addresses
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.tail_table import ExtendedEnd, TailTable
from gibbsmith.transforms.interval import BoundType
from gibbsmith.updates.base import Update
from gibbsmith.updates.exact.extended_draws import draw_excess_at_zero, store_valid_draws


class _TruncatedBlock(NamedTuple):
    """Elements with the same bound type, and their prior's parameters. A missing bound is inf."""

    block: ElementBlock
    lower: Expr
    upper: Expr
    parameters: list[Expr]

    def to_arrays(
        self, scope: TemporaryScope
    ) -> tuple[LazyArray | None, LazyArray | None, list[LazyArray]]:
        """Return the bounds, with None for an infinite one, and the parameters, in `scope`."""
        size = self.block.size
        lower, upper = (
            None
            if bound.op == "const" and np.isinf(bound.value)
            else LazyScalar(scope, size, bound)
            for bound in (self.lower, self.upper)
        )
        return lower, upper, [LazyScalar(scope, size, parameter) for parameter in self.parameters]


class CensoredUpdate(Update):
    """An exact draw of elements that the rest of the model constrains only by bounds a < x < b.

    With F the prior distribution function, integrating x out leaves the factor F(b) - F(a). Its
    full conditional is the truncated prior, which is drawn by inversion:

        x = inverse_F(u),    u ~ Uniform(F(a), F(b)).

    A draw from the full conditional leaves the posterior invariant.

    Parameters
    ----------
    block, truncated_blocks
        The elements, and their partition by bound type.
    block_mask
        By address, whether the element is in `block`.

    References
    ----------
    Gelfand, Smith and Lee (1992), "Bayesian analysis of constrained parameter and truncated data
    problems using Gibbs sampling".
    """

    method_name = "exact draw, by inversion"
    is_exact = True

    def __init__(
        self, block: ElementBlock, truncated_blocks: list[_TruncatedBlock], block_mask: BoolArray
    ) -> None:
        self.blocks = [block]
        self._truncated_blocks = truncated_blocks
        self._block_mask = block_mask
        distribution = block.plate.distribution
        unused_scope = TemporaryScope(MemoryAllocator(np.zeros(0)))
        self._log_mass_factors = [
            Factor(
                log_interval_probability(distribution, *truncated.to_arrays(unused_scope)).expr,
                truncated.block.size,
            )
            for truncated in truncated_blocks
        ]

    @classmethod
    def match_block(
        cls,
        graph: Graph,
        target: JointLogDensity,
        tails: TailTable,
        block: ElementBlock,
        stale_mask: BoolArray,
    ) -> CensoredUpdate | None:
        """Return the update if `block` is censored and F(b) - F(a) is known and differentiable.

        `target` is the log density of `graph`. The bounds and parameters must not read an address
        in `stale_mask`, which marks the values that no update keeps current. An element may be
        extended in `tails` only at zero.
        """
        plate, distribution = block.plate, block.plate.distribution
        ends = tails.get_ends(block.addresses)
        if block.is_integer or (ends & ExtendedEnd.UPPER.value).any():
            return None
        if not (isinstance(distribution, Univariate) and distribution.can_truncate):
            return None
        if plate.is_bounded and not plate.is_censored:
            return None
        if target.extract_subgraph(block.addresses).descendants:
            return None
        block_mask = target.make_mask(block.addresses)
        extended_block = block._replace(lower=np.where(ends, -np.inf, block.lower))
        if (bounds := _find_censoring_bounds(graph, extended_block, block_mask)) is None:
            return None
        truncated_blocks = list(_split_by_bound_type(graph, block, *bounds))
        invalid_mask = block_mask | stale_mask
        for _, lower, upper, parameters in truncated_blocks:
            if lower is -INFINITY and upper is INFINITY:
                return None
            if any(find_intersecting_loads(x, invalid_mask) for x in (lower, upper, *parameters)):
                return None
        update = cls(block, truncated_blocks, block_mask)
        is_differentiable = all(
            input_load.interval.is_integer
            for factor in update._log_mass_factors
            for input_load in find_non_differentiable_loads(factor.value)
        )
        return update if is_differentiable else None

    def marginalise_factors(self, factors: list[Factor]) -> list[Factor]:
        """Return a graph's `factors` with the elements integrated out.

        The validity conditions on the parameters of their prior are kept.
        """
        plate, block_mask = self.blocks[0].plate, self._block_mask
        marginal_factors = list(self._log_mass_factors)
        for factor in factors:
            loads_by_term = {
                term: find_intersecting_loads(term, block_mask) for term in get_terms(factor.value)
            }
            independent_terms = [term for term, loads in loads_by_term.items() if not loads]
            if factor.plate is plate:
                other_nodes = np.flatnonzero(~block_mask[plate.addresses])
                marginal_factors.append(factor.select_nodes(other_nodes))
                independent_terms = [x for x in independent_terms if is_call_to(x, log_indicator)]
            else:
                for term, loads in loads_by_term.items():
                    for read_set in loads.values():
                        reads_block = read_set.find_intersecting_rows(block_mask, factor.row_count)
                        marginal_factors.append(
                            Factor(term, factor.row_count).select_rows(np.flatnonzero(~reads_block))
                        )
            marginal_factors.append(factor._replace(value=sum_terms(independent_terms)))
        return [factor for factor in marginal_factors if factor.row_count]

    def emit_code(self, builder: KernelBuilder) -> None:
        scope = TemporaryScope(builder.memory)
        for truncated in self._truncated_blocks:
            block = truncated.block
            draw_addresses = scope.reserve_nodes(block.size)
            draw = draw_truncated(block.plate.distribution, *truncated.to_arrays(scope))
            scope.define_nodes(draw_addresses, draw.expr)
            emit_components(builder, scope.find_required_components(draw_addresses))
            # Only rounding or underflow can put a draw outside its bounds.
            value = drop_interval(scope.load_nodes(draw_addresses))
            value = select(less(MAX_FINITE, value), MAX_FINITE, value)
            is_valid = logical_and(less(truncated.lower, value), less(value, truncated.upper))
            draws = {block.value: value}
            if excess := builder.memory.tails.load_excess(block.value):
                draws = {
                    block.value: maximum(value, MIN_POSITIVE),
                    excess: draw_excess_at_zero(_compute_tail_index(truncated)),
                }
            builder.emit_row_loop(block.size, *store_valid_draws(draws, is_valid))


def _compute_tail_index(truncated: _TruncatedBlock) -> Expr:
    """Return the k for which the prior density of `truncated` is proportional to x^(k - 1) at 0."""
    distribution, x = truncated.block.plate.distribution, truncated.block.value
    assert isinstance(distribution, Univariate)
    log_density = distribution.log_density_formula(x, *truncated.parameters)
    return compute_gradient(log_density, [log(x)]).get(log(x), ZERO) + 1


def _find_censoring_bounds(
    graph: Graph, block: ElementBlock, block_mask: BoolArray
) -> tuple[Expr, Expr] | None:
    """Return each element's bounds, or None if a term other than a bound or prior reads it."""
    lower_bounds = [make_column(np.where(block.lower > -MAX_FINITE, block.lower, -np.inf))]
    upper_bounds = [make_column(np.where(block.upper < MAX_FINITE, block.upper, np.inf))]
    for factor in graph.factors:
        for term in get_terms(factor.value):
            loads = list(find_intersecting_loads(term, block_mask))
            if not loads or (factor.plate is block.plate and not is_call_to(term, log_indicator)):
                continue
            if not is_call_to(term, log_indicator):
                return None
            if not (is_call_to(term.args[0], less) or is_call_to(term.args[0], less_equal)):
                return None
            left, right = term.args[0].args
            addresses = get_static_addresses(loads[0], factor.row_count)
            if len(loads) > 1 or loads[0] not in (left, right) or addresses is None:
                return None
            rows = np.flatnonzero(block_mask[addresses])
            element_rows = np.full(block.size, -1)
            element_rows[np.searchsorted(block.addresses, addresses[rows])] = rows
            if (element_rows >= 0).sum() < rows.size:  # several rows bound one element
                return None
            has_bound = make_column(1.0 * (element_rows >= 0))
            if loads[0] is left:
                upper_bounds.append(select(has_bound, select_rows(right, element_rows), INFINITY))
            else:
                lower_bounds.append(select(has_bound, select_rows(left, element_rows), -INFINITY))
    return reduce(maximum, lower_bounds), reduce(minimum, upper_bounds)


def _split_by_bound_type(
    graph: Graph, block: ElementBlock, lower: Expr, upper: Expr
) -> Iterator[_TruncatedBlock]:
    # With every unknown set to NaN, a bound evaluates to infinity only if it is always infinite.
    state = np.where(graph.known_mask, np.append(graph.state, 0), np.nan)
    has_lower, has_upper = (~np.isinf(evaluate_rows(x, block.size, state)) for x in (lower, upper))
    bound_types = has_lower * BoundType.LOWER.value + has_upper * BoundType.UPPER.value
    for bound_type in np.unique(bound_types):
        rows = np.flatnonzero(bound_types == bound_type)
        subblock = block.select_elements(rows)
        row_lower, row_upper = (fold_constants(select_rows(x, rows)) for x in (lower, upper))
        yield _TruncatedBlock(
            subblock,
            -INFINITY if row_lower.interval.upper == -np.inf else row_lower,
            INFINITY if row_upper.interval.lower == np.inf else row_upper,
            get_prior_parameters(graph, subblock),
        )
