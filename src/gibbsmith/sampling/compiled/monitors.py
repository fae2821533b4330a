"""Select the variables that a run records, and emit the code that computes them for each draw."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.codegen.loops import emit_factor_sum
from gibbsmith.errors import ModelError, suggest_name
from gibbsmith.graph.codegen import TemporaryScope, emit_components
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.lowering.address_space import AllocatedVariable
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import get_address
from gibbsmith.posterior.draw_layout import IndexArray
from gibbsmith.sampling.protocol import RecordedVariable
from gibbsmith.updates.mcmc.permutation import RandomPermutation

DEVIANCE = "deviance"
_MAX_IMPLICIT_MONITOR_SIZE = 100  # elements of an unmonitored top-level parameter; empirical


def get_default_monitors(graph: Graph) -> list[str]:
    """Return the latent variables, and the deterministic ones that are scalars or never read."""
    is_random = graph.address_space.defined_mask[: graph.state_size] & ~graph.known_mask[:-1]
    parameters = set(graph.parameter_names)
    parameters |= {
        name for name, x in graph.variable_info.items() if x.indicator_name in parameters
    }
    variables = (
        graph.variables[name]
        for name in graph.layout.statements_by_variable
        if name in graph.variables
    )
    return [
        variable.name
        for variable in variables
        if variable.name in parameters
        or (
            is_random[variable.span].any()
            and (variable.size == 1 or not graph.read_mask[variable.span].any())
        )
    ]


def _find_top_level_parameters(graph: Graph) -> list[str]:
    """Return the small parameters whose priors have constant arguments."""
    plates = (plate for plate in graph.active_nodes if not plate.is_observed)
    names = (
        plate.name
        for plate in plates
        if all(value.is_constant for value, _ in plate.iterate_inputs())
    )
    return [name for name in names if graph.variables[name].size <= _MAX_IMPLICIT_MONITOR_SIZE]


def simulate_predictive_nodes(graph: Graph, scope: TemporaryScope, addresses: IntArray) -> None:
    """Define in `scope` a random draw of each predictive node that `addresses` depend on."""
    if not (graph.latent_mask & ~graph.free_mask).any():
        return
    for plate, nodes in find_ancestors(
        graph.components, make_mask(addresses, graph.state_size + 1)
    ):
        if isinstance(plate, StochasticPlate):
            predictive_nodes = nodes[
                make_mask(graph.get_predictive_nodes(plate), plate.node_count)[nodes]
            ]
            if predictive_nodes.size:
                scope.simulate_nodes(plate, predictive_nodes)


class MonitorSet:
    """The recorded variables: `monitor`, and top-level parameters for the stopping rule.

    The deviance has no address in the model's state, and is marked by the address -1.
    """

    def __init__(
        self, graph: Graph, monitor: Sequence[str] | None, permutations: Sequence[RandomPermutation]
    ) -> None:
        self._graph = graph
        monitored_names = list(
            dict.fromkeys(get_default_monitors(graph) if monitor is None else monitor)
        )
        if not monitored_names:
            raise ModelError(
                "there is nothing to sample: every node of the model is data or computed from data"
            )
        self._permutations = [
            permutation
            for permutation in permutations
            if permutation.variable_name in monitored_names
        ]
        implicit_names = [
            name
            for name in _find_top_level_parameters(graph)
            if all(permutation.variable_name != name for permutation in permutations)
        ]
        self._graph_variables = [
            self._resolve_variable(name)
            for name in dict.fromkeys([*monitored_names, *implicit_names])
        ]
        is_integer, is_continuous_latent = self._classify_elements()
        starts = np.cumsum([0, *(variable.size for variable in self._graph_variables)]).tolist()
        self.variables = tuple(
            RecordedVariable(
                variable.name,
                variable.shape,
                start,
                variable.name in monitored_names,
                variable.address >= 0 and bool(is_integer[variable.span].all()),
            )
            for variable, start in zip(self._graph_variables, starts, strict=False)
        )
        self.is_continuous_latent = np.concatenate(
            [
                is_continuous_latent[variable.span] if variable.address >= 0 else [False]
                for variable in self._graph_variables
            ]
        )

    @property
    def column_count(self) -> int:
        return self.is_continuous_latent.size

    def find_columns(self, addresses: IntArray) -> IndexArray:
        """Return the column that records each of the (n,) `addresses`, or -1 if none does."""
        columns = np.full(self._graph.state_size, -1)
        for variable, recorded in zip(self._graph_variables, self.variables, strict=True):
            if variable.address >= 0:
                columns[variable.span] = recorded.start_column + np.arange(variable.size)
        selected_columns: IndexArray = columns[addresses]
        return selected_columns

    def store_constant_elements(self, memory: FloatArray) -> None:
        """Write the variables' data and undefined elements, which no kernel sets, to `memory`."""
        graph = self._graph
        for variable in self._graph_variables:
            if variable.address >= 0:
                span = variable.span
                is_constant = graph.known_mask[span] | ~graph.address_space.defined_mask[span]
                np.copyto(memory[span], graph.state[span], where=is_constant)

    def _resolve_variable(self, name: str) -> AllocatedVariable:
        variables = self._graph.variables
        if name in variables or name == DEVIANCE:
            return variables.get(name) or AllocatedVariable(name, (), -1)
        base_name = name.partition("[")[0]
        hint = (
            f"Monitor the entire variable, {base_name}."
            if base_name in variables
            else suggest_name(name, [*variables, DEVIANCE])
        )
        if name.lower() in ("pd", "popt", "dic", "waic"):
            hint = "Call fit.dic() or fit.waic(), which need no monitor."
        raise ModelError(f"cannot monitor {name}: the model has no such variable", hint=hint)

    def _classify_elements(self) -> tuple[BoolArray, BoolArray]:
        """Return masks over addresses of the integer and the continuous latent elements."""
        graph = self._graph
        is_integer = graph.bounds.is_integer.copy()
        for plate in graph.deterministic_plates:
            [(value, _)] = plate.iterate_inputs()
            is_integer[plate.addresses] |= value.interval.is_integer
        return is_integer, graph.free_mask & ~is_integer & (graph.bounds.lower < graph.bounds.upper)

    def emit_recorder(self, builder: KernelBuilder, row: Expr) -> None:
        """Emit code that computes the variables and copies them to `row` of the output array."""
        with ExitStack() as exit_stack:
            for permutation in self._permutations:
                exit_stack.enter_context(permutation.emit_temporary_permutation(builder))
            self._emit_draw_output(builder, row)

    def _emit_draw_output(self, builder: KernelBuilder, row: Expr) -> None:
        graph, scope = self._graph, TemporaryScope(builder.memory)
        required_mask = np.zeros(graph.state_size + 1, bool)
        for variable in self._graph_variables:
            required_mask[variable.span] = variable.address >= 0
        simulate_predictive_nodes(graph, scope, np.flatnonzero(required_mask))
        has_deviance = any(variable.address < 0 for variable in self._graph_variables)
        observed_factors = [
            factor
            for plate in graph.stochastic_plates
            if plate.is_observed and has_deviance
            for factor in build_factors(plate)
        ]
        mark_read_addresses(required_mask, (factor.value for factor in observed_factors))
        emit_components(
            builder,
            scope.find_required_components(
                np.flatnonzero(required_mask), graph.deterministic_plates
            ),
        )
        deviance = builder.memory.allocate_scalar()
        if has_deviance:
            emit_factor_sum(builder, observed_factors, deviance)
            builder.emit_assignment(deviance, -2 * deviance)
        variables = (
            variable._replace(address=get_address(deviance)) if variable.address < 0 else variable
            for variable in self._graph_variables
        )
        builder.emit_output_copy(
            row, [(variable.address, variable.address + variable.size) for variable in variables]
        )
