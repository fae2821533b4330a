"""The labels that a tensor's axes carry, and their alignment when tensors are combined."""

from collections.abc import Hashable, Sequence
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.files.model_data.arrays import FloatArray
from gibbsmith.frontends.labels import (
    LabelIndex,
    check_same_order,
    find_axis_order,
    make_unlabelled_data_error,
    read_axis_labels,
    read_dim_names,
    varies_along_axis,
)
from gibbsmith.frontends.python.builder import get_current_builder, locate_errors, make_model_error
from gibbsmith.posterior.draw_layout import IndexArray


class TensorAxis(NamedTuple):
    """What is known about the order of the elements along one axis.

    Attributes
    ----------
    labels
        The coords of the axis, or the index of the data along it.
    has_unlabelled_data
        Whether an array without labels varies along the axis.
    is_reordered
        Whether the axis is of observations that were permuted to match coords.
    data_axes
        The (name, axis) of each `Data` without coords that lies along it, in the same order.
    dim_name
        The name that a DataArray gives the axis.
    selected_labels
        If the axis is a selection from one with coords, the labels of the selected elements.
    """

    labels: LabelIndex | None = None
    has_unlabelled_data: bool = False
    is_reordered: bool = False
    data_axes: frozenset[tuple[str, int]] = frozenset()
    dim_name: str | None = None
    selected_labels: LabelIndex | None = None

    @property
    def dim(self) -> str | None:
        return (self.labels.dim if self.labels else None) or self.dim_name

    def get_selected_labels(self, positions: range | IndexArray) -> LabelIndex | None:
        """Return the labels at the 0-based `positions`, if they come from coords."""
        labels = self.labels if self.labels and self.labels.dim else self.selected_labels
        if labels is None or labels.is_range or not 1 < len(positions) <= len(labels):
            return None
        texts = labels.texts
        return LabelIndex([texts[position] for position in positions])

    def drop_labels(self) -> TensorAxis:
        """Return the axis of a slice. It is paired by position, so that x[1:] can meet x[:-1]."""
        has_data_order = self.labels is not None and self.labels.dim is None
        return TensorAxis(None, self.has_unlabelled_data or has_data_order, self.is_reordered)


PLAIN_AXIS = TensorAxis()


def describe_data_axes(values: FloatArray, original: Any) -> tuple[TensorAxis, ...]:
    """Return the axes of the constant `values`, with the labels of the user's value `original`."""
    dims = read_dim_names(original, values.ndim)
    return tuple(
        TensorAxis(labels, labels is None and varies_along_axis(values, axis), dim_name=dims[axis])
        for axis, labels in enumerate(read_axis_labels(original, values.ndim))
    )


def check_paired_dims(
    tensor_axes: Sequence[Sequence[TensorAxis]], keys: Sequence[Sequence[Hashable]]
) -> None:
    """Raise `ModelError` if a dimension is paired with another of a tensor that has them both.

    `tensor_axes` holds the axes of each tensor, and equal `keys` pair them. Two dimensions with the
    same coords, such as those of a transition matrix, may be paired unless a DataArray names one.
    """
    named_axes = [
        [(key, axis) for key, axis in zip(tensor_keys, axes, strict=True) if axis.dim]
        for tensor_keys, axes in zip(keys, tensor_axes, strict=True)
    ]
    for first, second in permutations(filter(None, named_axes), 2):
        for (key, axis), (other_key, other) in product(first, second):
            matching_keys = [second_key for second_key, x in second if x.dim == axis.dim]
            if key != other_key or not matching_keys or key in matching_keys:
                continue
            labels = [set(x.labels.texts) for x in (axis, other) if x.labels and x.labels.dim]
            if len(labels) < 2 or labels[0] != labels[1]:
                raise make_model_error(
                    f"the dimension {axis.dim} would be paired with {other.dim}, in an array that "
                    f"has {axis.dim} on another axis",
                    "Axes are paired from the last, as in NumPy. Use x[:, None] or .transpose().",
                )


def merge_axes(
    axes: Sequence[TensorAxis], names: Sequence[str], is_first_fixed: bool
) -> tuple[TensorAxis, list[IndexArray | None]]:
    """Return the axis that results from pairing `axes`, and the permutation or None for each.

    Coords determine the order, or else the first index. If `is_first_fixed`, the first axis is of
    the variable being defined, and keeps its order. Errors refer to the tensors by `names`.
    """
    indexes = [axis.labels for axis in axes]
    labels = min(
        (index for index in indexes if index is not None),
        key=lambda index: (index.dim is None, index.may_be_row_numbers),
        default=None,
    )
    has_unlabelled_data = any(axis.has_unlabelled_data for axis in axes[is_first_fixed:])
    selections = [axis.selected_labels for axis in axes if axis.selected_labels]
    with locate_errors():
        if labels and not labels.dim and not labels.may_be_row_numbers:
            for selection in selections:  # x[opponents] + s may be meant by position
                name = names[indexes.index(labels)]
                check_same_order(name, labels, selection, "the labels of the selected elements")
        orders = [
            find_axis_order(name, index, labels) if index and labels else None
            for name, index in zip(names, indexes, strict=True)
        ]
        if is_first_fixed and (axes[0].is_reordered or orders[0] is not None):
            is_index_unmatched = indexes[0] is None and labels and not labels.dim
            has_row_numbers = any(
                index and index.may_be_row_numbers and order is None
                for index, order in zip(indexes[1:], orders[1:], strict=True)
            )
            if has_unlabelled_data or is_index_unmatched or has_row_numbers:
                raise make_unlabelled_data_error(names[0])
    if is_first_fixed and labels and orders[0] is not None:
        inverse = np.argsort(orders[0])
        labels = labels.reorder(inverse)
        orders = [None, *(inverse if order is None else order[inverse] for order in orders[1:])]
    if labels and not labels.may_be_row_numbers:
        for axis, order in zip(axes, orders, strict=True):
            for name, data_axis in axis.data_axes:
                data_labels = labels if order is None else labels.reorder(np.argsort(order))
                get_current_builder().record_axis_labels(name, data_axis, data_labels)
    data_axes = frozenset[tuple[str, int]]().union(
        *(axis.data_axes for axis, order in zip(axes, orders, strict=True) if order is None)
    )
    if labels and labels.dim:
        # Row numbers were paired with the coords by position, as an array is.
        has_unlabelled_data |= any(index and index.may_be_row_numbers for index in indexes)
        data_axes = frozenset()
    merged_axis = TensorAxis(
        labels,
        has_unlabelled_data,
        data_axes=data_axes,
        dim_name=next((axis.dim_name for axis in axes if axis.dim_name), None),
        selected_labels=selections[0] if selections and not labels else None,
    )
    return merged_axis, orders
