"""Symbolic reverse-mode differentiation.

The adjoint of a node is the sum, over the nodes that use it, of their adjoint times the partial
derivative (Griewank and Walther, 2008, Evaluating Derivatives).
"""

from collections.abc import Collection, Iterator

from gibbsmith.algebra.expression import ONE, ZERO, Expr, mul, sum_terms, to_expr
from gibbsmith.algebra.primitive import is_call_to, log_indicator, refine, select, smooth_select
from gibbsmith.algebra.rewrite import list_nodes


def find_dependent_nodes(expr: Expr, unknowns: Collection[Expr]) -> dict[Expr, None]:
    """Return the nodes of `expr` that depend on any of `unknowns`, in topological order."""
    dependent_nodes: dict[Expr, None] = {}
    for node in list_nodes([expr]):
        if node in unknowns or any(x in dependent_nodes for x in node.args):
            dependent_nodes[node] = None
    return dependent_nodes


def compute_gradient(expr: Expr, unknowns: Collection[Expr], seed: Expr = ONE) -> dict[Expr, Expr]:
    """Return `seed` times the partial derivative of `expr` for each of `unknowns`.

    Step functions, subscripts and primitives without a derivative rule have derivative zero. An
    unknown whose derivative is identically zero is omitted.
    """
    dependent_nodes = find_dependent_nodes(expr, unknowns)
    adjoint_terms: dict[Expr, list[Expr]] = {expr: [seed]}
    gradient = {}
    for node in reversed(dependent_nodes):
        if (adjoint := sum_terms(adjoint_terms.get(node, ()))) is ZERO:
            continue
        if node in unknowns:
            gradient[node] = adjoint
            continue
        for argument, derivative in _iterate_partial_derivatives(node, dependent_nodes):
            adjoint_terms.setdefault(argument, []).append(adjoint * derivative)
    return gradient


def _iterate_partial_derivatives(
    node: Expr, dependent_nodes: Collection[Expr]
) -> Iterator[tuple[Expr, Expr]]:
    args = node.args
    if node.op == "call" and node.primitive.derivatives:
        derivatives = zip(args, node.primitive.derivatives(*args), strict=True)
        yield from (
            (x, to_expr(derivative)) for x, derivative in derivatives if x in dependent_nodes
        )
    elif node.op == "pow":
        yield args[0], node.exponent * args[0] ** (node.exponent - 1)
    elif node.op == "add":
        yield from ((x, ONE) for x in args if x in dependent_nodes)
    elif node.op == "mul":
        yield from (
            (x, mul(*args[:i], *args[i + 1 :])) for i, x in enumerate(args) if x in dependent_nodes
        )


def find_non_differentiable_loads(expr: Expr) -> list[Expr]:
    """Return the loads in which `expr` is discontinuous or has no derivative rule.

    Discontinuities at the boundary of the support are ignored.
    """
    loads: list[Expr] = []
    visited, pending = set(), [expr]
    while pending:
        node = pending.pop()
        if node.is_constant or node in visited or is_call_to(node, log_indicator):
            continue
        visited.add(node)
        if node.op == "load" or (node.op == "call" and not node.primitive.derivatives):
            loads += [x for argument in node.args for x in argument.loads]
        elif is_call_to(node, refine):
            pending.append(node.args[1])
        elif is_call_to(node, smooth_select):
            pending += node.args[1:]
        elif is_call_to(node, select):
            is_guard = any(map(_is_non_finite_constant, (node.args[2], *node.args[0].args)))
            loads += () if is_guard else node.args[0].loads
            pending += node.args[1:]
        else:
            pending += node.args
    return loads


def _is_non_finite_constant(expr: Expr) -> bool:
    return expr.op == "const" and not expr.interval.is_finite
