"""Abstract interpretation of expressions over signs, infinities and NaN, row by row.

The abstract value of a row is a bit set. Its low bits are the classes of values that the row may
take with positive probability, over-approximated, and with overflow and underflow ignored. Its high
bits are flags, which propagate from operands to results.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import BoolArray
from gibbsmith.algebra.elementary import absolute
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE, Interval
from gibbsmith.algebra.primitive import clip, is_call_to, maximum, minimum, select
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.graph.plates import DeterministicPlate, Plate
from gibbsmith.graph.read_sets import ReadSet

type ClassArray = NDArray[np.int16]

NOT_A_NUMBER, MINUS_INFINITY, NEGATIVE, ZERO, POSITIVE, PLUS_INFINITY = 1, 2, 4, 8, 16, 32
FINITE = NEGATIVE | ZERO | POSITIVE
INFINITE = MINUS_INFINITY | PLUS_INFINITY
ALL_CLASSES = NOT_A_NUMBER | INFINITE | FINITE

# The value depends on a continuous latent node. If that dependence is analytic, the value is almost
# surely not zero, because the zeros of a non-constant analytic function have measure zero.
_CONTINUOUS, _NON_ANALYTIC = 64, 128
# The value depends on a deterministic node that is never finite.
NEVER_FINITE_PARENT = 256
# The value depends on the product of an infinity and a continuous factor of either sign.
UNSIGNED_INFINITY = 512

# Two magnitudes for each sign make a sum of opposite signs yield all three finite classes.
_REPRESENTATIVES = (math.nan, -math.inf, -2.0, -1.0, 0.0, 1.0, 2.0, math.inf)
_POINT_CLASSES = {
    NOT_A_NUMBER: math.nan,
    MINUS_INFINITY: -math.inf,
    ZERO: 0.0,
    PLUS_INFINITY: math.inf,
}
_RANGE_CLASSES = {
    NEGATIVE: Interval(-MAX_FINITE, -MIN_POSITIVE),
    POSITIVE: Interval(MIN_POSITIVE, MAX_FINITE),
}


def classify_values(values: Any) -> ClassArray:
    """Return the class of each of `values`, with at least one dimension."""
    values = np.atleast_1d(values)
    conditions = [values == -np.inf, values < 0, values == 0, values == np.inf, values > 0]
    classes = [MINUS_INFINITY, NEGATIVE, ZERO, PLUS_INFINITY, POSITIVE]
    return np.select(conditions, classes, NOT_A_NUMBER).astype(np.int16)


def is_scipy_call(node: Expr) -> bool:
    """Return whether `node` needs SciPy. Such terms are normalisers, not worth the import time."""
    return node.op == "call" and node.primitive.imports_scipy


class ValueClasses:
    """The abstract value at each address. Deterministic nodes are unknown until `add_plates`.

    Parameters
    ----------
    lower, upper, is_integer
        The bounds of each address, as in `AddressBounds`. They are equal at a known address.
    latent_mask
        The unobserved stochastic elements. All arrays have shape (state_size + 1,).
    """

    def __init__(
        self,
        lower: NDArray[Any],
        upper: NDArray[Any],
        is_integer: BoolArray,
        latent_mask: BoolArray,
    ) -> None:
        is_fixed = lower == upper
        signs = NEGATIVE * (lower < 0) | POSITIVE * (upper > 0)
        discrete = signs | ZERO * ((lower <= 0) & (upper >= 0)) | _NON_ANALYTIC
        self._classes: ClassArray = np.select(
            [is_fixed, latent_mask & is_integer, latent_mask],
            [classify_values(lower), discrete, signs | _CONTINUOUS],
            ALL_CLASSES | _NON_ANALYTIC,
        ).astype(np.int16)
        self._classes[lower > upper] = NOT_A_NUMBER

    def add_plates(self, plates: Iterable[Plate]) -> None:
        """Evaluate the deterministic `plates`, which are in topological order."""
        for plate in plates:
            if not isinstance(plate, DeterministicPlate):
                continue
            classes = np.broadcast_to(self.evaluate_classes(plate.value), plate.row_count)
            if plate.reduction:
                classes = _reduce_classes(plate, classes)
            self._classes[plate.addresses] = classes | NEVER_FINITE_PARENT * (classes & FINITE == 0)

    def evaluate_classes(self, value: Expr) -> ClassArray:
        """Return the abstract value of `value`, shape (rows,), or (1,) if it is the same on all."""
        results: dict[Expr, ClassArray] = {}

        def visit_node(node: Expr) -> ClassArray:
            if node not in results:
                results[node] = self._evaluate_node(node, visit_node)
            return results[node]

        with np.errstate(all="ignore"):
            return visit_node(value)

    def _evaluate_node(self, node: Expr, visit: Callable[[Expr], ClassArray]) -> ClassArray:
        if node.is_constant and not any(map(is_scipy_call, list_nodes([node]))):
            return classify_values(evaluate_expr(node))
        if node.op == "load":
            classes = self._load_classes(node)
        elif node.op == "add":
            operands = map(visit, node.args)
            classes = _remove_null_zeros(reduce(_add_classes, operands))
        elif node.op == "mul":
            classes = reduce(_multiply_classes, map(visit, node.args))
        elif node.op == "pow":
            table = _tabulate_power(node.exponent)
            classes = _apply_table(table, visit(node.args[0]))
        else:
            classes = _evaluate_call(node, [visit(x) for x in node.args])
        lower, upper, _ = node.interval
        excluded = NEGATIVE * (lower >= 0) | POSITIVE * (upper <= 0)
        return classes & ~(excluded | ZERO * node.interval.excludes_zero)

    def _load_classes(self, read: Expr) -> ClassArray:
        bases, offsets, _ = ReadSet.from_load(read)
        if read.args[0].is_constant:
            return self._classes[bases]
        unique_bases, base_indices = np.unique(bases, return_inverse=True)
        choices = self._classes.take(np.add.outer(unique_bases, offsets), mode="clip")
        classes: ClassArray = np.bitwise_or.reduce(choices, axis=1)[base_indices]
        return classes | _NON_ANALYTIC


def _evaluate_call(node: Expr, arguments: list[ClassArray]) -> ClassArray:
    if is_call_to(node, select):
        condition, if_true, if_false = arguments
        true_part = if_true * (condition & ALL_CLASSES & ~ZERO != 0)
        false_part = if_false * (condition & (ZERO | NOT_A_NUMBER) != 0)
        is_undecided = (true_part != 0) & (false_part != 0)
        return (true_part | false_part | _NON_ANALYTIC * is_undecided).astype(np.int16)
    union: ClassArray = reduce(np.bitwise_or, arguments)
    if len(arguments) == 1:
        classes = _apply_table(_tabulate_call(node), union)
    else:
        classes = union | ALL_CLASSES
    if node.primitive.derivatives is None or is_call_to(node, absolute, clip, minimum, maximum):
        return classes | _NON_ANALYTIC
    is_regular = union & (INFINITE | ZERO) == 0
    return np.where(is_regular, _remove_null_zeros(classes), classes | _NON_ANALYTIC)


def _remove_null_zeros(classes: ClassArray) -> ClassArray:
    is_analytic = classes & (_CONTINUOUS | _NON_ANALYTIC) == _CONTINUOUS
    is_nonconstant = classes & (NEGATIVE | POSITIVE) != 0
    return np.where(is_analytic & is_nonconstant, classes & ~ZERO, classes)


def _add_classes(a: ClassArray, b: ClassArray) -> ClassArray:
    return _tabulate_operator(np.add)[a & ALL_CLASSES, b & ALL_CLASSES] | (a | b) & ~ALL_CLASSES


def _multiply_classes(a: ClassArray, b: ClassArray) -> ClassArray:
    classes = _tabulate_operator(_multiply_numbers)[a & ALL_CLASSES, b & ALL_CLASSES]
    flags = (a | b) & ~ALL_CLASSES
    unsigned = NEGATIVE | POSITIVE | _CONTINUOUS
    for infinity, factor in ((a, b), (b, a)):
        is_infinite = (infinity & INFINITE != 0) & (infinity & FINITE == 0)
        is_unsigned = factor & (unsigned | _NON_ANALYTIC) == unsigned
        flags = np.where(is_infinite & is_unsigned, flags | UNSIGNED_INFINITY, flags)
    return np.where(classes == ZERO, classes, classes | flags)


def _multiply_numbers(a: float, b: float) -> float:
    return 0.0 if a == 0 or b == 0 else a * b


def _reduce_classes(plate: DeterministicPlate, rows: ClassArray) -> ClassArray:
    """Combine the abstract values of `rows` into those of the nodes of the reduction `plate`."""
    assert plate.row_nodes is not None
    starts = compute_group_offsets(plate.row_nodes, plate.node_count)[:-1]
    union: ClassArray = np.bitwise_or.reduceat(rows, starts)
    if plate.reduction == "prod":
        classes = union | ALL_CLASSES & ~ZERO | ZERO * (union & INFINITE != 0)
        return classes.astype(union.dtype)
    if plate.reduction != "sum":  # a minimum or a maximum equals one of its terms
        return union | _NON_ANALYTIC
    has_both_signs = union & (NEGATIVE | POSITIVE) == NEGATIVE | POSITIVE
    can_be_zero = has_both_signs | np.logical_and.reduceat(rows & ZERO != 0, starts)
    is_never_finite = np.logical_or.reduceat(rows & FINITE == 0, starts)
    classes = union & ~ZERO | ZERO * can_be_zero | NOT_A_NUMBER * (union & INFINITE == INFINITE)
    return _remove_null_zeros(np.where(is_never_finite, classes & ~FINITE, classes))


def _apply_table(table: ClassArray, classes: ClassArray) -> ClassArray:
    return table[classes & ALL_CLASSES] | classes & ~ALL_CLASSES


def _tabulate_unions(images: Iterable[tuple[int, int]]) -> ClassArray:
    """Extend pairs of a class and its image to a table that is indexed by any set of classes."""
    table, sets = np.zeros(ALL_CLASSES + 1, np.int16), np.arange(ALL_CLASSES + 1)
    for value_class, image in images:
        table[sets & value_class != 0] |= image
    return table


@cache
def _tabulate_operator(operator: Callable[[float, float], float]) -> ClassArray:
    pairs = np.array(list(product(_REPRESENTATIVES, repeat=2)))
    results = classify_values([operator(a, b) for a, b in pairs])
    table, sets = np.zeros((ALL_CLASSES + 1,) * 2, np.int16), np.arange(ALL_CLASSES + 1)
    for (a, b), result in zip(classify_values(pairs), results, strict=True):
        table[np.outer(sets & a != 0, sets & b != 0)] |= result
    return table


@cache
def _tabulate_power(exponent: float) -> ClassArray:
    bases = np.array(_REPRESENTATIVES)
    images = classify_values(np.where(np.abs(bases) == 2, bases / 2, bases) ** exponent)
    return _tabulate_unions(zip(classify_values(bases), images, strict=True))


def _tabulate_call(node: Expr) -> ClassArray:
    images = dict.fromkeys(_POINT_CLASSES, ALL_CLASSES)
    if not is_scipy_call(node):
        values = node.primitive.numpy_function(np.array(list(_POINT_CLASSES.values())))
        images = dict(zip(_POINT_CLASSES, classify_values(values), strict=True))
    for value_class, interval in _RANGE_CLASSES.items():
        lower, upper, _ = node.primitive.interval(interval)
        signs = NEGATIVE * (lower < 0) | ZERO * (lower <= 0 <= upper) | POSITIVE * (upper > 0)
        images[value_class] = signs or ALL_CLASSES
    return _tabulate_unions(images.items())
