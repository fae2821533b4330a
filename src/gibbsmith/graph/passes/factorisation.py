"""Factorisation of the joint density, with definitions inlined and bounds inferred.

Inlining and bounds analysis share one traversal in topological order: the bounds of a node depend
on its inlined parents, and inlining simplifies expressions by the bounds of the nodes they read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.expression import get_terms, sum_terms
from gibbsmith.graph.dependencies import (
    StrongComponent,
    find_ancestors,
    mark_read_addresses,
    sort_topologically,
)
from gibbsmith.graph.factors import Factor, build_factors
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.passes import checks
from gibbsmith.graph.passes.bounds_analysis import (
    AddressBounds,
    absorb_bound_conditions,
    set_support_bounds,
)
from gibbsmith.graph.passes.inlining import Inliner
from gibbsmith.graph.passes.node_classification import NodeClassification
from gibbsmith.graph.passes.source_labels import make_relabeller
from gibbsmith.graph.passes.structural_zeros import find_structural_zeros
from gibbsmith.graph.plates import Plate
from gibbsmith.graph.stochastic import StochasticPlate


class Factorisation(NamedTuple):
    """The joint density of the data and the free nodes.

    Attributes
    ----------
    factors
        Their sum is the log density within `bounds`, up to a constant. They read free nodes, and
        the deterministic nodes that could not be inlined.
    bounds
        The bounds of each address.
    inliner
        Holds the definitions. Its `plates` are the derived plates: the deterministic ancestors of
        the factors, in topological order.
    """

    factors: list[Factor]
    bounds: AddressBounds
    inliner: Inliner


def factorise_joint_density(
    layout: VariableLayout,
    stochastic_plates: Sequence[StochasticPlate],
    deterministic_plates: Sequence[Plate],
    components: Sequence[StrongComponent],
    classification: NodeClassification,
) -> Factorisation:
    """Return the factors of the active nodes in `classification`, and the bounds of all nodes.

    `components` holds `stochastic_plates` and `deterministic_plates` in topological order.
    """
    space = layout.address_space
    bounds = AddressBounds(space)
    source_factors = [
        _drop_constant_terms(layout, bounds, active_factor)
        for plate, nodes in classification.active_nodes.items()
        for factor in build_factors(plate)
        if (active_factor := factor.select_nodes(nodes)).row_count
    ]
    required_mask = np.zeros(classification.known_mask.size, bool)
    mark_read_addresses(required_mask, (factor.value for factor in source_factors))
    definitions = sort_topologically(deterministic_plates)
    required_nodes = dict(find_ancestors(definitions, required_mask))
    recursive_plates = {x for group in definitions if group.is_recursive for x in group.plates}
    definition_order = {x: i for i, group in enumerate(definitions) for x in group.plates}

    relabeller = make_relabeller(layout.allocated_statements, space) if space.is_labelled else None
    inliner = Inliner(space, bounds, relabeller)
    for plate in stochastic_plates:
        set_support_bounds(
            classification, bounds, plate, lambda limit, row_count: [(np.arange(row_count), limit)]
        )
    for plate in stochastic_plates:
        checks.check_discreteness(space, classification, bounds, plate)
    for component in components:
        for member in sorted(component.plates, key=lambda x: definition_order.get(x, -1)):
            if member in required_nodes:
                required_plate = member.select_nodes(required_nodes[member])
                inliner.add_plate(required_plate, member in recursive_plates)
            elif isinstance(member, StochasticPlate) and member in classification.active_nodes:
                set_support_bounds(classification, bounds, member, inliner.inline_expression)
                if member.constraint == "simplex" and not member.is_observed:
                    zeros = find_structural_zeros(space, classification, bounds, member, inliner)
                    bounds.lower[zeros] = bounds.upper[zeros] = 0

    factors = []
    for factor in source_factors:
        assert factor.row_nodes is not None and factor.plate is not None
        for rows, value in inliner.inline_expression(factor.value, factor.row_count):
            inlined = Factor(value, rows.size, factor.plate, factor.row_nodes[rows])
            space.location = factor.plate.statement.location
            checks.check_subscripts(space, classification, bounds, value, rows.size)
            inlined = absorb_bound_conditions(classification, bounds, inlined)
            factors.append(_drop_constant_terms(layout, bounds, inlined))
    return Factorisation(factors, bounds, inliner)


def _drop_constant_terms(layout: VariableLayout, bounds: AddressBounds, factor: Factor) -> Factor:
    """Return `factor` without its constant terms, after checking that none is log(0)."""
    checks.check_nonzero_density(layout, bounds, factor)
    return factor._replace(value=sum_terms(x for x in get_terms(factor.value) if not x.is_constant))
