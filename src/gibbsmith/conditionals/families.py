"""Recognition of a full conditional's family from its sufficient statistics."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from gibbsmith.algebra.elementary import lgamma, log
from gibbsmith.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    get_terms,
    make_symbol,
    split_power,
    sum_terms,
)
from gibbsmith.algebra.interval import POSITIVE, REAL, UNIT_INTERVAL, Interval
from gibbsmith.algebra.primitive import is_call_to, log_indicator, select
from gibbsmith.algebra.rewrite import substitute_nodes
from gibbsmith.conditionals.collection import (
    CoefficientMap,
    CollectedTerms,
    add_coefficient_maps,
    collect_coefficients,
    match_scale_mixture,
)
from gibbsmith.conditionals.element_terms import ElementTerms
from gibbsmith.distributions.continuous import BETA, GAMMA, NORMAL
from gibbsmith.distributions.special import log_beta
from gibbsmith.distributions.univariate import Univariate


class ConditionalFamily(NamedTuple):
    """Everything that the updates, the marginalisation and `explain` need to know of a family.

    Attributes
    ----------
    name
        The family's name in running text.
    support
        The smallest and largest values.
    compute_parameters
        Given a function from a statistic to its coefficient, the variable x and `power`, returns
        the two parameters.
    distribution
        The distribution with those parameters, or None if it has no sampler.
    positive_parameter_count
        The number of parameters, counted from the last, that are positive if it is proper.
    log_normaliser
        The log of the integral of the unnormalised density, given the parameters, or None if the
        family is not marginalised in closed form.
    power
        The power of x that has the distribution.
    """

    name: str
    support: Interval
    compute_parameters: Callable[[Callable[[Expr], Expr], Expr, float], tuple[Expr, Expr]]
    distribution: Univariate | None = None
    positive_parameter_count: int = 2
    log_normaliser: Callable[[Expr, Expr], Expr] | None = None
    power: float = 1.0


# In the formulas, c(s) is the coefficient of the statistic s.
NORMAL_FAMILY = ConditionalFamily(
    "normal",
    REAL,
    lambda c, x, _: (c(x) / (-2 * c(x**2)), -2 * c(x**2)),  # mean, precision
    NORMAL,
    positive_parameter_count=1,
)
BETA_FAMILY = ConditionalFamily(
    "beta",
    UNIT_INTERVAL,
    lambda c, x, _: (c(log(x)) + 1, c(log(1 - x)) + 1),
    BETA,
    log_normaliser=log_beta,
)
GAMMA_FAMILY = ConditionalFamily(
    "gamma",
    POSITIVE,
    lambda c, x, power: ((c(log(x)) + 1) * (1 / power), -c(x**power)),  # shape, rate
    GAMMA,
    log_normaliser=lambda shape, rate: lgamma(shape) - shape * log(rate),
)
INVERSE_GAUSSIAN_FAMILY = ConditionalFamily(
    "generalised inverse Gaussian", POSITIVE, GAMMA_FAMILY.compute_parameters
)


class FullConditional:
    """The full conditionals of a block of conditionally independent elements.

    `variable` is a symbol for any one element, and `statistics` are the functions of it that appear
    in `collected_terms`. `family` is None if they match no known family.

    Parameters
    ----------
    element_terms
        The terms that contain the elements, from `split_terms_by_element`.
    bounds
        An interval that contains every element.
    """

    def __init__(self, element_terms: list[ElementTerms], bounds: Interval) -> None:
        self.variable = make_symbol("x", bounds)
        self.collected_terms = [self._collect_terms(terms) for terms in element_terms]
        statistics = (
            statistic for collected in self.collected_terms for statistic in collected.coefficients
        )
        self.statistics = [x for x in dict.fromkeys(statistics) if x is not ONE]
        self.has_conditions = any(collected.conditions for collected in self.collected_terms)
        self.is_collected = not any(collected.uncollected for collected in self.collected_terms)
        self.is_scale_mixture = (
            any(collected.scale_mixtures for collected in self.collected_terms)
            and all(
                len(collected.uncollected) == len(collected.scale_mixtures)
                for collected in self.collected_terms
            )
            and set(self.statistics) <= {self.variable, self.variable**2}
        )
        self.family = NORMAL_FAMILY if self.is_scale_mixture else self._recognise_family()

    def _collect_terms(self, element_terms: ElementTerms) -> CollectedTerms:
        coefficient_maps: list[CoefficientMap | None] = []
        conditions, uncollected, mixtures = [], [], []
        for term in get_terms(
            substitute_nodes(
                element_terms.factor.value, {element_terms.element_load: self.variable}
            )
        ):
            if mixture := match_scale_mixture(term, self.variable):
                mixtures.append(mixture)
                uncollected.append(term)
            elif (coefficients := collect_coefficients(term, self.variable)) is not None:
                coefficient_maps.append(coefficients)
            elif _is_support_condition(term):
                conditions.append(term)
            else:
                uncollected.append(term)
        return CollectedTerms(
            element_terms,
            add_coefficient_maps(coefficient_maps) or {},
            conditions,
            uncollected,
            mixtures,
        )

    def _recognise_family(self) -> ConditionalFamily | None:
        x, statistics = self.variable, set(self.statistics)
        if not self.is_collected or x.interval.is_integer:
            return None
        if x**2 in statistics and statistics <= {x, x**2}:
            return NORMAL_FAMILY
        if x.interval.lower <= 0:
            return None
        if x.interval.upper < 1 and statistics <= {log(x), log(1 - x)}:
            return BETA_FAMILY
        powers = [split_power(s) for s in statistics - {log(x)}]
        if len(powers) == 1 and powers[0][0] is x:
            return GAMMA_FAMILY._replace(power=powers[0][1])
        if set(powers) == {(x, 1), (x, -1)}:
            return INVERSE_GAUSSIAN_FAMILY
        return None

    def compute_parameters(self, coefficients: CoefficientMap) -> tuple[Expr, Expr]:
        """Return (mean, precision), (shape, rate) or (a, b), according to `family`.

        `coefficients` maps each statistic to its coefficient, summed over an element's terms.
        """
        assert self.family is not None
        return self.family.compute_parameters(
            lambda statistic: coefficients.get(statistic, ZERO), self.variable, self.family.power
        )

    def iterate_current_terms(
        self, kind: Literal["conditions", "uncollected"]
    ) -> Iterator[ElementTerms]:
        """Yield the terms of the given `kind`, with `variable` replaced by the element loads."""
        for collected in self.collected_terms:
            if terms := getattr(collected, kind):
                value = substitute_nodes(
                    sum_terms(terms), {self.variable: collected.element_terms.element_load}
                )
                yield ElementTerms(
                    collected.element_terms.factor._replace(value=value),
                    collected.element_terms.element_load,
                )


def _is_support_condition(term: Expr) -> bool:
    """Return whether the only possible values of `term` are 0 and -inf."""
    if is_call_to(term, select):
        return all(
            map(_is_support_condition, (x for branch in term.args[1:] for x in get_terms(branch)))
        )
    return is_call_to(term, log_indicator) or term.interval.upper == -np.inf
