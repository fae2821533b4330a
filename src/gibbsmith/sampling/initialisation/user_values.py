"""Validate user-supplied starting values against the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.interval import MAX_FINITE, MIN_POSITIVE
from gibbsmith.errors import DataError, suggest_name
from gibbsmith.execution.progress import print_note
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.lowering.address_space import AllocatedVariable
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.syntax.variable_info import DEFAULT_VARIABLE_INFO

_RELATIVE_BOUND_TOLERANCE = 1e-15  # a few units in the last place of a float64


def resolve_user_values(
    graph: Graph, inits: Mapping[str, Any], reported_names: set[str]
) -> FloatArray:
    """Return `inits` indexed by address, with NaN elsewhere; shape (state_size,).

    Print a note for each unknown name that is not in `reported_names`, and add it to that set.
    """
    user_values = np.full(graph.state_size, np.nan)
    for name, values in inits.items():
        info = graph.variable_info.get(name, DEFAULT_VARIABLE_INFO)
        if name in graph.variables and info.indicator_name is None:
            variable = graph.variables[name]
            user_values[variable.span] = _flatten_values(variable, np.asarray(values, np.float64))
        elif name not in reported_names:
            reported_names.add(name)
            hint = suggest_name(name, graph.parameter_names) or ""
            print_note(f"Note: the model has no stochastic {name} to start. {hint}".strip())
    if inits:
        _reject_non_latent_values(graph, user_values)
        for plate in graph.active_nodes:
            _enforce_support(graph, plate, user_values)
    return user_values


def _flatten_values(variable: AllocatedVariable, values: FloatArray) -> FloatArray:
    if [length for length in values.shape if length != 1] != [
        length for length in variable.shape if length != 1
    ]:
        actual_size, expected_size = (
            " x ".join(map(str, shape or (1,))) for shape in (values.shape, variable.shape)
        )
        raise DataError(
            f"the starting values of {variable.name} have size {actual_size}, "
            f"but {variable.name} has size {expected_size}",
            hint="Give the entire array, with NA for the elements to initialise automatically.",
        )
    return values.ravel()


def _reject_non_latent_values(graph: Graph, user_values: FloatArray) -> None:
    is_initialisable = graph.latent_mask[:-1].copy()
    for plate in graph.stochastic_plates:
        is_initialisable[plate.eliminated_addresses] = True
    if (
        is_invalid := ~np.isnan(user_values) & ~is_initialisable & (user_values != graph.state)
    ).any():
        address = int(is_invalid.argmax())
        locations = (
            allocated.statement.location
            for allocated in graph.layout.allocated_statements
            if address in allocated.list_elements()[1]
        )
        if graph.known_mask[address]:
            kind = "data"
        elif graph.address_space.defined_mask[address]:
            kind = "computed"
        else:
            kind = "not defined by the model"
        name = graph.address_space.format_element_name(address)
        raise DataError(
            f"{name} is {kind}, so it cannot have a starting value",
            next(locations, None),
            "Only unobserved nodes on the left of ~ take starting values. Omit it, or give NA.",
        )


def _enforce_support(graph: Graph, plate: StochasticPlate, user_values: FloatArray) -> None:
    """Reject values outside the support, and move those on an open bound just inside it."""
    bounds = graph.bounds
    addresses = plate.addresses[graph.free_mask[plate.addresses]]
    values = user_values[addresses]
    lower = bounds.lower[addresses]
    upper = bounds.upper[addresses]
    with np.errstate(invalid="ignore"):
        is_outside = (
            np.abs(values - values.clip(lower, upper))
            > _RELATIVE_BOUND_TOLERANCE * np.abs(values) + 2 * MIN_POSITIVE
        )
        is_invalid = (
            is_outside | (bounds.is_integer[addresses] & (values % 1 > 0)) | np.isinf(values)
        )
    if is_invalid.any():
        index = int(is_invalid.argmax())
        name = graph.address_space.format_element_name(int(addresses[index]))
        raise DataError(
            f"the starting value {name} = {values[index]:.8g} is "
            "impossible: its distribution and the data need it to be "
            + _describe_support(
                float(lower[index]), float(upper[index]), bool(bounds.is_integer[addresses[index]])
            ),
            plate.statement.location,
            "Change it, or omit it so that a valid value is generated.",
        )
    user_values[addresses] = values.clip(lower, upper)


def _describe_support(lower: float, upper: float, is_integer: bool) -> str:
    if lower == upper:
        return f"{lower:.8g}"
    relations = ("at least", "at most") if is_integer else ("above", "below")
    conditions = [
        f"{relation} {0 if abs(bound) <= MIN_POSITIVE else bound:.8g}"
        for relation, bound in zip(relations, (lower, upper), strict=True)
        if abs(bound) < MAX_FINITE
    ]
    return (
        ", ".join(filter(None, ["a whole number" * is_integer, " and ".join(conditions)]))
        or "finite"
    )
