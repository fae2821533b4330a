"""Detection of the elements whose full conditional can have mass where a double rounds to a bound.

Near 0, a full conditional is proportional to x^(k - 1), where k - 1 is the derivative of its log
density with respect to log x. The mass below e is then about e^k, which matters only for a small
tail index k. The same holds for 1 - x near 1, and for 1 / x near infinity.

Beyond an extended end, only logarithms and powers of x keep changing. An end is therefore extended
only if k cannot be negative, so that those terms alone are integrable.
"""

from collections.abc import Sequence

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.differentiation import compute_gradient
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ZERO, Expr, get_factors, mul, split_power
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MAX_FINITE
from gibbsmith.algebra.primitive import minimum
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import find_intersecting_loads
from gibbsmith.conditionals.prior_parameters import get_prior_parameters
from gibbsmith.conditionals.terms import collect_linear_terms
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.tail_table import (
    MAX_NEGLIGIBLE_EXPONENT,
    MAX_NEGLIGIBLE_EXPONENT_AT_ONE,
    NEAR_ZERO,
    ExtendedEnd,
    match_log1p_product,
)

# At 0, infinity and 1.
_MAX_TAIL_INDICES = np.array(
    [[MAX_NEGLIGIBLE_EXPONENT], [MAX_NEGLIGIBLE_EXPONENT], [MAX_NEGLIGIBLE_EXPONENT_AT_ONE]]
)
_INDEX_TOLERANCE = 1e-9  # for the rounding in a sum of exponents
_MAX_WIDE_LOG_NORMAL_PRECISION = 1e-3  # at this precision, 1e300 is 22 standard deviations from 1
# For the distributions whose upper tail is exp(-c x^p), the index of the parameter p.
_POWER_PARAMETER_INDICES = {"dweib": 0, "dgen.gamma": 2}


def find_reachable_ends(
    graph: Graph, factors: Sequence[Factor], blocks: Sequence[ElementBlock], min_index: float = 0.0
) -> dict[str, IntArray]:
    """Return the `ExtendedEnd` flags of the variables of `blocks` that can reach an end.

    `factors` sum to the log density of `graph`. Each array has shape (variable.size,). An end
    is reported only if its tail index is known to be at least `min_index`.
    """
    blocks = [
        block
        for block in blocks
        if not block.is_integer
        and block.plate.constraint in (None, "simplex")
        and (block.lower > 0).any()
    ]
    if not blocks:
        return {}
    addresses = np.sort(ElementBlock.from_blocks(blocks).addresses)
    tail_indices = _bound_exponents(graph, factors, addresses) + np.array([[1], [-1], [1]])
    ends_by_variable: dict[str, IntArray] = {}
    for block in blocks:
        if block.plate.distribution.name == "dlnorm":
            block_indices = _bound_log_normal_indices(graph, block)
        else:
            block_indices = tail_indices[:, np.searchsorted(addresses, block.addresses)]
        if (is_wide := _find_small_powers(graph, block)).any():
            block_indices[1, is_wide] = _bound_likelihood_exponents(graph, block, is_wide)[1]
        if (ends := _classify_ends(block, block_indices, min_index)).any():
            name, _, start = variable = graph.variables[block.plate.name]
            variable_ends = ends_by_variable.setdefault(name, np.zeros(variable.size, np.int64))
            variable_ends[block.addresses - start] = ends
    return ends_by_variable


def allocate_extended_ends(
    graph: Graph, ends_by_variable: dict[str, IntArray], memory: MemoryAllocator
) -> None:
    """Add `ends_by_variable`, from `find_reachable_ends` on `graph`, to `memory.tails`."""
    for name in sorted(ends_by_variable, key=lambda name: graph.variables[name].address):
        ends = ends_by_variable[name]
        memory.allocate_excesses(graph.variables[name].address + np.arange(ends.size), ends)


def _classify_ends(block: ElementBlock, tail_indices: FloatArray, min_index: float) -> IntArray:
    """Return the `ExtendedEnd` flags of the elements of `block`, shape (block.size,).

    The rows of `tail_indices`, shape (3, block.size), bound k from below at 0, infinity and 1.
    """
    is_small: BoolArray = tail_indices > min_index - _INDEX_TOLERANCE
    is_small &= tail_indices < _MAX_TAIL_INDICES
    has_lower = (block.lower <= NEAR_ZERO) & is_small[0]
    has_upper = (block.upper == MAX_FINITE) & is_small[1]
    if not block.plate.constraint:
        has_upper |= (block.upper == MAX_BELOW_ONE) & is_small[2]
    ends = has_lower * ExtendedEnd.LOWER.value + has_upper * ExtendedEnd.UPPER.value
    return np.asarray(np.where(block.lower > 0, ends, 0), np.int64)


