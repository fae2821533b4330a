"""Unconstrained coordinates for vectors that sum to zero."""

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.expression import Expr, make_column
from gibbsmith.algebra.interval import REAL
from gibbsmith.graph.factors import Factor
from gibbsmith.native.memory import get_address
from gibbsmith.transforms.parameter_expansion import ParameterExpansion


class ZeroSumExpansion(ParameterExpansion):
    """The expansion x = u - s / n, with s = sum(u) distributed as Normal(0, n sigma^2).

    The map is linear, so its Jacobian is constant. Tuning sets sigma to the mean posterior standard
    deviation of the elements, which gives u a similar scale in every direction.
    """

    coordinate_interval = REAL

    def _build_coordinate_mean(self) -> Expr:
        return self._sum_by_element / make_column(1.0 * self._vector_sizes[self._element_vectors])

    def _build_constrained_value(self) -> Expr:
        return self._coordinate - self._build_coordinate_mean()

    def _build_auxiliary_factor(self) -> Factor:
        sizes, scaled_sum = self._vector_sizes, self._sum_by_vector / self._auxiliary_scale
        return Factor(-0.5 * scaled_sum**2 / make_column(1.0 * sizes), sizes.size)

    def _draw_sum(self) -> Expr:
        sizes = self._vector_sizes
        return random.draw_normal() * self._auxiliary_scale * make_column(np.sqrt(sizes))

    def _build_coordinate(self) -> Expr:
        return self._block.value + self._build_coordinate_mean()

    def _expand_draws(
        self, state: FloatArray, values: FloatArray, generator: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        sizes = self._vector_sizes
        state[get_address(self._auxiliary_scale)] = scale = values.std(axis=0).mean() or 1.0
        sums: FloatArray = generator.normal(0, scale * np.sqrt(sizes), (len(values), sizes.size))
        return values + (sums / sizes)[:, self._element_vectors], sums
