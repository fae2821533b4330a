"""Named variables, and generation of the loops and relations that define their elements."""

import copy
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, Literal, NoReturn

import numpy as np

from gibbsmith.errors import DataError
from gibbsmith.files.model_data import arrays
from gibbsmith.files.model_data.factors import Factor, factorise, is_numeric
from gibbsmith.frontends.censoring import Between
from gibbsmith.frontends.labels import (
    LabelIndex,
    apply_axis_orders,
    encode_labels,
    get_initial_number_meaning,
)
from gibbsmith.frontends.python.ast_terms import make_literal
from gibbsmith.frontends.python.axes import PLAIN_AXIS, TensorAxis
from gibbsmith.frontends.python.builder import (
    get_caller_location,
    get_current_builder,
    locate_errors,
    make_model_error,
    to_data_array,
)
from gibbsmith.frontends.python.indexing import has_boolean_dtype, index_tensor, to_numpy_key
from gibbsmith.frontends.python.observations import (
    align_to_dims,
    get_coords,
    read_observations,
)
from gibbsmith.frontends.python.relations import add_relation
from gibbsmith.frontends.python.shapes import (
    DimsLike,
    SizeLike,
    check_broadcastable,
    normalise_dims,
    normalise_size,
    resolve_shape,
)
from gibbsmith.frontends.python.tensor import (
    DataView,
    IndexTerms,
    Shape,
    Tensor,
    TensorLike,
    align_tensors,
    broadcast_shapes,
    check_numeric_use,
    get_broadcast_keys,
    make_constant,
    make_reference,
    to_tensor,
)
from gibbsmith.syntax.ast import BoundsClause, Call, Declaration, Term
from gibbsmith.syntax.variable_info import NumberMeaning, ValueConstraint

type SupportKind = Literal["real", "nonnegative", "counts", "categories"]


class ModelVariable(Tensor):
    """A tensor with a name in the model."""

    name: str

    def __init__(
        self, name: str, shape: Shape, dims: DimsLike = None, axes: Sequence[TensorAxis] = ()
    ) -> None:
        builder = get_current_builder()
        arrays.check_shape(name, shape)
        if 0 in shape:
            raise make_model_error(f"{name} would have no elements: its shape is {shape}")
        dim_names = normalise_dims(dims)
        builder.register_name(name, dim_names)

        def get_element(index: IndexTerms) -> Term:
            if get_current_builder() is not builder:
                raise make_model_error(
                    f"{name} belongs to another model", "Define it again in this one."
                )
            return make_reference(name, shape, index)

        all_axes = list(axes or [PLAIN_AXIS] * len(shape))
        for axis, dim in enumerate(dim_names):
            if dim is not None:
                all_axes[axis] = all_axes[axis]._replace(labels=builder.coords[dim])
        super().__init__(
            shape,
            get_element,
            name=name,
            storage_axes=tuple(range(len(shape))),
            dims=dim_names,
            axes=tuple(all_axes),
        )

    def record_axis_labels(self) -> None:
        """Record the labels of the axes without coords, for replacement data and inits."""
        for axis, (dim, tensor_axis) in enumerate(zip(self.dims, self.axes, strict=True)):
            if dim is None and tensor_axis.labels and not tensor_axis.labels.may_be_row_numbers:
                get_current_builder().record_axis_labels(self.name, axis, tensor_axis.labels)

    def add_declaration(self, data: arrays.FloatArray | None) -> None:
        """Declare the variable's shape, and store `data` of that shape unless it is None.

        The declaration prevents replacement data from being longer than the loops that read it.
        """
        builder = get_current_builder()
        if data is not None:
            builder.data[self.name] = data
        builder.declarations.append(
            Declaration(self.name, tuple(map(make_literal, self.shape)), get_caller_location())
        )


