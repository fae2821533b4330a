"""The `Primitive` class, and the primitives for comparison, logic, selection and clamping."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from gibbsmith.algebra.expression import (
    INFINITY,
    ONE,
    ZERO,
    DerivativeRule,
    Expr,
    InstructionCost,
    Operand,
    make_constant,
    to_expr,
)
from gibbsmith.algebra.interval import BINARY, EXTENDED_REAL, Interval, compute_hull

# Default costs by kind of lowering (empirical). External functions are called once per lane.
_FORMULA_COST = InstructionCost(per_vector=20)
_BUILTIN_COST = InstructionCost(per_vector=1)
_LIBRARY_COSTS = {
    "libm": InstructionCost(per_vector=1, per_lane=80),
    "scipy": InstructionCost(per_vector=1, per_lane=800),
}


def _get_default_cost(lowering: Callable[..., Expr] | str) -> InstructionCost:
    if callable(lowering):
        return _FORMULA_COST
    return _LIBRARY_COSTS.get(lowering.partition(".")[0], _BUILTIN_COST)


class Primitive:
    """A scalar function, with its rules for evaluation, compilation and analysis.

    Parameters
    ----------
    name
        The name in printed expressions.
    numpy_function
        The NumPy implementation, or the name of a function of `scipy.special`.
    lowering
        The implementation in generated code: a formula in other primitives, or the name of an LLVM
        intrinsic ("llvm.sqrt"), a C function ("libm.sin") or an operation built into the code
        generator ("olt", "select"). The default is the SciPy function.
    derivatives
        Maps the arguments to the partial derivatives. If None, the function is not differentiated.
    interval
        The range of the function, or a function from the arguments' intervals to the result's.
    rewrite
        Maps the arguments to an expression simpler than the call, or to None.
    cost
        The estimated cost of one call. The default depends on the kind of `lowering`.
    definition
        Maps the arguments to a mathematically equal formula in simpler primitives, which may be
        less accurate. Pattern matching and printing use it.
    imports_scipy
        Whether a callable `numpy_function` may import SciPy.
    """

    def __init__(
        self,
        name: str,
        numpy_function: Callable[..., Any] | str,
        lowering: Callable[..., Expr] | str | None = None,
        derivatives: DerivativeRule | None = None,
        interval: Interval | Callable[..., Interval] = EXTENDED_REAL,
        rewrite: Callable[..., Expr | None] | None = None,
        cost: InstructionCost | None = None,
        definition: Callable[..., Expr] | None = None,
        imports_scipy: bool = False,
    ) -> None:
        self.name = name
        self.lowering: Callable[..., Expr] | str = lowering or f"scipy.{numpy_function}"
        self.derivatives = derivatives
        self.interval: Callable[..., Interval] = (
            interval if callable(interval) else lambda *_: interval
        )
        self.cost = cost or _get_default_cost(self.lowering)
        self._function_or_name = numpy_function
        self._rewrite = rewrite
        self.definition = definition
        self.imports_scipy = imports_scipy or isinstance(numpy_function, str)

    @property
    def numpy_function(self) -> Callable[..., Any]:
        """The NumPy implementation. SciPy is imported on first use."""
        if callable(self._function_or_name):
            return self._function_or_name
        import scipy.special

        function: Callable[..., Any] = getattr(scipy.special, self._function_or_name)
        return function

    def __call__(self, *operands: Operand) -> Expr:
        """Return the simplified call on `operands`."""
        args = tuple(map(to_expr, operands))
        # Folding a SciPy function now would import SciPy for a term that may be dropped.
        if not self.imports_scipy and all(x.op == "const" for x in args):
            with np.errstate(all="ignore"):
                return make_constant(
                    float(self.numpy_function(*(np.float64(x.value) for x in args)))
                )
        return (self._rewrite and self._rewrite(*args)) or Expr("call", args, self)

    def __repr__(self) -> str:
        return self.name


def is_call_to(expr: Expr, *primitives: Primitive) -> bool:
    """Return whether `expr` is a call to any of `primitives`."""
    return expr.op == "call" and expr.payload in primitives


def _fold_condition(is_always_true: bool, is_always_false: bool) -> Expr | None:
    return ONE if is_always_true else ZERO if is_always_false else None


def _simplify_less(a: Expr, b: Expr) -> Expr | None:
    return _fold_condition(
        a.interval.upper < b.interval.lower, a.interval.lower >= b.interval.upper
    )


def _simplify_less_equal(a: Expr, b: Expr) -> Expr | None:
    return _fold_condition(
        a.interval.upper <= b.interval.lower, a.interval.lower > b.interval.upper
    )


def _simplify_equal(a: Expr, b: Expr) -> Expr | None:
    x, y = a.interval, b.interval
    is_always_equal = x.lower == x.upper == y.lower == y.upper or (a is b and x.is_finite)
    return _fold_condition(is_always_equal, x.upper < y.lower or y.upper < x.lower)


def _to_boolean(value: Expr) -> Expr:
    return value if is_binary(value) else logical_not(equal(value, 0))


def is_binary(value: Expr) -> bool:
    """Return whether the interval of `value` restricts it to 0 and 1."""
    lower, upper, is_integer = value.interval
    return is_integer and lower >= 0 and upper <= 1


def _simplify_logical_and(a: Expr, b: Expr) -> Expr | None:
    if ZERO in (a, b):
        return ZERO
    return _to_boolean(b) if a is ONE else _to_boolean(a) if b in (ONE, a) else None


def _simplify_logical_or(a: Expr, b: Expr) -> Expr | None:
    if ONE in (a, b):
        return ONE
    return _to_boolean(b) if a is ZERO else _to_boolean(a) if b in (ZERO, a) else None


def _simplify_select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    bounds = condition.interval
    if a is b or bounds.excludes_zero:
        return a
    return b if bounds.lower == bounds.upper == 0 else None


def _simplify_log_indicator(condition: Expr) -> Expr | None:
    if is_call_to(condition, logical_and):
        return log_indicator(condition.args[0]) + log_indicator(condition.args[1])
    return ZERO if condition.interval.excludes_zero else None


def _simplify_minimum(a: Expr, b: Expr) -> Expr | None:
    if a.interval.upper <= b.interval.lower or b is INFINITY:
        return a
    return b if b.interval.upper <= a.interval.lower else None


def _simplify_maximum(a: Expr, b: Expr) -> Expr | None:
    if a.interval.lower >= b.interval.upper:
        return a
    return b if b.interval.lower >= a.interval.upper else None


def _compute_offset(index: Any, size: Any) -> Any:
    clamped: Any = np.fmax(index, 1)
    clamped = np.fmin(clamped, size)
    return np.floor(clamped) - 1


def _make_float_predicate(predicate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: predicate(*args) * 1.0


less = Primitive("<", _make_float_predicate(np.less), "olt", None, BINARY, _simplify_less)
less_equal = Primitive(
    "<=", _make_float_predicate(np.less_equal), "ole", None, BINARY, _simplify_less_equal
)
equal = Primitive("==", _make_float_predicate(np.equal), "oeq", None, BINARY, _simplify_equal)
logical_and = Primitive(
    "&&", _make_float_predicate(np.logical_and), "and", None, BINARY, _simplify_logical_and
)
logical_or = Primitive(
    "||", _make_float_predicate(np.logical_or), "or", None, BINARY, _simplify_logical_or
)
logical_not = Primitive("not", _make_float_predicate(np.logical_not), "not", None, BINARY)
select: Primitive = Primitive(
    "ifelse",
    np.where,
    "select",
    lambda condition, a, b: (0, select(condition, 1, 0), select(condition, 0, 1)),
    lambda condition, a, b: compute_hull((a, b)),
    _simplify_select,
)
# `select` between two formulas for one smooth function, so that it counts as differentiable.
smooth_select = Primitive(
    "ifelse", np.where, "select", select.derivatives, select.interval, _simplify_select
)
# The value of its first argument. The second is an equal formula with more rounding error, from
# which the derivatives and the conjugate structure are taken.
refine = Primitive(
    "refine",
    lambda accurate, plain: accurate,
    "identity",
    lambda accurate, plain: (0, 1),
    lambda accurate, plain: plain,
    definition=lambda accurate, plain: plain,
)
# 0 if the condition holds, else -inf: a support or parameter constraint in a log density.
log_indicator: Primitive = Primitive(
    "require",
    lambda condition: np.where(condition, 0.0, -np.inf),
    lambda condition: select(condition, 0, -math.inf),
    lambda condition: (0,),
    Interval(-math.inf, 0),
    _simplify_log_indicator,
)
minimum: Primitive = Primitive(
    "min",
    np.minimum,
    lambda a, b: select(less(b, a), b, a),
    lambda a, b: (less_equal(a, b), less(b, a)),
    lambda a, b: Interval(
        min(a.lower, b.lower), min(a.upper, b.upper), a.is_integer and b.is_integer
    ),
    _simplify_minimum,
)
maximum: Primitive = Primitive(
    "max",
    np.maximum,
    lambda a, b: select(less(a, b), b, a),
    lambda a, b: (less_equal(b, a), less(a, b)),
    lambda a, b: Interval(
        max(a.lower, b.lower), max(a.upper, b.upper), a.is_integer and b.is_integer
    ),
    _simplify_maximum,
)
floor = Primitive(
    "floor",
    np.floor,
    "llvm.floor",
    None,
    lambda x: Interval(float(np.floor(x.lower)), float(np.floor(x.upper)), is_integer=True),
    lambda x: x if x.interval.is_integer else None,
)
# Like `clamp`, but NaN maps to the lower bound, and the derivative in x is always 1.
clip = Primitive(
    "kept_within",
    lambda x, lower, upper: np.fmin(np.fmax(x, lower), upper),
    "clamp",
    lambda x, lower, upper: (1, 0, 0),
)
# The identity with an unbounded interval. It hides its argument's structure and bounds from
# simplifications that rounding or infinite values would invalidate.
drop_interval = Primitive("unknown", lambda x: x, "identity", lambda x: (1,))
# A stochastic 1-based index as a 0-based offset, clamped so that the access stays in bounds.
index_to_offset = Primitive(
    "offset",
    _compute_offset,
    lambda index, size: clip(index, 1, size) - 1,
    None,
    lambda index, size: Interval(0, size.upper - 1, is_integer=True),
)


def logical_all(*conditions: Expr) -> Expr:
    """Return the conjunction of `conditions`; true if there are none."""
    return reduce(logical_and, conditions, ONE)


def is_between(lower: Operand, value: Expr, upper: Operand) -> Expr:
    """Return the condition `lower <= value <= upper`."""
    return logical_and(less_equal(lower, value), less_equal(value, upper))


def is_integer_valued(value: Expr) -> Expr:
    """Return the condition that `value` is an integer."""
    return ONE if value.interval.is_integer else equal(value, floor(value))


def clamp(value: Expr, lower: Operand, upper: Operand) -> Expr:
    """Return `value` limited to [lower, upper]. NaN propagates, unlike in `clip`."""
    return minimum(maximum(value, lower), upper)
