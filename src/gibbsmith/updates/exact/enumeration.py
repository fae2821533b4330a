"""Gibbs updates of discrete elements, by evaluating the density of every outcome."""

from gibbsmith import thresholds
from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.elementary import exp, log_sum_exp
from gibbsmith.algebra.expression import INFINITY, ZERO, Expr, make_column, make_constant
from gibbsmith.algebra.interval import EXTENDED_REAL, MAX_FINITE
from gibbsmith.algebra.primitive import (
    drop_interval,
    is_between,
    less,
    less_equal,
    log_indicator,
    minimum,
    select,
)
from gibbsmith.algebra.rewrite import substitute_nodes
from gibbsmith.codegen.batched_density import BatchedLogDensity
from gibbsmith.codegen.loops import allocate_row_array
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import store
from gibbsmith.updates.base import Update, UpdateDescription
from gibbsmith.updates.exact.categorical import draw_categorical, sanitise_log_weight
from gibbsmith.updates.proposal import BlockAnalysis, Candidate, Proposal, Rejection


def has_few_outcomes(block: ElementBlock) -> bool:
    """Return whether `block` is discrete, with few enough outcomes for `UnrolledEnumeration`."""
    return block.is_integer and bool(
        block.upper.max() - block.lower.min() < thresholds.MAX_UNROLLED_OUTCOMES
    )


def get_outcomes(block: ElementBlock) -> range:
    """Return the integers from the smallest lower bound of `block` to its largest upper bound."""
    return range(int(block.lower.min()), int(block.upper.max()) + 1)


def _count_outcomes(block: ElementBlock) -> int:
    """Return the largest number of values that one element of `block` can take."""
    return int((block.upper - block.lower).max()) + 1


def build_log_weights(
    memory: MemoryAllocator, block: ElementBlock, element_terms: list[ElementTerms]
) -> tuple[SegmentSum[int], list[Expr]]:
    """Return the sum of `element_terms` at each outcome of `block`.

    Returns
    -------
    segment_sum
        The sums by outcome, allocated in `memory`, which must be computed before the weights.
    log_weights
        For each of `get_outcomes(block)`, an expression with `block.size` rows. It is -inf where
        the outcome is outside the element's bounds or the density is undefined.
    """
    outcomes = get_outcomes(block)

    def substitute_outcome(terms: ElementTerms, outcome: int) -> Expr:
        replacements = {terms.element_load: make_constant(outcome)}
        return fold_constants(substitute_nodes(terms.factor.value, replacements))

    summands = [
        (terms, {outcome: substitute_outcome(terms, outcome) for outcome in outcomes})
        for terms in element_terms
    ]
    segment_sum = SegmentSum(memory, block.addresses, summands)
    lower, upper = make_column(block.lower), make_column(block.upper)
    log_weights = []
    for outcome in outcomes:
        is_in_bounds = fold_constants(is_between(lower, make_constant(outcome), upper))
        log_weight = select(is_in_bounds, segment_sum.sums.get(outcome, ZERO), -INFINITY)
        log_weights.append(sanitise_log_weight(log_weight))
    return segment_sum, log_weights


class UnrolledEnumeration(Update):
    """An exact draw of `block`, with each outcome substituted into a copy of `element_terms`.

    With l(k) the sum of an element's terms at outcome k, P(x = k | rest) = exp(l(k)) / sum_j
    exp(l(j)). The elements are conditionally independent, so one loop draws them all from their
    full conditional, which leaves the posterior invariant.

    References
    ----------
    Geman and Geman (1984), "Stochastic relaxation, Gibbs distributions, and the Bayesian
    restoration of images".
    """

    method_name = "exact draw, by enumeration"
    is_exact = True

    def __init__(self, block: ElementBlock, element_terms: list[ElementTerms]) -> None:
        self.blocks = [block]
        self.element_terms = element_terms

    def emit_code(self, builder: KernelBuilder) -> None:
        [block] = self.blocks
        segment_sum, log_weights = build_log_weights(builder.memory, block, self.element_terms)
        segment_sum.emit_code(builder)
        draw = draw_categorical(log_weights, block.value, get_outcomes(block).start)
        builder.emit_row_loop(block.size, store(block.value, draw))


class SequentialEnumeration(Update):
    """An exact draw of `block`, by storing each outcome in turn and evaluating the density.

    With w(k) the density at outcome k, that outcome replaces the selected one with probability
    w(k) / sum_{j <= k} w(j). The final selection is k with probability w(k) / sum_j w(j), which is
    the full conditional, so the posterior is invariant. `density` evaluates log w.

    References
    ----------
    Chao (1982), "A general purpose unequal probability sampling plan" (weighted reservoir
    sampling).
    """

    method_name = "exact draw, by enumeration"
    is_exact = True

    def __init__(self, block: ElementBlock, density: BatchedLogDensity) -> None:
        self.blocks = [block]
        self._density = density

    def describe_method(self) -> UpdateDescription:
        return UpdateDescription(self.method_name, variants=[type(self._density).__name__])

    def emit_code(self, builder: KernelBuilder) -> None:
        density = self._density
        block = self.blocks[0].select_elements(density.unit_order)
        x, lower, upper = block.value, make_column(block.lower), make_column(block.upper)
        selected = allocate_row_array(builder.memory, block.size, EXTENDED_REAL)
        log_total = allocate_row_array(builder.memory, block.size, EXTENDED_REAL)
        with density.iterate_colour_classes(builder) as rows:
            builder.emit_row_loop(
                rows, store(selected, x), store(log_total, -INFINITY), store(x, lower)
            )
            with builder.emit_loop(_count_outcomes(block)) as step:
                log_weight = drop_interval(
                    density.emit_log_density(builder)
                    + log_indicator(less_equal(lower + step, upper))
                )
                new_log_total = select(
                    less(-INFINITY, log_weight), log_sum_exp(log_total, log_weight), log_total
                )
                is_selected = less(random.draw_uniform(), exp(log_weight - new_log_total))
                builder.emit_row_loop(
                    rows,
                    store(selected, select(is_selected, x, selected)),
                    store(log_total, new_log_total),
                    store(x, minimum(x + 1, upper)),
                )
            builder.emit_row_loop(rows, store(x, selected))
            density.emit_descendant_update(builder)


def propose_unrolled_enumeration(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for conditionally independent elements with few outcomes."""
    block = analysis.block
    if block.plate.constraint or not has_few_outcomes(block):
        return None
    if (terms := analysis.element_terms) is None:
        return Rejection([block], "unrolled enumeration", analysis.dependence_reason)
    return Candidate(
        [block],
        "unrolled enumeration",
        lambda _: UnrolledEnumeration(block, terms),
        _count_outcomes(block),
    )


def propose_sequential_enumeration(analysis: BlockAnalysis) -> Proposal:
    """Propose the update for any discrete block, at a cost proportional to its outcomes."""
    block = analysis.block
    if block.plate.constraint or not block.is_integer:
        return None
    if max(-block.lower.min(), block.upper.max()) >= MAX_FINITE:
        return Rejection([block], "enumeration", "it has too many values to enumerate")
    return Candidate(
        [block],
        "enumeration",
        lambda _: SequentialEnumeration(block, analysis.density),
        thresholds.SEQUENTIAL_ENUMERATION_OVERHEAD * _count_outcomes(block),
        is_generic=True,
    )
