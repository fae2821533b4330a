"""Analysis of log densities that are quadratic in several elements jointly."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gibbsmith.algebra.differentiation import compute_gradient, find_dependent_nodes
from gibbsmith.algebra.expression import ONE, Expr, get_factors, mul
from gibbsmith.algebra.primitive import is_call_to, select


def compute_node_degrees(expr: Expr, variables: Collection[Expr]) -> dict[Expr, float]:
    """Return the polynomial degree of each node of `expr` that depends on `variables`.

    The degree is infinite for a node that is not recognised as a polynomial.
    """
    degrees: dict[Expr, float] = {}
    for node in find_dependent_nodes(expr, variables):
        argument_degrees = [degrees.get(x, 0) for x in node.args]
        if node in variables and not any(argument_degrees):
            degrees[node] = 1
        elif node.op == "add" or (is_call_to(node, select) and not argument_degrees[0]):
            degrees[node] = max(argument_degrees)
        elif node.op == "mul" or (node.op == "pow" and node.exponent == 2):
            degrees[node] = sum(argument_degrees) * (node.exponent if node.op == "pow" else 1)
        else:
            degrees[node] = math.inf
    return degrees


def compute_degree(expr: Expr, variables: Collection[Expr]) -> float:
    """Return the degree of `expr` in `variables`: 0 if constant, infinite if not polynomial."""
    return compute_node_degrees(expr, variables).get(expr, 0)


class QuadraticTerm(NamedTuple):
    """The product of `weight` and two affine functions, each given by its gradient."""

    weight: Expr
    left_gradient: dict[Expr, Expr]
    right_gradient: dict[Expr, Expr]


def iterate_quadratic_terms(expr: Expr, variables: Collection[Expr]) -> Iterator[QuadraticTerm]:
    """Yield the second-degree terms of `expr`, which must be quadratic in `variables`."""
    degrees, pending = compute_node_degrees(expr, variables), [(expr, ONE)]
    while pending:
        node, weight = pending.pop()
        if degrees.get(node, 0) < 2:
            continue
        if node.op == "add":
            pending += [(term, weight) for term in reversed(node.args)]
        elif is_call_to(node, select):
            condition, if_true, if_false = node.args
            pending += [
                (if_false, select(condition, 0, weight)),
                (if_true, select(condition, weight, 0)),
            ]
        elif node.op == "pow":
            gradient = compute_gradient(node.args[0], variables)
            yield QuadraticTerm(weight, gradient, gradient)
        else:
            dependent_factors = [x for x in get_factors(node) if x in degrees]
            weight = mul(weight, *(x for x in get_factors(node) if x not in degrees))
            if len(dependent_factors) == 1:
                pending.append((dependent_factors[0], weight))
            else:
                yield QuadraticTerm(
                    weight, *(compute_gradient(x, variables) for x in dependent_factors)
                )
