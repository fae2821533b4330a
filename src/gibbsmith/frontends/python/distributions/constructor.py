"""Keyword validation and variable creation, shared by all distribution constructors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypedDict, get_args

import numpy as np

from gibbsmith.errors import suggest_name
from gibbsmith.frontends.python.builder import make_model_error
from gibbsmith.frontends.python.distributions.parameters import ArrayParameter
from gibbsmith.frontends.python.shapes import DimsLike, SizeLike
from gibbsmith.frontends.python.tensor import (
    ConstantTensor,
    Shape,
    Tensor,
    TensorLike,
    to_tensor,
)
from gibbsmith.frontends.python.variables import DistributionSpec, SupportKind


class DistributionOptions(TypedDict, total=False):
    """The options of every distribution. `size` is the batch shape, without the event axes."""

    size: SizeLike
    dims: DimsLike
    observed: Any


class TruncationOptions(DistributionOptions, total=False):
    """The common options, and the inclusive truncation bounds `lower` and `upper`."""

    lower: TensorLike | None
    upper: TensorLike | None


# Keywords of other libraries, and their possible equivalents here. Used only in hints.
_KEYWORD_ALIASES = {
    "mu": ("mean", "location", "meanlog", "rate"),
    "loc": ("mean", "location"),
    "mean": ("location", "meanlog"),
    "sigma": ("sd", "scale", "sdlog"),
    "sd": ("scale", "sdlog"),
    "scale": ("sd", "sdlog"),
    "tau": ("precision",),
    "nu": ("df",),
    "lam": ("rate",),
    "alpha": ("shape", "a", "concentration"),
    "beta": ("b", "rate"),
    "cov": ("covariance",),
    "shape": ("size",),
}


def validate_keywords[**P](function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Wrap the constructor `function` so that an invalid call's error lists the valid keywords."""

    @functools.wraps(function)
    def validate_and_call(*arguments: P.args, **keywords: P.kwargs) -> Tensor:
        parameters = inspect.signature(function).parameters
        parameter_names = [name for name in parameters if name not in ("name", "options")]
        [options] = get_args(parameters["options"].annotation)
        valid_keywords = ["name", *parameter_names, *options.__annotations__]
        public_name = f"gs.{function.__name__}"
        usage = f"Its keywords are {', '.join(valid_keywords[1:])}."
        if len(arguments) > 1 or (arguments and "name" in keywords):
            raise make_model_error(f"{public_name} takes a name, and then only keywords", usage)
        for keyword in keywords:
            if keyword not in valid_keywords:
                equivalents = [
                    name for name in _KEYWORD_ALIASES.get(keyword, ()) if name in valid_keywords
                ]
                hint = (
                    f"Did you mean {equivalents[0]}?"
                    if equivalents
                    else suggest_name(keyword, valid_keywords)
                )
                raise make_model_error(
                    f"{public_name} has no keyword {keyword}", f"{hint or ''} {usage}".strip()
                )
        for name in parameter_names:
            if parameters[name].default is inspect.Parameter.empty and keywords.get(name) is None:
                raise make_model_error(f"{public_name} needs {name}=", usage)
        return function(*arguments, **keywords)

    return validate_and_call


def build_distribution(
    name: str | None,
    options: DistributionOptions,
    bugs_name: str,
    support: SupportKind,
    *parameters: TensorLike | tuple[Tensor, int],
    event_shape: Shape = (),
) -> Tensor:
    """Return a new variable or, if `name` is None, a distribution to assign to an `Array` slice.

    `options` holds the constructor's common keywords. `DistributionSpec` describes the others.
    """
    ranked_parameters = [
        parameter if isinstance(parameter, ArrayParameter) else (to_tensor(parameter), 0)
        for parameter in parameters
    ]
    lower, upper = (
        _convert_bound(options.get("lower"), -np.inf),
        _convert_bound(options.get("upper"), np.inf),
    )
    distribution = DistributionSpec(
        bugs_name, ranked_parameters, event_shape, support, lower, upper
    )
    size, dims, observed = options.get("size"), options.get("dims"), options.get("observed")
    if name is not None:
        return distribution.create_variable(name, size, dims, observed)
    if not (size is None and dims is None and observed is None):
        raise make_model_error(
            "only a distribution with a name takes size, dims or observed",
            "Put the name first. For a slice of a gs.Array, give them to the array.",
        )
    return distribution


def _convert_bound(bound: Any, unbounded_value: float) -> Tensor | None:
    tensor = None if bound is None else to_tensor(bound, "a bound")
    return (
        None
        if isinstance(tensor, ConstantTensor) and np.all(tensor.values == unbounded_value)
        else tensor
    )
