"""Forward simulation of a graph while it is built: for a data block, and for checks."""

from collections.abc import Mapping

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.errors import DataError, ModelError
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses
from gibbsmith.graph.graph import Graph
from gibbsmith.native.jit import Kernel, compile_kernels
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator

# The name in a model's data of the seed of its data block. It is stored with the data, so that a
# saved fit and a worker simulate the same values. No BUGS variable can have this name.
DATA_BLOCK_SEED_NAME = ".RNG.seed"


def compile_simulation(
    graph: Graph, scope: TemporaryScope, addresses: IntArray
) -> tuple[Kernel, FloatArray]:
    """Return a kernel that draws `addresses`, shape (n,), from the prior, and its memory.

    `scope` may already define nodes that read those of `graph`. An improper node stays NaN.
    """
    required_mask = make_mask(addresses, scope.memory.size + 1)
    mark_read_addresses(required_mask, (x for y in scope.plates for x, _ in y.iterate_inputs()))
    ancestors = dict(find_ancestors(graph.components, required_mask))
    for plate in graph.stochastic_plates:
        if plate in ancestors and not plate.is_observed and plate.distribution.can_draw:
            scope.simulate_nodes(plate, ancestors[plate])
    builder = KernelBuilder(scope.memory, vectorised=False)
    emit_components(builder, scope.find_required_components(addresses, graph.deterministic_plates))
    [kernel] = compile_kernels([], [builder])
    return kernel, scope.memory.create_vector()


def evaluate_data_block(block: Graph, data: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    """Return the values of the variables that `block` defines. `data` may hold its seed."""
    if block.free_mask.any():
        plate = next(x for x in block.stochastic_plates if block.free_mask[x.addresses].any())
        cause = f"in a data block, data cannot depend on {plate.name}, which is random"
        raise ModelError(cause, plate.statement.location)
    state = block.state
    if block.deterministic_plates or block.parameter_names:
        state = _simulate_data_block(block, int(data.get(DATA_BLOCK_SEED_NAME, 0)))
    names = block.layout.statements_by_variable
    variables = (block.variables[name] for name in names if name in block.variables)
    return {x.name: state[x.span].reshape(x.shape).copy() for x in variables}


def _simulate_data_block(block: Graph, seed: int) -> FloatArray:
    scope = TemporaryScope(MemoryAllocator(block.state))
    kernel, state = compile_simulation(block, scope, np.arange(block.state_size))
    kernel(state, np.random.default_rng(seed))
    for allocated in block.layout.allocated_statements:
        addresses = allocated.list_elements()[1]
        if (nan_addresses := addresses[np.isnan(state[addresses])]).size:
            name = block.address_space.format_element_name(int(nan_addresses[0]))
            raise DataError(
                f"in the data block, {name} is not a number",
                allocated.statement.location,
                "A random draw has made one of its parameters or arguments invalid.",
            )
    return state
