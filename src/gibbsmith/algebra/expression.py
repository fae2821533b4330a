"""The IR's node type, `Expr`, and the constructors that simplify it.

An expression denotes one scalar formula, evaluated on every row of a table (such as the iterations
of a model's loop). The row count is not part of the expression.

| op | meaning | args | accessors |
|---|---|---|---|
| const | a number | | `value` |
| column | data: one value per row, or one for all rows | | `column`, `label` |
| symbol | an unknown, or a register of generated code | | `name` |
| row | the 0-based row index | | |
| load | the value in chain memory at an address | the address | `label` |
| add, mul | a sum or a product | two or more operands | |
| pow | a power with a constant exponent | the base | `exponent` |
| call | a call to a `Primitive` | its arguments | `primitive` |
| random | a variate, independent on each row | its parameters | `name` |

Printed formulas (see `formulas`) also have "apply" (`name`) and "sum" (`loop_count`) nodes.

Contracts
---------
- Nodes are immutable and interned: equal `op`, `args` and `payload` give the same object, so `is`
  tests structural equality and dictionaries eliminate common subexpressions. Operands are not
  sorted: `a + b` and `b + a` are different nodes. Their order fixes the order of floating-point
  operations, and therefore the seeded draws.
- `add` and `mul` flatten nested nodes of the same op, collect like terms or powers, and put the
  numeric coefficient of a product first. They do not distribute products over sums.
- Zero times any value, including infinity, is zero.
- Every value has type double, including addresses and conditions. A condition is true if non-zero.
- The columns of an expression that have more than one value all have the same length.
- Simplification relies on `interval`, and nothing checks it at run time: the creator of a load or
  a symbol guarantees its bounds, and the creator of a load guarantees that the address is valid.
- A `random` node has a serial number, so separately created variates are independent. Uses of one
  node share one variate within a row of a row loop.
- `payload` is the part of the interning key that is specific to the op. Only `algebra` reads it.
  Other packages use the accessors, which assert the op.
"""

import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, reduce, wraps
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gibbsmith.algebra import interval
from gibbsmith.algebra.column import Column
from gibbsmith.algebra.interval import Interval

# Empirical limits on the memory that `memoize` keeps alive.
_MAX_SMALL_COLUMN_ROWS = 256
_MAX_MEMOIZED_RESULTS = 512  # per function
_MAX_CACHED_CONSTANTS = 1024

# A higher power of a product is not distributed, because the powers of its factors can overflow
# where it does not, as in (x / scale)^60. Empirical.
MAX_DISTRIBUTED_EXPONENT = 8

type DerivativeRule = Callable[..., Sequence[Operand]]


class InstructionCost(NamedTuple):
    """Estimated instruction counts: once per SIMD vector, and once for each of its lanes."""

    per_vector: float
    per_lane: float = 0


class ScalarFunction(Protocol):
    """The callee of a "call" node. `primitive.Primitive` implements and documents it."""

    name: str
    lowering: Callable[..., Expr] | str
    derivatives: DerivativeRule | None
    interval: Callable[..., Interval]
    cost: InstructionCost
    imports_scipy: bool
    definition: Callable[..., Expr] | None

    @property
    def numpy_function(self) -> Callable[..., Any]: ...

    def __call__(self, *operands: Operand) -> Expr: ...


class _InternEntry(weakref.ref["Expr"]):
    """An entry of the intern table. A `WeakValueDictionary` is too slow for this."""

    __slots__ = ("key",)
    key: Hashable


_intern_table: dict[Hashable, _InternEntry] = {}
# Re-entrant, because a node can be collected, and its entry removed, while another is interned.
_intern_lock = threading.RLock()


def _remove_intern_entry(
    entry: _InternEntry,
    table: dict[Hashable, _InternEntry] = _intern_table,
    lock: Any = _intern_lock,
) -> None:
    """Remove a collected node's `entry`. The defaults outlive the module's globals at exit."""
    with lock:
        if table.get(entry.key) is entry:
            del table[entry.key]


