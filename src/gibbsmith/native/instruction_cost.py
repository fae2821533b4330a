"""Estimates of the instruction count of generated code.

Decisions are based on these estimates rather than on timings, so that they are reproducible.
"""

from collections.abc import Iterable

from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.rewrite import list_nodes

# Instructions per variate (empirical). Each primitive has its cost in `Primitive.cost`.
_SAMPLER_COSTS = {"standard_uniform": 6, "standard_normal": 15, "standard_exponential": 15}
_DEFAULT_SAMPLER_COST = 50


def estimate_row_cost(values: Iterable[Expr], width: int) -> float:
    """Return the instructions per row that computing `values` takes at the vector `width`.

    Row-invariant operations are counted only if `width` is 1.
    """
    vector_cost = lane_cost = 0.0
    for node in list_nodes(values):
        if node.op == "random":
            lane_cost += _SAMPLER_COSTS.get(node.name, _DEFAULT_SAMPLER_COST)
        elif node.op == "load" and node.is_varying:
            lane_cost += 1
        elif node.op == "call" and not node.is_constant and (node.is_varying or width == 1):
            cost = node.primitive.cost
            vector_cost += cost.per_vector
            lane_cost += cost.per_lane
        elif node.is_varying or width == 1:
            vector_cost += len(node.args)
    return vector_cost / width + lane_cost
