"""Conversion of a fit to ArviZ's layout: groups of arrays with named dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.files.escaping import to_encodable
from gibbsmith.posterior.draw_layout import FloatArray, PosteriorVariable
from gibbsmith.posterior.draws import Draws
from gibbsmith.posterior.run_state import ModelSource
from gibbsmith.version import __version__

LIBRARY_ATTRIBUTES = {"inference_library": "gibbsmith", "inference_library_version": __version__}


class ArvizGroup:
    """The arrays, dimensions and coordinates of one ArviZ group.

    `variables` maps each name to its metadata and to values shaped (chain, draw, *shape), or
    (*shape) for data. Unlabelled axes are numbered from 1, as in a summary. `stored_names` maps
    each name to a unique, valid NetCDF name.
    """

    def __init__(self, variables: Mapping[str, tuple[PosteriorVariable, FloatArray]]) -> None:
        self.coords: dict[str, NDArray[Any]] = {}
        self.arrays: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = {}
        self.stored_names: dict[str, str] = {}
        reserved_names = {"chain", "draw"}
        for name in variables:
            self.stored_names[name] = _make_unique_name(name, reserved_names)
            reserved_names.add(self.stored_names[name])
        for name, (variable, values) in variables.items():
            dims = list(("chain", "draw")[: values.ndim - len(variable.shape)])
            self.coords |= {dim: np.arange(values.shape[axis]) for axis, dim in enumerate(dims)}
            for axis, size in enumerate(variable.shape):
                labels = variable.get_axis_labels(axis)
                coord = np.arange(1, size + 1) if labels is None else _make_label_array(labels)
                declared_dim = variable.dims[axis] if axis < len(variable.dims) else None
                dim = _make_unique_name(
                    declared_dim or f"{name}_dim_{axis}", {*reserved_names, *dims}
                )
                while not np.array_equal(self.coords.setdefault(dim, coord), coord):
                    dim = _make_unique_name(f"{dim}_", {*reserved_names, *dims})
                dims.append(dim)
            self.arrays[self.stored_names[name]] = tuple(dims), values


def build_standard_groups(
    draws: Draws, source: ModelSource | None, observed: Mapping[str, FloatArray]
) -> dict[str, ArvizGroup]:
    """Return the groups that contain `draws`, the `observed` data and the constants of `source`.

    Large variables have fewer draws, so they are in the separate group `posterior_thinned`.
    `source` is None for a hand-written sampler, which has no data groups.
    """
    monitored = {
        name: (variable, draws[name]) for name, variable in draws.layout.monitored_variables.items()
    }
    groups = {
        "posterior": {
            name: entries
            for name, entries in monitored.items()
            if name not in draws.large_variable_names
        },
        "posterior_thinned": {
            name: monitored[name] for name in draws.large_variable_names if name in monitored
        },
    }
    if source:
        constant = {
            name: values
            for name, values in source.data.items()
            if name not in observed or not np.array_equal(values, observed[name], equal_nan=True)
        }
        for group_name, arrays in (("observed_data", observed), ("constant_data", constant)):
            groups[group_name] = {
                name: (make_labelled_variable(source, name, values.shape), values)
                for name, values in arrays.items()
            }
    return {
        name: ArvizGroup(entries)
        for name, entries in groups.items()
        if entries or name == "posterior"
    }


def make_labelled_variable(
    source: ModelSource, name: str, shape: tuple[int, ...]
) -> PosteriorVariable:
    """Return the variable `name` of `shape`, with the labels and dimension names of `source`."""
    labels, dims = source.labels.get(name) or (), source.dims.get(name) or ()
    return PosteriorVariable(name, shape, 0, labels=labels, dims=dims)


def _make_label_array(labels: Sequence[str]) -> NDArray[np.str_]:
    return np.array([to_encodable(str(label)) for label in labels], dtype=str)


def _make_unique_name(name: str, reserved_names: set[str]) -> str:
    name = to_encodable(name.replace("/", "_").replace("\0", "_"))
    while name in reserved_names or not name.strip("."):
        name += "_"
    return name
