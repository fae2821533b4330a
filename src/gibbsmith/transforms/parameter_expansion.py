"""Parameter expansion for vectors whose sum is constrained.

A vector x of n elements gets n coordinates u, whose sum s is an auxiliary variable independent of
x. Drawing s from its prior and then updating u leaves the distribution of x invariant. See Liu and
Wu (1999), "Parameter expansion for data augmentation".
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import MAX_FINITE, POSITIVE, Interval
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.log_density import JointLogDensity
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.factors import Factor
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.native.stores import Store
from gibbsmith.transforms.adaptation_window import AdaptationWindow
from gibbsmith.transforms.reparameterisation import Reparameterisation


class ParameterExpansion(ABC):
    """The coordinates and sums of the vectors in `block`, allocated in `memory`.

    Subclasses define the map from u to x and the prior of s.
    """

    coordinate_interval: ClassVar[Interval]

    def __init__(self, memory: MemoryAllocator, block: ElementBlock) -> None:
        self._memory = memory
        self._block = block
        self._scope = TemporaryScope(memory)
        self._element_vectors = np.unique(block.node_indices, return_inverse=True)[1]
        self._vector_sizes = np.bincount(self._element_vectors)
        self._coordinate_addresses = self._scope.reserve_nodes(block.size)
        self._sum_addresses = self._scope.reserve_nodes(self._vector_sizes.size)
        self._coordinate = self._load_values(self._coordinate_addresses)
        self._sum_by_element = self._load_values(self._sum_addresses[self._element_vectors])
        self._sum_by_vector = self._load_values(self._sum_addresses)
        # Only zero-sum vectors use this. It is always allocated, since checkpoints fix the layout.
        self._auxiliary_scale = memory.allocate_scalar(1.0, POSITIVE)
        order = np.argsort(self._element_vectors, kind="stable")
        summand = self._load_values(self._coordinate_addresses[order])
        self._scope.define_nodes(self._sum_addresses, summand, "sum", self._element_vectors[order])

    def _load_values(self, addresses: IntArray) -> Expr:
        return load(make_column(addresses), self.coordinate_interval)

    @abstractmethod
    def _build_constrained_value(self) -> Expr:
        """Return x as a function of u and s, with one row per element."""

    @abstractmethod
    def _build_auxiliary_factor(self) -> Factor:
        """Return the log prior density of s plus the log Jacobian, up to a constant."""

    @abstractmethod
    def _draw_sum(self) -> Expr:
        """Return a draw of s from its prior, with one row per vector."""

    @abstractmethod
    def _build_coordinate(self) -> Expr:
        """Return u as a function of x and s, with one row per element."""

    @abstractmethod
    def _expand_draws(
        self, state: FloatArray, values: FloatArray, generator: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Tune the prior of s in `state`, and return u and s for each draw of x in `values`.

        `values` and u have shape (draw_count, element_count), and s (draw_count, vector_count).
        """

    def build_reparameterisation(self, target: JointLogDensity) -> Reparameterisation:
        """Return `target` in terms of the coordinates. Call this at most once."""
        block, lower = self._block, self.coordinate_interval.lower
        self._scope.define_nodes(block.addresses, self._build_constrained_value())
        auxiliary_factor = self._build_auxiliary_factor()
        drawn_sum, coordinate = self._draw_sum(), self._build_coordinate()

        def emit_unconstrain(builder: KernelBuilder) -> None:
            builder.emit_row_loop(
                self._sum_addresses.size, Store(make_column(self._sum_addresses), drawn_sum)
            )
            builder.emit_row_loop(
                block.size,
                Store(make_column(self._coordinate_addresses), coordinate),
            )

        transformed_target = JointLogDensity(
            [*target.factors, auxiliary_factor],
            [*target.plates, *self._scope.plates],
            self._memory.size,
            [*target.outputs, block.addresses],
        )
        coordinates = ElementBlock(
            block.plate,
            self._coordinate_addresses,
            np.full(block.size, lower),
            np.full(block.size, MAX_FINITE),
            False,
        )
        return Reparameterisation(
            transformed_target, coordinates, emit_unconstrain, self._unconstrain_window
        )

    def _unconstrain_window(self, state: FloatArray, window: AdaptationWindow) -> AdaptationWindow:
        values = window.get_values(self._block.addresses)
        coordinates, sums = self._expand_draws(state, values, np.random.default_rng(0))
        addresses = np.append(self._coordinate_addresses, self._sum_addresses)
        return window.add_columns(addresses, np.hstack([coordinates, sums]))
