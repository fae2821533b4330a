"""Draws from the prior and posterior predictive distributions, keyed by display name."""

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.rewrite import substitute_nodes
from gibbsmith.execution.memory_guard import guard_memory
from gibbsmith.functions.lazy_array import map_elements
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses, sort_topologically
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.posterior.draws import Draws
from gibbsmith.predictive import simulation
from gibbsmith.predictive.draw_batches import (
    ArraysByName,
    PointwiseFunction,
    PointwiseUnavailableError,
    collect_pointwise_arrays,
    get_category_shifts,
    group_elements,
    list_element_addresses,
)
from gibbsmith.predictive.draw_kernel import DrawKernel, DrawsByName
from gibbsmith.predictive.observations import (
    Observations,
    is_generated_indicator,
    list_target_addresses,
)
from gibbsmith.sampling.categories import to_display_values
from gibbsmith.syntax.ast import Call, Reference


@limit_blas_threads()
def sample_prior_predictive(graph: Graph, draw_count: int, seed: int) -> ArraysByName:
    """Return (`draw_count`, *shape) prior draws of every variable of `graph`, using `seed`."""
    names = graph.layout.statements_by_variable.keys() & graph.variables.keys()
    value_count = draw_count * sum(graph.variables[name].size for name in names)
    with guard_memory(f"{draw_count:,} draws from the prior", value_count, "Lower draws."):
        return to_display_values(graph, simulation.simulate_prior(graph, draw_count, seed))


@limit_blas_threads()
def sample_posterior_predictive(graph: Graph, draws: Draws, seed: int) -> ArraysByName:
    """Return (chain, draw, *shape) replicates of the responses at `draws`, using `seed`."""
    return collect_pointwise_arrays(graph, draws, compile_replicates(graph, seed))


def compile_replicates(graph: Graph, seed: int) -> PointwiseFunction:
    """Return the function that draws each response of `graph` given its parents, using `seed`.

    A response is a variable with an observed or censored element. Its missing and censored elements
    are drawn too, without their censoring.
    """
    scope = TemporaryScope(MemoryAllocator(graph.state))
    offset = scope.memory.allocate_array(graph.state_size, np.nan)
    observations = Observations(graph, scope)
    is_reported = observations.observed_mask.copy()
    is_reported[observations.term_addresses[observations.censored_mask]] = True
    is_response = np.zeros_like(is_reported)
    is_replicated = observations.censored_mask | observations.summand_mask
    for plate in graph.stochastic_plates:
        span, addresses = graph.variables[plate.name].span, list_target_addresses(plate)[1]
        if is_replicated[addresses].any():
            is_replicated[addresses] |= graph.latent_mask[addresses] & ~graph.free_mask[addresses]
        if is_reported[span].any() and not is_generated_indicator(graph, plate):
            is_response[addresses] = plate.distribution.can_draw
            if plate.distribution.is_observable_function:  # a missing element is deterministic
                is_response[span] |= (
                    graph.address_space.defined_mask[span] & ~graph.known_mask[span]
                )
    if not is_response.any():
        raise PointwiseUnavailableError("This needs a model with observations.")
    is_replicated |= is_response
    is_drawn, functions = np.zeros_like(is_replicated), []
    for plate in graph.stochastic_plates:
        addresses = list_target_addresses(plate)[1]
        if not is_replicated[addresses].any():
            continue
        is_drawn[addresses] = is_replicated[addresses]
        scope.location, nodes = plate.statement.location, np.arange(plate.node_count)
        if plate.distribution.is_observable_function:
            functions.append(plate)
        elif plate.distribution.constraint == "total":  # `draw_nodes` omits an eliminated cell
            arguments = (argument.select_rows(nodes, scope) for argument in plate.arguments)
            value = plate.distribution.draw_value(*arguments).expand_elements()[1]
            scope.define_nodes(addresses + offset, value)
        else:
            scope.define_nodes(addresses + offset, plate.draw_nodes(nodes, scope)[1])
    if functions:
        _replicate_functions(graph, scope, functions, is_response & ~is_drawn, is_drawn, offset)
    elements = group_elements(graph, is_response)
    addresses = list_element_addresses(elements)
    kernel = DrawKernel(graph, scope, addresses + offset)
    shifts, generator = get_category_shifts(graph)[addresses], np.random.default_rng(seed)

    def simulate_batch(batch: DrawsByName, draw_count: int) -> FloatArray:
        return kernel.evaluate_draws(batch, draw_count, generator) - shifts

    return PointwiseFunction(elements, kernel, simulate_batch)


def _replicate_functions(
    graph: Graph,
    scope: TemporaryScope,
    plates: list[StochasticPlate],
    missing_mask: BoolArray,
    drawn_mask: BoolArray,
    offset: int,
) -> None:
    """Define the observable functions `plates` on the replicates of their arguments.

    On the arguments' current values, they would reproduce the data. `missing_mask` has their
    missing elements, and `drawn_mask` those with a replicate at their address plus `offset`.
    """
    required_mask, is_replicated = missing_mask.copy(), drawn_mask.copy()
    for plate in plates:
        mark_read_addresses(required_mask, (x.expand_elements()[1] for x in plate.arguments))
    ancestors = []
    for ancestor, nodes in find_ancestors(
        sort_topologically(graph.deterministic_plates), required_mask
    ):
        if not isinstance(ancestor, DeterministicPlate):
            continue
        if (undrawn_nodes := nodes[~drawn_mask[ancestor.addresses[nodes]]]).size:
            ancestors.append(ancestor.select_nodes(undrawn_nodes))
            is_replicated[ancestors[-1].addresses] = True

    def load_replicates(addresses: IntArray) -> Expr:
        return load(make_column(addresses + offset * is_replicated.take(addresses, mode="clip")))

    def redirect_loads(value: Expr) -> Expr:
        reads = (read for read in value.loads if read.args[0].is_constant)
        return substitute_nodes(
            value, {x: load_replicates(ReadSet.from_load(x).base_addresses) for x in reads}
        )

    for ancestor in ancestors:
        value = redirect_loads(ancestor.value)
        scope.define_nodes(
            ancestor.addresses + offset, value, ancestor.reduction, ancestor.row_nodes
        )
    for plate in plates:
        nodes = np.arange(plate.node_count)
        arguments = [
            map_elements(redirect_loads, x.select_rows(nodes, scope)) for x in plate.arguments
        ]
        assert isinstance(plate.statement.value, Call)
        term, first = plate.statement.value.arguments[0], arguments[0]
        is_folded = not first.dims and first.expr.is_constant  # as if no value is censored
        if is_folded and isinstance(term, Reference) and term.name in graph.variables:
            subarray = graph.layout.lowering.lower_subarray(term, plate.loop_domain)
            addresses = subarray.get_addresses(nodes, np.zeros_like(nodes))
            arguments[0] = first.make_scalar(load_replicates(addresses))
        value = plate.distribution.draw_value(*arguments).expand_elements()[1]
        scope.define_nodes(list_target_addresses(plate)[1] + offset, value)
