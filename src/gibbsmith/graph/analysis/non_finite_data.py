"""Checks for data that make a parameter or a log density infinite or undefined.

An infinity alone is no error: log(0) is a valid offset for a count of zero, and Inf a valid bound.
"""

from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.evaluation import evaluate_expr, evaluate_rows
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.primitive import is_call_to
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.errors import DataError
from gibbsmith.graph.analysis import value_classes
from gibbsmith.graph.analysis.data_causes import DataCause, find_data_causes, find_term_causes
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.plates import Plate
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.graph.validation import hints
from gibbsmith.syntax.ast import Statement

_DATA_HINT = "Correct the data, or leave that row out of the model."


def check_finite_parameters(layout: VariableLayout, plate: StochasticPlate) -> None:
    """Raise `DataError` if the data make a parameter of `plate` infinite or undefined."""
    space, distribution = layout.address_space, plate.distribution
    if distribution.is_observable_function:
        return
    for name, argument in zip(distribution.parameters, plate.arguments, strict=False):
        if name == "cut points" or (argument.dims and not argument.expr.is_constant):
            continue
        row_nodes, value = argument.expand_elements()
        if value.interval.is_finite or not _has_singular_data(space, [value]):
            continue
        if (is_known := space.find_known_rows(value, row_nodes.size)).any():
            values = evaluate_rows(value, row_nodes.size, space.values)
            if (is_invalid := is_known & ~np.isfinite(values)).any():
                node = int(row_nodes[is_invalid.argmax()])
                raise_impossible_node(layout, plate, node, f"{name} must be finite")


def check_finite_responses(layout: VariableLayout, statements: Sequence[Statement]) -> None:
    """Raise `DataError`, with the cause, if `layout` computes an infinite response.

    A response is a variable on the left of `~` in `statements`.
    """
    space = layout.address_space
    response_names = {x.target.name for x in statements if x.is_stochastic}
    for allocated in layout.allocated_statements:
        statement = allocated.statement
        if statement.is_stochastic or statement.target.name not in response_names:
            continue
        rows, addresses = allocated.list_elements()
        for index in np.flatnonzero(np.isinf(space.values[addresses]))[:1]:
            name = space.format_element_name(int(addresses[index]))
            domain = allocated.loop_domain.select_rows(rows[[index]])
            causes = find_term_causes(layout, [statement.value], domain, statement.location)
            if causes and causes[0].kind != "zero":
                raise _make_cause_error(causes[0], f"the response {name} must be finite") from None


def check_finite_densities(
    layout: VariableLayout,
    factors: Sequence[Factor],
    plates: Sequence[Plate],
    analysis: value_classes.ValueClasses,
) -> Iterator[str]:
    """Raise `DataError` if an infinity or a NaN from the data invalidates one of `factors`.

    `plates` are the deterministic ancestors of `factors` in topological order, and neither are
    inlined. Yield a note where such a value only restricts the sign of a coefficient.
    """
    analysis.add_plates(plates)
    for factor in factors:
        plate, row_nodes = factor.plate, factor.row_nodes
        assert plate is not None and row_nodes is not None
        classes = analysis.evaluate_classes(factor.value)
        if (is_impossible := classes & value_classes.FINITE == 0).any():
            raise_impossible_node(layout, plate, int(row_nodes[is_impossible.argmax()]))
        for flag in (value_classes.UNSIGNED_INFINITY, value_classes.NEVER_FINITE_PARENT):
            if not (is_flagged := classes & flag != 0).any():
                continue
            node = int(row_nodes[is_flagged.argmax()])
            is_unsigned = flag == value_classes.UNSIGNED_INFINITY
            for cause in find_data_causes(layout, plate, node):
                if cause.kind == "division" or (cause.kind == "datum" and is_unsigned):
                    raise _make_cause_error(cause, f"{plate.describe_node(node)} depends on it")
                if cause.kind == "function" and is_unsigned:
                    yield (
                        f"{cause.location}: {cause.description}. "
                        "That row alone determines the sign of its coefficient."
                    )


def has_singular_data(space: AddressSpace, plates: Sequence[Plate]) -> bool:
    """Return whether the inputs of `plates` need `check_finite_densities`, which is much slower."""
    return _has_singular_data(space, [x for plate in plates for x, _ in plate.iterate_inputs()])


def _has_singular_data(space: AddressSpace, values: Sequence[Expr]) -> bool:
    """Return whether `values` read a non-finite datum, or take the log or inverse of a known 0."""
    for node in list_nodes(values):
        if node.op in ("add", "mul", "pow") or (node.op == "call" and len(node.args) == 1):
            is_singular_at_zero = is_call_to(node, log) or (node.op == "pow" and node.exponent < 0)
            if any(_is_singular_operand(space, x, is_singular_at_zero) for x in node.args):
                return True
    return any(_is_singular_operand(space, value, False) for value in values)


def _is_singular_operand(space: AddressSpace, operand: Expr, includes_zero: bool) -> bool:
    if operand.op == "load":  # the values of unknown nodes are NaN
        values = space.values[ReadSet.from_load(operand).span]
        return bool(np.isinf(values).any() or (includes_zero and not values.all()))
    if operand.op not in ("column", "const"):
        return False
    if not operand.interval.is_finite:
        return True
    return includes_zero and not (operand.interval.excludes_zero or evaluate_expr(operand).all())


def raise_impossible_node(
    layout: VariableLayout,
    plate: StochasticPlate,
    node: int,
    reason: str = "its probability is 0, whatever values the unknowns can take",
) -> NoReturn:
    """Raise `DataError` with `reason` for `node` of `plate`, and name the data that cause it."""
    causes = find_data_causes(layout, plate, node)
    if causes and causes[0].kind != "zero":
        raise _make_cause_error(causes[0], f"{plate.describe_node(node)} is impossible: {reason}")
    zeros = f" ({', '.join(cause.description for cause in causes)})" if causes else ""
    hint = hints.get_value_hint(plate.distribution.name)
    plate.error_reporter.raise_node_error(node, reason + zeros, hint)


def _make_cause_error(cause: DataCause, consequence: str) -> DataError:
    return DataError(f"{cause.description}, and {consequence}", cause.location, _DATA_HINT)
