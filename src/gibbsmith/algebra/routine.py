"""Primitives that are defined by a formula or by a loop, for both NumPy and generated code."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import log_sum_exp
from gibbsmith.algebra.evaluation import evaluate_expr, evaluate_exprs
from gibbsmith.algebra.expression import Expr, InstructionCost, Operand, make_symbol, to_expr
from gibbsmith.algebra.primitive import Primitive, clip, less

_CALL_COST = InstructionCost(per_vector=1, per_lane=20)  # of a call that is not needed; empirical
_MAX_CHUNK_TERMS = 2**14  # of a `LogSum` that NumPy evaluates at once, to bound memory; empirical


def make_symbols(prefix: str, count: int) -> list[Expr]:
    """Return `count` unbounded symbols whose names are `prefix` and an index."""
    return [make_symbol(f"{prefix}{index}") for index in range(count)]


def make_numpy_function(formula: Callable[..., Expr]) -> Callable[..., Any]:
    """Return a function that evaluates `formula` on broadcastable arrays."""

    @cache
    def build_formula(arity: int) -> tuple[list[Expr], Expr]:
        symbols = make_symbols("x", arity)
        return symbols, formula(*symbols)

    def evaluate_formula(*values: Any) -> Any:
        symbols, expr = build_formula(len(values))
        return evaluate_expr(expr, symbols=dict(zip(symbols, values, strict=True)))

    return evaluate_formula


class Loop(NamedTuple):
    """A do-while loop on scalars. Its formulas contain no loads, columns or random variates.

    Parameters
    ----------
    initial_state
        The state variables before the first iteration, in terms of the routine's parameters.
    advance_state
        Maps the state variables to their values after one iteration.
    should_continue, compute_result
        Functions of the state variables after an iteration. The loop must terminate for all
        parameter values, including NaN.
    """

    initial_state: Sequence[Operand]
    advance_state: Callable[..., Sequence[Operand]]
    should_continue: Callable[..., Expr]
    compute_result: Callable[..., Expr]


class LogSum(NamedTuple):
    """The log of a sum of `term_count` terms, which is passed to `compute_result`.

    `compute_log_term` maps the 0-based index to the log of a term. A NaN term counts as 0.
    """

    compute_log_term: Callable[[Expr], Expr]
    term_count: int
    compute_result: Callable[..., Expr] = to_expr

    def to_loop(self) -> Loop:
        """Return the loop that accumulates the terms."""
        return Loop(
            (0, -np.inf),
            lambda index, total: (
                index + 1,
                log_sum_exp(total, clip(self.compute_log_term(index), -np.inf, np.inf)),
            ),
            lambda index, total: less(index, self.term_count),
            lambda index, total: self.compute_result(total),
        )


class RoutineBody(NamedTuple):
    """A `Loop` as expressions in the symbols `parameters` and `state`."""

    parameters: list[Expr]
    state: list[Expr]
    initial_state: list[Expr]
    next_state: list[Expr]
    condition: Expr
    result: Expr


class Routine(Primitive):
    """A primitive that runs a loop, on only those rows that need it.

    `routine(is_needed, default, *parameters)` is the result of the loop `build_loop(*parameters)`
    where `is_needed` holds, and `default` elsewhere. `name` must be unique among routines.
    """

    def __init__(
        self, name: str, parameter_count: int, build_loop: Callable[..., Loop | LogSum]
    ) -> None:
        super().__init__(
            name, self._evaluate_arrays, f"routine.{name}", cost=_CALL_COST, imports_scipy=True
        )
        self._parameter_count, self._build_loop = parameter_count, build_loop

    @cached_property
    def _loop(self) -> Loop | LogSum:
        return self._build_loop(*make_symbols("%parameter", self._parameter_count))

    @cached_property
    def body(self) -> RoutineBody:
        """The loop's expressions, built on first use."""
        parameters = make_symbols("%parameter", self._parameter_count)
        loop = self._loop.to_loop() if isinstance(self._loop, LogSum) else self._loop
        state = make_symbols("%state", len(loop.initial_state))
        return RoutineBody(
            parameters,
            state,
            [*map(to_expr, loop.initial_state)],
            [*map(to_expr, loop.advance_state(*state))],
            loop.should_continue(*state),
            loop.compute_result(*state),
        )

    def _evaluate_log_sum(self, term_count: int, values: dict[Expr, Any]) -> FloatArray:
        """Evaluate one iteration at all indices at once, starting each from an empty sum."""
        body, row_count = self.body, len(next(iter(values.values())))
        (index, total), totals = body.state, np.empty(row_count)
        state = {index: np.arange(float(term_count))[:, None], total: np.float64(-np.inf)}
        chunk_size = _MAX_CHUNK_TERMS // term_count
        for start in range(0, row_count, chunk_size):
            rows = slice(start, start + chunk_size)
            chunk = {symbol: value[rows] for symbol, value in values.items()}
            log_terms = evaluate_expr(body.next_state[1], symbols=chunk | state)
            totals[rows] = np.logaddexp.reduce(log_terms, axis=0)
        return evaluate_expr(body.result, symbols=values | {total: totals})

    def _evaluate_arrays(self, *arguments: Any) -> FloatArray:
        is_needed, default, *parameters = np.broadcast_arrays(*arguments)
        result: FloatArray = np.array(default, np.float64)
        if not (rows := np.flatnonzero(is_needed)).size:
            return result
        body = self.body
        values = {
            symbol: parameter.flat[rows]
            for symbol, parameter in zip(body.parameters, parameters, strict=True)
        }
        if isinstance(self._loop, LogSum):
            result.flat[rows] = self._evaluate_log_sum(self._loop.term_count, values)
            return result

        def evaluate_state(exprs: list[Expr]) -> dict[Expr, Any]:
            state = evaluate_exprs(exprs, symbols=values)
            return {
                symbol: np.broadcast_to(value, rows.shape)
                for symbol, value in zip(body.state, state, strict=True)
            }

        values |= evaluate_state(body.initial_state)
        while rows.size:
            values |= evaluate_state(body.next_state)
            is_running = np.broadcast_to(evaluate_expr(body.condition, symbols=values), rows.shape)
            if not is_running.all():
                result.flat[rows] = evaluate_expr(body.result, symbols=values)
                rows = rows[is_running != 0]
                values = {symbol: value[is_running != 0] for symbol, value in values.items()}
        return result
