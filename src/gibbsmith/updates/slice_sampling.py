"""Quantile slice sampling, for any scalar element whose log density can be evaluated."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import log, sqrt
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ONE, ROW, ZERO, Expr, load
from gibbsmith.algebra.interval import BINARY, EXTENDED_REAL, POSITIVE, REAL
from gibbsmith.algebra.primitive import (
    clamp,
    equal,
    floor,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    select,
)
from gibbsmith.algebra.row_indexing import sort_unique_values
from gibbsmith.codegen.batched_density import BatchedLogDensity
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.distributions.finite_support import Categorical
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import RowRange, Store, store, store_add
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.interval import (
    ExtendedTransform,
    IntervalEndpoints,
    IntervalTransform,
)
from gibbsmith.updates.acceptance import exceeds_threshold
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, Proposal

_MAX_PROPOSALS = 100  # per update; after this many rejections the element keeps its value
# One more step evaluates the initial value, and another restores it after the last rejection.
_MAX_STEPS = _MAX_PROPOSALS + 2
_MAX_STANDARDISED_VALUE = 1e15  # keeps |w| below 1 in double precision

# All empirical.
_EXPECTED_SCALAR_STEPS = 4  # for the cost estimate
# A batch stops when the fraction of active searches is at most max(f, 0), where f is uniform on
# (-0.1, 0.3).
_UNFINISHED_FRACTION_WIDTH = 0.4
_UNFINISHED_FRACTION_SHIFT = 0.1
_SCALE_REDUCTION = 10  # divides the scale of an element that did not move in a window
_DISCARDED_WINDOW_DIVISOR = 4  # tuning ignores the first quarter of a window

type _Variant = Literal["real", "integer", "extended"]


class _SliceState(NamedTuple):
    """Loads of the state of one search per row. Points and brackets are values of w in (-1, 1)."""

    location: Expr
    scale: Expr
    initial_point: Expr
    proposed_point: Expr
    left: Expr
    right: Expr
    initial_value: Expr
    initial_excess: Expr
    log_threshold: Expr
    log_weight: Expr
    is_active: Expr

    @classmethod
    def from_addresses(cls, addresses: Sequence[Expr]) -> _SliceState:
        bounds = (REAL, POSITIVE, *[REAL] * 6, EXTENDED_REAL, EXTENDED_REAL, BINARY)
        return cls(*map(load, addresses, bounds, strict=False))

    def start_search(self, x: Expr, transform: IntervalTransform) -> list[Store]:
        """Return the stores that start a search from the value `x`."""
        u = x + random.draw_uniform() if transform.is_integer else transform.to_unconstrained(x)
        t = clamp(
            (u - self.location) / self.scale, -_MAX_STANDARDISED_VALUE, _MAX_STANDARDISED_VALUE
        )
        w = t / (1 + sqrt(1 + t**2))
        return [
            store(self.initial_point, w),
            store(self.proposed_point, w),
            store(self.left, -1),
            store(self.right, 1),
            *transform.save_value(x, self.initial_value, self.initial_excess),
            store(self.log_threshold, -random.draw_exponential()),
            store(self.is_active, 1),
            store(self.log_weight, _compute_log_weight(w, u, transform)),
        ]

    def advance_search(
        self, x: Expr, transform: IntervalTransform, log_density: Expr, step: Expr
    ) -> tuple[list[Store], Expr]:
        """Return stores that accept `x` or shrink and propose again, and whether it was rejected.

        Step 0 evaluates the initial value, so that the code for `log_density` is emitted only once.
        """
        log_density += self.log_weight
        is_first_step = equal(step, 0)
        is_rejected = logical_not(exceeds_threshold(self.log_threshold, log_density))
        is_active = logical_and(self.is_active, logical_or(is_first_step, is_rejected))
        left = select(less(self.proposed_point, self.initial_point), self.proposed_point, self.left)
        right = select(
            less(self.initial_point, self.proposed_point), self.proposed_point, self.right
        )
        w = left + (right - left) * random.draw_uniform()
        u = self.location + self.scale * 2 * w / (1 - w**2)
        u = floor(u) if transform.is_integer else u
        proposal = transform.assign_value(
            x, u, less_equal(_MAX_PROPOSALS, step), self.initial_value, self.initial_excess
        )
        log_threshold = select(is_first_step, self.log_threshold + log_density, self.log_threshold)
        log_weight = _compute_log_weight(w, u, transform) + transform.compute_support_penalty(u)
        stores = [
            store(self.log_threshold, log_threshold),
            store(self.left, left),
            store(self.right, right),
            store(self.proposed_point, w),
            store(self.log_weight, log_weight),
            store(self.is_active, is_active),
            *_make_conditional(proposal, is_active),
        ]
        return stores, is_active


def _make_conditional(stores: list[Store], condition: Expr) -> list[Store]:
    """Return `stores`, changed to keep the current values unless `condition` holds."""
    return [x._replace(value=select(condition, x.value, load(x.address))) for x in stores]


# The record of a scalar search holds a `_SliceState`, the `IntervalEndpoints`, and four arguments.
_LOCATION_OFFSET = _SliceState._fields.index("location")
_SCALE_OFFSET = _SliceState._fields.index("scale")
_IS_ACTIVE_OFFSET = _SliceState._fields.index("is_active")
_STATE_FIELD_COUNT = len(_SliceState._fields)
_ARGUMENTS_OFFSET = _STATE_FIELD_COUNT + len(IntervalEndpoints._fields)
_RECORD_SIZE = _ARGUMENTS_OFFSET + 4


def _compute_log_weight(w: Expr, u: Expr, transform: IntervalTransform) -> Expr:
    """Return log |dx/dw| up to a constant, which converts the density of x to that of `w`."""
    return log((1 + w**2) / (1 - w**2) ** 2) + transform.log_det_jacobian(u)


def _load_step_arguments(record: Expr) -> list[Expr]:
    """Return the loads of x, its excess, its log density and the step index from `record`."""
    return [load(record + offset) for offset in range(_ARGUMENTS_OFFSET, _RECORD_SIZE)]


def _emit_scalar_step(
    bound_type: int, variant: _Variant, builder: KernelBuilder, record: Expr
) -> None:
    """Emit one step of the search whose record is at the address `record`."""
    state = _SliceState.from_addresses([record + offset for offset in range(_STATE_FIELD_COUNT)])
    endpoints = [load(record + offset) for offset in range(_STATE_FIELD_COUNT, _ARGUMENTS_OFFSET)]
    x, excess, log_density, step = _load_step_arguments(record)
    bounds = IntervalEndpoints(*endpoints), np.array([bound_type])
    transform = (
        ExtendedTransform(*bounds, excess)
        if variant == "extended"
        else IntervalTransform(*bounds, variant == "integer")
    )
    with builder.emit_if(equal(step, 0), probability=1 / _EXPECTED_SCALAR_STEPS):
        builder.emit_stores(*state.start_search(x, transform))
    stores, _ = state.advance_search(x, transform, log_density, step)
    builder.emit_stores(*stores)


class SliceSampler(Update):
    """Slice sampling on the quantiles of a heavy-tailed approximation to each element's posterior.

    The element x has an unconstrained coordinate u, which for an integer is x + Uniform(0, 1), and

        u = location + scale 2 w / (1 - w^2),    -1 < w < 1.

    The density of w is f(w) = p(x) |dx/dw|, which is flat if the approximation is exact. The update
    draws a threshold uniformly below f(w), and then proposes uniformly from a bracket that starts
    as (-1, 1) and shrinks towards w after each rejection. No stepping out is needed, and the first
    proposal is often accepted. Tuning sets `location` and `scale`.

    A move and its reverse have the same sequence of brackets, so the update satisfies detailed
    balance. They also take the same number of steps, so it remains reversible when a search that is
    unfinished at a step limit keeps its initial value.

    Parameters
    ----------
    memory
        The allocator for the state of the searches.
    block
        The elements to update.
    density
        Their conditional log density.

    References
    ----------
    Neal (2003), "Slice sampling". Heiner, Johnson, Christensen and Dahl (2024), "Quantile slice
    sampling".
    """

    method_name = "slice sampling"

    def __init__(
        self, memory: MemoryAllocator, block: ElementBlock, density: BatchedLogDensity
    ) -> None:
        self.blocks = [block]
        self._density = density
        self._ordered_block = block = block.select_elements(density.unit_order)
        self._transform = IntervalTransform.from_block(memory, block)
        self._is_scalar = density.max_class_size == 1
        # The address of each field of each search, shape (_STATE_FIELD_COUNT, block.size).
        self._field_addresses = (
            self._allocate_records(memory) if self._is_scalar else self._allocate_arrays(memory)
        )

    def _allocate_arrays(self, memory: MemoryAllocator) -> IntArray:
        """Allocate one array per field, for vectorised searches."""
        size = self._ordered_block.size
        starts = [
            memory.allocate_array(size, 1.0 if offset == _SCALE_OFFSET else None)
            for offset in range(_STATE_FIELD_COUNT)
        ]
        return np.add.outer(starts, np.arange(size))

    def _allocate_records(self, memory: MemoryAllocator) -> IntArray:
        """Allocate one record per element, for scalar searches."""
        size = self._ordered_block.size
        records = np.zeros((size, _RECORD_SIZE))
        records[:, _SCALE_OFFSET] = 1
        records[:, _STATE_FIELD_COUNT:_ARGUMENTS_OFFSET] = np.transpose(
            [evaluate_rows(endpoint, size) for endpoint in self._transform.endpoints]
        )
        start = memory.allocate_array(records.size, records.ravel())
        return np.add.outer(start + np.arange(_STATE_FIELD_COUNT), _RECORD_SIZE * np.arange(size))

    def describe_method(self) -> UpdateDescription:
        variants = [type(x).__name__ for x in (self._density, self._transform)]
        return UpdateDescription(self.method_name, variants=variants)

    def emit_code(self, builder: KernelBuilder) -> None:
        with self._density.iterate_colour_classes(builder) as rows:
            if self._is_scalar:
                self._emit_scalar_update(builder, rows)
            else:
                self._emit_batched_update(builder, rows)

    def _emit_batched_update(self, builder: KernelBuilder, rows: RowRange) -> None:
        """Emit the searches of a colour class, which advance together in vectorised loops."""
        block, density = self._ordered_block, self._density
        active_count = builder.memory.allocate_scalar()
        starts = self._field_addresses[:, 0].tolist()
        state = _SliceState.from_addresses([start + ROW for start in starts])
        builder.emit_row_loop(rows, *state.start_search(block.value, self._transform))
        # The slowest searches may be cancelled. The limit is often zero, so that none always is.
        fraction = _UNFINISHED_FRACTION_WIDTH * random.draw_uniform() - _UNFINISHED_FRACTION_SHIFT
        max_unfinished = maximum(builder.bind_value((rows.stop - rows.start) * fraction), 0)
        with builder.emit_loop(
            _MAX_STEPS, expected_iterations=thresholds.SLICE_DENSITY_EVALUATIONS
        ) as step:
            stores, is_active = state.advance_search(
                block.value, self._transform, density.emit_log_density(builder), step
            )
            builder.emit_assignment(active_count, 0)
            builder.emit_row_loop(rows, *stores, store_add(active_count, is_active))
            builder.emit_break_if(less_equal(active_count, max_unfinished))
        restoration = self._transform.assign_value(
            block.value, ZERO, ONE, state.initial_value, state.initial_excess
        )
        builder.emit_row_loop(rows, *_make_conditional(restoration, state.is_active))
        density.emit_descendant_update(builder)

    def _emit_scalar_update(self, builder: KernelBuilder, rows: RowRange) -> None:
        """Emit a search for one element, by calls to a function that all such searches share."""
        block, density = self._ordered_block, self._density
        record = int(self._field_addresses[0, 0]) + _RECORD_SIZE * rows.start
        bound_types = self._transform.bound_types
        x, excess, log_density, step_index = _load_step_arguments(record)
        variant: _Variant = "integer" if block.is_integer else "real"
        copies = [(x, block.value)]
        if isinstance(self._transform, ExtendedTransform):
            variant = "extended"
            copies.append((excess, self._transform.excess))
        with builder.emit_loop(_MAX_STEPS, expected_iterations=_EXPECTED_SCALAR_STEPS) as step:
            builder.emit_row_loop(
                rows,
                store(log_density, density.emit_log_density(builder)),
                *(store(argument, element) for argument, element in copies),
                store(step_index, step),
            )
            for bound_type in sort_unique_values(bound_types).tolist():
                has_type = equal(builder.emit_lookup(bound_types, rows.start), bound_type)
                with builder.emit_if(has_type):
                    builder.emit_shared_call(
                        f"slice{bound_type}_{variant}",
                        record,
                        partial(_emit_scalar_step, bound_type, variant),
                    )
            builder.emit_row_loop(rows, *(store(element, argument) for argument, element in copies))
            builder.emit_break_if(equal(load(record + _IS_ACTIVE_OFFSET), 0))

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        block = self._ordered_block
        jitter_half_width = 0.5 * block.is_integer  # an integer x covers u from x to x + 1
        values = window.get_values(block.addresses)
        coordinates = self._transform.unconstrain_values(values) + jitter_half_width
        coordinates = coordinates[len(coordinates) // _DISCARDED_WINDOW_DIVISOR :]
        memory[self._field_addresses[_LOCATION_OFFSET]] = coordinates.mean(axis=0)
        if len(coordinates) > 1:
            scale_addresses = self._field_addresses[_SCALE_OFFSET]
            scales = np.hypot(
                thresholds.SLICE_SCALE_PER_SD * (coordinates - coordinates[0]).std(axis=0),
                jitter_half_width,
            )
            is_valid = (scales > 0) & (scales < np.inf)
            reduced_scales = memory[scale_addresses] / _SCALE_REDUCTION
            memory[scale_addresses] = np.where(is_valid, scales, reduced_scales)


def propose_slice_sampling(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for any unconstrained block whose values are ordered."""
    block = analysis.block
    if block.plate.constraint or isinstance(block.plate.distribution, Categorical):
        return None
    return Candidate(
        [block],
        SliceSampler.method_name,
        lambda memory: SliceSampler(memory, block, analysis.density),
        thresholds.SLICE_DENSITY_EVALUATIONS,
        thresholds.SLICE_AUTOCORRELATION_TIME,
        is_generic=True,
    )
