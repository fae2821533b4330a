"""Construction and simplification of formulas, the expressions that are printed for users.

A formula is never compiled. Its symbols may have subscripts, and it has two more kinds of node:
"apply" is a function known only by name, and "sum" is a sum over loop counters.
"""

from collections.abc import Sequence

from gibbsmith.algebra.expression import (
    Expr,
    Operand,
    get_factors,
    get_terms,
    mul,
    rebuild_node,
    split_coefficient,
    split_power,
    sum_terms,
    to_expr,
)
from gibbsmith.algebra.interval import EXTENDED_REAL
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter


def make_named_symbol(name: str, *subscripts: Operand) -> Expr:
    """Return the variable `name` with `subscripts`."""
    return Expr("symbol", tuple(map(to_expr, subscripts)), (EXTENDED_REAL, name))


def make_application(function: str, *arguments: Operand) -> Expr:
    """Return the application of the function or operator named `function` to `arguments`."""
    return Expr("apply", tuple(map(to_expr, arguments)), function)


def make_summation(body: Expr, ranges: dict[Expr, Expr], conditions: Sequence[Expr]) -> Expr:
    """Return the sum of `body` over `ranges` (counter to values) where all `conditions` hold."""
    loops = (make_application("in", counter, values) for counter, values in ranges.items())
    return Expr("sum", (body, *loops, *conditions), len(ranges))


def simplify_formula(formula: Expr) -> Expr:
    """Distribute coefficients over sums in `formula`, collect like terms and factor out signs."""

    def simplify_node(node: Expr, visit: Rewriter) -> Expr:
        node = rebuild_node(node, tuple(map(visit, node.args)))
        like_terms: dict[frozenset[Expr], tuple[float, Expr]] = {}
        for term in get_terms(node):
            scale, rest = split_coefficient(term)
            for summand in get_terms(rest):
                coefficient, product = split_coefficient(
                    mul(scale, *map(_factor_out_sign, get_factors(summand)))
                )
                key = frozenset(get_factors(product))
                subtotal, product = like_terms.get(key, (0.0, product))
                like_terms[key] = subtotal + coefficient, product
        return sum_terms(coefficient * product for coefficient, product in like_terms.values())

    return make_rewriter(simplify_node)(formula)


def has_negative_coefficient(term: Expr) -> bool:
    """Return whether the numeric coefficient of `term` is negative."""
    return split_coefficient(term)[0] < 0


def _factor_out_sign(factor: Expr) -> Expr:
    base, exponent = split_power(factor)
    if base.op == "add" and exponent.is_integer() and all(map(has_negative_coefficient, base.args)):
        return mul(-1 if exponent % 2 else 1, (-base) ** exponent)
    return factor
