"""Search of a statement and its deterministic ancestors for data that make a term degenerate."""

import copy
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.errors import SourceLocation
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.lowering.terms import LoopDomain, TermLowerer
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.syntax.ast import Call, Reference, Term
from gibbsmith.syntax.printer import format_term

# Deterministic nodes that one search visits, and elements of a term that it names. Arbitrary: they
# bound the time to report an error.
_MAX_VISITED_NODES = 30
_MAX_NAMED_ELEMENTS = 4


class DataCause(NamedTuple):
    """A term that the data make degenerate.

    `kind` is "datum" for an infinity in the data, "division" for a divisor of zero, "function" for
    any other call that is not finite, and "zero" for a factor or a parameter that is zero.
    """

    kind: Literal["datum", "division", "function", "zero"]
    description: str
    location: SourceLocation


def find_data_causes(layout: VariableLayout, plate: StochasticPlate, node: int) -> list[DataCause]:
    """Return the causes in the parameters of `node` of `plate`, with those of kind "zero" last."""
    loop_domain = plate.loop_domain.select_rows(np.array([node]))
    call, location = plate.statement.value, plate.statement.location
    assert isinstance(call, Call)
    return find_term_causes(layout, call.arguments, loop_domain, location)


def find_term_causes(
    layout: VariableLayout, terms: Sequence[Term], domain: LoopDomain, location: SourceLocation
) -> list[DataCause]:
    """Return the causes in `terms` on the one row of `domain`, with those of kind "zero" last."""
    search = _CauseSearch(layout)
    causes = (x for term in terms for x in search.visit_term(term, domain, location))
    return sorted(dict.fromkeys(causes), key=lambda cause: cause.kind == "zero")


class _CauseSearch:
    """Lowers terms on one row, in a copy of the address space because lowering allocates nodes."""

    def __init__(self, layout: VariableLayout) -> None:
        self._layout = layout
        self._space = space = copy.copy(layout.address_space)
        space.plates, space.values = [], space.values.copy()
        space.known_mask, space.defined_mask = space.known_mask.copy(), space.defined_mask.copy()
        self._lowering = TermLowerer(space, [], set())
        self._visited_addresses: set[int] = set()

    def visit_term(
        self, term: Term, domain: LoopDomain, location: SourceLocation
    ) -> Iterator[DataCause]:
        if isinstance(term, Reference):
            yield from self._visit_reference(term, domain, location)
        if not isinstance(term, Call):
            return
        arguments = term.arguments
        if term.function == "ifelse":
            condition = self._evaluate_known_values(arguments[0], domain)
            if condition.size == 1:
                arguments = (arguments[1 if condition[0] else 2],)
        causes = [x for argument in arguments for x in self.visit_term(argument, domain, location)]
        yield from causes
        if any(cause.kind != "zero" for cause in causes):
            return
        if term.function == "/" and not self._evaluate_known_values(arguments[1], domain).all():
            values = self._describe_elements(arguments[1], domain)
            yield DataCause("division", f"{format_term(term)} divides by 0{values}", location)
            return
        result = self._evaluate_known_values(term, domain)
        if not (is_finite := np.isfinite(result)).all():
            value = "undefined" if np.isnan(result).any() else f"{result[is_finite.argmin()]:g}"
            values = self._describe_elements(term, domain)
            yield DataCause("function", f"{format_term(term)} is {value}{values}", location)

    def _visit_reference(
        self, term: Reference, domain: LoopDomain, location: SourceLocation
    ) -> Iterator[DataCause]:
        space, addresses = self._space, self._list_addresses(term, domain)
        values = space.values[addresses]
        # Unknown elements are NaN, so this keeps every element that may lead to a cause.
        is_candidate = ~np.isfinite(values) | ((values == 0) & (values.size == 1))
        order = np.argsort(np.isnan(values[is_candidate]), kind="stable")
        for address in addresses[is_candidate][order][:_MAX_VISITED_NODES].tolist():
            if address in self._visited_addresses:
                continue
            if definition := self._find_definition(term.name, address):
                if len(self._visited_addresses) < _MAX_VISITED_NODES:
                    self._visited_addresses.add(address)
                    yield from self.visit_term(*definition)
            elif space.known_mask[address]:
                value = space.values[address]
                description = f"{space.format_element_name(address)} is {value:g} in the data"
                yield DataCause("datum" if value else "zero", description, location)

    def _find_definition(
        self, name: str, address: int
    ) -> tuple[Term, LoopDomain, SourceLocation] | None:
        for allocated in self._layout.allocated_statements:
            statement = allocated.statement
            if statement.target.name == name and not statement.is_stochastic:
                rows, addresses = allocated.list_elements()
                if (matching_rows := rows[addresses == address]).size:
                    domain = allocated.loop_domain.select_rows(matching_rows)
                    return statement.value, domain, statement.location
        return None

    def _list_addresses(self, term: Reference, domain: LoopDomain) -> IntArray:
        """Return the addresses of `term`, or none if it is a counter or has a random subscript."""
        if term.name not in domain.counters:
            array = self._lowering.lower_subarray(term, domain, allows_empty=True)
            if not array.has_random_subscript:
                positions = np.arange(array.size[0])
                return array.get_addresses(np.zeros_like(positions), positions)
        return np.zeros(0, np.int32)

    def _evaluate_known_values(self, term: Term, domain: LoopDomain) -> FloatArray:
        """Return the elements of `term` that the data determine."""
        array = self._lowering.lower_term(term, domain, allows_empty=True)
        if not (size := int(array.size[0])):
            return np.zeros(0)
        value = array.expand_elements()[1]
        is_known = self._space.find_known_rows(value, size)
        if not is_known.any():
            return np.zeros(0)
        return evaluate_rows(value, size, self._space.values)[is_known]

    def _describe_elements(self, term: Term, domain: LoopDomain) -> str:
        """Return a clause with the known elements that `term` reads, smallest magnitude first."""
        space, pending, addresses = self._space, [term], []
        while pending:
            if isinstance(item := pending.pop(), Call):
                pending += reversed(item.arguments)
            elif isinstance(item, Reference):
                elements = self._list_addresses(item, domain)
                elements = elements[space.known_mask[elements]]
                addresses += elements[np.argsort(np.abs(space.values[elements]))[:1]].tolist()
        equations = [
            f"{space.format_element_name(address)} = {space.values[address]:.8g}"
            for address in list(dict.fromkeys(addresses))[:_MAX_NAMED_ELEMENTS]
        ]
        return f", where {', '.join(equations)}" if equations else domain.describe_row(0)
