"""Initialise discrete latent states by arc consistency.

An animal seen alive in year 9 cannot be dead in year 3. A random search finds such implications
slowly, but removing the values that have no support in a neighbour's domain solves any chain of
states exactly. See Mackworth (1977), "Consistency in networks of relations".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.evaluation import evaluate_addresses, evaluate_expr
from gibbsmith.algebra.expression import Expr, get_terms, sum_terms
from gibbsmith.conditionals.log_density import JointLogDensity, find_intersecting_loads
from gibbsmith.graph.dependencies import find_descendants
from gibbsmith.graph.graph import Graph

# All limits are empirical.
_MAX_DOMAIN_SIZE = 40  # values of one element
_MAX_TABLE_SIZE = 20_000_000  # entries in the table of one constraint
_MAX_PHASE_COST = 2e9  # table entries visited in each phase (pruning, then assignment)
_CONSTRAINT_OVERHEAD = 10_000  # the fixed cost of visiting a constraint, in table entries


class BinaryConstraint(NamedTuple):
    """A pair of elements per row, and the combinations of their values that are feasible."""

    first_elements: IntArray
    second_elements: IntArray
    is_feasible: BoolArray  # (value of the first, value of the second, row)


def enforce_arc_consistency(
    graph: Graph,
    log_density: JointLogDensity,
    state: FloatArray,
    user_values: FloatArray,
    generator: np.random.Generator,
) -> None:
    """Change discrete elements of `state` in place to satisfy the pairwise constraints.

    Continuous elements are held fixed, as are those where `user_values` (indexed by address) is not
    NaN. Current values are kept where they are feasible, and `generator` breaks ties.
    """
    bounds = graph.bounds
    is_state = (
        graph.free_mask
        & bounds.is_integer
        & (bounds.lower >= 0)
        & (bounds.upper < _MAX_DOMAIN_SIZE)
    )
    if not is_state.any():
        return
    values = np.arange(bounds.upper[is_state].max() + 1)
    if not (constraints := list(_find_binary_constraints(log_density, is_state, state, values))):
        return
    addresses = np.unique(
        np.concatenate([elements for constraint in constraints for elements in constraint[:2]])
    )
    constraints = [
        BinaryConstraint(addresses.searchsorted(first), addresses.searchsorted(second), table)
        for first, second, table in constraints
    ]
    is_assignable = is_state[addresses] & np.isnan(user_values[addresses])
    is_current_value = values[:, None] == state[addresses]
    is_within_bounds = (bounds.lower[addresses] <= values[:, None]) & (
        values[:, None] <= bounds.upper[addresses]
    )
    domains = np.where(is_assignable, is_within_bounds, is_current_value)
    max_iterations = int(
        _MAX_PHASE_COST
        / sum(constraint.is_feasible.size + _CONSTRAINT_OVERHEAD for constraint in constraints)
    )

    for _ in range(max_iterations):
        if not _prune_domains(constraints, domains):
            break
    preference = generator.random(domains.shape) + is_current_value
    is_undecided = domains.sum(axis=0) > 1
    for _ in range(max_iterations):
        if not (is_frontier := _find_frontier(constraints, is_undecided)).any():
            break
        is_undecided &= ~is_frontier
        domains[:, is_frontier] = values[:, None] == (domains * preference)[:, is_frontier].argmax(
            axis=0
        )
        _prune_domains(constraints, domains)
    is_assignable &= domains.any(axis=0)
    state[addresses[is_assignable]] = (domains * preference).argmax(axis=0)[is_assignable]


def _find_binary_constraints(
    log_density: JointLogDensity, is_state: BoolArray, state: FloatArray, values: FloatArray
) -> Iterator[BinaryConstraint]:
    """Yield a constraint for the terms that read one or two states and no descendant of any."""
    is_dependent = is_state.copy()
    find_descendants(log_density.components, is_dependent)
    is_descendant = is_dependent & ~is_state
    for factor in log_density.factors:
        terms_by_loads: dict[tuple[Expr, ...], list[Expr]] = {}
        for term in get_terms(factor.value):
            loads = tuple(find_intersecting_loads(term, is_state))
            is_tabulable = all(
                load.args[0].is_constant for load in loads
            ) and not find_intersecting_loads(term, is_descendant)
            if is_tabulable and 0 < len(loads) <= 2:
                terms_by_loads.setdefault(loads, []).append(term)
        shape = values.size, values.size, factor.row_count
        for loads, terms in terms_by_loads.items() if np.prod(shape) <= _MAX_TABLE_SIZE else ():
            grids = dict(zip(loads, (values[:, None, None], values[:, None]), strict=False))
            is_feasible = np.isfinite(evaluate_expr(sum_terms(terms), state, grids))
            first, second = (
                evaluate_addresses(loads[index].args[0], factor.row_count) for index in (0, -1)
            )
            yield BinaryConstraint(first, second, np.broadcast_to(is_feasible, shape))


def _prune_domains(constraints: list[BinaryConstraint], domains: BoolArray) -> bool:
    """Remove unsupported values from the (value, element) mask `domains`; return whether any."""
    initial_count = np.count_nonzero(domains)
    for first, second, is_feasible in constraints:
        pairs = is_feasible & domains[:, None, first] & domains[:, second]
        for elements, is_supported in ((first, pairs.any(axis=1)), (second, pairs.any(axis=0))):
            value, row = np.nonzero(domains[:, elements] & ~is_supported)
            domains[value, elements[row]] = False
    return bool(np.count_nonzero(domains) < initial_count)


def _find_frontier(constraints: list[BinaryConstraint], is_undecided: BoolArray) -> BoolArray:
    """Return a mask of the undecided elements with no undecided neighbour of lower index."""
    is_frontier = is_undecided.copy()
    for first, second, _ in constraints:
        is_undecided_pair = is_undecided[first] & is_undecided[second] & (first != second)
        is_frontier[np.maximum(first, second)[is_undecided_pair]] = False
    return is_frontier
