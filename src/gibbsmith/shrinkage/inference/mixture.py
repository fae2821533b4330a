"""The flexible prior: a mixture of conjugate priors with many locations and scales.

The components are fixed in advance, around the conjugate fit, and their weights have a Dirichlet
prior with parameter a. The responsibility of component j for unit i is the fixed point of

    r_ij ∝ p(y_i | j) (a + Σ_{l ≠ i} r_lj),

which excludes unit i, so that a component that fits only one unit gains no support from it. This is
zero-order collapsed variational Bayes; see Asuncion, Welling, Smyth and Teh (2009), "On smoothing
and inference for topic models".
"""

from dataclasses import replace

import numpy as np

from gibbsmith.shrinkage.inference.quadrature import compute_sigma_points
from gibbsmith.shrinkage.inference.subsample import draw_subsample
from gibbsmith.shrinkage.model.marginal import log_marginal_density
from gibbsmith.shrinkage.model.population import (
    Population,
    PriorNodes,
    compute_leave_one_out_counts,
)
from gibbsmith.shrinkage.model.units import Units
from gibbsmith.shrinkage.numerics import Array, normalise_log_weights

# Largest number of component scales (empirical).
_MAX_SCALE_COUNT = 8
# Most populated locations kept at each scale (empirical).
_LOCATIONS_PER_SCALE = 11
# Distance between adjacent components of one scale, in their sds (empirical).
_LOCATION_SPACING = 1.5
# Smallest sd of a component near only one unit, in that unit's sampling sds (empirical).
_MIN_SINGLE_UNIT_SD_RATIO = 3.0
# Largest component sd of a count family, on the link scale (empirical).
_MAX_LINK_SD = 3.0
# Largest sampling sd of an informative unit, relative to the sd of the population or of the most
# precise units (empirical).
_MAX_INFORMATIVE_SD_RATIO = 3.0
# Limit on fixed-point iterations (empirical).
_MAX_ITERATIONS = 400
# With more units, a unit's contribution to the weights is removed only at the end (empirical).
_MAX_LEAVE_ONE_OUT_UNITS = 2000
# Added to normalised likelihoods to keep them positive.
_MIN_LIKELIHOOD = 1e-200
# Quantile of the sampling variance that defines the most precise units (empirical).
_PRECISE_UNIT_QUANTILE = 0.1
# Lower bound that keeps the largest component sd positive.
_MIN_SCALE = 1e-100
# The smallest component sd is at least the lower quartile of sampling sds over this (empirical).
_SAMPLING_SD_DIVISOR = 4
# It is also at least the interquartile range of the estimates over this (empirical).
_IQR_DIVISOR = 40
# The divisor of the interquartile range for a small table (empirical).
_SMALL_TABLE_IQR_DIVISOR = 10
# Distance of a boundary component beyond the boundary units, on the link scale (empirical).
_BOUNDARY_OFFSET = 3
# Change in expected counts, per unit, at which the iteration has converged (empirical).
_COUNT_TOLERANCE = 1e-5
# Number of units below which a table is small (empirical).
_SMALL_TABLE_UNITS = 100
# Ratio of the largest to the smallest component sd if the latter would be 0 (empirical).
_FALLBACK_SCALE_RATIO = 100
# Largest shift of a count's linear predictor by a sigma point of the slopes (empirical).
_MAX_SIGMA_POINT_SHIFT = 1.5
# Budget of slope nodes times units otherwise (empirical).
_MAX_SLOPE_NODE_UNITS = 100_000
# Damping of the fixed-point iteration (empirical).
_PREVIOUS_WEIGHT, _UPDATE_WEIGHT = 0.2, 0.8


