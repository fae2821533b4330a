"""Detection of improper posteriors from the tails of a full conditional."""

import numpy as np

from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import ONE, sum_terms
from gibbsmith.algebra.interval import MAX_FINITE
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.planning.block_splitting import find_statistic_masks
from gibbsmith.transforms.interval import BoundType, classify_bounds
from gibbsmith.updates.exact.univariate import make_improper_posterior_error

_TAIL_POINT = 1e100  # far beyond the scale of any data, and its square is still finite


def check_propriety(block: ElementBlock, conditional: FullConditional) -> None:
    """Raise `ModelError` if the full `conditional` of `block` is clearly improper."""
    has_terms = np.any(find_statistic_masks(block, conditional), axis=0)
    if (~has_terms & (classify_bounds(block.lower, block.upper) != BoundType.BOTH)).any():
        raise make_improper_posterior_error(block, "its prior is flat, and nothing depends on it")
    if not block.plate.distribution.can_draw and _has_nondecreasing_tail(block, conditional):
        raise make_improper_posterior_error(
            block, "its prior is flat, and the data do not bound it on both sides"
        )


def _has_nondecreasing_tail(block: ElementBlock, conditional: FullConditional) -> bool:
    """Return whether the full `conditional` of an element of `block` does not decay in a tail.

    On each unbounded side, the density at `_TAIL_POINT` is compared with that at a tenth of it. The
    result is False unless the conditional depends only on data.
    """
    if not conditional.is_collected or conditional.has_conditions:
        return False
    coefficients = SegmentSum(
        MemoryAllocator(np.zeros(0)),  # a sum that needs memory is not constant
        block.addresses,
        ((terms.element_terms, terms.coefficients) for terms in conditional.collected_terms),
    ).sums
    coefficients.pop(ONE, None)
    if not all(coefficient.is_constant for coefficient in coefficients.values()):
        return False
    log_density = sum_terms(
        coefficient * statistic for statistic, coefficient in coefficients.items()
    )
    tails = (-_TAIL_POINT, block.lower <= -MAX_FINITE), (_TAIL_POINT, block.upper >= MAX_FINITE)
    for tail_point, is_unbounded in tails:
        inner_density, outer_density = (
            evaluate_expr(log_density, symbols={conditional.variable: np.float64(point)})
            for point in (tail_point / 10, tail_point)
        )
        if (is_unbounded & np.isfinite(inner_density) & (outer_density >= inner_density)).any():
            return True
    return False
