"""Marginalisation of counts that are unbounded or have too many values to enumerate."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import exp, log
from gibbsmith.algebra.evaluation import evaluate_addresses
from gibbsmith.algebra.expression import ZERO, Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import EXTENDED_REAL, MAX_FINITE, Interval
from gibbsmith.algebra.primitive import (
    Primitive,
    clip,
    drop_interval,
    equal,
    floor,
    is_between,
    less,
    log_indicator,
    logical_not,
    maximum,
)
from gibbsmith.algebra.rewrite import make_row_selector, substitute_nodes
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.integration import get_constant_factors, get_statistic_coefficients
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.native.jit import Kernel
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store, store_add
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.updates.base import Update
from gibbsmith.updates.exact.categorical import draw_categorical, sanitise_log_weight

# All empirical.
_MAX_GRID_POINTS = 16
_MAX_ROWS_PER_ELEMENT = 8  # of uncollected terms, which are evaluated at every grid point
_GRID_HALF_WIDTH_SDS = 7  # standard deviations; generous, as a short window underestimates them
_GRID_CHANGE_PROBABILITY = 0.2  # used only for the cost estimate

_INTEGERS = Interval(-MAX_FINITE, MAX_FINITE, is_integer=True)
_POSITIVE_INTEGERS = Interval(1, MAX_FINITE, is_integer=True)

# The identity with derivative zero, for the shift that cancels in a log-sum-exp.
_stop_gradient = Primitive("stop_gradient", lambda x: x, "identity", lambda x: (0,))


class StridedEnumeration(Update):
    """An exact draw of each count from the evenly spaced grid that contains its current value.

    An origin o, a stride s and a number of points K partition the integers into the grids

        G(r, q) = {o + r + s (q K + k) : 0 <= k < K},    0 <= r < s, q any integer.

    The grid G that contains x is a function of x, and is held fixed. Given G, the count has
    P(x = g | G, rest) proportional to p(g, rest) for g in G, and the other variables have density
    proportional to the sum of p(g, rest) over G. Updating them under that sum and then drawing x is
    a collapsed Gibbs step within one cell of a partition, so the posterior is invariant for any o
    and s. Tuning makes one grid span the count's posterior, so that G is nearly independent of the
    other variables.

    The counts are the elements of `block`, with full `conditional`. Tables are allocated in
    `memory`.

    Attributes
    ----------
    marginal_factors, plates
        The terms that replace those of the counts, and the plates that they read. They are valid
        after the code from `emit_marginal_setup` has run.

    References
    ----------
    Liu (1994), "The collapsed Gibbs sampler in Bayesian computations with applications to a gene
    regulation problem". Liu and Sabatti (2000), "Generalised Gibbs sampler and multigrid Monte
    Carlo for Bayesian computation".
    """

    method_name = "exact draw among evenly spaced values"
    is_exact = True

    @classmethod
    def match_block(
        cls, memory: MemoryAllocator, block: ElementBlock, element_terms: list[ElementTerms]
    ) -> StridedEnumeration | None:
        """Return the update, unless `element_terms` have random subscripts or are too expensive."""
        if not all(terms.element_address.is_constant for terms in element_terms):
            return None
        conditional = FullConditional(element_terms, block.interval)
        row_count = sum(
            collected.element_terms.factor.row_count
            for collected in conditional.collected_terms
            if any(term.loads for term in collected.uncollected)
        )
        if row_count > _MAX_ROWS_PER_ELEMENT * block.size:
            return None
        return cls(memory, block, conditional)

    def __init__(
        self, memory: MemoryAllocator, block: ElementBlock, conditional: FullConditional
    ) -> None:
        self.blocks = [block]
        self._conditional = conditional
        size = block.size
        self._point_count = int(min((block.upper - block.lower).max() + 1, _MAX_GRID_POINTS))
        self._origin_addresses, self._stride_addresses, self._first_point_addresses = (
            memory.allocate_array(size, initial) + np.arange(size)
            for initial in (np.clip(0, block.lower, block.upper), 1.0, np.nan)
        )
        # Each table has shape (point_count, size), flattened.
        table_size = self._point_count * size
        self._point_addresses, self._data_weight_addresses, parameter_weight_addresses = (
            memory.allocate_array(table_size) + np.arange(table_size) for _ in range(3)
        )
        self._data_term_sum = SegmentSum(
            memory, self._point_addresses, self._iterate_grid_terms(has_parameters=False)
        )
        parameter_term_sum = SegmentSum(
            memory, self._point_addresses, self._iterate_grid_terms(has_parameters=True)
        )
        coefficient_sum = SegmentSum(
            memory, block.addresses, get_statistic_coefficients(conditional)
        )
        self._coefficients = coefficient_sum.sums

        self.plates = [
            *(coefficient_sum.to_plates() or ()),
            *(parameter_term_sum.to_plates() or ()),
        ]
        tables = [self._data_weight_addresses]
        if parameter_term_sum.sums:
            self.plates.append(
                DeterministicPlate(parameter_weight_addresses, parameter_term_sum.sums[0])
            )
            tables.append(parameter_weight_addresses)
        self._log_weights = [
            self._build_log_weight(point * size + np.arange(size), tables)
            for point in range(self._point_count)
        ]
        shift = _stop_gradient(reduce(maximum, self._log_weights))
        total_weight = sum_terms(exp(drop_interval(x) - shift) for x in self._log_weights)
        self.marginal_factors = [
            Factor(shift + log(total_weight), size),
            *get_constant_factors(conditional),
        ]

    def _load_grid_points(self, rows: IntArray) -> Expr:
        return load(make_column(self._point_addresses[rows]), self.blocks[0].interval)

    def _iterate_grid_terms(
        self, has_parameters: bool
    ) -> Iterator[tuple[ElementTerms, dict[int, Expr]]]:
        """Yield the uncollected terms, with each row repeated for each grid point.

        `has_parameters` selects those that read other variables, or those that read only data.
        """
        [block], x = self.blocks, self._conditional.variable
        for collected in self._conditional.collected_terms:
            terms = [
                term
                for term in (*collected.uncollected, *collected.conditions)
                if bool(term.loads) == has_parameters
            ]
            if terms:
                row_count = collected.element_terms.factor.row_count
                addresses = evaluate_addresses(collected.element_terms.element_address, row_count)
                row_elements = np.searchsorted(block.addresses, addresses)
                points, rows = np.divmod(np.arange(self._point_count * row_count), row_count)
                grid_point = self._load_grid_points(points * block.size + row_elements[rows])
                value = substitute_nodes(make_row_selector(rows)(sum_terms(terms)), {x: grid_point})
                yield ElementTerms(Factor(value, rows.size), grid_point), {0: value}

    def _sum_collected_terms(self, value: Expr, is_constant: bool) -> Expr:
        """Sum the collected terms at `value` whose coefficient matches `is_constant`."""
        terms = (
            coefficient * statistic
            for statistic, coefficient in self._coefficients.items()
            if coefficient.is_constant == is_constant
        )
        return substitute_nodes(sum_terms(terms), {self._conditional.variable: value})

    def _build_log_weight(self, rows: IntArray, tables: Sequence[IntArray]) -> Expr:
        tabulated = sum_terms(load(make_column(table[rows]), EXTENDED_REAL) for table in tables)
        return sanitise_log_weight(
            tabulated + self._sum_collected_terms(self._load_grid_points(rows), is_constant=False)
        )

    def _load_grid(self) -> tuple[Expr, Expr]:
        """Return the loads of each count's first grid point and stride."""
        return (
            load(make_column(self._first_point_addresses), _INTEGERS),
            load(make_column(self._stride_addresses), _POSITIVE_INTEGERS),
        )

    def emit_marginal_setup(self, builder: KernelBuilder) -> None:
        """Emit code into `builder` that selects the grid that contains each count.

        If any grid changed, the code also recomputes the data-only log weights.
        """
        [block], point_count = self.blocks, self._point_count
        first_point, stride = self._load_grid()
        change_count = builder.memory.allocate_scalar()
        origin = load(make_column(self._origin_addresses), _INTEGERS)
        stride_count = _compute_floor_quotient(block.value - origin, stride)
        point = stride_count - point_count * _compute_floor_quotient(stride_count, point_count)
        new_first_point = block.value - stride * point
        builder.emit_assignment(change_count, 0)
        builder.emit_row_loop(
            block.size,
            store(first_point, new_first_point),
            store_add(
                change_count, logical_not(equal(drop_interval(first_point), new_first_point))
            ),
        )
        with builder.emit_if(less(0, change_count), probability=_GRID_CHANGE_PROBABILITY):
            self._emit_data_weights(builder)

    def _emit_data_weights(self, builder: KernelBuilder) -> None:
        """Emit code that tabulates the grid points, and the terms that read only them and data."""
        [block], x = self.blocks, self._conditional.variable
        first_point, stride = self._load_grid()
        rows = np.arange(self._point_addresses.size)
        tile_rows = make_row_selector(rows % block.size)
        stored_point = self._load_grid_points(rows)
        point = tile_rows(first_point) + tile_rows(stride) * make_column(1.0 * (rows // block.size))
        lower, upper = tile_rows(make_column(block.lower)), tile_rows(make_column(block.upper))
        data_weight = load(make_column(self._data_weight_addresses), EXTENDED_REAL)
        builder.emit_row_loop(
            rows.size,
            store(stored_point, clip(point, lower, upper)),
            store(data_weight, log_indicator(is_between(lower, drop_interval(point), upper))),
        )
        self._data_term_sum.emit_code(builder)
        collected_sum = substitute_nodes(
            tile_rows(self._sum_collected_terms(x, is_constant=True)), {x: stored_point}
        )
        builder.emit_row_loop(
            rows.size, store_add(data_weight, collected_sum + self._data_term_sum.sums.get(0, ZERO))
        )

    def emit_code(self, builder: KernelBuilder) -> None:
        [block] = self.blocks
        first_point, stride = self._load_grid()
        current_point = _compute_floor_quotient(block.value - first_point, stride)
        point = draw_categorical(self._log_weights, current_point, 0)
        builder.emit_row_loop(block.size, store(block.value, first_point + stride * point))

    def tune_parameters(self, memory: FloatArray, window: AdaptationWindow, kernel: Kernel) -> None:
        [block] = self.blocks
        values = window.get_values(block.addresses)
        means: FloatArray = values.mean(axis=0)
        half_widths: FloatArray = _GRID_HALF_WIDTH_SDS * values.std(axis=0)
        minima: FloatArray = values.min(axis=0)
        maxima: FloatArray = values.max(axis=0)
        lower: FloatArray = np.minimum(means - half_widths, minima)
        upper: FloatArray = np.maximum(means + half_widths, maxima)
        lower = np.maximum(lower, block.lower)
        upper = np.minimum(upper, block.upper)
        strides: FloatArray = np.ceil((upper - lower + 1) / self._point_count)
        spans: FloatArray = strides * self._point_count
        centred_origins: FloatArray = np.ceil((lower + upper - spans) / 2)
        origins: FloatArray = np.minimum(centred_origins, block.upper - spans + 1)
        memory[self._origin_addresses] = np.maximum(origins, block.lower)
        memory[self._stride_addresses] = strides
        memory[self._first_point_addresses] = np.nan  # invalidates the tabulated weights


def _compute_floor_quotient(dividend: Expr, divisor: Expr | int) -> Expr:
    """Return `dividend // divisor` for integers. Adding 0.5 tolerates a rounded reciprocal."""
    return floor(drop_interval(dividend + 0.5) / divisor)
