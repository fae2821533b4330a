"""Inference of constant bounds on latent nodes, from their supports and those of their children."""

from collections.abc import Callable

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.constant_folding import split_constant_factor
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.evaluation import evaluate_expr, evaluate_rows
from gibbsmith.algebra.expression import (
    Expr,
    get_terms,
    make_column,
    split_coefficient,
    sum_terms,
)
from gibbsmith.algebra.interval import EXTENDED_REAL, MAX_FINITE, MIN_POSITIVE, Interval
from gibbsmith.algebra.primitive import is_call_to, less, less_equal, log_indicator
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.graph.analysis.value_classes import is_scipy_call
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.passes.node_classification import NodeClassification
from gibbsmith.graph.read_sets import get_static_addresses
from gibbsmith.graph.stochastic import StochasticPlate


def set_support_bounds(
    classification: NodeClassification,
    bounds: AddressBounds,
    plate: StochasticPlate,
    inline: Callable[[Expr, int], list[tuple[IntArray, Expr]]],
) -> None:
    """Tighten `bounds` in place to the support of each latent element of `plate`.

    `inline(limit, row_count)` returns a partition of the rows, as pairs of the row indices and the
    expression of the limit on those rows.
    """
    element_count = plate.addresses.size
    is_latent = ~classification.known_mask[plate.addresses]
    if not is_latent.any():
        return
    addresses = plate.addresses[is_latent]
    bounds.is_integer[addresses] = plate.distribution.is_discrete
    for is_upper, limits in zip((False, True), plate.get_bounds(), strict=True):
        for rows, limit in (partition for x in limits for partition in inline(x, element_count)):
            bound: FloatArray | float = limit.interval[is_upper]
            if limit.is_constant:
                bound = evaluate_rows(limit, rows.size)[is_latent[rows]]
            bounds.tighten_bound(plate.addresses[rows][is_latent[rows]], bound, is_upper)
    if plate.constraint in ("simplex", "zero_sum"):  # elements that the data fix at zero
        zero_addresses = addresses[bounds.lower[addresses] > bounds.upper[addresses]]
        bounds.lower[zero_addresses] = bounds.upper[zero_addresses] = 0
    if plate.constraint == "simplex":  # a predictive component may be zero in some draws
        bounds.lower[addresses[~classification.free_mask[addresses]]] = 0


def absorb_bound_conditions(
    classification: NodeClassification, bounds: AddressBounds, factor: Factor
) -> Factor:
    """Return `factor` without comparisons of a free node with data, which tighten `bounds`."""
    remaining_terms = []
    for term in (x for y in get_terms(factor.value) for x in _expand_log_zero(y)):
        if not (
            is_call_to(term, log_indicator)
            and _absorb_condition(classification, bounds, factor, term.args[0])
        ):
            remaining_terms.append(term)
            _infer_positive_counts(classification, bounds, factor, term)
    return factor._replace(value=sum_terms(remaining_terms))


def _expand_log_zero(term: Expr) -> tuple[Expr, ...]:
    """Return terms that sum to `term`, with `log(0) * count` as the condition `count <= 0`.

    A degenerate distribution, such as dbin(1, n), has such a term. Later passes would distribute
    the infinity over a count such as `n - z`, which is invalid.
    """
    weight, count = split_constant_factor(term)
    if (
        count.is_constant
        or not count.interval.is_integer
        or weight.interval.lower > -np.inf
        or any(map(is_scipy_call, list_nodes([weight])))
    ):
        return (term,)
    weights = evaluate_expr(weight)
    if not (is_infinite := weights == -np.inf).any():
        return (term,)
    variable_part = sum_terms(x for x in get_terms(count) if not x.is_constant)
    slope, operand = split_coefficient(variable_part)
    roots = evaluate_expr(sum_terms(x for x in get_terms(count) if x.is_constant)) / -slope
    limit = make_column(np.where(is_infinite, roots, np.sign(slope) * np.inf))
    condition = less_equal(operand, limit) if slope > 0 else less_equal(limit, operand)
    finite_term = make_column(np.where(is_infinite, 0.0, weights)) * count
    return *get_terms(finite_term), *get_terms(log_indicator(condition))


