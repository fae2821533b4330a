"""Construction of a `Graph`: the passes and the checks, in order."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.errors import DataError, GibbsmithError, ModelError, suggest_name
from gibbsmith.graph.analysis.non_finite_data import (
    check_finite_densities,
    check_finite_parameters,
    check_finite_responses,
    has_singular_data,
)
from gibbsmith.graph.analysis.value_classes import ValueClasses
from gibbsmith.graph.dependencies import sort_topologically
from gibbsmith.graph.factors import build_factors
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.passes.checks import check_latent_nodes, find_unused_response_notes
from gibbsmith.graph.passes.cycles import MutualBoundsError, check_acyclic
from gibbsmith.graph.passes.factorisation import factorise_joint_density
from gibbsmith.graph.passes.node_classification import classify_nodes
from gibbsmith.graph.passes.plate_construction import build_stochastic_plates
from gibbsmith.graph.passes.sum_constraints import eliminate_sum_constraints
from gibbsmith.graph.simulation import DATA_BLOCK_SEED_NAME, evaluate_data_block
from gibbsmith.graph.stochastic import StochasticPlate
from gibbsmith.graph.subscript_ranges import check_subscript_ranges
from gibbsmith.graph.validation.data_names import (
    AbsentVariable,
    check_response_names,
    drop_column_axes,
)
from gibbsmith.graph.validation.hints import format_count
from gibbsmith.graph.validation.loop_ranges import (
    format_precedence_hint,
    iterate_regrouped_programs,
)
from gibbsmith.syntax.ast import Declaration, Program, Statement
from gibbsmith.syntax.desugaring import (
    convert_bounds_to_censoring,
    desugar_picks,
    get_desugared_variable_info,
)

# In Python frames. Derived: the deepest expression that the parser accepts is traversed
# recursively, with several frames for each level.
_RECURSION_LIMIT = 6000


def build_graph(program: Program, data: Mapping[str, FloatArray]) -> Graph:
    """Return the graph of a model on its data.

    Parameters
    ----------
    program
        The parsed model. Its data block, if any, is evaluated first and extends `data`.
    data
        Arrays of any shape by variable name, with NaN for missing elements.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    data = drop_column_axes(program, data)
    regrouped_results = []
    for loop, regrouped in iterate_regrouped_programs(program):
        with suppress(GibbsmithError):
            regrouped_results.append((loop, _count_observations(_build_program(regrouped, data))))
    # WinBUGS's reading of a range like 1:n + m is evidently intended if only it is valid, or if it
    # observes more of the data.
    try:
        graph = _build_program(program, data)
    except GibbsmithError as error:
        if not regrouped_results:
            raise
        hint = format_precedence_hint(regrouped_results[0][0].values)
        raise type(error)(error.cause, error.place, hint) from None
    for loop, regrouped_counts in regrouped_results:
        for name, omitted_count in (regrouped_counts - _count_observations(graph)).items():
            raise ModelError(
                f"this loop omits {format_count(int(omitted_count), 'observation')} of {name}",
                loop.location,
                format_precedence_hint(loop.values),
            )
    return graph


def _count_observations(graph: Graph) -> Counter[str]:
    return Counter({name: int(np.isfinite(x).sum()) for name, x in graph.observed_values.items()})


def _build_program(program: Program, data: Mapping[str, FloatArray]) -> Graph:
    """Return the graph of the model block, on `data` and the results of the data block."""
    unused_names, block = set(data) - {DATA_BLOCK_SEED_NAME}, None
    if program.data_statements:
        block = _build_checked_graph(program.data_statements, program.declarations, data)
        unused_names &= set(block.layout.unused_data_names)
        data = {**data, **evaluate_data_block(block, data)}
    try:
        graph = _build_checked_graph(program.statements, program.declarations, data)
    except DataError:
        if block:
            check_finite_responses(block.layout, program.statements)
        raise
    graph.variable_info = get_desugared_variable_info(program, data)
    if unused_data := {x: data[x] for x in graph.layout.unused_data_names if x in unused_names}:
        _check_unused_data(graph, data, unused_data)
    graph.notes += find_unused_response_notes(graph.address_space, graph.stochastic_plates)
    return graph


