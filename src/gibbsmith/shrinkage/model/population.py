"""A fitted population: weighted conjugate priors that determine each unit's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gibbsmith.shrinkage.model.family import ConjugateFamily
from gibbsmith.shrinkage.model.units import RegressionDesign, Units
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights

# Damped fixed-point iterations for leave-one-out responsibilities (empirical).
_LEAVE_ONE_OUT_ITERATIONS = 6
# Total concentration of the Dirichlet prior on mixture weights, as a number of units (empirical).
DIRICHLET_CONCENTRATION = 3.0


class PriorNodes(NamedTuple):
    """P weighted conjugate priors.

    `log_concentration` and `weight` have shape (P,), and `coefficients` has shape (P, p).
    """

    log_concentration: Array
    coefficients: Array
    weight: Array

    @classmethod
    def from_log_concentration(
        cls, log_concentration: float, coefficients: Array, weight: Array
    ) -> PriorNodes:
        """Return nodes with `coefficients` (P, p), `weight` (P,) and one `log_concentration`."""
        return cls(np.full(len(weight), log_concentration), coefficients, weight)

    @classmethod
    def from_parts(cls, parts: Sequence[PriorNodes]) -> PriorNodes:
        """Concatenate the nodes of `parts`."""
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def compute_centroid(self) -> PriorNodes:
        """Return one node at the weighted mean of these nodes, with their total weight."""
        total = self.weight.sum(keepdims=True)
        normalised_weights = self.weight[None] / total
        return PriorNodes(
            normalised_weights @ self.log_concentration,
            normalised_weights @ self.coefficients,
            total,
        )


class UnitPosteriors(NamedTuple):
    """Each unit's posterior as a mixture of J conjugate distributions; arrays are (J, units)."""

    weight: Array
    mean: Array
    variance: Array
    shrinkage: Array

    def compute_moments(self) -> tuple[Array, Array, Array]:
        """Return each unit's posterior mean, variance and shrinkage, each of shape (units,)."""
        if len(self.mean) == 1:
            return self.mean[0], self.variance[0], self.shrinkage[0]
        # Centre on the first component, so that an exact unit has a variance of exactly 0.
        mean = self.mean[0] + (self.weight * (self.mean - self.mean[0])).sum(axis=0)
        variance = (self.weight * (self.variance + (self.mean - mean) ** 2)).sum(axis=0)
        return mean, variance, (self.weight * self.shrinkage).sum(axis=0)


@dataclass(frozen=True)
class Population:
    """Quadrature nodes over the hyperparameters, or the components of a mixture prior.

    Each node in `separate_node_sets` gives a unit one conjugate posterior. The posteriors under
    each set in `merged_node_sets` are similar, and are replaced by one conjugate distribution with
    the same moments. `representative_nodes` is the prior that the model check tests. A mixture
    prior also has `expected_counts`, the number of units in each component, and its component
    weights depend on each unit's data. If `is_predictive`, the units are new, so each one also
    updates the hyperparameters.
    """

    family: ConjugateFamily
    design: RegressionDesign
    representative_nodes: PriorNodes
    merged_node_sets: Sequence[PriorNodes]
    separate_node_sets: Sequence[PriorNodes] = ()
    expected_counts: Array | None = None
    is_predictive: bool = False

    @cached_property
    def nodes(self) -> PriorNodes:
        return PriorNodes.from_parts([*self.separate_node_sets, *self.merged_node_sets])

    @cached_property
    def _merge_plan(self) -> tuple[int, Array, csr_array, Array]:
        """The arrays that merge node sets into components.

        These are the index of the first merged node, each merged node's set index, the matrix that
        averages within sets, and the normalised component weights.
        """
        set_indices = np.repeat(
            np.arange(len(self.merged_node_sets)),
            [len(node_set.weight) for node_set in self.merged_node_sets] or 0,
        )
        first_merged = len(self.nodes.weight) - len(set_indices)
        is_member = set_indices == np.arange(len(self.merged_node_sets))[:, None]
        set_weights = is_member * self.nodes.weight[first_merged:]
        set_totals = set_weights.sum(axis=1)
        weights = np.append(self.nodes.weight[:first_merged], set_totals)
        # A dense product would start BLAS threads, which costs more than the summation.
        return (
            first_merged,
            set_indices,
            csr_array(set_weights / set_totals[:, None]),
            weights[:, None] / weights.sum(),
        )

    @property
    def component_count(self) -> int:
        return len(self._merge_plan[3])

    @property
    def node_count(self) -> int:
        return len(self.nodes.weight)

    def to_predictive(self) -> Population:
        """Return the population for units that were not in the fitted data."""
        return replace(self, is_predictive=self.expected_counts is None and self.node_count > 1)

    def compute_typical_values(self, units: Units) -> Array:
        """Return the prior mean (units,) of `units`, or for a mixture that of its median component.

        A single outlier can determine the mean of a mixture.
        """
        nodes = self.representative_nodes
        order = np.argsort(nodes.coefficients[:, 0])
        median_index = order[np.searchsorted(nodes.weight[order].cumsum(), [0.5])]
        median_node = PriorNodes(*(field[median_index] for field in nodes))
        return np.broadcast_to(self.compute_unit_priors(units, median_node)[0][0], len(units))

    def compute_unit_priors(self, units: Units, nodes: PriorNodes) -> tuple[Array, Array]:
        """Return the prior mean and prior sample size of `units` under each of `nodes`.

        Both arrays broadcast to (nodes, units).
        """
        mean = self.family.inverse_link(nodes.coefficients @ self.design.build_matrix(units).T)
        prior_sample_size = self.family.compute_prior_sample_size(
            nodes.log_concentration[:, None], mean
        )
        if self.design.weight_range and not units.unit_weight.all():
            # The weight of a unit without data is unknown, so the trend adds to its prior variance.
            marginal_sample_size = 1 / (
                1 / prior_sample_size
                + nodes.coefficients[:, -1:] ** 2 * self.family.variance_function(mean)
            )
            prior_sample_size = np.where(
                units.unit_weight > 0, prior_sample_size, marginal_sample_size
            )
        return mean, prior_sample_size

    def compute_unit_posteriors(self, units: Units, leave_one_out: bool = False) -> UnitPosteriors:
        """Return the posteriors of `units`.

        With `leave_one_out`, each unit is excluded from the counts that set its mixture weights.
        """
        priors = self.compute_unit_priors(units, self.nodes)
        moments = self.family.compute_posterior_moments(units, *priors)
        if self.is_predictive:
            return self._update_predictive_priors(units, *priors, moments[2])
        posteriors = self._merge_nodes(*moments)
        if self.expected_counts is None:
            return posteriors
        log_likelihoods = self.family.log_marginal_density(
            units, *self.compute_unit_priors(units, self.representative_nodes)
        )
        weight = compute_responsibilities(
            normalise_log_weights(log_likelihoods, axis=0), self.expected_counts, leave_one_out
        )
        return posteriors._replace(weight=weight)

    def _update_predictive_priors(
        self, units: Units, mean: Array, prior_sample_size: Array, shrinkage: Array
    ) -> UnitPosteriors:
        """Merge the nodes into priors for new `units`, and apply Bayes' rule to that mixture."""
        family = self.family
        priors = self._merge_nodes(
            mean, family.compute_conjugate_variance(mean, 1 / prior_sample_size), shrinkage
        )
        parameters = priors.mean, family.match_prior_sample_size(priors.mean, priors.variance)
        mean, variance, _ = family.compute_posterior_moments(units, *parameters)
        weight = priors.weight
        if len(weight) > 1:
            log_weight = np.log(weight) + family.log_marginal_density(units, *parameters)
            weight = normalise_log_weights(log_weight, axis=0)
        return UnitPosteriors(weight, mean, variance, priors.shrinkage)

    def _merge_nodes(self, mean: Array, variance: Array, shrinkage: Array) -> UnitPosteriors:
        """Return the components for per-node moments that broadcast to (nodes, units)."""
        mean, variance, shrinkage = np.broadcast_arrays(mean, variance, shrinkage)
        first_merged, set_indices, averaging_matrix, weight = self._merge_plan
        if len(weight) < len(mean):
            offset = mean[first_merged:] - mean[first_merged]
            centre = averaging_matrix @ offset
            merged_variance = averaging_matrix @ (
                variance[first_merged:] + (offset - centre[set_indices]) ** 2
            )
            mean = np.concatenate([mean[:first_merged], mean[first_merged] + centre])
            variance = np.concatenate([variance[:first_merged], merged_variance])
            shrinkage = np.concatenate(
                [shrinkage[:first_merged], averaging_matrix @ shrinkage[first_merged:]]
            )
        return UnitPosteriors(weight, mean, variance, shrinkage)


