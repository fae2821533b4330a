"""Intrinsic Gaussian Markov random fields, with a sum-to-zero constraint."""

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.elementary import LOG_SQRT_2PI, log, sqrt
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import INFINITY, Expr
from gibbsmith.algebra.primitive import equal, less, select
from gibbsmith.distributions.base import POSITIVE, VECTOR, Distribution, ValidityCondition
from gibbsmith.functions.lazy_array import LazyArray, map_elements
from gibbsmith.functions.reductions import compute_cumulative_sum, reduce_elements, sum_elements
from gibbsmith.functions.vectors import evaluate_integers, flatten_array, get_adjacent_pairs

_SYMMETRY_TOLERANCE = 1e-9  # absolute, on the weights of car.normal; empirical


class FirstOrderRandomWalk(Distribution):
    """A random walk with independent normal increments, at unit-spaced positions."""

    name, constraint = "drw1", "zero_sum"

    def __init__(self) -> None:
        self.parameters = {"precision": POSITIVE, "positions": VECTOR}

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        if (arguments[1].size < 2).any():
            arguments[1].scope.raise_error("drw1 needs at least two positions")
        return (arguments[1].size,)

    def build_parameter_conditions(self, *arguments: LazyArray) -> list[ValidityCondition]:
        has_unit_spacing = reduce_elements(
            "min", map_elements(lambda a, b: equal(b - a, 1), *get_adjacent_pairs(arguments[1]))
        )
        return [
            *super().build_parameter_conditions(*arguments),
            ValidityCondition(has_unit_spacing, "the positions must be 1 apart"),
        ]

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        def increment_log_density(a: Expr, b: Expr, precision: Expr) -> Expr:
            return 0.5 * log(precision) - 0.5 * precision * (b - a) ** 2 - LOG_SQRT_2PI

        return [
            map_elements(increment_log_density, *get_adjacent_pairs(flatten_array(x)), arguments[0])
        ]

    def draw_value(self, *arguments: LazyArray) -> LazyArray:
        precision, positions = arguments
        increments = map_elements(
            lambda tau, _: random.draw_normal() / sqrt(tau), precision, flatten_array(positions)
        )
        path = compute_cumulative_sum(increments.store_elements(deduplicate=False))
        return map_elements(
            lambda x, total, n: x - total / n, path, sum_elements(path), path.make_scalar(path.size)
        )

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return map_elements(lambda _: 0, flatten_array(arguments[1])), 0


class ConditionalAutoregression(Distribution):
    """The intrinsic conditional autoregressive (CAR) prior of WinBUGS.

    An area with no neighbours is fixed at 0. See Besag, York and Mollié (1991), "Bayesian image
    restoration, with two applications in spatial statistics".
    """

    name, constraint, can_draw = "car.normal", "zero_sum", False

    def __init__(self) -> None:
        self.parameters = {
            "neighbours": VECTOR,
            "weights": VECTOR,
            "numbers of neighbours": VECTOR,
            "precision": POSITIVE,
        }

    def infer_shape(self, *arguments: LazyArray) -> tuple[IntArray, ...]:
        return (arguments[2].size,)

    def get_support_bounds(
        self, *arguments: LazyArray
    ) -> tuple[LazyArray | float, LazyArray | float]:
        bound = map_elements(
            lambda neighbour_count: select(less(0, neighbour_count), INFINITY, 0),
            flatten_array(arguments[2]),
        )
        return map_elements(Expr.__neg__, bound), bound

    def log_density(self, x: LazyArray, *arguments: LazyArray) -> list[LazyArray]:
        from scipy.sparse import coo_array, csgraph

        adjacent, weights, neighbour_counts, precision = arguments
        scope, size = x.scope, x.size
        edge_rows, neighbours = evaluate_integers(adjacent, "each neighbour in car.normal")
        area_rows, counts = evaluate_integers(
            neighbour_counts, "each number of neighbours in car.normal"
        )
        if counts.min() < 0:
            scope.raise_error(
                f"the numbers of neighbours in car.normal must be at least 0, "
                f"but one is {counts.min()}"
            )
        if (np.bincount(area_rows, counts) != adjacent.size).any():
            scope.raise_error(
                "the numbers of neighbours in car.normal must add up to the length of its list"
            )
        if (weights.size != adjacent.size).any():
            scope.raise_error("car.normal needs one weight for each neighbour")
        if not (edge_weights := weights.expand_elements()[1]).is_constant:
            scope.raise_error("the weights of car.normal must be given in the data")
        if ((neighbours < 1) | (neighbours > size[edge_rows])).any():
            scope.raise_error("a neighbour in car.normal is not the number of an area")
        first_area, first_edge = np.cumsum(size) - size, np.cumsum(adjacent.size) - adjacent.size
        endpoints = (
            np.repeat(np.arange(counts.size), counts),
            neighbours - 1 + first_area[edge_rows],
        )
        adjacency = coo_array(
            (evaluate_rows(edge_weights, edge_rows.size), endpoints), shape=(counts.size,) * 2
        ).tocsr()
        if abs(adjacency - adjacency.T).max() > _SYMMETRY_TOLERANCE:
            scope.raise_error(
                "in car.normal, each area must list the areas that list it, with equal weights"
            )
        component_labels = csgraph.connected_components(adjacency, directed=False)[1]
        component_counts = np.bincount(area_rows[np.unique(component_labels, return_index=True)[1]])

        def build_edge_difference(rows: IntArray, indices: IntArray) -> Expr:
            a, b = (
                endpoint[first_edge[rows] + indices] - first_area[rows] for endpoint in endpoints
            )
            return x.get_element(rows, a) - x.get_element(rows, b)

        differences = x.derive_array(
            (adjacent.size,), build_edge_difference, adjacent, neighbour_counts
        )
        return [
            map_elements(
                lambda tau, rank: rank / 2 * log(tau),
                precision,
                x.make_scalar(size - component_counts),
            ),
            map_elements(
                lambda difference, w, tau: -0.25 * tau * w * difference**2,
                differences,
                flatten_array(weights),
                precision,
            ),
        ]

    def get_centre_and_spread(self, *arguments: LazyArray) -> tuple[LazyArray, LazyArray | float]:
        return map_elements(lambda _: 0, flatten_array(arguments[2])), 0


DISTRIBUTIONS = (FirstOrderRandomWalk(), ConditionalAutoregression())
