"""Constant data arrays embedded in expressions."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.interval import EXTENDED_REAL, Interval

# Elements that a vector load may read past the last row: the widest vector (AVX-512) has 8 doubles.
VECTOR_PADDING = 8


class Column:
    """An immutable data array, compared and hashed by its values and label.

    Integers are stored as int32 and other values as float64. The last value is repeated
    `VECTOR_PADDING` times past the end of `values`, so that vector loads stay in bounds.

    Parameters
    ----------
    values
        One value per row; flattened. If all are equal, only one is stored.
    label
        Identifies the source term that the data came from.
    """

    __slots__ = ("_hash", "_interval", "is_integer", "label", "size", "values")

    def __init__(self, values: NDArray[Any], label: Hashable = None) -> None:
        values = values.ravel()
        if (
            values.size > 1
            and values[0] == values[-1]
            and not np.count_nonzero(values != values[0])
        ):
            values = values[:1]
        self.is_integer = values.dtype.kind in "iu"
        self.size = values.size
        padded = np.empty(self.size + VECTOR_PADDING, np.int32 if self.is_integer else np.float64)
        padded[: self.size], padded[self.size :] = values, values[-1] if self.size else 0
        self.values: NDArray[Any] = padded[: self.size]
        self.label = label
        self._hash = hash((self.values.tobytes(), label))
        self._interval: Interval | None = None

    @property
    def interval(self) -> Interval:
        """The range of the values; unbounded if there are none or any is NaN."""
        if self._interval is None:
            self._interval = EXTENDED_REAL
            if self.size and (lower := float(self.values.min())) == lower:
                is_integer = self.is_integer or bool((self.values == np.rint(self.values)).all())
                self._interval = Interval(lower, float(self.values.max()), is_integer)
        return self._interval

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Column)
            and (self._hash, self.label) == (other._hash, other.label)
            and self.is_integer == other.is_integer
            and self.values.tobytes() == other.values.tobytes()
        )

    def __repr__(self) -> str:
        return np.array2string(self.values, threshold=4, edgeitems=2)
