"""The log likelihood of each observation, with censored and missing elements integrated out."""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.elementary import exp, log
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import Expr, make_column, sum_terms, to_expr
from gibbsmith.algebra.primitive import is_between, select
from gibbsmith.algebra.row_indexing import compute_group_offsets, expand_rows
from gibbsmith.distributions.multivariate import MultivariateNormal
from gibbsmith.distributions.truncation import log_interval_probability, log_truncation_factor
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.matrices import apply_matrix_routine
from gibbsmith.functions.matrix_routines import INVERSE
from gibbsmith.functions.reductions import sum_elements
from gibbsmith.functions.vectors import flatten_array
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Reduction
from gibbsmith.predictive.draw_batches import (
    PointwiseFunction,
    PointwiseUnavailableError,
    group_elements,
    list_element_addresses,
)
from gibbsmith.predictive.draw_kernel import DrawKernel, DrawsByName, Summand, concatenate_addresses
from gibbsmith.predictive.observations import Observations, list_target_addresses
from gibbsmith.predictive.rectangle_probability import compute_log_rectangle_probability


class _CensoredVectors(NamedTuple):
    """Normal or t nodes with the same numbers of observed and of censored elements.

    `term_addresses` has shape (node,). `inputs` holds the addresses of the arguments of
    `compute_log_rectangle_probability`, each with the node as its first axis.
    """

    term_addresses: IntArray
    inputs: list[IntArray]


def compile_log_likelihood(graph: Graph) -> PointwiseFunction:
    """Return the function that gives one log likelihood for each observed node of `graph`.

    A multivariate node's value is at its first observed or censored element.
    """
    terms = _LikelihoodTerms(graph)
    elements = group_elements(graph, terms.term_mask)
    if not elements:
        raise PointwiseUnavailableError("This needs a model with observations.")
    addresses = list_element_addresses(elements)
    columns = np.zeros(graph.state_size, np.intp)
    columns[addresses] = np.arange(addresses.size)
    inputs = [array for vectors in terms.censored_vectors for array in vectors.inputs]
    outputs = concatenate_addresses([addresses + terms.offset, *(x.ravel() for x in inputs)])
    kernel = DrawKernel(graph, terms.scope, outputs, terms.summands)
    block_ends = np.cumsum([addresses.size, *(array.size for array in inputs)])

    def evaluate_batch(batch: DrawsByName, draw_count: int) -> FloatArray:
        blocks = iter(np.split(kernel.evaluate_draws(batch, draw_count), block_ends, axis=1))
        values: FloatArray = next(blocks)
        for term_addresses, arrays in terms.censored_vectors:
            row_count = draw_count * term_addresses.size
            arguments = [next(blocks).reshape(row_count, *x.shape[1:]) for x in arrays]
            log_probabilities = compute_log_rectangle_probability(*arguments)
            values[:, columns[term_addresses]] += log_probabilities.reshape(draw_count, -1)
        return values

    return PointwiseFunction(elements, kernel, evaluate_batch)


