"""Comparison of the names and shapes in the data with their uses in the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.errors import DataError, normalise_name, suggest_name
from gibbsmith.syntax.ast import Program, Statement
from gibbsmith.syntax.free_variables import iterate_references

# The ratio of difflib. It accepts one extra letter in a name of three letters or more, and one
# substitution or transposition in a name of six or more.
_MIN_TYPO_SIMILARITY = 0.82


class AbsentVariable(NamedTuple):
    """A stochastic variable that is not in the data. It is active if data depend on it."""

    statement: Statement
    shape: tuple[int, ...]
    is_active: bool


def drop_column_axes(program: Program, data: Mapping[str, FloatArray]) -> Mapping[str, FloatArray]:
    """Return `data` with each n x 1 matrix as a vector, if `program` gives it one subscript.

    R's scale() and a one-column data frame give such matrices.
    """
    ranks: dict[str, set[int]] = {
        name: set() for name, values in data.items() if values.shape[1:] == (1,)
    }
    if not ranks:
        return data
    for reference in iterate_references(program):
        if reference.subscripts and reference.name in ranks:
            ranks[reference.name].add(len(reference.subscripts))
    return {**data, **{name: data[name][:, 0] for name in ranks if ranks[name] == {1}}}


def check_response_names(
    unused_data: Mapping[str, FloatArray],
    absent_responses: Sequence[AbsentVariable],
    has_evidence: bool,
) -> None:
    """Raise `DataError` if an unused variable of the data appears to be a misnamed response.

    Parameters
    ----------
    unused_data
        The variables that the model does not name.
    absent_responses
        The stochastic variables that are not in the data.
    has_evidence
        Whether any node is observed or censored. If not, the result would be the prior, and an
        equal shape is sufficient for an error. Otherwise the names must be nearly equal too.
    """
    for variable in absent_responses:
        statement = variable.statement
        response = statement.target.name
        candidates = [
            name
            for name, values in unused_data.items()
            if _is_misnamed(variable, name, values, has_evidence)
        ]
        if candidates:
            names = ", ".join(candidates)
            raise DataError(
                f"{response} is not in the data, so it is not observed, "
                f"and the data have {names}, which the model does not use",
                statement.location,
                f"{suggest_name(response, candidates) or 'Is it misnamed?'} Use one name in both. "
                f"If {response} is not observed, remove {names} from the data.",
            )


def _is_misnamed(
    variable: AbsentVariable, name: str, values: FloatArray, has_evidence: bool
) -> bool:
    """Return whether the unused `values`, called `name`, appear to be the data of `variable`."""
    expected_name, actual_name = map(normalise_name, (variable.statement.target.name, name))
    has_same_shape = np.atleast_1d(values).shape == (variable.shape or (1,))
    if variable.is_active:
        # It may be a covariate to impute, or a censored response. But n and N are often distinct.
        is_distinctive = len(actual_name) > 1 or bool(np.isnan(values).any())
        return (
            actual_name == expected_name and has_same_shape and values.size > 1 and is_distinctive
        )
    if actual_name == expected_name and values.ndim == len(variable.shape):
        return True
    if not has_same_shape or values.size == 1:
        return False
    if not has_evidence and not _is_row_number(values):
        return True
    from difflib import SequenceMatcher

    return SequenceMatcher(a=actual_name, b=expected_name).ratio() >= _MIN_TYPO_SIMILARITY


def _is_row_number(values: FloatArray) -> bool:
    return any(np.array_equal(values, np.arange(values.size) + start) for start in (0, 1))
