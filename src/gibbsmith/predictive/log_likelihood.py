"""Pointwise log likelihoods, DIC and WAIC, evaluated at a fit's draws in batches."""

from collections.abc import Iterator

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.errors import GibbsmithError
from gibbsmith.graph.graph import Graph
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior import information_criteria
from gibbsmith.posterior.draws import Draws
from gibbsmith.predictive.draw_batches import (
    ArraysByName,
    PointwiseFunction,
    collect_pointwise_arrays,
    get_parameter_draws,
    iterate_pointwise_batches,
)
from gibbsmith.predictive.marginal_densities import compile_log_likelihood
from gibbsmith.sampling.categories import get_display_name

_SYMMETRY_TEST_DRAW_COUNT = 16  # empirical
_SYMMETRY_TOLERANCE = 1e-9  # relative and absolute, for the rounding of reordered sums


@limit_blas_threads()
def compute_pointwise_log_likelihood(graph: Graph, draws: Draws) -> ArraysByName:
    """Return the (chain, draw, *shape) log likelihoods of `graph`'s observations at `draws`."""
    return collect_pointwise_arrays(graph, draws, compile_log_likelihood(graph))


@limit_blas_threads()
def compute_waic(graph: Graph, draws: Draws) -> information_criteria.InformationCriterion:
    """Return the widely applicable information criterion of `graph` at `draws`."""
    batches = iterate_pointwise_batches(graph, draws, compile_log_likelihood(graph))
    return information_criteria.compute_waic_from_chunks(values for _, values in batches)


@limit_blas_threads()
def compute_dic(
    graph: Graph, draws: Draws, penalty: str
) -> information_criteria.InformationCriterion:
    """Return the DIC of `graph` at `draws`, with the "variance" or the "plug-in" `penalty`."""
    if penalty not in ("variance", "plug-in"):
        raise GibbsmithError(f'penalty must be "variance" or "plug-in", not {penalty!r}.')
    function = compile_log_likelihood(graph)
    log_likelihood_at_mean = None
    if penalty == "plug-in":
        means = _compute_plug_in_values(graph, draws, function)
        log_likelihood_at_mean = function.evaluate_batch(means, 1)
    batches = iterate_pointwise_batches(graph, draws, function)
    return information_criteria.compute_dic_from_chunks(
        (values for _, values in batches), log_likelihood_at_mean
    )


def _compute_plug_in_values(
    graph: Graph, draws: Draws, function: PointwiseFunction
) -> ArraysByName:
    """Return the (1, *shape) posterior means of the parameters of the likelihood `function`.

    If the likelihood ignores the order of a vector, as under `sort`, each draw is sorted first.
    Otherwise its elements would all have the same mean.
    """
    parameters = get_parameter_draws(graph, draws, function.kernel.parameter_names)
    for node in parameters:
        if draws.layout[name := get_display_name(graph, node)].is_discrete:
            raise GibbsmithError(
                f"The plug-in penalty needs continuous parameters, but {name} is discrete.",
                hint='Use penalty="variance".',
            )
    means = {name: values.mean(axis=(0, 1))[None] for name, values in parameters.items()}
    row_count = draws.coarsest_buffer.row_count
    rows = np.linspace(0, row_count - 1, _SYMMETRY_TEST_DRAW_COUNT).astype(int)
    sample = {name: values[0, rows] for name, values in parameters.items()}
    expected = function.evaluate_batch(sample, rows.size)

    def is_invariant(name: str, vectors: IntArray, permuted_vectors: IntArray) -> bool:
        values = sample[name].reshape(rows.size, -1).copy()
        values[:, vectors] = values[:, permuted_vectors]
        actual = function.evaluate_batch(sample | {name: values}, rows.size)
        return np.allclose(actual, expected, _SYMMETRY_TOLERANCE, _SYMMETRY_TOLERANCE)

    for name, values in parameters.items():
        for vectors in _iterate_latent_vectors(graph, name):
            # A rotation and a transposition generate all permutations.
            transposed = np.column_stack([vectors[:, 1], vectors[:, 0], vectors[:, 2:]])
            if all(is_invariant(name, vectors, x) for x in (np.roll(vectors, 1, 1), transposed)):
                chains = (chain.reshape(row_count, -1)[:, vectors] for chain in values)
                chain_means = [np.sort(chain).mean(axis=0) for chain in chains]
                means[name].flat[vectors.ravel()] = np.mean(chain_means, axis=0).ravel()
    return means


def _iterate_latent_vectors(graph: Graph, name: str) -> Iterator[IntArray]:
    """Yield the (vector, element) flat offsets of latent vectors along each axis of `name`.

    The vectors cover each statement that defines the variable, and then the entire variable.
    """
    variable = graph.variables[name]
    offsets = np.arange(variable.size).reshape(variable.shape)
    masks = [
        np.isin(offsets, plate.addresses - variable.address)
        for plate in graph.stochastic_plates
        if plate.name == name and not plate.is_observed
    ]
    if len(masks) > 1:
        masks.append(np.logical_or.reduce(masks))
    for mask in masks:
        for axis, size in enumerate(variable.shape):
            lines: IntArray = np.moveaxis(offsets, axis, -1).reshape(-1, size)
            line_masks = np.moveaxis(mask, axis, -1).reshape(-1, size)
            lengths = line_masks.sum(axis=1)
            for length in np.unique(lengths[lengths > 1]):
                yield lines[line_masks & (lengths == length)[:, None]].reshape(-1, length)
