"""Semantic checks that need the classification of the nodes and their bounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from gibbsmith.algebra.array_types import FloatArray, IntArray
from gibbsmith.algebra.constant_folding import split_constant_factor
from gibbsmith.algebra.elementary import absolute, log
from gibbsmith.algebra.evaluation import evaluate_rows
from gibbsmith.algebra.expression import (
    INFINITY,
    ONE,
    Expr,
    get_factors,
    get_terms,
    split_coefficient,
    sum_terms,
)
from gibbsmith.algebra.primitive import index_to_offset, is_call_to, less, log_indicator
from gibbsmith.algebra.rewrite import list_nodes
from gibbsmith.distributions.base import COUNT
from gibbsmith.errors import DataError
from gibbsmith.graph.analysis.non_finite_data import raise_impossible_node
from gibbsmith.graph.analysis.value_classes import is_scipy_call
from gibbsmith.graph.factors import Factor
from gibbsmith.graph.lowering.address_space import AddressSpace
from gibbsmith.graph.lowering.layout import VariableLayout
from gibbsmith.graph.passes.bounds_analysis import AddressBounds
from gibbsmith.graph.passes.node_classification import NodeClassification
from gibbsmith.graph.plates import DeterministicPlate, Plate
from gibbsmith.graph.read_sets import ReadSet, get_static_addresses
from gibbsmith.graph.stochastic import StochasticPlate

# A random subscript whose upper bound reaches this value counts as unbounded, and is checked only
# at run time. Derived: it exceeds MAX_NODES, so no array is this long.
_MAX_FINITE_SUBSCRIPT = 1e9


def check_nonzero_density(layout: VariableLayout, bounds: AddressBounds, factor: Factor) -> None:
    """Raise `DataError` if `factor` has density zero for all values within `bounds`.

    A sampler would not detect this, because the term does not depend on any free node. `layout`
    supplies the names.
    """
    for term in _find_constant_log_terms(factor.value, ONE):
        if (is_zero := evaluate_rows(term, factor.row_count, bounds.lower) == -np.inf).any():
            assert factor.plate is not None and factor.row_nodes is not None
            raise_impossible_node(layout, factor.plate, int(factor.row_nodes[is_zero.argmax()]))


def _find_constant_log_terms(value: Expr, weight: Expr) -> Iterator[Expr]:
    """Yield the terms that may be log(0) and that read only nodes with one possible value."""
    for term in get_terms(value):
        coefficient, variable_part = split_constant_factor(term)
        if variable_part.op == "add":
            # An infinity does not distribute over a sum: log(0) * (1 - z) is 0 at z = 1.
            is_finite = less(absolute(coefficient), INFINITY)
            yield from _find_constant_log_terms(variable_part, weight * is_finite * coefficient)
        if (
            all(x.interval.lower == x.interval.upper and x.args[0].is_constant for x in term.loads)
            and any(x.op == "const" or is_call_to(x, log, log_indicator) for x in get_factors(term))
            and (weight * term).interval.lower == -np.inf
            and not any(map(is_scipy_call, list_nodes([term])))
        ):
            yield weight * term


def check_latent_nodes(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    stochastic_plates: Sequence[StochasticPlate],
    deterministic_plates: Sequence[Plate],
) -> None:
    """Check that latent nodes have a non-empty support, and that random subscripts are valid."""
    for plate in stochastic_plates:
        space.location = plate.statement.location
        _check_nonempty_support(space, classification, bounds, plate)
        for value, _ in plate.iterate_inputs():
            check_subscripts(space, classification, bounds, value, plate.node_count)
    for definition in deterministic_plates:
        if isinstance(definition, DeterministicPlate):
            space.location = definition.location
            check_subscripts(space, classification, bounds, definition.value, definition.row_count)


def _check_nonempty_support(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    plate: StochasticPlate,
) -> None:
    addresses = plate.addresses[classification.latent_mask[plate.addresses]]
    lower, upper = bounds.lower[addresses], bounds.upper[addresses]
    if (lower > upper).any():
        index = int((lower > upper).argmax())
        name = space.format_element_name(int(addresses[index]))
        raise DataError(
            f"{name} has no possible value: its distribution and "
            f"the data need it to be at least {lower[index]:.8g} and at most {upper[index]:.8g}",
            plate.statement.location,
            "Check its bounds against the data that depend on it.",
        )


def check_discreteness(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    plate: StochasticPlate,
) -> None:
    """Reject a continuous count parameter of `plate`, and a free `dpick` node.

    In both cases a continuous node would have to equal one of a discrete set of values.
    """
    space.location = plate.statement.location
    if plate.distribution.name == "dpick" and classification.free_mask[plate.addresses].any():
        space.raise_error(
            f"{plate.name} has missing elements that other data depend on",
            "With dpick, give the missing elements a variable of their own.",
        )
    parameters = plate.distribution.parameters.items()
    for (name, domain), argument in zip(parameters, plate.arguments, strict=False):
        if (
            domain is COUNT
            and (
                addresses := _get_latent_addresses(classification, argument.expr, plate.node_count)
            ).size
        ):
            _require_discrete(
                space, classification, bounds, addresses, f"the {name} of {plate.distribution.name}"
            )


def _get_latent_addresses(
    classification: NodeClassification, value: Expr, row_count: int
) -> IntArray:
    """Return the addresses that `value` loads if all are latent or known, or else none."""
    addresses = get_static_addresses(value, row_count) if value.op == "load" else None
    is_node_load = (
        addresses is not None
        and (classification.latent_mask | classification.known_mask)[addresses].all()
    )
    return addresses if addresses is not None and is_node_load else np.zeros(0, np.int32)


def _require_discrete(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    addresses: IntArray,
    role: str,
) -> None:
    if (
        is_continuous := classification.latent_mask[addresses] & ~bounds.is_integer[addresses]
    ).any():
        space.raise_error(
            f"{space.format_element_name(int(addresses[is_continuous.argmax()]))} is continuous, "
            f"so it cannot be {role}",
            "Use round() or trunc(), or give it a discrete distribution.",
        )


def check_subscripts(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    value: Expr,
    row_count: int,
) -> None:
    """Reject a continuous subscript in `value`, and one that can select an undefined element."""
    for read in value.loads:
        offset_terms = [split_coefficient(x) for x in get_terms(read.args[0]) if not x.is_constant]
        index_ranges = {
            int(stride): index_range
            for stride, offset in offset_terms
            if is_call_to(offset, index_to_offset)
            and (
                index_range := _get_subscript_range(
                    space, classification, bounds, offset, row_count
                )
            )
        }
        if 0 < len(index_ranges) == len(offset_terms):
            _check_elements_defined(space, classification, read, row_count, index_ranges)


def _get_subscript_range(
    space: AddressSpace,
    classification: NodeClassification,
    bounds: AddressBounds,
    offset: Expr,
    row_count: int,
) -> tuple[FloatArray, FloatArray] | None:
    """Validate a random subscript, and return its minimum and maximum on each row."""
    index = offset.args[0]
    read = sum_terms(x for x in get_terms(index) if not x.is_constant)
    if not (addresses := _get_latent_addresses(classification, read, row_count)).size:
        return None
    _require_discrete(space, classification, bounds, addresses, "a subscript")
    shift = evaluate_rows(index - read, row_count)
    return bounds.lower[addresses] + shift, bounds.upper[addresses] + shift


def _check_elements_defined(
    space: AddressSpace,
    classification: NodeClassification,
    read: Expr,
    row_count: int,
    index_ranges: dict[int, tuple[FloatArray, FloatArray]],
) -> None:
    """Reject a load of an undefined element. `index_ranges` maps strides to subscript ranges."""
    read_set = ReadSet.from_load(read)
    is_undefined = ~(space.known_mask | space.defined_mask)[: classification.state.size]
    if not read_set.intersects(is_undefined):
        return
    rows, addresses = read_set.list_row_address_pairs(row_count)
    offsets: IntArray = addresses - np.broadcast_to(read_set.base_addresses, row_count)[rows]
    is_reached = np.ones(rows.size, bool)
    for stride in sorted(index_ranges, reverse=True):
        (lower, upper), (index, offsets) = index_ranges[stride], np.divmod(offsets, stride)
        is_reached &= (
            (lower[rows] <= index + 1)
            & (index + 1 <= upper[rows])
            & (upper[rows] < _MAX_FINITE_SUBSCRIPT)
        )
    if (is_invalid := is_reached & is_undefined.take(addresses, mode="clip")).any():
        space.raise_undefined_element(int(addresses[is_invalid.argmax()]))


def find_unused_response_notes(
    space: AddressSpace, stochastic_plates: Sequence[StochasticPlate]
) -> Iterator[str]:
    """Yield a note for each observed vector whose loop appears to omit some of its data."""
    for name in dict.fromkeys(plate.name for plate in stochastic_plates if plate.is_observed):
        span, shape = space.variables[name].span, space.variables[name].shape
        is_defined = space.defined_mask[span]
        is_unused = space.known_mask[span] & ~is_defined
        if len(shape) == 1 and (is_unused[-1] or is_unused.sum() > 1 == is_defined.sum()):
            yield (
                f"{name} has {shape[0]} elements in the data, but the model gives a "
                f"distribution to only {is_defined.sum()}. Is its loop too short?"
            )
