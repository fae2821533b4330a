"""A Metropolis move of a discrete element together with the latent children that it governs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.expression import ROW, Expr, load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.primitive import (
    drop_interval,
    floor,
    is_between,
    less,
    log_indicator,
    select,
)
from gibbsmith.algebra.rewrite import select_rows, substitute_nodes
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.codegen.colouring import ChromaticLogDensity
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity, find_intersecting_loads
from gibbsmith.conditionals.prior_parameters import find_stale_nodes, get_prior_parameters
from gibbsmith.distributions.univariate import Univariate
from gibbsmith.graph.read_sets import get_static_addresses
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import RowRange, store, store_add
from gibbsmith.updates.acceptance import exceeds_threshold
from gibbsmith.updates.base import Update
from gibbsmith.updates.proposal import Candidate, PlanningContext, Proposal


class _Children(NamedTuple):
    """Elements whose prior `parameters` read the indicators at `parent_addresses`, one each."""

    block: ElementBlock
    distribution: Univariate
    parameters: list[Expr]
    parent_load: Expr
    parent_addresses: IntArray

    def select_elements(self, rows: IntArray) -> _Children:
        return _Children(
            self.block.select_elements(rows),
            self.distribution,
            [select_rows(parameter, rows) for parameter in self.parameters],
            select_rows(self.parent_load, rows),
            self.parent_addresses[rows],
        )


class _Exchange(NamedTuple):
    """Current and proposed values, of which rows `offsets[u]` to `offsets[u + 1]` are unit u's."""

    value: Expr
    other_value: Expr
    offsets: IntArray
    is_selected: Expr


class AncestralMetropolis(Update):
    """A Metropolis-Hastings move of each element z of `indicators` and its `children` x.

    It proposes another value z' uniformly, and x' from the children's prior q(x' | z'). With p the
    full conditional of both, the move is accepted with probability

        min(1, [p(z', x') / q(x' | z')] / [p(z, x) / q(x | z)]),

    which satisfies detailed balance. The prior of x cancels, so z can switch between a spike and a
    slab, or switch off a count, however improbable the present x is under z'.

    References
    ----------
    Hastings (1970), "Monte Carlo sampling methods using Markov chains and their applications".
    """

    method_name = "Metropolis moves that redraw children from their prior"

    def __init__(
        self,
        memory: MemoryAllocator,
        target: JointLogDensity,
        indicators: ElementBlock,
        children: Sequence[_Children],
    ) -> None:
        self.blocks = [indicators, *(x.block for x in children)]
        addresses = ElementBlock.from_blocks(self.blocks).addresses
        units = [np.searchsorted(indicators.addresses, x.parent_addresses) for x in children]
        self._density = ChromaticLogDensity(
            target.extract_subgraph(addresses),
            addresses,
            np.concatenate([np.arange(indicators.size), *units]),
        )
        self._indicators = indicators.select_elements(self._density.unit_order)
        # Children are sorted by the row of their indicator, so each colour class is a range.
        unit_rows = np.argsort(self._density.unit_order)
        self._children = [
            (
                x.select_elements(np.argsort(unit_rows[unit], kind="stable")),
                np.sort(unit_rows[unit]),
            )
            for x, unit in zip(children, units, strict=True)
        ]

    def emit_code(self, builder: KernelBuilder) -> None:
        size, density = self._indicators.size, self._density
        threshold_address, selection_address = (
            builder.memory.allocate_array(size) for _ in range(2)
        )
        log_threshold = load(threshold_address + ROW, EXTENDED_REAL)
        is_selected = load(selection_address + ROW)
        exchanges = self._emit_proposals(builder, threshold_address, selection_address)
        with density.iterate_colour_classes(builder) as rows:
            log_density = density.emit_log_density(builder)
            # A proposal outside the bounds has an infinite or NaN threshold, and is never stored.
            is_valid = less(drop_interval(log_threshold), np.inf)
            builder.emit_row_loop(
                rows, store_add(log_threshold, log_density), store(is_selected, is_valid)
            )
            _emit_exchanges(builder, rows, exchanges)
            is_accepted = exceeds_threshold(log_threshold, density.emit_log_density(builder))
            builder.emit_row_loop(rows, store(is_selected, select(is_accepted, 0, is_selected)))
            _emit_exchanges(builder, rows, exchanges)
            density.emit_descendant_update(builder)

    def _emit_proposals(
        self, builder: KernelBuilder, threshold_address: int, selection_address: int
    ) -> list[_Exchange]:
        """Emit all proposals, and each unit's log(uniform) + log q(x' | z') - log q(x | z)."""
        indicators, memory = self._indicators, builder.memory
        proposal_address = memory.allocate_array(indicators.size)
        count = make_column(indicators.upper - indicators.lower + 1)
        shifted = indicators.value + 1 + floor(random.draw_uniform() * (count - 1))
        proposal = load(proposal_address + ROW, indicators.interval)
        builder.emit_row_loop(
            indicators.size,
            store(
                proposal,
                select(less(make_column(indicators.upper), shifted), shifted - count, shifted),
            ),
            store(load(threshold_address + ROW), -random.draw_exponential()),
        )
        offsets: IntArray = np.arange(indicators.size + 1)
        exchanges = [_Exchange(indicators.value, proposal, offsets, load(selection_address + ROW))]
        for (block, distribution, parameters, parent_load, _), unit_rows in self._children:
            new_parent = load(make_column(proposal_address + unit_rows), parent_load.interval)
            new_parameters = [substitute_nodes(x, {parent_load: new_parent}) for x in parameters]
            draw_address = memory.allocate_array(block.size) + ROW
            builder.emit_row_loop(
                block.size, store(load(draw_address), distribution.draw_scalar(*new_parameters))
            )
            draw = load(draw_address, block.interval)
            is_in_bounds = is_between(
                make_column(block.lower), load(draw_address), make_column(block.upper)
            )
            log_ratio = drop_interval(distribution.log_density_formula(draw, *new_parameters))
            log_ratio -= drop_interval(distribution.log_density_formula(block.value, *parameters))
            builder.emit_row_loop(
                block.size,
                store_add(
                    load(make_column(threshold_address + unit_rows)),
                    log_ratio - log_indicator(is_in_bounds),
                ),
            )
            offsets = compute_group_offsets(unit_rows, indicators.size)
            is_selected = load(make_column(selection_address + unit_rows))
            exchanges.append(_Exchange(block.value, draw, offsets, is_selected))
        return exchanges


