"""Metropolis updates of elements whose sum is fixed, as by `dsum` or a multinomial."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import exp
from gibbsmith.algebra.expression import load, make_column
from gibbsmith.algebra.interval import EXTENDED_REAL, MAX_FINITE, POSITIVE, Interval
from gibbsmith.algebra.primitive import floor, is_between, less, logical_and, select
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.codegen.colouring import ChromaticLogDensity
from gibbsmith.codegen.loops import allocate_row_array, get_array_slice
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.passes.fixed_sums import FixedSums
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.updates.acceptance import exceeds_threshold
from gibbsmith.updates.base import Update
from gibbsmith.updates.proposal import (
    Candidate,
    PlanningContext,
    Proposal,
)

_INDEX_INTERVAL = Interval(0, MAX_FINITE, is_integer=True)

# All empirical.
_PROPOSALS_PER_ELEMENT = 2
_MAX_PROPOSALS = 64  # per sum and update
_LOG_SCALE_JITTER = 2  # the log of the proposal scale varies uniformly by this much either way
_SCALE_REDUCTION = 10  # divides the scale of a sum whose elements did not move in a window


class FixedSumMetropolis(Update):
    """Random-walk Metropolis steps that transfer an amount between two elements of a sum.

    Each step draws an ordered pair (i, j) uniformly, and a positive amount d independently of the
    state, and proposes

        x'[i] = x[i] - d,    x'[j] = x[j] + d.

    The pair (j, i) reverses the move and is equally likely, so the proposal is symmetric. Accepting
    with probability min(1, p(x') / p(x)) therefore leaves the posterior invariant. The amount is
    exponential with a jittered scale, and is rounded up for integers.

    Parameters
    ----------
    target
        The log density p.
    blocks
        The elements, by plate.
    sum_constraints
        The addresses of the elements, and the sum to which each belongs.
    bounds
        The bounds of every address.

    References
    ----------
    Diaconis and Sturmfels (1998), "Algebraic algorithms for sampling from conditional
    distributions".
    """

    method_name = "Metropolis moves between pairs of elements, because their total is fixed"

    def __init__(
        self,
        memory: MemoryAllocator,
        target: JointLogDensity,
        blocks: list[ElementBlock],
        sum_constraints: FixedSums,
        bounds: AddressBounds,
    ) -> None:
        addresses = sum_constraints.addresses
        self.blocks = blocks
        self._sum_constraints = sum_constraints
        self._is_integer = bounds.is_integer[addresses[0]]
        self._bounds = bounds.lower[addresses], bounds.upper[addresses]
        self._batched_density = ChromaticLogDensity(
            target.extract_subgraph(addresses), addresses, sum_constraints.sum_indices
        )
        sum_count = self._batched_density.unit_order.size
        self._proposal_scale = allocate_row_array(memory, sum_count, POSITIVE, 1.0)

    def emit_code(self, builder: KernelBuilder) -> None:
        density, memory, constraints = self._batched_density, builder.memory, self._sum_constraints
        sum_count = density.unit_order.size
        offsets = compute_group_offsets(constraints.sum_indices, sum_count)
        sum_sizes = np.diff(offsets)
        first_element = make_column(offsets[:-1][density.unit_order])
        size = make_column(1.0 * sum_sizes[density.unit_order])
        address_table, lower_table, upper_table = (
            memory.allocate_constants(table) for table in (constraints.addresses, *self._bounds)
        )
        scale = self._proposal_scale
        source_index, destination_index = (
            allocate_row_array(memory, sum_count, _INDEX_INTERVAL) for _ in range(2)
        )
        log_density, previous_source, previous_destination = (
            allocate_row_array(memory, sum_count, EXTENDED_REAL) for _ in range(3)
        )
        source, destination = (
            load(load(address_table + index, _INDEX_INTERVAL))
            for index in (source_index, destination_index)
        )
        proposal_count = min(_PROPOSALS_PER_ELEMENT * int(sum_sizes.max()), _MAX_PROPOSALS)

        with density.iterate_colour_classes(builder) as rows:
            builder.emit_row_loop(rows, store(log_density, density.emit_log_density(builder)))
            with builder.emit_loop(proposal_count):
                has_pair = less(1, size)
                i = floor(random.draw_uniform() * size)
                j = floor(random.draw_uniform() * (size - 1))
                j += select(less(j, i), 0, has_pair)
                builder.emit_row_loop(
                    rows,
                    store(source_index, first_element + i),
                    store(destination_index, first_element + j),
                )
                amount = scale * random.draw_exponential()
                amount *= exp(_LOG_SCALE_JITTER - 2 * _LOG_SCALE_JITTER * random.draw_uniform())
                amount = floor(amount) + 1 if self._is_integer else amount
                new_source, new_destination = source - amount, destination + amount
                lower, upper = (
                    load(lower_table + source_index),
                    load(upper_table + destination_index),
                )
                is_feasible = logical_and(
                    logical_and(has_pair, is_between(lower, new_source, MAX_FINITE)),
                    is_between(-MAX_FINITE, new_destination, upper),
                )
                builder.emit_row_loop(
                    rows,
                    store(previous_source, source),
                    store(previous_destination, destination),
                    store(source, select(is_feasible, new_source, source)),
                    store(destination, select(is_feasible, new_destination, destination)),
                )
                new_log_density = density.emit_log_density(builder)
                log_threshold = log_density - random.draw_exponential()
                is_accepted = exceeds_threshold(log_threshold, new_log_density)
                builder.emit_row_loop(
                    rows,
                    store(log_density, select(is_accepted, new_log_density, log_density)),
                    store(source, select(is_accepted, source, previous_source)),
                    store(destination, select(is_accepted, destination, previous_destination)),
                )
            density.emit_descendant_update(builder)

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        if len(window.draws) < 2:
            return
        sum_indices, order = self._sum_constraints.sum_indices, self._batched_density.unit_order
        element_sds: FloatArray = window.get_values(self._sum_constraints.addresses).std(axis=0)
        mean_sds: FloatArray = np.bincount(sum_indices, element_sds) / np.bincount(sum_indices)
        scales = memory[get_array_slice(self._proposal_scale, order.size)]
        scales[:] = np.where(mean_sds[order] > 0, mean_sds[order], scales / _SCALE_REDUCTION)


def propose_fixed_sum_moves(
    context: PlanningContext, blocks: Sequence[ElementBlock]
) -> Iterator[Proposal]:
    """Propose the update for the elements of `blocks` in each set of fixed sums."""
    for constraints in context.sum_constraints:
        subblocks = (
            block.select_elements(np.isin(block.addresses, constraints.addresses))
            for block in blocks
        )
        if members := [subblock for subblock in subblocks if subblock.size]:
            build = partial(
                FixedSumMetropolis,
                target=context.target,
                blocks=members,
                sum_constraints=constraints,
                bounds=context.graph.bounds,
            )
            yield Candidate(members, "Metropolis moves", build)
