"""Selection of the elements to plot, and retrieval of their draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.errors import GibbsmithError
from gibbsmith.posterior.draw_layout import FloatArray, IndexArray, PosteriorVariable
from gibbsmith.posterior.draws import DrawBuffer
from gibbsmith.posterior.run_state import RunState
from gibbsmith.posterior.selection import VariableSelection, select_offsets
from gibbsmith.posterior.summary import get_default_selectors
from gibbsmith.report.chain_plots import ElementTrace
from gibbsmith.report.plotting import (
    mask_unplottable_values,
    normalise_names,
    select_evenly_spaced_indices,
)

type NameSelector = str | Sequence[str] | None

_CONSTANT_CHECK_ROW_COUNT = 16


class PlotElement(NamedTuple):
    name: str
    column: int


def resolve_names(run_state: RunState, names: NameSelector) -> list[VariableSelection]:
    """Return the defined elements that `names` selects. None selects all monitored variables."""
    layout, selections = run_state.draws.layout, []
    for name in get_default_selectors(run_state) if names is None else normalise_names(names):
        variable, offsets = select_offsets(layout, name)
        offsets = np.intersect1d(_find_plottable_offsets(run_state, variable), offsets)
        if len(offsets):
            selections.append(VariableSelection(variable, offsets))
        elif names is not None:
            raise GibbsmithError(f"{name} has no draws to plot.")
    if not selections:
        raise GibbsmithError("There are no draws to plot.")
    return selections


def _find_plottable_offsets(run_state: RunState, variable: PosteriorVariable) -> IndexArray:
    if run_state.draws.main.row_count or not run_state.burn_in_trace.row_count:
        return run_state.draws.find_defined_offsets(variable)
    return np.flatnonzero(np.isin(variable.columns, run_state.burn_in_trace.get_layout_columns()))


def select_elements(
    run_state: RunState, names: NameSelector, max_count: int
) -> tuple[list[PlotElement], int]:
    """Return about `max_count` elements of `names`, and the number available.

    Each name gets at least one element. Elements that failed to converge take priority. The
    remaining count is divided among the variables, each represented by evenly spaced elements.
    """
    layout, selections = run_state.draws.layout, resolve_names(run_state, names)
    column_groups = [
        selection.variable.start_column + selection.offsets for selection in selections
    ]
    element_count = sum(map(len, column_groups))
    if names is None:
        column_groups = [
            candidates
            for candidates in (
                _drop_constant_columns(run_state, candidates) for candidates in column_groups
            )
            if len(candidates)
        ] or column_groups
    else:
        max_count = max(max_count, len(column_groups))
    if names is None or element_count > max_count:
        failing_columns = _find_failing_columns(run_state)
        if names is None:
            other_columns = (
                np.setdiff1d(candidates, failing_columns) for candidates in column_groups
            )
            column_groups = [
                *failing_columns[:, None],
                *sorted(filter(len, other_columns), key=len),
            ][:max_count]
        column_groups = [
            _prefer_traced_columns(run_state, candidates) for candidates in column_groups
        ]
        quotas = np.zeros(len(column_groups), dtype=int)
        for _ in range(min(max_count, sum(map(len, column_groups)))):
            quotas[
                np.argmin(np.where(quotas < list(map(len, column_groups)), quotas, max_count))
            ] += 1
        column_groups = [
            _select_columns(candidates, quota, failing_columns)
            for candidates, quota in zip(column_groups, quotas, strict=True)
        ]
    columns = dict.fromkeys(np.concatenate(column_groups).tolist())
    return [
        PlotElement(layout.get_column_name(column), column) for column in columns
    ], element_count


def _select_columns(candidates: IndexArray, quota: int, preferred: IndexArray) -> IndexArray:
    preferred_columns = np.intersect1d(candidates, preferred)[:quota]
    other_columns = np.setdiff1d(candidates, preferred_columns)
    return np.union1d(
        preferred_columns,
        other_columns[
            select_evenly_spaced_indices(len(other_columns), quota - len(preferred_columns))
        ],
    )


def _drop_constant_columns(run_state: RunState, candidates: IndexArray) -> IndexArray:
    """Return `candidates` without constants, such as the observed elements of an array."""
    draws = run_state.draws
    buffer = draws.get_buffer(draws.layout.find_variable(int(candidates[0])))
    if buffer.row_count < 2:
        return candidates
    rows = select_evenly_spaced_indices(buffer.row_count, _CONSTANT_CHECK_ROW_COUNT)
    sampled_values = buffer.values[0][np.ix_(rows, buffer.get_buffer_indices(candidates))]
    return np.asarray(
        candidates[
            (sampled_values != sampled_values[0]).any(axis=0)
            | draws.layout.is_continuous_latent[candidates]
        ]
    )


def _prefer_traced_columns(run_state: RunState, candidates: IndexArray) -> IndexArray:
    """Return the `candidates` that have a burn-in trace, or all of them if none has."""
    traced_columns = candidates[np.isin(candidates, run_state.burn_in_trace.get_layout_columns())]
    return traced_columns if len(traced_columns) else candidates


def _find_failing_columns(run_state: RunState) -> IndexArray:
    """Return the columns named in the verdict, whether or not they are monitored."""
    variables_by_name = {variable.name: variable for variable in run_state.draws.layout.variables}
    columns = []
    for problem in run_state.verdict.problems:
        variable = variables_by_name.get(problem.element) or variables_by_name.get(
            problem.element.partition("[")[0]
        )
        if variable:
            columns.append(
                variable.start_column + variable.get_element_names().index(problem.element)
            )
    return np.array(columns, dtype=np.intp)


def _has_column(buffer: DrawBuffer, column: int) -> bool:
    return buffer.columns is None or column in buffer.columns


def _get_column_values(buffer: DrawBuffer, column: int) -> FloatArray:
    return mask_unplottable_values(
        buffer.values[:, :, int(buffer.get_buffer_indices(np.array(column)))]
    )


def get_posterior_trace(run_state: RunState, element: PlotElement) -> ElementTrace:
    draws = run_state.draws
    buffer = draws.main if _has_column(draws.main, element.column) else draws.thinned
    assert buffer is not None
    return ElementTrace(
        _get_column_values(buffer, element.column), run_state.burn_in, buffer.sweep_stride
    )


def align_element_draws(
    run_state: RunState, elements: Sequence[PlotElement]
) -> tuple[list[FloatArray], int]:
    """Return the (chain, draw) values of `elements` at common sweeps, and the sweep stride."""
    traces = [get_posterior_trace(run_state, element) for element in elements]
    sweep_stride = max(trace.sweep_stride for trace in traces)
    return [
        trace.values[
            :, sweep_stride // trace.sweep_stride - 1 :: sweep_stride // trace.sweep_stride
        ]
        for trace in traces
    ], sweep_stride


def get_burn_in_trace(run_state: RunState, element: PlotElement) -> ElementTrace:
    trace = run_state.burn_in_trace
    if not _has_column(trace, element.column):
        return ElementTrace(np.empty((run_state.settings.chains, 0)), 0, 1)
    return ElementTrace(_get_column_values(trace, element.column), 0, trace.sweep_stride)
