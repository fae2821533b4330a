"""Estimation of a diagonal plus low-rank inverse mass matrix from draws and their gradients.

For a normal posterior, the covariance of the gradients is the inverse of that of the draws. The
geometric mean of the two estimates, the S that solves S cov(gradients) S = cov(draws), is then
exact on the span of the draws, however few they are. This is the estimator of nutpie (Seyboldt and
others).
"""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray

# All empirical.
_MIN_EIGENVALUE_RATIO = 1.5  # an eigenvalue is kept if it differs from 1 by more than this factor
_DEFAULT_SCALE = 1e-3  # for a coordinate that did not move
_MAX_SCALE_SDS = 2  # the largest scale, in standard deviations of the draws
_SELECTION_SHRINKAGE = 0.3  # when selecting eigenvectors; scaled by dimension / draw count
_ESTIMATION_SHRINKAGE = 1e-3  # when estimating their eigenvalues; scaled by rank / draw count

# Guards against singular matrices.
_RELATIVE_JITTER = 1e-12
_MIN_PRODUCT_EIGENVALUE = 1e-30
_MIN_EIGENVALUE = 1e-12


class InverseMassMatrix(NamedTuple):
    """The matrix D (I + V' diag(eigenvalues - 1) V) D, with D = diag(scales).

    Attributes
    ----------
    scales
        The scale of each coordinate, shape (dimension,).
    eigenvectors
        The orthonormal rows of V, shape (rank, dimension).
    eigenvalues
        The variance along each eigenvector, in units of `scales`; shape (rank,).
    """

    scales: FloatArray
    eigenvectors: FloatArray
    eigenvalues: FloatArray


def estimate_inverse_mass_matrix(
    draws: FloatArray, gradients: FloatArray, max_rank: int
) -> InverseMassMatrix:
    """Return an estimate of the posterior covariance with at most `max_rank` eigenvectors.

    `draws` and the `gradients` of the log density at them have shape (draw_count, dimension).
    """
    draw_count, dimension = draws.shape
    draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    scales = _estimate_scales(draws.std(axis=0), gradients.std(axis=0))
    if dimension == 1 or not max_rank:
        return InverseMassMatrix(scales, np.zeros((0, dimension)), np.zeros(0))
    draws, gradients = draws / scales, gradients * scales
    if dimension <= 2 * draw_count:
        basis = np.eye(dimension)
    else:
        basis = np.linalg.qr(np.vstack([draws, gradients]).T).Q.T
    # Strong shrinkage selects a subspace despite few draws. Weak shrinkage then estimates in it.
    selection_shrinkage = min(
        _SELECTION_SHRINKAGE * dimension / draw_count,
        _SELECTION_SHRINKAGE * (dimension / draw_count) ** 2,
    )
    for shrinkage in selection_shrinkage, _ESTIMATION_SHRINKAGE * max_rank / draw_count:
        eigenvalues, rotation = _decompose_geometric_mean(
            draws @ basis.T, gradients @ basis.T, shrinkage
        )
        log_ratios: FloatArray = np.abs(np.log(eigenvalues))
        order = np.argsort(-log_ratios, kind="stable")[:max_rank]
        order = order[log_ratios[order] > np.log(_MIN_EIGENVALUE_RATIO)]
        basis, eigenvalues = rotation[order] @ basis, eigenvalues[order]
    return InverseMassMatrix(scales, basis, eigenvalues)


def _estimate_scales(draw_sds: FloatArray, gradient_sds: FloatArray) -> FloatArray:
    """Return the geometric mean of `draw_sds` and 1 / `gradient_sds`, where both are positive."""
    with np.errstate(all="ignore"):
        geometric_means: FloatArray = np.sqrt(draw_sds / gradient_sds)
    scales: FloatArray = np.where(gradient_sds > 0, geometric_means, draw_sds)
    # A nearly constant gradient, as under a uniform prior, would give far too large a scale.
    scales = np.minimum(scales, _MAX_SCALE_SDS * draw_sds)
    return np.where(draw_sds > 0, scales, _DEFAULT_SCALE)


def _decompose_geometric_mean(
    draws: FloatArray, gradients: FloatArray, shrinkage: float
) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues and row eigenvectors of the S with S cov(gradients) S = cov(draws)."""
    covariance, precision = (
        samples.T @ samples / len(samples) + shrinkage * np.eye(samples.shape[1])
        for samples in (draws, gradients)
    )
    factor = np.linalg.cholesky(precision + _RELATIVE_JITTER * np.diag(np.diag(precision)))
    eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ covariance @ factor)
    fourth_roots = np.maximum(eigenvalues, _MIN_PRODUCT_EIGENVALUE) ** 0.25
    square_root = np.linalg.solve(factor.T, eigenvectors * fourth_roots)
    eigenvalues, eigenvectors = np.linalg.eigh(square_root @ square_root.T)
    return np.maximum(eigenvalues, _MIN_EIGENVALUE), np.asarray(eigenvectors.T, np.float64)