def _bound_log_normal_indices(graph: Graph, block: ElementBlock) -> FloatArray:
    """Return the tail indices of the log-normal `block`, as `_classify_ends` takes them.

    Only a prior with a precision known to be very low reaches an end. It decays faster than any
    power, so the indices are those of the likelihood.
    """
    tail_indices = np.full((3, block.size), np.inf)
    _, precision = get_prior_parameters(graph, block)
    is_wide = _bound_rows(-precision, block.size) > -_MAX_WIDE_LOG_NORMAL_PRECISION
    if is_wide.any():
        tail_indices[:2, is_wide] = _bound_likelihood_exponents(graph, block, is_wide)[:2]
    return tail_indices


def _find_small_powers(graph: Graph, block: ElementBlock) -> BoolArray:
    """Return whether each prior in `block` has a tail exp(-c x^p) with p small enough to overflow.

    Such a tail also decays faster than any power, so its index is that of the likelihood.
    """
    if (index := _POWER_PARAMETER_INDICES.get(block.plate.distribution.name)) is None:
        return np.zeros(block.size, bool)
    power = get_prior_parameters(graph, block)[index]
    return _bound_rows(-power, block.size) > -MAX_NEGLIGIBLE_EXPONENT


def _bound_likelihood_exponents(graph: Graph, block: ElementBlock, mask: BoolArray) -> FloatArray:
    """Return `_bound_exponents` for the elements of `block` in `mask`, without their prior."""
    likelihood = [factor for factor in graph.factors if factor.plate is not block.plate]
    return _bound_exponents(graph, likelihood, block.addresses[mask])


def _bound_exponents(graph: Graph, factors: Sequence[Factor], addresses: IntArray) -> FloatArray:
    """Return lower bounds on the exponents of x, 1 / x and 1 - x in the product of `factors`.

    x is each of the sorted `addresses` of `graph`, and the result has shape (3, addresses.size).
    """
    bounds, mask = np.zeros((3, addresses.size)), make_mask(addresses, graph.state_size + 1)
    for factor in factors:
        for x, read_set in find_intersecting_loads(factor.value, mask).items():
            for end, exponent in enumerate(_derive_exponents(factor.value, x)):
                if exponent is not ZERO:
                    row_bounds = _bound_rows(exponent, factor.row_count)
                    bounds[end] += _sum_by_element(row_bounds, read_set, addresses)
    return bounds


def _derive_exponents(log_density: Expr, x: Expr) -> list[Expr]:
    """Return lower bounds on the exponents of `x`, 1 / `x` and 1 - `x` in exp(`log_density`)."""
    # log(1 + c x^p) tends to p log(x) at infinity if p > 0, and at 0 if p < 0, unless c is 0.
    scales_and_powers = {
        node: (mul(*(other for other in get_factors(product) if other is not factor)), power)
        for node in list_nodes([log_density])
        if (product := match_log1p_product(node))
        for factor in get_factors(product)
        for base, power in [split_power(factor)]
        if base is x
    }
    logarithms = [log(x), log(1 - x)] if x.interval.upper < 1 else [log(x)]
    exponents = [ZERO, ZERO, ZERO]
    for node, weight in compute_gradient(log_density, [*logarithms, *scales_and_powers]).items():
        if node is log(x):
            exponents[0] += weight
            exponents[1] -= weight
        elif node in scales_and_powers:
            scale, power = scales_and_powers[node]
            exponent = -abs(power) * weight
            exponents[int(power > 0)] += (
                exponent if scale.interval.lower > 0 else minimum(exponent, 0)
            )
        else:
            exponents[2] += weight
    return exponents


def _bound_rows(value: Expr, row_count: int) -> FloatArray:
    """Return a lower bound on `value` for each of its `row_count` rows."""
    bounds = np.zeros(row_count)
    for random_part, constant in collect_linear_terms(value).items():
        weights = evaluate_rows(constant, row_count)
        lower, upper, _ = random_part.interval
        with np.errstate(all="ignore"):
            bounds += weights * np.where(weights > 0, lower, np.where(weights < 0, upper, 0))
    return bounds


def _sum_by_element(row_bounds: FloatArray, read_set: ReadSet, addresses: IntArray) -> FloatArray:
    """Return a lower bound on the sum of `row_bounds` over the rows that read each element."""
    if read_set.offsets.size > 1:
        # A random subscript may select an element in any of the rows, or in none.
        is_read = np.isin(addresses, read_set.list_addresses())
        return np.where(is_read & (row_bounds < 0).any(), -np.inf, 0.0)
    row_addresses = np.broadcast_to(read_set.list_addresses(), row_bounds.size)
    indices = np.searchsorted(addresses, row_addresses).clip(max=addresses.size - 1)
    weights = np.where(addresses[indices] == row_addresses, row_bounds, 0)
    return np.asarray(np.bincount(indices, weights, addresses.size), np.float64)
