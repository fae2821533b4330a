"""The graph of a model on its data: plates, their order, and the factors of the joint density.

`gibbsmith.graph.builder` runs the passes that produce it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.graph.dependencies import StrongComponent, mark_read_addresses
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.passes.factorisation import Factorisation
from gibbsmith.graph.passes.node_classification import NodeClassification
from gibbsmith.graph.plates import Plate
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.syntax.variable_info import VariableInfo

type GraphFactory = Callable[[Mapping[str, FloatArray], bool], Graph]
"""Builds the graph of fixed statements from `(data, is_labelled)`."""


class Graph:
    """The results of the passes over a model and its data.

    A latent node is free if data depend on it, and predictive otherwise. Each mask has shape
    (state_size + 1,): the last entry absorbs clipped, out-of-range addresses.

    Attributes
    ----------
    address_space, layout, variables
        The addresses of the variables, and of the nodes that each statement defines.
    stochastic_plates, deterministic_plates
        All plates, except for deterministic nodes that were folded to constants.
    components
        The strongly connected components of the plates, in topological order.
    state, state_size, known_mask, latent_mask, free_mask, active_nodes
        See `NodeClassification`.
    factors, derived_plates, bounds
        See `Factorisation`.
    variable_info
        The metadata, by name, of the variables that have any.
    notes
        Warnings for the user, such as the names of unused data.
    """

    def __init__(
        self,
        *,
        layout: VariableLayout,
        stochastic_plates: list[StochasticPlate],
        deterministic_plates: list[Plate],
        components: list[StrongComponent],
        classification: NodeClassification,
        factorisation: Factorisation,
        data: Mapping[str, FloatArray],
        graph_factory: GraphFactory,
    ) -> None:
        self.layout = layout
        self.address_space = layout.address_space
        self.variables = layout.address_space.variables
        self.stochastic_plates = stochastic_plates
        self.deterministic_plates = deterministic_plates
        self.components = components
        self.state = classification.state
        self.state_size = classification.state.size
        self.known_mask = classification.known_mask
        self.latent_mask = classification.latent_mask
        self.free_mask = classification.free_mask
        self.active_nodes = classification.active_nodes
        self.factors = factorisation.factors
        self.derived_plates = factorisation.inliner.plates
        self.bounds = factorisation.bounds
        self.variable_info: Mapping[str, VariableInfo] = {}
        self.notes: list[str] = []
        self._inliner = factorisation.inliner
        self._data = data
        self._graph_factory = graph_factory

    def inline_expression(self, value: Expr, row_count: int) -> Expr:
        """Return `value`, on `row_count` rows, with definitions inlined as in `factors`."""
        return self._inliner.inline_expression(value, row_count, max_partitions=1)[0][1]

    @cached_property
    def labelled_graph(self) -> Graph:
        """The same graph, with each load and data column labelled by its source term."""
        return self._graph_factory(self._data, True)

    def build_prior_graph(self) -> Graph:
        """Return the graph in which the observed stochastic nodes of the data are missing."""
        masked_data = {
            name: np.where(np.isnan(values), np.reshape(self._data[name], values.shape), np.nan)
            for name, values in self.observed_values.items()
            if name in self._data
        }
        return self._graph_factory({**self._data, **masked_data}, False)

    @cached_property
    def observed_values(self) -> dict[str, FloatArray]:
        """The observed stochastic variables by name, with NaN for their other elements."""
        arrays: dict[str, FloatArray] = {}
        for plate in (x for x in self.stochastic_plates if x.is_observed):
            name, shape, address = variable = self.variables[plate.name]
            values = arrays.setdefault(name, np.full(shape, np.nan)).reshape(variable.size)
            values[plate.addresses - address] = self.state[plate.addresses]
        return arrays

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the variables with latent elements, in source order."""
        latent_names = {plate.name for plate in self.stochastic_plates if not plate.is_observed}
        return tuple(name for name in self.layout.statements_by_variable if name in latent_names)

    def get_predictive_nodes(self, plate: StochasticPlate) -> IntArray:
        """Return the indices of the nodes of `plate` that are not in `active_nodes`."""
        active_nodes = self.active_nodes.get(plate, np.zeros(0, int))
        return np.flatnonzero(~make_mask(active_nodes, plate.node_count))

    @cached_property
    def read_mask(self) -> BoolArray:
        """The mask of the addresses that some node reads directly."""
        mask = np.zeros(self.state_size + 1, bool)
        plates = (*self.deterministic_plates, *self.stochastic_plates)
        mark_read_addresses(
            mask, (value for plate in plates for value, _ in plate.iterate_inputs())
        )
        return mask
