"""Detection of sets of free elements whose sum is fixed by the data."""

from typing import NamedTuple, Protocol

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_rows
from gibbsmith.distributions.observable_functions import ObservedSum
from gibbsmith.errors import ModelError
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.stochastic import StochasticPlate

_EXCLUSIVE_TERM_HINT = (
    "This is allowed only in a dsum that has a stochastic node which no other total has."
)


class AnalysedGraph(Protocol):
    """The attributes of a `Graph` that this pass reads."""

    state: FloatArray
    known_mask: BoolArray
    free_mask: BoolArray
    active_nodes: dict[StochasticPlate, IntArray]
    bounds: AddressBounds


class FixedSums(NamedTuple):
    """Disjoint sets of free elements, each with a fixed sum.

    `addresses` and `sum_indices` have shape (elements,) and are sorted by `sum_indices`. The
    elements with index k add up to `totals[k]`.
    """

    addresses: IntArray
    sum_indices: IntArray
    totals: FloatArray


def find_fixed_sums(graph: AnalysedGraph) -> list[FixedSums]:
    """Return the constraints from observed sums and partly observed multinomials in `graph`.

    Raise `ModelError` if two sums share an element, or one mixes discrete and continuous elements.
    """
    fixed_sums, is_constrained = [], np.zeros(graph.state.size, bool)
    for plate in graph.active_nodes:
        if isinstance(plate.distribution, ObservedSum) and build_factors(plate):
            sum_indices, addresses, totals = _collect_summands(graph, plate)
        elif plate.constraint == "total" and not plate.is_observed:
            sum_indices, addresses = plate.element_nodes, plate.addresses
            totals = evaluate_rows(plate.arguments[1].expr, plate.node_count)
        else:
            continue
        is_known, is_free = graph.known_mask[addresses], graph.free_mask[addresses]
        totals = totals - np.bincount(
            sum_indices[is_known], graph.state[addresses[is_known]], totals.size
        )
        if not is_free.any():
            continue
        order = np.flatnonzero(is_free)[np.argsort(sum_indices[is_free], kind="stable")]
        active_sums, compact_indices = np.unique(sum_indices[order], return_inverse=True)
        addresses = addresses[order]
        if (
            is_constrained[addresses].any()
            or np.unique(addresses).size < addresses.size
            or np.ptp(graph.bounds.is_integer[addresses] * 1)
        ):
            raise ModelError(
                "the terms of this total cannot move: some are in another fixed total too, "
                "or they mix discrete with continuous nodes",
                plate.statement.location,
                _EXCLUSIVE_TERM_HINT,
            )
        is_constrained[addresses] = True
        fixed_sums.append(FixedSums(addresses, compact_indices, totals[active_sums]))
    return fixed_sums


def _collect_summands(
    graph: AnalysedGraph, plate: StochasticPlate
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each summand's sum index and address, and the totals minus the constant terms."""
    is_elementwise = plate.distribution.name == "dsum"
    totals = graph.state[plate.addresses].copy()
    index_arrays, address_arrays = [np.zeros(0, int)], [np.zeros(0, int)]
    for argument in plate.arguments:
        rows, value = argument.expand_elements()
        if is_elementwise:
            value = plate.broadcast_to_elements(argument)
            rows = np.arange(totals.size)
        if value.is_constant:
            totals -= np.bincount(rows, evaluate_rows(value, rows.size), totals.size)
            continue
        addresses = (
            evaluate_addresses(value.args[0], rows.size)
            if value.op == "load" and value.args[0].is_constant
            else None
        )
        if addresses is None or not (graph.free_mask | graph.known_mask)[addresses].all():
            raise ModelError(
                f"each term of this {plate.distribution.name} must be data or a stochastic node",
                plate.statement.location,
                _EXCLUSIVE_TERM_HINT,
            )
        index_arrays.append(rows)
        address_arrays.append(addresses)
    return np.concatenate(index_arrays), np.concatenate(address_arrays), totals