class _LikelihoodTerms:
    """The `summands` of the log likelihoods, each added at an element's address plus `offset`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.scope = TemporaryScope(MemoryAllocator(graph.state))
        self.offset = self.scope.memory.allocate_array(graph.state_size)
        self.term_mask = np.zeros(graph.state_size + 1, bool)
        self.summands: list[Summand] = []
        self.censored_vectors: list[_CensoredVectors] = []
        self._observations = observations = Observations(graph, self.scope)
        for plate in observations.intractable_plates:
            raise _make_intractable_error(plate)
        if observations.restrictions:
            self._lower_addresses = self._intersect_bounds("max")
            self._upper_addresses = self._intersect_bounds("min")
        for plate in graph.stochastic_plates:
            if not plate.distribution.is_observable_function:
                self.scope.location = plate.statement.location
                self._add_plate(plate)

    def _intersect_bounds(self, reduction: Reduction) -> IntArray:
        """Define each censored element's tightest bound. Return the nodes' addresses by element."""
        scope, restrictions = self.scope, self._observations.restrictions
        bound_addresses = []
        for restriction in restrictions:
            bound_addresses.append(scope.reserve_nodes(restriction.addresses.size))
            bound = restriction.lower if reduction == "max" else restriction.upper
            scope.define_nodes(bound_addresses[-1], bound)
        addresses = concatenate_addresses(restriction.addresses for restriction in restrictions)
        order = np.argsort(addresses, kind="stable")
        distinct_addresses, row_nodes = np.unique(addresses[order], return_inverse=True)
        results = np.zeros(self._graph.state_size, np.intp)
        results[distinct_addresses] = scope.reserve_nodes(distinct_addresses.size)
        bounds = scope.load_nodes(concatenate_addresses(bound_addresses)[order])
        scope.define_nodes(results[distinct_addresses], bounds, reduction, row_nodes)
        return results

    def _add_plate(self, plate: StochasticPlate) -> None:
        observations = self._observations
        element_nodes, addresses = list_target_addresses(plate)
        is_observed = observations.observed_mask[addresses]
        is_censored = observations.censored_mask[addresses]
        elements = np.flatnonzero(is_observed | is_censored)
        nodes, first_indices = np.unique(element_nodes[elements], return_index=True)
        if not nodes.size:
            return
        term_addresses = observations.term_addresses[addresses[elements[first_indices]]]
        self.term_mask[term_addresses] = True
        if plate.is_observed:
            for factor in build_factors(plate):
                self.summands.append((term_addresses[factor.row_nodes] + self.offset, factor.value))
            return
        arguments = [argument.select_rows(nodes, self.scope) for argument in plate.arguments]
        is_selected = np.isin(element_nodes, nodes)
        addresses = addresses[is_selected]
        is_observed, is_censored = is_observed[is_selected], is_censored[is_selected]
        vectors = _PartialVectors(
            plate.target_array.select_rows(nodes, self.scope), addresses, is_observed, is_censored
        )
        if not plate.distribution.is_multivariate:
            terms = self._build_censored_terms(plate, nodes, addresses, arguments)
        elif isinstance(plate.distribution, MultivariateNormal):
            self._add_normal_vectors(plate, vectors, arguments, term_addresses)
            return
        elif plate.distribution.name == "dmulti" and not is_censored.any():
            values = self._graph.state[addresses]
            terms = plate.distribution.log_density(
                *_merge_missing_cells(vectors, values, *arguments)
            )
        else:
            raise _make_intractable_error(plate)
        self._add_terms(term_addresses, terms)

    def _add_terms(self, term_addresses: IntArray, terms: list[LazyArray]) -> None:
        for term in terms:
            rows, value = term.expand_elements()
            self.summands.append((term_addresses[rows] + self.offset, value))

    def _build_censored_terms(
        self,
        plate: StochasticPlate,
        nodes: IntArray,
        addresses: IntArray,
        arguments: list[LazyArray],
    ) -> list[LazyArray]:
        """Return the log probability that each of the scalar `nodes` lies in its interval."""
        distribution, scope = plate.distribution, self.scope
        lower, upper = (
            arguments[0].make_scalar(scope.load_nodes(bound_addresses[addresses]))
            for bound_addresses in (self._lower_addresses, self._upper_addresses)
        )
        if not distribution.can_truncate:
            return [_sum_finite_support(plate, arguments, lower, upper)]
        terms = [log_interval_probability(distribution, lower, upper, arguments)]
        if plate.is_bounded and not plate.is_censored:
            a, b = (x and x.select_rows(nodes, scope) for x in (plate.lower, plate.upper))
            terms.append(log_truncation_factor(distribution, a, b, arguments))
        return terms

    def _add_normal_vectors(
        self,
        plate: StochasticPlate,
        vectors: _PartialVectors,
        arguments: list[LazyArray],
        term_addresses: IntArray,
    ) -> None:
        """Add the observed elements' marginal density, and the censored ones' probability."""
        mean, matrix, *degrees_of_freedom = arguments
        is_covariance = "covariance" in plate.distribution.parameters
        covariance = matrix if is_covariance else apply_matrix_routine(INVERSE, matrix)
        observed_counts = vectors.count_elements(vectors.is_observed)
        censored_counts = vectors.count_elements(vectors.is_censored)
        if (rows := np.flatnonzero(observed_counts)).size:
            subset = vectors.select_positions(rows, [vectors.is_observed])
            block = subset.view_matrix(covariance)
            terms = plate.distribution.log_density(
                subset.view_vector(vectors.values),
                subset.view_vector(mean),
                block if is_covariance else apply_matrix_routine(INVERSE, block),
                *(argument.select_rows(rows) for argument in degrees_of_freedom),
            )
            self._add_terms(term_addresses[rows], terms)
        counts = np.column_stack([observed_counts, censored_counts])
        for observed_count, censored_count in np.unique(counts[censored_counts > 0], axis=0):
            rows = np.flatnonzero((counts == (observed_count, censored_count)).all(axis=1))
            subset = vectors.select_positions(rows, [vectors.is_observed, vectors.is_censored])
            addresses = vectors.addresses[subset.elements].reshape(rows.size, -1)
            size, censored_addresses = addresses.shape[1], addresses[:, observed_count:]
            df = degrees_of_freedom[0] if degrees_of_freedom else mean.make_scalar(np.inf)
            inputs = [
                _store_array(subset.view_vector(mean), (size,)),
                _store_array(subset.view_matrix(covariance), (size, size)),
                _store_array(df.select_rows(rows), ()),
                addresses[:, :observed_count],
                self._lower_addresses[censored_addresses],
                self._upper_addresses[censored_addresses],
            ]
            self.censored_vectors.append(_CensoredVectors(term_addresses[rows], inputs))


def _sum_finite_support(
    plate: StochasticPlate, arguments: list[LazyArray], lower: LazyArray, upper: LazyArray
) -> LazyArray:
    """Return log P(lower <= X <= upper) for a distribution, such as `dcat`, that has no CDF."""
    distribution, scope = plate.distribution, lower.scope
    ends = [
        end.expr if isinstance(end, LazyArray) else to_expr(end)
        for end in distribution.get_support_bounds(*arguments)
    ]
    if not (distribution.is_discrete and all(x.is_constant and x.interval.is_finite for x in ends)):
        raise _make_intractable_error(plate)
    first, last = (evaluate_rows(end, lower.row_count).astype(np.intp) for end in ends)
    rows, offsets = expand_rows(last - first + 1)
    a, b, *parameters = (array.select_rows(rows) for array in (lower, upper, *arguments))
    value = a.make_scalar(first[rows] + offsets)
    log_mass = sum_terms(sum_elements(x).expr for x in distribution.log_density(value, *parameters))
    totals = scope.reserve_nodes(lower.row_count)
    mass = select(is_between(a.expr, value.expr, b.expr), exp(log_mass), 0)
    scope.define_nodes(totals, mass, "sum", rows)
    return lower.make_scalar(log(scope.load_nodes(totals)))


class _PositionSubset(NamedTuple):
    """On each of `rows`, `counts` of a vector's `positions`, which are `elements` overall."""

    rows: IntArray
    counts: IntArray
    positions: IntArray
    elements: IntArray

    def view_vector(self, array: LazyArray) -> LazyArray:
        """Return the selected elements of the vector `array`."""
        starts = np.cumsum(self.counts) - self.counts
        view = array.select_rows(self.rows).make_view(
            (self.counts,), lambda rows, indices: self.positions[starts[rows] + indices]
        )
        return self._add_pattern_key(view)

    def view_matrix(self, array: LazyArray) -> LazyArray:
        """Return the selected rows and columns of the square matrix `array`."""
        starts, matrix = np.cumsum(self.counts) - self.counts, array.select_rows(self.rows)

        def map_indices(rows: IntArray, indices: IntArray) -> IntArray:
            j, i = (self.positions[starts[rows] + x] for x in np.divmod(indices, self.counts[rows]))
            flat_indices: IntArray = i + j * np.sqrt(matrix.size[rows]).astype(np.intp)
            return flat_indices

        return self._add_pattern_key(matrix.make_view((self.counts, self.counts), map_indices))

    def _add_pattern_key(self, view: LazyArray) -> LazyArray:
        """Keep rows with different positions from sharing intermediate nodes."""
        indices: dict[bytes, int] = {}
        patterns = np.split(self.positions, np.cumsum(self.counts)[:-1])
        keys = [indices.setdefault(pattern.tobytes(), len(indices)) for pattern in patterns]
        view.row_keys.append(np.array(keys))
        return view


