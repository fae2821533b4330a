"""Stochastic statements as plates: their nodes, log densities, draws and validity conditions."""

from collections.abc import Callable, Iterator

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import absolute
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import INFINITY, NAN, Expr, make_constant, sum_terms
from gibbsmith.algebra.primitive import drop_interval, less, less_equal, log_indicator, select
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import expand_rows
from gibbsmith.distributions.base import (
    ValidityCondition,
    build_support_conditions,
)
from gibbsmith.distributions.truncation import draw_truncated, log_truncation_factor
from gibbsmith.functions.lazy_array import (
    LazyArray,
    NodeScope,
    describe_shape,
    find_shape_mismatch,
    map_elements,
)
from gibbsmith.functions.reductions import reduce_elements
from gibbsmith.functions.vectors import flatten_array
from gibbsmith.graph.lowering.subscripts import Subarray
from gibbsmith.graph.lowering.terms import LoopDomain, TermLowerer, resolve_distribution
from gibbsmith.graph.node_errors import NodeErrorReporter
from gibbsmith.graph.plates import Plate, find_node_rows
from gibbsmith.graph.validation import hints
from gibbsmith.syntax.ast import Call, Statement, Term
from gibbsmith.syntax.printer import format_term


class StochasticPlate(Plate):
    """The observed nodes of a stochastic statement, or its latent nodes.

    Construction checks the shapes, and every validity condition that the data determine.

    Parameters
    ----------
    lowering
        Lowers the terms of `statement`.
    statement
        A stochastic statement.
    loop_domain
        The loop iterations to include, one for each node.
    """

    def __init__(
        self, lowering: TermLowerer, statement: Statement, loop_domain: LoopDomain
    ) -> None:
        self._lowering = lowering
        self._address_space = space = lowering.address_space
        self.statement, self.loop_domain, self.node_count = (
            statement,
            loop_domain,
            loop_domain.row_count,
        )
        space.location = statement.location
        self.distribution = distribution = resolve_distribution(space, statement)
        self.constraint = distribution.constraint
        # The elements that have been made deterministic.
        self.eliminated_addresses: IntArray = np.zeros(0, np.int32)
        assert isinstance(statement.value, Call)
        self.arguments = [lowering.lower_term(x, loop_domain) for x in statement.value.arguments]
        lowering.check_nonempty(self.arguments, statement.value.arguments, loop_domain)
        distribution.check_arguments(self.arguments)
        self.target_array = target = lowering.lower_subarray(statement.target, loop_domain)
        self._element_nodes, self._element_positions = expand_rows(target.size)
        self.addresses = target.get_addresses(self._element_nodes, self._element_positions)
        self.is_observed = bool(space.known_mask[self.addresses].all())
        self._check_shape()
        is_partly_observed = space.known_mask[self.addresses].any() and not self.is_observed
        if is_partly_observed and self.constraint not in (None, "total"):
            space.raise_error(
                f"a node of {distribution.name} must be wholly observed or wholly missing"
            )

        kind, *bound_terms = statement.bounds or ("T", None, None)
        self.lower, self.upper = (
            None if x is None else self._lower_bound_term(x, kind) for x in bound_terms
        )
        self.is_bounded = bool(self.lower or self.upper)
        self.is_censored = self.is_bounded and self._is_censoring(kind)
        # The bounds of C(,) may depend on the node in turn, so they are not its parents.
        self.has_non_parent_bounds = kind == "C"
        parents = [
            *self.arguments,
            *(() if self.has_non_parent_bounds else (self.lower, self.upper)),
        ]
        self._parents = [read for x in parents if x for read in _build_dependency_expressions(x)]
        self.bound_dependencies = [
            read for x in (self.lower, self.upper) if x for read in _build_dependency_expressions(x)
        ]
        self.error_reporter = NodeErrorReporter(
            lowering,
            statement,
            loop_domain,
            distribution,
            target,
            self.arguments,
            (self.lower, self.upper),
        )
        self._runtime_conditions = self._check_conditions(
            distribution.build_parameter_conditions(*self.arguments), hints.get_parameter_hint
        )
        self.log_density_terms = self._build_log_density_terms()

    def _lower_bound_term(self, term: Term, kind: str) -> LazyArray:
        bound = self._lowering.lower_term(term, self.loop_domain)
        self._lowering.check_nonempty([bound], [term], self.loop_domain)
        if (bound.size == 1).all():
            return bound.make_scalar(bound.expr)
        if (bound.size != self.target_array.size).any():
            self._address_space.raise_error(
                f"each bound of {kind}(,) needs one number for each element"
            )
        return flatten_array(bound)

    def _is_censoring(self, kind: str) -> bool:
        """Return whether bounds of this `kind` are censoring (evidence), not truncation."""
        distribution = self.distribution
        if kind == "T" and distribution.can_truncate:
            return False
        if distribution.constraint or distribution.is_observable_function:
            self._address_space.raise_error(
                f"{distribution.name} cannot be truncated or censored with {kind}(,)"
            )
        is_constant = all(x.expand_elements()[1].is_constant for x in self.arguments)
        if kind == "I" and distribution.can_truncate:
            return not is_constant  # with constant parameters, JAGS reads it as T(,)
        if kind == "T" and distribution.can_draw:
            self._address_space.raise_error(
                f"{distribution.name} cannot be truncated with T(,)",
                "If the value was seen to lie within the bounds, censor it with C(,).",
            )
        return True

    @property
    def element_nodes(self) -> IntArray:
        return self._element_nodes

    @property
    def name(self) -> str:
        return self.statement.target.name

    def iterate_inputs(self) -> Iterator[tuple[Expr, IntArray | None]]:
        return ((parent, None) for parent in dict.fromkeys(self._parents))

    def get_bounds(self, parents_only: bool = False) -> tuple[list[Expr], list[Expr]]:
        """Return the lists of lower and of upper bounds, as expressions with one row per element.

        With `parents_only`, omit the bounds of C(,), which may depend on the node.
        """
        support_bounds = self.distribution.get_support_bounds(*self.arguments)
        clause_bounds = (
            (None, None)
            if parents_only and self.has_non_parent_bounds
            else (self.lower, self.upper)
        )
        lower, upper = (
            [self.broadcast_to_elements(x) for x in pair if x is not None]
            for pair in zip(support_bounds, clause_bounds, strict=True)
        )
        return lower, upper

    def broadcast_to_elements(self, array: LazyArray | float) -> Expr:
        """Return `array`, which has one row per node, as an expression with one row per element."""
        if not isinstance(array, LazyArray):
            return make_constant(array)
        return self.select_elements(np.arange(self.node_count), array)[1]

    def eliminate_last_cell(self) -> None:
        """Define each multinomial's last latent cell as the remainder, so the total can change."""
        cells, size = self.target_array, self.target_array.size
        if size.min() < 2:
            self._address_space.raise_error(
                "with a random number of trials, there must be two or more cells"
            )
        latent_elements = np.flatnonzero(~self._address_space.known_mask[self.addresses])
        node_ends: IntArray = np.searchsorted(
            self._element_nodes[latent_elements], np.arange(self.node_count), "right"
        )
        last_elements = latent_elements[node_ends - 1]
        last_positions = self._element_positions[last_elements]
        other_cells = cells.make_view(
            (size - 1,), lambda rows, position: position + (position >= last_positions[rows])
        )
        other_cells.row_keys.append(last_positions)
        self.eliminated_addresses = self.addresses[last_elements]
        self._address_space.define_nodes(
            self.eliminated_addresses,
            self.arguments[1].expr - reduce_elements("sum", other_cells).expr,
        )
        self.addresses, self._element_nodes, self._element_positions = (
            np.delete(x, last_elements)
            for x in (self.addresses, self._element_nodes, self._element_positions)
        )
        self.constraint = None

    def make_deterministic(self, addresses: IntArray) -> None:
        """Release `addresses`, shape (n,), so that a deterministic plate can define them.

        Known placeholder nodes replace them, which keeps their densities in the joint density.
        """
        placeholders = self._address_space.reserve_nodes(addresses.size)
        self._address_space.values[placeholders], self._address_space.known_mask[placeholders] = (
            0,
            True,
        )
        self.addresses[np.isin(self.addresses, addresses)] = placeholders
        self.eliminated_addresses = np.append(self.eliminated_addresses, addresses)

    def draw_nodes(self, nodes: IntArray, scope: NodeScope) -> tuple[IntArray, Expr]:
        """Build a draw of some nodes given their parents, which is NaN if those are invalid.

        Parameters
        ----------
        nodes
            Node indices, shape (n,).
        scope
            Receives the intermediate nodes of the draw.

        Returns
        -------
        addresses, value
            The addresses of the nodes' elements, and an expression with one row for each.
        """
        arguments = [x.select_rows(nodes, scope) for x in self.arguments]
        if self.is_bounded and not self.is_censored:
            lower, upper = (x and x.select_rows(nodes, scope) for x in (self.lower, self.upper))
            draw = draw_truncated(self.distribution, lower, upper, arguments)
        else:
            draw = self.distribution.draw_value(*arguments)
        for predicate in self._runtime_conditions:
            draw = map_elements(
                lambda x, predicate: select(predicate, x, NAN),
                draw,
                predicate.select_rows(nodes, scope),
            )
        return self.select_elements(nodes, draw)

    def select_elements(self, nodes: IntArray, array: LazyArray) -> tuple[IntArray, Expr]:
        """Return the addresses of the elements of `nodes`, and the matching elements of `array`.

        `nodes` has shape (n,), and `array` has n rows. The expression has one row per address.
        """
        array_rows, elements = find_node_rows(self._element_nodes, self.node_count, nodes)
        if not array.dims:
            value = (
                array.expr if elements.size == nodes.size else select_rows(array.expr, array_rows)
            )
            return self.addresses[elements], value
        return self.addresses[elements], array.get_element(
            array_rows, self._element_positions[elements]
        )

    def _check_shape(self) -> None:
        expected = self.target_array.derive_array(
            self.distribution.infer_shape(*self.arguments), self.target_array.get_element
        )
        if (row := find_shape_mismatch(self.target_array, expected)) is not None:
            self._address_space.raise_error(
                f"{format_term(self.statement.target)} is "
                f"{describe_shape(self.target_array, row)}, but "
                f"{self.distribution.name} gives {describe_shape(expected, row)} here"
                f"{self.loop_domain.describe_row(row)}",
                None
                if expected.dims
                else "Put the statement in a loop, with one element at a time.",
            )

    def _build_log_density_terms(self) -> list[tuple[IntArray, Expr]]:
        """Return the log density as (row nodes, expression) pairs, merging equal row nodes."""
        distribution, arguments = self.distribution, self.arguments
        x = (
            self.target_array
            if distribution.is_multivariate
            else self.target_array.make_scalar(self.target_array.expr)
        )
        conditions = self._runtime_conditions + self._check_conditions(
            self._build_value_conditions(x), hints.get_value_hint
        )
        terms = [map_elements(log_indicator, condition) for condition in conditions]
        terms += distribution.log_density(x, *arguments)
        if self.is_bounded and not self.is_censored:
            terms.append(log_truncation_factor(distribution, self.lower, self.upper, arguments))
        terms_by_rows: dict[bytes, tuple[IntArray, list[Expr]]] = {}
        for term in terms:
            row_nodes, value = term.expand_elements()
            key = b"" if row_nodes.size == self.node_count else row_nodes.tobytes()
            terms_by_rows.setdefault(key, (row_nodes, []))[1].append(value)
        return [
            (row_nodes, sum_terms(values))
            for row_nodes, values in terms_by_rows.values()
            if row_nodes.size
        ]

    def _build_value_conditions(self, x: LazyArray) -> list[ValidityCondition]:
        lower, upper, conditions = self.lower, self.upper, []
        if self.is_observed and not x.expand_elements()[1].interval.is_finite:
            is_finite = map_elements(lambda x: less(absolute(x), INFINITY), x)
            conditions.append(ValidityCondition(is_finite, "the value must be finite"))
        if lower and upper:
            conditions.append(
                ValidityCondition(
                    map_elements(less_equal, lower, upper), "the bounds must be in order"
                )
            )
        conditions += build_support_conditions(self.distribution, x, *self.arguments)
        elements = flatten_array(x) if x.dims else x
        if lower:
            conditions.append(
                ValidityCondition(
                    map_elements(less_equal, lower, elements), "the value is below its lower bound"
                )
            )
        if upper:
            conditions.append(
                ValidityCondition(
                    map_elements(less_equal, elements, upper), "the value is above its upper bound"
                )
            )
        return conditions

    def _check_conditions(
        self, conditions: list[ValidityCondition], get_hint: Callable[[str], str]
    ) -> list[LazyArray]:
        """Check `conditions` where the data determine them, and return the run-time predicates."""
        remaining = []
        for condition in conditions:
            row_nodes, predicate = condition.predicate.expand_elements()
            if predicate.interval.lower > 0:
                continue
            is_known = self._address_space.find_known_rows(predicate, row_nodes.size)
            if is_known.any():
                is_violated = is_known & (
                    evaluate_rows(predicate, row_nodes.size, self._address_space.values) == 0
                )
                if is_violated.any():
                    hint = get_hint(self.distribution.name)
                    self.error_reporter.raise_condition_error(
                        int(row_nodes[is_violated.argmax()]), condition, hint
                    )
            if not is_known.all():
                remaining.append(condition.predicate)
        return remaining

    def describe_node(self, node: int, values: FloatArray | None = None) -> str:
        """Return text such as `y[3] = 2 under dpois(mean = 1.5)` for the index `node`.

        Values come from the state vector `values`. By default, only known values are shown.
        """
        return self.error_reporter.describe_node(node, values)


def _build_dependency_expressions(array: LazyArray) -> list[Expr]:
    """Return scalar expressions that together depend on every element of `array`."""
    if not array.dims:
        return [array.expr]
    elements = array if isinstance(array, Subarray) else map_elements(drop_interval, array)
    return [array.expr, reduce_elements("sum", elements).expr]
