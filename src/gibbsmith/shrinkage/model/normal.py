"""The normal-normal family: its distributions, marginal likelihood and BUGS statements."""

from typing import Any

import numpy as np
from scipy import special

from gibbsmith.shrinkage.model.family import (
    ConjugateFamily,
)
from gibbsmith.shrinkage.model.likelihood import (
    LikelihoodTerms,
    MarginalLikelihood,
)
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import TINY, Array

# Upper bound on the prior precision, so that its ratio to an infinite weight is defined.
_MAX_PRECISION = 1e300


class NormalFamily(ConjugateFamily):
    """y ~ Normal(theta, se²) with theta ~ Normal(m, tau²), under the identity link."""

    name, title, unit_weight_name = "normal", "normal", "precision"
    marginal_name, population_name, conjugate_name = "normal", "normal", "dnorm"
    support = (-np.inf, np.inf)
    hyperparameter_names = ("mean", "tau2")
    quantity_name = "estimate"
    unit_weight_label, unit_weight_description = "precision (1 / se²)", "1 / se^2"
    column_keywords = ("estimate", "se")
    is_discrete = False
    allows_flat_hyperprior = True
    slope_prior_sd = np.inf
    bugs_likelihood, bugs_link_template = "y[i] ~ dnorm(theta[i], size[i])", "{}"

    def make_likelihood(self, units: Units, design: RegressionDesign) -> MarginalLikelihood:
        return NormalLikelihood(units, design)

    def link(self, mean: Any) -> Array:
        return np.asarray(mean)

    def inverse_link(self, linear_predictor: Any) -> Array:
        return np.asarray(linear_predictor)

    def variance_function(self, mean: Any) -> Array:
        return np.array(1.0)

    def log_jeffreys_prior(self, linear_predictor: Array) -> Array:
        return np.zeros_like(linear_predictor)

    def match_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, 1 / np.maximum(variance, TINY)

    def compute_log_hyperparameters(
        self, log_concentration: Array, linear_predictor: Array
    ) -> dict[str, Array]:
        return {"tau2": -log_concentration}

    def cdf(self, value: Array, first_parameter: Array, second_parameter: Array) -> Array:
        # Five times as fast as the generic CDF, which also checks the support.
        return np.asarray(special.ndtr((value - first_parameter) * np.sqrt(second_parameter)))

    def tail_probability(
        self, value: float, first_parameter: Array, second_parameter: Array, is_upper: Array
    ) -> Array:
        score: Array = (value - first_parameter) * np.sqrt(second_parameter)
        return np.asarray(special.ndtr(np.where(is_upper, -score, score)))

    def log_marginal_density(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        parameters = self.match_moments(
            mean, self.compute_marginal_variance(units, mean, prior_sample_size)
        )
        return np.asarray(self.conjugate_distribution.log_pdf(units.observed, *parameters))

    def marginal_strict_cdf(self, units: Units, mean: Array, prior_sample_size: Array) -> Array:
        parameters = self.match_moments(
            mean, self.compute_marginal_variance(units, mean, prior_sample_size)
        )
        return np.asarray(self.conjugate_distribution.cdf(units.observed, *parameters))

    def draw_true_values(self, rng: np.random.Generator, mean: Array, variance: Array) -> Array:
        return rng.normal(mean, np.sqrt(variance))

    def draw_observations(
        self, rng: np.random.Generator, true_values: Array, unit_weight: Array
    ) -> Array:
        return self.draw_true_values(rng, true_values, 1 / unit_weight)

    def compute_raw_estimates(self, units: Units) -> Array:
        return units.observed

    def compute_smoothed_estimates(self, units: Units) -> Array:
        return units.observed

    def estimate_pooled_mean(self, units: Units) -> float:
        return float(np.median(units.observed))

    def compute_posterior_moments(
        self, units: Units, mean: Array, prior_sample_size: Array
    ) -> tuple[Array, Array, Array]:
        shrinkage = 1 / (1 + units.unit_weight / np.minimum(prior_sample_size, _MAX_PRECISION))
        posterior_mean = units.observed + shrinkage * (mean - units.observed)
        return posterior_mean, 1 / (prior_sample_size + units.unit_weight), shrinkage

    def pool_units(self, units: Units) -> Units:
        total_weight = units.unit_weight.sum(keepdims=True)
        weighted_mean = units.observed @ units.unit_weight / total_weight
        return Units.from_observations(weighted_mean, total_weight)

    def compute_resolution(self, unit_weight: float) -> float:
        return float(unit_weight**-0.5)

    def compute_observation_threshold(self, raw: Array, unit_weight: Array) -> Array:
        return raw

    def find_adjacent_observations(self, raw: Array, unit_weight: float) -> Array:
        return raw

    def describe_unit_weight(self, unit_weight: float) -> tuple[str, float]:
        return "standard error", self.compute_resolution(unit_weight)

    def generate_bugs_unit_prior(
        self, mean: str, unit_mean: str, sample_size: str
    ) -> tuple[list[str], str]:
        return [f"theta[i] ~ dnorm({unit_mean}, {sample_size})"], sample_size

    def generate_bugs_mean_prior(self, units: Units) -> list[str]:
        return ["m ~ dflat()"]

    def generate_bugs_slope_prior(self, scale: float) -> str:
        return "dflat()"


class NormalLikelihood(MarginalLikelihood):
    """The likelihood of y ~ Normal(m, se² + tau²), which is quadratic in the coefficients."""

    is_quadratic = True

    def __init__(self, units: Units, design: RegressionDesign) -> None:
        self.terms = LikelihoodTerms(
            design.build_matrix(units), (units.observed, 1 / units.unit_weight)
        )

    def _evaluate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> Array:
        estimate, sampling_variance = columns
        variance = sampling_variance + 1 / concentration
        return np.asarray(-0.5 * (np.log(variance) + (estimate - linear_predictor) ** 2 / variance))

    def _differentiate_terms(
        self, concentration: Array, linear_predictor: Array, *columns: Array
    ) -> tuple[Array, Array]:
        estimate, sampling_variance = columns
        precision = 1 / (sampling_variance + 1 / concentration)
        return (estimate - linear_predictor) * precision, precision
