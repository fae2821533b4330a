"""Validation of data against a `ValueConstraint`, at construction and on replacement."""

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.files.model_data.arrays import FloatArray
from gibbsmith.syntax.variable_info import ValueConstraint


def make_index_constraint(target: str, size: int) -> ValueConstraint:
    """Return the constraint on 0-based indices into `target`, which has `size` elements."""
    requirement = f"an index into {target} must be an integer from 0 to {size - 1}"
    return ValueConstraint(requirement, 0, size - 1, is_index=True)


def check_constraint(name: str, values: FloatArray, constraint: ValueConstraint) -> None:
    """Raise `DataError` if an element of `values`, the data of `name`, violates `constraint`."""
    is_invalid = values < constraint.lower
    if constraint.upper is not None:
        is_invalid |= values > constraint.upper
    if constraint.is_index:
        is_invalid |= values != np.trunc(values)
    offsets = np.flatnonzero(is_invalid)
    if constraint.offsets is not None:
        offsets = np.intersect1d(offsets, np.array(constraint.offsets, dtype=np.intp))
    if offsets.size:
        index = ", ".join(map(str, np.unravel_index(offsets[0], np.shape(values))))
        element_name = f"{name}[{index}]" if index else name
        raise DataError(
            f"{element_name} is {values.flat[offsets[0]]:g}, but {constraint.requirement}"
        )
