"""Conversion of a fit to the `xarray.DataTree` that ArviZ accepts."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.errors import GibbsmithError
from gibbsmith.execution.memory_guard import guard_memory
from gibbsmith.execution.progress import print_note
from gibbsmith.graph.graph import Graph
from gibbsmith.native.host.blas import limit_blas_threads
from gibbsmith.posterior.arviz_groups import (
    LIBRARY_ATTRIBUTES,
    ArvizGroup,
    build_standard_groups,
    make_labelled_variable,
)
from gibbsmith.posterior.draw_layout import PosteriorVariable
from gibbsmith.posterior.draws import Draws
from gibbsmith.posterior.run_state import ModelSource, RunState
from gibbsmith.predictive import draw_batches
from gibbsmith.predictive.draw_batches import PointwiseFunction, PointwiseUnavailableError
from gibbsmith.predictive.marginal_densities import compile_log_likelihood
from gibbsmith.predictive.predictive_draws import compile_replicates
from gibbsmith.sampling.categories import get_display_name, to_display_values

type GroupEntries = dict[str, tuple[PosteriorVariable, NDArray[Any]]]

_MAX_EXACT_INTEGER = 2.0**53


@limit_blas_threads()
def build_arviz_tree(
    run_state: RunState, source: ModelSource | None, graph: Graph | None, is_pointwise: bool
) -> Any:
    """Return the groups of `run_state` and, unless they are None, of its `source` and `graph`.

    With `is_pointwise`, add the groups log_likelihood, posterior_predictive and predictions. The
    last has the replicates of missing and censored responses. Discrete variables are integers.
    """
    try:
        xarray = import_module("xarray")
    except ImportError:
        raise GibbsmithError("to_arviz needs ArviZ: pip install arviz") from None
    draws = run_state.draws
    observed = to_display_values(graph, graph.observed_values) if graph else {}
    groups = build_standard_groups(draws, source, observed)
    variables = draws.layout.monitored_variables
    discrete_names = {name for name, variable in variables.items() if variable.is_discrete}
    value_count = sum(draws[name].size for name in discrete_names)
    functions = _compile_pointwise_functions(run_state, graph) if graph and is_pointwise else {}
    draw_count = math.prod(draws.coarsest_buffer.values.shape[:2])
    value_count += draw_count * sum(function.element_count for function in functions.values())
    hint = draw_batches.POINTWISE_MEMORY_HINT if functions else "Name fewer variables in monitor."
    with guard_memory(f"The ArviZ groups of {draw_count:,} draws", value_count, hint):
        if source and graph:
            discrete_names |= _find_discrete_names(graph)
            groups |= _build_pointwise_groups(source, graph, draws, functions, discrete_names)
        for group_name in groups.keys() & {"posterior", "posterior_thinned", "observed_data"}:
            group = groups[group_name]
            for name in discrete_names & group.stored_names.keys():
                dims, values = group.arrays[group.stored_names[name]]
                group.arrays[group.stored_names[name]] = dims, _to_integers_if_exact(values)
        return xarray.DataTree.from_dict(
            {
                name: xarray.Dataset(group.arrays, group.coords, LIBRARY_ATTRIBUTES)
                for name, group in groups.items()
            }
        )


def _compile_pointwise_functions(run_state: RunState, graph: Graph) -> dict[str, PointwiseFunction]:
    """Return the function of each pointwise group that the model and the draws determine."""
    functions = {}
    compilers: dict[str, Callable[[], PointwiseFunction]] = {
        "log_likelihood": lambda: compile_log_likelihood(graph),
        "posterior_predictive": lambda: compile_replicates(graph, run_state.settings.seed),
    }
    for name, compile_function in compilers.items():
        try:
            function = compile_function()
            parameter_names = function.kernel.parameter_names
            draw_batches.get_parameter_draws(graph, run_state.draws, parameter_names)
            functions[name] = function
        except PointwiseUnavailableError as error:
            if graph.active_nodes:
                print_note(f"Note: the group {name} is omitted. {error}")
    return functions


def _find_discrete_names(graph: Graph) -> set[str]:
    """Return the display names of the variables whose stochastic elements are all discrete."""
    is_discrete: dict[str, bool] = {}
    for plate in graph.stochastic_plates:
        name = get_display_name(graph, plate.name)
        is_discrete[name] = is_discrete.get(name, True) and plate.distribution.is_discrete
    return {name for name in is_discrete if is_discrete[name]}


def _build_pointwise_groups(
    source: ModelSource,
    graph: Graph,
    draws: Draws,
    functions: dict[str, PointwiseFunction],
    discrete_names: set[str],
) -> dict[str, ArvizGroup]:
    """Evaluate `functions` at `draws`, directly into the arrays of the groups.

    ArviZ rejects NaN in these groups, so a variable that lacks some elements becomes a vector.
    """
    entries: dict[str, GroupEntries] = {}
    sample_shape = draws.coarsest_buffer.values.shape[:2]
    data = graph.state - draw_batches.get_category_shifts(graph)
    for function_name, function in functions.items():
        is_replicate = function_name == "posterior_predictive"
        outputs, start = [], 0
        for name, (shape, offsets, addresses) in function.elements.items():
            masks: dict[str, BoolArray] = {function_name: np.ones(offsets.size, bool)}
            if is_replicate:
                is_known = graph.known_mask[addresses]
                masks = {function_name: is_known, "predictions": ~is_known}
            for group_name, mask in masks.items():
                if not mask.any():
                    continue
                variable = _make_subset_variable(source, name, shape, offsets[mask])
                values = np.empty((*sample_shape, *variable.shape))
                entries.setdefault(group_name, {})[name] = variable, values
                outputs.append((values, start + np.flatnonzero(mask)))
                if group_name == "posterior_predictive":
                    observed = data[addresses[mask]].reshape(variable.shape)
                    entries.setdefault("observed_data", {})[name] = variable, observed
            start += offsets.size
        for index, batch in draw_batches.iterate_pointwise_batches(graph, draws, function):
            for values, columns in outputs:
                values[index] = batch[:, columns].reshape(-1, *values.shape[2:])
    for group_name in entries.keys() & {"posterior_predictive", "predictions"}:
        for name in discrete_names & entries[group_name].keys():
            variable, values = entries[group_name][name]
            entries[group_name][name] = variable, _to_integers_if_exact(values, is_in_place=True)
    return {name: ArvizGroup(variables) for name, variables in entries.items()}


def _make_subset_variable(
    source: ModelSource, name: str, shape: tuple[int, ...], offsets: IntArray
) -> PosteriorVariable:
    """Return the variable `name`, or a labelled vector if `offsets` omits some of its elements."""
    variable = make_labelled_variable(source, name, shape)
    if offsets.size == variable.size:
        return variable
    names = variable.get_element_names()
    labels = [names[offset][len(name) + 1 : -1] for offset in offsets.tolist()]
    return PosteriorVariable(name, (len(labels),), 0, labels=(labels,))


def _to_integers_if_exact(values: NDArray[Any], is_in_place: bool = False) -> NDArray[Any]:
    """Return the integer-valued `values` as int64, unless one is NaN or too large.

    With `is_in_place`, the (chain, draw, ...) `values` are overwritten, to avoid a second copy.
    """
    if not (
        values.size and -_MAX_EXACT_INTEGER < values.min() <= values.max() < _MAX_EXACT_INTEGER
    ):
        return values
    if not is_in_place:
        return values.astype(np.int64)
    integers = values.view(np.int64)
    for index in np.ndindex(values.shape[:2]):
        integers[index] = values[index].astype(np.int64)
    return integers