def fit_mixture_prior(
    conjugate: Population, units: Units, baseline: Population
) -> tuple[Population, float]:
    """Fit a mixture prior to the sorted `units`, around the fitted population `conjugate`.

    Returns
    -------
    population
        The mixture.
    gain
        Its gain over the conjugate `baseline` in total leave-one-out log score.
    """
    sample = draw_subsample(conjugate, units)
    sampled_units = units[sample.row_indices]
    is_informative = _select_informative_units(conjugate, sampled_units, sample.abs_z_score)
    candidates = _build_candidate_components(
        conjugate, sampled_units[is_informative], sample.weight[is_informative]
    )
    log_likelihoods = log_marginal_density(
        replace(conjugate, representative_nodes=candidates), sampled_units
    )
    likelihoods = normalise_log_weights(log_likelihoods, axis=0) + _MIN_LIKELIHOOD
    expected_counts, responsibilities = _estimate_expected_counts(likelihoods, sample.weight)

    other_counts = compute_leave_one_out_counts(expected_counts, responsibilities)
    log_scores = np.log(
        (likelihoods * other_counts).sum(axis=0) / other_counts.sum(axis=0)
    ) + np.logaddexp.reduce(log_likelihoods)
    gain = sample.weight @ (log_scores - log_marginal_density(baseline, sampled_units)[0])
    # Akaike's correction for the parameters of the conjugate fit.
    gain = gain / sample.weight.mean() + conjugate.design.coefficient_count + 1

    components = candidates._replace(
        weight=compute_leave_one_out_counts(expected_counts, 0.0)[:, 0]
    )
    components = components._replace(weight=components.weight / components.weight.sum())
    shifts, shift_weights = _compute_slope_shifts(conjugate, units)
    merged = [
        PriorNodes.from_log_concentration(
            log_concentration, coefficients + shifts, weight * shift_weights
        )
        for log_concentration, coefficients, weight in zip(*components, strict=True)
    ]
    return Population(
        conjugate.family, conjugate.design, components, merged, (), expected_counts
    ), float(gain)


def _select_informative_units(conjugate: Population, units: Units, abs_z_score: Array) -> Array:
    """Return a mask that excludes imprecise units, unless noise cannot explain their values."""
    family = conjugate.family
    mean, prior_sample_size = conjugate.compute_unit_priors(units, conjugate.representative_nodes)
    prior_variance = np.broadcast_to(
        family.compute_conjugate_variance(mean, 1 / prior_sample_size), (1, len(units))
    )[0]
    sampling_variance = np.broadcast_to(
        family.variance_function(mean) / units.unit_weight, (1, len(units))
    )[0]
    precise_variance = float(np.quantile(sampling_variance, _PRECISE_UNIT_QUANTILE))
    reference_variance: Array = np.maximum(prior_variance, precise_variance)
    is_precise = sampling_variance <= _MAX_INFORMATIVE_SD_RATIO**2 * reference_variance
    return np.asarray(is_precise | (abs_z_score > np.sqrt(2 * np.log(len(units))) + 1))


def _build_candidate_components(conjugate: Population, units: Units, weight: Array) -> PriorNodes:
    """Return components near `units`, with sds from the data range to below the sampling sd."""
    family, centre = conjugate.family, conjugate.representative_nodes
    smoothed = family.compute_smoothed_estimates(units)
    offsets = (
        family.link(smoothed) - (centre.coefficients @ conjugate.design.build_matrix(units).T)[0]
    )
    sampling_sd = 1 / np.sqrt(units.unit_weight * family.variance_function(smoothed))
    lower, median, upper = np.quantile(offsets, [0.25, 0.5, 0.75])
    max_scale = max(np.abs(offsets - median).max() / 2, np.median(sampling_sd), _MIN_SCALE)
    if family.is_discrete:
        max_scale = min(max_scale, _MAX_LINK_SD)
    min_scale = (
        max(np.quantile(sampling_sd, 0.25) / _SAMPLING_SD_DIVISOR, (upper - lower) / _IQR_DIVISOR)
        or max_scale / _FALLBACK_SCALE_RATIO
    )
    # A small table cannot resolve fine structure.
    if len(units) < _SMALL_TABLE_UNITS:
        min_scale = max(min_scale, (upper - lower) / _SMALL_TABLE_IQR_DIVISOR)
    scale_count = int(np.clip(np.log2(max_scale / min_scale) + 1.5, 2, _MAX_SCALE_COUNT))

    shifts: list[float] = []
    scales: list[float] = []
    for scale in np.geomspace(max_scale, min(min_scale, max_scale / 2), scale_count):
        locations, location_indices = np.unique(
            np.rint((offsets - median) / (_LOCATION_SPACING * scale)), return_inverse=True
        )
        unit_counts = np.bincount(location_indices, weight)
        # A narrow component centred on a single unit would use that unit's data twice, and make its
        # posterior narrower than its likelihood.
        is_wide = scale >= np.minimum(_MIN_SINGLE_UNIT_SD_RATIO * sampling_sd, max_scale)
        is_supported = (unit_counts > 1) | (np.bincount(location_indices, is_wide) > 0)
        order = np.argsort(-unit_counts, kind="stable")
        most_populated = locations[order[is_supported[order]][:_LOCATIONS_PER_SCALE]]
        shifts += list(median + _LOCATION_SPACING * scale * np.union1d(most_populated, [-1, 0, 1]))
        scales += [scale] * (len(shifts) - len(scales))
    # A count on the boundary gives only a one-sided bound, so add a component well beyond.
    for boundary, direction in zip(family.support, (-1, 1), strict=True):
        if (is_on_boundary := family.compute_raw_estimates(units) == boundary).any():
            shifts.append(
                direction * (np.max(direction * offsets[is_on_boundary]) + _BOUNDARY_OFFSET)
            )
            scales.append(1.0)
    coefficients = np.repeat(centre.coefficients, len(shifts), axis=0)
    coefficients[:, 0] += shifts
    log_concentration = family.compute_log_concentration(
        np.array(scales), family.inverse_link(coefficients[:, 0])
    )
    # The conjugate fit is also a candidate.
    conjugate_log_concentration = np.minimum(centre.log_concentration, log_concentration.max())
    return PriorNodes(
        np.append(log_concentration, conjugate_log_concentration),
        np.vstack([coefficients, centre.coefficients]),
        np.ones(len(shifts) + 1),
    )


