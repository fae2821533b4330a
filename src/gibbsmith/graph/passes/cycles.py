"""Detection and reporting of directed cycles among nodes."""

from collections.abc import Sequence
from typing import NoReturn

from gibbsmith.errors import ModelError
from gibbsmith.graph.dependencies import CycleError, StrongComponent
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.syntax.ast import Statement

# Nodes of a cycle that an error message lists. Empirical: more are hard to read.
_MAX_LISTED_NODES = 8


class MutualBoundsError(Exception):
    """Raised if `statements` bound each other with I(,), as ordered cut points do in WinBUGS."""

    def __init__(self, statements: list[Statement]) -> None:
        self.statements = statements


def check_acyclic(layout: VariableLayout, components: Sequence[StrongComponent]) -> None:
    """Raise an error if a node in `components` depends on itself. `layout` supplies the names.

    The error is `MutualBoundsError` if the component has I(,) bounds, and otherwise `ModelError`.
    """
    for component in (x for x in components if x.is_recursive):
        try:
            _ = component.levels
        except CycleError as error:
            statements = (x.statement for x in component.plates if isinstance(x, StochasticPlate))
            if bounded_statements := [x for x in statements if x.bounds and x.bounds.kind == "I"]:
                raise MutualBoundsError(bounded_statements) from None
            _raise_cycle_error(layout, error.cycle)


def _raise_cycle_error(layout: VariableLayout, cycle: list[int]) -> NoReturn:
    space = layout.address_space
    addresses = [address for address in cycle if space.find_variable(address)]
    names = [space.format_element_name(x) for x in (*addresses[:_MAX_LISTED_NODES], addresses[0])]
    location = next(
        allocated.statement.location
        for allocated in layout.allocated_statements
        if addresses[0] in allocated.list_elements()[1]
    )
    raise ModelError(
        f"the model has a cycle: {' depends on '.join(names[:2])}"
        + "".join(f", which depends on {name}" for name in names[2:]),
        location,
        "No node may depend on itself, directly or through others.",
    ) from None
