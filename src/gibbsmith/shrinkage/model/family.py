"""The interface of a conjugate family, and the base class of the count families.

A unit has a weight w (1/se², trials or exposure). Its population has a mean m and a prior sample
size k (1/tau², alpha + beta, or the gamma rate). The unit's posterior mean is

    B m + (1 - B) raw,    B = k / (k + w).

The concentration is the parameter that all units share when covariates shift the mean: k, except in
the gamma family, where it is the shape m k. Methods broadcast their array arguments.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar

import numpy as np

from gibbsmith.distributions.univariate import Univariate
from gibbsmith.shrinkage.model.likelihood import MarginalLikelihood
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array, evaluate_by_interpolation
from gibbsmith.shrinkage.special_functions import (
    get_distribution,
)

# Lower bound on a mean, which keeps shape parameters positive.
MIN_MEAN = 1e-100
# Units from which quantiles are interpolated in a lookup table (empirical).
_MIN_UNITS_TO_TABULATE = 5000
# Smallest shape parameter for which quantiles are interpolated (empirical).
_MIN_TABULATED_SHAPE = 0.2
# Ratio k / w above which marginal probabilities no longer change appreciably (empirical).
COMPLETE_POOLING_RATIO = 1e7
# Largest shape parameter for which quantiles are interpolated (empirical).
_MAX_TABULATED_SHAPE = 1e12
# Lower bound on a variance relative to its scale, which keeps shape parameters finite.
MIN_RELATIVE_VARIANCE = 1e-18
# Upper bound of a flat prior in BUGS text, as a multiple of the scale of the data (empirical).
FLAT_PRIOR_BOUND_FACTOR = 1e4


class ConjugateFamily(ABC):
    """A sampling distribution and its conjugate prior."""

    name: ClassVar[str]
    title: ClassVar[str]
    quantity_name: ClassVar[str]
    unit_weight_name: ClassVar[str]
    unit_weight_label: ClassVar[str]  # for plot axes
    unit_weight_description: ClassVar[str]  # for comments in BUGS text
    marginal_name: ClassVar[str]
    population_name: ClassVar[str]
    conjugate_name: ClassVar[str]
    column_keywords: ClassVar[tuple[str, str]]  # of `shrink`: the observation, then the weight
    hyperparameter_names: ClassVar[tuple[str, ...]]
    support: ClassVar[tuple[float, float]]
    is_discrete: ClassVar[bool]
    has_integer_weights: ClassVar[bool] = False
    allows_flat_hyperprior: ClassVar[bool]
    slope_prior_sd: ClassVar[float]  # on the link scale, per sd of the covariate
    jeffreys_sample_size: ClassVar[int] = 0  # the prior sample size of Jeffreys' prior
    bugs_likelihood: ClassVar[str]
    bugs_link_template: ClassVar[str]

    @property
    def has_signed_values(self) -> bool:
        """Whether true values can be negative, so that a false sign rate is defined."""
        return self.support[0] < 0

    @property
    def conjugate_distribution(self) -> Univariate:
        """The distribution family of a unit's true value, both prior and posterior."""
        return get_distribution(self.conjugate_name)

    @abstractmethod
    def link(self, mean: Any) -> Array:
        """Return `mean` on the link scale."""

    @abstractmethod
    def inverse_link(self, linear_predictor: Any) -> Array:
        """Return the mean that corresponds to `linear_predictor`."""

    @abstractmethod
    def variance_function(self, mean: Any) -> Array:
        """Return the sampling variance at weight 1, also the derivative of the inverse link."""

    @abstractmethod
    def log_jeffreys_prior(self, linear_predictor: Array) -> Array:
        """Return the log density of Jeffreys' prior for the mean, on the link scale."""

    @abstractmethod
    def match_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the BUGS parameters of the conjugate distribution with `mean` and `variance`."""

    @abstractmethod
    def compute_log_hyperparameters(
        self, log_concentration: Array, linear_predictor: Array
    ) -> dict[str, Array]:
        """Return the logs of the positive hyperparameters, keyed by their public names."""

    @abstractmethod
    def log_marginal_density(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        """Return each unit's log density under the prior with `mean` and `prior_sample_size`."""

    @abstractmethod
    def marginal_strict_cdf(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        """Return P(Y < observed) per unit, under the prior with `mean` and `prior_sample_size`."""

    @abstractmethod
    def draw_true_values(self, rng: np.random.Generator, mean: Array, variance: Array) -> Array:
        """Draw from the conjugate distributions with `mean` and `variance`."""

    @abstractmethod
    def draw_observations(
        self, rng: np.random.Generator, true_values: Array, unit_weight: Array
    ) -> Array:
        """Draw one observation per unit, given `true_values` and `unit_weight`."""

    @abstractmethod
    def make_likelihood(self, units: Units, design: RegressionDesign) -> MarginalLikelihood:
        """Return the marginal likelihood of the hyperparameters for `units` under `design`."""

    @abstractmethod
    def pool_units(self, units: Units) -> Units:
        """Return one unit that combines the data of all `units`."""

    @abstractmethod
    def compute_resolution(self, unit_weight: float) -> float:
        """Return one standard error, or one count, on the scale of the raw estimate."""

    @abstractmethod
    def compute_observation_threshold(self, raw: Array, unit_weight: Array) -> Array:
        """Return the smallest observation whose raw estimate is at least `raw`."""

    @abstractmethod
    def find_adjacent_observations(self, raw: Array, unit_weight: float) -> Array:
        """Return the possible observations nearest to the sorted raw estimates `raw`."""

    @abstractmethod
    def generate_bugs_unit_prior(
        self, mean: str, unit_mean: str, sample_size: str
    ) -> tuple[list[str], str]:
        """Return the BUGS statements for `theta[i]`, and the expression for unit i's k.

        `mean` and `sample_size` are the expressions for m and k. `unit_mean` is the expression
        for unit i's prior mean, which equals `mean` unless there are covariates.
        """

    @abstractmethod
    def generate_bugs_mean_prior(self, units: Units) -> list[str]:
        """Return the BUGS statements that give `m` Jeffreys' prior, scaled to `units`."""

    @abstractmethod
    def generate_bugs_slope_prior(self, scale: float) -> str:
        """Return the BUGS prior for the slope of a covariate whose sd is `scale`."""

    def describe_unit_weight(self, unit_weight: float) -> tuple[str, float]:
        """Return the name and value by which users know `unit_weight`."""
        return self.unit_weight_name, unit_weight

    def compute_concentration(self, prior_sample_size: float, mean: float | None) -> float:
        """Return the concentration of a population with this prior sample size and `mean`."""
        return prior_sample_size

    def compute_log_prior_sample_size(
        self, log_concentration: Array, linear_predictor: Array
    ) -> Array:
        """Return log k, given the log concentration and the mean on the link scale."""
        return log_concentration

    def match_prior_sample_size(self, mean: Any, variance: Any) -> Array:
        """Return the prior sample size of the population with this `mean` and `variance`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio: Array = self.variance_function(mean) / variance
        return np.where(variance > 0, ratio, np.inf)

    @abstractmethod
    def tail_probability(
        self, value: float, first_parameter: Array, second_parameter: Array, is_upper: Array
    ) -> Array:
        """Return P(X > `value`) where `is_upper`, else P(X <= `value`), to relative precision.

        X has the conjugate distribution with the given BUGS parameters.
        """

    def cdf(self, value: Array, first_parameter: Array, second_parameter: Array) -> Array:
        """Return the conjugate distribution's CDF at `value`, given its BUGS parameters."""
        return np.asarray(self.conjugate_distribution.cdf(value, first_parameter, second_parameter))

    def quantile(
        self, level: Array | float, first_parameter: Array, second_parameter: Array
    ) -> Array:
        """Return the conjugate distribution's quantile at `level`, given its BUGS parameters."""
        return np.asarray(
            self.conjugate_distribution.quantile(level, first_parameter, second_parameter)
        )

    def compute_quantiles(
        self, levels: tuple[float, ...], mean: Array, variance: Array
    ) -> list[Array]:
        """Return quantiles (n,) for each of `levels`, given `mean` (n,) and `variance` (n,)."""
        return list(self.quantile(np.array(levels)[:, None], *self.match_moments(mean, variance)))

    def compute_prior_sample_size(self, log_concentration: Any, mean: Any) -> Array:
        """Return k for a population with `log_concentration` and `mean`."""
        return np.asarray(np.exp(log_concentration))

    def compute_log_concentration(self, link_sd: Any, mean: Any) -> Array:
        """Return the log concentration at which the sd on the link scale is about `link_sd`."""
        return np.asarray(-2 * np.log(link_sd))

    def compute_raw_estimates(self, units: Units) -> Array:
        """Return the unshrunk estimate of each of `units`."""
        with np.errstate(invalid="ignore"):
            return np.asarray(units.observed / units.unit_weight)

    def compute_smoothed_estimates(self, units: Units) -> Array:
        """Return the raw estimates of `units`, shifted into the interior of the support."""
        return np.asarray((units.observed + 0.5) / units.unit_weight)

    def estimate_pooled_mean(self, units: Units) -> float:
        """Return an initial estimate of the population mean, in the interior of the support."""
        return float(self.compute_smoothed_estimates(self.pool_units(units))[0])

    def compute_posterior_moments(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> tuple[Array, Array, Array]:
        """Return each unit's posterior mean, variance and shrinkage under the given prior."""
        inverse_sample_size = 1 / (prior_sample_size + units.unit_weight)
        shrinkage = 1 / (1 + units.unit_weight / prior_sample_size)
        posterior_mean = shrinkage * mean + units.observed * inverse_sample_size
        return (
            posterior_mean,
            self.compute_conjugate_variance(posterior_mean, inverse_sample_size),
            shrinkage,
        )

    def compute_conjugate_variance(self, mean: Array, inverse_sample_size: Array) -> Array:
        """Return the variance of the conjugate distribution with `mean` and 1 / k as given."""
        return np.asarray(self.variance_function(mean) * inverse_sample_size)

    def compute_marginal_variance(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> Array:
        """Return the marginal variance of each unit's raw estimate under the given prior."""
        prior_variance = self.compute_conjugate_variance(mean, 1 / prior_sample_size)
        return np.asarray(prior_variance + self.variance_function(mean) / units.unit_weight)


class CountFamily(ConjugateFamily):
    """A family whose observations are counts, and whose raw estimate is count / weight."""

    is_discrete = True
    allows_flat_hyperprior = False
    # Weakly informative. A flat prior gives an improper posterior if a category has no events.
    slope_prior_sd = 5.0

    def pool_units(self, units: Units) -> Units:
        return Units.from_observations(
            units.observed.sum(keepdims=True), units.unit_weight.sum(keepdims=True)
        )

    def compute_resolution(self, unit_weight: float) -> float:
        return unit_weight**-1

    def compute_observation_threshold(self, raw: Array, unit_weight: Array) -> Array:
        return np.asarray(np.ceil(raw * unit_weight))

    def find_adjacent_observations(self, raw: Array, unit_weight: float) -> Array:
        counts = raw * unit_weight
        return np.union1d(np.floor(counts), np.ceil(counts))

    def generate_bugs_slope_prior(self, scale: float) -> str:
        return f"dnorm(0, {(scale / self.slope_prior_sd) ** 2:.10g})"

    def compute_quantiles(
        self, levels: tuple[float, ...], mean: Array, variance: Array
    ) -> list[Array]:
        # A standardised quantile is smooth in the log shapes, so it can be interpolated.
        if len(mean) < _MIN_UNITS_TO_TABULATE:
            return super().compute_quantiles(levels, mean, variance)
        shapes = self._get_shape_parameters(*self.match_moments(mean, variance))
        is_tabulated = np.all(
            [(s > _MIN_TABULATED_SHAPE) & (s < _MAX_TABULATED_SHAPE) for s in shapes], axis=0
        )
        quantiles = [np.empty(len(mean)) for _ in levels]
        exact_quantiles = ConjugateFamily.compute_quantiles(
            self, levels, mean[~is_tabulated], variance[~is_tabulated]
        )
        log_shapes = [np.log(shape[is_tabulated]) for shape in shapes]
        centre, sd = (
            self.link(mean[is_tabulated]),
            np.sqrt(sum(1 / shape[is_tabulated] for shape in shapes)),
        )
        for level, quantile, exact in zip(levels, quantiles, exact_quantiles, strict=True):
            quantile[~is_tabulated] = exact
            if is_tabulated.any():
                score = evaluate_by_interpolation(
                    partial(self._compute_standardised_quantile, level), *log_shapes
                )
                quantile[is_tabulated] = self.inverse_link(centre + sd * score)
        return quantiles

    @abstractmethod
    def _get_shape_parameters(self, first_parameter: Array, second_parameter: Array) -> list[Array]:
        """Return the BUGS parameters that determine the standardised distribution."""

    @abstractmethod
    def _compute_standardised_quantile(self, level: float, *log_shapes: Array) -> Array:
        """Return (link(quantile) - link(mean)) / √Σ(1 / shape) at `level`."""