def _estimate_expected_counts(likelihoods: Array, weight: Array) -> tuple[Array, Array]:
    """Return the expected counts (J,) and the responsibilities (J, units)."""
    responsibilities = likelihoods / likelihoods.sum(axis=0)
    expected_counts = responsibilities @ weight
    if len(weight) <= _MAX_LEAVE_ONE_OUT_UNITS:
        for _ in range(_MAX_ITERATIONS):
            unnormalised = likelihoods * compute_leave_one_out_counts(
                expected_counts, responsibilities
            )
            responsibilities = (
                _PREVIOUS_WEIGHT * responsibilities
                + _UPDATE_WEIGHT * unnormalised / unnormalised.sum(axis=0)
            )
            expected_counts, previous_counts = responsibilities @ weight, expected_counts
            if np.abs(expected_counts - previous_counts).max() < _COUNT_TOLERANCE * len(weight):
                break
        return expected_counts, responsibilities
    for _ in range(_MAX_ITERATIONS):
        dirichlet_counts = compute_leave_one_out_counts(expected_counts, 0.0)[:, 0]
        expected_counts = dirichlet_counts * (
            likelihoods @ (weight / (dirichlet_counts @ likelihoods))
        )
    unnormalised = likelihoods * compute_leave_one_out_counts(expected_counts, 0.0)
    return expected_counts, unnormalised / unnormalised.sum(axis=0)


def _compute_slope_shifts(conjugate: Population, units: Units) -> tuple[Array, Array]:
    """Return coefficient shifts and weights that represent the uncertainty of the slopes."""
    nodes, coefficient_count = conjugate.nodes, conjugate.design.coefficient_count
    if len(units) > _MAX_LEAVE_ONE_OUT_UNITS or len(nodes.weight) == 1 or coefficient_count == 1:
        return np.zeros((1, coefficient_count)), np.ones(1)
    covariance: Array = np.cov(nodes.coefficients.T, aweights=nodes.weight, bias=True)
    matrix = conjugate.design.build_matrix(units)
    max_variance = float(((matrix @ covariance) * matrix).sum(axis=1).max())
    if conjugate.family.is_discrete and (
        max_variance * coefficient_count > _MAX_SIGMA_POINT_SHIFT**2
    ):
        # Sigma points misrepresent a wide posterior under a nonlinear link, so use the nodes at the
        # modal concentration. Both halves are thinned alike, to keep antithetic pairs together.
        modal_nodes = max(
            (*conjugate.merged_node_sets, *conjugate.separate_node_sets),
            key=lambda node_set: float(node_set.weight.sum()),
        )
        node_count = len(modal_nodes.weight)
        stride, half = 1 + node_count * len(units) // _MAX_SLOPE_NODE_UNITS, (node_count + 1) // 2
        indices = np.flatnonzero(np.arange(node_count) % half % stride == 0)
        shifts = modal_nodes.coefficients[indices] - conjugate.representative_nodes.coefficients
        # The mixture weights already represent the uncertainty that all units share.
        shifts[:, 0] -= np.median(shifts @ matrix.T, axis=1)
        return shifts, modal_nodes.weight[indices] / modal_nodes.weight[indices].sum()
    # Condition on the intercept, whose uncertainty the mixture weights already represent.
    intercept_row: Array = covariance[0]
    intercept_variance = float(covariance[0, 0]) or 1.0
    outer_product: Array = np.outer(intercept_row, intercept_row)
    covariance -= outer_product / intercept_variance
    variances, eigenvectors = np.linalg.eigh(covariance)
    sigma_points, weights = compute_sigma_points(coefficient_count - 1)
    return sigma_points @ (eigenvectors * np.sqrt(np.abs(variances)))[:, 1:].T, weights
