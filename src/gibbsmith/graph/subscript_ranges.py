"""Check that random subscripts stay within their arrays.

Interval analysis proves this for most subscripts. It cannot prove the converse, because it ignores
zero weights and the dependence between nodes, so a violation is shown by a draw from the prior. At
run time, a state with an invalid subscript has density zero.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gibbsmith.algebra.array_types import FloatArray
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import NAN, Expr, get_terms, load, make_column
from gibbsmith.algebra.primitive import is_between, logical_all, select
from gibbsmith.errors import ModelError
from gibbsmith.graph.codegen import TemporaryScope
from gibbsmith.graph.dependencies import find_ancestors, mark_read_addresses
from gibbsmith.graph.graph import Graph
from gibbsmith.graph.lowering.address_space import MAX_NODES
from gibbsmith.graph.lowering.terms import RandomSubscript
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.graph.simulation import compile_simulation
from gibbsmith.native.memory import MemoryAllocator
from gibbsmith.syntax.printer import format_term

# Draws from the prior. Derived: 1,000 miss a violation of probability 0.005 less than once in 100.
_MAX_DRAWS = 1000
# A large model gets fewer draws, within a budget of addresses times draws. Empirical.
_MIN_DRAWS, _MAX_SIMULATED_ADDRESSES = 10, 10**6


def check_subscript_ranges(graph: Graph) -> Iterator[str]:
    """Raise `ModelError` if a random subscript in `graph` can be invalid.

    Yield a note instead if it is unbounded, because no array covers its prior and the data may keep
    it in range; or if it is a node whose invalid values are too rare to be drawn.
    """
    subscripts = [x for x in graph.layout.lowering.random_subscripts if not _is_valid(graph, x)]
    if not subscripts:
        return
    for subscript, draws in zip(subscripts, _draw_subscripts(graph, subscripts), strict=True):
        index, length, location = subscript.value, subscript.length, subscript.location
        interval = graph.inline_expression(index, subscript.loop_domain.row_count).interval
        is_bounded = max(-interval.lower, interval.upper) <= MAX_NODES
        is_outside = (draws < 1) | (draws > length)
        is_invalid = is_outside | (np.floor(draws) < draws)
        name = f"the subscript {format_term(subscript.term)} of {subscript.variable_name}"
        requirement = f"it must be a whole number from 1 to {length}"
        if is_invalid.any() and is_bounded and not _depends_on_total(graph, index):
            row = int(is_invalid.any(axis=0).argmax())
            values = draws[:, row]
            lower, upper = np.nanmin(values), np.nanmax(values)
            actual = f"can run from {lower:g} to {upper:g}"
            if not is_outside[:, row].any():
                actual = f"can be {values[is_invalid[:, row]][0]:.8g}"
            hint = "Truncate the prior with T(,), extend the array, or use round(), min() or max()."
            if lower == 0:
                hint = f"Subscripts start at 1, so a count from 0 needs 1 added. {hint}"
            where = subscript.loop_domain.describe_row(row)
            raise ModelError(f"{name} {actual}{where}, but {requirement}", location, hint)
        has_invalid_support = is_bounded and not subscript.guards and _is_shifted_node(graph, index)
        if is_invalid.any() or has_invalid_support:
            yield (
                f"{location}: {name} may leave its range, but {requirement}. "
                "The posterior is conditioned on that."
            )


def _is_valid(graph: Graph, subscript: RandomSubscript) -> bool:
    """Return whether the bounds of the nodes prove that `subscript` is valid on every row."""
    index, row_count, bounds = subscript.value, subscript.loop_domain.row_count, graph.bounds
    if _is_shifted_load(index):  # the bounds of each row are tighter than their hull
        lower, upper = (evaluate_rows(index, row_count, x) for x in (bounds.lower, bounds.upper))
        is_integer = bounds.is_integer[ReadSet.from_load(index.loads[0]).base_addresses]
        is_inside = (lower >= 1) & (upper <= subscript.length) & (lower == np.rint(lower))
        if (is_integer & is_inside).all():
            return True
    interval = graph.inline_expression(index, row_count).interval
    return interval.is_integer and interval.lower >= 1 and interval.upper <= subscript.length


def _is_shifted_load(index: Expr) -> bool:
    return [term for term in get_terms(index) if not term.is_constant] == list(index.loads)


def _is_shifted_node(graph: Graph, index: Expr) -> bool:
    """Return whether `index` is a constant plus one stochastic node, whose bounds are tight."""
    if len(index.loads) != 1 or not _is_shifted_load(index):
        return False
    addresses = ReadSet.from_load(index.loads[0]).base_addresses
    return any(np.isin(addresses, plate.addresses).any() for plate in graph.stochastic_plates)


def _draw_subscripts(graph: Graph, subscripts: Sequence[RandomSubscript]) -> list[FloatArray]:
    """Return prior draws of each of `subscripts`, shape (draws, rows). The seed is fixed.

    A draw is NaN if a guard discards its element, or if the data exclude the value of a node in it.
    """
    scope, bounds = TemporaryScope(MemoryAllocator(graph.state)), graph.bounds
    row_counts = [subscript.loop_domain.row_count for subscript in subscripts]
    addresses = scope.reserve_nodes(sum(row_counts))
    splits = np.cumsum(row_counts)[:-1]
    for subscript, targets in zip(subscripts, np.split(addresses, splits), strict=True):
        conditions = list(subscript.guards)
        for read in graph.inline_expression(subscript.value, targets.size).loads:
            sources = ReadSet.from_load(read).base_addresses
            if read.args[0].is_constant and graph.latent_mask[sources].any():
                lower, upper = (make_column(x[sources]) for x in (bounds.lower, bounds.upper))
                conditions.append(is_between(lower, load(read.args[0]), upper))
        scope.define_nodes(targets, select(logical_all(*conditions), subscript.value, NAN))
    kernel, state = compile_simulation(graph, scope, addresses)
    draw_count = min(max(_MAX_SIMULATED_ADDRESSES // state.size, _MIN_DRAWS), _MAX_DRAWS)
    draws, rng = np.empty((draw_count, addresses.size)), np.random.default_rng(0)
    for draw in draws:
        kernel(state, rng)
        draw[:] = state[addresses]
    return np.split(draws, splits, axis=1)


def _depends_on_total(graph: Graph, index: Expr) -> bool:
    """Return whether `index` depends on the remainder of a total, which prior draws may violate."""
    mask = np.zeros(graph.state_size + 1, bool)
    mark_read_addresses(mask, [index])
    find_ancestors(graph.components, mask)
    return any(mask[plate.eliminated_addresses].any() for plate in graph.stochastic_plates)
