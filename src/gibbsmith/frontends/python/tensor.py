"""Symbolic arrays: a shape, and a function from an index to the BUGS term of that element."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from gibbsmith.files.model_data.arrays import (
    MAX_DIMENSIONS,
    FloatArray,
    get_categories,
    is_categorical,
)
from gibbsmith.files.model_data.factors import Factor
from gibbsmith.frontends.labels import check_codes_unambiguous
from gibbsmith.frontends.python.ast_terms import make_literal, make_range
from gibbsmith.frontends.python.axes import (
    PLAIN_AXIS,
    TensorAxis,
    check_paired_dims,
    describe_data_axes,
    merge_axes,
)
from gibbsmith.frontends.python.builder import (
    get_current_builder,
    locate_errors,
    make_model_error,
    to_data_array,
)
from gibbsmith.posterior.draw_layout import IndexArray
from gibbsmith.syntax.ast import Call, Reference, Term

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

type Shape = tuple[int, ...]
type IndexTerms = tuple[Term, ...]
type AxisLike = int | tuple[int, ...] | None
type TensorLike = Tensor | ArrayLike | Sequence[TensorLike]

# AST nodes (empirical). A larger expression is stored as a model node, so that the model text
# grows linearly under reuse and long Python loops.
_MAX_INLINE_SIZE = 60

_ARITHMETIC_UFUNCS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_BOOLEAN_OPERATORS = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")
_NONNEGATIVE_FUNCTIONS = (
    *_BOOLEAN_OPERATORS,
    "exp",
    "sqrt",
    "abs",
    "ilogit",
    "phi",
    "icloglog",
    "step",
    "cosh",
)
SIGN_PRESERVING_FUNCTIONS = ("+", "*", "/", "ifelse", "min", "max", "round", "trunc")


def _make_operator_method(
    symbol: str, reflected: bool = False
) -> Callable[[Tensor, TensorLike], Tensor]:
    def apply_operator(self: Tensor, other: TensorLike) -> Tensor:
        return apply_elementwise(symbol, *((other, self) if reflected else (self, other)))

    return apply_operator


def _make_reduction_method(function: str) -> Callable[..., Tensor]:
    def apply_reduction(self: Tensor, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
        return self.operations.reduce_axes(function, self, axis, keepdims)

    return apply_reduction


class TensorOperations(NamedTuple):
    """The operations that `Tensor` delegates to modules that import this one.

    The package's `__init__` assigns them to `Tensor.operations`, which avoids an import cycle.
    """

    index_tensor: Callable[[Tensor, Any], Tensor]
    create_node: Callable[[str, Tensor], Tensor]
    reduce_axes: Callable[[str, Tensor, AxisLike, bool], Tensor]
    matmul: Callable[[TensorLike, TensorLike], Tensor]
    stack: Callable[[Any], Tensor]
    dispatch_numpy_call: Callable[[str, Sequence[Any], Mapping[str, Any]], Tensor]


class PositionalKey(NamedTuple):
    """An index in which every number is a position, even on an axis with numeric labels."""

    key: Any


class PositionalIndexer:
    """The object behind `tensor.iloc[key]`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __getitem__(self, key: Any) -> Tensor:
        return self.tensor[PositionalKey(key)]

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        self.tensor[PositionalKey(key)] = value


class DataView(NamedTuple):
    """The origin of a tensor that indexes or transposes a `Data`.

    `data` is that variable, `get_factor` returns its elements as labels, and `is_numeric` says
    whether they are numbers. `select_elements` repeats the indexing on another tensor.
    """

    data: Tensor
    get_factor: Callable[[], Factor]
    is_numeric: bool
    select_elements: Callable[[Tensor], Tensor]

    def compose(self, operation: Callable[[Tensor], Tensor]) -> DataView:
        """Return the view that results from applying `operation` to this one."""
        return self._replace(select_elements=lambda x: operation(self.select_elements(x)))


