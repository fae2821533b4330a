"""Compiled forward simulation and joint log densities of a model, at each of many draws.

Every `draws` argument maps the parameters' node names to (draw, *shape) arrays.
"""

from collections.abc import Iterable

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.errors import ModelError
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.predictive.draw_kernel import DrawKernel, DrawsByName, concatenate_addresses


def simulate_prior(graph: Graph, draw_count: int, seed: int) -> dict[str, FloatArray]:
    """Return (`draw_count`, *shape) prior draws of every variable, observed ones included."""
    prior = graph.build_prior_graph()
    names = [name for name in graph.layout.statements_by_variable if name in graph.variables]
    variables = [prior.variables[name] for name in names]
    scope = TemporaryScope(MemoryAllocator(prior.state))
    for plate in prior.stochastic_plates:
        if not plate.is_observed:
            scope.simulate_nodes(plate, np.arange(plate.node_count))
    addresses = concatenate_addresses(x.address + np.arange(x.size) for x in variables)
    kernel = DrawKernel(prior, scope, addresses)
    values = kernel.evaluate_draws({}, draw_count, np.random.default_rng(seed))
    blocks = np.split(values, np.cumsum([variable.size for variable in variables])[:-1], axis=1)
    return {
        variable.name: block.reshape(draw_count, *variable.shape)
        for variable, block in zip(variables, blocks, strict=True)
    }


def evaluate_deviance(graph: Graph, draws: DrawsByName) -> FloatArray:
    """Return the monitor `deviance` at `draws`, of the fully observed nodes; shape (draw,)."""
    plates = (plate for plate in graph.stochastic_plates if plate.is_observed)
    return -2 * _sum_log_densities(graph, plates, draws)


def evaluate_log_joint(graph: Graph, draws: DrawsByName) -> FloatArray:
    """Return the log joint density at `draws`, or -inf where it is undefined; shape (draw,)."""
    totals = _sum_log_densities(graph, graph.stochastic_plates, draws)
    return np.where(np.isnan(totals), -np.inf, totals)


def _sum_log_densities(
    graph: Graph, plates: Iterable[StochasticPlate], draws: DrawsByName
) -> FloatArray:
    if not draws:
        raise ModelError("the model has no unobserved variables")
    scope = TemporaryScope(MemoryAllocator(graph.state))
    total_address = scope.reserve_nodes(1)
    summands = [
        (total_address.repeat(factor.row_count), factor.value)
        for plate in plates
        for factor in build_factors(plate)
    ]
    kernel = DrawKernel(graph, scope, total_address, summands)
    return kernel.evaluate_draws(draws, len(next(iter(draws.values()))))[:, 0]
