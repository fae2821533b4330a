"""Identification of a model's observations, including those whose exact value is latent.

A latent element is a censored observation if C(,), `dinterval` or `dround` restricts it, and either
no other node depends on it or other elements of its variable are observed. Otherwise it is a
parameter, and the restriction is part of its prior.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.elementary import exp, general_power, log
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import INFINITY, Expr, get_factors, get_terms, mul, sum_terms
from gibbsmith.algebra.primitive import equal, floor, less, maximum, select
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import expand_rows
from gibbsmith.distributions.finite_support import get_adjacent_cut_points
from gibbsmith.functions.scalars import round_to_decimals
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses, sort_topologically
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.read_sets import get_static_addresses
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.syntax.ast import Call, Reference

_CENSORING_FUNCTION_NAMES = ("dinterval", "dround")


class Restriction(NamedTuple):
    """Closed intervals, with one row for each of the latent `addresses`, shape (n,)."""

    addresses: IntArray
    lower: Expr
    upper: Expr


def list_target_addresses(plate: StochasticPlate) -> tuple[IntArray, IntArray]:
    """Return the node index and the address of every element that `plate` has in the source.

    Unlike `plate.addresses`, they include the elements that a constraint made deterministic.
    """
    nodes, positions = expand_rows(plate.target_array.size)
    return nodes, plate.target_array.get_addresses(nodes, positions)


def is_generated_indicator(graph: Graph, plate: StochasticPlate) -> bool:
    """Return whether `plate` of `graph` is the `dinterval` that expresses a Python `Between`."""
    match plate.statement.value:
        case Call("dinterval", (_, Reference(name))):
            return any(info.limits_name == name for info in graph.variable_info.values())
    return False


class Observations:
    """The observed and censored elements of `graph`. Intermediate nodes are defined in `scope`.

    Each mask has shape (state_size + 1,).

    Attributes
    ----------
    observed_mask
        The elements of stochastic nodes that the data give.
    censored_mask
        The latent elements that are censored observations.
    summand_mask
        The latent elements on which only one observed sum depends.
    restrictions
        The intervals of the censored elements. An element may be in several.
    term_addresses
        For each censored address, the element under which its log likelihood is reported.
    intractable_plates
        The observable functions whose latent arguments cannot be integrated out.
    """

    def __init__(self, graph: Graph, scope: TemporaryScope) -> None:
        self._graph, self._scope = graph, scope
        size = graph.state_size + 1
        self.observed_mask, self.censored_mask, self.summand_mask = np.zeros((3, size), bool)
        self.restrictions: list[Restriction] = []
        self.term_addresses: IntArray = np.arange(size)
        self.intractable_plates: list[StochasticPlate] = []
        for plate in graph.stochastic_plates:
            addresses = list_target_addresses(plate)[1]
            self.observed_mask[addresses] = graph.known_mask[addresses]
        functions = [
            plate
            for plate in graph.stochastic_plates
            if plate.distribution.is_observable_function and plate.is_observed
        ]
        if not functions and not any(plate.is_censored for plate in graph.stochastic_plates):
            return
        self._deterministic_components = sort_topologically(graph.deterministic_plates)
        self._is_discrete = np.zeros(size, bool)
        self._is_candidate = self._find_candidates(functions)
        for plate in functions:
            if plate.distribution.name in _CENSORING_FUNCTION_NAMES:
                self._add_censoring_function(plate)
            else:
                self._add_sum(plate)
        for plate in graph.stochastic_plates:
            if plate.is_bounded and not plate.is_observed:
                self._add_bounds_clause(plate)

    def _find_candidates(self, functions: Iterable[StochasticPlate]) -> BoolArray:
        """Return the mask of the latent elements that are observations if they are restricted."""
        graph = self._graph
        has_children = np.zeros(graph.state_size + 1, bool)
        for plate, nodes in graph.active_nodes.items():
            if not plate.distribution.is_observable_function:
                for read_set, _ in plate.read_sets:
                    has_children.put(read_set.select_rows(nodes).list_addresses(), True, "clip")
        for plate in functions:
            if plate.distribution.name in _CENSORING_FUNCTION_NAMES:
                mark_read_addresses(has_children, [plate.arguments[1].expand_elements()[1]])
        find_ancestors(self._deterministic_components, has_children)
        is_candidate = np.zeros_like(has_children)
        for plate in graph.stochastic_plates:
            if plate.distribution.can_draw and not plate.distribution.is_observable_function:
                addresses = list_target_addresses(plate)[1]
                is_response = self.observed_mask[graph.variables[plate.name].span].any()
                is_eligible = is_response | ~has_children[addresses]
                is_candidate[addresses] = is_eligible & ~graph.known_mask[addresses]
                self._is_discrete[addresses] = plate.distribution.is_discrete
        return is_candidate

    def _depends_on_candidate(self, values: Iterable[Expr]) -> bool:
        mask = np.zeros_like(self._is_candidate)
        mark_read_addresses(mask, values)
        find_ancestors(self._deterministic_components, mask)
        return bool((mask & self._is_candidate).any())

    def _add_sum(self, plate: StochasticPlate) -> None:
        terms = [argument.expand_elements() for argument in plate.arguments]
        if self._depends_on_candidate(value for _, value in terms):
            self.intractable_plates.append(plate)
        for rows, value in terms:
            addresses = get_static_addresses(value, rows.size) if value.op == "load" else None
            if addresses is not None and np.unique(addresses).size == addresses.size:
                self.summand_mask[addresses] = self._is_candidate[addresses]

    def _add_censoring_function(self, plate: StochasticPlate) -> None:
        graph, argument = self._graph, plate.arguments[0].expr
        rows = np.flatnonzero(~graph.address_space.find_known_rows(argument, plate.node_count))
        if not rows.size:
            return
        value = graph.inline_expression(select_rows(argument, rows), rows.size)
        # Of several latent operands, as in mu + e[i], integrate out the most specific one.
        reads = [
            (read, addresses)
            for read in value.loads
            if (addresses := get_static_addresses(read, rows.size)) is not None
            and self._is_candidate[addresses].any()
        ]
        if not reads:
            if self._depends_on_candidate([value]):
                self.intractable_plates.append(plate)
            return
        read, addresses = max(reads, key=lambda item: np.unique(item[1]).size)
        is_discrete = bool(self._is_discrete[addresses].any())
        interval = self._build_interval(plate, rows, is_discrete)
        bounds = None if is_discrete and value is not read else _invert(value, read, *interval)
        if bounds is None:
            self.intractable_plates.append(plate)
            return
        selected = np.flatnonzero(self._is_candidate[addresses])
        lower, upper = (select_rows(bound, selected) for bound in bounds)
        self._add_restriction(Restriction(addresses[selected], lower, upper))
        variable = graph.address_space.find_variable(int(addresses[selected[0]]))
        assert variable is not None
        if not (is_generated_indicator(graph, plate) or self.observed_mask[variable.span].any()):
            self.term_addresses[addresses[selected]] = plate.addresses[rows[selected]]

    def _build_interval(
        self, plate: StochasticPlate, rows: IntArray, is_discrete: bool
    ) -> tuple[Expr, Expr]:
        """Return the closed interval of the first argument that each of `rows` observes."""
        observed = plate.target_array.select_rows(rows, self._scope)
        observed = observed.make_scalar(observed.expr)
        second_argument = plate.arguments[1].select_rows(rows, self._scope)
        if plate.distribution.name == "dinterval":
            lower, upper = (x.expr for x in get_adjacent_cut_points(second_argument, observed))
            return floor(lower) + 1 if is_discrete else lower, upper
        centre, decimals = observed.expr, second_argument.expr
        half_width = general_power(10, -decimals) / 2
        lower, upper = centre - half_width, centre + half_width
        if not is_discrete:
            return lower, upper
        is_closed = equal(round_to_decimals(lower, decimals), centre)  # ties round to even
        return select(is_closed, lower, floor(lower) + 1), select(
            is_closed, upper, -floor(-upper) - 1
        )

    def _add_bounds_clause(self, plate: StochasticPlate) -> None:
        """Add the bounds of C(,), and those of T(,) on elements that are otherwise censored."""
        is_selected = self._is_candidate if plate.is_censored else self.censored_mask
        if (elements := np.flatnonzero(is_selected[plate.addresses])).size:
            lower, upper = (
                select_rows(plate.broadcast_to_elements(bound), elements) if bound else default
                for bound, default in ((plate.lower, -INFINITY), (plate.upper, INFINITY))
            )
            self._add_restriction(Restriction(plate.addresses[elements], lower, upper))

    def _add_restriction(self, restriction: Restriction) -> None:
        """Add `restriction`, without the rows that allow every value, which are missing data."""
        addresses, lower, upper = restriction
        rows = np.arange(addresses.size)
        if lower.is_constant and upper.is_constant:
            is_unbounded = np.isneginf(evaluate_rows(lower, rows.size))
            rows = rows[~(is_unbounded & np.isposinf(evaluate_rows(upper, rows.size)))]
        if rows.size:
            self.censored_mask[addresses[rows]] = True
            self.restrictions.append(
                Restriction(addresses[rows], select_rows(lower, rows), select_rows(upper, rows))
            )


def _invert(value: Expr, read: Expr, lower: Expr, upper: Expr) -> tuple[Expr, Expr] | None:
    """Return the bounds on the load `read` within which `lower <= value <= upper`.

    Return None unless `value` applies only sums, products, exp and log to one occurrence of `read`.
    """
    while value is not read:
        terms, factors = get_terms(value), get_factors(value)
        operands = terms if len(terms) > 1 else factors if len(factors) > 1 else value.args
        dependent = [operand for operand in operands if operand is read or read in operand.loads]
        if len(dependent) != 1:
            return None
        others = [operand for operand in operands if operand is not dependent[0]]
        if len(terms) > 1:
            lower, upper = lower - sum_terms(others), upper - sum_terms(others)
        elif len(factors) > 1:
            scale = mul(*others)
            lower, upper = (
                select(less(0, scale), lower, upper) / scale,
                select(less(0, scale), upper, lower) / scale,
            )
        elif value.op == "call" and value.primitive is exp:
            lower, upper = log(maximum(lower, 0)), log(maximum(upper, 0))
        elif value.op == "call" and value.primitive is log:
            lower, upper = exp(lower), exp(upper)
        else:
            return None
        [value] = dependent
    return lower, upper
