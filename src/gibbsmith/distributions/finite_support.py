"""Distributions with finitely many outcomes, and finite mixtures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.elementary import absolute, exp, log, log1p
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import INFINITY, ONE, Expr
from gibbsmith.algebra.interval import MAX_FINITE
from gibbsmith.algebra.primitive import (
    equal,
    is_between,
    less,
    less_equal,
    maximum,
    minimum,
    select,
)
from gibbsmith.distributions import saddle_point, special
from gibbsmith.distributions.base import (
    COUNT,
    MATRIX,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_VECTOR,
    PROBABILITY,
    REAL,
    VECTOR,
    WEIGHTS,
    Distribution,
    ValidityCondition,
    store_draw,
)
from gibbsmith.distributions.continuous import BETA, NORMAL
from gibbsmith.distributions.log_scale import (
    log_logistic_interval,
    log_normal_interval,
    log_rising_factorial,
)
from gibbsmith.distributions.univariate import QUANTILE_TOLERANCE, Formula, Univariate
from gibbsmith.functions import matrices, vectors
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.matrix_routines import MATRIX_EXPONENTIAL
from gibbsmith.functions.reductions import (
    compute_cumulative_sum,
    make_integer_range,
    reduce_elements,
    sum_elements,
)

_ROW_SUM_TOLERANCE = 1e-6  # absolute, on each row of an intensity matrix; empirical
_MAX_SUPPORT_BOUND = 2.0**40  # exceeds any enumerable support, and converts safely to int64


def _search_cumulative_weights(weights: LazyArray, fraction: LazyArray) -> LazyArray:
    """Return the first 1-based index whose cumulative weight exceeds `fraction` of the total."""
    cumulative = compute_cumulative_sum(weights)
    threshold = map_elements(
        Expr.__mul__, fraction, cumulative.select_element(weights.make_scalar(weights.size))
    )
    return map_elements(
        lambda n: 1 + n, sum_elements(map_elements(less_equal, cumulative, threshold))
    )


def draw_category(weights: LazyArray) -> LazyArray:
    """Return a 1-based index, drawn with probability proportional to `weights`."""
    index = _search_cumulative_weights(
        weights, store_draw(weights.make_scalar(random.draw_uniform()))
    )
    return map_elements(minimum, index, weights.make_scalar(weights.size))


def logsumexp(log_values: LazyArray) -> LazyArray:
    """Return log(sum(exp(log_values))) for each row, without overflow."""
    max_value = map_elements(lambda x: maximum(x, -MAX_FINITE), reduce_elements("max", log_values))
    return map_elements(
        lambda max_value, scaled_sum: max_value + log(scaled_sum),
        max_value,
        sum_elements(map_elements(lambda x, max_value: exp(x - max_value), log_values, max_value)),
    )


def build_cut_point_conditions(cut_points: LazyArray) -> list[ValidityCondition]:
    """Return the condition that the vector `cut_points` is strictly increasing."""
    if (cut_points.size < 2).any():
        return []
    is_increasing = reduce_elements(
        "min", map_elements(less, *vectors.get_adjacent_pairs(cut_points))
    )
    return [ValidityCondition(is_increasing, "the cut points must increase")]


def get_adjacent_cut_points(cut_points: LazyArray, index: LazyArray) -> tuple[LazyArray, LazyArray]:
    """Return the `cut_points` at the 1-based `index` and `index + 1`; infinite if out of range."""
    last = cut_points.make_scalar(cut_points.size)
    lower = cut_points.select_element(map_elements(lambda k: maximum(k, 1), index))
    upper = cut_points.select_element(
        map_elements(lambda k, last: minimum(k + 1, last), index, last)
    )
    return (
        map_elements(lambda k, cut: select(less(k, 1), -INFINITY, cut), index, lower),
        map_elements(lambda k, last, cut: select(less(k, last), cut, INFINITY), index, last, upper),
    )


class Categorical(Distribution):
    """A 1-based index with probability proportional to its weight."""

    name, is_discrete = "dcat", True

    def __init__(self) -> None:
        self.parameters = {"weights": WEIGHTS}

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 1, arguments[0].make_scalar(arguments[0].size)

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        [weights] = arguments
        return [
            map_elements(
                lambda weight, total: log(weight) - log(total),
                weights.select_element(x),
                sum_elements(weights),
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return draw_category(arguments[0])


class MultiState(Distribution):
    """The state of a continuous-time Markov chain after a given time."""

    name, is_discrete = "dmstate", True

    def __init__(self) -> None:
        self.parameters = {"starting state": COUNT, "time": NON_NEGATIVE, "intensities": MATRIX}

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 1, arguments[0].make_scalar(matrices.get_square_size(arguments[2], self.name))

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        start, _, intensities = arguments
        dimension = matrices.get_square_size(intensities, self.name)
        states, ones = (
            start.make_scalar(dimension),
            intensities.derive_array((dimension,), lambda rows, indices: ONE),
        )
        row_sums = matrices.multiply_matrices(intensities, ones)
        has_zero_sum = map_elements(lambda x: less(absolute(x), _ROW_SUM_TOLERANCE), row_sums)
        return [
            *super().build_parameter_conditions(*arguments),
            ValidityCondition(
                map_elements(is_between, start.make_scalar(1), start, states),
                "there are only {} states",
                states,
            ),
            ValidityCondition(
                reduce_elements("min", has_zero_sum), "each row of the intensities must add up to 0"
            ),
        ]

    def _compute_transition_probabilities(
        self, start: LazyArray, time: LazyArray, intensities: LazyArray
    ) -> LazyArray:
        transition_matrix = matrices.apply_matrix_routine(
            MATRIX_EXPONENTIAL, map_elements(Expr.__mul__, intensities, time)
        )
        states = make_integer_range(start, np.ones(start.row_count, int), transition_matrix.dims[0])
        return matrices.multiply_matrices(map_elements(equal, states, start), transition_matrix)

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        return [
            map_elements(log, self._compute_transition_probabilities(*arguments).select_element(x))
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return draw_category(self._compute_transition_probabilities(*arguments))


class Ordinal(Distribution):
    """The 1-based index of the interval between cut points that contains a latent value."""

    is_discrete = True

    def __init__(self, name: str, log_interval: Formula, draw_noise: Formula) -> None:
        self.name, self._log_interval, self._draw_noise = name, log_interval, draw_noise
        self.parameters = {"centre": REAL, "cut points": VECTOR}

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        return build_cut_point_conditions(arguments[1])

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 1, arguments[1].make_scalar(arguments[1].size + 1)

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        def log_mass(centre: Expr, lower: Expr, upper: Expr) -> Expr:
            return self._log_interval(lower - centre, upper - centre)

        centre, cut_points = arguments
        return [
            map_elements(
                log_mass,
                centre,
                *get_adjacent_cut_points(cut_points, map_elements(lambda x: x - 1, x)),
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        centre, cut_points = arguments
        latent = store_draw(map_elements(lambda centre: centre + self._draw_noise(), centre))
        return map_elements(lambda n: n + 1, sum_elements(map_elements(less, cut_points, latent)))


class NormalMixture(Distribution):
    """A finite mixture of univariate normal distributions."""

    name = "dnormmix"

    def __init__(self) -> None:
        self.parameters = {"means": VECTOR, "precisions": POSITIVE_VECTOR, "weights": WEIGHTS}

    def check_arguments(self, arguments: Sequence[LazyArray]) -> None:
        super().check_arguments(arguments)
        if any((x.size != arguments[0].size).any() for x in arguments):
            arguments[0].scope.raise_error("dnormmix needs as many precisions and weights as means")

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        log_terms = map_elements(
            lambda x, mu, tau, w: log(w) + NORMAL.log_density_formula(x, mu, tau), x, *arguments
        )
        return [
            map_elements(
                lambda log_sum, total: log_sum - log(total),
                logsumexp(log_terms),
                sum_elements(arguments[2]),
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        means, precisions, weights = arguments
        component = store_draw(draw_category(weights))
        return NORMAL.draw_value(
            means.select_element(component), precisions.select_element(component)
        )

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return NORMAL.get_centre_and_spread(*(x.make_scalar(x.expr) for x in arguments[:2]))


class EnumeratedUnivariate(Univariate):
    """A count distribution whose CDF is computed by summing over its support."""

    def __init__(self, *arguments: Any, **formulas: Any) -> None:
        super().__init__(*arguments, **formulas)
        self.can_draw = self.can_truncate = True

    def _enumerate_support(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray]:
        """Return the values from 0 to the upper bound, and their unnormalised log masses."""
        lower, upper = self.get_support_bounds(*arguments)
        assert isinstance(lower, LazyArray) and isinstance(upper, LazyArray)
        constant_bound = next(
            (x.expr for x in (upper, *self._get_upper_bounds(*arguments)) if x.expr.is_constant),
            None,
        )
        if constant_bound is None:
            upper.scope.raise_error(
                f"the largest value of {self.name} must be known from the data, "
                "because its support is enumerated"
            )
        bounds = np.nan_to_num(evaluate_rows(constant_bound, upper.row_count))
        max_values = bounds.clip(0, _MAX_SUPPORT_BOUND).astype(np.int64)
        values = make_integer_range(upper, np.zeros_like(max_values), max_values + 1)

        def log_mass(k: Expr, lower: Expr, upper: Expr, *parameters: Expr) -> Expr:
            return select(
                is_between(lower, k, upper), self.log_density_formula(k, *parameters), -INFINITY
            )

        return values, map_elements(log_mass, values, lower, upper, *arguments)

    def _get_upper_bounds(self, *arguments: LazyArray) -> tuple[LazyArray, ...]:
        """Return the parameters that are upper bounds on the value."""
        return ()

    def _compute_probabilities(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray]:
        values, log_masses = self._enumerate_support(*arguments)
        return values, map_elements(
            lambda log_term, total: exp(log_term - total), log_masses, logsumexp(log_masses)
        ).store_elements()

    def compute_log_masses(
        self, lower: LazyArray | None, upper: LazyArray | None, *arguments: LazyArray
    ) -> LazyArray:
        """Return log P(X = k) for k from 0 to the maximum, or -inf outside [`lower`, `upper`].

        The bounds are scalars per row, or None for no bound.
        """
        values, log_masses = self._enumerate_support(*arguments)
        return map_elements(
            lambda k, a, b, log_mass, total: select(
                is_between(a, k, b), log_mass - total, -INFINITY
            ),
            values,
            lower or values.make_scalar(-INFINITY),
            upper or values.make_scalar(INFINITY),
            log_masses,
            logsumexp(log_masses),
        ).store_elements()

    def build_cdf(self, x: LazyArray, *arguments: LazyArray) -> LazyArray:
        values, masses = self._compute_probabilities(*arguments)
        return sum_elements(
            map_elements(lambda k, mass, x: less_equal(k, x) * mass, values, masses, x)
        )

    def build_quantile(self, p: LazyArray, *arguments: LazyArray) -> LazyArray:
        fraction = map_elements(lambda p: p * (1 - QUANTILE_TOLERANCE), p)
        return map_elements(
            lambda index: index - 1,
            _search_cumulative_weights(self._compute_probabilities(*arguments)[1], fraction),
        )


class Hypergeometric(EnumeratedUnivariate):
    """Fisher's non-central hypergeometric distribution. `log_density_formula` is unnormalised."""

    def _get_upper_bounds(self, *arguments: LazyArray) -> tuple[LazyArray, ...]:
        return arguments[0], arguments[2]

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        if arguments[3].expr.interval[:2] == (1, 1):
            return [map_elements(_central_hypergeometric_log_density, x, *arguments[:3])]
        normaliser = logsumexp(self._enumerate_support(*arguments)[1])
        return [
            map_elements(
                Expr.__sub__, map_elements(self.log_density_formula, x, *arguments), normaliser
            )
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        return map_elements(
            lambda index: index - 1, draw_category(self._compute_probabilities(*arguments)[1])
        )


def _beta_binomial_log_density(x: Expr, a: Expr, b: Expr, n: Expr) -> Expr:
    def apply_bayes_rule() -> Expr:
        """Return likelihood times prior over posterior, all at the posterior mean."""
        log_p, log_q = -log1p((b + (n - x)) / (a + x)), -log1p((a + x) / (b + (n - x)))
        return (
            saddle_point.binomial_log_mass(x, n - x, log_p, log_q)
            + saddle_point.logit_beta_log_density(log_p, log_q, a, b)
            - saddle_point.logit_beta_log_density(log_p, log_q, a + x, b + (n - x))
        )

    log_moment = (
        log_rising_factorial(a, x) + log_rising_factorial(b, n - x) - log_rising_factorial(a + b, n)
    )
    return saddle_point.refine_large_sizes(
        special.log_choose(n, x) + log_moment, apply_bayes_rule, x, n
    )


def _central_hypergeometric_log_density(x: Expr, n1: Expr, n2: Expr, m: Expr) -> Expr:
    def divide_binomial_masses() -> Expr:
        log_p, log_q = -log1p((n1 + n2 - m) / m), -log1p(m / (n1 + n2 - m))
        first, second, total = (
            saddle_point.binomial_log_mass(count, size - count, log_p, log_q)
            for count, size in ((x, n1), (m - x, n2), (m, n1 + n2))
        )
        return first + second - total

    log_numerator = special.log_choose(n1, x) + special.log_choose(n2, m - x)
    return saddle_point.refine_large_sizes(
        log_numerator - special.log_choose(n1 + n2, m), divide_binomial_masses, n1, n2
    )


DISTRIBUTIONS = (
    Categorical(),
    MultiState(),
    NormalMixture(),
    Ordinal(
        "dordered.logit",
        log_logistic_interval,
        lambda: log(random.draw_exponential() / random.draw_exponential()),
    ),
    Ordinal("dordered.probit", log_normal_interval, random.draw_normal),
    EnumeratedUnivariate(
        "dbetabin",
        {"a": POSITIVE, "b": POSITIVE, "number of trials": COUNT},
        aliases=("dbetabinom",),
        support=lambda a, b, n: (0, n),
        log_density=_beta_binomial_log_density,
        draw=lambda a, b, n: random.draw_binomial(BETA.draw_scalar(a, b), n),
    ),
    Hypergeometric(
        "dhyper",
        {
            "first group": COUNT,
            "second group": COUNT,
            "number drawn": COUNT,
            "odds ratio": POSITIVE,
        },
        joint_condition=(
            lambda n1, n2, m, odds: less_equal(m, n1 + n2),
            "number drawn must not exceed the sum of the two group sizes",
        ),
        support=lambda n1, n2, m, odds: (maximum(m - n2, 0), minimum(n1, m)),
        log_density=lambda x, n1, n2, m, odds: (
            _central_hypergeometric_log_density(x, n1, n2, m) + x * log(odds)
        ),
        draw=None,
    ),
    Univariate(
        "dpick",
        {"probability": PROBABILITY, "first value": REAL, "second value": REAL},
        support=lambda p, a, b: (minimum(a, b), maximum(a, b)),
        log_density=lambda x, p, a, b: log(p * equal(x, a) + (1 - p) * equal(x, b)),
        draw=lambda p, a, b: select(less(random.draw_uniform(), p), a, b),
        centre=lambda p, a, b: (a, 0),
    ),
)