def _emit_exchanges(builder: KernelBuilder, units: RowRange, exchanges: list[_Exchange]) -> None:
    """Exchange the current and proposed values of those `units` that are selected."""
    for value, other_value, offsets, is_selected in exchanges:
        start, stop = (builder.emit_lookup(offsets, end) for end in (units.start, units.stop))
        mean_count = units.mean_count * offsets[-1] / (offsets.size - 1)
        builder.emit_row_loop(
            RowRange(start, stop, int(offsets[-1]), float(mean_count)),
            store(value, select(is_selected, other_value, value)),
            store(other_value, select(is_selected, value, other_value)),
        )


def propose_ancestral_moves(
    context: PlanningContext, blocks: Sequence[ElementBlock]
) -> Iterator[Proposal]:
    """Propose the update for each of `blocks` that has few values and governs one with many."""
    is_fixed = context.target.make_mask(np.zeros(0, int))
    for constraints in context.sum_constraints:
        is_fixed[constraints.addresses] = True
    blocks = [x for x in blocks if not (x.plate.constraint or is_fixed[x.addresses].any())]
    for indicators in filter(_has_few_values, blocks):
        matches = (
            _match_children(context, indicators, x) for x in blocks if not _has_few_values(x)
        )
        children = _drop_dependent_children(context, indicators, list(filter(None, matches)))
        if children:
            parent_addresses = np.concatenate([x.parent_addresses for x in children])
            parents = indicators.select_elements(np.isin(indicators.addresses, parent_addresses))
            build = partial(
                AncestralMetropolis, target=context.target, indicators=parents, children=children
            )
            changed_blocks = [parents, *(x.block for x in children)]
            yield Candidate(changed_blocks, AncestralMetropolis.method_name, build)


def _has_few_values(block: ElementBlock) -> bool:
    return block.is_integer and bool((block.upper - block.lower).max() < thresholds.MAX_STATE_COUNT)


def _match_children(
    context: PlanningContext, indicators: ElementBlock, block: ElementBlock
) -> _Children | None:
    """Return the elements of `block` whose untruncated prior reads exactly one of `indicators`."""
    plate, distribution = block.plate, block.plate.distribution
    if not (isinstance(distribution, Univariate) and distribution.can_draw) or plate.is_bounded:
        return None
    if not block.is_integer and (block.lower > 0).any():  # a draw could round to the bound
        return None
    if all(argument.expr.is_constant for argument in plate.arguments):
        return None
    parameters = get_prior_parameters(context.graph, block)
    mask = context.target.make_mask(indicators.addresses)
    loads = {node for parameter in parameters for node in find_intersecting_loads(parameter, mask)}
    if len(loads) != 1:
        return None
    [parent_load] = loads
    if (addresses := get_static_addresses(parent_load, block.size)) is None:
        return None
    children = _Children(block, distribution, parameters, parent_load, addresses)
    return children.select_elements(np.flatnonzero(mask[addresses]))


def _drop_dependent_children(
    context: PlanningContext, indicators: ElementBlock, children: list[_Children]
) -> list[_Children]:
    """Keep the `children` whose parameters read nothing else that is changed, or out of date."""
    if not children:
        return []
    addresses = ElementBlock.from_blocks([indicators, *(x.block for x in children)]).addresses
    mask: BoolArray = context.target.extract_subgraph(addresses).changed_mask
    mask[indicators.addresses] = False
    mask |= find_stale_nodes(context.graph, context.target)
    return [x for x in children if not any(find_intersecting_loads(y, mask) for y in x.parameters)]