def _absorb_condition(
    classification: NodeClassification, bounds: AddressBounds, factor: Factor, condition: Expr
) -> bool:
    """Tighten `bounds` by `condition` if possible, and return whether it is now redundant."""
    if not (is_call_to(condition, less) or is_call_to(condition, less_equal)):
        return False
    left, right = condition.args
    read, limit = (right, left) if left.is_constant else (left, right)
    if (
        not limit.is_constant
        or read.op != "load"
        or (addresses := get_static_addresses(read, factor.row_count)) is None
    ):
        return False
    is_free = classification.free_mask[addresses]
    if not (is_free | classification.known_mask[addresses]).all():
        return False
    # Rows that read data were checked with their statement, unless they came from a definition.
    if not evaluate_rows(condition, factor.row_count, classification.state)[~is_free].all():
        return False
    # The updates for constrained nodes respect only the support of the node's distribution.
    constrained_plates = (
        x
        for x in classification.active_nodes
        if x.constraint not in (None, "total") and x is not factor.plate
    )
    if any(np.isin(addresses, x.addresses).any() for x in constrained_plates):
        return False
    limit_values = evaluate_rows(limit, factor.row_count)
    can_vary = is_free & (bounds.lower[addresses] < bounds.upper[addresses])
    bounds.tighten_bound(
        addresses[can_vary], limit_values[can_vary], read is left, is_call_to(condition, less)
    )
    return bool((can_vary == is_free).all())


def _infer_positive_counts(
    classification: NodeClassification, bounds: AddressBounds, factor: Factor, term: Expr
) -> None:
    """Bound a count z below by 1 on the rows where `term` contains c log(z) with c > 0."""
    weight, variable_part = split_constant_factor(term)
    for summand in get_terms(variable_part):
        coefficient, operand = split_coefficient(summand)
        if coefficient > 0 and is_call_to(operand, log) and (read := operand.args[0]).op == "load":
            addresses = get_static_addresses(read, factor.row_count)
            if addresses is not None and read.interval.is_integer:
                is_positive = classification.free_mask[addresses] & (
                    evaluate_rows(weight, factor.row_count) > 0
                )
                bounds.tighten_bound(addresses[is_positive], 1.0, is_upper=False)


class AddressBounds:
    """The closed interval within which every update keeps the value at each address.

    `lower`, `upper` and `is_integer` have shape (state_size + 1,). An undefined element has an
    empty interval.
    """

    def __init__(self, space: AddressSpace) -> None:
        size = space.size + 1
        is_known, values = space.known_mask[:size], space.values[:size]
        is_undefined = ~(is_known | space.defined_mask[:size])
        self.lower: FloatArray = np.where(is_known, values, np.where(is_undefined, np.inf, -np.inf))
        self.upper: FloatArray = np.where(is_known, values, np.where(is_undefined, -np.inf, np.inf))
        self.is_integer: BoolArray = is_undefined | (is_known & (values == np.rint(values)))

    def __repr__(self) -> str:
        return f"AddressBounds(lower={self.lower}, upper={self.upper})"

    def get_interval(self, addresses: IntArray) -> Interval:
        """Return the smallest interval that contains the bounds of all `addresses`, shape (n,)."""
        addresses = addresses.clip(max=self.lower.size - 1)
        lower, upper = float(self.lower[addresses].min()), float(self.upper[addresses].max())
        return (
            Interval(lower, upper, bool(self.is_integer[addresses].all()))
            if lower <= upper
            else EXTENDED_REAL
        )

    def tighten_bound(
        self,
        addresses: IntArray,
        bound: FloatArray | float,
        is_upper: bool,
        is_strict: bool = False,
    ) -> None:
        """Intersect the bounds of stochastic elements with a new bound.

        Parameters
        ----------
        addresses
            Shape (n,); may repeat.
        bound
            A scalar or shape (n,).
        is_upper
            Whether `bound` is an upper bound.
        is_strict
            Whether integer elements exclude `bound`. Continuous elements always do.
        """
        sign = -1.0 if is_upper else 1.0
        bound = np.fmax(sign * bound, -MAX_FINITE)  # NaN means unbounded
        next_float: FloatArray = np.nextafter(bound, np.inf)
        interior_bound: FloatArray = np.where(bound == 0, MIN_POSITIVE, next_float)
        interior_bound = np.where(bound == -MAX_FINITE, bound, interior_bound)
        next_integer: FloatArray = np.floor(bound) + 1 if is_strict else np.ceil(bound)
        interior_bound = np.where(self.is_integer[addresses], next_integer, interior_bound)
        if is_upper:
            np.minimum.at(self.upper, addresses, sign * interior_bound)
        else:
            np.maximum.at(self.lower, addresses, sign * interior_bound)