class Expr:
    """An immutable, interned IR node. Create one with this module's functions and operators."""

    __slots__ = (
        "__weakref__",
        "_interval",
        "_loads",
        "args",
        "has_large_column",
        "is_constant",
        "is_varying",
        "op",
        "payload"
    )  # fmt: skip
    __array_ufunc__ = None  # makes NumPy defer `numpy_scalar * expr` to `__rmul__`

    op: str
    args: tuple[Expr, ...]
    payload: Any
    is_constant: bool  # depends only on data
    is_varying: bool  # may differ between rows
    has_large_column: bool  # contains a column of more than _MAX_SMALL_COLUMN_ROWS rows
    _interval: Interval | None
    _loads: tuple[Expr, ...] | None

    def __new__(cls, op: str, args: tuple[Expr, ...] = (), payload: Hashable = None) -> Expr:
        key = (op, args, payload)
        if (entry := _intern_table.get(key)) is not None and (node := entry()) is not None:
            return node
        row_count = payload.size if isinstance(payload, Column) else 1
        is_constant = op not in ("symbol", "load", "random", "row")
        is_varying, has_large_column = (
            row_count != 1 or op in ("random", "row"),
            row_count > _MAX_SMALL_COLUMN_ROWS,
        )
        for argument in args:
            is_constant &= argument.is_constant
            is_varying |= argument.is_varying
            has_large_column |= argument.has_large_column
        node = object.__new__(cls)
        node.op, node.args, node.payload = op, args, payload
        node.is_constant, node.is_varying, node.has_large_column = (
            is_constant,
            is_varying,
            has_large_column,
        )
        node._interval = node._loads = None
        entry = _InternEntry(node, _remove_intern_entry)
        entry.key = key
        with _intern_lock:
            if (interned := _intern_table.setdefault(key, entry)()) is not None:
                return interned  # another thread may have interned the key first
            _intern_table[key] = entry
        return node

    @property
    def value(self) -> float:
        """The number of a "const" node."""
        assert self.op == "const", self.op
        value: float = self.payload
        return value

    @property
    def exponent(self) -> float:
        """The exponent of a "pow" node."""
        assert self.op == "pow", self.op
        exponent: float = self.payload
        return exponent

    @property
    def column(self) -> Column:
        """The data of a "column" node."""
        assert self.op == "column", self.op
        column: Column = self.payload
        return column

    @property
    def primitive(self) -> ScalarFunction:
        """The callee of a "call" node."""
        assert self.op == "call", self.op
        primitive: ScalarFunction = self.payload
        return primitive

    @property
    def name(self) -> str:
        """The name of a "symbol", of an "apply" node's function or of a "random" node's sampler."""
        assert self.op in ("symbol", "apply", "random"), self.op
        name: str = self.payload if self.op == "apply" else self.payload[1]
        return name

    @property
    def label(self) -> Any:
        """The source label of a "load" or "column" node, or None. Higher layers define its type."""
        assert self.op in ("load", "column"), self.op
        return self.payload[1] if self.op == "load" else self.payload.label

    @property
    def loop_count(self) -> int:
        """The number of loops of a "sum" node, whose `args` are the body, loops and conditions."""
        assert self.op == "sum", self.op
        loop_count: int = self.payload
        return loop_count

    @property
    def interval(self) -> Interval:
        """Bounds on the value on every row, inferred by interval arithmetic."""
        if self._interval is None:
            self._interval = _infer_interval(self)
        return self._interval

    @property
    def loads(self) -> tuple[Expr, ...]:
        """The distinct loads in this expression, each after the loads in its address."""
        if self._loads is None:
            self._loads = tuple(dict.fromkeys(x for part in self.args for x in part.loads))
        return (*self._loads, self) if self.op == "load" else self._loads

    def __add__(self, other: Operand) -> Expr:
        return add(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return add(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return add(self, -to_expr(other))

    def __rsub__(self, other: Operand) -> Expr:
        return add(other, -self)

    def __neg__(self) -> Expr:
        return add(*[-term for term in self.args]) if self.op == "add" else mul(-1, self)

    def __mul__(self, other: Operand) -> Expr:
        return mul(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return mul(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return mul(self, to_expr(other) ** -1)

    def __rtruediv__(self, other: Operand) -> Expr:
        return mul(other, self**-1)

    def __pow__(self, exponent: float) -> Expr:
        return _make_power(self, float(exponent))

    def __repr__(self) -> str:
        parts = [*map(repr, self.args), *([] if self.payload is None else [str(self.payload)])]
        return f"{self.op}({', '.join(parts)})" if self.op != "const" else f"{self.payload:g}"


type Operand = Expr | float


def memoize[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Cache the results of `function`, a pure function of operands.

    Similar models and statements repeat many calls. A node's identity covers its data, so no result
    becomes stale. Calls on nodes with large columns bypass the cache, so that large data are freed
    with their model.
    """
    cached_function = lru_cache(_MAX_MEMOIZED_RESULTS)(function)

    @wraps(function)
    def call_memoized(*operands: Operand) -> Result:
        for operand in operands:
            if isinstance(operand, Expr) and operand.has_large_column:
                return function(*operands)
        return cached_function(*operands)

    return call_memoized


@lru_cache(maxsize=_MAX_CACHED_CONSTANTS)
def make_constant(value: float) -> Expr:
    """Return the literal `value`. All NaNs are one node, as are 0.0 and -0.0."""
    return Expr("const", (), math.nan if value != value else float(value) + 0.0)


def to_expr(value: Operand) -> Expr:
    """Return `value` as an expression, converting a number to a literal."""
    return value if isinstance(value, Expr) else make_constant(value)


ZERO, ONE, NAN, INFINITY = (
    make_constant(0),
    make_constant(1),
    make_constant(math.nan),
    make_constant(math.inf),
)


def make_column(values: ArrayLike, label: Hashable = None) -> Expr:
    """Return a data node for `values` (one per row, or one for all) with the source `label`.

    An unlabelled single value becomes a literal if it is an integer (an address), 0 or 1. Other
    floats stay out of the generated code, so that new data can reuse it.
    """
    column = Column(np.asarray(values), label)
    if column.size == 1 and label is None and (column.is_integer or column.values[0] in (0, 1)):
        return make_constant(column.values[0])
    return Expr("column", (), column)


def make_symbol(name: str, bounds: Interval = interval.EXTENDED_REAL) -> Expr:
    """Return the symbol `name`, whose value lies within `bounds`."""
    return Expr("symbol", (), (bounds, name))


def load(
    address: Operand, bounds: Interval = interval.EXTENDED_REAL, label: Hashable = None
) -> Expr:
    """Return the value at `address` in chain memory, within `bounds`, with the source `label`."""
    return Expr("load", (to_expr(address),), (bounds, label))


def get_terms(expr: Expr) -> tuple[Expr, ...]:
    """Return the terms of `expr` as a sum; none if it is zero."""
    return expr.args if expr.op == "add" else () if expr is ZERO else (expr,)


def get_factors(expr: Expr) -> tuple[Expr, ...]:
    """Return the factors of `expr` as a product."""
    return expr.args if expr.op == "mul" else (expr,)


def split_power(expr: Expr) -> tuple[Expr, float]:
    """Return the base and the exponent of `expr`; the exponent is 1 unless it is a power."""
    return (expr.args[0], expr.payload) if expr.op == "pow" else (expr, 1.0)


def split_coefficient(expr: Expr) -> tuple[float, Expr]:
    """Return the numeric coefficient of `expr` and the product of its other factors."""
    if expr.op == "const":
        return expr.payload, ONE
    if expr.op == "mul" and expr.args[0].op == "const":
        rest = expr.args[1:]
        return expr.args[0].payload, rest[0] if len(rest) == 1 else Expr("mul", rest)
    return 1.0, expr


@memoize
def add(*operands: Operand) -> Expr:
    """Return the sum of `operands`, with like terms collected."""
    if len(operands) < 2:
        return to_expr(operands[0]) if operands else ZERO
    coefficients: dict[Expr, float] = {}
    for operand in operands:
        for term in get_terms(to_expr(operand)):
            coefficient, rest = split_coefficient(term)
            coefficients[rest] = coefficients.get(rest, 0.0) + coefficient
    terms = [
        _scale_term(coefficient, rest)
        for rest, coefficient in coefficients.items()
        if coefficient != 0
    ]
    return Expr("add", tuple(terms)) if len(terms) > 1 else terms[0] if terms else ZERO


def sum_terms(operands: Iterable[Operand]) -> Expr:
    """Return the sum of the iterable `operands`."""
    return add(*operands)


def _scale_term(coefficient: float, rest: Expr) -> Expr:
    if coefficient == 1:
        return rest
    return (
        make_constant(coefficient)
        if rest is ONE
        else Expr("mul", (make_constant(coefficient), *get_factors(rest)))
    )


@memoize
def mul(*operands: Operand) -> Expr:
    """Return the product of `operands`, with powers of one base merged where that is valid."""
    if len(operands) < 2:
        return to_expr(operands[0]) if operands else ONE
    coefficient = 1.0
    exponents: dict[Expr, float] = {}
    unmerged_factors = []
    for operand in operands:
        for factor in get_factors(to_expr(operand)):
            if factor is ZERO:
                return ZERO
            if factor.op == "const":
                coefficient *= factor.payload
                continue
            base, exponent = split_power(factor)
            if base in exponents and not _can_add_exponents(base, exponents[base], exponent):
                unmerged_factors.append(factor)
            else:
                exponents[base] = exponents.get(base, 0.0) + exponent
    factors = [
        base if exponent == 1 else Expr("pow", (base,), exponent)
        for base, exponent in exponents.items()
        if exponent != 0
    ] + unmerged_factors
    if coefficient == 0 or not factors:
        return make_constant(coefficient)
    return _scale_term(
        coefficient, factors[0] if len(factors) == 1 else Expr("mul", tuple(factors))
    )


def _can_add_exponents(base: Expr, a: float, b: float) -> bool:
    """Return whether base^a base^b = base^(a + b) for every value that `base` may take."""
    if not (a.is_integer() and b.is_integer()) and base.interval.lower < 0:
        return False
    return (
        a * b > 0
        or base.interval.excludes_zero
        or not (base.is_constant or base.interval.is_integer)
    )


@memoize
def _make_power(base: Expr, exponent: float) -> Expr:
    if exponent in (0, 1):
        return base if exponent else ONE
    if base.op == "const":
        with np.errstate(all="ignore"):
            return make_constant(np.float64(base.payload) ** exponent)
    if base.op == "pow" and (
        base.args[0].interval.lower >= 0 or (exponent.is_integer() and base.payload.is_integer())
    ):
        return _make_power(base.args[0], base.payload * exponent)
    if (
        base.op == "mul"
        and abs(exponent) <= MAX_DISTRIBUTED_EXPONENT
        and (exponent.is_integer() or all(x.interval.lower >= 0 for x in base.args))
    ):
        return mul(*(_make_power(factor, exponent) for factor in base.args))
    return Expr("pow", (base,), exponent)


def _infer_interval(expr: Expr) -> Interval:
    bounds: Interval
    match expr.op:
        case "const":
            value = expr.payload
            bounds = Interval(value, value, value.is_integer())
            return bounds if value == value else interval.EXTENDED_REAL
        case "column":
            bounds = expr.column.interval
        case "symbol" | "load":
            bounds = expr.payload[0]
        case "add":
            bounds = interval.add_intervals(x.interval for x in expr.args)
        case "mul":
            bounds = reduce(interval.multiply_intervals, (x.interval for x in expr.args))
        case "pow":
            bounds = interval.exponentiate_interval(expr.args[0].interval, expr.payload)
        case "call":
            bounds = expr.primitive.interval(*(x.interval for x in expr.args))
        case "row":
            bounds = Interval(0, interval.MAX_FINITE, is_integer=True)
        case _:
            bounds = interval.REAL
    return bounds


def rebuild_node(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    """Return `expr` with its arguments replaced by `args`, simplified again."""
    if args == expr.args:
        return expr
    match expr.op:
        case "add":
            return add(*args)
        case "mul":
            return mul(*args)
        case "pow":
            return _make_power(args[0], expr.payload)
        case "call":
            return expr.primitive(*args)
    return Expr(expr.op, args, expr.payload)


# The row index in a row loop. An address `base + ROW` compiles to a contiguous vector access.
ROW = Expr("row")
