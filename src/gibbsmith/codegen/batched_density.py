"""The interface for evaluating the conditional log densities of many units in one row loop."""

from contextlib import AbstractContextManager

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.native.kernel_builder import KernelBuilder
from gibbsmith.native.stores import RowRange


class BatchedLogDensity:
    """The conditional log densities of a set of units, one unit per row.

    A unit is what an update accepts or rejects together: one element, or the elements of one fixed
    sum. Units are partitioned into colour classes, within which they are conditionally independent.

    Attributes
    ----------
    unit_order
        The index of the unit on each row, shape (unit_count,).
    """

    unit_order: IntArray

    @property
    def max_class_size(self) -> int:
        """The number of units in the largest colour class."""
        return self.unit_order.size

    def iterate_colour_classes(self, builder: KernelBuilder) -> AbstractContextManager[RowRange]:
        """Emit set-up code and a loop over the colour classes, and yield the current rows."""
        raise NotImplementedError

    def emit_descendant_update(self, builder: KernelBuilder) -> None:
        """Emit code into `builder` that recomputes the descendants of the current colour class."""

    def emit_log_density(self, builder: KernelBuilder) -> Expr:
        """Return each unit's log density at the values in memory, up to an additive constant.

        Code that recomputes the descendants and sums the terms is emitted into `builder`. The
        result is valid on the rows of the current colour class.
        """
        raise NotImplementedError
