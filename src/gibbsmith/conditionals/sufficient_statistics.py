"""Reduction of the data to sufficient statistics, done once and shared by all updates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.constant_folding import fold_constants, split_constant_factor
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import ONE, ZERO, Expr, get_factors, make_column, mul, sum_terms
from gibbsmith.algebra.primitive import is_call_to, log_indicator
from gibbsmith.algebra.rewrite import make_row_selector, select_rows
from gibbsmith.algebra.row_indexing import get_row_keys, group_rows
from gibbsmith.conditionals.terms import collect_linear_terms
from gibbsmith.graph.factors import Factor

# All these thresholds are empirical. They affect speed, but not the density.
# Grouping is skipped for a long table if a sample of one key is almost all distinct.
_DISTINCTNESS_SAMPLE_SIZE = 4096  # rows
_MIN_ROWS_FOR_SAMPLING = 4 * _DISTINCTNESS_SAMPLE_SIZE
_MAX_DISTINCT_FRACTION = 0.95
# The cost of evaluating one group, in units of one unreduced row.
_MERGED_GROUP_COST = 2
_QR_GROUP_COST_PER_COLUMN = 1.4
# Groups of zero weight are kept if the fraction of nonzero groups exceeds this.
_DENSE_GROUP_FRACTION = 0.5
_MAX_UNROLLED_COLUMNS = 4  # up to this width, each row of an R factor is a separate term


def reduce_rows(terms: list[Expr], row_count: int) -> list[Factor]:
    """Return factors with the same sum as `terms` over `row_count` rows, but with fewer rows.

    Reduced terms with equal row counts share a factor.
    """
    terms_by_row_count: dict[int, list[Expr]] = {}
    grouper = _RowGrouper(row_count)
    for term in terms:
        reduction = (
            _reduce_sum_of_squares(term, grouper) or _merge_repeated_rows(term, grouper)
            if row_count > 1
            else None
        )
        value, reduced_row_count = reduction or (term, row_count)
        terms_by_row_count.setdefault(reduced_row_count, []).append(fold_constants(value))
    return [
        Factor(sum_terms(values), reduced_row_count)
        for reduced_row_count, values in terms_by_row_count.items()
    ]


class _RowGrouper:
    """Groups the rows on which given expressions are equal, and caches the groupings."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        self._cache: dict[
            tuple[int, ...], tuple[list[NDArray[Any]], tuple[IntArray, IntArray] | None]
        ] = {}

    def group_rows(self, exprs: list[Expr], group_cost: float) -> tuple[IntArray, IntArray] | None:
        """Return the first row of each group and the group index of each row.

        Return None if the groups, at `group_cost` rows each, would cost more than the rows.
        """
        keys = get_row_keys(exprs)
        if (cache_key := tuple(map(id, keys))) not in self._cache:
            self._cache[cache_key] = (
                keys,
                None if self._has_mostly_distinct_keys(keys) else group_rows(keys, self.row_count),
            )
        grouping = self._cache[cache_key][1]
        return grouping if grouping and grouping[0].size * group_cost <= self.row_count else None

    def _has_mostly_distinct_keys(self, keys: list[NDArray[Any]]) -> bool:
        return self.row_count > _MIN_ROWS_FOR_SAMPLING and any(
            key.dtype.kind == "f"
            and np.unique(key[:_DISTINCTNESS_SAMPLE_SIZE]).size
            > _MAX_DISTINCT_FRACTION * _DISTINCTNESS_SAMPLE_SIZE
            for key in keys
        )


def _merge_repeated_rows(term: Expr, grouper: _RowGrouper) -> tuple[Expr, int] | None:
    """Merge the rows of `term` that have the same random part, summing their coefficients."""
    coefficient, random_part = split_constant_factor(term)
    if (
        grouping := grouper.group_rows(
            [random_part := fold_constants(random_part)], _MERGED_GROUP_COST
        )
    ) is None:
        return None
    first_rows, group_indices = grouping
    weights = np.bincount(group_indices, evaluate_rows(coefficient, grouper.row_count))
    if not (is_retained := weights != 0).any():
        return ZERO, 1
    # A complete table may align with a plate, which saves more than dropping a few rows does.
    is_retained |= is_retained.mean() > _DENSE_GROUP_FRACTION
    weight = ONE if is_call_to(term, log_indicator) else make_column(weights[is_retained])
    return weight * select_rows(random_part, first_rows[is_retained]), int(is_retained.sum())


def _reduce_sum_of_squares(term: Expr, grouper: _RowGrouper) -> tuple[Expr, int] | None:
    """Reduce a weighted sum of squares by the QR decomposition of its design matrix.

    With X = Q R, |X b|^2 = |R b|^2. Unlike forming X'X, this avoids cancellation when the data are
    far from zero. Return the reduced term and its row count, or None if inapplicable.
    """
    coefficient, random_part = split_constant_factor(term)
    squares = [
        x
        for x in get_factors(random_part)
        if x.op == "pow" and x.exponent == 2 and x.args[0].op == "add"
    ]
    if (
        len(squares) != 1
        or not coefficient.interval.is_finite
        or coefficient.interval.lower < 0 < coefficient.interval.upper
    ):
        return None
    multiplier = fold_constants(mul(*(x for x in get_factors(random_part) if x is not squares[0])))
    linear_terms = collect_linear_terms(squares[0].args[0])
    regressors = [*(fold_constants(x) for x in linear_terms if x is not ONE), ONE]
    if (
        grouping := grouper.group_rows(
            [multiplier, *regressors], _QR_GROUP_COST_PER_COLUMN * len(regressors)
        )
    ) is None:
        return None
    (first_rows, group_indices), sign = grouping, -1 if coefficient.interval.lower < 0 else 1
    sqrt_weights = np.sqrt(sign * evaluate_rows(coefficient, grouper.row_count))
    columns = [
        *(x for regressor, x in linear_terms.items() if regressor is not ONE),
        linear_terms.get(ONE, ZERO),
    ]
    design = [sqrt_weights * evaluate_rows(x, grouper.row_count) for x in columns]
    if not all(np.isfinite(x).all() for x in design):
        return None
    r_factors = _compute_r_factors(design, group_indices, first_rows.size)
    r_rows = (
        list(r_factors)
        if len(regressors) <= _MAX_UNROLLED_COLUMNS
        else [np.hstack(list(r_factors))]
    )
    select_group_rows = make_row_selector(np.tile(first_rows, len(regressors) // len(r_rows)))
    residuals = (
        sum_terms(
            make_column(x) * select_group_rows(regressor)
            for x, regressor in zip(r_row, regressors, strict=True)
        )
        for r_row in r_rows
    )
    return sum_terms(sign * select_group_rows(multiplier) * x**2 for x in residuals), r_rows[
        0
    ].shape[1]


def _compute_r_factors(
    design: list[FloatArray], group_indices: IntArray, group_count: int
) -> FloatArray:
    """Return each group's R factor of the columns `design`; shape (row, column, group)."""
    if group_count == 1:
        return np.asarray(np.linalg.qr(np.column_stack(design), mode="r"))[:, :, None]
    r_factors = np.zeros((len(design), len(design), group_count))
    for i, column in enumerate(design):  # modified Gram-Schmidt, in all groups at once
        r_factors[i, i] = norm = np.sqrt(np.bincount(group_indices, column**2))
        unit_column = column / np.where(norm > 0, norm, 1)[group_indices]
        for j in range(i + 1, len(design)):
            r_factors[i, j] = np.bincount(group_indices, unit_column * design[j])
            design[j] -= unit_column * r_factors[i, j][group_indices]
    return r_factors
