"""Functions of model variables, exposed as `gs.math`. They broadcast as NumPy's do."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gibbsmith.frontends.python.axes import PLAIN_AXIS, TensorAxis
from gibbsmith.frontends.python.builder import get_current_builder, make_model_error
from gibbsmith.frontends.python.relations import add_relation
from gibbsmith.frontends.python.tensor import (
    AxisLike,
    Shape,
    Tensor,
    TensorLike,
    align_product,
    align_tensors,
    apply_elementwise,
    broadcast_shapes,
    limit_expression_size,
    to_tensor,
)
from gibbsmith.frontends.python.variables import Array, ModelVariable
from gibbsmith.syntax.ast import Call


def _make_unary_function(function: str) -> Callable[[TensorLike], Tensor]:
    return lambda x: apply_elementwise(function, x)


abs, sqrt, exp, log = (
    _make_unary_function("abs"),
    _make_unary_function("sqrt"),
    _make_unary_function("exp"),
    _make_unary_function("log"),
)
logit, invlogit = _make_unary_function("logit"), _make_unary_function("ilogit")
probit, invprobit = _make_unary_function("probit"), _make_unary_function("phi")
cloglog, invcloglog = _make_unary_function("cloglog"), _make_unary_function("icloglog")
expit = sigmoid = invlogit
log1p, expm1 = _make_unary_function("log1p"), _make_unary_function("expm1")
log10 = _make_unary_function("log10")
loggamma, logfactorial = _make_unary_function("loggam"), _make_unary_function("logfact")
step, round, trunc = (
    _make_unary_function("step"),
    _make_unary_function("round"),
    _make_unary_function("trunc"),
)
sin, cos, tan = (
    _make_unary_function("sin"),
    _make_unary_function("cos"),
    _make_unary_function("tan"),
)
sinh, cosh, tanh = (
    _make_unary_function("sinh"),
    _make_unary_function("cosh"),
    _make_unary_function("tanh"),
)
arcsin, arccos, arctan = (
    _make_unary_function("arcsin"),
    _make_unary_function("arccos"),
    _make_unary_function("arctan"),
)
arcsinh, arccosh, arctanh = (
    _make_unary_function("arcsinh"),
    _make_unary_function("arccosh"),
    _make_unary_function("arctanh"),
)


def square(x: TensorLike) -> Tensor:
    """Return `x` squared."""
    return to_tensor(x) ** 2


def where(condition: TensorLike, if_true: TensorLike, if_false: TensorLike) -> Tensor:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere."""
    return apply_elementwise("ifelse", condition, if_true, if_false)


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the elementwise minimum of `a` and `b`."""
    return apply_elementwise("min", a, b)


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the elementwise maximum of `a` and `b`."""
    return apply_elementwise("max", a, b)


def clip(x: TensorLike, lower: TensorLike | None, upper: TensorLike | None) -> Tensor:
    """Return `x` limited to the interval from `lower` to `upper`. None omits a bound."""
    x = to_tensor(x) if lower is None else maximum(x, lower)
    return x if upper is None else minimum(x, upper)


def reduce_axes(
    function: str, x: TensorLike, axis: AxisLike = None, keepdims: bool = False
) -> Tensor:
    """Reduce `x` over `axis` with the BUGS `function`. `keepdims` retains axes of length 1."""
    tensor = to_tensor(x)
    reduced_axes = sorted(tensor.normalise_axes(axis))
    kept_axes = [axis_index for axis_index in range(tensor.ndim) if axis_index not in reduced_axes]
    if not all(tensor.shape[axis_index] for axis_index in reduced_axes):
        raise make_model_error(
            f"{function} cannot reduce an empty axis: the shape is {tensor.shape}"
        )
    operand = tensor.transpose(kept_axes + reduced_axes).ensure_sliceable_axes(len(reduced_axes))
    result = Tensor(
        operand.shape[: len(kept_axes)],
        lambda index: Call(function, (operand.get_broadcast_element(index, len(reduced_axes)),)),
        dims=operand.dims[: len(kept_axes)],
        axes=operand.axes[: len(kept_axes)],
        is_nonnegative=function == "sd" or (tensor.is_nonnegative and function != "logdet"),
        expression_size=operand.expression_size + 1,
    )
    if keepdims:
        return result[
            tuple(
                None if axis_index in reduced_axes else slice(None)
                for axis_index in range(tensor.ndim)
            )
        ]
    return limit_expression_size(result)


def _make_reduction_function(function: str) -> Callable[..., Tensor]:
    return lambda x, axis=None, keepdims=False: reduce_axes(function, x, axis, keepdims)


