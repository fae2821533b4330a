"""The fit of one conjugate population, by the method that the settings select."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gibbsmith.errors import DataError, GibbsmithError
from gibbsmith.shrinkage.inference.empirical_bayes import fit_empirical_bayes
from gibbsmith.shrinkage.inference.hierarchical_bayes import fit_hierarchical_bayes
from gibbsmith.shrinkage.inference.quadrature import NestedQuadrature
from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.settings import ShrinkageSettings
from gibbsmith.shrinkage.summaries import hyperparameters


def build_hyperprior(
    settings: ShrinkageSettings, units: Units, design: RegressionDesign
) -> Hyperprior:
    """Return the hyperprior of `settings`, or raise an error if `units` cannot be fitted."""
    hyperprior = Hyperprior.from_fixed_values(
        settings.family, design, settings.hyperprior, dict(settings.fixed), units.median_weight
    )
    if hyperprior.is_fully_fixed:
        return hyperprior
    if settings.method == "oracle":
        hyperparameter_list = ", ".join(settings.family.hyperparameter_names)
        raise GibbsmithError(
            'method="oracle" requires fixed to determine all hyperparameters',
            hint=f"Fix two of {hyperparameter_list}"
            f"{', and each slope' * bool(design.covariate_names)}.",
        )
    if not len(units):
        raise DataError(
            f"no unit has any {settings.family.unit_weight_name}, so nothing can be fitted"
        )
    if hyperprior.prior_sample_size == math.inf and np.isinf(units.unit_weight).any():
        raise DataError("tau2 is fixed at 0, so no unit can have a standard error of 0")
    design.check_identifiability(units, hyperprior.free_mask)
    # With fewer units, the flat hyperprior gives an improper posterior.
    min_unit_count = int(hyperprior.free_mask.sum()) + 3
    if (
        hyperprior.kind == "flat"
        and hyperprior.fixed_log_concentration is None
        and len(units) < min_unit_count
    ):
        raise DataError(
            f"the flat hyperprior needs at least {min_unit_count} units, not {len(units)}",
            hint="The default hyperprior has no such limit.",
        )
    return hyperprior


@dataclass
class ConjugateFit:
    """A conjugate population fitted to the units with positive weight, in sorted order."""

    settings: ShrinkageSettings
    units: Units
    hyperprior: Hyperprior
    population: Population
    _posterior: NestedQuadrature | None

    @classmethod
    def from_units(
        cls,
        settings: ShrinkageSettings,
        units: Units,
        design: RegressionDesign,
        hyperprior: Hyperprior | None = None,
    ) -> ConjugateFit:
        """Fit the population to the sorted `units` under `design`, by `settings.method`.

        `hyperprior` is the result of `build_hyperprior`, if the caller already has it.
        """
        hyperprior = hyperprior or build_hyperprior(settings, units, design)
        if settings.is_bayesian and not hyperprior.is_fully_fixed:
            return cls(
                settings, units, hyperprior, *fit_hierarchical_bayes(units, design, hyperprior)
            )
        return cls(
            settings, units, hyperprior, fit_empirical_bayes(units, design, hyperprior), None
        )

    @property
    def posterior(self) -> NestedQuadrature | None:
        """The posterior grid of the hyperparameters, computed on demand; None if all are fixed."""
        if self._posterior is None and not self.hyperprior.is_fully_fixed:
            design = self.population.design
            self._posterior = fit_hierarchical_bayes(self.units, design, self.hyperprior)[1]
        return self._posterior

    def _get_point_estimates(self) -> dict[str, float]:
        population = self.population
        values = hyperparameters.compute_hyperparameters(
            population.family, population.design, population.representative_nodes
        )
        return {name: float(value[0]) for name, value in values.items()}

    @cached_property
    def mean(self) -> float:
        """The posterior median or the point estimate of the population mean."""
        if self.settings.is_bayesian and self.hyperprior.mean is None and self.posterior:
            family, design = self.population.family, self.population.design
            return float(
                hyperparameters.compute_mean_quantiles(
                    family, design, self.posterior, np.array([0.5])
                )[0]
            )
        return self._get_point_estimates()["mean"]

    def summarise_hyperparameters(self) -> dict[str, float]:
        """Return each hyperparameter's estimate, with its limits unless all are fixed."""
        estimates = self._get_point_estimates() | dict(self.settings.fixed)
        if self.posterior is None:
            return estimates
        family, design = self.population.family, self.population.design
        limits = hyperparameters.compute_posterior_intervals(
            family, design, self.posterior, self.settings.level
        )
        limits |= {name: np.full(3, value) for name, value in self.settings.fixed.items()}
        if self.settings.is_bayesian:
            return hyperparameters.flatten_intervals(limits)
        values = {}
        for name, (_, lower, upper) in limits.items():
            values[name] = estimates[name]
            values[f"{name}_lower"] = float(np.fmin(lower, estimates[name]))
            values[f"{name}_upper"] = float(np.fmax(upper, estimates[name]))
        return values
