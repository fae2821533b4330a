"""Translation of 0-based NumPy indexing to 1-based BUGS subscripts.

An index may also be a random variable or a coordinate label.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gibbsmith.files.model_data.arrays import (
    FloatArray,
    detect_column_library,
    get_categories,
    is_categorical,
)
from gibbsmith.files.model_data.factors import factorise, is_numeric
from gibbsmith.frontends.constraints import make_index_constraint
from gibbsmith.frontends.labels import (
    LabelIndex,
    check_codes_consistent,
    check_codes_unambiguous,
    encode_labels,
    find_axis_order,
    get_initial_number_meaning,
    read_axis_labels,
)
from gibbsmith.frontends.python.ast_terms import add_offset, make_literal
from gibbsmith.frontends.python.axes import PLAIN_AXIS, TensorAxis
from gibbsmith.frontends.python.builder import (
    get_current_builder,
    locate_errors,
    make_model_error,
    to_data_array,
)
from gibbsmith.frontends.python.data_views import constrain_data, find_data_offsets
from gibbsmith.frontends.python.tensor import (
    IndexTerms,
    PositionalKey,
    Tensor,
    broadcast_tensors,
    make_constant,
    make_reference,
)
from gibbsmith.syntax.ast import Call, Number, Term


def index_tensor(base: Tensor, key: Any) -> Tensor:
    """Return `base[key]`, following NumPy's rules for basic and advanced indexing."""
    return _select_items(base, _normalise_key(base, key))


def _select_items(base: Tensor, items: list[Any]) -> Tensor:
    """Return the elements of `base` that the normalised key `items` selects."""
    positions = [item_index for item_index, item in enumerate(items) if isinstance(item, Tensor)]
    is_random = any(items[item_index].values is None for item_index in positions)
    advanced_indices, advanced_shape, advanced_axes = broadcast_tensors(
        [items[item_index] for item_index in positions]
    )
    aligned_indices = iter(advanced_indices)
    items = [next(aligned_indices) if isinstance(item, Tensor) else item for item in items]
    # As in NumPy, the broadcast axes replace adjacent advanced indices, and otherwise come first.
    advanced_start = 0
    if positions and positions[-1] - positions[0] < len(positions):
        # An Ellipsis that remains in `items` spans no axes.
        advanced_start = sum(item is not Ellipsis for item in items[: positions[0]])
    advanced_stop = advanced_start + len(advanced_shape)

    axes: list[tuple[int, int | None, str | None, TensorAxis]] = []  # size, storage axis, dim
    subscripts: list[Callable[[IndexTerms], Term]] = []
    for item in items:
        if isinstance(item, Tensor):
            subscripts.append(_make_advanced_subscript(item, advanced_start, advanced_stop))
        elif item is None:
            axes.append((1, None, None, PLAIN_AXIS))
        elif item is not Ellipsis:
            axis = len(subscripts)
            position = len(axes) + len(advanced_shape) * (len(axes) >= advanced_start)
            subscripts.append(_make_slice_subscript(item, position))
            storage = base.storage_axes[axis] if item.step == 1 else None
            if item == range(base.shape[axis]):
                axes.append((len(item), storage, base.dims[axis], base.axes[axis]))
            else:
                labels = base.axes[axis].get_selected_labels(item)
                sliced_axis = base.axes[axis].drop_labels()._replace(selected_labels=labels)
                axes.append((len(item), storage, None, sliced_axis))
    axes[advanced_start:advanced_start] = [
        (size, None, None, tensor_axis)
        for size, tensor_axis in zip(advanced_shape, advanced_axes, strict=True)
    ]
    return Tensor(
        tuple(size for size, _, _, _ in axes),
        lambda index: base.get_element(
            tuple([make_subscript(index) for make_subscript in subscripts])
        ),
        storage_axes=tuple(storage for _, storage, _, _ in axes),
        dims=tuple(dim for _, _, dim, _ in axes),
        axes=tuple(tensor_axis for _, _, _, tensor_axis in axes),
        view=base.view and base.view.compose(lambda x: _select_items(x, items)),
        values=None
        if base.values is None or is_random
        else np.asarray(base.values[_convert_key_items(items)]),
        is_nonnegative=base.is_nonnegative,
        is_boolean=base.is_boolean,
        expression_size=base.expression_size
        * max([1, *(items[item_index].expression_size for item_index in positions)])
        + 1,
    )


def to_numpy_key(base: Tensor, key: Any) -> tuple[Any, ...]:
    """Return the NumPy key that selects the same elements of `base` as the non-random `key`."""
    return _convert_key_items(_normalise_key(base, key))


def _convert_key_items(items: list[Any]) -> tuple[Any, ...]:
    numpy_items: list[Any] = []
    for item in items:
        if isinstance(item, Tensor):
            if item.values is None:
                raise make_model_error("an index on the left of = cannot be random")
            numpy_items.append(item.values.astype(np.intp) - 1)
        elif isinstance(item, range):
            stop = None if item.stop < 0 else item.stop
            numpy_items.append(slice(item.start, stop, item.step) if item else slice(0))
        else:
            numpy_items.append(item)
    return tuple(numpy_items)