sum, prod, mean = (
    _make_reduction_function("sum"),
    _make_reduction_function("prod"),
    _make_reduction_function("mean"),
)
min, max = _make_reduction_function("min"), _make_reduction_function("max")
sd = _make_reduction_function("sd")  # with divisor n - 1


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the matrix product `a @ b`, broadcasting over leading axes."""
    left, right = to_tensor(a), to_tensor(b)
    if not (left.ndim and right.ndim) or left.shape[-1] != right.shape[-2:][0]:
        raise make_model_error(
            f"the shapes {left.shape} and {right.shape} are incompatible in a matrix product"
        )
    if right.ndim > 1:
        right = right.transpose([*range(right.ndim - 2), -1, -2])
    left, right = align_product(left, right)
    rows, columns = left.ensure_sliceable_axes(1), right.ensure_sliceable_axes(1)
    if rows.ndim > 1 and columns.ndim > 1:
        rows, columns = rows[..., None, :], columns[..., None, :, :]
    shape = broadcast_shapes(rows.shape[:-1], columns.shape[:-1])
    outer_axes = left.axes[-2:-1] + right.axes[-2:-1]
    return limit_expression_size(
        Tensor(
            shape,
            lambda index: Call(
                "inprod",
                (rows.get_broadcast_element(index, 1), columns.get_broadcast_element(index, 1)),
            ),
            axes=(PLAIN_AXIS,) * (len(shape) - len(outer_axes)) + outer_axes,
            is_nonnegative=rows.is_nonnegative and columns.is_nonnegative,
            expression_size=rows.expression_size + columns.expression_size + 1,
        )
    )


def dot(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the product of the vectors or matrices `a` and `b`."""
    if to_tensor(b).ndim > 2:
        raise make_model_error(
            "dot takes vectors and matrices", "For stacks of matrices, use a @ b."
        )
    return matmul(a, b)


def interp(x: TensorLike, grid: TensorLike, values: TensorLike) -> Tensor:
    """Interpolate linearly at `x`, with constant extrapolation.

    `grid` and `values` are vectors of equal length. The result has the shape of `x`.
    """
    point, xs, ys = to_tensor(x), to_tensor(grid), to_tensor(values)
    if xs.ndim != 1 or xs.shape != ys.shape:
        raise make_model_error(
            f"interp needs two vectors of equal length, not shapes {xs.shape} and {ys.shape}"
        )
    xs, ys = xs.ensure_sliceable_axes(1), ys.ensure_sliceable_axes(1)
    return Tensor(
        point.shape,
        lambda index: Call(
            "interp.lin",
            (
                point.get_broadcast_element(index),
                xs.get_broadcast_element((), 1),
                ys.get_broadcast_element((), 1),
            ),
        ),
        axes=point.axes,
        expression_size=point.expression_size + xs.expression_size + ys.expression_size,
    )


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """Return exp(`x`), normalised to sum to 1 along `axis`."""
    tensor = to_tensor(x)
    weights = exp(tensor - max(tensor, axis, keepdims=True).store_as_node()).store_as_node()
    return weights / sum(weights, axis, keepdims=True).store_as_node()


def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Return the cumulative sum of `x` along `axis`, or of the flattened `x` by default."""
    return _accumulate_along_axis("+", "cumsum", x, axis)


def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Return the cumulative product of `x` along `axis`, or of the flattened `x` by default."""
    return _accumulate_along_axis("*", "cumprod", x, axis)


def _accumulate_along_axis(
    operator: str, name_prefix: str, x: TensorLike, axis: int | None
) -> Tensor:
    tensor = to_tensor(x)
    if axis is None and tensor.ndim != 1:
        tensor = tensor.reshape(-1)
    leading_slices = (slice(None),) * tensor.normalise_axes(axis or 0)[0]
    first, earlier, later = (
        (*leading_slices, 0),
        (*leading_slices, slice(-1)),
        (*leading_slices, slice(1, None)),
    )
    result = _create_intermediate_array(name_prefix, tensor.shape, [tensor])
    result[first] = tensor.iloc[first]
    result[later] = apply_elementwise(operator, result[earlier], tensor[later])
    result.axes = tensor.axes
    return result


