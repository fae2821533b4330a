"""Elimination of observed `dsum` constraints that a fixed-sum update cannot maintain.

The constraint is solved for one term. In `y ~ dsum(a, 2 * b)`, a becomes `y - 2 * b`, and its
density becomes a likelihood for b.
"""

from collections.abc import Sequence

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import Expr, sum_terms
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.read_sets import ReadSet, get_static_addresses
from gibbsmith.graph.stochastic import StochasticPlate


def eliminate_sum_constraints(space: AddressSpace, plates: Sequence[StochasticPlate]) -> None:
    """Solve each such `dsum` in `plates` for one term, which becomes deterministic in `space`.

    Both arguments are modified. A continuous term is preferred, and then the last term.
    """
    terms_by_plate = {
        plate: [plate.broadcast_to_elements(x) for x in plate.arguments]
        for plate in plates
        if plate.distribution.name == "dsum"
    }
    if not terms_by_plate:
        return
    plate_indices, use_counts = np.full(space.size, -1), np.zeros(space.size, int)
    for index, plate in enumerate(plates):
        plate_indices[plate.addresses] = np.where(space.known_mask[plate.addresses], -1, index)
    for plate, terms in terms_by_plate.items():
        for read in (x for term in terms for x in term.loads):
            np.add.at(
                use_counts,
                ReadSet.from_load(read).list_row_address_pairs(plate.addresses.size)[1],
                1,
            )

    for plate, terms in terms_by_plate.items():
        term_addresses = [_get_load_addresses(x, plate.addresses.size) for x in terms]
        latent_addresses = np.concatenate(
            [np.zeros(0, int), *(x for x in term_addresses if x is not None)]
        )
        latent_addresses = latent_addresses[~space.known_mask[latent_addresses]]
        has_only_node_terms = all(
            x.is_constant or y is not None for x, y in zip(terms, term_addresses, strict=True)
        )
        discreteness = {
            plates[x].distribution.is_discrete
            for x in np.unique(plate_indices[latent_addresses])
            if x >= 0
        }
        if (
            has_only_node_terms
            and len(discreteness) < 2
            and (plate_indices[latent_addresses] >= 0).all()
            and (use_counts[latent_addresses] == 1).all()
        ):
            continue
        candidates = [
            (not distribution.is_discrete, index, addresses)
            for index, addresses in enumerate(term_addresses)
            if addresses is not None and (use_counts[addresses] == 1).all()
            if plate_indices[addresses].min() == plate_indices[addresses].max() >= 0
            if not (
                distribution := plates[plate_indices[addresses[0]]].distribution
            ).is_multivariate
        ]
        if candidates:
            _, index, addresses = max(candidates, key=lambda x: x[:2])
            space.location = plate.statement.location
            remaining_sum = sum_terms(terms[:index] + terms[index + 1 :])
            space.define_nodes(addresses, space.load_nodes(plate.addresses) - remaining_sum)
            plates[plate_indices[addresses[0]]].make_deterministic(addresses)
            plate.log_density_terms = []


def _get_load_addresses(term: Expr, row_count: int) -> IntArray | None:
    return get_static_addresses(term, row_count) if term.op == "load" else None
