"""Conversion of observations and other data arguments: categories, censoring and axis order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gibbsmith.files.model_data.arrays import FloatArray, get_categories, is_categorical
from gibbsmith.files.model_data.factors import factorise, is_numeric
from gibbsmith.frontends.censoring import Between, split_censored_observations
from gibbsmith.frontends.labels import (
    LabelIndex,
    apply_axis_orders,
    check_codes_unambiguous,
    check_dim_order,
    encode_labels,
    find_axis_order,
    get_initial_number_meaning,
)
from gibbsmith.frontends.python.axes import TensorAxis
from gibbsmith.frontends.python.builder import (
    get_current_builder,
    locate_errors,
    make_model_error,
    to_data_array,
)
from gibbsmith.frontends.python.shapes import DimsLike, normalise_dims
from gibbsmith.frontends.python.tensor import (
    ConstantTensor,
    Tensor,
    TensorLike,
    align_tensors,
    broadcast_tensors,
    make_constant,
    to_tensor,
)
from gibbsmith.posterior.draw_layout import IndexArray
from gibbsmith.syntax.variable_info import NumberMeaning


class Observations(NamedTuple):
    """Observed values as numbers, with 0-based codes for categories.

    `categories` are the labels that they encode, `number_meaning` is how numbers were read, and
    `limits`, of shape (*values.shape, 2), are present if they are censored.
    """

    values: ConstantTensor
    categories: LabelIndex | None = None
    number_meaning: NumberMeaning | None = None
    limits: FloatArray | None = None

    def align_to_dims(self, name: str, dims: Sequence[str | None]) -> Observations:
        """Return the observations of the variable `name` in the order of the coords of `dims`."""
        values, orders = align_to_dims(name, self.values, dims)
        limits = None if self.limits is None else apply_axis_orders(self.limits, orders)
        return self._replace(values=values, limits=limits)


def read_observations(
    name: str,
    observed: Any,
    category_labels: LabelIndex | None = None,
    category_count: int | None = None,
    is_discrete: bool = False,
    is_ordered: bool = False,
) -> Observations:
    """Convert `observed`, the data or the `Between` of the variable `name`.

    `category_labels` and `category_count` describe the distribution's categories, if it has any.
    `is_discrete` says whether its values are integers, and `is_ordered` whether they are ordinal.
    """
    if isinstance(observed, Between):
        bounds = [read_observations(name, x, category_labels, category_count) for x in observed]
        (lower, upper), _, axes = broadcast_tensors([bound.values for bound in bounds])
        assert lower.values is not None and upper.values is not None
        with locate_errors():
            values, limits = split_censored_observations(
                name, lower.values, upper.values, is_discrete
            )
        return bounds[0]._replace(values=ConstantTensor(values, axes=axes), limits=limits)
    if isinstance(observed, Tensor):
        raise make_model_error(
            f"the observed values of {name} must be numbers, not a variable",
            f'To change them later, use model.with_data({{"{name}": values}}).',
        )
    if category_labels and (category_labels.dim or not is_numeric(observed)):
        with locate_errors():
            factor = factorise(name, observed)
            meaning = get_initial_number_meaning(factor, category_labels)
            codes, meaning = encode_labels(name, factor, category_labels, meaning)
        return Observations(make_constant(codes, observed), category_labels, meaning)
    if is_categorical(observed):
        category_labels = LabelIndex(categories := get_categories(observed))
        with locate_errors():
            check_codes_unambiguous(name, categories, category_count)
        is_incomplete = len(categories) < (category_count or 0) and not category_labels.is_range
        if is_incomplete and (is_ordered or len(categories) == 1):
            raise make_model_error(
                f"{name} has {category_count} possible values, but its data have only "
                f"{category_labels.description}, so their codes are ambiguous",
                "List every category, in order: pd.Categorical(values, categories=[...]).",
            )
    return Observations(make_constant(to_data_array(name, observed), observed), category_labels)


def to_category_codes(keyword: str, value: TensorLike, matrix: Tensor) -> Tensor:
    """Return the parameter `keyword` as 0-based codes for the last axis of `matrix`."""
    labels = matrix.axes[-1].labels
    if labels is None or labels.may_be_row_numbers:
        return to_tensor(value, keyword)
    if isinstance(value, Tensor) and value.view is None:
        return value
    codes = np.arange(len(labels), dtype=np.float64)
    return ConstantTensor(codes, axes=(TensorAxis(labels),))[value]


def align_square_matrix(keyword: str, matrix: ConstantTensor, dims: DimsLike) -> ConstantTensor:
    """Return `matrix` with both axes in the order of the last of `dims`, or else of its rows."""
    if dim_names := normalise_dims(dims)[-1:]:
        get_current_builder().get_dim_sizes(dim_names)
        return align_to_dims(keyword, matrix, dim_names * 2)[0]
    [aligned], _ = align_tensors([matrix], [["both", "both"]])
    assert isinstance(aligned, ConstantTensor)
    return aligned


def get_coords(dims: Sequence[str | None]) -> list[LabelIndex | None]:
    """Return the coords of each of `dims`, or None for an unnamed one."""
    return [None if dim is None else get_current_builder().coords[dim] for dim in dims]


def align_to_dims(
    name: str, data: ConstantTensor, dims: Sequence[str | None]
) -> tuple[ConstantTensor, list[IndexArray | None]]:
    """Return the `data` of `name` in the order of `dims`, and each axis's permutation.

    `dims` is empty, or has one entry per axis.
    """
    axes, orders = list(data.axes), []
    with locate_errors():
        check_dim_order(name, [axis.dim_name for axis in axes], dims)
    for axis, coords in enumerate(get_coords(dims)):
        index = axes[axis].labels
        with locate_errors():
            orders.append(find_axis_order(name, index, coords) if index and coords else None)
        if coords:
            axes[axis] = TensorAxis(coords, is_reordered=orders[-1] is not None)
    return ConstantTensor(apply_axis_orders(data.values, orders), axes=tuple(axes)), orders
