"""Fitting of one group of units, and the summaries of those units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gibbsmith.shrinkage.checks.model_check import ModelCheck, check_population
from gibbsmith.shrinkage.fitting.conjugate import ConjugateFit, build_hyperprior
from gibbsmith.shrinkage.fitting.selection import PriorSelection, select_prior
from gibbsmith.shrinkage.inference.anomalies import find_redundant_exact_units
from gibbsmith.shrinkage.inference.error_variance import ErrorVariancePosterior
from gibbsmith.shrinkage.inference.gibbs import sample_posterior
from gibbsmith.shrinkage.inference.mixture import fit_mixture_prior
from gibbsmith.shrinkage.model.bugs import generate_bugs_model
from gibbsmith.shrinkage.model.population import (
    Population,
    ScaledPopulation,
    VarianceAveragedPopulation,
)
from gibbsmith.shrinkage.model.units import RegressionDesign, Units, WithinUnitScatter
from gibbsmith.shrinkage.numerics import Array
from gibbsmith.shrinkage.settings import ShrinkageSettings
from gibbsmith.shrinkage.summaries.draws import summarise_hyperparameter_draws, summarise_unit_draws
from gibbsmith.shrinkage.summaries.interpolation import is_sorting_required
from gibbsmith.shrinkage.summaries.ranks import compute_rank_columns
from gibbsmith.shrinkage.summaries.unit_posteriors import summarise_units


@dataclass
class GroupFit:
    """A group's fitted population and the reason for its selection.

    `units` are the fitted units in sorted order, and `row_indices` their indices within the group.
    `excluded_units` are the others, which have zero weight or repeat an exact estimate. If the
    sampling variance is estimated from `scatter`, the weights of both are `weight_scale` times
    those in the table. `sampled_summary` is set only by Gibbs sampling.
    """

    conjugate: ConjugateFit
    population: Population
    selection_reason: str
    units: Units
    row_indices: Array
    excluded_units: Units
    covariate_names: tuple[str, ...]
    scatter: WithinUnitScatter | None
    weight_scale: float
    sampled_summary: dict[str, float] | None = None
    converged: bool = True

    @property
    def population_mean(self) -> float:
        """The estimate of the population mean, from the draws if the fit was sampled."""
        return self.sampled_summary["mean"] if self.sampled_summary else self.conjugate.mean

    @property
    def threshold(self) -> float:
        """The value that `prob_above` refers to."""
        threshold = self.conjugate.settings.threshold
        return self.population_mean if threshold is None else float(threshold)

    def check_model(self, ids: pl.Series) -> ModelCheck:
        """Test the data against the fitted population; `ids` names the group's units."""
        is_fixed = self.conjugate.hyperprior.is_fully_fixed
        return check_population(self.population, self.units, ids, self.row_indices, is_fixed)

    def generate_bugs_model(self) -> tuple[str, dict[str, Any]]:
        """Return the BUGS text of the model and its data, with the units in table order."""
        return generate_bugs_model(
            self.population, self.conjugate.hyperprior, self.build_model_units(), self.scatter
        )

    def build_model_units(self) -> Units:
        """Return all units in table order, with a missing observation for each redundant one."""
        units = self.get_all_units()
        is_redundant = units.unit_weight > 0
        is_redundant[self.row_indices] = False
        return Units(
            np.where(is_redundant, np.nan, units.observed),
            np.where(is_redundant, self.units.median_weight, units.unit_weight),
            units.covariates,
        )

    def get_all_units(self) -> Units:
        """Return all units of the group, in table order."""
        fitted_units, unit_count = (
            self.units,
            len(self.row_indices) + len(self.excluded_units),
        )
        indices = np.append(self.row_indices, np.setdiff1d(np.arange(unit_count), self.row_indices))
        return fitted_units.concatenate_units(self.excluded_units)[np.argsort(indices)]

    def compute_shrinkage_line(self) -> dict[str, float]:
        """Return the line from raw estimate to posterior mean, if all units have the same one."""
        units, population = self.units, self.population
        has_equal_weights = len(units) and units.unit_weight.min() == units.unit_weight.max()
        if (
            not has_equal_weights
            or population.design.covariate_names
            or population.expected_counts is not None
        ):
            return {}
        mean, _, shrinkage = population.compute_unit_posteriors(
            Units.from_observations(np.zeros(1), units.unit_weight[:1])
        ).compute_moments()
        return {"line_intercept": float(mean[0]), "line_slope": float(1 - shrinkage[0])}

    def compute_unit_summaries(self, units: Units, order: Array) -> dict[str, Array]:
        """Return the result columns (units,) for the `units` and `order` that were fitted."""
        settings = self.conjugate.settings
        return compute_result_columns(
            settings,
            self.population,
            units.scale_weights(self.weight_scale),
            order,
            lambda ordered_units: summarise_units(
                self.population, ordered_units, settings.level, self.threshold, settings.is_bayesian
            ),
            None if len(self.excluded_units) else self.units,
        )