class Data(ModelVariable):
    """Constant `values` with a `name`, which `explain` shows. A random variable can index them.

    `dims` names the coords of each axis.
    """

    def __init__(self, name: str, values: Any, *, dims: DimsLike = None) -> None:
        builder = get_current_builder()
        builder.check_name(name)
        original, conversion_error = copy.copy(values), None
        has_numbers = is_numeric(values)
        try:
            array = to_data_array(name, values)
        except DataError as error:
            if has_numbers or not builder.coords:
                raise
            array, conversion_error = factorise(name, values).to_float_codes(), error
        shape = resolve_shape(name, None, dims, array.shape)
        constant, orders = align_to_dims(name, make_constant(array, values), normalise_dims(dims))
        axes = [
            PLAIN_AXIS
            if tensor_axis.labels and tensor_axis.labels.dim
            else tensor_axis._replace(data_axes=frozenset({(name, axis)}))
            for axis, tensor_axis in enumerate(constant.axes)
        ]
        super().__init__(name, shape, dims, axes)

        @cache
        def get_factor() -> Factor:
            factor = factorise(name, original)
            return factor._replace(codes=apply_axis_orders(factor.codes, orders))

        def raise_conversion_error(index: IndexTerms) -> NoReturn:
            assert conversion_error is not None
            raise conversion_error

        if conversion_error:  # text can index an axis with labels, but has no numeric value
            self.get_element = raise_conversion_error
        if conversion_error or arrays.is_categorical(values):
            builder.update_info(
                name, categories=LabelIndex(get_factor().categories).to_label_list()
            )
        self.values = constant.values
        self.view = DataView(self, get_factor, has_numbers, lambda tensor: tensor)
        self.add_declaration(constant.values)
        self.record_axis_labels()
        builder.record_row_index(name, values)
        self.is_nonnegative, self.is_boolean = constant.is_nonnegative, has_boolean_dtype(values)
        if self.is_nonnegative:
            builder.nonnegative_data_names.add(name)


class Deterministic(ModelVariable):
    """The expression `value` with a `name`, so that it can be monitored.

    `dims` names the coords of each axis.
    """

    def __init__(self, name: str, value: TensorLike, *, dims: DimsLike = None) -> None:
        get_current_builder().check_name(name)
        tensor = to_tensor(value, name)
        if isinstance(tensor, DistributionSpec):
            tensor.raise_unnamed_error()
        dims = tensor.dims if dims is None and any(tensor.dims) else dims
        shape = resolve_shape(name, None, dims, None, tensor.shape)
        check_broadcastable(name, shape, "its value", tensor.shape)
        tensor, axes = _align_value(name, _make_target(shape, dims), tensor)
        super().__init__(name, shape, dims, axes)
        self.is_nonnegative, self.is_boolean = tensor.is_nonnegative, tensor.is_boolean
        add_relation(self, tensor.get_broadcast_element)


