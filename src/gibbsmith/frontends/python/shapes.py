"""Validation of the `size` and `dims` arguments, and resolution of a variable's shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gibbsmith.frontends.python.builder import (
    get_current_builder,
    make_model_error,
)
from gibbsmith.frontends.python.tensor import (
    Shape,
)

type SizeLike = int | Sequence[int] | None
type DimsLike = str | Sequence[str | None] | None


def normalise_dims(dims: DimsLike) -> tuple[str | None, ...]:
    """Return `dims` as one name or None per axis, or as () if it has no name."""
    names = () if dims is None else dims if isinstance(dims, list | tuple) else (dims,)
    if not all(isinstance(dim, str | None) for dim in names):
        raise make_model_error(
            f"dims={dims!r:.60} is not a name or a tuple of names", "For a number, use size=."
        )
    return tuple(names) if any(names) else ()


def normalise_size(name: str, size: Any) -> Shape:
    """Return `size`, given for the variable `name`, as a shape."""
    sizes = size if isinstance(size, list | tuple) else [size]
    if not all(isinstance(length, int | np.integer) and length >= 0 for length in sizes):
        raise make_model_error(
            f"the size of {name} is {size!r:.60}", "Give an int, or a tuple of them."
        )
    return tuple(map(int, sizes))


def resolve_shape(
    name: str, size: SizeLike, dims: DimsLike, data_shape: Shape | None, default_shape: Shape = ()
) -> Shape:
    """Return the shape on which `size`, `dims` and `data_shape` agree, or else `default_shape`."""
    dim_sizes = get_current_builder().get_dim_sizes(normalise_dims(dims))
    explicit_shape = data_shape if size is None else normalise_size(name, size)
    if data_shape is not None and data_shape != explicit_shape:
        raise make_model_error(
            f"{name} has shape {explicit_shape} by its size, but its data have shape {data_shape}"
        )
    if explicit_shape is None and dim_sizes and None not in dim_sizes:
        return tuple(length or 0 for length in dim_sizes)
    shape = default_shape if explicit_shape is None else explicit_shape
    if dim_sizes and (
        len(dim_sizes) != len(shape)
        or any(
            expected not in (None, actual)
            for expected, actual in zip(dim_sizes, shape, strict=True)
        )
    ):
        raise make_model_error(
            f"{name} has shape {shape}, but its dims {dims!r} have lengths {dim_sizes}"
        )
    return shape


def check_broadcastable(name: str, shape: Shape, source: str, source_shape: Shape) -> None:
    """Raise `ModelError` unless `source_shape`, of `source`, broadcasts to `shape`."""
    pairs = zip(reversed(source_shape), reversed(shape), strict=False)
    if len(source_shape) > len(shape) or any(
        source_size not in (1, size) for source_size, size in pairs
    ):
        raise make_model_error(
            f"{name} has shape {shape}, to which {source}, "
            f"of shape {source_shape}, cannot be broadcast",
            "Add an axis, as in a[:, None], or select an element for each row, as in a[group].",
        )
