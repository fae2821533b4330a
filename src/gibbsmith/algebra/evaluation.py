"""Evaluation of expressions with NumPy."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.elementary import match_log1p
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import list_nodes, match_stable_form


def evaluate_expr(
    expr: Expr, memory: FloatArray | None = None, symbols: Mapping[Expr, Any] | None = None
) -> NDArray[Any]:
    """Return the value of `expr`: one element per row, or a single one common to all rows.

    Parameters
    ----------
    expr
        An expression without `random` or `row` nodes.
    memory
        The vector that loads read; required if `expr` has loads.
    symbols
        The value of each symbol, as a scalar or an array of shape (row_count,).
    """
    if expr.op == "column":
        return expr.column.values
    if expr.op == "const":
        return np.array(expr.value)
    return evaluate_exprs([expr], memory, symbols)[0]


def evaluate_exprs(
    exprs: Sequence[Expr],
    memory: FloatArray | None = None,
    symbols: Mapping[Expr, Any] | None = None,
) -> list[FloatArray]:
    """Return `evaluate_expr` of each of `exprs`, evaluating common subexpressions once."""
    values = dict(symbols or {})
    with np.errstate(all="ignore"):
        for node in list_nodes(exprs):
            if node not in values:
                values[node] = _evaluate_node(node, values, memory)
    return [np.asarray(values[expr], np.float64) for expr in exprs]


def _evaluate_node(node: Expr, values: Mapping[Expr, Any], memory: FloatArray | None) -> Any:
    args = [values[x] for x in node.args]
    match node.op:
        case "const":
            return np.float64(node.value)
        case "column":
            return node.column.values.astype(np.float64, copy=False)
        case "load" if memory is not None:
            return memory[args[0].astype(np.intp)]
        case _ if stable_form := match_stable_form(node):
            return evaluate_expr(stable_form, memory, values)
        case "add":
            return sum(args[1:], args[0])
        case "mul":
            divisors = [x for x in node.args if x.op == "pow" and x.exponent == -1]
            factors = [values[x] for x in node.args if x not in divisors]
            product = reduce(np.multiply, factors) if factors else np.float64(1)
            product = reduce(np.divide, (values[x.args[0]] for x in divisors), product)
            if np.isnan(product).any():
                return np.where(reduce(np.logical_or, (x == 0 for x in args)), 0.0, product)
            return product
        case "pow":
            return args[0] ** node.exponent
        case "call" if increment := match_log1p(node):
            return np.log1p(values[increment])
        case "call":
            return node.primitive.numpy_function(*args)
    raise ValueError(f"cannot evaluate {node!r}")


def evaluate_rows(expr: Expr, row_count: int, memory: FloatArray | None = None) -> NDArray[Any]:
    """Return `evaluate_expr(expr, memory)`, broadcast to shape (row_count,)."""
    values = evaluate_expr(expr, memory)
    return values if values.shape == (row_count,) else np.full(row_count, values.item())


def evaluate_addresses(expr: Expr, row_count: int) -> IntArray:
    """Return the constant expression `expr` as int32 addresses of shape (row_count,)."""
    return evaluate_rows(expr, row_count).astype(np.int32, copy=False)