class _PartialVectors:
    """The vectors `values`, and the address and status of their elements, row by row."""

    def __init__(
        self, values: LazyArray, addresses: IntArray, is_observed: BoolArray, is_censored: BoolArray
    ) -> None:
        self.values, self.addresses = values, addresses
        self.is_observed, self.is_censored = is_observed, is_censored
        self.element_rows: IntArray = np.arange(values.row_count).repeat(values.size)
        self.starts = compute_group_offsets(self.element_rows, values.row_count)[:-1]

    def count_elements(self, mask: BoolArray) -> IntArray:
        """Return the number of elements of each row that are set in `mask`."""
        return np.bincount(self.element_rows[mask], minlength=self.values.row_count)

    def select_positions(self, rows: IntArray, masks: list[BoolArray]) -> _PositionSubset:
        """Return the elements of `rows` that are set in `masks`, in the order of `masks`."""
        is_in_rows = np.isin(self.element_rows, rows)
        elements = concatenate_addresses(np.flatnonzero(mask & is_in_rows) for mask in masks)
        elements = elements[np.argsort(self.element_rows[elements], kind="stable")]
        element_rows = self.element_rows[elements]
        counts = np.bincount(element_rows)[rows]
        return _PositionSubset(rows, counts, elements - self.starts[element_rows], elements)

    def make_constant_array(self, values: FloatArray | BoolArray) -> LazyArray:
        """Return `values`, which has one entry per element, as a vector on each row."""
        row_count = self.values.row_count
        return LazyArray(
            self.values.scope,
            row_count,
            (self.values.size,),
            [np.arange(row_count)],
            lambda rows, indices: make_column(1.0 * values[self.starts[rows] + indices]),
        )


