"""Univariate distributions, defined by symbolic formulas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import exp, log, log1p
from gibbsmith.algebra.evaluation import evaluate_expr
from gibbsmith.algebra.expression import NAN, ONE, Expr, Operand, make_symbol, to_expr
from gibbsmith.algebra.interval import MAX_BELOW_ONE, MAX_FINITE, MIN_POSITIVE, Interval
from gibbsmith.algebra.primitive import (
    clamp,
    floor,
    is_between,
    is_integer_valued,
    less,
    less_equal,
    logical_all,
    minimum,
    select,
)
from gibbsmith.algebra.routine import Loop, Routine
from gibbsmith.distributions.base import Distribution, ParameterDomain, ValidityCondition
from gibbsmith.distributions.iteration import build_count_search_loop, compute_quantile_residual
from gibbsmith.distributions.log_scale import LogTails, subtract_probabilities
from gibbsmith.distributions.saddle_point import MAX_ORDINARY_SIZE
from gibbsmith.functions.lazy_array import LazyArray, map_elements

# Relative slack in a discrete quantile, so that quantile(cdf(k)) == k despite rounding. Empirical.
QUANTILE_TOLERANCE = 1e-14
_LOG_TAIL_TOLERANCE = 1e-12  # the same slack, on a log tail probability; empirical
# An upper tail above this also gets absolute slack, for the rounding in 1 - p. Empirical.
_MIN_ROUNDED_TAIL = 1e-9

type Formula = Callable[..., Expr]
type PairFormula = Callable[..., tuple[Operand, Operand]]


def make_constant_support(lower_bound: float, upper_bound: float) -> PairFormula:
    """Return a support formula whose bounds do not depend on the parameters."""
    return lambda *_: (lower_bound, upper_bound)


REAL_LINE, NON_NEGATIVE_REALS = (
    make_constant_support(-math.inf, math.inf),
    make_constant_support(0, math.inf),
)


class Univariate(Distribution):
    """A distribution of one scalar, defined by formulas.

    Each formula takes the distribution's parameters as its last arguments, and corresponds to the
    `Distribution` method of similar name.

    Parameters
    ----------
    name, aliases
        The BUGS names.
    parameters
        The domain of each parameter, by name, in BUGS order.
    support
        Gives the inclusive lower and upper bounds.
    log_density
        Gives the log density at x, within the support.
    draw
        Gives a random variate. None if the distribution cannot be simulated.
    centre
        Gives a typical value and a spread. None marks the distribution as discrete.
    log_tails
        Gives log P(X <= x) and log P(X > x). It receives only x within the support, and only
        integers if the distribution is discrete. None if truncation is unsupported.
    invert_tails
        Gives the quantile from both log tail probabilities. The default is bisection on counts.
    cdf, log_interval
        Give P(X <= x) and log P(a < X <= b) faster than `log_tails` does, if they are not None.
    joint_condition
        A predicate on all the parameters, and the message that reports a violation.
    """

    def __init__(
        self,
        name: str,
        parameters: dict[str, ParameterDomain],
        *,
        support: PairFormula,
        log_density: Formula,
        draw: Formula | None,
        centre: PairFormula | None = None,
        log_tails: Callable[..., LogTails] | None = None,
        invert_tails: Formula | None = None,
        cdf: Formula | None = None,
        log_interval: Formula | None = None,
        joint_condition: tuple[Formula, str] | None = None,
        aliases: tuple[str, ...] = (),
    ) -> None:
        self.name, self.parameters, self.aliases = name, parameters, aliases
        self.is_discrete = centre is None
        self.can_draw, self.can_truncate = draw is not None, log_tails is not None
        self.support_formula = support
        self.log_density_formula = log_density
        self._joint_condition = joint_condition
        self._draw_formula = draw
        self._centre_formula = centre
        self._tail_formula = log_tails
        self._inverse_formula = invert_tails
        self._cdf_formula = cdf
        self._interval_formula = log_interval
        self._search_count = Routine(f"{name}_quantile", 2 + len(parameters), self._build_search)

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        joint_conditions = (
            [
                ValidityCondition(
                    map_elements(self._joint_condition[0], *arguments), self._joint_condition[1]
                )
            ]
            if self._joint_condition
            else []
        )
        return super().build_parameter_conditions(*arguments) + joint_conditions

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return (
            _map_pair_formula(self.support_formula, *arguments)
            if arguments
            else (-math.inf, math.inf)
        )

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        return [map_elements(self.log_density_formula, x, *arguments)]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return map_elements(self.draw_scalar, *arguments)

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        assert self._centre_formula is not None
        return _map_pair_formula(self._centre_formula, *arguments)

    def build_cdf(self, x: LazyArray, *arguments: LazyArray) -> LazyArray:
        return map_elements(self._compute_cdf, x, *arguments)

    def build_quantile(self, p: LazyArray, *arguments: LazyArray) -> LazyArray:
        return map_elements(self._invert_cdf, p, *arguments)

    def draw_scalar(self, *parameters: Expr) -> Expr:
        """Return an expression for one random variate, given the scalar `parameters`."""
        assert self._draw_formula is not None
        return self._draw_formula(*parameters)

    def log_pdf(self, x: ArrayLike, *parameters: ArrayLike) -> FloatArray:
        """Evaluate the log density or mass at `x`, broadcast against `parameters`.

        The result is -inf outside the support and for invalid parameters.
        """

        def guarded_log_density(x: Expr, *parameters: Expr) -> Expr:
            lower_bound, upper_bound = self.support_formula(*parameters)
            conditions = [
                domain.predicate(parameter)
                for domain, parameter in zip(self.parameters.values(), parameters, strict=True)
            ]
            conditions += [
                is_between(lower_bound, x, upper_bound),
                is_integer_valued(x) if self.is_discrete else ONE,
            ]
            return select(
                logical_all(*conditions), self.log_density_formula(x, *parameters), -math.inf
            )

        return _evaluate_with_numpy(guarded_log_density, x, *parameters)

    def cdf(self, x: ArrayLike, *parameters: ArrayLike) -> FloatArray:
        """Evaluate P(X <= x), with `x` broadcast against `parameters`."""
        return _evaluate_with_numpy(self._compute_cdf, x, *parameters)

    def quantile(self, p: ArrayLike, *parameters: ArrayLike) -> FloatArray:
        """Evaluate the quantile at the probability `p`, broadcast against `parameters`."""
        return _evaluate_with_numpy(self._invert_cdf, p, *parameters)

    def compute_log_tails(self, x: Expr, *parameters: Expr) -> LogTails:
        """Return log P(X <= x) and log P(X > x) at any scalar `x`, given scalar `parameters`."""
        assert self._tail_formula is not None
        x, is_below, is_above = self._locate_in_support(x, *parameters)
        log_cdf, log_survival = self._tail_formula(x, *parameters)
        return (
            select(is_below, -math.inf, select(is_above, 0, log_cdf)),
            select(is_below, 0, select(is_above, -math.inf, log_survival)),
        )

    def compute_log_interval(self, lower: Expr, upper: Expr, *parameters: Expr) -> Expr:
        """Return log P(`lower` < X <= `upper`) for scalar bounds and `parameters`."""
        if self._interval_formula:
            bounds = (self._locate_in_support(x, *parameters)[0] for x in (lower, upper))
            return self._interval_formula(*bounds, *parameters)
        a, b = (self.compute_log_tails(x, *parameters) for x in (lower, upper))
        # Subtract the two CDFs or the two survival probabilities, whichever are smaller.
        return subtract_probabilities(minimum(b[0], a[1]), minimum(a[0], b[1]))

    def compute_quantile(self, log_cdf: Expr, log_survival: Expr, *parameters: Expr) -> Expr:
        """Return the smallest x with log P(X <= x) >= `log_cdf`, given scalar `parameters`.

        `log_survival` is the log of the complementary probability. Both must be finite.
        """
        if self._inverse_formula:
            return self._inverse_formula(log_cdf, log_survival, *parameters)
        return self._search_count(1, NAN, log_cdf, log_survival, *parameters)

    def clamp_variate(self, x: Expr, *parameters: Expr) -> Expr:
        """Return the variate `x`, moved off a support bound of 0, 1 or infinity."""
        lower, upper = map(to_expr, self.support_formula(*parameters))
        if lower.op != "const" or lower.value < 0:
            return x
        return clamp(x, MIN_POSITIVE, MAX_BELOW_ONE if upper is ONE else MAX_FINITE)

    def _build_search(self, log_cdf: Expr, log_survival: Expr, *parameters: Expr) -> Loop:
        return build_count_search_loop(
            lambda count: compute_quantile_residual(
                self.compute_log_tails(count, *parameters), (log_cdf, log_survival)
            ),
        )

    def _locate_in_support(self, x: Expr, *parameters: Expr) -> tuple[Expr, Expr, Expr]:
        """Return `x` clamped to the support, and the conditions that its CDF is 0 and 1."""
        lower_bound, upper_bound = self.support_formula(*parameters)
        x = floor(x) if self.is_discrete else x
        is_below = less(x, lower_bound) if self.is_discrete else less_equal(x, lower_bound)
        return clamp(x, lower_bound, upper_bound), is_below, less_equal(upper_bound, x)

    def _compute_cdf(self, x: Expr, *parameters: Expr) -> Expr:
        assert self._tail_formula is not None
        x, is_below, is_above = self._locate_in_support(x, *parameters)
        if self._cdf_formula:
            cdf = self._cdf_formula(x, *parameters)
        else:
            cdf = exp(self._tail_formula(x, *parameters)[0])
        return select(is_below, 0, select(is_above, 1, cdf))

    def _invert_cdf(self, p: Expr, *parameters: Expr) -> Expr:
        is_interior = logical_all(less(0, p), less(p, 1))
        interior_p = select(is_interior, p, 0.5)
        log_cdf, log_survival = log(interior_p), log1p(-interior_p)
        if self.is_discrete:
            slack = select(less(_MIN_ROUNDED_TAIL, 1 - p), QUANTILE_TOLERANCE / (1 - p), 0)
            log_cdf = (1 + _LOG_TAIL_TOLERANCE) * log_cdf
            log_survival = (1 - _LOG_TAIL_TOLERANCE) * log_survival + slack
        x = self.compute_quantile(log_cdf, log_survival, *parameters)
        limit = select(less(p, 1), *self.support_formula(*parameters))
        return select(is_interior, x, select(is_between(0, p, 1), limit, NAN))


def _map_pair_formula(formula: PairFormula, *arrays: LazyArray) -> tuple[LazyArray, LazyArray]:
    return map_elements(lambda *x: formula(*x)[0], *arrays), map_elements(
        lambda *x: formula(*x)[1], *arrays
    )


def _evaluate_with_numpy(formula: Formula, *values: ArrayLike) -> FloatArray:
    arrays: dict[Expr, Any] = {}
    for index, value in enumerate(values):
        array = np.asarray(value, np.float64)
        maximum = float(np.fmax.reduce(array, axis=None, initial=0))
        # The bound of a huge count or shape selects the formula that is accurate for it.
        bounds = Interval(-math.inf, maximum if maximum > MAX_ORDINARY_SIZE else math.inf)
        arrays[make_symbol(f"x{index}", bounds)] = array
    result = evaluate_expr(to_expr(formula(*arrays)), symbols=arrays)
    return np.full(np.broadcast_shapes(*map(np.shape, arrays.values())), result, np.float64)
