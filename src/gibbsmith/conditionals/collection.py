"""Collection of a log density as a sum of coefficients times statistics of one variable."""

from collections.abc import Container
from functools import partial
from typing import Literal, NamedTuple

from gibbsmith.algebra.differentiation import find_dependent_nodes
from gibbsmith.algebra.elementary import absolute, log
from gibbsmith.algebra.expression import ONE, ZERO, Expr, get_factors, mul, split_power, to_expr
from gibbsmith.algebra.primitive import is_call_to, log_indicator, refine, select
from gibbsmith.conditionals.element_terms import ElementTerms

# Maps each statistic to its coefficient. The key ONE holds the constant term.
type CoefficientMap = dict[Expr, Expr]

_MAX_STATISTICS = 6  # per product, to bound the cost of expansion; empirical


def collect_coefficients(expr: Expr, x: Expr) -> CoefficientMap | None:
    """Write `expr` as a sum of coefficients free of the symbol `x` times functions of `x` alone.

    Return None if no such form is found.
    """
    return _collect_node(expr, x, find_dependent_nodes(expr, {x}))


def _collect_node(node: Expr, x: Expr, dependent_nodes: Container[Expr]) -> CoefficientMap | None:
    if node not in dependent_nodes:
        return {ONE: node}
    visit = partial(_collect_node, x=x, dependent_nodes=dependent_nodes)
    if is_call_to(node, refine):
        return visit(node.args[1])
    if node.op == "add":
        return add_coefficient_maps([visit(term) for term in node.args])
    if node.op == "mul" or (node.op == "pow" and node.exponent == 2):
        product: CoefficientMap | None = {ONE: ONE}
        for factor in node.args * (2 if node.op == "pow" else 1):
            product = _multiply_coefficient_maps(product, visit(factor))
        return product
    if is_call_to(node, select) and node.args[0] not in dependent_nodes:
        if_true, if_false = map(visit, node.args[1:])
        if if_true is None or if_false is None:
            return None
        return {
            s: select(node.args[0], if_true.get(s, 0), if_false.get(s, 0))
            for s in if_true | if_false
        }
    if (
        is_call_to(node, log)
        and (argument_coefficients := visit(node.args[0]))
        and (log_coefficients := _collect_logarithm(argument_coefficients, x))
    ):
        return log_coefficients
    return (
        {node: ONE}
        if not (node.loads or node.is_varying or is_call_to(node, log_indicator))
        else None
    )


def add_coefficient_maps(coefficient_maps: list[CoefficientMap | None]) -> CoefficientMap | None:
    """Return the sum of `coefficient_maps` without zero entries, or None if any is None."""
    total: CoefficientMap = {}
    for coefficient_map in coefficient_maps:
        if coefficient_map is None:
            return None
        for statistic, coefficient in coefficient_map.items():
            total[statistic] = total.get(statistic, ZERO) + coefficient
    return {statistic: c for statistic, c in total.items() if c is not ZERO}


def _multiply_coefficient_maps(
    a: CoefficientMap | None, b: CoefficientMap | None
) -> CoefficientMap | None:
    if a is None or b is None:
        return None
    product = add_coefficient_maps([{s * t: c * d} for s, c in a.items() for t, d in b.items()])
    return product if product is not None and len(product) <= _MAX_STATISTICS else None


def _collect_logarithm(argument: CoefficientMap, x: Expr) -> CoefficientMap | None:
    """Collect log(c x^k) or log(c (1 - x)), given the coefficients of its `argument`."""
    if len(argument) == 1 and x.interval.lower > 0:
        [(statistic, coefficient)] = argument.items()
        base, exponent = split_power(statistic)
        if base is x:
            return {log(x): to_expr(exponent), ONE: log(coefficient)}
    if argument.keys() == {ONE, x} and argument[ONE] + argument[x] is ZERO and x.interval.upper < 1:
        return {log(1 - x): ONE, ONE: log(argument[ONE])}
    return None


class ScaleMixture(NamedTuple):
    """A term that is the log density of a scale mixture of normals.

    Write w for `weight` and q for `quadratic`, which is quadratic in x.

    A "gamma" term is -w log(1 + q). Its auxiliary variable is v | x ~ Gamma(w, 1 + q), and given v
    the term is -v q.

    An "inverse Gaussian" term is -w sqrt(q). Its auxiliary variable is v | x ~ InverseGaussian(w /
    sqrt(q), w^2), and given v the term is -v q / 2.

    See Andrews and Mallows (1974), "Scale mixtures of normal distributions".
    """

    mixing_family: Literal["gamma", "inverse Gaussian"]
    weight: Expr
    quadratic: Expr


def match_scale_mixture(term: Expr, x: Expr) -> ScaleMixture | None:
    """Return `term` as a scale mixture of normals in the symbol `x`, or None if it is not one."""
    dependent_nodes = find_dependent_nodes(term, {x})
    dependent_factors = [factor for factor in get_factors(term) if factor in dependent_nodes]
    weight = -mul(*(factor for factor in get_factors(term) if factor not in dependent_nodes))
    if len(dependent_factors) != 1 or weight.interval.lower <= 0:
        return None
    if is_call_to(dependent_factors[0], absolute):
        mixture = ScaleMixture("inverse Gaussian", weight, dependent_factors[0].args[0] ** 2)
    elif (
        is_call_to(dependent_factors[0], log)
        and (quadratic := dependent_factors[0].args[0] - 1).interval.lower >= 0
    ):
        mixture = ScaleMixture("gamma", weight, quadratic)
    else:
        return None
    coefficients = collect_coefficients(mixture.quadratic, x)
    return (
        mixture
        if coefficients and x**2 in coefficients and coefficients.keys() <= {ONE, x, x**2}
        else None
    )


class CollectedTerms(NamedTuple):
    """The terms of one `ElementTerms`, classified, as expressions in the symbol x.

    `coefficients` holds the terms that could be collected, `conditions` those that only restrict
    the support, and `uncollected` the remainder.
    """

    element_terms: ElementTerms
    coefficients: CoefficientMap
    conditions: list[Expr]
    uncollected: list[Expr]
    scale_mixtures: list[ScaleMixture]  # these terms are also in `uncollected`