def _make_advanced_subscript(
    advanced_index: Tensor, advanced_start: int, advanced_stop: int
) -> Callable[[IndexTerms], Term]:
    return lambda index: advanced_index.get_broadcast_element(index[advanced_start:advanced_stop])


def _make_slice_subscript(indices: range, position: int) -> Callable[[IndexTerms], Term]:
    def make_subscript(index: IndexTerms) -> Term:
        term = index[position]
        if indices.step == 1:
            return add_offset(term, indices.start)
        origin = indices.start + 1 - indices.step
        if isinstance(term, Number):
            return make_literal(origin + indices.step * term.value)
        if abs(indices.step) > 1:
            term = Call("*", (make_literal(abs(indices.step)), term))
        return (
            add_offset(term, origin)
            if indices.step > 0
            else Call("-", (make_literal(origin), term))
        )

    return make_subscript


def _normalise_key(base: Tensor, key: Any) -> list[Any]:
    """Expand `key` to 0-based ranges, 1-based subscript tensors, None and an empty Ellipsis."""
    is_positional = isinstance(key, PositionalKey)
    key = key.key if is_positional else key
    key_items = [_normalise_key_item(item) for item in (key if isinstance(key, tuple) else [key])]
    ellipsis_count = sum(item is Ellipsis for item in key_items)
    unindexed_count = base.ndim - sum(map(_count_indexed_axes, key_items))
    if unindexed_count < 0 or ellipsis_count > 1:
        raise make_model_error(
            f"too many indices for {base.name or 'an expression'}, of shape {base.shape}",
            None if base.ndim else "Give the variable a size or dims.",
        )
    items: list[Any] = []
    axis = 0
    for item in key_items if ellipsis_count else [*key_items, Ellipsis]:
        axis_count = unindexed_count if item is Ellipsis else _count_indexed_axes(item)
        sizes = base.shape[axis : axis + axis_count]
        labels = base.axes[axis].labels if axis_count == 1 and not is_positional else None
        if item is None or (item is Ellipsis and not unindexed_count):
            items.append(item)
        elif item is Ellipsis:
            items += map(range, sizes)
        elif isinstance(item, slice):
            items.append(_resolve_slice(item, sizes[0], labels))
        elif _is_mask(item) and not _is_boolean_label(item, labels):
            items += [
                _resolve_advanced_index(base, axis + offset, part, None)
                for offset, part in enumerate(_align_mask(item, sizes, labels).nonzero())
            ]
        else:
            items.append(_resolve_advanced_index(base, axis, item, labels))
        axis += axis_count
    return items


def _normalise_key_item(item: Any) -> Any:
    if isinstance(item, Tensor):
        if item.is_boolean:
            raise make_model_error(
                "a variable, or a condition on variables, cannot be a mask",
                "Use a NumPy array, or gs.math.where, or index by 1 * condition.",
            )
        return item
    if isinstance(item, list) and any(isinstance(part, Tensor) for part in item):
        return Tensor.operations.stack(item)
    if has_boolean_dtype(item) and not detect_column_library(item):
        return np.asarray(item, dtype=bool)
    return item


def has_boolean_dtype(value: Any) -> bool:
    """Return whether `value` is a boolean, or an array or nested list of booleans."""
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).lower().startswith("bool")


def _is_mask(item: Any) -> bool:
    return not isinstance(item, Tensor) and has_boolean_dtype(item)


def _is_boolean_label(item: Any, labels: LabelIndex | None) -> bool:
    """Return whether the boolean `item` holds labels, and so is not a mask."""
    return bool(
        labels
        and labels.is_boolean
        and (detect_column_library(item) or np.shape(item) != (len(labels),))
    )


def _align_mask(item: Any, sizes: tuple[int, ...], labels: LabelIndex | None) -> Any:
    mask = np.asarray(item, dtype=bool)
    if mask.shape != sizes or not sizes:
        raise make_model_error(f"a mask of shape {mask.shape} does not match axes of shape {sizes}")
    index = read_axis_labels(item, mask.ndim)[0]
    with locate_errors():
        order = find_axis_order("the mask", index, labels) if index and labels else None
    return mask if order is None else mask[order]


