"""Rewriting of statements to equivalent forms that the later passes support."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.syntax.ast import Call, Program, Reference, Statement, Term
from gibbsmith.syntax.variable_info import DEFAULT_VARIABLE_INFO, VariableInfo

PICK_INDICATOR_SUFFIX = ".is.first"


def desugar_picks(
    statements: Sequence[Statement], data: Mapping[str, FloatArray]
) -> Iterator[Statement]:
    """Yield `statements`, rewriting each `dpick` that has no `data` as `dbern` and `ifelse`.

    Otherwise no update could change the node, or the two values of which it must equal one.
    """
    indicator_names = _generate_indicator_names(statements, data)
    for statement in statements:
        target = statement.target
        if arguments := _get_latent_pick_arguments(statement, data):
            indicator = Reference(indicator_names[target.name], target.subscripts)
            yield statement._replace(target=indicator, value=Call("dbern", arguments[:1]))
            yield statement._replace(
                value=Call("ifelse", (indicator, *arguments[1:])), is_stochastic=False
            )
        else:
            yield statement


def get_desugared_variable_info(
    program: Program, data: Mapping[str, FloatArray]
) -> dict[str, VariableInfo]:
    """Return the metadata of `program`, with the nodes that `desugar_picks` adds given `data`."""
    variable_info = dict(program.variable_info)
    for name, indicator_name in _generate_indicator_names(program.statements, data).items():
        info = variable_info.get(name, DEFAULT_VARIABLE_INFO)
        variable_info[name] = info._replace(indicator_name=indicator_name)
        variable_info[indicator_name] = VariableInfo(
            is_generated=True, is_monitored=info.is_monitored
        )
    return variable_info


def _get_latent_pick_arguments(
    statement: Statement, data: Mapping[str, FloatArray]
) -> tuple[Term, ...]:
    """Return the three arguments of an unobserved `dpick`, or () for any other statement."""
    match statement:
        case Statement(
            is_stochastic=True, bounds=None, value=Call("dpick", (_, _, _) as arguments)
        ) if np.isnan(data.get(statement.target.name, np.nan)).all():
            return arguments
    return ()


def _generate_indicator_names(
    statements: Sequence[Statement], data: Mapping[str, FloatArray]
) -> dict[str, str]:
    """Return an unused name for the indicator of each unobserved `dpick` variable."""
    pick_names = [x.target.name for x in statements if _get_latent_pick_arguments(x, data)]
    defined_names = {*data, *(x.target.name for x in statements)} if pick_names else set()
    indicator_names = {}
    for name in pick_names:
        indicator_names[name] = name + PICK_INDICATOR_SUFFIX
        while indicator_names[name] in defined_names:
            indicator_names[name] += "_"
    return indicator_names


def convert_bounds_to_censoring(
    statements: Sequence[Statement], selected_statements: Sequence[Statement]
) -> list[Statement]:
    """Return `statements` with I(,) replaced by C(,) in `selected_statements`."""
    return [
        x._replace(bounds=x.bounds._replace(kind="C"))
        if x.bounds and x in selected_statements
        else x
        for x in statements
    ]
