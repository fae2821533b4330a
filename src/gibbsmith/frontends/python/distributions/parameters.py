"""Validation of distribution parameters, and conversion to the BUGS parameterisation."""

import numpy as np

from gibbsmith.algebra.interval import MAX_FINITE
from gibbsmith.frontends.python.builder import make_model_error
from gibbsmith.frontends.python.data_views import constrain_data, require_positive
from gibbsmith.frontends.python.tensor import (
    Shape,
    Tensor,
    TensorLike,
    apply_elementwise,
    to_tensor,
)
from gibbsmith.syntax.variable_info import ValueConstraint


class ArrayParameter(tuple[Tensor, int]):
    """A vector or matrix parameter and its core rank, the number of trailing non-batch axes."""

    @property
    def event_shape(self) -> Shape:
        return self[0].shape[-self[1] :]


def to_vector_parameter(
    keyword: str, value: TensorLike, length: int | None = None
) -> ArrayParameter:
    """Convert `value` to shape (..., `length`). A scalar is repeated if `length` is given."""
    tensor = to_tensor(value, keyword)
    if length is not None and not tensor.ndim:
        tensor = tensor + np.zeros(length)
    if not tensor.ndim or length not in (None, tensor.shape[-1]):
        expected = "a vector" if length is None else f"a vector of length {length}"
        raise make_model_error(f"{keyword} must be {expected}, and has shape {tensor.shape}")
    return ArrayParameter((tensor, 1))


def to_matrix_parameter(keyword: str, value: TensorLike) -> ArrayParameter:
    """Convert `value` to a parameter of shape (..., n, n). Errors name `keyword`."""
    tensor = to_tensor(value, keyword)
    if tensor.ndim < 2 or tensor.shape[-1] != tensor.shape[-2]:
        raise make_model_error(f"{keyword} must be a square matrix, and has shape {tensor.shape}")
    return ArrayParameter((tensor, 2))


def select_given_keyword(**choices: TensorLike | None) -> tuple[str, Tensor]:
    """Return the keyword and value of the only one of `choices` that is not None."""
    supplied = [(keyword, value) for keyword, value in choices.items() if value is not None]
    if len(supplied) != 1:
        raise make_model_error(f"give exactly one of {' or '.join(f'{key}=' for key in choices)}")
    return supplied[0][0], to_tensor(supplied[0][1], supplied[0][0])


def _require_representable_power(keyword: str, tensor: Tensor, power: int) -> None:
    """Reject data in the positive `tensor` for which `tensor ** power` overflows or underflows."""
    limit = MAX_FINITE ** (1 / abs(power))
    requirement = f"{keyword} must be between {1 / limit:g} and {limit:g}"
    if tensor.values is not None:
        is_invalid = (tensor.values < 1 / limit) | (tensor.values > limit)
        if is_invalid.any():
            raise make_model_error(
                f"{requirement}, and is {tensor.values[is_invalid].flat[0]:g}",
                "Change the unit of measurement.",
            )
    constrain_data(tensor, ValueConstraint(requirement, 1 / limit, limit))


def transform_positive_parameter(keyword: str, value: TensorLike, power: int = 1) -> Tensor:
    """Return `value ** power`, where `value` must be positive. Errors name `keyword`.

    Where a random `value` is negative, the result is not positive, and so remains invalid.
    """
    tensor = to_tensor(value, keyword)
    require_positive(keyword, tensor, abs(power) != 1)
    if power < 0:
        _require_representable_power(keyword, tensor, power)
    if abs(power) == 1:
        return tensor if power == 1 else 1 / tensor
    if tensor.is_nonnegative:
        return tensor**power
    return apply_elementwise("step", tensor) * abs(tensor) ** power


def resolve_precision(**choices: TensorLike | None) -> Tensor:
    """Return the precision, given one of a precision, a variance or a scale in `choices`."""
    keyword, value = select_given_keyword(**choices)
    return transform_positive_parameter(
        keyword, value, {"precision": 1, "variance": -1}.get(keyword, -2)
    )


def resolve_rate(rate: TensorLike | None, scale: TensorLike | None) -> Tensor:
    """Return the rate, given exactly one of `rate` and `scale`."""
    keyword, value = select_given_keyword(rate=rate, scale=scale)
    return transform_positive_parameter(keyword, value, 1 if keyword == "rate" else -1)


def resolve_probability(p: TensorLike | None, logit_p: TensorLike | None) -> Tensor:
    """Return the probability, given exactly one of `p` and `logit_p`."""
    keyword, value = select_given_keyword(p=p, logit_p=logit_p)
    return value if keyword == "p" else apply_elementwise("ilogit", value)


def resolve_beta_shapes(
    a: TensorLike | None,
    b: TensorLike | None,
    mean: TensorLike | None,
    concentration: TensorLike | None,
) -> tuple[TensorLike, TensorLike]:
    """Return the beta shapes, given `a` and `b`, or `mean` and `concentration` (a + b)."""
    if a is not None and b is not None and mean is None and concentration is None:
        return a, b
    if a is None and b is None and mean is not None and concentration is not None:
        return to_tensor(mean) * concentration, (1 - to_tensor(mean)) * concentration
    raise make_model_error("give a= and b=, or else mean= and concentration=")
