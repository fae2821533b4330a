"""The gamma-Poisson family: its distributions, marginal likelihood and BUGS statements."""

from typing import Any

import numpy as np

from gibbsmith.shrinkage.model.family import (
    COMPLETE_POOLING_RATIO,
    FLAT_PRIOR_BOUND_FACTOR,
    MIN_MEAN,
    MIN_RELATIVE_VARIANCE,
    CountFamily,
)
from gibbsmith.shrinkage.model.likelihood import (
    LARGE_COUNT_THRESHOLD,
    MAX_LINEAR_PREDICTOR,
    LikelihoodTerms,
    MarginalLikelihood,
    aggregate_by_exposure,
    count_distinct_values,
    evaluate_saddle_point_form,
    sum_log_rising_factorials,
)
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array
from gibbsmith.shrinkage.special_functions import (
    gamma_cdf,
    gamma_tail_probability,
    get_distribution,
)

# Upper bound on the log mean, which prevents overflow: exp(230) is about 1e100.
_MAX_LOG_MEAN = 230


class PoissonFamily(CountFamily):
    """y ~ Poisson(theta exposure) with theta ~ Gamma(m k, k), under the log link."""

    name, title, unit_weight_name = "poisson", "gamma-Poisson", "exposure"
    marginal_name, population_name, conjugate_name = "negative binomial", "gamma", "dgamma"
    support = (0.0, np.inf)
    hyperparameter_names = ("mean", "shape", "rate")
    quantity_name = "rate"
    unit_weight_label, unit_weight_description = "exposure", "the exposure"
    column_keywords = ("count", "exposure")
    bugs_likelihood, bugs_link_template = "y[i] ~ dpois(theta[i] * size[i])", "log({})"

    def make_likelihood(self, units: Units, design: RegressionDesign) -> MarginalLikelihood:
        if units.observed.sum() > LARGE_COUNT_THRESHOLD:
            return LargeCountPoissonLikelihood(units, design)
        return PoissonLikelihood(units, design)

    def link(self, mean: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(mean))

    def inverse_link(self, linear_predictor: Any) -> Array:
        clipped: Array = np.minimum(linear_predictor, _MAX_LOG_MEAN)
        mean: Array = np.exp(clipped)
        return np.asarray(mean)

    def variance_function(self, mean: Any) -> Array:
        return np.asarray(mean)

    def log_jeffreys_prior(self, linear_predictor: Array) -> Array:
        return linear_predictor / 2

    def match_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mean = np.maximum(mean, MIN_MEAN)
        rate = mean / np.maximum(variance, mean**2 * MIN_RELATIVE_VARIANCE)
        return mean * rate, rate

    def compute_log_hyperparameters(
        self, log_concentration: Array, linear_predictor: Array
    ) -> dict[str, Array]:
        return {"shape": log_concentration, "rate": log_concentration - linear_predictor}

    def cdf(self, value: Array, first_parameter: Array, second_parameter: Array) -> Array:
        return gamma_cdf(value, first_parameter, second_parameter)

    def tail_probability(
        self, value: float, first_parameter: Array, second_parameter: Array, is_upper: Array
    ) -> Array:
        return gamma_tail_probability(value, first_parameter, second_parameter, is_upper)

    def _compute_negative_binomial_parameters(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> tuple[Array, Array]:
        prior_sample_size = np.minimum(
            prior_sample_size,
            COMPLETE_POOLING_RATIO * np.where(units.unit_weight > 0, units.unit_weight, 1),
        )
        return prior_sample_size / (prior_sample_size + units.unit_weight), np.maximum(
            mean, MIN_MEAN
        ) * prior_sample_size

    def log_marginal_density(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        parameters = self._compute_negative_binomial_parameters(units, mean, prior_sample_size)
        return np.asarray(get_distribution("dnegbin").log_pdf(units.observed, *parameters))

    def marginal_strict_cdf(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        parameters = self._compute_negative_binomial_parameters(units, mean, prior_sample_size)
        return np.asarray(get_distribution("dnegbin").cdf(units.observed - 1, *parameters))

    def draw_true_values(self, rng: np.random.Generator, mean: Array, variance: Array) -> Array:
        shape, rate = self.match_moments(mean, variance)
        return rng.gamma(shape, 1 / rate)

    def draw_observations(
        self, rng: np.random.Generator, true_values: Array, unit_weight: Array
    ) -> Array:
        return np.asarray(rng.poisson(true_values * unit_weight), dtype=float)

    def compute_prior_sample_size(self, log_concentration: Any, mean: Any) -> Array:
        return np.asarray(np.exp(log_concentration) / np.maximum(mean, MIN_MEAN))

    def _get_shape_parameters(self, first_parameter: Array, second_parameter: Array) -> list[Array]:
        return [first_parameter]

    def _compute_standardised_quantile(self, level: float, *log_shapes: Array) -> Array:
        shape = np.exp(log_shapes[0])
        return np.asarray(np.log(self.quantile(level, shape, shape)) * np.sqrt(shape))

    def compute_concentration(self, prior_sample_size: float, mean: float | None) -> float:
        return prior_sample_size * (mean or 1)

    def compute_log_prior_sample_size(
        self, log_concentration: Array, linear_predictor: Array
    ) -> Array:
        return np.asarray(log_concentration - linear_predictor)

    def generate_bugs_unit_prior(
        self, mean: str, unit_mean: str, sample_size: str
    ) -> tuple[list[str], str]:
        shape = f"{mean} * {sample_size}"
        if unit_mean == mean:
            return [f"theta[i] ~ dgamma({shape}, {sample_size})"], sample_size
        rate_statement = f"rate[i] <- {shape} / {unit_mean}"
        return [rate_statement, f"theta[i] ~ dgamma({shape}, rate[i])"], "rate[i]"

    def generate_bugs_mean_prior(self, units: Units) -> list[str]:
        max_rate = self.compute_smoothed_estimates(units[units.unit_weight > 0]).max()
        upper_bound = np.sqrt(FLAT_PRIOR_BOUND_FACTOR * max_rate)
        return [
            f"root ~ dunif(0, {upper_bound:.3g})  # Jeffreys' prior with a distant bound",
            "m <- root^2",
        ]


class PoissonLikelihood(MarginalLikelihood):
    """The negative binomial likelihood.

    The gamma functions depend only on the distinct counts. The other terms are smooth in the
    exposure, so they can be binned.
    """

    def __init__(self, units: Units, design: RegressionDesign) -> None:
        self._count_frequencies = count_distinct_values(units.observed)
        has_no_covariates = not units.covariates.size
        units, frequencies = (
            aggregate_by_exposure(units) if has_no_covariates else (units, np.ones(len(units)))
        )
        self.terms = LikelihoodTerms(
            design.build_matrix(units), (units.observed, np.log(units.unit_weight), frequencies)
        )

    def _evaluate_concentration_term(self, concentration: Array) -> Array:
        return sum_log_rising_factorials(concentration, *self._count_frequencies)

    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        count, log_exposure, frequencies = columns
        log_mean = np.minimum(linear_predictor + log_exposure, MAX_LINEAR_PREDICTOR)
        return np.asarray(
            count * log_mean
            - (concentration * frequencies + count) * np.log1p(np.exp(log_mean) / concentration)
        )

    def _differentiate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> tuple[Array, Array]:
        count, log_exposure, frequencies = columns
        log_mean: Array = np.minimum(linear_predictor + log_exposure, MAX_LINEAR_PREDICTOR)
        mean: Array = np.exp(log_mean)
        shrinkage = concentration / (concentration + mean)
        gradient_terms = shrinkage * (count - frequencies * mean)
        return gradient_terms, shrinkage**2 * mean * (frequencies + count / concentration)


class LargeCountPoissonLikelihood(PoissonLikelihood):
    """The negative binomial likelihood in saddle-point form, to avoid cancellation."""

    def __init__(self, units: Units, design: RegressionDesign) -> None:
        columns = units.observed, np.log(units.unit_weight), np.ones(len(units))
        self.terms = LikelihoodTerms(design.build_matrix(units), columns)

    def _evaluate_concentration_term(self, concentration: Array) -> Array:
        return np.zeros(len(concentration))

    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        count, log_exposure, _ = columns
        mean = np.exp(
            np.clip(linear_predictor + log_exposure, -MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR)
        )
        return evaluate_saddle_point_form(concentration, count, mean, count - mean)
