"""Partial evaluation: the rows on which an expression has the same value in every state."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import BoolArray, FloatArray
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import Expr, get_terms
from gibbsmith.algebra.primitive import is_call_to, select
from gibbsmith.algebra.rewrite import list_nodes


class PartialEvaluator:
    """Evaluates expressions given the `values` at the addresses in `known_mask`.

    Both arrays are indexed by address. A product with a known zero is zero, and a selection with a
    known condition depends on one branch only.
    """

    def __init__(self, values: FloatArray, known_mask: BoolArray) -> None:
        self._memory: FloatArray = np.where(known_mask, values, 1.0)
        self._known_mask = known_mask

    def evaluate_known_rows(self, expr: Expr, row_count: int) -> tuple[BoolArray, FloatArray]:
        """Return whether `expr` is known on each row, and its value there; shapes (row_count,)."""
        values: dict[Expr, NDArray[Any]] = {}
        is_known: dict[Expr, Any] = {}
        for node in list_nodes([expr]):
            values[node] = evaluate_expr(node, self._memory, values)
            is_known[node] = self._find_known_rows(node, values, is_known)
        result = np.broadcast_to(values[expr], row_count).astype(np.float64)
        return np.broadcast_to(is_known[expr], row_count), result

    def evaluate_log_weight(self, expr: Expr, row_count: int) -> tuple[BoolArray, FloatArray]:
        """As `evaluate_known_rows`, but any term that is NaN or -inf makes the sum -inf."""
        is_known, total = np.ones(row_count, bool), np.zeros(row_count)
        is_impossible = np.zeros(row_count, bool)
        for term in get_terms(expr):
            is_term_known, values = self.evaluate_known_rows(term, row_count)
            is_finite = np.isfinite(values)
            is_impossible |= is_term_known & ~is_finite
            is_known &= is_term_known
            total += np.where(is_finite, values, 0)
        return is_known | is_impossible, np.where(is_impossible, -np.inf, total)

    def _find_known_rows(
        self, node: Expr, values: dict[Expr, NDArray[Any]], is_known: dict[Expr, Any]
    ) -> Any:
        if node.is_constant:
            return np.True_
        if not node.args:
            return np.False_
        if is_call_to(node, select):
            condition, if_true, if_false = node.args
            is_branch_known = np.where(
                values[condition] != 0, is_known[if_true], is_known[if_false]
            )
            return is_known[condition] & is_branch_known
        result = reduce(np.logical_and, (is_known[argument] for argument in node.args))
        if node.op == "load":
            return result & self._known_mask[values[node.args[0]].astype(np.intp)]
        if node.op == "mul":
            for factor in node.args:
                result = result | (is_known[factor] & (values[factor] == 0))
        return result
