"""Factors: the summands of the log joint density, each vectorised over a table of rows."""

from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import make_mask
from gibbsmith.graph.plates import is_identity_selection
from gibbsmith.graph.stochastic import StochasticPlate


class Factor(NamedTuple):
    """A summand of the log joint density: the sum of `value` over its `row_count` rows.

    If it comes from a statement, `row_nodes`, shape (row_count,), holds the index of the node of
    `plate` to which each row belongs.
    """

    value: Expr
    row_count: int
    plate: StochasticPlate | None = None
    row_nodes: IntArray | None = None

    def select_rows(self, rows: IntArray) -> Factor:
        """Return the factor restricted to the row indices `rows`, shape (n,)."""
        if is_identity_selection(rows, self.row_count):
            return self
        row_nodes = None if self.row_nodes is None else self.row_nodes[rows]
        return Factor(select_rows(self.value, rows), rows.size, self.plate, row_nodes)

    def select_nodes(self, nodes: IntArray) -> Factor:
        """Return the factor restricted to the rows of `nodes`, shape (n,), distinct indices."""
        assert self.row_nodes is not None and self.plate is not None
        if nodes.size == self.plate.node_count:
            return self
        return self.select_rows(
            np.flatnonzero(make_mask(nodes, self.plate.node_count)[self.row_nodes])
        )


def build_factors(plate: StochasticPlate) -> list[Factor]:
    """Return the factors of the log density of `plate`.

    The plate does not store them, because the reference cycle would keep the model's data alive.
    """
    return [
        Factor(value, row_nodes.size, plate, row_nodes)
        for row_nodes, value in plate.log_density_terms
    ]
