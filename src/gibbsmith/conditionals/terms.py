"""Normalisation of a factor into separate terms that can be pattern-matched."""

import math
from collections import Counter
from collections.abc import Iterator

from gibbsmith.algebra.constant_folding import split_constant_factor
from gibbsmith.algebra.elementary import log, log_phi
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import ONE, ZERO, Expr, get_terms, sum_terms
from gibbsmith.algebra.primitive import is_binary, is_call_to, log_indicator, select
from gibbsmith.algebra.rewrite import Rewriter, list_nodes, make_rewriter

_MAX_BINARY_OPERANDS = 2  # per logarithm; each doubles the number of cases. Empirical.


def _find_binary_operands(expr: Expr) -> list[Expr]:
    """Return the binary loads and data columns in `expr`, outside non-binary function calls."""
    if expr.is_constant or expr.op == "load":
        return [expr] if is_binary(expr) and (expr.is_varying or not expr.is_constant) else []
    if is_call_to(expr, select) and expr.args[0].is_constant:
        return [expr.args[0]]
    if expr.op == "call" and not is_binary(expr):
        return []
    return list(dict.fromkeys(x for argument in expr.args for x in _find_binary_operands(argument)))


def _substitute_operand(expr: Expr, operand: Expr, replacement: Expr) -> Expr:
    return make_rewriter(
        lambda node, _: replacement if node is operand else node if node.is_constant else None
    )(expr)


def expand_binary_cases(value: Expr) -> Expr:
    """Expand each logarithm and condition in `value` into cases of its binary operands.

    For example, log(1 - z p) becomes select(z, log(1 - p), 0).
    """

    def expand_node(node: Expr, visit: Rewriter) -> Expr | None:
        if node.is_constant or node.op == "load":
            return node
        if (
            not (is_call_to(node, log) or is_call_to(node, log_indicator))
            or node.args[0].op == "load"
        ):
            return None
        operands = _find_binary_operands(node.args[0])
        if len(operands) > _MAX_BINARY_OPERANDS:
            operands = [operand for operand in operands if not operand.is_constant]
        if not 0 < len(operands) <= _MAX_BINARY_OPERANDS:
            return None
        if_one, if_zero = (
            visit(_substitute_operand(node, operands[0], case)) for case in (ONE, ZERO)
        )
        cases = select(operands[0], if_one, if_zero)
        # Constant terms are dropped later, so do not fold one that makes the data impossible.
        return None if cases.is_constant and (evaluate_expr(cases) == -math.inf).any() else cases

    return make_rewriter(expand_node)(value)


def separate_terms(value: Expr) -> list[Expr]:
    """Return the non-constant terms of `value`, with like terms combined.

    Constant coefficients are distributed over every sum that is not a shared subexpression.
    """
    use_counts = Counter(x for node in list_nodes([value]) for x in node.args)
    weights: dict[Expr, list[Expr]] = {}
    for coefficient, random_part in _iterate_weighted_terms(value, ONE, use_counts):
        weights.setdefault(random_part, []).append(coefficient)
    _merge_probit_terms(weights)
    return [sum_terms(coefficient) * random_part for random_part, coefficient in weights.items()]


def _iterate_weighted_terms(
    expr: Expr, weight: Expr, use_counts: Counter[Expr]
) -> Iterator[tuple[Expr, Expr]]:
    for term in get_terms(expr):
        coefficient, random_part = split_constant_factor(term)
        if random_part.op == "add" and use_counts[random_part] <= 1:
            yield from _iterate_weighted_terms(random_part, weight * coefficient, use_counts)
        elif random_part is not ONE:
            yield weight * coefficient, random_part


def _merge_probit_terms(weights: dict[Expr, list[Expr]]) -> None:
    """Rewrite y log phi(x) + (1 - y) log phi(-x) in `weights` with one phi, for binary data y."""
    for term in [x for x in weights if is_call_to(x, log_phi)]:
        reflected = log_phi(-term.args[0])
        if term in weights and reflected in weights:
            weight, reflected_weight = sum_terms(weights[term]), sum_terms(weights[reflected])
            if not evaluate_expr(weight * reflected_weight).any():
                del weights[term], weights[reflected]
                weights[log_phi(select(weight, 1, -1) * term.args[0])] = [weight + reflected_weight]


def collect_linear_terms(expr: Expr) -> dict[Expr, Expr]:
    """Return the constant coefficient of each random part of `expr`; ONE keys the intercept."""
    coefficients: dict[Expr, Expr] = {}
    for term in get_terms(expr):
        coefficient, random_part = split_constant_factor(term)
        for subterm, weight in (
            collect_linear_terms(random_part) if random_part.op == "add" else {random_part: ONE}
        ).items():
            coefficients[subterm] = coefficients.get(subterm, ZERO) + coefficient * weight
    return coefficients
