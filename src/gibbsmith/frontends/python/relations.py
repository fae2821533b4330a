"""Generation of the loops and the relation that define the elements of a tensor."""

from collections.abc import Callable

from gibbsmith.frontends.python.ast_terms import add_offset, make_range, split_offset
from gibbsmith.frontends.python.builder import (
    get_caller_location,
    get_current_builder,
    make_model_error,
)
from gibbsmith.frontends.python.tensor import (
    IndexTerms,
    Tensor,
)
from gibbsmith.syntax.ast import BoundsClause, Loop, Reference, Statement, Term


def add_relation(
    target: Tensor,
    get_value: Callable[[IndexTerms], Term],
    core_rank: int = 0,
    get_bounds: Callable[[IndexTerms], BoundsClause | None] | None = None,
) -> None:
    """Add a relation that defines `target`, in loops over all but its last `core_rank` axes.

    `get_value` and `get_bounds` map the loop index to the right-hand side and its truncation. The
    relation is stochastic if and only if `get_bounds` is given.
    """
    if not target.size:
        return
    builder, location = get_current_builder(), get_caller_location()
    builder.on_change()
    if None in target.storage_axes[target.ndim - core_rank :]:
        raise make_model_error(
            "a multivariate target must be a contiguous slice, with no step or index array"
        )
    sizes = target.shape[: target.ndim - core_rank]
    ranges = tuple(make_range(1, size) for size in target.shape[len(sizes) :])
    counters = [Reference(name) for name in builder.generate_counter_names(len(sizes))]

    # A loop runs directly over the target's subscripts: x[i] for i in 2:N, not x[i + 1].
    unshifted_target = target.get_element((*counters, *ranges))
    assert isinstance(unshifted_target, Reference)
    target_info = builder.variable_info[unshifted_target.name]
    builder.target_name = target_info.display_name or unshifted_target.name
    offsets = dict(split_offset(term) for term in unshifted_target.subscripts if term is not None)
    loops, index = [], []
    for counter, size in zip(counters, sizes, strict=True):
        offset = int(offsets.get(counter, 0))
        loops.append(Loop(counter.name, make_range(1 + offset, size + offset), location))
        index.append(add_offset(counter, -offset))

    reference = target.get_element((*index, *ranges))
    assert isinstance(reference, Reference)
    # Ranges on the left-hand side are explicit, because they determine the variable's size.
    range_by_axis = dict(zip(target.storage_axes[len(sizes) :], ranges, strict=True))
    subscripts = tuple(
        term or range_by_axis[axis] for axis, term in enumerate(reference.subscripts)
    )
    builder.statements.append(
        Statement(
            Reference(reference.name, subscripts),
            get_value(tuple(index)),
            get_bounds is not None,
            tuple(loops),
            location,
            get_bounds(tuple(index)) if get_bounds else None,
        )
    )