class Array(ModelVariable):
    """A variable defined slice by slice, each by a value or an unnamed distribution.

    Its shape comes from `size`, `dims` or the `observed` data. A slice may depend on other
    elements, which expresses a recursion::

        x = gs.Array("x", size=100)
        x[0] = gs.Normal(mean=0, sd=10)
        x[1:] = gs.Normal(mean=x[:-1], sd=1)
    """

    def __init__(
        self, name: str, *, size: SizeLike = None, dims: DimsLike = None, observed: Any = None
    ) -> None:
        builder = get_current_builder()
        builder.check_name(name)
        if isinstance(observed, Between):
            raise make_model_error(
                f"{name} is a gs.Array, and cannot be censored", "Use gs.Interval."
            )
        data = None if observed is None else read_observations(name, observed).values
        shape = resolve_shape(name, size, dims, None if data is None else data.shape)
        if not shape:
            raise make_model_error(f"{name} needs a size or dims")
        orders: list[Any] = []
        if data is not None:
            data, orders = align_to_dims(name, data, normalise_dims(dims))
        super().__init__(name, shape, dims, () if data is None else _strip_data_flags(data.axes))
        self._observed, self._axis_orders = observed, orders
        self._defined_mask = np.zeros(shape, dtype=bool)
        self._categorical_mask = np.zeros(shape, dtype=bool)
        self.record_axis_labels()
        builder.record_row_index(name, observed)
        if arrays.is_categorical(observed):
            categories = LabelIndex(arrays.get_categories(observed))
            builder.update_info(name, categories=categories.to_label_list())
        self._one_based_array: Array | None = None
        self.add_declaration(None if data is None else data.values)

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        numpy_key, target = to_numpy_key(self, key), index_tensor(self, key)
        if self._defined_mask[numpy_key].any():
            raise make_model_error(
                f"some of these elements of {self.name} are already defined",
                "Each element is defined once; a model has no reassignment.",
            )
        tensor = to_tensor(value, self.name)
        check_broadcastable(f"this slice of {self.name}", target.shape, "its value", tensor.shape)
        if not isinstance(tensor, DistributionSpec):
            add_relation(target, _align_value(self.name, target, tensor)[0].get_broadcast_element)
        else:
            distribution, _ = tensor.align_to_target(self.name, target)
            if distribution.support == "categories":
                self._define_categories(key, numpy_key, distribution)
            else:
                distribution.add_stochastic_relation(target)
        self._defined_mask[numpy_key] = True

    def _define_categories(self, key: Any, numpy_key: Any, distribution: DistributionSpec) -> None:
        builder = get_current_builder()
        labels = distribution.category_labels
        if self._one_based_array is None:
            node_name = builder.generate_unique_name(f"{self.name}.from1")
            self._one_based_array = Array(node_name, size=self.shape, dims=self.dims)
            self._one_based_array.axes = self.axes
            builder.update_info(node_name, display_name=self.name)
            if self._observed is None:
                _record_categories(self.name, labels, "codes")
        self._categorical_mask[numpy_key] = True
        offsets = tuple(np.flatnonzero(self._categorical_mask).tolist())
        builder.update_info(
            self._one_based_array.name,
            element_offsets=None if len(offsets) == self.size else offsets,
        )
        if (data := builder.data.get(self.name)) is not None:
            one_based_data = builder.data.setdefault(
                self._one_based_array.name, np.full(self.shape, np.nan)
            )
            codes = data[numpy_key]
            if labels:
                factor = factorise(self.name, self._observed)
                selected_codes = apply_axis_orders(factor.codes, self._axis_orders)[numpy_key]
                factor = factor._replace(codes=np.asarray(selected_codes))
                with locate_errors():
                    meaning = get_initial_number_meaning(factor, labels)
                    codes, meaning = encode_labels(self.name, factor, labels, meaning)
                _record_categories(self.name, labels, meaning)
            one_based_data[numpy_key], data[numpy_key] = distribution.to_one_based(codes), np.nan
        distribution.add_stochastic_relation(
            one_based_slice := index_tensor(self._one_based_array, key)
        )
        add_relation(index_tensor(self, key), (one_based_slice - 1).get_broadcast_element)


