"""The beta-binomial family: its distributions, marginal likelihood and BUGS statements."""

from typing import Any

import numpy as np
from scipy import special

from gibbsmith.shrinkage.model.family import (
    COMPLETE_POOLING_RATIO,
    MIN_MEAN,
    MIN_RELATIVE_VARIANCE,
    CountFamily,
)
from gibbsmith.shrinkage.model.likelihood import (
    LARGE_COUNT_THRESHOLD,
    MAX_LINEAR_PREDICTOR,
    LikelihoodTerms,
    MarginalLikelihood,
    count_distinct_values,
    evaluate_saddle_point_form,
    sum_log_rising_factorials,
)
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array
from gibbsmith.shrinkage.special_functions import (
    approximate_beta_cdf,
    approximate_beta_quantile,
    beta_binomial_strict_cdf,
    beta_tail_probability,
    digamma_difference,
    dispatch_by_shape,
    get_distribution,
    log_gamma_remainder,
    log_scaled_rising_factorial,
    trigamma_difference,
)

# Upper bound on a mean, a few float64 steps below 1, which keeps beta positive.
_MAX_MEAN = 1 - 1e-15
# Lower bound on alpha + beta, which keeps both positive.
_MIN_CONCENTRATION = 1e-12


class BinomialFamily(CountFamily):
    """y ~ Binomial(trials, theta) with theta ~ Beta(m k, (1 - m) k), under the logit link."""

    name, title, unit_weight_name = "binomial", "beta-binomial", "trials"
    marginal_name, population_name, conjugate_name = "beta-binomial", "beta", "dbeta"
    support = (0.0, 1.0)
    hyperparameter_names = ("mean", "concentration", "alpha", "beta")
    quantity_name = "proportion"
    unit_weight_label, unit_weight_description = "trials", "the trials"
    column_keywords = ("successes", "trials")
    has_integer_weights = True
    jeffreys_sample_size = 1
    bugs_likelihood, bugs_link_template = "y[i] ~ dbin(theta[i], size[i])", "logit({})"

    def make_likelihood(self, units: Units, design: RegressionDesign) -> MarginalLikelihood:
        if units.unit_weight.sum() > LARGE_COUNT_THRESHOLD:
            return LargeCountBinomialLikelihood(units, design)
        return BinomialLikelihood(units, design)

    def link(self, mean: Any) -> Array:
        return np.asarray(special.logit(mean))

    def inverse_link(self, linear_predictor: Any) -> Array:
        return np.asarray(special.expit(linear_predictor))

    def variance_function(self, mean: Any) -> Array:
        return np.asarray(np.maximum(mean * (1 - mean), 0))

    def log_jeffreys_prior(self, linear_predictor: Array) -> Array:
        log_normaliser: Array = np.logaddexp(0, linear_predictor)
        log_density: Array = linear_predictor / 2 - log_normaliser
        return log_density

    def match_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mean = np.clip(mean, MIN_MEAN, _MAX_MEAN)
        max_variance = self.variance_function(mean)
        bounded_variance: Array = np.maximum(variance, max_variance * MIN_RELATIVE_VARIANCE)
        prior_sample_size: Array = np.maximum(
            max_variance / bounded_variance - 1, _MIN_CONCENTRATION
        )
        return mean * prior_sample_size, (1 - mean) * prior_sample_size

    def compute_log_hyperparameters(
        self, log_concentration: Array, linear_predictor: Array
    ) -> dict[str, Array]:
        return {
            "concentration": log_concentration,
            "alpha": log_concentration + special.log_expit(linear_predictor),
            "beta": log_concentration + special.log_expit(-linear_predictor),
        }

    def cdf(self, value: Array, first_parameter: Array, second_parameter: Array) -> Array:
        return dispatch_by_shape(
            super().cdf, approximate_beta_cdf, value, first_parameter, second_parameter
        )

    def tail_probability(
        self, value: float, first_parameter: Array, second_parameter: Array, is_upper: Array
    ) -> Array:
        return beta_tail_probability(value, first_parameter, second_parameter, is_upper)

    def quantile(
        self, level: Array | float, first_parameter: Array, second_parameter: Array
    ) -> Array:
        return dispatch_by_shape(
            super().quantile, approximate_beta_quantile, level, first_parameter, second_parameter
        )

    def _compute_beta_parameters(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> tuple[Array, Array]:
        mean = np.clip(mean, MIN_MEAN, _MAX_MEAN)
        prior_sample_size = np.minimum(
            prior_sample_size, COMPLETE_POOLING_RATIO * np.maximum(units.unit_weight, 1)
        )
        return mean * prior_sample_size, (1 - mean) * prior_sample_size

    def log_marginal_density(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        parameters = (
            *self._compute_beta_parameters(units, mean, prior_sample_size),
            units.unit_weight,
        )
        return np.asarray(get_distribution("dbetabin").log_pdf(units.observed, *parameters))

    def marginal_strict_cdf(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        return beta_binomial_strict_cdf(
            units.observed,
            units.unit_weight,
            *self._compute_beta_parameters(units, mean, prior_sample_size),
        )

    def draw_true_values(self, rng: np.random.Generator, mean: Array, variance: Array) -> Array:
        return rng.beta(*self.match_moments(mean, variance))

    def draw_observations(
        self, rng: np.random.Generator, true_values: Array, unit_weight: Array
    ) -> Array:
        return np.asarray(rng.binomial(unit_weight.astype(np.int64), true_values), dtype=float)

    def compute_log_concentration(self, link_sd: Any, mean: Any) -> Array:
        return np.asarray(-np.log(link_sd**2 * self.variance_function(mean)))

    def compute_smoothed_estimates(self, units: Units) -> Array:
        return np.asarray((units.observed + 0.5) / (units.unit_weight + 1))

    def compute_conjugate_variance(self, mean: Array, inverse_sample_size: Array) -> Array:
        return np.asarray(
            self.variance_function(mean) * inverse_sample_size / (1 + inverse_sample_size)
        )

    def compute_marginal_variance(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> Array:
        prior_variance = self.compute_conjugate_variance(mean, 1 / prior_sample_size)
        return np.asarray(
            prior_variance + (self.variance_function(mean) - prior_variance) / units.unit_weight
        )

    def _get_shape_parameters(self, first_parameter: Array, second_parameter: Array) -> list[Array]:
        return [first_parameter, second_parameter]

    def _compute_standardised_quantile(self, level: float, *log_shapes: Array) -> Array:
        a, b = np.exp(log_shapes)
        # Reflect so that the quantile is near 0, where it has full relative precision.
        is_reflected = a > b
        levels = np.where(is_reflected, 1 - level, level)
        logit = self.link(self.quantile(levels, np.minimum(a, b), np.maximum(a, b)))
        return np.asarray(
            (np.where(is_reflected, -logit, logit) - np.log(a / b)) / np.sqrt(1 / a + 1 / b)
        )

    def match_prior_sample_size(self, mean: Any, variance: Any) -> Array:
        sample_size = super().match_prior_sample_size(mean, variance) - 1
        return np.asarray(np.maximum(sample_size, _MIN_CONCENTRATION))

    def generate_bugs_unit_prior(
        self, mean: str, unit_mean: str, sample_size: str
    ) -> tuple[list[str], str]:
        alpha, beta = f"{unit_mean} * {sample_size}", f"(1 - {unit_mean}) * {sample_size}"
        return [f"theta[i] ~ dbeta({alpha}, {beta})"], sample_size

    def generate_bugs_mean_prior(self, units: Units) -> list[str]:
        return ["m ~ dbeta(0.5, 0.5)"]


class BinomialLikelihood(MarginalLikelihood):
    """The beta-binomial likelihood.

    Successes and failures contribute separate terms, so without covariates there is one row per
    distinct count.
    """

    def __init__(self, units: Units, design: RegressionDesign) -> None:
        self._trial_frequencies = count_distinct_values(units.unit_weight)
        frequencies = np.ones(len(units))
        # If the weight trend is the only covariate, identical units share a row.
        if design.covariate_names and not units.covariates.size:
            starts = np.flatnonzero(units.compute_run_start_mask())
            units, frequencies = units[starts], np.diff(starts, append=len(units))
        outcome_counts = [units.observed, units.unit_weight - units.observed]
        if design.covariate_names:
            # A failure is a success with the linear predictor negated.
            matrix, counts = design.build_matrix(units), np.concatenate(outcome_counts)
            is_positive = counts > 0
            matrix, counts = np.concatenate([matrix, -matrix])[is_positive], counts[is_positive]
            frequencies = np.tile(frequencies, 2)[is_positive]
        else:
            frequency_tables = [count_distinct_values(outcome) for outcome in outcome_counts]
            counts, frequencies = (
                np.concatenate(parts) for parts in zip(*frequency_tables, strict=True)
            )
            matrix = np.repeat(
                [[1.0], [-1.0]], [len(values) for values, _ in frequency_tables], axis=0
            )
        self.terms = LikelihoodTerms(matrix, (counts, frequencies))

    def _evaluate_concentration_term(self, concentration: Array) -> Array:
        return -sum_log_rising_factorials(concentration, *self._trial_frequencies)

    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        count, frequencies = columns
        mean = special.expit(np.maximum(linear_predictor, -MAX_LINEAR_PREDICTOR))
        return np.asarray(
            frequencies
            * (log_scaled_rising_factorial(concentration * mean, count) + count * np.log(mean))
        )

    def _differentiate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> tuple[Array, Array]:
        count, frequencies = columns
        mean, complement = (
            special.expit(np.maximum(linear_predictor, -MAX_LINEAR_PREDICTOR)),
            special.expit(-linear_predictor),
        )
        alpha = concentration * mean
        gradient_terms = alpha * complement * digamma_difference(alpha, count)
        information_terms = (alpha * complement) ** 2 * trigamma_difference(
            alpha, count
        ) - gradient_terms * (complement - mean)
        return frequencies * gradient_terms, frequencies * information_terms


class LargeCountBinomialLikelihood(BinomialLikelihood):
    """The beta-binomial likelihood in saddle-point form, to avoid cancellation."""

    def __init__(self, units: Units, design: RegressionDesign) -> None:
        matrix = np.broadcast_to(design.build_matrix(units), (len(units), design.coefficient_count))
        counts = np.concatenate([units.observed, units.unit_weight - units.observed])
        self.terms = LikelihoodTerms(
            np.concatenate([matrix, -matrix]), (counts, np.tile(units.unit_weight, 2))
        )

    def _evaluate_concentration_term(self, concentration: Array) -> Array:
        return np.zeros(len(concentration))

    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        count, trials = columns
        mean, complement = (
            special.expit(np.maximum(signed_predictor, -MAX_LINEAR_PREDICTOR))
            for signed_predictor in (linear_predictor, -linear_predictor)
        )
        residual = count * complement - (trials - count) * mean
        trial_term = log_gamma_remainder(concentration + trials) - log_gamma_remainder(
            concentration
        )
        return np.asarray(
            evaluate_saddle_point_form(concentration * mean, count, trials * mean, residual)
            - trial_term / 2
        )

    def _differentiate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> tuple[Array, Array]:
        return super()._differentiate_terms(concentration, linear_predictor, columns[0], np.ones(1))
