"""Tracking of the `Data` behind a tensor, so that replacement data are validated alike."""

from collections.abc import Iterator

import numpy as np

from gibbsmith.algebra.interval import MIN_POSITIVE
from gibbsmith.frontends.python.ast_terms import make_literal
from gibbsmith.frontends.python.builder import get_current_builder, make_model_error
from gibbsmith.frontends.python.tensor import SIGN_PRESERVING_FUNCTIONS, ConstantTensor, Tensor
from gibbsmith.syntax.ast import Call, Reference, Statement, Term
from gibbsmith.syntax.variable_info import ValueConstraint

_SIGN_PRESERVING_REDUCTIONS = ("sum", "prod", "mean", "inprod")


def find_data_offsets(tensor: Tensor) -> tuple[int, ...] | None:
    """Return the flat offsets in its `Data` of the elements of the view `tensor`.

    Return None if it is the whole of the data, or if it selects elements by a random index.
    """
    assert tensor.view is not None
    data = tensor.view.data
    if tensor is data:
        return None
    offsets = ConstantTensor(np.arange(data.size, dtype=np.float64).reshape(data.shape))
    values = tensor.view.select_elements(offsets).values
    return None if values is None else tuple(values.ravel().astype(np.intp).tolist())


def constrain_data(tensor: Tensor, constraint: ValueConstraint) -> None:
    """If `tensor` is a non-random view of `Data`, require `constraint` of replacement data."""
    if tensor.view is not None and tensor.values is not None:
        constraint = constraint._replace(offsets=find_data_offsets(tensor))
        get_current_builder().add_constraint(str(tensor.view.data.name), constraint)


def require_positive(keyword: str, tensor: Tensor, is_sign_assumed: bool) -> None:
    """Check that the parameter `keyword` is positive, if the values of `tensor` are known.

    The same check is recorded for replacement data. `is_sign_assumed` says that the caller relies
    on `tensor.is_nonnegative`, so that the data from which that was deduced must keep their sign.
    """
    if tensor.values is not None:
        if (is_invalid := tensor.values <= 0).any():
            raise make_model_error(
                f"{keyword} must be positive, and is {tensor.values[is_invalid].flat[0]:g}"
            )
        constrain_data(tensor, ValueConstraint(f"{keyword} must be positive", MIN_POSITIVE))
    elif is_sign_assumed and tensor.is_nonnegative and tensor.size:
        builder = get_current_builder()
        requirement = f"{keyword} was defined on the assumption that it is not negative"
        for name in _find_sign_sources(tensor):
            builder.add_constraint(name, ValueConstraint(requirement, 0))


def _find_sign_sources(tensor: Tensor) -> Iterator[str]:
    """Yield the names of the non-negative `Data` on whose sign that of `tensor` depends."""
    builder = get_current_builder()
    if not builder.nonnegative_data_names:
        return
    with builder.suspend_interning():
        pending: list[Term | None] = [tensor.get_element((make_literal(1),) * tensor.ndim)]
    visited_names = set()
    while pending:
        match pending.pop():
            case Call("^" | "dunif", (first, _)):
                pending.append(first)
            case Call("ifelse", (_, *branches)):
                pending += branches
            case Call(function, arguments):
                if function in (*SIGN_PRESERVING_FUNCTIONS, *_SIGN_PRESERVING_REDUCTIONS):
                    pending += arguments
            case Reference(name) if name not in visited_names:
                visited_names.add(name)
                if name in builder.nonnegative_data_names:
                    yield name
                pending += (_get_sign_term(x) for x in builder.statements if x.target.name == name)


def _get_sign_term(statement: Statement) -> Term | None:
    return statement.bounds.lower if statement.bounds else statement.value
