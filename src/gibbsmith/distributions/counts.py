"""Distributions of one count, and of a vector of counts with a fixed total."""

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import (
    exp,
    lgamma,
    log,
    log_one_plus,
    log_sum_exp,
)
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.primitive import (
    equal,
    less,
    less_equal,
    logical_and,
    logical_or,
    minimum,
    select,
)
from gibbsmith.algebra.row_indexing import expand_rows, group_rows
from gibbsmith.distributions import saddle_point, special
from gibbsmith.distributions.base import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE_VECTOR,
    PROBABILITY,
    WEIGHTS,
    Distribution,
    ParameterDomain,
    ValidityCondition,
)
from gibbsmith.distributions.log_scale import log_rising_factorial
from gibbsmith.distributions.univariate import NON_NEGATIVE_REALS, Univariate
from gibbsmith.functions import sorting, vectors
from gibbsmith.functions.lazy_array import (
    LazyArray,
    map_elements,
    scan_elements,
)
from gibbsmith.functions.reductions import compute_cumulative_sum, sum_elements
from gibbsmith.functions.vectors import flatten_array

_POSITIVE_PROBABILITY = ParameterDomain(
    lambda p: logical_and(less(0, p), less_equal(p, 1)), "be above 0, and at most 1"
)


def _binomial_log_density(x: Expr, p: Expr, n: Expr) -> Expr:
    return saddle_point.refine_large_sizes(
        x * log(p) + (n - x) * log_one_plus(-p) + special.log_choose(n, x),
        lambda: saddle_point.binomial_log_mass(x, n - x, log(p), log_one_plus(-p)),
        *(x, n),
    )


def _poisson_log_density(x: Expr, mean: Expr) -> Expr:
    return saddle_point.refine_large_sizes(
        x * log(mean) - mean - lgamma(x + 1),
        lambda: saddle_point.poisson_log_mass(x, mean, log(mean)),
        x,
    )


def _negative_binomial_log_density(x: Expr, p: Expr, size: Expr) -> Expr:
    log_coefficient = select(equal(x, 0), 0, log_rising_factorial(size, x)) - lgamma(x + 1)
    return saddle_point.refine_large_sizes(
        log_coefficient + size * log(p) + x * log_one_plus(-p),
        lambda: (
            saddle_point.binomial_log_mass(size, x, log(p), log_one_plus(-p))
            + log(size)
            - log(size + x)
        ),
        x,
    )


def _draw_negative_binomial(p: Expr, size: Expr) -> Expr:
    # The logs simplify for p = size / (size + mean), in which 1 - p would cancel.
    odds = exp(log_one_plus(-p) - log(p))
    return select(equal(size, 0), 0, random.draw_poisson(random.draw_gamma(size) * odds))


def has_large_constants(weights: LazyArray, sizes: LazyArray) -> bool:
    """Return whether `weights` are data and `sizes` are huge.

    With random `weights`, the textbook formula is kept for its conjugate structure.
    """
    return weights.expand_elements()[1].is_constant and saddle_point.is_large(
        sizes.expand_elements()[1]
    )


def compute_large_multinomial_terms(counts: LazyArray, weights: LazyArray) -> list[LazyArray]:
    """Return the log mass of independent Poisson `counts`, conditional on their sum."""
    total = sum_elements(counts)
    means = map_elements(lambda w, n, scale: n * w / scale, weights, total, sum_elements(weights))
    return [
        map_elements(
            lambda count, mean: saddle_point.poisson_log_mass(count, mean, log(mean)), counts, means
        ),
        map_elements(lambda n: -saddle_point.poisson_log_mass(n, n, log(n)), total),
    ]


