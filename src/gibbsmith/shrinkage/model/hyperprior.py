"""Fixed hyperparameters, and the prior on the remaining ones."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gibbsmith.errors import GibbsmithError, suggest_name
from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.units import RegressionDesign
from gibbsmith.shrinkage.numerics import Array

_GAMMA_PATTERN = re.compile(r"gamma\(([^,]+),([^,]+)\)")
# Bound on the log prior sample size, which prevents overflow in the gamma hyperprior.
_MAX_LOG_SAMPLE_SIZE = 200


def parse_gamma_hyperprior(hyperprior: str, family: ConjugateFamily) -> tuple[float, float] | None:
    """Validate `hyperprior` for `family`, and return (a, b) if it is "gamma(a, b)", else None."""
    if hyperprior == "flat" and not family.allows_flat_hyperprior:
        raise GibbsmithError(
            'hyperprior="flat" is only for the normal family; '
            f"its posterior is improper for the {family.title} family"
        )
    if hyperprior in ("default", "flat"):
        return None
    match = _GAMMA_PATTERN.fullmatch(str(hyperprior).replace(" ", "").lower())
    try:
        shape, rate = map(float, match.groups() if match else ())
    except ValueError:
        shape = rate = math.nan
    if not (0 < shape < math.inf and 0 < rate < math.inf):
        raise GibbsmithError(
            f"there is no hyperprior {hyperprior!r}",
            hint='Use "default", "flat", or "gamma(shape, rate)" with two positive numbers.',
        )
    return shape, rate


def validate_hyperparameters(
    hyperparameters: Mapping[str, float], family: ConjugateFamily, covariates: tuple[str, ...] = ()
) -> dict[str, float]:
    """Return `hyperparameters` as floats, after checking each name and range.

    Valid names are those of `family` and, if there are `covariates`, their names and "intercept".
    """
    if not isinstance(hyperparameters, Mapping):
        raise GibbsmithError(
            f"hyperparameters must be a mapping of names to values, not {hyperparameters!r}"
        )
    coefficients = ("intercept", *covariates) if covariates else ()
    valid_names = (*family.hyperparameter_names, *coefficients)
    values = {}
    for name, raw_value in hyperparameters.items():
        if name not in valid_names:
            raise GibbsmithError(
                f"the {family.title} family has no hyperparameter {name!r}",
                hint=suggest_name(str(name), valid_names) or f"It has {', '.join(valid_names)}.",
            )
        try:
            values[name] = value = float(raw_value)
        except TypeError, ValueError:
            raise GibbsmithError(f"{name} must be a number, not {raw_value!r}") from None
        low, high = family.support if name == "mean" else (0, math.inf)
        if name in coefficients:
            low, high = -math.inf, math.inf
        if not (low < value < high or (name, value) == ("tau2", 0)):
            raise GibbsmithError(f"{name} must lie between {low:g} and {high:g}, not {value:g}")
    return values


def resolve_mean_and_sample_size(
    family: ConjugateFamily, fixed_values: dict[str, float]
) -> tuple[float | None, float | None]:
    """Return the mean and prior sample size implied by `fixed_values`, or None where free."""
    fixed_names = [
        name for name in fixed_values if name in (*family.hyperparameter_names, "intercept")
    ]
    if len(fixed_names) > 2 or {"mean", "intercept"} <= fixed_values.keys():
        raise GibbsmithError(
            f"{', '.join(fixed_names)} determine one another",
            hint="Fix at most two of them, and not both mean and intercept.",
        )
    mean = (
        float(family.inverse_link(fixed_values["intercept"]))
        if "intercept" in fixed_values
        else fixed_values.get("mean")
    )
    prior_sample_size = fixed_values.get("concentration", fixed_values.get("rate"))
    if "tau2" in fixed_values:
        prior_sample_size = 1 / fixed_values["tau2"] if fixed_values["tau2"] else math.inf
    first_shape, second_shape = (
        fixed_values.get("alpha", fixed_values.get("shape")),
        fixed_values.get("beta"),
    )
    if first_shape and second_shape:
        return first_shape / (first_shape + second_shape), first_shape + second_shape
    if mean is not None and (first_shape or second_shape):
        return mean, first_shape / mean if first_shape else fixed_values["beta"] / (1 - mean)
    if prior_sample_size is not None and (first_shape or second_shape):
        mean = (
            first_shape / prior_sample_size
            if first_shape
            else 1 - fixed_values["beta"] / prior_sample_size
        )
        if not family.support[0] < mean < family.support[1]:
            raise GibbsmithError(
                "concentration is alpha + beta, so it must exceed "
                f"{first_shape or second_shape:g}, but it is {prior_sample_size:g}"
            )
    return mean, prior_sample_size


@dataclass(frozen=True)
class Hyperprior:
    """The free hyperparameters and their prior.

    They are parameterised by one grid coordinate, which determines the log concentration, and by
    the free regression coefficients. `coefficients` (p,) holds the fixed coefficients, and NaN for
    those that are free or are a function of the grid coordinate.
    """

    family: ConjugateFamily
    kind: str
    fixed_values: dict[str, float]
    median_weight: float
    mean: float | None
    prior_sample_size: float | None
    coefficients: Array

    @classmethod
    def from_fixed_values(
        cls,
        family: ConjugateFamily,
        design: RegressionDesign,
        kind: str,
        fixed_values: dict[str, float],
        median_weight: float,
    ) -> Hyperprior:
        """Return the hyperprior of type `kind` with the hyperparameters in `fixed_values` fixed.

        The default prior makes the shrinkage uniform for a unit of weight `median_weight`.
        """
        mean, prior_sample_size = resolve_mean_and_sample_size(family, fixed_values)
        slopes = (
            np.array([fixed_values.get(name, np.nan) for name in design.covariate_names])
            * design.scale
        )
        intercept = np.nan if mean is None else float(family.link(mean))
        return cls(
            family,
            kind,
            fixed_values,
            median_weight,
            mean,
            prior_sample_size,
            np.append(intercept, slopes),
        )

    @property
    def intercept_constraint(self) -> str | None:
        """The fixed hyperparameter, if any, that ties the intercept to the grid coordinate."""
        constraints = [name for name in ("alpha", "beta", "rate") if name in self.fixed_values]
        return constraints[0] if constraints and self.mean is None else None

    @property
    def free_mask(self) -> Array:
        is_free = np.isnan(self.coefficients)
        is_free[0] &= self.intercept_constraint is None
        return is_free

    @property
    def fixed_log_concentration(self) -> float | None:
        if "shape" in self.fixed_values:
            return math.log(self.fixed_values["shape"])
        if self.prior_sample_size is None or self.intercept_constraint:
            return None
        return math.log(self.family.compute_concentration(self.prior_sample_size, self.mean))

    @property
    def is_fully_fixed(self) -> bool:
        return self.fixed_log_concentration is not None and not self.free_mask.any()

    def compute_parameters(
        self, grid_points: Array, free_coefficients: Array
    ) -> tuple[Array, Array]:
        """Return the log concentration (S,) and coefficients (S, p) at `grid_points` (S,).

        `free_coefficients`, of shape (p,) or (S, p), supplies the entries in `free_mask`.
        """
        coefficients = np.where(self.free_mask, free_coefficients, self.coefficients) + np.zeros(
            (len(grid_points), 1)
        )
        if self.intercept_constraint is None:
            return grid_points, coefficients
        log_fixed_value = math.log(self.fixed_values[self.intercept_constraint])
        coefficients[:, 0] = (
            log_fixed_value - grid_points
            if self.intercept_constraint == "alpha"
            else grid_points - log_fixed_value
        )
        if self.intercept_constraint == "rate":
            return grid_points, coefficients
        return np.logaddexp(grid_points, log_fixed_value), coefficients

    @property
    def has_mean_prior(self) -> bool:
        """Whether the mean needs a prior: with one shape fixed, that of k already determines it."""
        return self.mean is None and not self.fixed_values.keys() & {"alpha", "beta", "shape"}

    def log_density(self, grid_points: Array, log_concentration: Array, intercept: Array) -> Array:
        """Return the joint log prior density of `grid_points` and `intercept`, elementwise."""
        log_mean_prior = self.family.log_jeffreys_prior(intercept) * self.has_mean_prior
        if self.prior_sample_size is not None:
            return log_mean_prior
        log_sample_size = self.family.compute_log_prior_sample_size(log_concentration, intercept)
        if gamma := parse_gamma_hyperprior(self.kind, self.family):
            log_sample_size_prior = gamma[0] * log_sample_size - gamma[1] * np.exp(
                np.minimum(log_sample_size, _MAX_LOG_SAMPLE_SIZE)
            )
        elif self.kind == "flat":
            log_sample_size_prior = -log_sample_size
        else:
            log_sample_size_prior = log_sample_size - 2 * np.logaddexp(
                log_sample_size, math.log(self.median_weight)
            )
        return np.asarray(log_mean_prior + log_sample_size_prior + grid_points - log_concentration)

    @property
    def slope_precision(self) -> Array:
        """The prior precision of each standardised coefficient, shape (p,); 0 for the intercept."""
        precision = np.full(len(self.coefficients), 1 / self.family.slope_prior_sd**2)
        precision[0] = 0
        return precision