def _count_indexed_axes(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else np.ndim(item) if _is_mask(item) else 1


def _resolve_slice(item: slice, size: int, labels: LabelIndex | None) -> range:
    if any(isinstance(end, Tensor) for end in (item.start, item.stop, item.step)):
        raise make_model_error(
            "the ends of a slice must be constant integers",
            "For a random end k, multiply by a condition: x * (np.arange(len(x)) < k).",
        )
    for end in (item.start, item.stop):
        if labels and isinstance(end, int | np.integer) and end > size and str(end) in labels.texts:
            raise make_model_error(
                f"the ends of a slice are positions, but {end} is a label",
                "Give a list of labels, or positions that count from 0.",
            )
    try:
        return range(size)[item]
    except (TypeError, ValueError) as error:
        raise make_model_error(str(error)) from None


def _resolve_advanced_index(
    base: Tensor, axis: int, item: Any, labels: LabelIndex | None
) -> Tensor:
    """Return the 1-based subscripts that `item` selects on `axis`, which has `labels`."""
    if labels and not labels.dim and (labels.may_be_row_numbers or _holds_numbers(item)):
        labels = None  # only coords can make a number a label
    with locate_errors():
        if isinstance(item, Tensor):
            return _resolve_tensor_index(base, axis, item, labels)
        if labels and (labels.has_numeric_labels or labels.is_boolean or not is_numeric(item)):
            factor = factorise("the index", item)
            meaning = get_initial_number_meaning(factor, labels)
            values, _ = encode_labels("the index", factor, labels, meaning)
        else:
            values = None
            if is_categorical(item):
                _check_categorical_index(base, axis, "the index", get_categories(item))
    values = to_data_array("the index", item) if values is None else values
    _check_index_range(base, axis, values, isinstance(item, int | np.integer))
    subscripts = np.asarray(values % base.shape[axis] + 1)
    result = make_constant(subscripts, item, f"{base.name or 'an'}.index")
    if result.ndim == 1 and result.axes[0].labels is None:
        selected_labels = base.axes[axis].get_selected_labels(subscripts.astype(np.intp) - 1)
        result.axes = (result.axes[0]._replace(selected_labels=selected_labels),)
    return result


def _holds_numbers(item: Any) -> bool:
    if isinstance(item, Tensor):
        return item.view is None or item.view.is_numeric
    return is_numeric(item)


def _resolve_tensor_index(
    base: Tensor, axis: int, item: Tensor, labels: LabelIndex | None
) -> Tensor:
    if view := item.view:
        builder, name = get_current_builder(), str(view.data.name)
        if labels:
            categories = labels.to_label_list()
            earlier_categories = builder.variable_info[name].categories or categories
            if not view.is_numeric or labels.has_numeric_labels or earlier_categories != categories:
                return _encode_data_index(base, axis, item, labels)
            if item is view.data:
                builder.update_info(name, categories=categories)
        elif not view.is_numeric:
            _check_categorical_index(base, axis, name, view.get_factor().categories)
    if item.values is not None:
        _check_index_range(base, axis, item.values, False)
        constrain_data(item, make_index_constraint(base.name or "an expression", base.shape[axis]))
    return Tensor(
        item.shape,
        lambda index: add_offset(item.get_element(index), 1),
        axes=item.axes,
        values=None if item.values is None else np.asarray(item.values + 1),
        expression_size=item.expression_size,
    )


def _encode_data_index(base: Tensor, axis: int, item: Tensor, labels: LabelIndex) -> Tensor:
    """Return the subscripts of the `Data` view `item`, as generated data that follow its labels.

    The `Data` itself is unchanged, because it may also be a covariate or index another axis.
    """
    assert item.view is not None
    builder, data, offsets = get_current_builder(), item.view.data, find_data_offsets(item)
    shape = data.shape if offsets is None else item.shape
    key = data.name, labels, offsets, shape
    if key not in builder.encoded_index_names:
        factor = item.view.get_factor().select_elements(offsets)
        meaning = get_initial_number_meaning(factor, labels)
        codes, meaning = encode_labels(str(data.name), factor, labels, meaning)
        _check_index_range(base, axis, codes, False)
        name = builder.add_generated_data(
            np.asarray(codes.reshape(shape) + 1), f"{data.name}.index"
        )
        builder.update_info(
            name,
            source_name=data.name,
            element_offsets=offsets,
            categories=labels.to_label_list(),
            number_meaning=meaning,
        )
        builder.encoded_index_names[key] = name
    name = builder.encoded_index_names[key]
    subscripts = Tensor(
        shape, lambda index: make_reference(name, shape, index), values=builder.data[name]
    )
    if offsets is None:
        subscripts = item.view.select_elements(subscripts)
    subscripts.axes = item.axes
    return subscripts


def _check_categorical_index(base: Tensor, axis: int, name: str, categories: Sequence[Any]) -> None:
    """Check that the codes of `categories` have one meaning on `axis`, which has no labels."""
    check_codes_unambiguous(name, categories, base.shape[axis])
    if base.name:
        index = LabelIndex(categories)
        first = get_current_builder().index_categories.setdefault((base.name, axis), index)
        check_codes_consistent(base.name, first, index)


def _check_index_range(base: Tensor, axis: int, values: FloatArray, is_scalar: bool) -> None:
    size = base.shape[axis]
    # In an array, -1 is far more often a missing category than "the last".
    is_valid = (values >= -size * is_scalar) & (values < size) & (values == np.trunc(values))
    if not is_valid.all():
        raise make_model_error(
            f"the index {values[~is_valid].flat[0]:g} "
            f"is invalid for axis {axis} of {base.name or 'an expression'}",
            f"Valid indices are integers from 0 to {size - 1}.",
        )
