"""Conversion of a model's data, replacement data and starting values, using its metadata."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from gibbsmith.errors import DataError, suggest_name
from gibbsmith.files.model_data.arrays import FloatArray, get_categories, is_categorical, to_array
from gibbsmith.files.model_data.factors import Factor, factorise, is_numeric, list_labels
from gibbsmith.files.model_data.loader import load_data
from gibbsmith.frontends.censoring import Between, split_censored_observations
from gibbsmith.frontends.constraints import check_constraint, make_index_constraint
from gibbsmith.frontends.labels import (
    LabelIndex,
    apply_axis_orders,
    check_codes_consistent,
    check_codes_unambiguous,
    check_dim_order,
    encode_labels,
    find_axis_order,
    is_permuted,
    make_unlabelled_data_error,
    read_axis_labels,
    read_dim_names,
    varies_along_axis,
)
from gibbsmith.frontends.row_order import check_row_orders, compute_row_checksums
from gibbsmith.posterior.draw_layout import IndexArray
from gibbsmith.posterior.run_state import ModelSource
from gibbsmith.syntax.ast import Program, Reference
from gibbsmith.syntax.free_variables import find_variable_names, iterate_references
from gibbsmith.syntax.variable_info import DEFAULT_VARIABLE_INFO, RowChecksums, VariableInfo


def replace_data(
    source: ModelSource, program: Program, data: Any, allow_unused: bool = False
) -> ModelSource:
    """Return `source`, the source of `program`, with the variables of `data` replaced or added.

    `data` is as for `load_data`. Unless `allow_unused`, the model must use one of its variables.
    """
    converter = _Converter(source, program)
    stochastic_names = {x.target.name for x in program.statements if x.is_stochastic}
    changes = converter.load_values(data, stochastic_names)
    if changes and not allow_unused and converter.used_names.isdisjoint(changes):
        raise DataError(
            f"the model uses none of the variables in the new data: {', '.join(changes):.200}",
            hint=suggest_name(next(iter(changes)), converter.used_names),
        )
    converter.reconcile_changes(changes)
    changes = converter.encode_as_nodes(changes, is_data=True)
    check_row_orders(source, converter.row_checksums, {*changes, *converter.derived_data})
    return source._replace(
        data={**source.data, **converter.derived_data, **changes},
        variable_info=converter.variable_info,
    )


def load_inits(source: ModelSource, program: Program, inits: Any) -> dict[str, FloatArray]:
    """Return one chain's starting values `inits` by node name, for the model of `source`."""
    converter = _Converter(source, program)
    return converter.encode_as_nodes(converter.load_values(inits), is_data=False)


