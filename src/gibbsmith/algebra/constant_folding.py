"""Constant folding: evaluation at compile time of subexpressions that depend only on data."""

import numpy as np

from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import (
    ONE,
    Expr,
    add,
    get_factors,
    make_column,
    memoize,
    mul,
    rebuild_node,
    split_power,
)
from gibbsmith.algebra.rewrite import Rewriter, make_rewriter


@memoize
def split_constant_factor(expr: Expr) -> tuple[Expr, Expr]:
    """Return the constant and the non-constant factor of `expr`."""
    if expr.is_constant:
        return expr, ONE
    factors = get_factors(expr)
    constant_factor = mul(*(x for x in factors if x.is_constant))
    return constant_factor, mul(*(x for x in factors if not x.is_constant))


def make_constant_folder() -> Rewriter:
    """Return a memoising rewriter that replaces each constant subexpression by one column."""

    def fold_node(node: Expr, visit: Rewriter) -> Expr | None:
        if node.is_constant:
            return make_column(evaluate_expr(node)) if node.args else node
        if node.op == "load":
            return rebuild_node(node, (fold_address(node.args[0], visit),))
        if node.op not in ("add", "mul"):
            return None
        constant_args = [x for x in node.args if x.is_constant]
        other_args = [visit(x) for x in node.args if not x.is_constant]
        if node.op == "add":
            return add(visit(add(*constant_args)), *other_args)
        # Multiplying a count by a rounded reciprocal would make 49 / 49 differ from 1.
        if all(x.interval.is_integer for x in other_args):
            divisors = [split_power(x) for x in constant_args if split_power(x)[1] < 0]
            constant_args = [x for x in constant_args if split_power(x)[1] > 0]
            other_args += [visit(base) ** exponent for base, exponent in divisors]
        return mul(visit(mul(*constant_args)), *other_args)

    return make_rewriter(fold_node)


def fold_constants(expr: Expr) -> Expr:
    """Return `expr` with each constant subexpression replaced by one column."""
    return make_constant_folder()(expr)


def fold_address(address: Expr, visit: Rewriter = fold_constants) -> Expr:
    """Fold `address`, applying `visit` to its non-constant terms.

    The constant terms become at most one integer column and one scalar displacement.
    """
    if address.op == "const":
        return address
    terms = address.args if address.op == "add" else (address,)
    data_terms = [x for x in terms if x.is_constant and x.op != "const"]
    if len(data_terms) > 1 or (
        data_terms and not (data_terms[0].op == "column" and data_terms[0].column.is_integer)
    ):
        constant_sum = add(*(x for x in terms if x.is_constant))
        terms = (
            make_column(evaluate_expr(constant_sum).astype(np.int32)),
            *(x for x in terms if not x.is_constant),
        )
    return add(*(x if x.is_constant else visit(x) for x in terms))
