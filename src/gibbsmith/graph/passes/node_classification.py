"""Classification of nodes as known, free or predictive, by reachability from the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.graph.dependencies import StrongComponent, find_ancestors, mark_read_addresses
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.stochastic import StochasticPlate


class NodeClassification(NamedTuple):
    """The role of each address. Each mask has shape (state_size + 1,).

    Attributes
    ----------
    state
        Shape (state_size,): the known values, and NaN elsewhere.
    known_mask
        Data, and deterministic nodes that depend only on data.
    latent_mask
        Unobserved elements of stochastic nodes.
    free_mask
        Latent elements of active nodes, which the sampler updates.
    active_nodes
        For each plate that has any, the indices of the nodes that are evidence (observed, censored
        or improper) or ancestors of evidence.
    """

    state: FloatArray
    known_mask: BoolArray
    latent_mask: BoolArray
    free_mask: BoolArray
    active_nodes: dict[StochasticPlate, IntArray]


def classify_nodes(
    space: AddressSpace, plates: Sequence[StochasticPlate], components: Sequence[StrongComponent]
) -> NodeClassification:
    """Classify the nodes of `plates`, given the `components` of all plates in topological order."""
    known_mask = space.known_mask[: space.size + 1]
    latent_mask = np.zeros(known_mask.size, bool)
    evidence_mask = np.zeros(known_mask.size, bool)
    for plate in plates:
        latent_mask[plate.addresses] = ~known_mask[plate.addresses]
        is_evidence = plate.is_censored or not plate.distribution.can_draw
        evidence_mask[plate.addresses] |= is_evidence or known_mask[plate.addresses]
        if plate.has_non_parent_bounds:
            mark_read_addresses(evidence_mask, plate.bound_dependencies)
    active_nodes = {
        plate: nodes
        for plate, nodes in find_ancestors(components, evidence_mask)
        if isinstance(plate, StochasticPlate)
    }
    free_mask = np.zeros(known_mask.size, bool)
    for plate, nodes in active_nodes.items():
        is_active = make_mask(nodes, plate.node_count)[plate.element_nodes]
        free_mask[plate.addresses] = is_active & ~known_mask[plate.addresses]
    state = space.values[: space.size]
    return NodeClassification(state, known_mask, latent_mask, free_mask, active_nodes)
