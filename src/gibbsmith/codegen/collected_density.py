"""Code for a derived full conditional, whose coefficients are summed once per update."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import sqrt
from gibbsmith.algebra.expression import ONE, ZERO, Expr, sum_terms
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.primitive import maximum
from gibbsmith.algebra.rewrite import substitute_nodes
from gibbsmith.codegen.batched_density import BatchedLogDensity
from gibbsmith.codegen.loops import allocate_row_array
from gibbsmith.codegen.segment_sum import SegmentSum
from gibbsmith.conditionals.collection import (
    CoefficientMap,
    CollectedTerms,
    ScaleMixture,
    collect_coefficients,
)
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import RowRange, store

# Keeps the mean of the inverse Gaussian finite when a residual is exactly zero.
_MIN_SQUARED_RESIDUAL = 1e-200


def emit_coefficients(
    builder: KernelBuilder,
    block: ElementBlock,
    conditional: FullConditional,
    augmented: bool = False,
) -> CoefficientMap:
    """Emit code that sums the coefficient of each sufficient statistic by element.

    Parameters
    ----------
    builder
        The kernel under construction.
    block, conditional
        The elements, and their full conditional.
    augmented
        Whether to draw the auxiliary variable of each scale mixture, and include the normal terms
        that hold given it.

    Returns
    -------
    The coefficient of each statistic, as an expression with `block.size` rows.
    """
    segment_sum = SegmentSum(
        builder.memory,
        block.addresses,
        (
            (terms.element_terms, _build_term_coefficients(terms, conditional.variable, augmented))
            for terms in conditional.collected_terms
        ),
    )
    segment_sum.emit_code(builder)
    return segment_sum.sums


def _build_term_coefficients(
    terms: CollectedTerms, variable: Expr, augmented: bool
) -> CoefficientMap:
    coefficients = dict(terms.coefficients)
    for mixture in terms.scale_mixtures if augmented else ():
        quadratic = substitute_nodes(
            mixture.quadratic, {variable: terms.element_terms.element_load}
        )
        auxiliary = _draw_auxiliary_variable(mixture, quadratic)
        quadratic_coefficients = collect_coefficients(mixture.quadratic, variable) or {}
        for statistic, coefficient in quadratic_coefficients.items():
            coefficients[statistic] = coefficients.get(statistic, ZERO) - auxiliary * coefficient
    coefficients.pop(ONE, None)
    return coefficients


def _draw_auxiliary_variable(mixture: ScaleMixture, quadratic: Expr) -> Expr:
    """Draw w given q = `quadratic`, such that the term given w is -w q.

    With a = `mixture.weight`, a Student t term -a log(1 + q) has w ~ Gamma(a, 1 + q), and a Laplace
    term -a sqrt(q) has 2 w ~ InverseGaussian(a / sqrt(q), a^2). See Andrews and Mallows (1974),
    "Scale mixtures of normal distributions".
    """
    if mixture.mixing_family == "gamma":
        return random.draw_gamma(mixture.weight) / (1 + quadratic)
    return 0.5 * random.draw_inverse_gaussian(
        mixture.weight / sqrt(maximum(quadratic, _MIN_SQUARED_RESIDUAL)), mixture.weight**2
    )


def emit_element_sums(
    builder: KernelBuilder, block: ElementBlock, element_terms: list[ElementTerms]
) -> Expr:
    """Emit into `builder` the sums of `element_terms` for `block`, and return one per row."""
    segment_sum = SegmentSum(
        builder.memory,
        block.addresses,
        ((terms, {0: terms.factor.value}) for terms in element_terms),
    )
    segment_sum.emit_code(builder)
    return segment_sum.sums.get(0, ZERO)


class CollectedLogDensity(BatchedLogDensity):
    """The log density of conditionally independent elements, in terms of sufficient statistics.

    The coefficients of `conditional`, the full conditional of `block`, are summed once per update.
    Each evaluation then loops only over the terms that were not collected.
    """

    def __init__(self, block: ElementBlock, conditional: FullConditional) -> None:
        self.unit_order = np.arange(block.size)
        self._block = block
        self._conditional = conditional
        self._collected_density = ZERO

    @contextmanager
    def iterate_colour_classes(self, builder: KernelBuilder) -> Iterator[RowRange]:
        block, conditional, x = self._block, self._conditional, self._conditional.variable
        coefficients = emit_coefficients(builder, block, conditional)
        buffers = {
            statistic: allocate_row_array(builder.memory, block.size, EXTENDED_REAL)
            for statistic, coefficient in coefficients.items()
            if not coefficient.is_constant
        }
        stores = [store(buffer, coefficients[statistic]) for statistic, buffer in buffers.items()]
        coefficients |= buffers
        terms = []
        if x in coefficients and x**2 in coefficients:
            # Subtracting a x^2 + b x at the initial value avoids cancellation if x or b is large.
            a, b = coefficients.pop(x**2), coefficients.pop(x)
            initial_value = allocate_row_array(builder.memory, block.size)
            stores.append(store(initial_value, block.value))
            terms.append((x - initial_value) * (a * (x + initial_value) + b))
        builder.emit_row_loop(block.size, *stores)
        terms += [coefficient * statistic for statistic, coefficient in coefficients.items()]
        self._collected_density = substitute_nodes(sum_terms(terms), {x: block.value})
        yield RowRange.from_count(block.size)

    def emit_log_density(self, builder: KernelBuilder) -> Expr:
        remaining_terms = [
            *self._conditional.iterate_current_terms("uncollected"),
            *self._conditional.iterate_current_terms("conditions"),
        ]
        return self._collected_density + emit_element_sums(builder, self._block, remaining_terms)