def stack(parts: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join `parts`, which have equal shapes, along a new `axis`."""
    tensors = [to_tensor(part) for part in parts]
    if len({tensor.shape for tensor in tensors}) != 1:
        raise make_model_error(f"cannot stack the shapes {[tensor.shape for tensor in tensors]}")
    leading_slices = (slice(None),) * tensors[0][None].normalise_axes(axis)[0]
    return concatenate([tensor[(*leading_slices, None)] for tensor in tensors], axis)


def concatenate(parts: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join `parts` along an existing `axis`. A scalar counts as a vector of length 1."""
    tensors = [tensor if tensor.ndim else tensor[None] for tensor in map(to_tensor, parts)]
    axis = tensors[0].normalise_axes(axis)[0] if tensors else 0
    other_axes = {(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in tensors}
    if len(other_axes) != 1:
        raise make_model_error(
            f"cannot join the shapes {[tensor.shape for tensor in tensors]} along axis {axis}"
        )
    keys = [
        [(index, part) if index == axis else index for index in range(tensors[0].ndim)]
        for part in range(len(tensors))
    ]
    tensors, merged_axes = align_tensors(tensors, keys)
    offsets = [0]
    for tensor in tensors:
        offsets.append(offsets[-1] + tensor.shape[axis])
    shape = tensors[0].shape
    result = _create_intermediate_array(
        "joined", (*shape[:axis], offsets[-1], *shape[axis + 1 :]), tensors
    )
    for tensor, start, stop in zip(tensors, offsets, offsets[1:], strict=False):
        result[(*(slice(None),) * axis, slice(start, stop))] = tensor
    joined_axis = TensorAxis(
        None, any(x.axes[axis].drop_labels().has_unlabelled_data for x in tensors)
    )
    result.axes = tuple(merged_axes.get(index, joined_axis) for index in range(result.ndim))
    return result


def _create_intermediate_array(name_prefix: str, shape: Shape, sources: Sequence[Tensor]) -> Array:
    result = Array(get_current_builder().generate_intermediate_name(name_prefix), size=shape)
    result.is_nonnegative = all(source.is_nonnegative for source in sources)
    return result


def sort(x: TensorLike) -> Tensor:
    """Return `x` sorted in ascending order along its last axis."""
    return _apply_array_function("sort", to_tensor(x), 1)


def inv(matrix: TensorLike) -> Tensor:
    """Return the inverse of a symmetric positive definite `matrix` of shape (..., n, n)."""
    return _apply_array_function("inverse", _validate_square_matrix(matrix), 2)


def expm(matrix: TensorLike) -> Tensor:
    """Return the exponential of a `matrix` of shape (..., n, n)."""
    return _apply_array_function("mexp", _validate_square_matrix(matrix), 2)


def logdet(matrix: TensorLike) -> Tensor:
    """Return the log determinant of a symmetric positive definite `matrix`, shape (..., n, n)."""
    return reduce_axes("logdet", _validate_square_matrix(matrix), (-2, -1))


def _validate_square_matrix(matrix: TensorLike) -> Tensor:
    tensor = to_tensor(matrix)
    if tensor.ndim < 2 or tensor.shape[-1] != tensor.shape[-2]:
        raise make_model_error(f"a square matrix is needed, not the shape {tensor.shape}")
    keys = [*range(tensor.ndim - 2), "both", "both"]
    [aligned], merged_axes = align_tensors([tensor], [keys])
    if aligned is not tensor:
        aligned.axes = tuple(merged_axes[key] for key in keys)
    return aligned


def _apply_array_function(function: str, tensor: Tensor, core_rank: int) -> Tensor:
    tensor.normalise_axes(-core_rank)
    source = tensor.ensure_sliceable_axes(core_rank)
    result = ModelVariable(get_current_builder().generate_intermediate_name(function), tensor.shape)
    add_relation(
        result,
        lambda index: Call(function, (source.get_broadcast_element(index, core_rank),)),
        core_rank,
    )
    result.axes = (*tensor.axes[:-1], PLAIN_AXIS) if function == "sort" else tensor.axes
    return result


_NUMPY_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "^",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "negative": "neg",
    "absolute": "abs",
    "logical_and": "&&",
    "bitwise_and": "&&",
    "logical_or": "||",
    "bitwise_or": "||",
}
# Functions with the same semantics as in NumPy or SciPy. `round`, for example, differs.
_NUMPY_COMPATIBLE_FUNCTIONS = """
    sqrt exp log logit expit trunc sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh where minimum maximum clip sum prod mean min max matmul dot interp
    square log1p expm1 cumsum cumprod stack concatenate sort""".split()  # noqa: SIM905


def dispatch_numpy_call(name: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Tensor:
    """Apply the symbolic equivalent of NumPy's function `name` to `inputs` and `options`."""
    function: Callable[..., Tensor]
    if name in _NUMPY_OPERATORS:
        function = partial(apply_elementwise, _NUMPY_OPERATORS[name])
    elif name in _NUMPY_COMPATIBLE_FUNCTIONS:
        function = globals()[name]
    else:
        raise make_model_error(f"NumPy's {name} cannot take a model's variables", "See gs.math.")
    try:
        inspect.signature(function).bind(*inputs, **options)
    except TypeError as error:
        hint = "Write a = a + b, not a += b." if "out" in options else None
        raise make_model_error(f"{name} of a model's variables: {error}", hint) from None
    return function(*inputs, **options)