class DistributionSpec(Tensor):
    """An unnamed BUGS distribution. Its shape is the batch shape followed by `event_shape`.

    Parameters
    ----------
    bugs_name
        The distribution's name in BUGS.
    parameters
        Each parameter in BUGS order, with its core rank: 0 for a scalar, 1 a vector, 2 a matrix.
    event_shape
        The shape of one draw.
    support
        The kind of values that a draw takes.
    lower, upper
        Truncation bounds, which broadcast with the batch shape.
    """

    def __init__(
        self,
        bugs_name: str,
        parameters: Sequence[tuple[Tensor, int]],
        event_shape: Shape,
        support: SupportKind,
        lower: Tensor | None = None,
        upper: Tensor | None = None,
    ) -> None:
        self.bugs_name, self.event_shape, self.support = bugs_name, event_shape, support
        self.parameters = list(parameters)
        for tensor, _ in parameters:
            check_numeric_use(tensor)
        self.truncation_bounds = (lower, upper)
        batch_shapes = [tensor.shape[: tensor.ndim - rank] for tensor, rank in parameters]
        batch_shape = broadcast_shapes(
            *batch_shapes, *(bound.shape for bound in self.truncation_bounds if bound is not None)
        )
        is_nonnegative = support != "real" or (lower is not None and lower.is_nonnegative)
        super().__init__(
            batch_shape + event_shape, self.raise_unnamed_error, is_nonnegative=is_nonnegative
        )

    @property
    def is_ordered(self) -> bool:
        return self.bugs_name.startswith("dordered")

    @property
    def category_count(self) -> int | None:
        """The number of values of a categorical or Bernoulli distribution, or else None."""
        if self.support != "categories":
            return 2 if self.bugs_name == "dbern" else None
        return self.parameters[-1][0].shape[-1] + self.is_ordered

    @property
    def category_labels(self) -> LabelIndex | None:
        """The labels of the categories, if the axis of the probabilities has any."""
        if self.support != "categories" or self.is_ordered:
            return None
        labels = self.parameters[-1][0].axes[-1].labels
        return None if labels is None or labels.may_be_row_numbers else labels

    def align_to_target(
        self, name: str, target: Tensor
    ) -> tuple[DistributionSpec, tuple[TensorAxis, ...]]:
        """Return a copy whose parameters agree by label with `target`, and the target's axes."""
        bounds = [(bound, 0) for bound in self.truncation_bounds if bound is not None]
        operands = [(target, len(self.event_shape)), *self.parameters, *bounds]
        keys = [_get_parameter_keys(tensor.shape, rank) for tensor, rank in operands]
        # The second axis of a matrix variable may have coords of its own.
        keys[0] = [key if key not in keys[0][:axis] else axis for axis, key in enumerate(keys[0])]
        tensors, axes = align_tensors([tensor for tensor, _ in operands], keys, name)
        aligned, result = iter(tensors[1:]), copy.copy(self)
        result.parameters = [
            (next(aligned).ensure_sliceable_axes(rank), rank) for _, rank in self.parameters
        ]
        lower, upper = (None if x is None else next(aligned) for x in self.truncation_bounds)
        result.truncation_bounds = lower, upper
        return result, _strip_data_flags([axes[key] for key in keys[0]])

    def raise_unnamed_error(self, *_: Any) -> NoReturn:
        """Raise the error for an unnamed distribution that is used as a value."""
        raise make_model_error(
            "a distribution with no name can only be assigned to a slice of a gs.Array",
            'Give it a name first, as in gs.Normal("x", mean=0, sd=1).',
        )

    def add_stochastic_relation(self, target: Tensor) -> None:
        """Add the relation target ~ distribution."""

        def build_distribution_call(index: IndexTerms) -> Term:
            return Call(
                self.bugs_name,
                tuple(
                    parameter.get_broadcast_element(index, rank)
                    for parameter, rank in self.parameters
                ),
            )

        def build_bounds(index: IndexTerms) -> BoundsClause | None:
            lower, upper = (
                None if bound is None else bound.get_broadcast_element(index)
                for bound in self.truncation_bounds
            )
            return BoundsClause("T", lower, upper) if lower or upper else None

        add_relation(target, build_distribution_call, len(self.event_shape), build_bounds)

    def to_one_based(self, observed: arrays.FloatArray) -> arrays.FloatArray:
        """Validate the 0-based `observed` categories, and return them 1-based, as in BUGS."""
        max_category = (self.category_count or 0) - 1
        if (is_out_of_range := (observed < 0) | (observed > max_category)).any():
            raise make_model_error(
                f"{np.asarray(observed)[is_out_of_range].flat[0]:g} is observed, "
                "and is not a category",
                f"In Python, these categories count from 0 to {max_category}.",
            )
        return np.asarray(observed + 1)

    def create_variable(self, name: str, size: SizeLike, dims: DimsLike, observed: Any) -> Tensor:
        """Add a variable `name` with this distribution, and return it.

        `size` is the batch shape, `dims` names the axes, and `observed` is data or a `Between`.
        """
        builder = get_current_builder()
        builder.check_name(name)
        if isinstance(observed, Between) and self.event_shape:
            raise make_model_error(f"{name} is multivariate, and cannot be censored")
        observations = None
        if observed is not None:
            is_discrete = self.support in ("counts", "categories")
            observations = read_observations(
                name,
                observed,
                self.category_labels,
                self.category_count,
                is_discrete,
                self.is_ordered,
            )
        size = None if size is None else normalise_size(name, size) + self.event_shape
        data_shape = observations.values.shape if observations else None
        shape = resolve_shape(name, size, dims, data_shape, self.shape)
        check_broadcastable(name, shape, "its parameters", self.shape)
        if shape[len(shape) - len(self.event_shape) :] != self.event_shape:
            raise make_model_error(
                f"{name} has shape {shape}, but each draw of it has shape {self.event_shape}"
            )
        if observations:
            observations = observations.align_to_dims(name, normalise_dims(dims))
        target = observations.values if observations else _make_target(shape, dims)
        distribution, axes = self.align_to_target(name, target)

        is_categorical = self.support == "categories"
        data = observations.values.values if observations else None
        if is_categorical and data is not None:
            data = self.to_one_based(data)
        node_name = builder.generate_unique_name(f"{name}.from1") if is_categorical else name
        result = node = ModelVariable(node_name, shape, dims, axes)
        node.is_nonnegative = self.is_nonnegative
        if is_categorical:
            builder.update_info(node_name, display_name=name)
        if data is not None:
            node.add_declaration(data)
        distribution.add_stochastic_relation(node)
        limits_name = None
        if observations and observations.limits is not None:
            limits_name = _add_censoring(name, node, observations.limits + is_categorical, dims)
        if is_categorical:
            # Other relations read the node directly, so that mu[z] needs no arithmetic.
            result = Deterministic(name, node - 1, dims=dims)
            result.get_element, result.storage_axes = (node - 1).get_element, (None,) * node.ndim
            result.is_nonnegative = True
            max_category = (self.category_count or 0) - 1
            requirement = f"its categories count from 0 to {max_category}"
            builder.add_constraint(name, ValueConstraint(requirement, 0, max_category))
        result.record_axis_labels()
        if observations:
            _record_categories(name, observations.categories, observations.number_meaning)
            builder.record_row_index(name, observed[0] if limits_name else observed)
            builder.update_info(name, limits_name=limits_name, is_discrete=is_discrete)
        else:
            _record_categories(name, self.category_labels, "codes")
        return result


