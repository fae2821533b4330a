"""Generation of the BUGS text and data of a fitted shrinkage model.

All families use the same names: `theta` for the true values, `m` for the population mean, `k` for
the prior sample size, and `slope` for the coefficients of the centred covariates `x`.
"""

from typing import Any

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.files.escaping import to_printable
from gibbsmith.shrinkage.model.family import FLAT_PRIOR_BOUND_FACTOR, ConjugateFamily
from gibbsmith.shrinkage.model.hyperprior import Hyperprior, parse_gamma_hyperprior
from gibbsmith.shrinkage.model.population import DIRICHLET_CONCENTRATION, Population
from gibbsmith.shrinkage.model.units import RegressionDesign, Units, WithinUnitScatter

# Precision given to an exact unit, as a multiple of the largest finite precision (empirical).
_MAX_PRECISION_RATIO = 1e12


def generate_bugs_model(
    population: Population, hyperprior: Hyperprior, units: Units, scatter: WithinUnitScatter | None
) -> tuple[str, dict[str, Any]]:
    """Return the BUGS text of the model and its data.

    Parameters
    ----------
    population
        The fitted population. The components of a mixture are written as data.
    hyperprior
        The fixed hyperparameters and the prior on the others.
    units
        The units, in the order in which `theta` indexes them.
    scatter
        The data that estimate the sampling variance, or None if it is known.
    """
    family, design = population.family, population.design
    if hyperprior.prior_sample_size == np.inf:
        raise GibbsmithError("tau2 is fixed at 0, and BUGS cannot express a variance of 0")
    max_weight = np.max(
        units.unit_weight, where=np.isfinite(units.unit_weight), initial=hyperprior.median_weight
    )
    data: dict[str, Any] = {
        "N": len(units),
        "y": units.observed,
        "size": np.minimum(units.unit_weight, _MAX_PRECISION_RATIO * max_weight),
    }
    weight_scale = "" if scatter is None else " * ratio"
    if population.expected_counts is None:
        mean, sample_size, unit_statements = "m", "k", []
        prior_statements = [
            *_generate_mean_prior(family, hyperprior, units),
            *_generate_sample_size_prior(family, hyperprior, units, weight_scale),
            *_generate_slope_priors(design, hyperprior),
        ]
    else:
        mean, sample_size = "m[z[i]]", "k[z[i]]"
        unit_statements, prior_statements = (
            ["z[i] ~ dcat(share[])"],
            ["share[1:J] ~ ddirch(members[])"],
        )
        nodes = population.representative_nodes
        component_count, means = len(nodes.weight), family.inverse_link(nodes.coefficients[:, 0])
        data |= {
            "J": component_count,
            "m": means,
            "k": family.compute_prior_sample_size(nodes.log_concentration, means),
        }
        data["members"] = np.full(component_count, DIRICHLET_CONCENTRATION / component_count)
        if design.covariate_names:
            data["slope"] = nodes.coefficients[0, 1:] / design.scale
    if design.covariate_names:
        data["x"] = design.get_covariates(units) - design.centre
        link = family.bugs_link_template.format
        unit_statements.append(f"{link('mu[i]')} <- {link(mean)} + inprod(x[i, ], slope[])")
    unit_mean = "mu[i]" if design.covariate_names else mean
    theta_statements, sample_size = family.generate_bugs_unit_prior(mean, unit_mean, sample_size)
    unit_statements += [*theta_statements, family.bugs_likelihood]
    unit_statements.append(f"shrinkage[i] <- {sample_size} / ({sample_size} + size[i])")
    if scatter is not None:
        unit_statements = [line.replace("size[i]", "size[i] * ratio") for line in unit_statements]
        prior_statements += [
            "# The true precision over the estimated one, given the repeated measurements:",
            f"ratio ~ dgamma({scatter.degrees_of_freedom / 2!r}, {scatter.sum_of_squares / 2!r})",
        ]
    lines = [
        f"# y is each unit's observation and size is {family.unit_weight_description}.",
        "# The population has mean m and prior sample size k.",
        *["# y is missing where it repeats an exact estimate."]
        * int(np.isnan(units.observed).any()),
        *(
            f"# x[, {j}] is {to_printable(name)}, minus {centre:.6g}."
            for j, (name, centre) in enumerate(
                zip(design.covariate_names, design.centre, strict=True), 1
            )
        ),
        "model {",
        "  for (i in 1:N) {",
        *(f"    {line}" for line in unit_statements),
        "  }",
        *(f"  {line}" for line in prior_statements),
        "}",
    ]
    return "\n".join(lines) + "\n", data


def _generate_mean_prior(
    family: ConjugateFamily, hyperprior: Hyperprior, units: Units
) -> list[str]:
    fixed_values = hyperprior.fixed_values
    if hyperprior.mean is not None:
        return [f"m <- {hyperprior.mean!r}"]
    if "beta" in fixed_values:
        return [f"m <- 1 - {fixed_values['beta']!r} / k"]
    if first_shape := fixed_values.get("alpha", fixed_values.get("shape")):
        return [f"m <- {first_shape!r} / k"]
    return family.generate_bugs_mean_prior(units)


def _generate_sample_size_prior(
    family: ConjugateFamily, hyperprior: Hyperprior, units: Units, weight_scale: str
) -> list[str]:
    if hyperprior.prior_sample_size is not None:
        return [f"k <- {hyperprior.prior_sample_size!r}"]
    # The concentration alpha + beta must exceed a fixed alpha or beta.
    constraint = hyperprior.intercept_constraint
    lower_bound = hyperprior.fixed_values[constraint] if constraint else 0
    median_weight = hyperprior.median_weight
    if gamma := parse_gamma_hyperprior(hyperprior.kind, family):
        return [
            f"k ~ dgamma({gamma[0]!r}, {gamma[1]!r})" + f" T({lower_bound!r}, )" * bool(lower_bound)
        ]
    if hyperprior.kind == "flat":
        upper_bound = FLAT_PRIOR_BOUND_FACTOR**2 * (np.nanvar(units.observed) + 1 / median_weight)
        return [
            f"tau2 ~ dunif(0, {upper_bound:.3g})  # flat prior with a distant bound",
            "k <- 1 / tau2",
        ]
    min_shrinkage = lower_bound / (lower_bound + median_weight)
    return [
        f"typical ~ dunif({min_shrinkage:.10g}, 1)  # the shrinkage at the median size",
        f"k <- {median_weight:.10g}{weight_scale} * typical / (1 - typical)",
    ]


def _generate_slope_priors(design: RegressionDesign, hyperprior: Hyperprior) -> list[str]:
    fixed_values = hyperprior.fixed_values
    lines = []
    for index, (name, scale) in enumerate(
        zip(design.covariate_names, design.scale, strict=True), 1
    ):
        if name in fixed_values:
            lines.append(f"slope[{index}] <- {fixed_values[name]!r}")
        else:
            lines.append(f"slope[{index}] ~ {hyperprior.family.generate_bugs_slope_prior(scale)}")
    return lines
