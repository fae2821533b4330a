"""Construction of the observed and the latent plate of each stochastic statement."""

import numpy as np

from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.layout import AllocatedStatement, VariableLayout
from gibbsmith.graph.stochastic import StochasticPlate


def build_stochastic_plates(layout: VariableLayout) -> list[StochasticPlate]:
    """Return the plates of the stochastic statements in `layout`.

    Latent elements that are functions of other nodes become deterministic nodes of the layout's
    address space: an unobserved `dsum`, `dround` or `dinterval`, and the last missing cell of a
    multinomial whose total is random.
    """
    space = layout.address_space
    stochastic_plates = []
    for allocated in layout.stochastic_statements:
        for plate in _split_by_observation(layout, allocated):
            if not plate.is_observed:
                if plate.distribution.is_observable_function:
                    _define_as_function(space, plate)
                    continue
                has_total = plate.distribution.constraint == "total"
                if has_total and not plate.arguments[1].expr.is_constant:
                    plate.eliminate_last_cell()
            stochastic_plates.append(plate)
    return stochastic_plates


def _split_by_observation(
    layout: VariableLayout, allocated: AllocatedStatement
) -> list[StochasticPlate]:
    """Return the statement's observed plate, then its latent plate, omitting an empty one."""
    statement, loop_domain, _ = allocated
    rows, addresses = allocated.list_elements()
    latent_rows = rows[~layout.address_space.known_mask[addresses]]
    is_latent = np.bincount(latent_rows, minlength=loop_domain.row_count) > 0
    return [
        StochasticPlate(layout.lowering, statement, loop_domain.select_rows(np.flatnonzero(mask)))
        for mask in (~is_latent, is_latent)
        if mask.any()
    ]


def _define_as_function(space: AddressSpace, plate: StochasticPlate) -> None:
    value = plate.distribution.draw_value(*plate.arguments)
    space.define_nodes(plate.addresses, value.expand_elements()[1])
