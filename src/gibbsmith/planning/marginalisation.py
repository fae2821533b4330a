"""Summing or integrating blocks out of a log density, so that a joint update need not move them."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray
from gibbsmith.algebra.elementary import lgamma, log, log_sum_exp
from gibbsmith.algebra.expression import ZERO, load, make_column
from gibbsmith.algebra.interval import POSITIVE
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms, split_terms_by_element
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.conditionals.integration import get_constant_factors, get_statistic_coefficients
from gibbsmith.conditionals.log_density import JointLogDensity, LocalSubgraph
from gibbsmith.conditionals.sufficient_statistics import reduce_rows
from gibbsmith.conditionals.terms import separate_terms
from gibbsmith.distributions.finite_support import Categorical
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.plates import DeterministicPlate, Plate
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.tail_table import TailTable
from gibbsmith.updates.base import Marginalisation, Update
from gibbsmith.updates.exact.dirichlet import DirichletUpdate
from gibbsmith.updates.exact.enumeration import (
    UnrolledEnumeration,
    build_log_weights,
    has_few_outcomes,
)
from gibbsmith.updates.exact.strided_enumeration import StridedEnumeration
from gibbsmith.updates.exact.truncated import CensoredUpdate
from gibbsmith.updates.exact.univariate import ConjugateUpdate, is_family_truncated


def marginalise_censored_blocks(
    graph: Graph,
    target: JointLogDensity,
    tails: TailTable,
    blocks: Sequence[ElementBlock],
    stale_mask: BoolArray,
) -> list[Marginalisation]:
    """Integrate the censored ones among `blocks` out of `target`, the log density of `graph`.

    This rebuilds the density from the graph's factors, so it must precede any other
    marginalisation. Every result has the same target. `stale_mask` marks the addresses that no
    update keeps current.
    """
    updates = [
        update
        for block in blocks
        if (update := CensoredUpdate.match_block(graph, target, tails, block, stale_mask))
    ]
    if not updates:
        return []
    factors = graph.factors
    for update in updates:
        factors = update.marginalise_factors(factors)
    marginal_target = JointLogDensity.from_graph(graph, factors)
    return [Marginalisation(marginal_target, [], update) for update in updates]


def marginalise_block(
    memory: MemoryAllocator, target: JointLogDensity, block: ElementBlock
) -> Marginalisation | None:
    """Sum or integrate `block` out of `target`, or return None if that has no closed form.

    The elements must be conditionally independent, and either discrete or with a gamma, beta or
    Dirichlet full conditional. Intermediate sums are allocated in `memory`.
    """
    subgraph = target.extract_subgraph(block.addresses)
    if (element_terms := split_terms_by_element(subgraph)) is None:
        return None
    if block.plate.constraint:
        terms = _marginalise_simplex_block(memory, block, subgraph)
    elif block.is_integer:
        terms = _marginalise_discrete_block(memory, block, element_terms)
    else:
        conditional = FullConditional(element_terms, block.interval)
        terms = _marginalise_conjugate_block(memory, block, conditional)
    if terms is None or terms.plates is None:
        return None
    marginal_target = target.replace_terms(
        subgraph.changed_mask, terms.factors, terms.plates, memory.size
    )
    return Marginalisation(marginal_target, terms.plates, terms.conditional_update)


class _MarginalTerms(NamedTuple):
    """The replacement for a block's terms. `plates` is None if a random subscript prevents it."""

    factors: list[Factor]
    plates: Sequence[Plate] | None
    conditional_update: Update


def _marginalise_discrete_block(
    memory: MemoryAllocator, block: ElementBlock, element_terms: list[ElementTerms]
) -> _MarginalTerms | None:
    """Return the log of the sum over all outcomes, or over a strided grid of them."""
    if has_few_outcomes(block):
        segment_sum, log_weights = build_log_weights(memory, block, element_terms)
        factor = Factor(reduce(log_sum_exp, log_weights), block.size)
        return _MarginalTerms(
            [factor], segment_sum.to_plates(), UnrolledEnumeration(block, element_terms)
        )
    if isinstance(block.plate.distribution, Categorical):  # a grid needs ordered outcomes
        return None
    update = StridedEnumeration.match_block(memory, block, element_terms)
    return _MarginalTerms(update.marginal_factors, update.plates, update) if update else None


def _marginalise_conjugate_block(
    memory: MemoryAllocator, block: ElementBlock, conditional: FullConditional
) -> _MarginalTerms | None:
    """Return the log normaliser of the full `conditional`, if its family has one."""
    family = conditional.family
    if not (family and family.log_normaliser) or is_family_truncated(block, conditional):
        return None
    update = ConjugateUpdate(memory, block, conditional)
    segment_sum = SegmentSum(memory, block.addresses, get_statistic_coefficients(conditional))
    log_normaliser = family.log_normaliser(*conditional.compute_parameters(segment_sum.sums))
    factors = [
        *reduce_rows(separate_terms(log_normaliser), block.size),
        *get_constant_factors(conditional),
    ]
    return _MarginalTerms(factors, segment_sum.to_plates(), update)


def _marginalise_simplex_block(
    memory: MemoryAllocator, block: ElementBlock, subgraph: LocalSubgraph
) -> _MarginalTerms | None:
    """Return the log normaliser of Dirichlet(a), sum(lgamma(a)) - lgamma(sum(a))."""
    if block.plate.constraint != "simplex":
        return None
    if (update := DirichletUpdate.match_block(block, subgraph)) is None:
        return None
    conditional = update.conditional
    segment_sum = SegmentSum(memory, block.addresses, get_statistic_coefficients(conditional))
    if (plates := segment_sum.to_plates()) is None:
        return None
    concentration = segment_sum.sums.get(log(conditional.variable), ZERO) + 1
    nodes, element_nodes = np.unique(block.node_indices, return_inverse=True)
    sum_addresses = memory.allocate_array(nodes.size) + np.arange(nodes.size)
    order = np.argsort(element_nodes, kind="stable")
    summand = select_rows(concentration, order)
    plates.append(DeterministicPlate(sum_addresses, summand, "sum", element_nodes[order]))
    factors = [
        *reduce_rows([lgamma(concentration)], block.size),
        Factor(-lgamma(load(make_column(sum_addresses), POSITIVE)), nodes.size),
        *get_constant_factors(conditional),
    ]
    return _MarginalTerms(factors, plates, update)