class ScaledPopulation(NamedTuple):
    """The `population` for unit weights multiplied by `weight_scale`, and its probability."""

    population: Population
    weight_scale: float
    probability: float


@dataclass(frozen=True)
class VarianceAveragedPopulation(Population):
    """An average of `members` over the posterior of an estimated sampling variance.

    The inherited fields describe the population at the point estimate of that variance.
    """

    members: Sequence[ScaledPopulation] = ()

    @classmethod
    def from_members(
        cls, central: Population, members: Sequence[ScaledPopulation]
    ) -> VarianceAveragedPopulation:
        """Return the average of `members`, represented by the population `central`."""
        values = {field.name: getattr(central, field.name) for field in fields(central)}
        return cls(**values, members=members)

    @property
    def component_count(self) -> int:
        return sum(member.population.component_count for member in self.members)

    @property
    def node_count(self) -> int:
        return sum(member.population.node_count for member in self.members)

    def to_predictive(self) -> Population:
        members = [
            member._replace(population=member.population.to_predictive()) for member in self.members
        ]
        return replace(self, members=members)

    def compute_unit_posteriors(self, units: Units, leave_one_out: bool = False) -> UnitPosteriors:
        parts = []
        for population, weight_scale, probability in self.members:
            part = population.compute_unit_posteriors(
                units.scale_weights(weight_scale), leave_one_out
            )
            parts.append(part._replace(weight=part.weight * probability))
        return UnitPosteriors(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def compute_leave_one_out_counts(expected_counts: Array, responsibilities: Array | float) -> Array:
    """Return the posterior Dirichlet parameters (J, units), excluding each unit in turn.

    `expected_counts` has shape (J,). `responsibilities` (J, units) are subtracted from them; pass 0
    to exclude no unit.
    """
    other_counts: Array = np.maximum(expected_counts[:, None] - responsibilities, 0)
    return other_counts + DIRICHLET_CONCENTRATION / len(expected_counts)


def compute_responsibilities(
    likelihoods: Array, expected_counts: Array, leave_one_out: bool
) -> Array:
    """Return component membership probabilities (J, units) from `likelihoods` (J, units)."""
    excluded: Array = np.zeros(1)
    for _ in range(_LEAVE_ONE_OUT_ITERATIONS if leave_one_out else 1):
        responsibilities = likelihoods * compute_leave_one_out_counts(expected_counts, excluded)
        responsibilities /= responsibilities.sum(axis=0)
        excluded = responsibilities if excluded.ndim == 1 else (excluded + responsibilities) / 2
    return responsibilities