def _check_unused_data(
    graph: Graph, data: Mapping[str, FloatArray], unused_data: Mapping[str, FloatArray]
) -> None:
    """Reject a misnamed response among `unused_data`, and add a note for each other name."""
    absent_responses = [
        AbsentVariable(
            plate.statement, graph.variables[plate.name].shape, plate in graph.active_nodes
        )
        for component in reversed(graph.components)  # a response comes after its parameters
        for plate in component.plates
        if isinstance(plate, StochasticPlate) and plate.name not in data
    ]
    check_response_names(unused_data, absent_responses, has_evidence=bool(graph.active_nodes))
    stochastic_names = {plate.name for plate in graph.stochastic_plates}
    for name in unused_data:
        hint = suggest_name(name, stochastic_names)
        graph.notes.append(
            f"{name} is in the data, but the model does not use it. {hint or ''}".strip()
        )


def _build_checked_graph(
    statements: Sequence[Statement],
    declarations: Sequence[Declaration],
    data: Mapping[str, FloatArray],
) -> Graph:
    """Return the graph of one block, after the checks that a rebuilt graph need not repeat."""
    graph = _build_block_graph(statements, declarations, data)
    graph.notes += dict.fromkeys([*_check_finite_data(graph), *check_subscript_ranges(graph)])
    return graph


def _check_finite_data(graph: Graph) -> Iterable[str]:
    # These include the nodes of a missing response, whose draws would be infinite.
    active_names = {plate.name for plate in graph.active_nodes}
    checked_plates = [plate for plate in graph.stochastic_plates if plate.name in active_names]
    if not has_singular_data(graph.address_space, [*graph.deterministic_plates, *checked_plates]):
        return ()
    factors = [factor for plate in checked_plates for factor in build_factors(plate)]
    plates = [x for y in graph.components for x in y.plates if not isinstance(x, StochasticPlate)]
    bounds = graph.bounds
    analysis = ValueClasses(bounds.lower, bounds.upper, bounds.is_integer, graph.latent_mask)
    return check_finite_densities(graph.layout, factors, plates, analysis)


def _build_block_graph(
    statements: Sequence[Statement],
    declarations: Sequence[Declaration],
    data: Mapping[str, FloatArray],
) -> Graph:
    """Run the passes on one block, and retry with C(,) where I(,) bounds form a cycle."""
    try:
        return _run_passes(statements, declarations, data, is_labelled=False)
    except MutualBoundsError as error:
        censored_statements = convert_bounds_to_censoring(statements, error.statements)
        return _build_block_graph(censored_statements, declarations, data)


def _run_passes(
    statements: Sequence[Statement],
    declarations: Sequence[Declaration],
    data: Mapping[str, FloatArray],
    is_labelled: bool,
) -> Graph:
    # Lowering: these passes allocate addresses and define nodes in `space`.
    space = AddressSpace(is_labelled)
    layout = VariableLayout(space, list(desugar_picks(statements, data)), declarations, data)
    try:
        stochastic_plates = build_stochastic_plates(layout)
    except DataError:
        check_finite_responses(layout, statements)
        raise
    for plate in stochastic_plates:
        check_finite_parameters(layout, plate)
    eliminate_sum_constraints(space, stochastic_plates)
    space.propagate_constants()
    deterministic_plates = list(space.plates)

    # Analysis: the set of plates is now final.
    components = sort_topologically([*deterministic_plates, *stochastic_plates])
    check_acyclic(layout, components)
    classification = classify_nodes(space, stochastic_plates, components)
    factorisation = factorise_joint_density(
        layout, stochastic_plates, deterministic_plates, components, classification
    )
    check_latent_nodes(
        space, classification, factorisation.bounds, stochastic_plates, deterministic_plates
    )
    return Graph(
        layout=layout,
        stochastic_plates=stochastic_plates,
        deterministic_plates=deterministic_plates,
        components=components,
        classification=classification,
        factorisation=factorisation,
        data=data,
        graph_factory=partial(_run_passes, statements, declarations),
    )
