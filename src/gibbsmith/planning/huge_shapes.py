"""Stable marginalisation of gamma and beta blocks whose unknown shape can be huge.

The terms of their log density have size a log a for a shape a, so above 1e13 the rounding error
exceeds the differences that an update of a compares. With s and t the sums that the children add to
the parameters, and R(a, n) = log Gamma(a + n) - log Gamma(a), these marginals do not cancel:

    Gamma(a, b)     R(a, s) - a log(1 + t / b) - s log(b + t)
    Beta(a, b)      R(a, s) + R(b, t) - R(a + b, s + t)
"""

from collections.abc import Sequence

import numpy as np

from gibbsmith.algebra.elementary import exp, log, log1p
from gibbsmith.algebra.expression import ZERO, Expr, get_terms, make_symbol, sum_terms
from gibbsmith.algebra.interval import Interval
from gibbsmith.algebra.primitive import is_call_to, log_indicator
from gibbsmith.algebra.rewrite import list_nodes, substitute_nodes
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import split_terms_by_element
from gibbsmith.conditionals.families import BETA_FAMILY, GAMMA_FAMILY, FullConditional
from gibbsmith.conditionals.integration import get_constant_factors, get_statistic_coefficients
from gibbsmith.conditionals.log_density import JointLogDensity, find_intersecting_loads
from gibbsmith.conditionals.prior_parameters import find_stale_nodes, get_prior_parameters
from gibbsmith.distributions.log_scale import log_rising_factorial
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.graph import Graph
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.updates.base import Marginalisation
from gibbsmith.updates.exact.univariate import ConjugateUpdate, is_family_truncated

_FAMILIES = {"dgamma": GAMMA_FAMILY, "dbeta": BETA_FAMILY}
_MIN_HUGE_LOG_SHAPE = 30  # at this log shape, the rounding error of the log density is about 0.03
_MAX_KNOWN_BOUND = 1e100  # interval arithmetic gives a larger bound only for an unbounded value
_PRIOR_SD_COUNT = 5  # a normal prior has a mass of 3e-7 beyond this many standard deviations


def marginalise_huge_shape_block(
    graph: Graph, target: JointLogDensity, blocks: Sequence[ElementBlock], memory: MemoryAllocator
) -> Marginalisation | None:
    """Integrate out the first conjugate one of `blocks` whose shape can be huge, if there is one.

    `target` is the log density of `graph`, and `memory` must already have its extended ends.
    """
    for block in blocks:
        name = block.plate.distribution.name
        if name in _FAMILIES and not block.plate.is_bounded:
            parameters = get_prior_parameters(graph, block)
            shapes = parameters if name == "dbeta" else parameters[:1]
            if any(_can_be_huge(graph, target, blocks, shape) for shape in shapes) and (
                marginalisation := _marginalise_block(graph, target, block, parameters, memory)
            ):
                return marginalisation
    return None


def _can_be_huge(
    graph: Graph, target: JointLogDensity, blocks: Sequence[ElementBlock], shape: Expr
) -> bool:
    """Return whether `shape` contains an exponential to which the prior gives huge values."""
    if shape.is_constant:
        return False
    replacements: dict[Expr, Expr] = {}
    for block in blocks:
        name = block.plate.distribution.name
        if name not in ("dnorm", "dlnorm"):
            continue
        for x in find_intersecting_loads(shape, target.make_mask(block.addresses)):
            mean, precision = get_prior_parameters(graph, block)
            if mean.is_constant and precision.is_constant and precision.interval.lower > 0:
                radius = _PRIOR_SD_COUNT * precision.interval.lower**-0.5
                bounds = Interval(mean.interval.lower - radius, mean.interval.upper + radius)
                symbol = make_symbol(f"normal{len(replacements)}", bounds)
                replacements[x] = symbol if name == "dnorm" else exp(symbol)
    return any(
        is_call_to(node, exp)
        and _MIN_HUGE_LOG_SHAPE < node.args[0].interval.upper < _MAX_KNOWN_BOUND
        for node in list_nodes([substitute_nodes(shape, replacements)])
    )


def _derive_conditional(target: JointLogDensity, block: ElementBlock) -> FullConditional | None:
    element_terms = split_terms_by_element(target.extract_subgraph(block.addresses))
    return FullConditional(element_terms, block.interval) if element_terms else None


def _remove_prior(graph: Graph, target: JointLogDensity, block: ElementBlock) -> JointLogDensity:
    """Return `target` without the prior of `block`, but with the conditions on its parameters."""
    mask, factors = target.make_mask(block.addresses), []
    for factor in graph.factors:
        if factor.plate is block.plate:
            factors.append(factor.select_nodes(np.flatnonzero(~mask[block.plate.addresses])))
            conditions = (
                term
                for term in get_terms(factor.value)
                if is_call_to(term, log_indicator) and not find_intersecting_loads(term, mask)
            )
            factor = factor._replace(value=sum_terms(conditions))
        factors.append(factor)
    return JointLogDensity.from_graph(graph, [factor for factor in factors if factor.row_count])


def _marginalise_block(
    graph: Graph,
    target: JointLogDensity,
    block: ElementBlock,
    parameters: list[Expr],
    memory: MemoryAllocator,
) -> Marginalisation | None:
    """Integrate out `block`, whose prior has `parameters`, unless its sums need accumulators."""
    family, conditional = (
        _FAMILIES[block.plate.distribution.name],
        _derive_conditional(target, block),
    )
    if not conditional or conditional.family != family or is_family_truncated(block, conditional):
        return None
    stale_mask = find_stale_nodes(graph, target) | target.make_mask(block.addresses)
    if any(find_intersecting_loads(x, stale_mask) for x in parameters):
        return None
    other_terms = _remove_prior(graph, target, block)
    if (likelihood := _derive_conditional(other_terms, block)) is None:
        return None
    segment_sum = SegmentSum(
        memory.copy_layout(), block.addresses, get_statistic_coefficients(likelihood)
    )
    if segment_sum.to_plates() != []:
        return None
    (a, b), x, sums = parameters, likelihood.variable, segment_sum.sums
    s = sums.get(log(x), ZERO)
    if family is GAMMA_FAMILY:
        t = -sums.get(x, ZERO)
        log_marginal = -a * log1p(t / b) - s * log(b + t)
    else:
        t = sums.get(log(1 - x), ZERO)
        log_marginal = log_rising_factorial(b, t) - log_rising_factorial(a + b, s + t)
    factors = [
        Factor(log_rising_factorial(a, s) + log_marginal, block.size),
        *get_constant_factors(likelihood),
    ]
    mask = target.make_mask(block.addresses)
    factors = other_terms.replace_terms(mask, factors, [], target.size).factors
    # The conjugate draw may read any node that `target` keeps up to date.
    outputs = [plate.addresses for component in target.components for plate in component.plates]
    return Marginalisation(
        JointLogDensity(factors, target.plates, target.size, outputs),
        [],
        ConjugateUpdate(memory, block, conditional),
    )