def compute_result_columns(
    settings: ShrinkageSettings,
    population: Population,
    units: Units,
    order: Array,
    summarise: Callable[[Units], dict[str, Array]],
    sorted_units: Units | None = None,
) -> dict[str, Array]:
    """Return the raw estimates, posterior summaries and ranks (units,) in the order of `units`.

    `summarise` is called with the units, which are sorted by `order` if interpolation under
    `population` requires it. `sorted_units` is `units[order]`, if the caller already has it.
    """
    ordered_units = units[order] if sorted_units is None else sorted_units
    inverse_order: Array | slice = slice(None)
    if is_sorting_required(
        ordered_units, not settings.family.is_discrete, population.component_count
    ):
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
    else:
        # Restoring the order of millions of summaries takes longer than computing them.
        ordered_units = units
    columns = summarise(ordered_units)
    columns |= compute_rank_columns(settings.family, columns, settings.level)
    return {
        "raw": settings.family.compute_raw_estimates(units),
        **{name: columns.pop(name)[inverse_order] for name in list(columns)},
    }


def fit_group(
    settings: ShrinkageSettings,
    units: Units,
    covariates: tuple[str, ...],
    order: Array,
    scatter: WithinUnitScatter | None,
) -> GroupFit:
    """Select and fit the population of one group.

    Parameters
    ----------
    settings
        The validated options.
    units
        The group's units, in table order.
    covariates
        The names of the columns of `units.covariates`.
    order
        The indices that sort `units`.
    scatter
        The data that estimate the sampling variance, or None if it is known.
    """
    rows = order if units.unit_weight.all() else order[units.unit_weight[order] > 0]
    informative, is_excluded = units[rows], units.unit_weight == 0
    design = RegressionDesign.from_units(
        informative if len(rows) else units, covariates, "intercept" not in settings.fixed
    )
    hyperprior, weight_scale = build_hyperprior(settings, informative, design), 1.0
    if not settings.family.is_discrete:
        redundant_indices = find_redundant_exact_units(informative, design, hyperprior)
        if len(redundant_indices):
            is_excluded[rows[redundant_indices]] = True
            rows = np.delete(rows, redundant_indices)
            informative = units[rows]
            hyperprior = build_hyperprior(settings, informative, design)
    if scatter is None:
        selection = select_prior(ConjugateFit.from_units(settings, informative, design, hyperprior))
    else:
        variance = ErrorVariancePosterior(informative, design, hyperprior, scatter)
        if settings.method != "eb":
            weight_scale = variance.compute_median_weight_scale()
        informative = informative.scale_weights(weight_scale)
        scatter = scatter.scale_weights(weight_scale)
        initial_fit = ConjugateFit.from_units(settings, informative, design)
        selection, relative_scale = select_prior(initial_fit), weight_scale
        if (fit := selection.conjugate) is not initial_fit:
            design, relative_scale = fit.population.design, 1.0
            variance = ErrorVariancePosterior(fit.units, design, fit.hyperprior, scatter)
        selection = _average_over_variance(selection, informative, variance, relative_scale)
    excluded_units = units[is_excluded].scale_weights(weight_scale)
    return GroupFit(
        *selection, informative, rows, excluded_units, covariates, scatter, weight_scale
    )


def _average_over_variance(
    selection: PriorSelection, units: Units, variance: ErrorVariancePosterior, relative_scale: float
) -> PriorSelection:
    """Refit `selection` at each node of `variance`, and return the average of those fits.

    `relative_scale` is the ratio of the weights of `units` to those that `variance` was given.
    """
    fit, population, _ = selection
    if not fit.hyperprior.is_fully_fixed:
        fit = replace(fit, _posterior=variance.build_hyperparameter_grid())
    scales, probabilities = variance.compute_weight_scale_rule()
    if len(scales) == 1:
        return selection._replace(conjugate=fit)
    members = []
    for scale, probability in zip(scales / relative_scale, probabilities, strict=True):
        member = ConjugateFit.from_units(
            fit.settings, fit.units.scale_weights(scale), population.design.scale_weights(scale)
        ).population
        if population.expected_counts is not None:
            member = fit_mixture_prior(member, units.scale_weights(scale), baseline=member)[0]
        members.append(ScaledPopulation(member, scale, probability))
    return selection._replace(
        conjugate=fit, population=VarianceAveragedPopulation.from_members(population, members)
    )


def sample_group(fit: GroupFit) -> tuple[GroupFit, dict[str, Array]]:
    """Sample the model of `fit`, and return the updated fit and the summaries of its units."""
    settings, population = fit.conjugate.settings, fit.population
    model_units, units = fit.build_model_units(), fit.get_all_units()
    draws = sample_posterior(
        population, fit.conjugate.hyperprior, model_units, fit.scatter, settings.seed
    )
    fit = replace(fit, converged=draws.converged)
    if draws.hyperparameters is not None:
        fit.sampled_summary = summarise_hyperparameter_draws(
            population, draws.hyperparameters, settings.level
        )
    is_redundant = np.isnan(model_units.observed)
    exact_units = replace(units, unit_weight=np.where(is_redundant, np.inf, units.unit_weight))
    columns = summarise_unit_draws(
        settings.family, exact_units, draws, settings.level, fit.threshold
    )
    if is_redundant.any():
        # The sampled model omits these observations, whose standard errors need not be 0.
        summaries = summarise_units(
            population, units[is_redundant], settings.level, fit.threshold, leave_one_out=False
        )
        for name, values in summaries.items():
            columns[name][is_redundant] = values
    return fit, columns
