"""Starting values from a saved chain that cannot be restored exactly."""

from collections.abc import Iterator, Mapping

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.graph.graph import Graph
from gibbsmith.sampling.categories import get_display_name
from gibbsmith.syntax.variable_info import DEFAULT_VARIABLE_INFO


def iterate_saved_inits(
    graph: Graph, memory: FloatArray | None, last_draw: Mapping[str, FloatArray]
) -> Iterator[dict[str, FloatArray]]:
    """Yield unvalidated starting values for the free nodes of `graph`, the most complete first.

    `memory` is a saved chain memory, which starts with the model's state in every version.
    `last_draw` holds the chain's last recorded values, by display name.
    """
    if memory is not None and memory.ndim == 1 and memory.size >= graph.state_size:
        yield _select_free_values(graph, memory)
    state = np.full(graph.state_size, np.nan)
    for name in graph.parameter_names:
        if (display_name := get_display_name(graph, name)) in last_draw:
            category_offset = int(display_name != name)
            state[graph.variables[name].span] = last_draw[display_name].ravel() + category_offset
    if last_draw:
        yield _select_free_values(graph, state)


def _select_free_values(graph: Graph, state: FloatArray) -> dict[str, FloatArray]:
    """Return each parameter's values in `state`, with NaN for the elements that are not free."""
    values = np.where(graph.free_mask[:-1], state[: graph.state_size], np.nan)
    return {
        name: values[graph.variables[name].span].reshape(graph.variables[name].shape)
        for name in graph.parameter_names
        if graph.variable_info.get(name, DEFAULT_VARIABLE_INFO).indicator_name is None
    }
