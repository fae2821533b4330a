"""Evaluation of a value for each observation at a fit's draws, in batches of bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.memory_guard import guard_memory
from gibbsmith.graph.graph import Graph
from gibbsmith.posterior.draws import Draws
from gibbsmith.predictive.draw_kernel import DrawKernel, DrawsByName, concatenate_addresses
from gibbsmith.sampling.categories import get_display_name

type ArraysByName = dict[str, FloatArray]

POINTWISE_MEMORY_HINT = (
    "Sample with fewer draws (and a larger thin), or use waic(), dic() or "
    "to_arviz(pointwise=False), which do not store pointwise values."
)
_MAX_BATCH_VALUES = 1 << 21  # 16 MiB of float64; empirical


class PointwiseUnavailableError(GibbsmithError):
    """The model or the monitored draws do not determine the requested pointwise values."""


class VariableElements(NamedTuple):
    """Some elements of a displayed variable of `shape`: their flat offsets and their addresses."""

    shape: tuple[int, ...]
    offsets: IntArray
    addresses: IntArray


class PointwiseFunction(NamedTuple):
    """A value for each of `elements`, which `evaluate_batch(draws, draw_count)` computes.

    Its result has shape (draw_count, element), in the order of `elements`. It runs `kernel`.
    """

    elements: dict[str, VariableElements]
    kernel: DrawKernel
    evaluate_batch: Callable[[DrawsByName, int], FloatArray]

    @property
    def element_count(self) -> int:
        return sum(elements.offsets.size for elements in self.elements.values())


def group_elements(graph: Graph, mask: BoolArray) -> dict[str, VariableElements]:
    """Return the addresses of `graph` that are set in `mask`, grouped by display name."""
    addresses_by_name: dict[str, IntArray] = {}
    for node in dict.fromkeys(plate.name for plate in graph.stochastic_plates):
        variable = graph.variables[node]
        if (offsets := np.flatnonzero(mask[variable.span])).size:
            addresses = addresses_by_name.setdefault(
                get_display_name(graph, node), np.full(variable.shape, -1)
            )
            addresses.flat[offsets] = variable.address + offsets
    return {
        name: VariableElements(
            addresses.shape, np.flatnonzero(addresses >= 0), addresses[addresses >= 0]
        )
        for name, addresses in addresses_by_name.items()
    }


def list_element_addresses(elements: dict[str, VariableElements]) -> IntArray:
    """Return the addresses of all `elements`, in order; shape (element,)."""
    return concatenate_addresses(variable.addresses for variable in elements.values())


def get_category_shifts(graph: Graph) -> FloatArray:
    """Return each address's node value minus its displayed value; shape (state_size,)."""
    shifts = np.zeros(graph.state_size)
    for node, variable in graph.variables.items():
        shifts[variable.span] = get_display_name(graph, node) != node
    return shifts


def get_parameter_draws(graph: Graph, draws: Draws, node_names: Sequence[str]) -> ArraysByName:
    """Return the (chain, draw, *shape) displayed `draws` of the variables `node_names`."""
    if draws.coarsest_buffer.row_count < 2:
        raise GibbsmithError(
            "This needs at least 2 draws per chain, "
            f"but the fit has {draws.coarsest_buffer.row_count}."
        )
    names = {node: get_display_name(graph, node) for node in node_names}
    monitored = draws.layout.monitored_variables
    if missing_names := [name for name in dict.fromkeys(names.values()) if name not in monitored]:
        raise PointwiseUnavailableError(
            "This needs the draws of the parameters that the observations depend on, "
            f"but the fit lacks {', '.join(missing_names)}.",
            hint="Sample again with them in monitor, or with no monitor.",
        )
    return {node: draws.get_aligned_draws(name) for node, name in names.items()}


def to_node_batch(graph: Graph, values: DrawsByName) -> ArraysByName:
    """Convert the displayed `values`, keyed by node name, to those of the nodes of `graph`."""
    return {
        node: array if get_display_name(graph, node) == node else array + 1
        for node, array in values.items()
    }


def iterate_pointwise_batches(
    graph: Graph, draws: Draws, function: PointwiseFunction
) -> Iterator[tuple[tuple[int, slice], FloatArray]]:
    """Yield each batch's (chain, draw slice) index, and the (draw, element) `function` values."""
    parameters = get_parameter_draws(graph, draws, function.kernel.parameter_names)
    chain_count, row_count, _ = draws.coarsest_buffer.values.shape
    column_count = draws.layout.column_count + function.kernel.output_count
    batch_size = max(1, _MAX_BATCH_VALUES // column_count)
    for chain in range(chain_count):
        for start in range(0, row_count, batch_size):
            stop = min(start + batch_size, row_count)
            index = chain, slice(start, stop)
            batch = to_node_batch(graph, {node: x[index] for node, x in parameters.items()})
            yield index, function.evaluate_batch(batch, stop - start)


def collect_pointwise_arrays(
    graph: Graph, draws: Draws, function: PointwiseFunction
) -> ArraysByName:
    """Return the (chain, draw, *shape) values of `function`, with NaN for the other elements."""
    chain_count, row_count, _ = draws.coarsest_buffer.values.shape
    sizes = {name: math.prod(elements.shape) for name, elements in function.elements.items()}
    with guard_memory(
        f"{chain_count * row_count:,} draws of {sum(sizes.values()):,} observations",
        chain_count * row_count * sum(sizes.values()),
        POINTWISE_MEMORY_HINT,
    ):
        results = {name: np.full((chain_count, row_count, sizes[name]), np.nan) for name in sizes}
        for index, values in iterate_pointwise_batches(graph, draws, function):
            start = 0
            for name, (_, offsets, _) in function.elements.items():
                results[name][index][:, offsets] = values[:, start : start + offsets.size]
                start += offsets.size
    return {
        name: results[name].reshape(chain_count, row_count, *elements.shape)
        for name, elements in function.elements.items()
    }
