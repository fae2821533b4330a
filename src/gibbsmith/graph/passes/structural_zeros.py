"""Detection of the components of a Dirichlet node that a zero concentration fixes at zero.

No update can move a component to or from zero, so each concentration must be proved to be always
zero, or almost surely not zero. The proof is a sign analysis, with a case split on binary terms
that distinguishes `z * a` from `z * a + (1 - z) * b`.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gibbsmith.algebra.array_types import IntArray
from gibbsmith.algebra.expression import ONE, ZERO, Expr, get_factors, mul
from gibbsmith.algebra.primitive import is_binary
from gibbsmith.algebra.rewrite import list_nodes, substitute_nodes
from gibbsmith.algebra.row_indexing import get_row_keys
from gibbsmith.errors import ModelError
from gibbsmith.graph.analysis import value_classes
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.passes.inlining import Inliner
from gibbsmith.graph.passes.node_classification import NodeClassification
from gibbsmith.graph.stochastic import StochasticPlate

# Binary terms on which the analysis splits, at a cost of 2**count evaluations. Arbitrary.
_MAX_SPLIT_TERMS = 6

type Partition = tuple[IntArray, Expr]


def find_structural_zeros(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    plate: StochasticPlate,
    inliner: Inliner,
) -> IntArray:
    """Return the addresses of the free components of the simplex `plate` that are always zero.

    Components with a constant concentration are already fixed in `bounds`. Raise `ModelError` if a
    component may be zero in only some states.
    """
    concentrations = plate.arguments[0].expand_elements()[1]
    partitions = inliner.inline_expression(concentrations, plate.addresses.size)
    if all(value.is_constant or value.interval.excludes_zero for _, value in partitions):
        return plate.addresses[:0]
    analysis = value_classes.ValueClasses(
        bounds.lower, bounds.upper, bounds.is_integer, classification.latent_mask
    )
    analysis.add_plates(inliner.plates)
    classes = np.zeros(plate.addresses.size, np.int16)
    for rows, value in _drop_common_factors(partitions, plate.element_nodes):
        for case in _split_binary_cases(value):
            classes[rows] |= analysis.evaluate_classes(case)
    can_be_zero = (classes & value_classes.ZERO != 0) & classification.free_mask[plate.addresses]
    is_nonzero = classes & (value_classes.POSITIVE | value_classes.NEGATIVE) != 0
    if (is_varying := can_be_zero & is_nonzero).any():
        name = space.format_element_name(int(plate.addresses[is_varying.argmax()]))
        raise ModelError(
            f"the concentration of {name} may be 0 for some values of the unknowns "
            "but not for others",
            plate.statement.location,
            "To set components to 0, draw g[k] ~ dgamma(a[k], 1) with a[k] above 0, and set "
            "p[k] <- z[k] * g[k] / inprod(z, g). If it is never 0, write max(a[k], 1.0E-10).",
        )
    return plate.addresses[can_be_zero]


def _drop_common_factors(
    partitions: Sequence[Partition], element_nodes: IntArray
) -> list[Partition]:
    """Remove the factors that all the components of a node share.

    If such a factor is zero then every concentration is, which is invalid and has density zero.
    """
    values = [value for _, value in partitions if value is not ZERO]
    is_same_node = np.diff(element_nodes) == 0

    def is_common(factor: Expr) -> bool:
        if len(partitions) > 1:
            return not factor.is_varying and all(factor in get_factors(x) for x in values)
        return not any((np.diff(key) != 0)[is_same_node].any() for key in get_row_keys([factor]))

    return [
        (rows, mul(*(x for x in get_factors(value) if x.is_constant or not is_common(x))))
        for rows, value in partitions
    ]


def _split_binary_cases(value: Expr) -> list[Expr]:
    """Return `value` for each assignment of 0 or 1 to its binary loads and conditions."""
    terms = [
        x
        for x in list_nodes([value])
        if x.op in ("load", "call") and not x.is_constant and is_binary(x)
    ]
    if len(terms) > _MAX_SPLIT_TERMS:
        return [value]
    return [
        substitute_nodes(value, dict(zip(terms, assignment, strict=True)))
        for assignment in product((ZERO, ONE), repeat=len(terms))
    ]
