"""Selection of the prior: one conjugate population, a weight trend, or a mixture."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.shrinkage.checks.residuals import QuantileResiduals, compute_residuals
from gibbsmith.shrinkage.fitting.conjugate import ConjugateFit
from gibbsmith.shrinkage.formatting import format_p_value
from gibbsmith.shrinkage.inference.anomalies import find_outliers
from gibbsmith.shrinkage.inference.mixture import fit_mixture_prior
from gibbsmith.shrinkage.model.population import Population
from gibbsmith.shrinkage.model.units import WEIGHT_TREND_NAME
from gibbsmith.shrinkage.numerics import TINY
from gibbsmith.thresholds import (
    MIN_MIXTURE_EVIDENCE,
    MIN_UNITS_FOR_PRIOR_SELECTION,
    SHAPE_SIGNIFICANCE_LEVEL,
    TREND_SIGNIFICANCE_LEVEL,
)

# Fraction of tied exact estimates above which a mixture would collapse onto them (empirical).
_MAX_TIED_FRACTION = 0.05
# Count units above which a trend is retested under a mixture only to confirm it (empirical).
_MAX_RETESTED_UNITS = 2000


class PriorSelection(NamedTuple):
    """The selected `population`, its `conjugate` approximation and a sentence that explains it."""

    conjugate: ConjugateFit
    population: Population
    reason: str


class _ShapeSelection(NamedTuple):
    """The population selected under one design, and the p-values of its shape and trend tests."""

    conjugate: ConjugateFit
    population: Population
    shape_p_value: float
    trend_p_value: float


def select_prior(fit: ConjugateFit) -> PriorSelection:
    """Extend `fit` by a weight trend or a mixture if the residual tests clearly require them."""
    settings, units, design = fit.settings, fit.units, fit.population.design
    title = f"one {settings.family.population_name} population"
    if settings.prior == "conjugate" or settings.is_conjugate_implied:
        return PriorSelection(fit, fit.population, f"The prior is {title}, as asked.")
    min_unit_count = MIN_UNITS_FOR_PRIOR_SELECTION + len(design.covariate_names)
    if settings.prior == "auto" and len(units) < min_unit_count:
        reason = f"The prior is {title}, because so few units cannot show another shape."
        return PriorSelection(fit, fit.population, reason)
    exact_values = units.observed[np.isinf(units.unit_weight)]
    tie_count = len(exact_values) - len(np.unique(exact_values))
    if settings.prior == "auto" and tie_count > _MAX_TIED_FRACTION * len(units):
        reason = f"The prior is {title}, because tied exact estimates invalidate the shape tests."
        return PriorSelection(fit, fit.population, reason)
    selection, reasons, trend = _select_shape(fit), [], ""
    p_value = selection.trend_p_value
    if p_value < TREND_SIGNIFICANCE_LEVEL and len(units) >= MIN_UNITS_FOR_PRIOR_SELECTION:
        selection = _select_shape(
            ConjugateFit.from_units(settings, units, design.add_weight_trend(units))
        )
        is_increasing = selection.population.representative_nodes.coefficients[0, -1] > 0
        trend = f" whose mean follows the {settings.family.unit_weight_name} ({WEIGHT_TREND_NAME})"
        reasons.append(
            f"larger units are {'higher' if is_increasing else 'lower'} ({format_p_value(p_value)})"
        )
    if selection.population.expected_counts is not None:
        reasons.append(
            "it was asked for"
            if settings.prior == "flexible"
            else f"{title} does not fit ({format_p_value(selection.shape_p_value)})"
        )
        title = "a flexible mixture"
    explanation = " and ".join(reasons) or "the data do not clearly reject it"
    reason = f"The prior is {title}{trend}, because {explanation}."
    return PriorSelection(selection.conjugate, selection.population, reason)


def _select_shape(fit: ConjugateFit) -> _ShapeSelection:
    """Choose between `fit` and a mixture, and test the chosen population for a weight trend."""
    residuals = compute_residuals(fit.population, fit.units)
    p_value, population = _compute_shape_p_value(residuals), fit.population
    is_forced = fit.settings.prior == "flexible"
    if is_forced or p_value < SHAPE_SIGNIFICANCE_LEVEL:
        if not np.isfinite(population.representative_nodes.coefficients).all():
            raise DataError("every unit has the same extreme value, so there is no shape to fit")
        robust_fit = _refit_without_outliers(fit)
        mixture, gain = fit_mixture_prior(robust_fit.population, fit.units, baseline=population)
        if is_forced or gain - math.log(max(p_value, TINY)) > MIN_MIXTURE_EVIDENCE:
            # Scores under a population of the wrong shape depend on the weight even without a
            # trend, so the trend test is valid only under the mixture.
            trend_p_value = residuals.p_values_by_test.get("size")
            is_cheap = not population.family.is_discrete or len(fit.units) <= _MAX_RETESTED_UNITS
            if trend_p_value is not None and (is_cheap or trend_p_value < TREND_SIGNIFICANCE_LEVEL):
                residuals = compute_residuals(mixture, fit.units)
            fit, population = robust_fit, mixture
    return _ShapeSelection(fit, population, p_value, residuals.p_values_by_test.get("size", 1.0))


def _refit_without_outliers(fit: ConjugateFit) -> ConjugateFit:
    """Return a fit whose slopes no outlier determines, since a mixture inherits them."""
    design = fit.population.design
    if design.covariate_names:
        is_outlier = find_outliers(fit.settings.family, fit.units, design)
        if is_outlier.any():
            # The remaining units may not identify every slope.
            with suppress(DataError):
                return ConjugateFit.from_units(fit.settings, fit.units[~is_outlier], design)
    return fit


def _compute_shape_p_value(residuals: QuantileResiduals) -> float:
    """Return the Bonferroni-adjusted p-value of the skewness, kurtosis and outlier tests."""
    shape_p_values = [
        residuals.p_values_by_test[name]
        for name in ("skew", "tails", "outlier")
        if name in residuals.p_values_by_test
    ]
    return min(len(shape_p_values) * min(shape_p_values), 1.0) if shape_p_values else 1.0