class Tensor:
    """A model variable or an expression of variables, with NumPy's operators and broadcasting.

    Parameters
    ----------
    shape
        The length of each axis.
    get_element
        Maps one 1-based subscript term per axis to the term of that element.
    name
        The variable's name, or None for an expression.
    storage_axes
        For each axis, the axis of the underlying variable if a BUGS range can slice it, else None.
    dims
        The dimension name of each axis, or None.
    axes
        The labels that each axis carries.
    view
        How the tensor derives from a `Data`, if it does so by indexing alone.
    values
        The elements, of shape `shape`, if they are known when the model is built.
    is_nonnegative, is_boolean
        Whether every element is known to be at least 0, or to be 0 or 1.
    expression_size
        An estimate of the number of AST nodes in one element.
    """

    operations: ClassVar[TensorOperations]
    __pandas_priority__ = 5000  # above DataFrame's 4000, so `column * tensor` calls `__rmul__`

    def __init__(
        self,
        shape: Shape,
        get_element: Callable[[IndexTerms], Term],
        *,
        name: str | None = None,
        storage_axes: tuple[int | None, ...] | None = None,
        dims: tuple[str | None, ...] | None = None,
        axes: tuple[TensorAxis, ...] | None = None,
        view: DataView | None = None,
        values: FloatArray | None = None,
        is_nonnegative: bool = False,
        is_boolean: bool = False,
        expression_size: int = 1,
    ) -> None:
        self.shape, self.get_element, self.name = shape, get_element, name
        self.storage_axes = storage_axes or (None,) * len(shape)
        self.dims = dims or (None,) * len(shape)
        self.axes, self.view = axes or (PLAIN_AXIS,) * len(shape), view
        self.values, self.is_nonnegative, self.is_boolean = values, is_nonnegative, is_boolean
        self.expression_size = expression_size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def iloc(self) -> PositionalIndexer:
        """An indexer that reads numbers as positions, even on an axis with numeric labels."""
        return PositionalIndexer(self)

    def reorder_axis(self, axis: int, order: IndexArray) -> Tensor:
        """Return the tensor with `axis` permuted by `order`. The caller sets that axis's labels."""
        if isinstance(self, ConstantTensor):
            result: Tensor = ConstantTensor(self.values.take(order, axis))
        else:
            key = PositionalKey((*(slice(None),) * axis, order))
            result = self.operations.index_tensor(self, key)
        result.axes = (*self.axes[:axis], PLAIN_AXIS, *self.axes[axis + 1 :])
        return result

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        """Return the tensor with its axes permuted to `axes`, or reversed by default."""
        order = list(range(self.ndim))[::-1] if axes is None else self.normalise_axes(tuple(axes))
        if len(order) != self.ndim:
            raise make_model_error(f"transpose needs each of the {self.ndim} axes once")
        return Tensor(
            tuple(self.shape[axis] for axis in order),
            lambda index: self.get_element(tuple(index[order.index(a)] for a in range(self.ndim))),
            storage_axes=tuple(self.storage_axes[axis] for axis in order),
            dims=tuple(self.dims[axis] for axis in order),
            axes=tuple(self.axes[axis] for axis in order),
            view=self.view and self.view.compose(lambda x: x.transpose(order)),
            values=None if self.values is None else self.values.transpose(order),
            is_nonnegative=self.is_nonnegative,
            is_boolean=self.is_boolean,
            expression_size=self.expression_size + 1,
        )

    def reshape(self, *shape: Any) -> Tensor:
        """Return the elements, in row-major order, as a tensor of the given `shape`."""
        try:
            positions = np.arange(self.size).reshape(*shape)
        except (TypeError, ValueError) as error:
            raise make_model_error(str(error)) from None
        source = self if self.ndim else self[None]
        return source.iloc[np.unravel_index(positions, source.shape)]

    def normalise_axes(self, axis: AxisLike) -> list[int]:
        """Return `axis` as a list of non-negative axes. None selects all axes."""
        requested_axes = (
            range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        )
        axes = [
            int(requested_axis % self.ndim)
            for requested_axis in requested_axes
            if requested_axis in range(-self.ndim, self.ndim)
        ]
        if len(set(axes)) < len(requested_axes):
            raise make_model_error(f"axis={axis} is invalid for an array of shape {self.shape}")
        return axes

    def get_broadcast_element(self, index: IndexTerms, core_rank: int = 0) -> Term:
        """Return the term at the broadcast `index`, spanning the last `core_rank` axes."""
        sizes = self.shape[: self.ndim - core_rank]
        trailing_index = index[len(index) - len(sizes) :]
        batch_index = [
            make_literal(1) if size == 1 else term
            for size, term in zip(sizes, trailing_index, strict=True)
        ]
        return self.get_element(
            (*batch_index, *(make_range(1, size) for size in self.shape[len(sizes) :]))
        )

    def ensure_sliceable_axes(self, core_rank: int) -> Tensor:
        """Return an equal tensor whose last `core_rank` axes BUGS can slice with ranges."""
        core_axes = self.storage_axes[self.ndim - core_rank :]
        if list(core_axes) == sorted(axis for axis in core_axes if axis is not None):
            return self
        return self.store_as_node()

    def store_as_node(self) -> Tensor:
        """Add a deterministic node equal to this tensor, and return it."""
        name = get_current_builder().generate_intermediate_name("step")
        return self.operations.create_node(name, self)

    sum, prod, mean = (
        _make_reduction_method("sum"),
        _make_reduction_method("prod"),
        _make_reduction_method("mean"),
    )
    min, max = _make_reduction_method("min"), _make_reduction_method("max")

    __add__, __radd__ = _make_operator_method("+"), _make_operator_method("+", True)
    __sub__, __rsub__ = _make_operator_method("-"), _make_operator_method("-", True)
    __mul__, __rmul__ = _make_operator_method("*"), _make_operator_method("*", True)
    __truediv__, __rtruediv__ = _make_operator_method("/"), _make_operator_method("/", True)
    __pow__, __rpow__ = _make_operator_method("^"), _make_operator_method("^", True)
    __and__, __rand__ = _make_operator_method("&&"), _make_operator_method("&&", True)
    __or__, __ror__ = _make_operator_method("||"), _make_operator_method("||", True)
    __lt__, __le__, __gt__, __ge__ = (
        _make_operator_method("<"),
        _make_operator_method("<="),
        _make_operator_method(">"),
        _make_operator_method(">="),
    )
    __eq__, __ne__ = _make_operator_method("=="), _make_operator_method("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return apply_elementwise("neg", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return apply_elementwise("abs", self)

    def __invert__(self) -> Tensor:
        return apply_elementwise("==", self, 0)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return self.operations.matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return to_tensor(other) @ self

    def __getitem__(self, key: Any) -> Tensor:
        return limit_expression_size(self.operations.index_tensor(self, key))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        raise make_model_error(
            f"{self.name or 'this expression'} is already defined",
            "To define a variable slice by slice, create it with gs.Array.",
        )

    def __len__(self) -> int:
        if not self.shape:
            raise make_model_error(
                f"{self.name or 'this expression'} is a scalar, and has no length"
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self.iloc[position] for position in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.operations.dispatch_numpy_call(name, inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Tensor:
        return self.operations.dispatch_numpy_call(function.__name__, inputs, options)

    def _raise_no_value_error(self, *_: Any, **__: Any) -> NoReturn:
        raise make_model_error(
            f"{self.name or 'this expression'} has no value until the model is sampled",
            "Use gs.math for functions, gs.math.where in place of if, and "
            "gs.Data(name, array)[z] to index an array by a variable.",
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _raise_no_value_error

    def _raise_floor_division_error(self, other: TensorLike) -> NoReturn:
        raise make_model_error("// and % are not supported in a model", "Use gs.math.trunc(a / b).")

    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _raise_floor_division_error

    def __repr__(self) -> str:
        return f"<{self.name or 'expression'} of shape {self.shape}>"


def make_reference(name: str, shape: Shape, index: IndexTerms) -> Reference:
    """Return the reference `name[index]`, with a blank subscript for each full axis of `shape`."""
    pairs = zip(shape, index, strict=True)
    return Reference(
        name, tuple(None if term == make_range(1, size) else term for size, term in pairs)
    )


class ConstantTensor(Tensor):
    """Unnamed, immutable `values`: a literal if a finite scalar, otherwise generated data."""

    values: FloatArray

    def __init__(
        self,
        values: FloatArray,
        name_prefix: str | None = None,
        axes: tuple[TensorAxis, ...] | None = None,
    ) -> None:
        def get_element(index: IndexTerms) -> Term:
            if not values.ndim and np.isfinite(values):
                return make_literal(float(values))
            return make_reference(
                get_current_builder().intern_constant(values, name_prefix), values.shape, index
            )

        super().__init__(
            values.shape,
            get_element,
            storage_axes=tuple(range(values.ndim)),
            axes=axes,
            values=values,
            is_nonnegative=not (values < 0).any(),
        )


def to_tensor(value: TensorLike, description: str = "an operand") -> Tensor:
    """Convert numbers, or a list containing tensors, to a tensor. Errors name `description`."""
    if isinstance(value, Tensor):
        return value
    if value is None:
        raise make_model_error(f"{description} is None", "Give a number, an array or a variable.")
    if _contains_tensor(value):
        return Tensor.operations.stack(value)
    if is_categorical(value):
        with locate_errors():
            check_codes_unambiguous(description, get_categories(value))
    return make_constant(to_data_array(description, value), value)


def make_constant(
    values: FloatArray, original: Any, name_prefix: str | None = None
) -> ConstantTensor:
    """Return the tensor of `values`, with the axis labels of the user's value `original`."""
    return ConstantTensor(values, name_prefix, describe_data_axes(values, original))


def get_broadcast_keys(shape: Shape) -> list[Hashable]:
    """Return keys for `align_tensors` that are equal for the axes that broadcasting pairs."""
    return [(len(shape) - axis, size) for axis, size in enumerate(shape)]


def align_tensors(
    tensors: Sequence[Tensor], keys: Sequence[Sequence[Hashable]], target_name: str | None = None
) -> tuple[list[Tensor], dict[Hashable, TensorAxis]]:
    """Permute the axes of `tensors` so that axes with equal `keys` agree by label.

    Return the tensors, and the merged axis for each key. If `target_name` is given, the first
    tensor is that variable, and is not permuted.
    """
    if any(tensor.ndim > 1 for tensor in tensors):
        check_paired_dims([tensor.axes for tensor in tensors], keys)
    members: dict[Hashable, list[tuple[int, int]]] = {}
    for tensor_index, tensor_keys in enumerate(keys):
        for axis, key in enumerate(tensor_keys):
            members.setdefault(key, []).append((tensor_index, axis))
    aligned, merged_axes = list(tensors), {}
    for key, pairs in members.items():
        axes = [tensors[tensor_index].axes[axis] for tensor_index, axis in pairs]
        if len(pairs) == 1 or all(axis is PLAIN_AXIS for axis in axes):
            merged_axes[key] = axes[0]
            continue
        names = [tensors[tensor_index].name or "an operand" for tensor_index, _ in pairs]
        is_first_fixed = target_name is not None and pairs[0][0] == 0
        if target_name is not None and is_first_fixed:
            names[0] = target_name
        merged_axes[key], orders = merge_axes(axes, names, is_first_fixed)
        for (tensor_index, axis), order in zip(pairs, orders, strict=True):
            if order is not None:
                aligned[tensor_index] = aligned[tensor_index].reorder_axis(axis, order)
    return aligned, merged_axes


def broadcast_tensors(
    tensors: Sequence[Tensor],
) -> tuple[list[Tensor], Shape, tuple[TensorAxis, ...]]:
    """Return `tensors` aligned by label, and the shape and axes of their broadcast."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    if not shape:
        return list(tensors), shape, ()
    aligned, axes = align_tensors(tensors, [get_broadcast_keys(x.shape) for x in tensors])
    return aligned, shape, tuple(axes[key] for key in get_broadcast_keys(shape))


def align_product(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the operands of a matrix product, with their last axes in the same label order."""
    left_keys: list[Hashable] = [*(("left", axis) for axis in range(left.ndim - 1)), "inner"]
    right_keys: list[Hashable] = [*(("right", axis) for axis in range(right.ndim - 1)), "inner"]
    (left, right), _ = align_tensors([left, right], [left_keys, right_keys])
    return left, right


def check_numeric_use(tensor: Tensor) -> None:
    """Raise `ModelError` if `tensor` is categorical `Data` whose categories are numbers."""
    if tensor.view is not None and not tensor.view.is_numeric:
        with locate_errors():
            check_codes_unambiguous(str(tensor.view.data.name), tensor.view.get_factor().categories)


def _contains_tensor(value: Any, depth: int = MAX_DIMENSIONS) -> bool:
    if isinstance(value, list | tuple) and depth:
        return any(_contains_tensor(item, depth - 1) for item in value)
    return isinstance(value, Tensor)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the broadcast of `shapes`, or raise `ModelError` if they are incompatible."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise make_model_error(
            f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together",
            "Add an axis, as in a[:, None], or select an element for each row, as in a[group].",
        ) from None


def limit_expression_size(tensor: Tensor) -> Tensor:
    """Return `tensor`, stored as a node if its expression exceeds `_MAX_INLINE_SIZE`."""
    return tensor.store_as_node() if tensor.expression_size > _MAX_INLINE_SIZE else tensor


def apply_elementwise(function: str, *operands: TensorLike) -> Tensor:
    """Apply the scalar BUGS `function` or operator to `operands`, with broadcasting."""
    tensors, shape, axes = broadcast_tensors([to_tensor(operand) for operand in operands])
    for tensor in tensors:
        check_numeric_use(tensor)
    constant_values = [tensor.values for tensor in tensors if isinstance(tensor, ConstantTensor)]
    if function in _ARITHMETIC_UFUNCS and len(constant_values) == len(tensors):
        with np.errstate(all="ignore"):
            return ConstantTensor(
                np.asarray(_ARITHMETIC_UFUNCS[function](*constant_values)), axes=axes
            )
    nonnegative_flags = [tensor.is_nonnegative for tensor in tensors]
    return limit_expression_size(
        Tensor(
            shape,
            lambda index: Call(
                function, tuple([tensor.get_broadcast_element(index) for tensor in tensors])
            ),
            dims=next(
                (tensor.dims for tensor in tensors if tensor.shape == shape and any(tensor.dims)),
                None,
            ),
            axes=axes,
            is_nonnegative=function in _NONNEGATIVE_FUNCTIONS
            or (function in SIGN_PRESERVING_FUNCTIONS and all(nonnegative_flags))
            or (function == "^" and nonnegative_flags[0]),
            is_boolean=function in _BOOLEAN_OPERATORS,
            expression_size=1 + sum(tensor.expression_size for tensor in tensors),
        )
    )