def _add_censoring(name: str, node: Tensor, limits: arrays.FloatArray, dims: DimsLike) -> str:
    """Constrain `node` to `limits`, of shape (*node.shape, 2), and return their data name."""
    builder = get_current_builder()
    limits_name = builder.add_generated_data(limits, f"{name}.limits")
    limits_tensor = Tensor(
        limits.shape,
        lambda index: make_reference(limits_name, limits.shape, index),
        storage_axes=tuple(range(limits.ndim)),
    )
    censoring = DistributionSpec("dinterval", [(node, 0), (limits_tensor, 1)], (), "counts")
    censoring.create_variable(
        builder.generate_unique_name(f"{name}.within"), None, dims, np.ones(node.shape)
    )
    return limits_name


def _record_categories(
    name: str, categories: LabelIndex | None, number_meaning: NumberMeaning | None
) -> None:
    """Record the labels that `name` encodes, for replacement data and starting values."""
    if categories:
        # Even after labels, numbers may be codes, because draws and predictions are.
        get_current_builder().update_info(
            name,
            categories=categories.to_label_list(),
            number_meaning="codes" if number_meaning == "codes" else None,
        )


def _make_target(shape: Shape, dims: DimsLike) -> Tensor:
    """Return a placeholder with the `shape` and the coords of a variable that is being defined."""
    axes = tuple(TensorAxis(labels) for labels in get_coords(normalise_dims(dims)))
    return Tensor(shape, lambda index: make_literal(0), axes=axes)


def _align_value(name: str, target: Tensor, value: Tensor) -> tuple[Tensor, list[TensorAxis]]:
    """Return `value` in the order of the labels of `target`, and the target's axes."""
    keys = [get_broadcast_keys(target.shape), get_broadcast_keys(value.shape)]
    (_, aligned), axes = align_tensors([target, value], keys, name)
    return aligned, [axes[key] for key in keys[0]]


def _get_parameter_keys(shape: Shape, core_rank: int) -> list[Hashable]:
    """Return alignment keys that pair batch axes by broadcasting, and core axes by length."""
    batch_rank = len(shape) - core_rank
    return [*get_broadcast_keys(shape[:batch_rank]), *(("core", n) for n in shape[batch_rank:])]


def _strip_data_flags(axes: Sequence[TensorAxis]) -> tuple[TensorAxis, ...]:
    """Return `axes` for a random variable, which has labels but holds no constant array."""
    return tuple(TensorAxis(axis.labels, is_reordered=axis.is_reordered) for axis in axes)
