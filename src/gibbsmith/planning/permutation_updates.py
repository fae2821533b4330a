"""Selection of the sorted vectors whose recorded draws are randomly permuted."""

from collections.abc import Iterator

import numpy as np

from gibbsmith.planning.planner import SamplingPlan
from gibbsmith.syntax.ast import Call, Reference, Term
from gibbsmith.updates.mcmc.permutation import RandomPermutation


def plan_permutations(plan: SamplingPlan) -> Iterator[RandomPermutation]:
    """Yield a permutation for each `sort` in `plan` of free real elements with equal bounds."""
    graph = plan.graph
    blocks = [block for block in plan.blocks if not (block.is_integer or block.plate.constraint)]
    variable_names = {block.plate.name for block in blocks}
    eligible_mask = np.zeros(graph.state_size + 1, bool)
    for block in blocks:
        eligible_mask[block.addresses] = True
    for constraints in plan.sum_constraints:
        eligible_mask[constraints.addresses] = False
    for statement, domain, _ in graph.layout.allocated_statements:
        for reference in _find_sort_arguments(statement.value):
            if reference.name not in variable_names or not domain.row_count:
                continue
            subarray = graph.layout.lowering.lower_subarray(reference, domain)
            if subarray.has_random_subscript or np.ptp(subarray.size):
                continue
            if (length := int(subarray.size[0])) < 2:
                continue
            rows, positions = np.divmod(np.arange(domain.row_count * length), length)
            vectors = np.unique(subarray.get_addresses(rows, positions).reshape(-1, length), axis=0)
            has_equal_bounds = all(
                (bounds == bounds[:, :1]).all()
                for bounds in (graph.bounds.lower[vectors], graph.bounds.upper[vectors])
            )
            is_disjoint = np.unique(vectors).size == vectors.size
            if has_equal_bounds and is_disjoint and eligible_mask[vectors].all():
                eligible_mask[vectors] = False
                subgraph = plan.target.extract_subgraph(vectors.ravel())
                yield RandomPermutation(reference.name, vectors, subgraph)


def _find_sort_arguments(term: Term) -> Iterator[Reference]:
    if isinstance(term, Call):
        for argument in term.arguments:
            if term.function == "sort" and isinstance(argument, Reference):
                yield argument
            yield from _find_sort_arguments(argument)