class Multinomial(Distribution):
    """The multinomial distribution, with unnormalised weights."""

    name, is_discrete, constraint = "dmulti", True, "total"
    aliases: tuple[str, ...] = ("dmultinom",)

    def __init__(self) -> None:
        self.parameters = {"weights": WEIGHTS, "number of trials": COUNT}

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return (arguments[0].size,)

    def has_positive_weight(self, weights: LazyArray, *arguments: LazyArray) -> LazyArray:
        return map_elements(
            lambda total, n: logical_or(less(0, total), equal(n, 0)),
            sum_elements(weights),
            arguments[1],
        )

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 0, arguments[1]

    def build_value_conditions(
        self, x: LazyArray, *arguments: LazyArray
    ) -> list[ValidityCondition]:
        return [
            ValidityCondition(
                map_elements(equal, sum_elements(x), arguments[1]),
                f"the counts must add up to the {list(self.parameters)[1]}",
            )
        ]

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        weights, n = arguments
        if has_large_constants(weights, x):
            return compute_large_multinomial_terms(flatten_array(x), flatten_array(weights))
        return [
            map_elements(
                lambda x, w: x * log(w) - lgamma(x + 1), flatten_array(x), flatten_array(weights)
            ),
            map_elements(lambda n, total: lgamma(n + 1) - n * log(total), n, sum_elements(weights)),
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        """Draw each count, from last to first, as a binomial of the remaining trials."""
        weights, n = flatten_array(arguments[0]), arguments[1]
        size = weights.size
        probabilities = map_elements(
            lambda w, total: minimum(w / total, 1), weights, compute_cumulative_sum(weights)
        )
        reversed_probabilities = probabilities.make_view(
            (size,), lambda rows, indices: size[rows] - 1 - indices
        )
        remaining = scan_elements(
            lambda remaining, probability: remaining - random.draw_binomial(probability, remaining),
            n,
            reversed_probabilities,
            deduplicate=False,
        )
        remaining_before = remaining.make_view(
            (size,), lambda rows, indices: size[rows] - 1 - indices
        )
        return map_elements(
            Expr.__sub__,
            remaining_before,
            remaining.make_view((size,), lambda rows, indices: size[rows] - indices),
        )


class SampleWithoutReplacement(Multinomial):
    """The indicators of the items in a weighted sample without replacement.

    As in JAGS, simulation selects the items sequentially, whereas the density is that of
    independent Bernoulli indicators conditional on their sum. The two agree for equal weights.
    """

    name, aliases = "dsample", ()

    def __init__(self) -> None:
        self.parameters = {"weights": POSITIVE_VECTOR, "number chosen": COUNT}

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        weights, n = arguments
        is_count_valid = map_elements(less_equal, n, n.make_scalar(weights.size))
        return [
            *super().build_parameter_conditions(*arguments),
            ValidityCondition(
                is_count_valid, "number chosen must not exceed the number of weights"
            ),
        ]

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        return 0, 1

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        weights, n = flatten_array(arguments[0]), arguments[1]
        log_weights = map_elements(log, weights)
        normaliser = map_elements(Expr.__neg__, _compute_log_symmetric_polynomial(log_weights, n))
        return [map_elements(Expr.__mul__, flatten_array(x), log_weights), normaliser]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        exponential_keys = map_elements(
            lambda w: random.draw_exponential() / w, flatten_array(arguments[0])
        ).store_elements(deduplicate=False)
        return map_elements(less_equal, sorting.rank_elements(exponential_keys), arguments[1])


def _compute_log_symmetric_polynomial(log_weights: LazyArray, n: LazyArray) -> LazyArray:
    """Return the log of the sum, over all subsets of `n` weights, of their product.

    Uses the recurrence e(i, k) = e(i - 1, k) + weights[i] e(i - 1, k - 1).
    """
    scope, degree = log_weights.scope, vectors.evaluate_integers(n, "the number chosen")[1].clip(0)
    first_rows, group_indices = group_rows([*log_weights.row_keys, degree], log_weights.row_count)
    width, height = degree[first_rows] + 1, log_weights.size[first_rows] + 1
    scope.check_row_count(int((width * height).sum()))
    rows, indices = expand_rows(width * height)
    table = scope.reserve_nodes(rows.size)
    item_counts, subset_sizes = np.divmod(indices, width[rows])
    is_base_case = (item_counts == 0) | (subset_sizes == 0)
    scope.define_nodes(
        table[is_base_case], make_column(np.where(subset_sizes[is_base_case] == 0, 0.0, -np.inf))
    )
    if (recursive_cells := np.flatnonzero(~is_base_case)).size:
        previous_row = table[recursive_cells] - width[rows[recursive_cells]]
        log_weight = log_weights.get_element(
            first_rows[rows[recursive_cells]], item_counts[recursive_cells] - 1
        )
        scope.define_nodes(
            table[recursive_cells],
            log_sum_exp(
                load(make_column(previous_row)), log_weight + load(make_column(previous_row - 1))
            ),
        )
    return n.make_scalar(scope.load_nodes(table[np.cumsum(width * height) - 1][group_indices]))


DISTRIBUTIONS = (
    Multinomial(),
    SampleWithoutReplacement(),
    Univariate(
        "dbern",
        {"probability": PROBABILITY},
        support=lambda p: (0, 1),
        log_density=lambda x, p: x * log(p) + (1 - x) * log_one_plus(-p),
        draw=lambda p: less(random.draw_uniform(), p),
        log_tails=lambda x, p: (log_one_plus(-p), log(p)),
        invert_tails=lambda log_cdf, log_survival, p: less(log_one_plus(-p), log_cdf),
        cdf=lambda x, p: 1 - p,
    ),
    Univariate(
        "dbin",
        {"probability": PROBABILITY, "number of trials": COUNT},
        aliases=("dbinom",),
        support=lambda p, n: (0, n),
        log_density=_binomial_log_density,
        draw=random.draw_binomial,
        log_tails=lambda x, p, n: special.compute_beta_tails(
            n - x, x + 1, log_one_plus(-p), log(p)
        ),
    ),
    Univariate(
        "dpois",
        {"mean": NON_NEGATIVE},
        support=NON_NEGATIVE_REALS,
        log_density=_poisson_log_density,
        draw=random.draw_poisson,
        log_tails=lambda x, mean: special.compute_gamma_tails(x + 1, log(mean))[::-1],
    ),
    Univariate(
        "dnegbin",
        {"probability": _POSITIVE_PROBABILITY, "size": NON_NEGATIVE},
        aliases=("dnbinom",),
        support=NON_NEGATIVE_REALS,
        log_density=_negative_binomial_log_density,
        draw=_draw_negative_binomial,
        log_tails=lambda x, p, size: special.compute_beta_tails(
            size, x + 1, log(p), log_one_plus(-p)
        ),
        cdf=lambda x, p, size: special.beta_cdf(size, x + 1, p),
    ),
)
