"""Gibbs sampling of a shrinkage model with the BUGS engine."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gibbsmith.errors import LimitError
from gibbsmith.shrinkage.model.bugs import generate_bugs_model
from gibbsmith.shrinkage.model.hyperprior import Hyperprior
from gibbsmith.shrinkage.model.population import Population, PriorNodes
from gibbsmith.shrinkage.model.units import Units, WithinUnitScatter
from gibbsmith.shrinkage.numerics import Array

if TYPE_CHECKING:
    from gibbsmith.model import Model

# Limit on the number of units, all of whose draws are kept in memory.
MAX_SAMPLED_UNITS = 10_000
# Effective sample size at which the Monte Carlo error of a mean is 0.022 posterior sd.
_TARGET_ESS = 2000


class GibbsDraws(NamedTuple):
    """Posterior draws, with the chains concatenated.

    `true_values` and `shrinkage` have shape (draws, units). `hyperparameters` has one node per
    draw, or is None if the prior is a mixture or is fully fixed.
    """

    true_values: Array
    shrinkage: Array
    hyperparameters: PriorNodes | None
    converged: bool


def build_model(text: str, data: dict[str, Any]) -> Model:
    """Return the model for the BUGS `text` and its `data`, importing the engine on demand."""
    from gibbsmith.model import Model

    return Model.from_bugs(text, data=data)


def sample_posterior(
    population: Population,
    hyperprior: Hyperprior,
    units: Units,
    scatter: WithinUnitScatter | None,
    seed: int | None,
) -> GibbsDraws:
    """Sample the model that quadrature has fitted.

    Parameters
    ----------
    population
        The fitted population, which supplies the design and any mixture components.
    hyperprior
        The fixed hyperparameters and the prior on the others.
    units
        All units of the group, in table order.
    scatter
        The data that estimate the sampling variance, or None if it is known.
    seed
        The seed of the sampler.
    """
    if len(units) > MAX_SAMPLED_UNITS:
        raise LimitError(
            f"the method gibbs takes at most {MAX_SAMPLED_UNITS:,} units, not {len(units):,}",
            hint="The default method fits the same model without sampling.",
        )
    family, design = population.family, population.design
    samples_hyperparameters = population.expected_counts is None and not hyperprior.is_fully_fixed
    monitor = ["theta", "shrinkage"]
    if samples_hyperparameters:
        monitor += ["m", "k", "slope"] if design.covariate_names else ["m", "k"]
    fit = build_model(*generate_bugs_model(population, hyperprior, units, scatter)).sample(
        seed=seed, monitor=monitor, target_ess=_TARGET_ESS, progress=False
    )

    def get_draws(name: str) -> Array:
        values = np.asarray(fit[name])
        return values.reshape(values.shape[0] * values.shape[1], -1)

    nodes = None
    if samples_hyperparameters:
        mean, prior_sample_size = get_draws("m")[:, 0], get_draws("k")[:, 0]
        slopes: Array = np.empty((len(mean), 0))
        if design.covariate_names:
            slopes = get_draws("slope") * design.scale
        log_concentration = np.log(prior_sample_size / family.compute_prior_sample_size(0.0, mean))
        coefficients = np.column_stack([family.link(mean), slopes])
        nodes = PriorNodes(log_concentration, coefficients, np.ones(len(mean)))
    return GibbsDraws(get_draws("theta"), get_draws("shrinkage"), nodes, bool(fit.converged))
