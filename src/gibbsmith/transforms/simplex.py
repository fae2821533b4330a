"""Positive coordinates for probability vectors."""

import numpy as np

from gibbsmith.algebra import random_variates as random
from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.elementary import log
from gibbsmith.algebra.expression import Expr, make_column
from gibbsmith.algebra.interval import MIN_POSITIVE, POSITIVE
from gibbsmith.algebra.primitive import maximum
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.graph.factors import Factor
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.transforms.interval import build_extended_exponential
from gibbsmith.transforms.parameter_expansion import ParameterExpansion


class SimplexExpansion(ParameterExpansion):
    """The expansion x = u / s, with s = sum(u) distributed as Gamma(n, 1).

    The Jacobian s^(1 - n) cancels the power of s in the gamma density, so the density of u is
    p(x) exp(-sum(u)).
    """

    coordinate_interval = POSITIVE

    def __init__(self, memory: MemoryAllocator, block: ElementBlock) -> None:
        super().__init__(memory, block)
        ends = memory.tails.get_ends(block.addresses)
        self._is_extended = bool(ends.any())
        if self._is_extended:
            memory.allocate_excesses(self._coordinate_addresses, ends)

    def _build_constrained_value(self) -> Expr:
        if self._is_extended:
            return build_extended_exponential(log(self._coordinate) - log(self._sum_by_element))
        return maximum(self._coordinate / self._sum_by_element, MIN_POSITIVE)

    def _build_auxiliary_factor(self) -> Factor:
        return Factor(-self._coordinate, self._block.size)

    def _draw_sum(self) -> Expr:
        return random.draw_gamma(make_column(1.0 * self._vector_sizes))

    def _build_coordinate(self) -> Expr:
        if self._is_extended:
            return build_extended_exponential(log(self._block.value) + log(self._sum_by_element))
        return maximum(self._block.value * self._sum_by_element, MIN_POSITIVE)

    def _expand_draws(
        self, state: FloatArray, values: FloatArray, generator: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        sizes = self._vector_sizes
        sums: FloatArray = generator.gamma(sizes, size=(len(values), sizes.size))
        coordinates: FloatArray = values * sums[:, self._element_vectors]
        return np.maximum(coordinates, MIN_POSITIVE), sums
