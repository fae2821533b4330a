"""Error messages that show a stochastic node with its value and its parameters."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.interval import MIN_POSITIVE
from gibbsmith.distributions.base import Distribution, ValidityCondition, get_arity
from gibbsmith.errors import DataError
from gibbsmith.functions.lazy_array import LazyArray
from gibbsmith.graph.lowering.subscripts import Subarray
from gibbsmith.graph.lowering.terms import LoopDomain, TermLowerer
from gibbsmith.syntax.ast import Call, Statement
from gibbsmith.syntax.printer import format_term


class NodeErrorReporter(NamedTuple):
    """Formats and raises errors for a lowered stochastic statement, with one node on each row."""

    lowering: TermLowerer
    statement: Statement
    loop_domain: LoopDomain
    distribution: Distribution
    target: Subarray
    arguments: Sequence[LazyArray]
    bounds: tuple[LazyArray | None, LazyArray | None]

    def describe_node(self, node: int, values: FloatArray | None = None) -> str:
        """Describe `node` with values from the state `values`, or by default with known values."""
        row, call = np.array([node]), self.statement.value
        assert isinstance(call, Call)

        def format_row(array: LazyArray) -> str | None:
            return self.lowering.format_array(array.select_rows(row), values)

        arguments = [
            format_row(array) or format_term(term)
            for array, term in zip(self.arguments, call.arguments, strict=True)
        ]
        if get_arity(self.distribution) is not None:
            names = self.distribution.parameters
            arguments = [f"{name} = {x}" for name, x in zip(names, arguments, strict=True)]
        if self.target.size[node] > 1:
            name = f"{format_term(self.statement.target)}{self.loop_domain.describe_row(node)}"
        else:
            address = int(self.target.get_addresses(row, 0 * row)[0])
            name = self.lowering.address_space.format_element_name(address)
        value, bounds_clause = format_row(self.target), ""
        if self.statement.bounds:
            bounds = ((format_row(x) or "?") if x else "" for x in self.bounds)
            bounds_clause = f" {self.statement.bounds.kind}({', '.join(bounds)})"
        subject = f"{name} = {value}" if value else name
        return f"{subject} under {call.function}({', '.join(arguments)}){bounds_clause}"

    def raise_condition_error(self, node: int, condition: ValidityCondition, hint: str) -> NoReturn:
        """Raise `DataError` with `hint`, because `node` violates `condition`."""
        row = np.array([node])
        limit = condition.limit and self.lowering.format_array(condition.limit.select_rows(row))
        reason = condition.message.format(limit).replace(f"at least {MIN_POSITIVE:g}", "positive")
        self.raise_node_error(node, reason, hint)

    def raise_node_error(self, node: int, reason: str, hint: str) -> NoReturn:
        """Raise `DataError` with `hint` for `node`. An undefined argument overrides `reason`."""
        cause = ""
        if "nan" in (description := self.describe_node(node)):
            loop_domain = self.loop_domain.select_rows(np.array([node]))
            assert isinstance(self.statement.value, Call)
            causes = (
                self.lowering.describe_undefined_call(argument, loop_domain)
                for argument in self.statement.value.arguments
            )
            cause = next(filter(None, causes), "")
        raise DataError(
            f"{description} is impossible{cause or f': {reason}'}", self.statement.location, hint
        )
