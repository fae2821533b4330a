"""The parts of a full conditional that are needed to integrate its variable out."""

from gibbsmith.algebra.expression import ONE, ZERO
from gibbsmith.conditionals.collection import CoefficientMap
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.graph.factors import Factor


def get_statistic_coefficients(
    conditional: FullConditional,
) -> list[tuple[ElementTerms, CoefficientMap]]:
    """Return each group of terms in `conditional`, with its coefficients except the constant."""
    return [
        (collected.element_terms, {s: c for s, c in collected.coefficients.items() if s is not ONE})
        for collected in conditional.collected_terms
    ]


def get_constant_factors(conditional: FullConditional) -> list[Factor]:
    """Return the collected terms of `conditional` that are free of its variable, as factors."""
    return [
        collected.element_terms.factor._replace(value=collected.coefficients.get(ONE, ZERO))
        for collected in conditional.collected_terms
    ]