def _merge_missing_cells(
    vectors: _PartialVectors, counts: FloatArray, weights: LazyArray, trials: LazyArray
) -> tuple[LazyArray, LazyArray, LazyArray]:
    """Return the counts, weights and trials of multinomials whose missing cells form one cell."""
    missing_elements = np.flatnonzero(~vectors.is_observed)
    is_first_missing = np.zeros_like(vectors.is_observed)
    first_indices = np.unique(vectors.element_rows[missing_elements], return_index=True)[1]
    is_first_missing[missing_elements[first_indices]] = True
    is_observed = vectors.make_constant_array(vectors.is_observed)
    is_merged = vectors.make_constant_array(is_first_missing)
    observed_counts = vectors.make_constant_array(np.where(vectors.is_observed, counts, 0.0))
    weights = flatten_array(weights)
    remainder = map_elements(Expr.__sub__, trials, sum_elements(observed_counts))
    missing_weight = sum_elements(map_elements(lambda x, w: select(x, 0, w), is_observed, weights))
    merged_weights = map_elements(
        lambda is_merged, is_observed, total, w: select(
            is_merged, total, select(is_observed, w, 0)
        ),
        *(is_merged, is_observed, missing_weight, weights),
    )
    return map_elements(select, is_merged, remainder, observed_counts), merged_weights, trials


def _store_array(array: LazyArray, shape: tuple[int, ...]) -> IntArray:
    """Define nodes for `array`, which has `shape` on each row; return (row, *shape) addresses."""
    offsets = np.arange(int(array.size[0])).reshape(shape)
    addresses: IntArray = np.add.outer(array.store_elements().start, offsets)
    return addresses


def _make_intractable_error(plate: StochasticPlate) -> PointwiseUnavailableError:
    return PointwiseUnavailableError(
        f"the likelihood of {plate.name} cannot be computed, because the latent values of "
        f"{plate.distribution.name} here cannot be integrated out",
        plate.statement.location,
        "Write the distribution of the observed value directly.",
    )
