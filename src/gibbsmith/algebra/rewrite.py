"""Traversal and rewriting of expression graphs, and rewrite rules for numerical stability."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import (
    exp,
    general_power,
    ilogit,
    ilogit_complement,
    log,
    log_sum_exp,
    merge_exponentials,
    phi,
    phi_complement,
    simplification_barrier,
    softplus,
)
from gibbsmith.algebra.expression import (
    ONE,
    Expr,
    add,
    get_factors,
    make_column,
    mul,
    rebuild_node,
    split_coefficient,
    split_power,
)
from gibbsmith.algebra.primitive import is_call_to, less, maximum, select

type Rewriter = Callable[[Expr], Expr]

_SURVIVAL_FUNCTIONS = ((ilogit, ilogit_complement), (phi, phi_complement))


def make_rewriter(rule: Callable[[Expr, Rewriter], Expr | None]) -> Rewriter:
    """Return a function that rewrites expressions top-down, visiting each distinct node once.

    `rule(node, visit)` returns the replacement of `node`, and may call `visit` to rewrite
    subexpressions. If it returns None, the node is rebuilt from its rewritten arguments.
    """
    return _MemoizedRewriter(rule).visit_node


class _MemoizedRewriter:
    """A class, since a recursive closure is a reference cycle that would delay freeing columns."""

    def __init__(self, rule: Callable[[Expr, Rewriter], Expr | None]) -> None:
        self._rule = rule
        self._cache: dict[Expr, Expr] = {}

    def visit_node(self, expr: Expr) -> Expr:
        if (result := self._cache.get(expr)) is None:
            visit = self.visit_node
            result = self._rule(expr, visit) or rebuild_node(expr, tuple(map(visit, expr.args)))
            self._cache[expr] = result
        return result


def substitute_nodes(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Return `expr` with each non-constant node that is a key of `replacements` replaced."""
    return make_rewriter(lambda node, _: node if node.is_constant else replacements.get(node))(expr)


def make_row_selector(rows: IntArray) -> Rewriter:
    """Return a rewriter that indexes every column by the 1-D array `rows`."""

    def select_node_rows(node: Expr, _: Rewriter) -> Expr | None:
        if node.op == "column" and node.is_varying:
            return make_column(node.column.values[rows], node.label)
        return None if node.is_varying else node

    return make_rewriter(select_node_rows)


def select_rows(expr: Expr, rows: IntArray) -> Expr:
    """Return `expr` with every column indexed by the 1-D array `rows`."""
    return make_row_selector(rows)(expr) if expr.is_varying else expr


def list_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """Return the distinct nodes reachable from `roots`, each after its arguments."""
    visited: dict[Expr, None] = {}
    _collect_nodes(roots, visited)
    return list(visited)


def _collect_nodes(exprs: Iterable[Expr], visited: dict[Expr, None]) -> None:
    for expr in exprs:
        if expr not in visited:
            if expr.args:
                _collect_nodes(expr.args, visited)
            visited[expr] = None


def match_stable_form(expr: Expr) -> Expr | None:
    """Return an equal expression to evaluate in place of `expr`, or None to evaluate it as written.

    The rules apply at evaluation only, so that the planner analyses the original structure.
    """
    match expr.op:
        case "add":
            return _match_cdf_difference(expr)
        case "mul":
            return _match_softmax(expr) or merge_exponentials(expr)
        case "call":
            return _match_log_sum_exp(expr)
    return None


def _match_cdf_difference(total: Expr) -> Expr | None:
    """Return a form of the sum `total` that does not cancel in the upper tail, or None.

    It matches 1 - F(b) and F(a) - F(b), where F is the logistic or the normal CDF.
    """
    if len(total.args) != 2:
        return None
    for upper, negated in (total.args, total.args[::-1]):
        coefficient, lower = split_coefficient(negated)
        for cdf, survival in _SURVIVAL_FUNCTIONS:
            if coefficient != -1 or not is_call_to(lower, cdf):
                continue
            if upper is ONE:
                return survival(*lower.args)
            if is_call_to(upper, cdf):
                return select(
                    less(0, lower.args[0]),
                    survival(*lower.args) - survival(*upper.args),
                    simplification_barrier(upper) - lower,  # the barrier prevents a second match
                )
    return None


def _is_exponential(x: Expr) -> bool:
    """Return whether `x` is an exp, or a power that equals exp(exponent * log(base))."""
    if x.op == "pow":
        return _is_exponential(x.args[0])
    if not is_call_to(x, general_power):
        return is_call_to(x, exp)
    min_base, min_exponent = (argument.interval.lower for argument in x.args)
    return min_base > 0 or (min_base == 0 and min_exponent > 0)


def _get_exponential_terms(total: Expr) -> tuple[Expr, ...]:
    """Return the terms of a sum of products of exponentials and positive constants; else ()."""
    factors = [x for term in total.args for x in get_factors(term)] if total.op == "add" else []
    is_match = any(map(_is_exponential, factors)) and all(
        _is_exponential(x) or (x.is_constant and x.interval.lower > 0) for x in factors
    )
    return total.args if is_match else ()


def _rescale_exponential_sum(terms: tuple[Expr, ...]) -> tuple[Expr, Expr]:
    """Return m, the logarithm of the largest of `terms`, and their sum divided by exp(m)."""
    exponents = [log(term) for term in terms]
    max_exponent = simplification_barrier(reduce(maximum, exponents))
    total = add(*(exp(exponent - max_exponent) for exponent in exponents))
    return max_exponent, simplification_barrier(total)  # the barrier prevents a second match


def _match_log_sum_exp(call: Expr) -> Expr | None:
    """Return a form of `call` that does not overflow if it is log(exp(x) + ...), else None."""
    if not is_call_to(call, log) or not (terms := _get_exponential_terms(call.args[0])):
        return None
    if len(terms) > 2:
        max_exponent, total = _rescale_exponential_sum(terms)
        return max_exponent + log(total)
    x, y = map(log, terms)
    return softplus(x + y) if ONE in terms else log_sum_exp(x, y)


def _match_softmax(product: Expr) -> Expr | None:
    """Return a form of `product` that does not overflow if it is c exp(x) / (exp(y) + ...)^n."""
    exponentials = list(filter(_is_exponential, product.args))
    for divisor in product.args if exponentials else ():
        base, power = split_power(divisor)
        if power < 0 and (terms := _get_exponential_terms(base)):
            max_exponent, total = _rescale_exponential_sum(terms)
            others = (x for x in product.args if x is not divisor and x not in exponentials)
            exponent = add(*map(log, exponentials), power * max_exponent)
            return mul(exp(exponent), total**power, *others)
    return None


def match_logistic_ratio(numerator: Expr, denominator: Expr) -> Expr | None:
    """Return c ilogit(x - y) for the overflow-prone c exp(x) / (exp(x) + exp(y)), or None."""
    terms = _get_exponential_terms(denominator)
    for term in terms if len(terms) == 2 else ():
        if not term.is_constant and term in get_factors(numerator):
            return numerator / term * ilogit(log(term) - log(denominator - term))
    return None
