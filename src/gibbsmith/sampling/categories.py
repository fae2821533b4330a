"""Convert categorical variables between 0-based (Python) and 1-based (BUGS) values.

A Python model's categorical `z` is computed from a generated 1-based node, whose `VariableInfo`
has the `display_name` z. Only that node is stochastic, and only `z` is displayed.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gibbsmith.posterior.draw_layout import FloatArray
from gibbsmith.syntax.variable_info import DEFAULT_VARIABLE_INFO

if TYPE_CHECKING:
    from gibbsmith.graph.graph import Graph


def get_display_name(graph: Graph, node: str) -> str:
    """Return the name under which a fit stores the variable `node` of `graph`."""
    return graph.variable_info.get(node, DEFAULT_VARIABLE_INFO).display_name or node


def select_declared_monitors(graph: Graph) -> tuple[str, ...] | None:
    """Return the variables that the front end marks as monitored and that have unknown elements.

    Return None if it marks none, as in a BUGS model.
    """
    declared_names = {name for name, info in graph.variable_info.items() if info.is_monitored}
    if not declared_names:
        return None
    indicator_names = {info.indicator_name for info in graph.variable_info.values()}
    names = sorted(graph.layout.statements_by_variable, key=lambda name: name in indicator_names)
    return tuple(
        name
        for name in names
        if name in declared_names and not graph.known_mask[graph.variables[name].span].all()
    )


def get_parameter_display_names(graph: Graph) -> tuple[str, ...]:
    """Return the distinct display names of the parameters of `graph`."""
    return tuple(dict.fromkeys(get_display_name(graph, node) for node in graph.parameter_names))


def to_display_values(graph: Graph, node_values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    """Key `node_values` by display name, with 0-based categories. Shapes are preserved."""
    display_values: dict[str, FloatArray] = {}
    for node, values in node_values.items():
        name = get_display_name(graph, node)
        shifted = values if name == node else np.asarray(values - 1)
        # An array defined by several statements may be categorical in only some of them.
        display_values[name] = (
            np.where(np.isnan(shifted), display_values[name], shifted)
            if name in display_values
            else shifted
        )
    return display_values


def to_node_values(graph: Graph, display_values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    """Invert `to_display_values` for the parameters of `graph`, preserving shapes."""
    names = {node: get_display_name(graph, node) for node in graph.parameter_names}
    return {
        node: display_values[name] if name == node else display_values[name] + 1
        for node, name in names.items()
    }
