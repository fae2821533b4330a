"""Conversion of a sum over the rows that read an element into sums over the model's loops."""

from collections.abc import Sequence

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ONE, Expr, get_factors, get_terms, mul, sum_terms
from gibbsmith.algebra.formulas import (
    make_application,
    make_named_symbol,
    make_summation,
    simplify_formula,
)
from gibbsmith.algebra.rewrite import list_nodes, substitute_nodes
from gibbsmith.algebra.row_indexing import make_mask, sort_unique_values
from gibbsmith.errors import GibbsmithError
from gibbsmith.explain.source_names import (
    NoFormulaError,
    SourceRows,
    generate_unique_name,
    term_to_formula,
)
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.passes.source_labels import substitute_counters
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.syntax.ast import Number, Reference


class IndexSummation:
    """The sum over the rows of one statement that read a given element.

    A loop counter that the element determines is substituted, and the others are summed over.
    Raises `NoFormulaError` if the rows cannot be described in that way.

    Parameters
    ----------
    graph
        The graph with source labels.
    variable
        The symbol for the element.
    addresses
        The addresses of all the elements that `variable` stands for.
    row_groups
        The rows that read those elements.
    """

    def __init__(
        self, graph: Graph, variable: Expr, addresses: IntArray, row_groups: Sequence[SourceRows]
    ) -> None:
        first_group, statement = row_groups[0], row_groups[0].plate.statement
        self._variable, self._reference = variable, term_to_formula(first_group.reference)
        loops = {make_named_symbol(x.counter): term_to_formula(x.values) for x in statement.loops}
        inner_counters = [make_named_symbol(x) for x in first_group.inner_counters]
        read_addresses = np.concatenate(
            [ReadSet.from_load(x.element_terms.element_load).list_addresses() for x in row_groups]
        )
        reads_all_elements = bool(np.isin(addresses, read_addresses).all())

        self._counter_substitutions: dict[Expr, Expr] = {}
        equations = []
        # A scalar may be read as x or as x[1].
        for subscript, element_subscript in zip(self._reference.args, variable.args, strict=False):
            counter = next(
                (x for x in (*loops, *inner_counters) if (subscript - x).op == "const"), None
            )
            if counter and reads_all_elements and counter not in self._counter_substitutions:
                self._counter_substitutions[counter] = element_subscript - (subscript - counter)
            else:
                equations.append((subscript, element_subscript))
        if not set(inner_counters) <= set(self._counter_substitutions):
            raise NoFormulaError
        summed_counters = [x for x in loops if x not in self._counter_substitutions]
        subscript_names = {x.name for x in list_nodes(variable.args) if x.op == "symbol"}
        used_names = subscript_names | {*graph.variables, *(x.counter for x in statement.loops)}
        for counter in summed_counters:
            counter_name = counter.name
            self._counter_substitutions[counter] = (
                make_named_symbol(generate_unique_name(counter_name, used_names))
                if counter_name in subscript_names
                else counter
            )
        self._ranges = {
            self._counter_substitutions[x]: self._substitute_counters(loops[x])
            for x in summed_counters
        }

        conditions = [
            make_application("==", self._substitute_counters(subscript), element_subscript)
            for subscript, element_subscript in equations
        ]
        conditions = [x for x in conditions if x.args[0] is not x.args[1]]
        if predicate_name := _find_row_predicate(graph, addresses, row_groups):
            conditions.append(
                make_application(
                    predicate_name, self._substitute_counters(term_to_formula(statement.target))
                )
            )
        self._conditions = [x for x in conditions if self._has_summation_index(x)]
        is_always_read = (
            reads_all_elements and first_group.element_terms.element_address.is_constant
        )
        self._indicator = mul(
            *(x for x in conditions if not (is_always_read or self._has_summation_index(x)))
        )

    def _substitute_counters(self, formula: Expr) -> Expr:
        return substitute_nodes(formula, self._counter_substitutions)

    def _has_summation_index(self, formula: Expr) -> bool:
        return not self._ranges.keys().isdisjoint(list_nodes([formula]))

    def substitute_row_symbols(self, formula: Expr) -> Expr:
        """Rewrite the per-row `formula` in terms of the element and the summation indices."""
        return substitute_nodes(
            formula, {**self._counter_substitutions, self._reference: self._variable}
        )

    def sum_formula(self, formula: Expr) -> Expr:
        """Return the sum of the per-row `formula` over the rows."""
        return sum_terms(
            map(self._sum_term, get_terms(simplify_formula(self.substitute_row_symbols(formula))))
        )

    def _sum_term(self, term: Expr) -> Expr:
        summand = mul(*(x for x in get_factors(term) if self._has_summation_index(x)))
        invariant_factors = [x for x in get_factors(term) if not self._has_summation_index(x)]
        referenced_nodes = set(list_nodes([summand, *self._conditions, *self._ranges.values()]))
        ranges = {
            k: x
            for k, x in self._ranges.items()
            if k in referenced_nodes or self._has_summation_index(x)
        }
        range_lengths = [_build_range_length(x) for k, x in self._ranges.items() if k not in ranges]
        summation = make_summation(summand, ranges, self._conditions) if ranges else ONE
        is_count = summand is ONE
        factors = [summation, *invariant_factors] if is_count else [*invariant_factors, summation]
        return mul(self._indicator, *range_lengths, *factors)


def _build_range_length(values: Expr) -> Expr:
    if values.op == "apply" and values.name == ":":
        return values.args[1] - values.args[0] + 1
    return make_application("length", values)


def _find_row_predicate(
    graph: Graph, addresses: IntArray, row_groups: Sequence[SourceRows]
) -> str | None:
    """Return the name of the predicate that selects the nodes in `row_groups`.

    The candidates are the statement's nodes that read `addresses`. Return None if all are selected,
    and raise `NoFormulaError` if no predicate matches.
    """
    first_group = row_groups[0]
    allocated = next(
        x for x in graph.layout.allocated_statements if x.statement is first_group.plate.statement
    )
    first_counters = {k: Number(float(x.min())) for k, x in first_group.inner_counters.items()}
    element_mask = make_mask(addresses, graph.state_size + 1)
    row_count = allocated.loop_domain.row_count
    try:
        reference = substitute_counters(first_group.reference, first_counters)
        assert isinstance(reference, Reference)
        subarray = graph.layout.lowering.lower_subarray(reference, allocated.loop_domain)
        if subarray.has_random_subscript:
            read_set = ReadSet.from_load(
                graph.inline_expression(subarray.expr, row_count).loads[-1]
            )
            rows = np.flatnonzero(read_set.find_intersecting_rows(element_mask, row_count))
        else:
            rows = np.flatnonzero(
                element_mask[subarray.get_addresses(np.arange(row_count), np.zeros(row_count, int))]
            )
    except GibbsmithError, IndexError:
        raise NoFormulaError from None
    expected = np.sort(allocated.target.get_addresses(rows, np.zeros_like(rows)))
    plate_nodes = [(x.plate, sort_unique_values(x.node_indices)) for x in row_groups]
    actual = np.sort(
        np.concatenate([x.target_array.get_addresses(nodes, 0 * nodes) for x, nodes in plate_nodes])
    )
    if np.array_equal(actual, expected):
        return None
    for predicate_name, mask in (
        ("observed", graph.known_mask),
        ("not_predicted", graph.known_mask | graph.free_mask),
    ):
        if np.array_equal(actual, expected[mask[expected]]):
            return predicate_name
    raise NoFormulaError
