"""Detection of uncentred covariates, such as dates, whose slope is collinear with an intercept.

In a + b x, with x close to a large constant m, the data determine a + b m and b almost
independently, but the correlation of a and b can round to -1. No estimated mass matrix then fits.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_expr
from gibbsmith.algebra.expression import Expr, load, make_column, sum_terms
from gibbsmith.algebra.interval import REAL
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.conditionals.terms import collect_linear_terms

# The absolute mean of a covariate, in units of its standard deviation, above which it is centred.
_MIN_RELATIVE_OFFSET = 1000  # empirical


class InterceptShift(NamedTuple):
    """The intercepts at the sorted `addresses`, shape (n,), and their sums of b m, with n rows."""

    addresses: IntArray
    shift: Expr


def find_intercept_shifts(
    target: JointLogDensity, intercept_mask: BoolArray, slope_mask: BoolArray
) -> list[InterceptShift]:
    """Return disjoint shifts that centre the covariates of the linear predictors in `target`.

    The masks mark, by address, the elements that may be intercepts and slopes. No shift depends on
    a shifted intercept.
    """
    shifts = []
    is_available, may_be_slope = intercept_mask.copy(), slope_mask.copy()
    is_shifted = np.zeros_like(intercept_mask)
    for factor in target.factors:
        predictors = (x for x in list_nodes([factor.value]) if x.op == "add" and x.is_varying)
        for predictor in predictors:
            for shift in _iterate_shifts(predictor, factor.row_count):
                slopes = np.concatenate(
                    [evaluate_addresses(x.args[0], shift.addresses.size) for x in shift.shift.loads]
                )
                if is_available[shift.addresses].all() and may_be_slope[slopes].all():
                    is_available[shift.addresses] = is_available[slopes] = False
                    is_shifted[shift.addresses], may_be_slope[shift.addresses] = True, False
                    shifts.append(shift)
                    break
                if is_shifted[shift.addresses].any():
                    break
    return shifts


def _iterate_shifts(predictor: Expr, row_count: int) -> Iterator[InterceptShift]:
    """Yield a shift for each intercept in the sum `predictor`, those with fewer elements first."""
    intercepts, slopes = [], []
    for x, coefficient in collect_linear_terms(predictor).items():
        if x.op == "load" and x.args[0].is_constant:
            values = evaluate_expr(coefficient)
            if np.isfinite(values).all() and (mean := values.mean()):
                if not np.ptp(values):
                    intercepts.append((x, mean))
                elif _MIN_RELATIVE_OFFSET * values.std() < abs(mean):
                    slopes.append((evaluate_addresses(x.args[0], row_count), mean))
    if not slopes:
        return
    shifts = []
    for intercept, scale in intercepts:
        addresses, first_rows, row_elements = np.unique(
            evaluate_addresses(intercept.args[0], row_count), return_index=True, return_inverse=True
        )
        # Each intercept element must occur with only one element of the slope.
        terms = [
            make_column(mean / scale) * load(make_column(slope[first_rows]), REAL)
            for slope, mean in slopes
            if (slope[first_rows][row_elements] == slope).all()
            and not np.isin(slope, addresses).any()
        ]
        if terms:
            shifts.append((-len(terms), InterceptShift(addresses, sum_terms(terms))))
    shifts.sort(key=lambda pair: (pair[0], pair[1].addresses.size))
    yield from (shift for _, shift in shifts)
