"""Segment sums: the sum of a factor's rows, grouped by the element that each row depends on."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_rows
from gibbsmith.algebra.expression import (
    ROW,
    ZERO,
    Expr,
    get_factors,
    get_terms,
    load,
    make_column,
    mul,
    sum_terms,
)
from gibbsmith.algebra.interval import EXTENDED_REAL, REAL
from gibbsmith.algebra.random_variates import is_random
from gibbsmith.algebra.rewrite import list_nodes, make_row_selector
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.codegen.loops import emit_fused_loops
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.graph.plates import DeterministicPlate, is_identity_selection
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Store, store

# A segment sum is unrolled into one expression, with no scatter-add, within these empirical limits.
_MAX_UNROLLED_ROWS = 8  # rows per element
_MAX_UNROLLED_NODES = 300  # expression nodes after unrolling
_MIN_UNROLLED_ELEMENTS = 8  # fewer would not fill a vector register
_UNROLLED_ROW_SLACK = 8  # padded rows allowed beyond twice the factor's row count


class _ScatterAdd(NamedTuple):
    row_count: int
    address: Expr
    value: Expr


class SegmentSum[Key]:
    """Sums by element, one for each key.

    Parameters
    ----------
    memory
        The allocator for the accumulators.
    addresses
        The sorted addresses of the elements, shape (element_count,).
    summands
        Pairs of terms, which assign each row to an element, and the value to add under each key.

    Attributes
    ----------
    sums
        The sum for each key, as an expression with one row per element. It may load accumulators,
        which the code from `emit_code` or the plates from `to_plates` must fill first.
    """

    def __init__(
        self,
        memory: MemoryAllocator,
        addresses: IntArray,
        summands: Iterable[tuple[ElementTerms, Mapping[Key, Expr]]],
    ) -> None:
        self._memory = memory
        self._addresses = addresses
        self.sums: dict[Key, Expr] = {}
        self._accumulators: list[tuple[int, int]] = []  # (address, size)
        self._scatter_adds: list[_ScatterAdd] = []
        for terms, values in summands:
            if terms.element_address.is_constant:
                partial_sums = self._add_static_terms(terms, values)
            else:
                partial_sums = self._add_dynamic_terms(terms, values)
            for key, partial_sum in partial_sums.items():
                self.sums[key] = self.sums.get(key, ZERO) + partial_sum

    def _add_dynamic_terms(
        self, terms: ElementTerms, values: Mapping[Key, Expr]
    ) -> dict[Key, Expr]:
        """Return the sums of rows whose element is selected by a random subscript."""
        span = ReadSet.from_load(terms.element_load).span
        start = min(span.start, int(self._addresses[0]))
        stop = max(span.stop, int(self._addresses[-1]) + 1)
        return {
            key: self._allocate_accumulator(
                terms,
                stop - start,
                terms.element_address - start,
                make_column(self._addresses - start),
                value,
            )
            for key, value in values.items()
        }

    def _add_static_terms(self, terms: ElementTerms, values: Mapping[Key, Expr]) -> dict[Key, Expr]:
        """Return the sums of rows whose element is known at compile time."""
        row_count, element_count = terms.factor.row_count, self._addresses.size
        row_elements = np.searchsorted(
            self._addresses, evaluate_addresses(terms.element_address, row_count)
        )
        if is_identity_selection(row_elements, element_count):
            return dict(values)
        segment_sizes = np.bincount(row_elements, minlength=element_count)
        sums, remainders = {}, {}
        for key, value in values.items():
            data_sums = {
                term: _sum_data_by_element(term, row_elements, element_count)
                for term in get_terms(value)
            }
            sums[key] = sum_terms(total for total in data_sums.values() if total is not None)
            remainders[key] = sum_terms(term for term, total in data_sums.items() if total is None)
        max_size = int(segment_sizes.max())
        if _should_unroll(list(remainders.values()), row_count, element_count, max_size):
            order = np.argsort(row_elements, kind="stable")
            starts = compute_group_offsets(row_elements, element_count)[:-1]
            for offset in range(max_size):
                row_selector = make_row_selector(order[np.minimum(starts + offset, row_count - 1)])
                for key, value in remainders.items():
                    sums[key] += make_column(1.0 * (offset < segment_sizes)) * row_selector(value)
            return sums
        element_index = make_column(np.arange(element_count))
        for key, value in remainders.items():
            sums[key] += self._allocate_accumulator(
                terms, element_count, make_column(row_elements), element_index, value
            )
        return sums

    def _allocate_accumulator(
        self, terms: ElementTerms, size: int, store_index: Expr, load_index: Expr, value: Expr
    ) -> Expr:
        """Record a scatter-add of `value` at `store_index`, and return the load at `load_index`."""
        if value is ZERO:
            return ZERO
        start = self._memory.allocate_array(size)
        self._accumulators.append((start, size))
        self._scatter_adds.append(_ScatterAdd(terms.factor.row_count, start + store_index, value))
        bounds = REAL if value.interval.is_finite else EXTENDED_REAL
        if value.interval.lower >= 0:
            bounds = bounds._replace(lower=0)
        elif value.interval.upper <= 0:
            bounds = bounds._replace(upper=0)
        return load(start + load_index, bounds)

    def emit_code(self, builder: KernelBuilder) -> None:
        """Emit code into `builder` that clears and fills the accumulators."""
        emit_fused_loops(
            builder, ((size, [store(load(start + ROW), 0)]) for start, size in self._accumulators)
        )
        emit_fused_loops(
            builder,
            (
                (row_count, [Store(address, value, "sum")])
                for row_count, address, value in self._scatter_adds
            ),
        )

    def to_plates(self) -> list[DeterministicPlate] | None:
        """Return plates that fill the accumulators, or None if a row has a random subscript."""
        plates = []
        for row_count, address, value in self._scatter_adds:
            if not address.is_constant:
                return None
            outputs, row_nodes = np.unique(
                evaluate_addresses(address, row_count), return_inverse=True
            )
            order = np.argsort(row_nodes, kind="stable")
            sorted_value = make_row_selector(order)(value)
            plates.append(DeterministicPlate(outputs, sorted_value, "sum", row_nodes[order]))
        return plates


def _should_unroll(
    values: list[Expr], row_count: int, element_count: int, max_segment_size: int
) -> bool:
    """Return whether to unroll the sums of `values`, with each segment padded to the longest."""
    return (
        max_segment_size <= (_MAX_UNROLLED_ROWS if element_count >= _MIN_UNROLLED_ELEMENTS else 1)
        and max_segment_size * element_count <= 2 * row_count + _UNROLLED_ROW_SLACK
        and (
            max_segment_size == 1
            or max_segment_size * len(list_nodes(values)) <= _MAX_UNROLLED_NODES
        )
        and not any(map(is_random, values))
    )


def _sum_data_by_element(term: Expr, row_elements: IntArray, element_count: int) -> Expr | None:
    """Sum `term` by element at compile time, or return None unless only data vary between rows."""
    varying = mul(*(factor for factor in get_factors(term) if factor.is_varying))
    if not varying.is_constant:
        return None
    row_values = evaluate_rows(varying, row_elements.size)
    sums = make_column(np.bincount(row_elements, row_values, element_count))
    return mul(sums, *(factor for factor in get_factors(term) if not factor.is_varying))