def select_graph_data(program: Program, data: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Return `data` without the variables that `program` reads only through an encoded copy."""
    source_names = {info.source_name for info in program.variable_info.values()} - {None}
    if not source_names:
        return data
    unread_names = source_names - find_variable_names(program._replace(declarations=()))
    return {name: values for name, values in data.items() if name not in unread_names}


class _Converter:
    """The state of one conversion. `variable_info` is a copy, updated with the labels it finds."""

    def __init__(self, source: ModelSource, program: Program) -> None:
        self._source, self._program = source, program
        self.used_names = find_variable_names(program)
        self.variable_info = dict(source.variable_info)
        self.derived_data: dict[str, FloatArray] = {}
        self.row_checksums: dict[str, RowChecksums] = {}  # of the new columns
        self._node_names = {
            info.display_name: name
            for name, info in source.variable_info.items()
            if info.display_name
        }
        self._unused_values: dict[str, Any] = {}
        self._positional_dims: dict[str, tuple[str, LabelIndex]] = {}  # (name, coords) by dim
        self._limits: dict[str, FloatArray] = {}  # by the name of the censored variable
        self._reordered_axes: list[tuple[str, int, LabelIndex]] = []  # (name, axis, labels)
        self._unlabelled_axes: list[tuple[str, int, FloatArray]] = []  # (name, axis, values)
        self._renumbering_errors: list[DataError] = []
        self._own_categories: dict[str, Factor] = {}  # the categorical columns of a BUGS model
        self._ambiguous_sources: dict[str, str] = {}  # by the name of the encoded copy

    def load_values(
        self, data: Any, stochastic_names: Collection[str] = ()
    ) -> dict[str, FloatArray]:
        """Return the variables of `data` by their given names, matched by label."""
        return load_data(data, self.used_names, self._convert_value, stochastic_names)

    def reconcile_changes(self, changes: dict[str, FloatArray]) -> None:
        """Raise `DataError` unless `changes` agree with each other and with the remaining data.

        If they replace every array and have new categories, they are renumbered in place.
        """
        # New categories renumber the old ones, on which the remaining arrays may depend.
        if self._renumbering_errors and any(
            values.ndim and name in self.used_names and name not in changes
            for name, values in self._source.data.items()
        ):
            raise self._renumbering_errors[0]
        for derived_name, name in self._ambiguous_sources.items():
            if derived_name not in changes:
                raise DataError(
                    f"{name} was given as labels, so numbers for it are ambiguous",
                    hint="Give labels, as text or as a categorical column.",
                )
        if self._renumbering_errors:  # the data are all new, so every column has its own codes
            for name, factor in self._own_categories.items():
                self._record_categories(name, factor.categories)
                changes[name] = factor.to_float_codes() + self._get_info(name).index_origin
        self._check_unlabelled_axes()
        self._check_label_columns()
        self._check_shared_categories()
        self._check_label_orders([name for name in changes if name in self.used_names])

    def encode_as_nodes(
        self, values: Mapping[str, FloatArray], is_data: bool
    ) -> dict[str, FloatArray]:
        """Return `values` under the names, and with the index origins, of the graph's nodes."""
        node_values = {}
        for name, array in values.items():
            info, node_name = self._get_info(name), self._node_names.get(name)
            if node_name in values:  # `Model.data` has both parts of a partly categorical array
                node_name = None
            for constraint in info.constraints:
                check_constraint(name, array, constraint)
            shift = self._get_info(node_name).index_origin - info.index_origin if node_name else 0
            if is_data and info.limits_name and info.limits_name not in values:
                self._update_limits(name, info.limits_name, array, shift)
            if node_name is None:
                node_values[name] = array
            elif (offsets := self._get_info(node_name).element_offsets) is None:
                node_values[node_name] = np.asarray(array + shift)
            else:
                is_in_node = np.isin(np.arange(array.size), offsets).reshape(array.shape)
                node_values[node_name] = np.where(is_in_node, array + shift, np.nan)
                node_values[name] = np.where(is_in_node, np.nan, array)
        return node_values

    def _get_info(self, name: str) -> VariableInfo:
        return self.variable_info.get(name, DEFAULT_VARIABLE_INFO)

    @cached_property
    def _read_names(self) -> set[str]:
        return find_variable_names(self._program._replace(declarations=()))

    def _convert_value(self, name: str, value: Any) -> FloatArray:
        if name not in self.used_names:
            self._unused_values[name] = value
            return to_array(name, value)
        info = self._get_info(name)
        if isinstance(value, Between):
            return self._convert_censored(name, value)
        derived_names = [
            other for other, item in self.variable_info.items() if item.source_name == name
        ]
        array = self._encode_elements(name, value, bool(derived_names))
        orders = self._find_axis_orders(name, value, array)
        for derived_name in derived_names:
            factor = factorise(name, value)
            factor = factor._replace(codes=apply_axis_orders(factor.codes, orders))
            self._encode_derived(name, derived_name, factor, info)
        if is_categorical(value) and info.categories and info.index_origin == 1:
            factor = factorise(name, value)
            self._own_categories[name] = factor._replace(
                codes=apply_axis_orders(factor.codes, orders)
            )
        return apply_axis_orders(array, orders)

    def _convert_censored(self, name: str, between: Between) -> FloatArray:
        if self._get_info(name).limits_name is None:
            raise DataError(f"{name} was not defined with gs.Between, so it cannot be censored")
        lower, upper = (self._convert_value(name, bound) for bound in between)
        if lower.ndim and upper.ndim and lower.shape != upper.shape:
            raise DataError(f"the bounds of {name} have shapes {lower.shape} and {upper.shape}")
        values, self._limits[name] = split_censored_observations(
            name, lower, upper, self._get_info(name).is_discrete
        )
        return values

    def _update_limits(self, name: str, limits_name: str, values: FloatArray, shift: int) -> None:
        """Replace the limits of the censored `name`. An exact element in `values` has none."""
        limits = self._source.data[limits_name]
        if name in self._limits:
            self.derived_data[limits_name] = self._limits[name] + shift
        elif limits.shape[:-1] == values.shape:
            is_censored = np.isnan(values)[..., None]
            self.derived_data[limits_name] = np.where(is_censored, limits, [-np.inf, np.inf])
        # In an early saved fit, variables with equal limits share one array.
        user_count = sum(info.limits_name == limits_name for info in self.variable_info.values())
        if user_count > 1 and not np.array_equal(
            self.derived_data.get(limits_name, limits), limits
        ):
            raise DataError(
                f"{name} shares {limits_name} with another variable, so its limits cannot change",
                hint="Define the model again with the new data.",
            )

    def _encode_elements(self, name: str, value: Any, is_index_source: bool) -> FloatArray:
        """Return `value` as numbers, with each label replaced by its code."""
        info = self._get_info(name)
        categories = info.categories and LabelIndex.from_label_list(info.categories)
        has_labels = (categories or is_index_source) and not is_numeric(value)
        if has_labels and is_index_source and name not in self._read_names:
            factor = factorise(name, value)
            self._record_categories(name, factor.categories)
            return factor.to_float_codes()
        # Numbers in a BUGS model, and in generated data, are always codes.
        may_be_labels = (
            categories
            and info.index_origin == 0
            and (categories.dim or (categories.has_numeric_labels and not is_index_source))
        )
        if categories and (has_labels or may_be_labels):
            return self._encode_by_categories(name, value, categories)
        array = to_array(name, value)
        if not is_categorical(value):
            return array
        if info.index_origin == 0:
            check_codes_unambiguous(name, get_categories(value))
        self._record_categories(name, get_categories(value))
        return array + (info.index_origin - 1)

    def _encode_by_categories(self, name: str, value: Any, categories: LabelIndex) -> FloatArray:
        info, factor = self._get_info(name), factorise(name, value)
        try:
            codes, _ = encode_labels(name, factor, categories, info.number_meaning)
        except DataError as error:
            if categories.dim or factor.kind != "categorical":
                raise
            if LabelIndex(factor.categories).texts[: len(categories)] != categories.texts:
                if info.index_origin == 0:  # in Python, the shapes that depend on them are fixed
                    raise
                self._renumbering_errors.append(error)
            self._record_categories(name, factor.categories)
            codes = factor.to_float_codes()
        return np.asarray(codes + info.index_origin)

    def _record_categories(self, name: str, categories: Sequence[Any]) -> None:
        label_list = LabelIndex(categories).to_label_list()
        self.variable_info[name] = self._get_info(name)._replace(categories=label_list)

    def _encode_derived(
        self, name: str, derived_name: str, factor: Factor, source_info: VariableInfo
    ) -> None:
        """Store the subscripts `derived_name` that the elements `factor` of `name` select."""
        info, previous = self._get_info(derived_name), self._source.data[derived_name]
        assert info.categories is not None
        if factor.codes.size != self._source.data[name].size:
            raise DataError(
                f"{name} has shape {self._source.data[name].shape} in the model, "
                f"but {factor.codes.shape} in the data"
            )
        factor = factor.select_elements(info.element_offsets)
        own_categories = source_info.categories
        labels = LabelIndex.from_label_list(info.categories)
        if (
            factor.kind == "numeric array"
            and own_categories
            and not own_categories.dim
            and own_categories.texts != labels.texts
        ):
            self._ambiguous_sources[derived_name] = name
            return
        codes, _ = encode_labels(name, factor, labels, info.number_meaning)
        check_constraint(name, codes, make_index_constraint(labels.description, len(labels)))
        self.derived_data[derived_name] = codes.reshape(previous.shape) + info.index_origin

    def _find_axis_orders(
        self, name: str, value: Any, array: FloatArray
    ) -> list[IndexArray | None]:
        """Return, for each axis of `value`, the permutation to the model's order or None."""
        check_dim_order(name, read_dim_names(value, array.ndim), self._source.dims.get(name, ()))
        orders, axis_labels = [], []
        for axis, index in enumerate(read_axis_labels(value, array.ndim)):
            target = self._get_axis_labels(name, axis)
            order = find_axis_order(name, index, target) if index and target else None
            orders.append(order)
            if not axis and order is None and (checksums := compute_row_checksums(index)):
                self._record_row_checksums(name, checksums)
            has_own_labels = order is not None or (index and not index.may_be_row_numbers)
            if target and target.dim and not has_own_labels and not axis:
                self._positional_dims[target.dim] = name, target
            has_coords = self._get_coords(name, axis) is not None
            if order is not None and target:
                self._reordered_axes.append((name, axis, target))
            elif index and not index.may_be_row_numbers:
                target = target if target and target.dim else index
            elif not has_coords:
                self._unlabelled_axes.append((name, axis, array))
            axis_labels.append(target.to_label_list() if target and not has_coords else None)
        if any(axis_labels):
            self.variable_info[name] = self._get_info(name)._replace(axis_labels=tuple(axis_labels))
        return orders

    def _record_row_checksums(self, name: str, checksums: RowChecksums) -> None:
        self.row_checksums[name] = checksums
        self.variable_info[name] = self._get_info(name)._replace(row_checksums=checksums)

    def _get_coords(self, name: str, axis: int) -> LabelIndex | None:
        coords, dims = self._source.labels.get(name, ()), self._source.dims.get(name, ())
        if axis < len(coords) and coords[axis] is not None:
            return LabelIndex(coords[axis], (dims[axis] if axis < len(dims) else None) or name)
        return None

    def _get_axis_labels(self, name: str, axis: int) -> LabelIndex | None:
        if coords := self._get_coords(name, axis):
            return coords
        axis_labels = self._source.variable_info.get(name, DEFAULT_VARIABLE_INFO).axis_labels
        label_list = axis_labels[axis] if axis < len(axis_labels) else None
        return LabelIndex.from_label_list(label_list) if label_list else None

    def _check_unlabelled_axes(self) -> None:
        """Reject an array without labels that may be in the order of a reordered variable."""
        for (name, axis, labels), (other_name, other_axis, values) in product(
            self._reordered_axes, self._unlabelled_axes
        ):
            if other_labels := self._get_axis_labels(other_name, other_axis):
                is_same_axis = set(other_labels.texts) == set(labels.texts)
            else:  # BUGS text does not say which axes are paired
                is_bugs = self._get_info(other_name).index_origin == 1
                is_same_axis = is_bugs and (other_axis, values.shape[other_axis]) == (
                    axis,
                    len(labels),
                )
            if is_same_axis and other_name != name and varies_along_axis(values, other_axis):
                raise make_unlabelled_data_error(name)

    def _check_label_columns(self) -> None:
        """Reject a column that is named after a dimension, and has its coords in another order."""
        for dim, (name, coords) in self._positional_dims.items():
            column = self._unused_values.get(dim, 0)
            if np.ndim(column) == 1 and is_permuted(LabelIndex(list_labels(column)), coords):
                raise DataError(
                    f"the column {dim} is in a different order from {coords.description}, "
                    f"and {name} has no labels of its own",
                    hint=f"Sort the rows in the order of the coords, or make {dim} the index.",
                )

    def _check_shared_categories(self) -> None:
        """Check the categorical variables that are subscripts of the same axis."""
        categories = {
            name: LabelIndex.from_label_list(info.categories)
            for name, info in self.variable_info.items()
            if info.categories and not info.categories.dim
        }
        if len(categories) < 2:
            return
        first_by_axis: dict[tuple[str, int], LabelIndex] = {}
        for reference in iterate_references(self._program):
            for axis, subscript in enumerate(reference.subscripts):
                if isinstance(subscript, Reference) and subscript.name in categories:
                    index = categories[subscript.name]
                    first = first_by_axis.setdefault((reference.name, axis), index)
                    check_codes_consistent(reference.name, first, index)

    def _check_label_orders(self, names: Sequence[str]) -> None:
        """Reject new variables of a BUGS model that have the same labels in different orders.

        BUGS subscripts are positions, and nothing says which of the orders is intended.
        """
        infos = {name: info for name in names if (info := self._get_info(name)).index_origin == 1}
        first_by_labels: dict[frozenset[str], tuple[str, tuple[str, ...]]] = {}
        axis_labels = [(name, x, True) for name, info in infos.items() for x in info.axis_labels]
        categories = [(name, info.categories, False) for name, info in infos.items()]
        for name, label_list, is_axis in (*axis_labels, *categories):
            if label_list is None or label_list.dim:
                continue
            texts, key = label_list.texts, frozenset(label_list.texts)
            first_name, first_texts = first_by_labels.get(key, (name, texts))
            if texts != first_texts and len(texts) == len(first_texts) == len(key):
                raise DataError(
                    f"{first_name} and {name} have the same labels in different orders",
                    hint="Put them in one order with .reindex(), or convert them with "
                    ".to_numpy() to match by position.",
                )
            if is_axis:  # two categoricals may order the same labels differently
                first_by_labels.setdefault(key, (name, texts))
