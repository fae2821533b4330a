"""Blocks of free elements, which are the units that updates operate on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.expression import Expr, load, make_column
from gibbsmith.algebra.interval import Interval
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.stochastic import StochasticPlate


class ElementBlock(NamedTuple):
    """A subset of the free elements of `plate`, with their constant bounds.

    `addresses`, `lower` and `upper` have shape (size,), in order of address.
    """

    plate: StochasticPlate
    addresses: IntArray
    lower: FloatArray
    upper: FloatArray
    is_integer: bool

    @classmethod
    def from_plate(cls, graph: Graph, plate: StochasticPlate) -> ElementBlock:
        """Return the free elements of `plate`, except those with equal bounds in `graph`."""
        bounds, addresses = graph.bounds, np.sort(plate.addresses)
        addresses = addresses[
            graph.free_mask[addresses] & (bounds.lower[addresses] < bounds.upper[addresses])
        ]
        return cls(
            plate,
            addresses,
            bounds.lower[addresses],
            bounds.upper[addresses],
            plate.distribution.is_discrete,
        )

    @classmethod
    def from_blocks(cls, blocks: Sequence[ElementBlock]) -> ElementBlock:
        """Concatenate `blocks` in the given order. The result has the first block's plate."""
        return blocks[0]._replace(
            addresses=np.concatenate([block.addresses for block in blocks]),
            lower=np.concatenate([block.lower for block in blocks]),
            upper=np.concatenate([block.upper for block in blocks]),
        )

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.addresses.size

    @property
    def interval(self) -> Interval:
        """The smallest interval that contains the bounds of every element."""
        return Interval(float(self.lower.min()), float(self.upper.max()), self.is_integer)

    @property
    def value(self) -> Expr:
        """An expression that loads the current values, one element per row."""
        return load(make_column(self.addresses), self.interval)

    @property
    def node_indices(self) -> IntArray:
        """The index in the plate of each element's node, with shape (size,)."""
        order = np.argsort(self.plate.addresses)
        element_indices = order[np.searchsorted(self.plate.addresses[order], self.addresses)]
        return self.plate.element_nodes[element_indices]

    def select_elements(self, selection: IntArray | BoolArray) -> ElementBlock:
        """Return the sub-block given by `selection`, an index array or a mask of shape (size,)."""
        return self._replace(
            addresses=self.addresses[selection],
            lower=self.lower[selection],
            upper=self.upper[selection],
        )


def find_block_nodes(block: ElementBlock) -> IntArray:
    """Return the sorted indices of the plate's nodes that have an element in `block`."""
    plate = block.plate
    return np.unique(plate.element_nodes[np.isin(plate.addresses, block.addresses)])
